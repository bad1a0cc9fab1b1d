"""What holds for every job that sums over a table's rows: privacy, cheats, and refusals."""

from dataclasses import replace
from itertools import islice

import chainless
import numpy as np
import pandas as pd
import pytest

from federations import dropping, finished, topic_of
from tables.pooled import fitted, workload_of
from veilsum import api
from veilsum.api import InputError
from veilsum.charter.accountant import epsilon_of_gaussians
from veilsum.charter.jobs import chain_rounds, job_of
from veilsum.charter.table_jobs import summing_job_of
from veilsum_aggregator.jobs.evaluation import Evaluation
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.messages import Topic
from veilsum_aggregator.model.state import State
from veilsum_aggregator.veils.shares import MAX_LEAK, leak

SMALL = {"trees": 3, "depth": 2}
JOBS = {
    "linear": {"job": "linear", "target": "amount", "ignore": "grade,bad"},
    "logistic": {"job": "logistic", "target": "grade", "classes": "0,1,2", "class_weights": "2:5", "ignore": "bad"},
    "svm": {"job": "svm", "target": "bad", "classes": "0,1", "ignore": "grade"},
    "boosting": {"job": "boosting", "target": "bad", "classes": "0,1", "class_weights": "1:4", "ignore": "grade"},
    "boosting classes": {"job": "boosting", "target": "grade", "classes": "0,1,2", "ignore": "bad", **SMALL},
    "boosting a quantity": {"job": "boosting", "target": "amount", "classes": "none", "ignore": "grade,bad", **SMALL},
    "forest": {"job": "forest", "target": "grade", "classes": "0,1,2", "ignore": "bad", **SMALL},
    "kmeans": {"job": "kmeans", "clusters": 3, "starts": 2, "ignore": "grade,bad"},
    "stats": {"job": "stats", "group_by": "region", "ignore": "grade,bad"},
}
PRIVATE = {"dp.epsilon": 2, "ranges": "age:20:80,amount:-5:15", "levels": "region:north,region:south"}


@pytest.fixture(scope="module")
def loans():
    rng, count = np.random.default_rng(0), 6000
    age, region = rng.uniform(20, 80, count).round(1), rng.choice(["north", "south"], count)
    risk = age / 10 + 3 * (region == "south") + rng.normal(size=count)
    columns = {"amount": rng.normal(risk, 2).round(2), "grade": np.digitize(risk, [5, 8]), "bad": (risk > 8) * 1}
    return pd.DataFrame({"age": age, "region": region, **columns})


@pytest.mark.parametrize("name", JOBS)
def test_promise_no_row_moves_a_private_sum_further_than_its_noise_allows_for(tmp_path, loans, name):
    workload = workload_of(tmp_path, loans, **JOBS[name], **PRIVATE)
    trainer, job, rng = workload.trainers[0], summing_job_of(workload.recipe.charter), np.random.default_rng(0)
    shares = []
    for round_ in chainless.run(workload, workload.trainers)[:4]:
        for row in range(12):
            one = trainer.examples.take([row])
            one.cells.numbers[:] = rng.choice(
                [-1e300, 1e300, 50, np.nan], one.cells.numbers.shape, p=[0.4, 0.4, 0.1, 0.1]
            )
            one.targets[:] *= 1e200 if one.schema.has_quantity else 1
            sums = replace(trainer, examples=one)._sums(round_.before)
            shares += [np.linalg.norm(sums[own.name]) / own.reach for own in job.sums(round_.before)]
    assert 0.2 < np.max(shares) <= 1 + 1e-6


def test_promise_the_noise_is_what_epsilon_demands_and_the_budget_ends(tmp_path, loans):
    workload = workload_of(tmp_path, loans, **JOBS["stats"] | {"bins": 256}, **PRIVATE)
    charter, trainer, origin = workload.recipe.charter, workload.trainers[0], workload.first_state()
    vectors, memory = trainer.contribute(origin, None, State())
    bins, *others = summing_job_of(charter).sums(origin)
    noise = (bins.decode(vectors["bins"]) - trainer._sums(origin)["bins"].ravel()).std() / bins.reach
    assert epsilon_of_gaussians(noise, 1 + len(others), charter.dp_delta) == pytest.approx(2, rel=0.12)
    with pytest.raises(CannotContributeError, match="budget is spent"):
        trainer.contribute(State(origin.arrays, {**origin.facts, "salt": b""}), None, memory)
    with pytest.raises(CannotContributeError, match="asks for exact sums"):
        trainer.contribute(workload_of(tmp_path, loans, **JOBS["stats"]).first_state(), None, State())


@pytest.mark.parametrize(
    ("name", "metric", "worst"),
    [("linear", "rmse", 2.5), ("svm", "auc", 0.93), ("boosting", "auc", 0.9), ("forest", "accuracy", 0.55)],
)
def test_private_models_still_learn(tmp_path, loans, name, metric, worst):
    workload = workload_of(tmp_path, loans, **JOBS[name], **PRIVATE | {"dp.epsilon": 4})
    found = workload.metrics(chainless.run(workload, workload.trainers)[-1].after)[metric]
    assert found < worst if metric == "rmse" else found > worst


def test_private_statistics_are_near_the_true_ones(tmp_path, loans):
    age = fitted(workload_of(tmp_path, loans, **JOBS["stats"], **PRIVATE)).summary().tables["columns"][0]
    true = loans.age[loans.region == "north"]
    assert (age["count"], age["mean"], age["median"]) == pytest.approx(
        (len(true), true.mean(), true.median()), rel=0.06
    )


def test_a_void_round_costs_no_privacy_and_the_audit_agrees(found, tmp_path, loans):
    absent = dropping(lambda view, action: topic_of(action) == Topic.UPDATE and view.ledger.round_number == 1)
    workload = workload_of(tmp_path, loans, peers=4, **JOBS["kmeans"], **PRIVATE, rounds=2, seats=3)
    rehearsal = finished(found({3: absent}, validators=3, workload=workload))
    report = api.audit(rehearsal.out)
    assert (report.ok, report.void_rounds, report.outvoted, report.ending) == (True, 1, [], "completed")
    assert [rehearsal.epsilon_spent(peer) for peer in range(4)] == pytest.approx([2] * 4, rel=0.002)


@pytest.mark.parametrize("privacy", [{}, PRIVATE], ids=["exact", "private"])
@pytest.mark.parametrize("name", JOBS)
def test_every_round_is_hidden_opens_no_score_and_survives_a_cheats_sums(tmp_path, loans, name, privacy):
    workload, rng = workload_of(tmp_path, loans[:900], **JOBS[name], **privacy), np.random.default_rng(0)
    job, most = (
        job_of(workload.recipe.charter, origin := workload.first_state()),
        chain_rounds(workload.recipe.charter, origin),
    )
    for round_ in islice(chainless.rounds(workload, workload.trainers), min(most, 14)):
        assert (round_.plan.scoring, round_.plan.fixed_cohort, len(round_.selection.chosen)) == (None, True, 5)
        assert leak(round_.plan) <= MAX_LEAK
        state = round_.before
        for _ in range(3):
            if plan := job.plan(state):
                noisy = {
                    p.name: rng.integers(-999, 999, p.length) * (rng.random(p.length) < rng.random())
                    for p in plan.parts
                }
                state = State.decode(job.advance(state, plan, noisy).encode())
                assert not any(np.isnan(array).any() for array in state.arrays.values())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"job": "boosting"}, "needs a column to predict"),
        ({"job": "boosting", "target": "bad", "rounds": 5}, "Set trees"),
        ({"job": "boosting", "target": "bad", "lr": 2}, "overshoot"),
        ({"job": "boosting", "target": "bad", "trees": 5000, "depth": 12}, "too large to keep"),
        ({"job": "boosting", "target": "bad", "lr": 1, "overlap": True}, "Leave overlap out"),
        ({"job": "forest", "target": "bad", "lr": 1}, "use job=boosting"),
        ({"job": "forest", "target": "amount", "balanced": True}, "no classes to weigh"),
        ({"job": "svm", "target": "bad", "class_weights": "good:2"}, "Use one of '0', '1'"),
        ({"job": "svm", "target": "bad", "class_weights": "1"}, "like fraud:50"),
        ({"job": "svm", "target": "bad", "ridge": 0}, "ridge above 0"),
        ({"job": "svm", "target": "bad", "holdout": "2024-01-01"}, "a column and a day"),
        ({"job": "svm", "target": "bad", "holdout": "region:2024-01-01"}, "Line 2"),
        ({"job": "kmeans", "target": "bad"}, "takes no target"),
        ({"job": "kmeans", "ranges": "age:0:9"}, "without a budget"),
        ({"job": "kmeans", "dp.epsilon": 1, "columns": "region"}, "levels=region:a"),
        ({"job": "kmeans", "dp.epsilon": 1, "columns": "age"}, "Add 'age' to it"),
        ({"job": "kmeans", "dp.epsilon": 1, "dp.level": "peer"}, "for each row"),
        ({"job": "stats", "group_by": "age", "numbers": "age"}, "takes columns of categories"),
        ({"job": "stats", "group_by": "region", "column": "age"}, "use columns=age"),
        ({"job": "frequency", "column": "region"}, "dp.epsilon=4"),
        ({"trees": 5, "target": "bad"}, "job=train takes no trees"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_anything_starts(tmp_path, loans, given, message):
    with pytest.raises(InputError, match=message):
        workload_of(tmp_path, loans[:300], **given)


def test_a_holdout_of_few_rows_has_no_metrics_and_a_peer_needs_earlier_rows(tmp_path, loans):
    frame = loans.assign(day=np.where(loans.index < 3, "2024-05-01", "2023-05-01"))
    workload = workload_of(tmp_path, frame, **JOBS["linear"], holdout="day:2024-01-01")
    last = list(chainless.rounds(workload, workload.trainers))[-1].after
    assert (Evaluation.of(last).rows, Evaluation.of(last).metrics) == (3, {})
    with pytest.raises(InputError, match="holds out all of this peer's rows"):
        replace(workload.trainers[0], examples=workload.test.take([])).rehearse(workload.first_state())


def test_codes_that_a_spreadsheet_has_rounded_are_refused(tmp_path, loans):
    with pytest.raises(InputError, match=r"Line 2 .* a spreadsheet has rounded"):
        workload_of(tmp_path, loans[:50].assign(region="4.00012E+15"), job="stats", group_by="region")
