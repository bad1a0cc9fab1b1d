"""Noise under the masks: what is really in the opened sum, whoever drops out or cheats."""

import math
from dataclasses import replace
from functools import partial

import chainless
import msgspec
import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant
from scipy import stats

from federations import SITTING_OUT, final_state, finished, rounds_of, sending, slashed, workload_for
from veilsum.api import InputError, RunError, audit
from veilsum.charter.accountant import epsilon_of_gaussians, epsilon_of_steps
from veilsum.charter.budget import Budget
from veilsum.charter.jobs import job_of
from veilsum.charter.meaning import require_workable
from veilsum.charter.reading import make_charter
from veilsum.trainers.mlp import built_in_model
from veilsum.trainers.privacy.randomness import discrete_gaussian
from veilsum.trainers.tensors import state_of
from veilsum_aggregator.encoding.spreading import gathered, signs_from, spread, spread_length
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.state import State
from veilsum_aggregator.veils.shares import MAX_LEAK, leak

# Noise is secret, so no seed can pin these tests. Each limit is over five standard deviations wide.
PEER = {"dp.level": "peer", "dp.epsilon": 3, "dp.clip": 0.5}
IDLE = PEER | {"lr": 1e-30, "model": "mlp:150", "rounds": 1}  # 33,910 weights that only noise moves


def step_of(rehearsal):
    origin, last = rehearsal.workload.first_state(), final_state(rehearsal)
    return np.concatenate([(last.arrays[name] - origin.arrays[name]).ravel() for name in origin.arrays])


def in_stated_units(rehearsal, summed):
    """The noise of a one-round run, in units of what its epsilon needs from those who do not collude."""
    charter = rehearsal.workload.recipe.charter
    assert 0.99 * 3 < epsilon_of_gaussians(charter.dp_noise, 1, 0.9e-5) <= 3
    return step_of(rehearsal) * summed / (charter.dp_noise * charter.dp_clip)


def noise_replaced(make):
    return sending(lambda vectors, plan: vectors | {"noise": make(plan.noise.part)})


def test_the_sum_holds_the_givers_noise_and_no_more_whoever_drops_out(found):
    attacks = {4: "offline", 7: SITTING_OUT, 8: SITTING_OUT}
    rehearsal = finished(found(attacks, peers=10, **IDLE))
    noise = in_stated_units(rehearsal, summed=7)
    assert noise.std() == pytest.approx(math.sqrt(4 / 3), rel=0.02)
    assert stats.kstest(noise / noise.std(), "norm").pvalue > 1e-7
    (report,), audited = rounds_of(rehearsal), audit(rehearsal.out)
    assert (report.scored, len(report.accepted), rehearsal.recorder.closed) == (False, 7, [report])
    assert (audited.ok, audited.rounds, audited.epsilon) == (True, 1, pytest.approx(3, rel=0.002))


def test_the_stated_noise_is_left_without_a_colluders_and_no_share_holds_it_apart(found):
    silent = noise_replaced(lambda part: np.zeros(part.length, np.int64))
    rehearsal = finished(found({0: silent}, validators=3, peers=3, seats=3, **IDLE))
    assert in_stated_units(rehearsal, summed=3).std() == pytest.approx(1, rel=0.02)
    plan = rehearsal.scheme.job.plan(final_state(rehearsal))
    assert [part.name for part in plan.summed.parts] == ["weights", "count"]
    assert rehearsal.scheme.veil.sum_bytes(plan) == 8 * (plan.noise.part.length + 1)


@pytest.mark.parametrize("aim", ["everywhere", "one coordinate"])
def test_poison_in_the_noise_comes_out_as_noise(found, aim):
    """A direction, such as that of one weight, or all the length in one place."""

    def poison(part):
        direction = spread(np.eye(1, 33_910)[0]) if aim == "everywhere" else np.eye(1, part.length)[0]
        return np.trunc(direction * part.bound).astype(np.int64)

    rehearsal = finished(found({0: noise_replaced(poison)}, validators=3, peers=3, seats=3, **IDLE))
    assert not slashed(rehearsal)
    assert np.abs(noise := in_stated_units(rehearsal, summed=3)).max() < 16  # it sent 140 in one weight
    assert abs(noise.mean()) < 0.05


def test_an_update_or_noise_over_its_own_bound_is_dropped_and_a_liar_changes_nothing(found):
    in_the_noises_room = sending(lambda vectors, plan: vectors | {"weights": vectors["noise"] // 10})
    attacks = {1: "lie", 5: in_the_noises_room, 6: noise_replaced(lambda part: np.full(part.length, part.bound // 100))}
    rehearsal = finished(found(attacks, peers=7, **IDLE))
    assert (list(rounds_of(rehearsal)[0].rejected), slashed(rehearsal)) == ([5, 6], {1, 5, 6})
    assert in_stated_units(rehearsal, summed=5).std() == pytest.approx(math.sqrt(3 / 2), rel=0.02)


def test_nothing_opens_with_too_few_givers_and_void_rounds_cost_nothing(found):
    settings = PEER | {"dp.givers": 4, "model": "linear", "seats": 3, "max_stalls": 2}
    rehearsal = found({3: SITTING_OUT}, validators=3, peers=4, **settings)
    with pytest.raises(RunError, match="3 updates were posted, and a sum needs 4"):
        rehearsal.run()
    assert not step_of(rehearsal).any()
    assert Budget.recall(rehearsal.participants[0].journal.memory()).rounds == 1


@pytest.mark.parametrize("compression", ["none", "low-rank:4", "sketch:4"])
def test_it_learns_with_any_projection_and_no_data_can_lengthen_an_update(compression):
    settings = PEER | {"dp.epsilon": 1000, "rounds": 8, "model": "mlp:100", "lr": 0.3, "compression": compression}
    workload = workload_for(peers=10, **settings)
    rounds = chainless.run(workload, workload.trainers)
    assert workload.metrics(rounds[-1].after)["accuracy"] > 0.6

    first = rounds[0]
    for lr in (30, 1e6):  # far too long, and then diverged
        wild = replace(workload.trainers[0], charter=make_charter(settings | {"lr": lr, "epochs": 3}, 10))
        vectors, _ = wild.contribute(first.before, first.plan, State())
        assert vectors.keys() == {"weights", "count", "noise"}
        assert np.linalg.norm(vectors["weights"]) * first.plan.parts[0].scale <= 0.5
        assert vectors["noise"].std() == pytest.approx(first.plan.noise.spread, rel=0.1)


def test_a_peer_stops_when_its_budget_is_spent_whatever_the_charter_says():
    workload = workload_for(peers=4, rounds=5, model="linear", **PEER)
    charter = workload.recipe.charter
    stingy = replace(workload.trainers[0], charter=msgspec.structs.replace(charter, dp_noise=0.7 * charter.dp_noise))
    origin, memory = workload.first_state(), State()
    contribute = partial(stingy.contribute, plan=job_of(stingy.charter, origin).plan(origin))
    states = [State(origin.arrays, {**origin.facts, "steps": step}) for step in range(3)]
    for state in states[:2]:
        _, memory = contribute(state, memory=memory)
    with pytest.raises(CannotContributeError, match="budget is spent"):
        contribute(states[2], memory=memory)


def test_seats_train_only_when_drawn_so_that_their_budgets_last(found):
    settings = PEER | {"rounds": 3, "sample": 4, "model": "linear", "data": "iris", "seats": 3}
    rounds = rounds_of(finished(found(validators=3, peers=12, **settings)))
    assert [len(report.accepted) + len(report.absent) for report in rounds] == [4, 4, 4]
    with pytest.raises(InputError, match="one absent peer would void"):
        make_charter(PEER | {"sample": 3}, 12)


def test_a_sample_earns_no_credit_but_is_sized_for_the_rounds_that_a_peer_is_drawn_in():
    everybody, sampled = (make_charter(PEER | {"rounds": 100, "sample": share}, 200) for share in (1, 0.1))
    assert (everybody.dp_givers, sampled.dp_givers) == (99, 9)
    assert (everybody.dp_noise, sampled.dp_noise) == pytest.approx((13.99, 5.60), abs=0.02)  # for 100 rounds, and 16


@pytest.mark.parametrize(("epsilon", "rounds", "pinned"), [(0.5, 10, 22.42), (3, 20, 6.256), (8, 100, 6.027)])
@pytest.mark.filterwarnings("ignore:Optimal order")
def test_pinned_noise_agrees_with_two_other_accountants(epsilon, rounds, pinned):
    noise = make_charter(PEER | {"dp.epsilon": epsilon, "rounds": rounds}, 10).dp_noise
    assert noise == pytest.approx(pinned, rel=2e-3)
    by_loss_distribution = PRVAccountant()
    by_loss_distribution.history = [(noise, 1 - 1e-9, rounds)]
    assert by_loss_distribution.get_epsilon(0.9e-5, eps_error=0.02) == pytest.approx(epsilon, abs=0.04)
    assert epsilon < epsilon_of_steps(noise, 1, rounds, 0.9e-5) < 1.12 * epsilon


@pytest.mark.parametrize("spread_", [0.8, 8.0])
def test_the_discrete_gaussian_has_its_exact_chances(spread_):
    draws, reach = discrete_gaussian(400_000, spread_).numpy(), math.floor(4 * spread_)
    chances = np.exp(-((np.arange(-reach, reach + 1) / spread_) ** 2) / 2)
    counts = np.bincount(draws[np.abs(draws) <= reach] + reach, minlength=len(chances))
    assert stats.chisquare(counts, chances * counts.sum() / chances.sum()).pvalue > 1e-7
    torch.manual_seed(0)
    first = discrete_gaussian(100, 1e4)
    torch.manual_seed(0)
    assert not torch.equal(first, discrete_gaussian(100, 1e4))


@pytest.mark.parametrize("length", [1, 2, 62, 4096, 4097, 70_001])
def test_spreading_keeps_lengths_and_flattens_any_vector_with_fresh_signs(length):
    values = np.random.default_rng(length).standard_normal(length)
    coordinates = spread(values)
    assert len(coordinates) == spread_length(length) <= max(4096 + length, 1.125 * length)
    assert np.linalg.norm(coordinates) == pytest.approx(np.linalg.norm(values))
    assert gathered(coordinates, length) == pytest.approx(values)
    spike = spread(np.eye(1, length)[0]) * signs_from(b"seed", len(coordinates))
    assert np.abs(gathered(spike, length)).max() <= 6 / math.sqrt(min(length, 4096))


@pytest.mark.parametrize("width", [1, 200, 600])
@pytest.mark.parametrize(("epsilon", "peers"), [(0.3, 3), (3, 100), (1000, 1000)])
def test_a_plan_fits_under_the_masks_or_is_refused(width, epsilon, peers):
    charter, origin = (
        make_charter(PEER | {"dp.epsilon": epsilon}, peers),
        state_of(built_in_model(f"mlp:{width}", 784, 10)),
    )
    if (epsilon, width) in [(0.3, 200), (0.3, 600)]:
        with pytest.raises(InputError, match="too few bits"):
            require_workable(charter, origin, None)
        return
    require_workable(charter, origin, None)
    plan = job_of(charter, origin).plan(origin)
    assert leak(plan) <= MAX_LEAK
    assert 2 * charter.rounds * leak(plan.summed) <= 0.1 * charter.dp_delta
    honest = plan.noise.spread * math.sqrt(charter.dp_givers - 1)
    assert honest >= charter.dp_noise * plan.parts[0].bound * (1 - 1e-12)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rule": "scrutiny"}, "opens scores"),
        ({"privacy": "committee"}, "read each update without it"),
        ({"admission": "open"}, "under many names"),
        ({"veto": True}, "does not cover"),
        ({"dp.givers": 11}, "a round has 10"),
        ({"dp.givers": 4, "dp.colluders": 4}, "could give all the noise"),
        ({"dp.noise": 0.5}, "would cost epsilon"),
        ({"dp.method": "output"}, "protects rows"),
        ({"dp.level": "local", "dp.givers": 4}, "does nothing with dp.level=local"),
        ({"dp.ridge": 1}, "does nothing with dp.method=sgd"),
    ],
)
def test_what_cannot_keep_the_promise_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        make_charter(PEER | settings, 10)
