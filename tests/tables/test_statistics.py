"""Statistics against pandas' on the pooled rows, and what they withhold."""

from itertools import islice

import chainless
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

from federations import veilsum
from tables.pooled import UNEVEN, fitted, workload_of
from veilsum import api
from veilsum.api import InputError
from veilsum.charter.table_jobs import summing_job_of
from veilsum_aggregator.jobs.quantiles import MOST_ROUNDS, PERCENTS, Brackets
from veilsum_aggregator.jobs.statistics import StatisticsJob
from veilsum_aggregator.model.plan import Plan
from veilsum_aggregator.veils.shares import MAX_LEAK, leak


def tables_of(tmp_path, frame, *how, **given):
    summary = fitted(workload_of(tmp_path, frame, *how, job="stats", **given)).summary()
    return {name: pd.DataFrame(rows) for name, rows in summary.tables.items()}


@pytest.mark.parametrize(("split", "peers"), [(UNEVEN, 5), ("shards:1", 5), ("sizes:1:9", 2)])
def test_every_figure_is_that_of_the_pooled_rows(tmp_path, split, peers):
    frame, rng = (
        sm.datasets.randhie.load_pandas().data[["mdvis", "disea", "lpi", "idp", "hlthg"]],
        np.random.default_rng(0),
    )
    frame = frame.assign(disea=frame.disea * 1e5 + 1e9, lpi=(frame.lpi * 1e-5).mask(rng.random(len(frame)) < 0.3))
    frame = frame.assign(site=rng.choice(["a", "b", "c"], len(frame)))
    tables = tables_of(tmp_path, frame, split, peers, group_by="idp,hlthg", privacy="committee")
    groups = {f"{idp} / {good}": rows for (idp, good), rows in frame.groupby(["idp", "hlthg"])}
    assert dict(tables["groups"].to_numpy()) == {name: len(rows) for name, rows in groups.items()}
    assert [len(tables[name]) for name in ("columns", "categories", "correlations")] == [12, 12, 12]
    for group, column, count, *figures in tables["columns"].to_numpy():
        own = groups[group][column]
        assert count == own.count()
        assert figures == pytest.approx([own.mean(), own.var(), *own.quantile(np.array(PERCENTS) / 100)], 1e-8, 0)
    for group, column, low, high, count in tables["histograms"].fillna({"from": -np.inf, "under": np.inf}).to_numpy():
        assert count == groups[group][column].between(low, high, "left").sum()
    for group, column, category, count in tables["categories"].to_numpy():
        assert count == (groups[group][column] == category).sum()
    for group, column, other, correlation in tables["correlations"].to_numpy():
        assert correlation == pytest.approx(groups[group][column].corr(groups[group][other]), abs=1e-8)


@pytest.fixture(scope="module")
def staff():
    rng = np.random.default_rng(2)
    team = np.repeat(["big", "mid", "board"], [300, 40, 6])
    frame = pd.DataFrame(
        {"team": team, "pay": rng.normal(50, 9, 346).round(1), "bonus": rng.normal(5, 1, 346).round(2)}
    )
    frame["bonus"] = frame.bonus.mask((team == "mid") & (frame.index >= 304)).mask(frame.index == 0)
    return frame.assign(car=np.where(frame.index < 4, "jet", np.where(frame.index % 3, "bus", "bike")))


def test_promise_no_value_of_a_small_cell_enters_any_sum(tmp_path, staff):
    def sums(frame):
        workload = workload_of(tmp_path, frame, "sizes:1:1:9", 3, job="stats", group_by="team")
        rounds = list(chainless.rounds(workload, workload.trainers))
        assert b"board" in rounds[1].before.arrays["terms"].astype(np.uint8).tobytes()
        assert not any(b"board" in own.astype(np.uint8).tobytes() for own in rounds[-1].after.arrays.values())
        return [sum(update[part.name] for update in own.updates.values()) for own in rounds for part in own.plan.parts]

    other = staff.assign(
        pay=staff.pay.mask(staff.team == "board", 9e6), bonus=staff.bonus.where(staff.team == "big", staff.bonus * 77)
    )
    assert all((one == two).all() for one, two in zip(sums(staff), sums(other), strict=True))


def test_promise_no_published_figure_rests_on_few_rows_and_none_follows_by_subtracting(tmp_path, staff):
    tables = tables_of(tmp_path, staff, group_by="team")
    assert dict(tables["groups"].to_numpy()) == {"big": 300, "mid": 40}
    columns = tables["columns"].set_index(["group", "column"])
    assert columns.loc["mid", "bonus"].isna().all()
    assert columns.loc["mid", "pay"].isna().tolist() == [False] * 3 + [True, False, False, False, True]
    assert min(tables[name]["count"].min() for name in ("histograms", "categories")) >= 10
    assert tables["categories"].groupby("group")["count"].sum().to_dict() == {"big": 300, "mid": 40}
    assert tables["histograms"].query("column == 'pay'")["count"].sum() == 340
    big = staff[staff.team == "big"]
    assert tables["correlations"].correlation[0] == pytest.approx(big.pay.corr(big.bonus), abs=0.005)
    assert dict(tables_of(tmp_path, staff, group_by="team", min_cell=41)["groups"].to_numpy())["(other)"] == 46


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e100, 1e100).filter(lambda x: x == 0 or abs(x) > 1e-100), min_size=10, max_size=60))
def test_brackets_close_on_numpys_quantiles(values):
    values = np.sort(values)
    brackets = Brackets.around(values.mean(keepdims=True), values.std(keepdims=True), np.array([len(values)]))
    for _ in range(MOST_ROUNDS):
        brackets = brackets.narrowed(np.searchsorted(values, brackets.probes))
    wanted = (np.percentile(np.abs(values), 95) + np.abs(values).max() * 1e-3) * 1e-7
    np.testing.assert_allclose(brackets.quantiles()[0], np.percentile(values, PERCENTS), rtol=1e-7, atol=wanted)


def test_the_commands_give_and_save_the_tables(tmp_path, staff):
    staff.assign(team=staff.team.replace("big", "=big")).to_csv(table := tmp_path / "staff.csv", index=False)
    given = {"job": "stats", "group_by": "Team", "columns": "pay"}
    run = api.simulate(data=table, peers=3, chain="anvil", out=tmp_path / "run", settings=given)
    assert (run.audit.ok, run.summary.tables["groups"][0]) == (True, {"group": "=big", "count": 300})
    checked = api.audit(run.out, model=run.model)
    assert (checked.ok, checked.rounds) == (True, 1)
    assert "median" in veilsum("summary", run.model, "-o", tmp_path / "out").stdout
    saved = pd.read_csv(tmp_path / "out/columns.csv")
    assert (saved.group.tolist(), saved["median"][0]) == (["'=big", "mid"], staff.pay[:300].median())
    with pytest.raises(InputError, match="predicts nothing"):
        api.predict(run.model, table)


def test_promise_a_column_in_which_few_rows_differ_shows_nothing_of_them(tmp_path, staff):
    frame = staff[["pay"]].assign(
        ill=np.where(staff.index == 7, "yes", "no"), claim=(staff.index < 3) * 4821.37, flat=5
    )
    tables = tables_of(tmp_path, frame)
    assert tables["columns"].set_index("column")["mean"].dropna().index.tolist() == ["flat", "pay"]
    assert tables["correlations"].correlation.isna().all()


def test_a_correlation_that_a_few_missing_values_would_bend_is_withheld(tmp_path, staff):
    frame = pd.DataFrame({"a": staff.pay.mask(staff.index == 0, 9e3), "b": staff.pay.mask(staff.index == 0)})
    assert tables_of(tmp_path, frame)["correlations"].correlation.isna().all()


def test_promise_two_columns_that_lack_nearly_the_same_rows_give_no_sums_to_subtract(tmp_path, staff):
    frame = pd.DataFrame({"a": staff.pay.mask(staff.index < 50), "b": staff.pay.mask(staff.index < 51), "c": staff.pay})
    workload = workload_of(tmp_path, frame, job="stats")
    last = chainless.run(workload, workload.trainers)[-1].before
    assert summing_job_of(workload.recipe.charter).overlapping(last)[0, 2].tolist() == [1, 0, 0]


def test_the_largest_last_round_is_still_hidden(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(np.where(rng.random((2400, 98)) < 0.4, np.nan, rng.random((2400, 98)))).add_prefix("x")
    workload = workload_of(tmp_path, frame.assign(g=frame.index % 12), "iid", 3, job="stats", group_by="g", bins=100)
    job = summing_job_of(workload.recipe.charter)
    state = list(islice(chainless.rounds(workload, workload.trainers), 2))[-1].after
    assert (job.obstacle(state), job.overlapping(state).mean() > 0.98) == (None, True)
    assert MAX_LEAK / 3 < leak(Plan(tuple(own.part for own in StatisticsJob.sums(job, state)))) <= MAX_LEAK
