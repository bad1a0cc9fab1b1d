"""What one private peer lets out: how much noise it has, and how little a row can move it."""

import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant
from scipy import optimize, special, stats
from torch import nn
from torch.utils.data import TensorDataset

from veilsum.charter.accountant import epsilon_of_steps
from veilsum.charter.budget import Budget
from veilsum.charter.reading import make_charter
from veilsum.trainers.fitting import evaluate
from veilsum.trainers.loading import rows_of
from veilsum.trainers.model import ModelTrainer, first_model, model_at
from veilsum.trainers.privacy.randomness import discrete_laplace, poisson_sample
from veilsum.trainers.task import Task
from veilsum_aggregator.encoding.gauge import Gauge
from veilsum_aggregator.jobs.training import ROWS, TrainingJob, encode_update
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.state import State

# Noise is secret, so no seed can pin these tests. Each limit is over five standard deviations wide.


def charter_of(**settings):
    return make_charter({"dp.epsilon": 3, "rounds": 2} | settings)


def examples(count=20, features=4):
    x = torch.randn(count, features, generator=torch.Generator().manual_seed(0))
    return [(row, (row[0] > 0).long()) for row in x]


def trainer_of(task, rows, **settings):
    return ModelTrainer(task, charter_of(**settings), rows_of(rows), seed=0)


def sent(trainer, budget=None, limit=100.0):
    """The values of each part of an update, and the budget after it."""
    origin = first_model(trainer.task, charter_of(**{"dp.epsilon": 1}), None, seed=0)
    gauges = dict.fromkeys(("weights", "statistics", "counters"), Gauge(limit, limit)) | {ROWS: Gauge(1e4, 1e4)}
    state = State(origin.arrays, {**origin.facts, "gauges": gauges})
    plan = TrainingJob(origin, 1, 16).plan(state)
    vectors, memory = trainer.contribute(state, plan, budget.kept_in(State()) if budget else State())
    return {part.name: vectors[part.name] * part.scale for part in plan.parts}, Budget.recall(memory)


@pytest.fixture
def clipped_sum(monkeypatch):
    """The sum of the clipped gradients of all the rows, as it is sent when the noise is taken away."""
    monkeypatch.setattr("veilsum.trainers.privacy.dp_sgd.gaussian", torch.zeros)

    def of(task, rows, clip=0.1):
        trainer = trainer_of(task, rows, lr=1, **{"dp.clip": clip})
        return sent(trainer, Budget(rows=1, rate=1.0, round_steps=1, noise=10.0), limit=10.0)[0]

    return of


def test_epsilon_is_pinned():
    """Ten rounds, one to calibrate and one to spare."""
    charter = charter_of(rounds=10, batch_size=256)
    budget = Budget.for_count(charter, 60_000)
    assert (budget.round_steps, budget.noise) == (235, pytest.approx(0.778, abs=1e-3))
    spent = [(budget := budget.after_round(charter)).epsilon for _ in range(12)]
    assert [spent[0], spent[10], spent[11]] == pytest.approx([2.002, 2.908, 2.998], abs=5e-3)
    with pytest.raises(CannotContributeError, match="budget is spent"):
        budget.after_round(charter)


def renyi_by_integration(noise, rate, order):
    """Mironov, Talwar and Zhang (2019), Theorem 4, with no series and nothing of Opacus."""
    z = np.linspace(-40 * noise, 40 * noise + order, 40_001)
    log_ratio = np.logaddexp(math.log1p(-rate), math.log(rate) + (2 * z - 1) / (2 * noise**2))
    return (special.logsumexp(stats.norm.logpdf(z, 0, noise) + order * log_ratio) + math.log(z[1] - z[0])) / (order - 1)


@pytest.mark.parametrize(
    ("noise", "rate", "steps", "pinned"),
    [(2.15, 2048 / 60_000, 1171, 2.605), (0.778, 256 / 60_000, 2820, 2.846), (8.0, 0.3, 40, 0.989)],
)
@pytest.mark.filterwarnings("ignore:Optimal order")
def test_pinned_epsilons_agree_with_two_other_accountants(noise, rate, steps, pinned):
    ours, delta = epsilon_of_steps(noise, rate, steps, 1e-5), 1e-5
    assert ours == pytest.approx(pinned, abs=0.001)
    integrated = min(
        steps * renyi_by_integration(noise, rate, a) + math.log1p(-1 / a) - math.log(delta * a) / (a - 1)
        for a in range(2, 33)
    )
    assert ours == pytest.approx(integrated, rel=1e-3)
    by_loss_distribution = PRVAccountant()  # tighter, and by another method
    by_loss_distribution.history = [(noise, rate, steps)]
    assert 0.75 * ours < by_loss_distribution.get_epsilon(delta, eps_error=0.05) < ours


def test_a_peers_own_budget_buys_more_noise_and_a_later_one_stops_it_sooner():
    charter = charter_of(rounds=10, batch_size=256)
    usual, strict = Budget.for_count(charter, 6000), Budget.for_count(charter, 6000, own_epsilon=1)
    assert strict.noise > 1.5 * usual.noise
    for _ in range(12):
        strict = strict.after_round(charter, 1)
    assert 0.99 < strict.epsilon <= 1
    with pytest.raises(CannotContributeError, match="its own --epsilon 1"):
        strict.after_round(charter, 1)
    # The count was bought at the charter's price, whatever the peer chooses afterwards.
    assert usual.after_round(charter, 2).epsilon == usual.after_round(charter).epsilon
    with pytest.raises(CannotContributeError, match="budget is spent"):
        usual.after_round(charter, 0.5)


@pytest.mark.parametrize("epsilon", [0.1, 3, 30])
def test_full_batches_keep_within_the_exact_epsilon_of_the_gaussian_mechanism(epsilon):
    """Balle and Wang (2018), Theorem 8, for the four rounds that the budget allows."""
    mu = math.sqrt(4) / Budget.for_count(charter_of(**{"dp.epsilon": epsilon}), 20).noise
    cdf = stats.norm.cdf
    exact = optimize.brentq(lambda e: cdf(mu / 2 - e / mu) - math.exp(e) * cdf(-mu / 2 - e / mu) - 1e-5, 0, 100)
    assert 0.8 * epsilon < exact < 0.95 * epsilon


@pytest.mark.parametrize("rate", [0.1, 1e-9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_update_holds_the_noise_of_every_step_even_of_empty_batches(rate, dtype):
    task = Task(lambda: nn.Linear(100, 200).to(dtype), loss=lambda output, target: 0 * output.sum())
    trainer = trainer_of(task, examples(features=100), lr=0.01, batch_size=2, **{"dp.clip": 0.5})
    values, _ = sent(trainer, Budget(rows=20, rate=rate, round_steps=9, noise=4.0), limit=200)
    noise = values["weights"] / (20 * 0.01 * 4.0 * 0.5 * math.sqrt(9) / 2)
    assert noise.std() == pytest.approx(1, abs=0.03)
    assert stats.kstest(noise, "norm").pvalue > 1e-7


def test_two_runs_with_the_same_seed_share_no_noise():
    task = Task(lambda: nn.Linear(100, 100), loss=lambda output, target: 0 * output.sum())
    trainer, budget = trainer_of(task, examples(features=100)), Budget(20, 1.0, 1, 10.0)
    first, second = (sent(trainer, budget, limit=200)[0]["weights"] for _ in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06


def test_each_row_is_sampled_by_itself_whatever_the_seed():
    taken = np.zeros((2000, 20))
    for batch in taken:
        torch.manual_seed(0)
        np.add.at(batch, poisson_sample(20, 0.1).numpy(), 1)
    assert taken.max() == 1
    assert np.abs(taken.mean(axis=0) - 0.1).max() < 0.04
    assert (taken.sum(axis=1) == 0).mean() == pytest.approx(0.9**20, abs=0.04)


def test_the_row_count_is_noisy_and_drawn_once():
    draws = np.array([discrete_laplace(0.15) for _ in range(10_000)])
    assert (draws.mean(), draws.std()) == pytest.approx((0, stats.dlaplace(0.15).std()), abs=0.6)

    trainer = trainer_of(Task(lambda: nn.Linear(4, 2)), examples(200), batch_size=1000, lr=1e-3)
    firsts = [sent(trainer) for _ in range(8)]
    assert all(values[ROWS] == pytest.approx(budget.rows, abs=0.01) for values, budget in firsts)
    assert len({budget.rows for _, budget in firsts}) > 1
    fewer_rows, budget = replace(trainer, rows=trainer.rows.take(slice(50))), firsts[0][1]
    assert sent(fewer_rows, budget)[0][ROWS] == pytest.approx(budget.rows, abs=0.01)


class Mixing(nn.Linear):
    def forward(self, x):
        return super().forward(x - 0.9 * x.mean(dim=0))


class Remembering(nn.Linear):
    """It keeps only a wild row, which no rehearsal need meet."""

    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.register_buffer("wild", torch.zeros(()))

    def forward(self, x):
        if x.abs().max() > 100:
            self.wild += x.abs().max()
            self.bias.data += 50
        return super().forward(x + self.wild)


def batch_loss(output, target):
    return (output.sum() - target.sum()) ** 2


@pytest.mark.parametrize(
    "task",
    [Task(lambda: Mixing(4, 2)), Task(lambda: Remembering(4, 2)), Task(lambda: nn.Linear(4, 2), loss=batch_loss)],
    ids=["mixing", "remembering", "batch loss"],
)
@pytest.mark.parametrize("row", [torch.full((4,), -1e3), torch.full((4,), math.nan), torch.ones(5)])
def test_one_more_row_moves_an_update_by_at_most_the_clip(clipped_sum, task, row):
    without, with_row = clipped_sum(task, examples()), clipped_sum(task, [(row, torch.tensor(1)), *examples()])
    assert np.linalg.norm(without["weights"]) > 0.2
    assert np.linalg.norm(with_row["weights"] - without["weights"]) < 0.1001 + 3e-4
    assert not with_row.get("statistics", np.zeros(1)).any()


def tied_and_frozen():
    first, tied = nn.Linear(4, 4), nn.Linear(4, 4)
    tied.weight = first.weight
    return nn.Sequential(first, nn.Linear(4, 4).requires_grad_(False), nn.LayerNorm(4), tied, nn.Linear(4, 2))


class Recurrent(nn.LSTM):
    def __init__(self):
        super().__init__(1, 2, batch_first=True)

    def forward(self, x):
        return super().forward(x.unsqueeze(-1))[0][:, -1]


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("model", [tied_and_frozen, Recurrent])
def test_the_step_is_the_sum_of_each_rows_clipped_gradient(clipped_sum, model):
    task, rows, expected = Task(model), examples(300), 0  # more than one chunk
    plain = model_at(task, first_model(task, charter_of(), None, seed=0))
    for x, y in rows:
        loss = nn.functional.cross_entropy(plain(x[None]), y[None])
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, trained_in(plain))])
        expected -= gradient * min(1, 0.02 / gradient.norm())
    np.testing.assert_allclose(clipped_sum(task, rows, clip=0.02)["weights"], expected, atol=2e-4)


def trained_in(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def test_it_learns_with_dropout_lazy_layers_and_the_tasks_optimizer():
    def optimizer(parameters):
        return torch.optim.Adam(parameters, 0.1)

    task = Task(lambda: nn.Sequential(nn.Dropout(0.1), nn.LazyLinear(2)), hooks={"optimizer": optimizer})
    rows = TensorDataset(*map(torch.stack, zip(*examples(4000), strict=True)))
    trainer = trainer_of(task, rows, batch_size=200, lr=1e-9)
    origin = first_model(task, trainer.charter, trainer.rows, seed=0)
    model = model_at(task, origin)
    moved = nn.utils.parameters_to_vector(model.parameters()) + torch.tensor(trainer.changes(origin)["weights"]).float()
    nn.utils.vector_to_parameters(moved, model.parameters())
    assert evaluate(task, model, trainer.rows)["accuracy"] > 0.9


def test_a_peer_that_diverges_sends_zeros_pays_for_them_and_says_why(caplog):
    task = Task(lambda: nn.Linear(4, 2), hooks={"optimizer": lambda parameters: torch.optim.SGD(parameters, math.inf)})
    values, budget = sent(trainer_of(task, examples(), batch_size=1000))
    assert (values["weights"].any(), values[ROWS].any(), budget.rounds) == (False, False, 1)
    assert "nothing of its rows, because its training diverged" in caplog.text


def test_a_running_variance_near_1e_4_stays_positive_under_noise_in_the_sum():
    task, rng = Task(lambda: nn.Sequential(nn.BatchNorm1d(50), nn.Linear(50, 2))), np.random.default_rng(0)
    origin = first_model(task, make_charter({}), None, seed=0)
    gauges = dict.fromkeys(("weights", "statistics", ROWS), Gauge(2.0, 1.0))
    state = State({**origin.arrays, "0.running_var": np.full(50, 1e-4, np.float32)}, {**origin.facts, "gauges": gauges})
    job = TrainingJob(origin, 1, 16)
    for _ in range(5):
        plan = job.plan(state)
        noise = {"weights": rng.normal(0, 0.01, 202), "statistics": rng.normal(0, 0.01, 100), "counters": np.zeros(1)}
        state = job.advance(state, plan, encode_update(noise, 1, plan, rng))
        assert 0 < state.arrays["0.running_var"].min() < 1e-4
        assert model_at(task, state).eval()(torch.randn(8, 50)).isfinite().all()


def test_opacus_is_imported_late_and_leaves_logging_alone():
    script = """
import logging, sys, veilsum.trainers.own_data
assert "opacus" not in sys.modules
import veilsum.trainers.privacy.by_record
assert "opacus" in sys.modules and not logging.root.handlers
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=200)
