"""How much noise a peer adds, and how much of its epsilon it has spent. The peer and the audit count alike.

At the level of records, an exact count would show whether a row is there. So a peer first buys a noisy count with a
small part of its epsilon, and derives all else from that.
"""

import math
from typing import Annotated

import msgspec
from msgspec import Meta

from veilsum.charter.accountant import LEAST_NOISE, MOST_NOISE, epsilon_of_gaussians, epsilon_of_steps, noise_for
from veilsum.charter.settings import Charter
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.messages import ACCOUNT
from veilsum_aggregator.model.state import State

MASKS_SHARE = 0.1  # of delta, where the noise is under the masks: they hide only statistically
_COUNT_SHARE = 0.05
_CURVATURE_COUNTS = 3  # what one row's curvature may cost a perturbed objective, in units of the count's price
_ROUNDS_FOR_A_SPARE = 20
_Whole = Annotated[int, Meta(ge=0, le=2**48)]
_Epsilon = Annotated[float, Meta(ge=0, le=1e6)]


class Budget(msgspec.Struct, frozen=True):
    """It is settled in a peer's first round. It lives in the peer's memory, and is posted with each update."""

    rows: Annotated[int, Meta(ge=1, le=2**48)]  # the noisy count
    rate: Annotated[float, Meta(ge=1e-15, le=1)]  # each row's chance to be in a batch
    round_steps: _Whole
    noise: Annotated[float, Meta(ge=LEAST_NOISE, le=MOST_NOISE)]  # in units of the most that a row or peer can change
    rounds: _Whole = 0  # that it has paid for, whatever became of them
    epsilon: _Epsilon = 0.0  # spent on those and on the count
    count_epsilon: _Epsilon | None = None  # what the count cost, if the peer had a budget of its own by then

    @classmethod
    def for_count(cls, charter: Charter, noisy_rows: int, own_epsilon: float | None = None) -> "Budget":
        """Only training at the level of records takes any notice of the count."""
        if charter.dp_level == "peer":
            return cls(1, 1.0, 1, charter.dp_noise)
        if charter.sums_rows:
            budget = cls(1, 1.0, 1, MOST_NOISE)
            return budget if charter.job == "frequency" else budget.sized_for(charter, charter.rounds, own_epsilon)
        own_count = count_price(charter, own_epsilon) if own_epsilon else None
        budget = cls(noisy_rows if charter.dp_level == "record" else 1, 1.0, 1, MOST_NOISE, count_epsilon=own_count)
        rounds = charter.rounds + math.ceil(charter.rounds / _ROUNDS_FOR_A_SPARE)  # spare ones make up for void ones
        rounds += _takes_steps(charter)  # to calibrate the bounds
        return budget.paced(charter).sized_for(charter, rounds, own_epsilon)

    @classmethod
    def recall(cls, memory: State) -> "Budget | None":
        return msgspec.convert(memory.facts[ACCOUNT], cls) if ACCOUNT in memory.facts else None

    def kept_in(self, memory: State) -> State:
        return State(memory.arrays, {**memory.facts, ACCOUNT: msgspec.to_builtins(self)})

    def paced(self, charter: Charter) -> "Budget":
        """With the rate and the steps that follow from its rows."""
        if not _takes_steps(charter):
            return self
        rate, batches = min(charter.batch_size / self.rows, 1.0), math.ceil(self.rows / charter.batch_size)
        return msgspec.structs.replace(self, rate=rate, round_steps=charter.epochs * batches)

    def sized_for(self, charter: Charter, rounds: int, own_epsilon: float | None = None) -> "Budget":
        def cost(noise: float) -> float:
            return msgspec.structs.replace(self, noise=noise).epsilon_after(charter, rounds)

        return msgspec.structs.replace(self, noise=noise_for(_allowed(charter, own_epsilon), cost))

    def epsilon_after(self, charter: Charter, rounds: int) -> float:
        noise, delta = self.noise, charter.dp_delta
        if charter.job == "frequency":
            return rounds * _allowed(charter, None)
        if charter.dp_level != "record" or charter.sums_rows:
            return epsilon_of_gaussians(noise, rounds, delta * (1 - MASKS_SHARE) if charter.noises_sum else delta)
        outright = self._count_epsilon(charter) + self.curvature_epsilon(charter)
        if charter.dp_method == "sgd":
            return outright + epsilon_of_steps(noise, self.rate, rounds * self.round_steps, delta)
        # A perturbed solution is drawn once, and every update follows from it.
        if charter.dp_method == "output":
            return outright + epsilon_of_gaussians(noise, 1, delta)
        # Its privacy loss is a Gaussian's absolute value, whose tail is twice as heavy.
        return outright + epsilon_of_steps(noise, 1.0, 1, delta / 2)

    def curvature_epsilon(self, charter: Charter) -> float:
        return _CURVATURE_COUNTS * self._count_epsilon(charter) if charter.dp_method == "objective" else 0.0

    def after_round(self, charter: Charter, own_epsilon: float | None = None) -> "Budget":
        """Raises CannotContributeError if one more round would overspend it."""
        epsilon, allowed = self.epsilon_after(charter, self.rounds + 1), _allowed(charter, own_epsilon)
        if not epsilon <= allowed:
            raise CannotContributeError(
                f"its privacy budget is spent: {self.rounds} rounds took epsilon {self.epsilon:.3g}, "
                f"and one more would pass {'its own --epsilon ' if own_epsilon else 'dp.epsilon='}{allowed:g}"
            )
        return msgspec.structs.replace(self, rounds=self.rounds + 1, epsilon=epsilon)

    def _count_epsilon(self, charter: Charter) -> float:
        return self.count_epsilon or count_price(charter, None)


def count_price(charter: Charter, own_epsilon: float | None) -> float:
    return _COUNT_SHARE * _allowed(charter, own_epsilon) if charter.dp_level == "record" else 0.0


def _takes_steps(charter: Charter) -> bool:
    return charter.dp_level == "record" and charter.dp_method == "sgd" and not charter.sums_rows


def _allowed(charter: Charter, own_epsilon: float | None) -> float:
    assert charter.dp_epsilon is not None
    return min(charter.dp_epsilon, own_epsilon or math.inf)
