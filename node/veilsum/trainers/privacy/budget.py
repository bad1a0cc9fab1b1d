"""How much noise a peer adds, and how much of its epsilon it has spent.

A row count that is exact would show whether a row is there. So a peer first buys a noisy count with a small part
of its epsilon, and derives all else from that. Opacus's Rényi accountant covers the steps; the two epsilons add up.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import msgspec

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.trainers.privacy.account import BUDGET
from veilsum.trainers.privacy.library import RDPAccountant, get_noise_multiplier
from veilsum.trainers.privacy.randomness import discrete_laplace
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.state import State

_COUNT_SHARE = 0.05
_ROUNDS_FOR_A_SPARE = 20
# Opacus's own orders stop at 63, too low for a small epsilon, and its hundred fractional ones are slow.
_ORDERS = (1.5, 2.5, 3.5, 4.5, *range(2, 33), 40, 48, 64, 96, 128, 192, 256, 512, 1024)


class Budget(msgspec.Struct, frozen=True):
    """It is settled in a peer's first round, and then lives in the peer's memory."""

    rows: int  # the noisy count
    rate: float  # each row's chance to be in a batch
    round_steps: int
    noise: float  # its standard deviation, in units of dp.clip
    rounds: int = 0  # in which the peer sent an update, whatever became of it
    epsilon: float = 0.0  # spent on those and on the count
    count_epsilon: float | None = None  # what the count cost, if the peer had a budget of its own by then

    @classmethod
    def open(cls, charter: Charter, rows: int, own_epsilon: float | None = None) -> "Budget":
        noise = discrete_laplace(_COUNT_SHARE * _allowed(charter, own_epsilon))
        return cls.for_count(charter, max(rows + noise, 1), own_epsilon)

    @classmethod
    def for_count(cls, charter: Charter, noisy_rows: int, own_epsilon: float | None = None) -> "Budget":
        allowed = _allowed(charter, own_epsilon)
        rate = min(charter.batch_size / noisy_rows, 1.0)
        round_steps = charter.epochs * math.ceil(noisy_rows / charter.batch_size)
        # One round calibrates the bounds, and the spare ones make up for rounds that are void.
        rounds = charter.rounds + 1 + math.ceil(charter.rounds / _ROUNDS_FOR_A_SPARE)
        noise = _noise_for((1 - _COUNT_SHARE) * allowed, charter.dp_delta, rate, rounds * round_steps)
        return cls(noisy_rows, rate, round_steps, noise, count_epsilon=_COUNT_SHARE * allowed if own_epsilon else None)

    @classmethod
    def recall(cls, memory: State) -> "Budget | None":
        return msgspec.convert(memory.facts[BUDGET], cls) if BUDGET in memory.facts else None

    def kept_in(self, memory: State) -> State:
        return State(memory.arrays, {**memory.facts, BUDGET: msgspec.to_builtins(self)})

    def after_round(self, charter: Charter, own_epsilon: float | None = None) -> "Budget":
        """Raises CannotContributeError if one more round would overspend it."""
        steps, allowed = (self.rounds + 1) * self.round_steps, _allowed(charter, own_epsilon)
        count_epsilon = self.count_epsilon or _COUNT_SHARE * _allowed(charter, None)
        epsilon = count_epsilon + epsilon_of_steps(self.noise, self.rate, steps, charter.dp_delta)
        if not epsilon <= allowed:
            raise CannotContributeError(
                f"its privacy budget is spent: {self.rounds} rounds took epsilon {self.epsilon:.3g}, "
                f"and one more would pass {'its own --epsilon ' if own_epsilon else 'dp.epsilon='}{allowed:g}"
            )
        return msgspec.structs.replace(self, rounds=self.rounds + 1, epsilon=epsilon)


def epsilon_of_steps(noise: float, rate: float, steps: int, delta: float) -> float:
    accountant = RDPAccountant()
    accountant.history = [(noise, rate, steps)]
    with _any_order():
        return max(float(accountant.get_epsilon(delta, alphas=_ORDERS)), 0.0)


def _allowed(charter: Charter, own_epsilon: float | None) -> float:
    assert charter.dp_epsilon is not None
    return min(charter.dp_epsilon, own_epsilon or math.inf)


@lru_cache
def _noise_for(epsilon: float, delta: float, rate: float, steps: int) -> float:
    try:
        with _any_order():
            noise = get_noise_multiplier(
                target_epsilon=epsilon,
                target_delta=delta,
                sample_rate=rate,
                steps=steps,
                epsilon_tolerance=epsilon / 1000,
                alphas=_ORDERS,
            )
    except ValueError as error:
        raise InputError("No amount of noise keeps within so small a budget. Raise dp.epsilon or dp.delta.") from error
    return float(noise)


@contextmanager
def _any_order() -> Iterator[None]:
    """Opacus warns when the first or last order is the best. Its epsilon is an upper bound all the same."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order is the")
        yield
