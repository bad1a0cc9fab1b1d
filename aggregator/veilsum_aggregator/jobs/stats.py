"""`job = "stats"`: the count and mean of one column, in a single round."""

from fractions import Fraction

import numpy as np

from veilsum_aggregator.encoding import limbs
from veilsum_aggregator.model.plan import Part, Plan, Vectors
from veilsum_aggregator.model.state import State

_FRACTION_BITS = 120
_COUNT = Part("count", 2, limbs.limb_bound(2))
_TOTAL = Part("total", 10, limbs.limb_bound(10))  # in steps of 2**-120, up to 2**120


def first_state(salt: bytes) -> State:
    """A count and a mean could be guessed from their hash on chain. The secret salt prevents that."""
    return State(facts={"salt": salt})


def encode_column(count: int, total: float) -> Vectors:
    steps = round(Fraction(total) * 2**_FRACTION_BITS)
    return {
        part.name: np.array(limbs.split(value, part.length), np.int64)
        for part, value in ((_COUNT, count), (_TOTAL, steps))
    }


class StatsJob:
    """It opens one sum, over everybody: two sums of the same data could be subtracted."""

    def plan(self, state: State) -> Plan | None:
        return None if state.arrays else Plan((_COUNT, _TOTAL))

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        count = max(limbs.join(total[_COUNT.name]), 1)
        mean = Fraction(limbs.join(total[_TOTAL.name]), count * 2**_FRACTION_BITS)
        return State({"count": np.array(count, np.int64), "mean": np.array(float(mean))}, state.facts)
