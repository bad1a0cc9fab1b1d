"""Linear and logistic regressions against statsmodels, on tables that ship with it."""

import csv
import pickle
from dataclasses import replace

import chainless
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from consortium import make_members
from federations import dropping, final_state, finished, topic_of, veilsum
from tables.pooled import fair, fitted, training_rows, workload_of
from veilsum import api
from veilsum.api import InputError, RunError
from veilsum.commands.simulate import load, set_up
from veilsum.tables.regression import Regression
from veilsum.testnet.local import local_testnet
from veilsum_aggregator.encoding.census import NARROW, WIDE, Category
from veilsum_aggregator.encoding.wide import Wide
from veilsum_aggregator.jobs import survey
from veilsum_aggregator.jobs.regression import MOST_COEFFICIENTS, RegressionJob
from veilsum_aggregator.jobs.scaling import moments_part
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.messages import Topic
from veilsum_aggregator.model.plan import Plan
from veilsum_aggregator.model.state import State
from veilsum_aggregator.veils.shares import MAX_LEAK, leak


def assert_matches(fit, theirs, names=str):
    ours = {own.term: own for own in fit.coefficients}
    assert fit.converged
    assert len(ours) == len(theirs.params)
    for name, (low, high) in theirs.conf_int().iterrows():
        own = ours["(intercept)" if name in ("const", "Intercept") else names(name)]
        wanted = theirs.params[name], theirs.bse[name], low, high
        assert (own.coefficient, own.standard_error, own.low_95, own.high_95) == pytest.approx(wanted, rel=5e-5)
        assert own.p_value == pytest.approx(theirs.pvalues[name], rel=5e-5, abs=1e-9)


@pytest.fixture(scope="module")
def affairs():
    return fair()


def test_least_squares_matches_with_columns_ten_orders_of_magnitude_apart(tmp_path):
    frame = sm.datasets.randhie.load_pandas().data
    frame = frame.assign(lncoins=frame.lncoins * 1e-5, disea=frame.disea * 1e5 + 1e9)
    rows = training_rows(frame)
    theirs = sm.OLS(rows.mdvis, sm.add_constant(rows.drop(columns="mdvis"))).fit(method="qr")
    assert_matches(fitted(workload_of(tmp_path, frame, job="linear", target="mdvis")).fit(), theirs)


@pytest.mark.parametrize("case", ["uneven", "one class a peer", "rare positives"])
def test_a_logistic_regression_matches(tmp_path, affairs, case):
    if case == "rare positives":
        affairs = affairs.drop(affairs.index[affairs.affairs == 1][22:])
        assert affairs.affairs.mean() < 0.0051
    rows, split = training_rows(affairs), "shards:1" if case == "one class a peer" else "sizes:1:2:4:8:16"
    theirs = sm.Logit(rows.affairs, sm.add_constant(rows.drop(columns="affairs"))).fit(disp=0, tol=1e-12)
    assert_matches(fitted(workload_of(tmp_path, affairs, split, job="logistic", target="affairs")).fit(), theirs)


def test_two_peers_on_chain_match_and_stop_once_it_has_converged(found, tmp_path, affairs):
    workload = workload_of(tmp_path, affairs, "sizes:1:9", 2, job="logistic", target="affairs", privacy="committee")
    rehearsal, rows = finished(found(validators=2, workload=workload)), training_rows(affairs)
    theirs = sm.Logit(rows.affairs, sm.add_constant(rows.drop(columns="affairs"))).fit(disp=0)
    assert_matches(Regression(final_state(rehearsal).arrays).fit(), theirs)
    report = api.audit(rehearsal.out)
    assert (report.ok, report.ending, report.rounds < 8) == (True, "completed", True)


def test_several_classes_match(tmp_path):
    frame = sm.datasets.anes96.load_pandas().data[["PID", "age", "educ", "selfLR"]]
    rows, fit = training_rows(frame), fitted(workload_of(tmp_path, frame, job="logistic", target="PID")).fit()
    theirs = sm.MNLogit(rows.PID, sm.add_constant(rows[["age", "educ", "selfLR"]])).fit(disp=0)
    ours = np.array([(own.coefficient, own.standard_error) for own in fit.coefficients])
    np.testing.assert_allclose(
        ours, np.column_stack([theirs.params.T.values.ravel(), theirs.bse.T.values.ravel()]), 5e-5
    )


def test_a_ridge_and_balanced_classes_match_scikit_learn_and_claim_no_errors(tmp_path, affairs):
    fit = fitted(workload_of(tmp_path, affairs, job="logistic", target="affairs", ridge=50, balanced=True)).fit()
    inputs = (rows := training_rows(affairs))[[own.term for own in fit.coefficients[1:]]]
    theirs = LogisticRegression(C=1 / 50, class_weight="balanced", solver="newton-cholesky", tol=1e-12)
    theirs.fit((inputs - inputs.mean()) / inputs.std(ddof=0), rows.affairs)
    np.testing.assert_allclose(
        [own.coefficient for own in fit.coefficients[1:]], theirs.coef_[0] / inputs.std(ddof=0), 1e-5
    )
    assert {own.p_value for own in fit.coefficients} == {None}


@pytest.mark.parametrize(("target", "weights"), [("affairs", {1: 7}), ("religious", {})])
def test_a_support_vector_machine_matches_scikit_learn(tmp_path, affairs, target, weights):
    given = {"class_weights": [f"{name}:{weight}" for name, weight in weights.items()], "ridge": 20}
    fit = fitted(workload_of(tmp_path, affairs, "shards:1", job="svm", target=target, **given)).fit()
    inputs = (rows := training_rows(affairs))[[own.term for own in fit.coefficients[1:9]]]
    theirs = LinearSVC(C=1 / 20, class_weight=weights or None, intercept_scaling=100, tol=1e-12)
    theirs.fit((inputs - inputs.mean()) / inputs.std(ddof=0), rows[target])
    ours = np.array([own.coefficient for own in fit.coefficients]).reshape(-1, 9)[:, 1:]
    assert fit.converged
    np.testing.assert_allclose(ours * inputs.std(ddof=0).to_numpy(), theirs.coef_, atol=1e-5)


@pytest.fixture(scope="module")
def loans():
    rng, count = np.random.default_rng(1), 1500
    region, income = rng.choice(["east", "north", "west"], count, p=[0.2, 0.5, 0.3]), rng.normal(50, 9, count)
    loss = 100 * (region == "west") - 100 * (region == "east") + income / 10 + rng.normal(size=count)
    income[rng.random(count) < 0.1] = np.nan
    return pd.DataFrame({"region": region, "income": income, "loss": loss})


def test_categories_that_only_some_peers_have_and_missing_numbers_become_terms(tmp_path, loans):
    workload, rows = workload_of(tmp_path, loans, "shards:1", job="linear", target="loss"), training_rows(loans)
    assert min(len(np.unique(trainer.examples.cells.categories)) for trainer in workload.trainers) == 1
    rows = rows.assign(gap=rows.income.isna() * 1.0, income=rows.income.fillna(rows.income.mean()))
    theirs = sm.OLS.from_formula("loss ~ income + gap + C(region, Treatment('north'))", rows).fit()
    names = {"gap": "income is missing", "income": "income"}
    assert_matches(fitted(workload).fit(), theirs, lambda name: names.get(name) or f"region = {name[-5:-1]}")


def test_promise_terms_that_few_rows_have_are_left_out_and_a_dependent_one_gets_zero(tmp_path, loans):
    few = loans.index < 4
    frame = loans.assign(
        region=loans.region.mask(few, "castle"), knighted=few * 48213.77, common=1 + few, twice=2 * loans.income
    )
    fit = (regression := fitted(workload_of(tmp_path, frame, job="linear", target="loss"))).fit()
    assert [regression.arrays["means"][regression.schema.numbers.index(name)] for name in ("knighted", "common")] == [
        0,
        0,
    ]
    assert "rows of other categories count as it" in fit.remarks[1]
    assert "earlier terms: 'twice'" in fit.remarks[2]
    terms = {own.term: own for own in fit.coefficients}
    assert not {"knighted", "common", "region = castle"} & terms.keys()
    assert "'common', 'knighted'" in fit.remarks[-1]
    assert (terms["twice"].coefficient, terms["twice"].standard_error) == (0, None)


def test_promise_every_sum_covers_the_first_rounds_peers_and_no_others(found, tmp_path, affairs):
    def absent(*rounds):
        return dropping(lambda view, action: topic_of(action) == Topic.UPDATE and view.ledger.round_number in rounds)

    workload = workload_of(tmp_path, affairs, job="logistic", target="affairs", seats=3)
    closed = finished(found({3: absent(0), 4: absent(2)}, validators=3, workload=workload)).recorder.closed
    assert [report.void for report in closed if report.void] == ["3 updates were posted, and a sum needs 4"]
    assert {tuple(report.accepted) for report in closed if not report.void} == {(0, 1, 2, 4)}


def test_separable_classes_and_too_few_rounds_are_said_to_have_no_errors(tmp_path, affairs):
    frame = pd.DataFrame({"x": np.linspace(-1, 1, 200) + np.repeat([-1, 1], 100), "y": np.repeat([0, 1], 100)})
    cases = (
        workload_of(tmp_path, frame, job="logistic", target="y"),
        workload_of(tmp_path, affairs, job="logistic", target="affairs", rounds=2),
    )
    fits = [fitted(workload).fit() for workload in cases]
    assert [(fit.converged, fit.coefficients[1].p_value) for fit in fits] == [(False, None)] * 2
    assert ("apart perfectly" in fits[0].remarks[1], "not converged" in fits[1].remarks[1]) == (True, True)


@pytest.mark.parametrize("trouble", ["a category of one class", "a wild value"])
def test_a_fit_that_only_seems_to_settle_claims_no_errors(tmp_path, trouble):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": (x := rng.normal(size=800)), "y": 1 * (2 * x + rng.logistic(size=800) > 0)})
    if trouble == "a wild value":
        frame.loc[training_rows(frame).query("y == 1").index[0], "x"] = 999_999_999_999
    else:
        frame["safe"] = 1 * ((frame.y == 0) & (frame.index < 100))
    fit = fitted(workload_of(tmp_path, frame, job="logistic", target="y")).fit()
    assert (fit.converged, {own.p_value for own in fit.coefficients}) == (False, {None})


def test_promise_a_peer_whose_rows_have_changed_sends_no_second_sum(tmp_path, loans):
    workload = workload_of(tmp_path, loans, job="linear", target="loss")
    last, trainer = chainless.run(workload, workload.trainers)[-1], workload.trainers[0]
    reordered, shorter = (
        replace(trainer, examples=trainer.examples.take(s)) for s in (slice(None, None, -1), slice(1, None))
    )
    assert "sums" in reordered.contribute(last.before, last.plan, last.memories[0])[0]
    with pytest.raises(CannotContributeError, match="rows have changed"):
        shorter.contribute(last.before, last.plan, last.memories[0])


@pytest.mark.parametrize("lacking", ["means", "terms", "coefficients"])
def test_a_damaged_model_is_refused(tmp_path, loans, lacking):
    arrays = fitted(workload_of(tmp_path, loans, job="linear", target="loss")).arrays
    save_file({name: array for name, array in arrays.items() if name != lacking}, model := tmp_path / "m.safetensors")
    for use in (api.coefficients, api.estimator, lambda model: api.predict(model, tmp_path / "table.csv")):
        with pytest.raises(InputError, match=r"do not fit together|is no result"):
            use(model)


def test_a_class_too_small_to_hide_opens_no_sum(found, tmp_path, affairs):
    frame = affairs.drop(affairs.index[affairs.affairs == 1][5:])
    rehearsal = found(validators=3, workload=workload_of(tmp_path, frame, job="logistic", target="affairs", seats=3))
    assert len(finished(rehearsal).recorder.closed) == 1
    with pytest.raises(RunError, match="a class has under 10 rows"):
        api.export(rehearsal.out, tmp_path / "model.safetensors")


def test_real_peers_fit_it_and_the_commands_and_scikit_learn_use_the_file(tmp_path, loans):
    loans = loans.assign(
        loss=np.where(loans.loss + np.random.default_rng(0).normal(0, 90, len(loans)) > 0, "=bad", "-1")
    )
    with local_testnet("anvil", print) as net:
        members = make_members(tmp_path, 3, net)
        for number, member in enumerate(members):
            loans[number::3].to_csv(member.folder / "rows.csv", index=False, sep=";" if number else ",")
        founding = {"rpc": net.rpc_url, "validators": [m.address for m in members[1:]], "data": members[0].work["data"]}
        api.create(
            **founding, **members[0].signing, settings={"job": "logistic", "target": "loss"}, invitation=tmp_path / "i"
        )
        for member in members[1:]:
            api.join(tmp_path / "i", home=member.home)
        model, *_ = [
            peer.result(120).model for peer in [m.serve(task=None, listen="127.0.0.1:0", linger_s=2) for m in members]
        ]
    assert "Fitted on 1,500 rows" in veilsum("coefficients", model, "-o", tmp_path / "c.csv").stdout
    assert pd.read_csv(tmp_path / "c.csv").term.tolist()[-2:] == ["region = east", "region = west"]

    loans.assign(loan="007").to_csv(new := tmp_path / "new.csv", index=False)
    assert veilsum("predict", model, new, "--keep", "Loan", "-o", tmp_path / "p.csv").returncode == 0
    header, *rows = csv.reader((tmp_path / "p.csv").read_text().splitlines())
    assert (header, rows[0][0], {row[1] for row in rows}) == (
        ["loan", "prediction", "p(-1)", "p(=bad)"],
        "007",
        {"-1", "'=bad"},
    )
    pipeline = pickle.loads(pickled := pickle.dumps(api.estimator(model)))
    assert b"veilsum" not in pickled
    np.testing.assert_allclose(pipeline.predict_proba(loans), [list(map(float, row[2:])) for row in rows], atol=1e-9)
    loans.assign(region="moon").to_csv(new, index=False)
    assert (
        "In 1500 rows, 'region' has a category that the model lacks"
        in veilsum("predict", model, new, "-o", tmp_path / "p.csv").stderr
    )
    with pytest.raises(InputError, match="is what this command reads"):
        api.predict(model, new, output=new)


@pytest.mark.parametrize(("data", "job"), [("diabetes", "linear"), ("wine", "logistic"), ("wine", "svm")])
def test_an_estimator_predicts_as_the_model_does(data, job):
    workload = load(set_up(None, 5, None, data, None, "iid", [], [{"job": job, "ridge": 1}], "anvil", 0), print)[0]
    fit, cells = fitted(workload), workload.test.cells
    frame, pipeline = pd.DataFrame(cells.numbers, columns=fit.schema.numbers), fit.estimator()
    theirs = pipeline.predict(frame)[:, None] if job == "linear" else pipeline.decision_function(frame)
    np.testing.assert_allclose(theirs, fit.outputs(cells), atol=1e-8)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"job": "logistic", "lr": 1}, "takes no lr"),
        ({"job": "linear", "rounds": 3}, "takes no rounds"),
        ({"ridge": 1}, "job=train takes no ridge"),
        ({"job": "logistic", "dp.epsilon": 1}, "cannot come from"),
        ({"job": "logistic", "rule": "median"}, "would do nothing"),
        ({"job": "logistic", "admission": "open"}, "any stranger"),
        ({"job": "linear", "classes": list(range(10))}, "is classes"),
        ({"job": "logistic", "target": "y"}, "has no column"),
    ],
)
def test_settings_that_do_not_fit_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        api.simulate(settings=given)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.text(max_size=60), st.integers(1, 2**24 - 1), max_size=30), min_size=1, max_size=3))
def test_a_census_gives_back_every_category_with_its_total(peers):
    codes = {name: number.to_bytes(8) for number, name in enumerate(sorted(set().union(*peers)))}
    sent = [NARROW.encode({Category(codes[name], name): count for name, count in own.items()}) for own in peers]
    counts = NARROW.decode(sum(sent))
    assert {c.code: n for c, n in counts.items()} == {
        codes[name]: sum(own.get(name, 0) for own in peers) for name in codes
    }


@pytest.mark.parametrize("kind", [NARROW, WIDE])
def test_a_full_census_is_within_its_bound_and_long_names_stay_apart(kind):
    def census(numbers):
        return kind.encode({Category(n.to_bytes(8), "\U0010ffff" * 10): 2**24 - 1 for n in numbers})

    assert all(np.linalg.norm(census(range(n, n + kind.listed))) < kind.part("c", 1).bound for n in range(0, 3000, 300))
    long = NARROW.encode({Category(bytes([n]) * 8, "a" * 50 + str(n)): 9 for n in range(3)})
    assert len({category.name for category in NARROW.decode(long)}) == 3


def test_the_widest_table_is_still_hidden():
    shape = survey.Shape(survey.MOST_NUMBERS, survey.MOST_TEXTS, 100, is_wide=True)
    terms = survey.Terms(10**6, (), tuple(range(MOST_COEFFICIENTS - 1)), (), (), ())
    origin = survey.first_state(shape, {}, b"")
    plans = (
        survey.SurveyJob(None).plan(origin),
        Plan((moments_part(origin),)),
        RegressionJob(0, False).plan(State({"terms": survey.as_text(terms)})),
    )
    assert max(map(leak, plans)) <= MAX_LEAK


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([(), (50, 50)]))
def test_a_cheats_sums_never_crash_a_validator_or_leave_a_nan(seed, classes):
    rng, job = np.random.default_rng(seed), survey.SurveyJob(RegressionJob(0, False))

    def advanced(state):
        plan = job.plan(state)
        total = {p.name: rng.integers(-999, 999, p.length) * (rng.random(p.length) < rng.random()) for p in plan.parts}
        return job.advance(state, plan, total)

    assert survey.Terms.of(advanced(survey.first_state(survey.Shape(3, 1, len(classes)), {}, b"")).arrays).width >= 1
    terms = survey.as_text(survey.Terms(100, classes, (0, 1, 2), (), (), ()))
    state = survey.first_state(survey.Shape(3, 0, len(classes)), {"terms": terms}, b"")
    for _ in range(5):
        state = advanced(state) if job.plan(state) else state
    assert all(np.isfinite(array).all() for array in state.arrays.values())


@settings(derandomize=True)
@given(st.lists(st.floats(-2e14, 2e14), min_size=1, max_size=9))
def test_wide_numbers_come_back_to_the_last_bit_or_step(values):
    wide = Wide("w", len(values), 6, 6)
    np.testing.assert_allclose(wide.decode(wide.encode(np.array(values))), values, rtol=2e-16, atol=2**-49)
