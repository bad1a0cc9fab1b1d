"""The updates of the local level, and of perturbed solutions."""

import math
from dataclasses import replace

import chainless
import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression
from torch import nn

from federations import workload_for
from veilsum.api import InputError
from veilsum.charter.accountant import epsilon_of_gaussians, epsilon_of_steps
from veilsum.charter.budget import Budget
from veilsum.charter.reading import make_charter
from veilsum.trainers.loading import rows_of
from veilsum.trainers.model import ModelTrainer, first_model
from veilsum.trainers.privacy.convex import Convex
from veilsum.trainers.task import Task
from veilsum_aggregator.model.state import State

LOCAL = {"dp.level": "local", "dp.epsilon": 3, "dp.clip": 0.1}


def test_a_local_update_holds_noise_for_any_two_data_sets_and_calibration_is_free():
    workload = workload_for(peers=3, rounds=2, model="mlp:150", **LOCAL)
    calibration, first = (r for r, _ in zip(chainless.rounds(workload, workload.trainers), range(2), strict=False))
    trainer, weights = workload.trainers[0], first.plan.parts[0]
    assert Budget.recall(trainer.contribute(calibration.before, calibration.plan, State())[1]).epsilon == 0
    vectors, memory = trainer.contribute(first.before, first.plan, State())
    budget = Budget.recall(memory)
    assert (budget.rounds, epsilon_of_gaussians(budget.noise, 3, 1e-5)) == (1, pytest.approx(3, rel=0.002))
    noise = vectors["weights"] * weights.scale / (2 * 0.1 * budget.noise)
    assert noise.std() == pytest.approx(1, abs=0.02)
    assert stats.kstest(noise, "norm").pvalue > 1e-7
    assert vectors["rows"][0] * first.plan.parts[1].scale == pytest.approx(1, abs=1e-5)


def test_a_local_change_is_cut_to_the_clip_before_its_noise(monkeypatch):
    monkeypatch.setattr("veilsum.trainers.privacy.by_peer.gaussian", torch.zeros)
    workload = workload_for(peers=3, rounds=1, lr=3, **LOCAL)
    (only,) = chainless.run(workload, workload.trainers)
    assert np.linalg.norm(only.updates[0]["weights"]) * only.plan.parts[0].scale == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize("compression", ["low-rank:8", "sketch:2", "top-k:0.3", "quantise"])
def test_the_local_level_learns_with_every_compression(compression):
    settings = {"dp.epsilon": 1000, "dp.clip": 0.3, "rounds": 6, "model": "mlp:100", "lr": 0.3, "privacy": "committee"}
    workload = workload_for(peers=12, compression=compression, rule="none", **LOCAL | settings)
    rounds = chainless.run(workload, workload.trainers)
    assert workload.metrics(rounds[-1].after)["accuracy"] > 0.25


def convex(method, features=5, **settings):
    charter = make_charter({"dp.epsilon": 2, "dp.method": method} | settings)
    return Convex(Task(lambda: nn.Linear(features, 2)), charter), Budget.for_count(charter, 100), nn.Linear(features, 2)


def examples(count=100, features=5):
    x = torch.randn(count, features, generator=torch.Generator().manual_seed(0))
    return [(row, (row[0] + row[1] > 0.3).long()) for row in x]


def test_without_noise_the_solution_is_a_ridge_regressions_and_one_row_moves_it_within_the_bound(monkeypatch):
    monkeypatch.setattr("veilsum.trainers.privacy.convex.gaussian", torch.zeros)
    (private, budget, layer), rows = convex("output"), examples()
    solution = private._solution(rows_of(rows), layer, budget)
    x = nn.functional.normalize(nn.functional.pad(torch.stack([row for row, _ in rows]).double(), (0, 1), value=1.0))
    theirs = LogisticRegression(C=2 / (0.01 * 100), fit_intercept=False, tol=1e-10).fit(x, [int(y) for _, y in rows])
    assert (solution[1] - solution[0]).numpy() == pytest.approx(theirs.coef_[0], abs=1e-4)

    outlier = (torch.tensor([1e30, 1e30, 0, 0, 0]), 0)
    assert 0.02 < (private._solution(rows_of([*rows, outlier]), layer, budget) - solution).norm() <= math.sqrt(2)
    for useless in ((torch.full((5,), math.nan), 0), (torch.zeros(4), 0), (torch.zeros(5), 7), (None, 1)):
        assert torch.equal(private._solution(rows_of([*rows, useless]), layer, budget), solution)


@pytest.mark.parametrize("method", ["output", "objective"])
def test_a_solution_holds_the_noise_that_its_epsilon_needs(method):
    private, budget, layer = convex(method, features=15_000)
    solution = private._solution(rows_of(examples(1, 15_000)), layer, budget)
    # The count takes 5%. An objective's curvature takes 15%, which sets its ridge, and its tail counts twice.
    if method == "output":
        ridge, spent = 1.0, 0.1 + epsilon_of_gaussians(budget.noise, 1, 1e-5)
    else:
        ridge, spent = 0.5 / (1 - math.exp(-0.3)), 0.4 + epsilon_of_steps(budget.noise, 1, 1, 0.5e-5)
    assert spent == pytest.approx(2, rel=0.002)
    assert solution.std() == pytest.approx(budget.noise * math.sqrt(2) / ridge, rel=0.03)


@pytest.mark.parametrize("method", ["output", "objective"])
def test_a_solution_is_drawn_once_and_learns(method):
    settings = {"dp.epsilon": 20, "dp.method": method, "model": "linear", "rounds": 3}
    workload = workload_for(peers=3, data="breast-cancer", **settings)
    first, *_, last = chainless.run(workload, workload.trainers)
    assert workload.metrics(first.after)["accuracy"] > 0.85
    assert last.after.arrays["0.weight"] == pytest.approx(first.after.arrays["0.weight"], abs=0.01)
    memory = State()
    for _ in range(5):
        _, memory = workload.trainers[0].contribute(first.before, first.plan, memory)
    assert (Budget.recall(memory).rounds, Budget.recall(memory).epsilon) == (1, pytest.approx(20, rel=0.002))


@pytest.mark.parametrize(
    ("task", "rows", "message"),
    [
        (Task(lambda: nn.Sequential(nn.Linear(5, 3), nn.ReLU(), nn.Linear(3, 2))), examples(), "convex model"),
        (Task(lambda: nn.Linear(5, 3)), examples(), "proven for two classes"),
        (Task(lambda: nn.Linear(5, 2, bias=False)), examples(), "weight and bias"),
        (Task(lambda: nn.Linear(5, 2), loss=nn.functional.cross_entropy), examples(), "brings a loss"),
        (Task(lambda: nn.Linear(5, 2)), [(row, y + 0.5) for row, y in examples()], "one class, as a whole number"),
    ],
)
def test_a_task_that_is_not_a_logistic_regression_is_refused(task, rows, message):
    with pytest.raises(InputError, match=message):
        first_model(task, make_charter({"dp.epsilon": 2, "dp.method": "objective"}), rows_of(rows), seed=0)


def test_whole_peer_levels_take_a_tasks_own_training_but_no_batch_norm():
    task = Task(lambda: nn.Linear(5, 2), hooks={"train": lambda model: None})
    trainer = ModelTrainer(task, make_charter(LOCAL), rows_of(examples()), seed=0)
    origin = first_model(task, trainer.charter, trainer.rows, seed=0)
    assert not trainer.changes(origin)["weights"].any()
    normed = replace(task, model=lambda: nn.Sequential(nn.Linear(5, 2), nn.BatchNorm1d(2)))
    with pytest.raises(InputError, match="BatchNorm"):
        first_model(normed, trainer.charter, trainer.rows, seed=0)
