"""Boosted trees and forests, against XGBoost and scikit-learn on the pooled rows."""

from dataclasses import replace

import chainless
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from federations import veilsum
from tables.pooled import UNEVEN, fair, fitted, held_out_rows, training_rows, workload_of
from veilsum import api
from veilsum.api import InputError
from veilsum.tables.xgboost import as_xgboost
from veilsum_aggregator.encoding.coarse import Coarse
from veilsum_aggregator.jobs.trees import WEIGHTS
from veilsum_aggregator.model.plan import Plan
from veilsum_aggregator.veils.shares import MAX_LEAK, leak


@pytest.fixture(scope="module")
def visits():
    frame = sm.datasets.randhie.load_pandas().data
    return frame.assign(mdvis=(frame.mdvis > 0).astype(int))


@pytest.fixture(scope="module")
def loans():
    rng, count = np.random.default_rng(1), 3000
    region, income = rng.choice(["east", "north", "west", "south", ""], count), rng.lognormal(10, 1, count)
    income[rng.random(count) < 0.2] = np.nan
    age = rng.integers(18, 80, count)
    risk = 2 * np.isin(region, ["west", "east"]) - (region == "") + np.nan_to_num(10 - np.log(income), nan=2) + age / 40
    return pd.DataFrame(
        {"region": region, "income": income, "age": age, "flat": 1, "loss": risk + rng.normal(size=count)}
    )


def their_auc(frame, target, **options):
    rows, test = training_rows(frame), held_out_rows(frame)
    theirs = xgboost.XGBClassifier(max_bin=64, min_child_weight=2.5, n_jobs=1, **options)
    theirs.fit(rows.drop(columns=target), rows[target])
    return roc_auc_score(test[target], theirs.predict_proba(test.drop(columns=target))[:, 1])


def our_auc(workload):
    return roc_auc_score(workload.test.targets, np.diff(fitted(workload).outputs(workload.test.cells))[:, 0])


@pytest.mark.parametrize(("split", "peers"), [(UNEVEN, 5), ("shards:1", 5), ("sizes:1:9", 2)])
def test_boosting_is_as_good_as_xgboost_however_the_rows_are_split_or_scaled(tmp_path, visits, split, peers):
    frame = visits.assign(lncoins=visits.lncoins * 1e-5, disea=visits.disea * 1e5)
    workload = workload_of(tmp_path, frame, split, peers, job="boosting", target="mdvis", privacy="committee")
    assert split != "shards:1" or any(len(set(trainer.examples.targets)) == 1 for trainer in workload.trainers)
    assert -0.005 < our_auc(workload) - their_auc(frame, "mdvis") < 0.01


@pytest.mark.parametrize("case", ["two classes", "rare positives", "weights", "a quantity"])
def test_with_no_overlap_the_trees_are_xgboosts(tmp_path, case):
    frame, given, options = fair(), {"classes": "none"} if case == "a quantity" else {}, {}
    if case == "rare positives":
        frame = frame.drop(frame.index[frame.affairs == 1][22:])
    if case == "weights":
        given, options = {"class_weights": "1:3"}, {"sample_weight": 1 + 2 * training_rows(frame).affairs}
    given |= {"trees": 8, "depth": 3, "min_weight": 2, "overlap": False}
    workload, rows = workload_of(tmp_path, frame, job="boosting", target="affairs", **given), training_rows(frame)
    kind = xgboost.XGBRegressor if case == "a quantity" else xgboost.XGBClassifier
    theirs = kind(n_estimators=8, max_depth=3, min_child_weight=2, n_jobs=1)
    theirs.fit(rows.drop(columns="affairs"), rows.affairs, **options)
    wanted = theirs.predict(held_out_rows(frame).drop(columns="affairs"), output_margin=True)
    ours = fitted(workload).outputs(workload.test.cells)[:, -1]
    assert np.median(np.abs(ours - wanted)) < 1e-4
    assert np.abs(ours - wanted).mean() < 0.005  # a tie between two splits may go either way


def test_a_forest_is_as_good_as_scikit_learns(tmp_path, visits):
    rows, test = training_rows(visits), held_out_rows(visits)
    theirs = RandomForestClassifier(40, max_depth=6, min_samples_leaf=10, random_state=0)
    chances = theirs.fit(rows.drop(columns="mdvis"), rows.mdvis).predict_proba(test.drop(columns="mdvis"))
    ours = our_auc(workload_of(tmp_path, visits, job="forest", target="mdvis", trees=40, depth=6))
    assert ours == pytest.approx(roc_auc_score(test.mdvis, chances[:, 1]), abs=0.01)


@pytest.mark.parametrize("job", ["boosting", "forest"])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_xgboost_predicts_the_same_from_the_export(tmp_path, loans, job, classes):
    frame = loans.assign(loss=pd.qcut(loans.loss, classes, labels=False)) if classes else loans
    model = fitted(workload_of(tmp_path, frame, job=job, target="loss", trees=12, depth=4))
    save_file({name: own for name, own in model.arrays.items() if name[0] != "."}, file := tmp_path / "m.safetensors")
    ours = api.predict(file, tmp_path / "table.csv").to_numpy()
    booster = xgboost.Booster(model_file=bytearray(as_xgboost(model)))
    regions = pd.Categorical(frame.region.replace("", None), ["west", "south", "north", "east"])
    inputs = xgboost.DMatrix(frame.assign(region=regions)[booster.feature_names], enable_categorical=True)
    wanted = ours[:, 0] if not classes else ours[:, 2] if classes == 2 else ours[:, 1:]
    np.testing.assert_allclose(booster.predict(inputs), wanted.astype(float), atol=2e-5)
    assert {row["column"] for row in api.summary(file).tables["importance"]} == {"region", "income", "age"}
    assert np.corrcoef(ours[:, 0].astype(float), frame.loss)[0, 1] > 0.6


def test_bins_hold_equal_shares_and_a_common_value_fills_only_one(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"wild": rng.standard_cauchy(8000) * 1e-20, "offset": 1e6 + rng.normal(size=8000) * 99})
    frame = frame.assign(sparse=rng.lognormal(size=8000) * (rng.random(8000) < 0.1), y=rng.integers(2, size=8000))
    workload = workload_of(tmp_path, frame, job="boosting", target="y", trees=1, bins=20, holdout="none")
    bins = np.concatenate([fitted(workload).binned(trainer.examples.cells) for trainer in workload.trainers])
    offset, sparse, wild = (np.bincount(column)[1:] for column in bins.T)
    assert [len(offset), len(sparse), len(wild), sparse[0]] == [20, 20, 20, (frame["sparse"] == 0).sum()]
    assert max(np.abs(own - 400).max() for own in (offset, wild)) < 110


def test_promise_no_leaf_rests_on_few_rows(tmp_path, loans):
    weights = fitted(workload_of(tmp_path, loans, job="boosting", target="loss", trees=10)).arrays[WEIGHTS]
    assert weights[weights > 0].min() == 10


@pytest.mark.parametrize("job", ["boosting", "forest"])
def test_a_peer_that_restarts_in_any_round_sends_the_same_sums(tmp_path, loans, job):
    frame = loans.assign(loss=pd.qcut(loans.loss, 3, labels=False))
    workload = workload_of(tmp_path, frame, job=job, target="loss", trees=7, depth=3)
    rounds, used = chainless.run(workload, workload.trainers), workload.trainers[4]
    for round_ in rounds[::-1]:
        for trainer in (replace(used), used):
            vectors = trainer.contribute(round_.before, round_.plan, round_.memories[4])[0]
            assert all((vectors[name] == own).all() for name, own in round_.updates[4].items())


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.floats(1e-3, 1e12), st.floats(0.1, 10))
def test_a_histogram_keeps_its_bound_and_any_run_of_bins_is_within_a_step(seed, longest, share):
    values, coarse = np.random.default_rng(seed).standard_cauchy((3, 50, 2)), Coarse("h", (3, 50, 2), longest)
    values *= share * longest / np.linalg.norm(values)
    assert np.linalg.norm(sent := coarse.encode(values)) <= coarse.part.bound
    assert leak(Plan((coarse.part,))) < MAX_LEAK
    assert np.abs((coarse.decode(sent) - values / max(share, 1)).cumsum(1)).max() <= coarse.part.scale * 0.501


@pytest.mark.parametrize("damage", ["columns", "lefts", "values", "cuts"])
def test_trees_that_do_not_fit_their_bins_are_refused(tmp_path, loans, damage):
    arrays = dict(fitted(workload_of(tmp_path, loans, job="boosting", target="loss", trees=2, depth=2)).arrays)
    arrays[damage] = (
        arrays[damage] + 99 if damage == "columns" else arrays[damage][..., : 0 if damage == "lefts" else 1]
    )
    arrays["values"] = arrays["values"][:, : 3 if damage == "values" else None]
    save_file({name: own.copy() for name, own in arrays.items()}, model := tmp_path / "m.safetensors")
    with pytest.raises(InputError, match="do not fit together"):
        api.predict(model, tmp_path / "table.csv")


def test_the_commands_fit_trees_with_a_holdout_by_date_and_xgboost_loads_them(tmp_path, loans):
    days = pd.date_range("2020-01-01", periods=len(loans))
    frame = loans.assign(loss=(loans.loss > 3) * 1, issued=days.strftime("%d/%m/%Y"), loan_id=range(len(loans)))
    frame.to_csv(table := tmp_path / "loans.csv", index=False, sep=";")
    keys = "job=boosting target=loss ignore=loan_id holdout=issued:2026-01-01 trees=3 depth=2 balanced=true"
    options = "--peers", 4, "--chain", "anvil", "--out", (run := tmp_path / "run"), "--data", table
    said = veilsum("simulate", *options, *(word for key in keys.split() for word in ("--set", key)))
    assert (said.returncode, "Audit passed" in said.stdout, "Fitted on 2,192 rows" in said.stdout) == (0, True, True)

    (theirs := xgboost.XGBClassifier()).load_model(run / "xgboost.json")
    later = frame[days >= "2026-01-01"]
    inputs = later.assign(region=later.region.replace("", None).astype("category"))[theirs.feature_names_in_]
    (holdout,) = api.summary(run / "model.safetensors", output=tmp_path / "tables").tables["holdout"]
    wanted = roc_auc_score(later.loss, theirs.predict_proba(inputs)[:, 1])
    assert (holdout["rows"], holdout["auc"]) == (808, pytest.approx(wanted, abs=0.002))
    assert pd.read_csv(tmp_path / "tables/holdout.csv").pr_auc[0] == holdout["pr_auc"]


def test_a_forest_is_calibrated_where_rows_repeat(tmp_path):
    rng, rates = np.random.default_rng(0), {"a": 0.01, "b": 0.03, "c": 0.1}
    kinds = pd.Series(rng.choice(list(rates), 20_000))
    frame = pd.DataFrame({"kind": kinds, "y": (rng.random(len(kinds)) < kinds.map(rates)) * 1})
    workload = workload_of(tmp_path, frame, job="forest", target="y", trees=20, depth=2)
    chances = np.exp(fitted(workload).outputs(workload.test.cells)[:, 1])
    assert np.unique(chances) == pytest.approx(training_rows(frame).groupby("kind").y.mean().to_numpy(), abs=0.004)


def test_hundreds_of_categories_are_kept_and_the_rest_are_remarked_on(tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(300, size=24_000)
    frame = pd.DataFrame({"shop [code]": [f"s{code}" for code in codes], "y": codes % 2})
    model = fitted(workload_of(tmp_path, frame, "iid", job="boosting", target="y", trees=1, depth=1))
    assert (len(model.levels[0]), "too many to keep" in model.summary().remarks[-1]) == (255, True)
    assert xgboost.Booster(model_file=bytearray(as_xgboost(model))).feature_names == ["shop (code)"]
