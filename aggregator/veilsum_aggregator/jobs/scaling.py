"""A preparatory round that agrees the mean and spread of a table's columns.

Each peer sends every column's count, sum and sum of squares as integers wide enough for any float64, so no
magnitude or offset costs precision. They travel as bytes: wider limbs would outgrow what the masks hide.
"""

import math
import sys
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.model.interfaces import Job
from veilsum_aggregator.model.plan import Integers, Part, Plan, Vectors
from veilsum_aggregator.model.state import State

MEANS, SPREADS = "means", "spreads"  # arrays of the state, with a value for each column
_SCALED = "scaled"
_PART = "moments"
_ROW_BITS = 24
_FRACTION_BITS = 1126  # every float64 is a 53-bit integer times 2**-1126 or more
_VALUE_BITS = _FRACTION_BITS + 1024
_WIDTHS = tuple((power * _VALUE_BITS + _ROW_BITS + 7) // 8 for power in range(3))
MOMENT_BYTES = sum(_WIDTHS)  # of one column
_PIECE_BITS = 18  # three make a mantissa, and 2**24 rows of their products fit an int64


def needs_scaling(state: State) -> bool:
    return _SCALED not in state.facts


def as_scaled(state: State) -> State:
    return State(state.arrays, {**state.facts, _SCALED: True})


def encode_moments(values: NDArray[np.float64]) -> Vectors:
    """`values` is rows by columns, finite but for NaN where one is missing."""
    if len(values) >> _ROW_BITS:
        raise OverflowError(f"{len(values)} rows are too many to sum exactly")
    limbs = [
        np.frombuffer(abs(moment).to_bytes(width, "little"), np.uint8).astype(np.int64) * (-1 if moment < 0 else 1)
        for column in values.T
        for moment, width in zip(_moments(column[~np.isnan(column)]), _WIDTHS, strict=True)
    ]
    return {_PART: np.concatenate(limbs)}


@dataclass(frozen=True)
class ScalingJob:
    """It opens one sum, over everybody, and then hands over."""

    then: Job

    def plan(self, state: State) -> Plan | None:
        if not needs_scaling(state):
            return self.then.plan(state)
        return Plan((moments_part(state),), preparatory=True)

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        return scaled_by(state, total) if needs_scaling(state) else self.then.advance(state, plan, total)


def moments_part(state: State) -> Part:
    length = len(state.arrays[MEANS]) * MOMENT_BYTES
    return Part(_PART, length, (math.isqrt(length) + 1) << 8)


def scaled_by(state: State, total: Vectors) -> State:
    means, spreads = zip(*map(mean_and_spread, total[_PART].reshape(-1, MOMENT_BYTES)), strict=True)
    return as_scaled(State({**state.arrays, MEANS: np.array(means), SPREADS: np.array(spreads)}, state.facts))


def _moments(values: NDArray[np.float64]) -> tuple[int, int, int]:
    fractions, exponents = np.frexp(values)
    shifts, places = np.unique(exponents + (_FRACTION_BITS - 53), return_inverse=True)
    mantissas = np.abs(fractions * 2.0**53).astype(np.int64)
    pieces = {low: (mantissas >> low) & (2**_PIECE_BITS - 1) for low in range(0, 53, _PIECE_BITS)}

    def exact_sum(terms: Integers, power: int) -> int:
        sums = np.zeros(len(shifts), np.int64)
        np.add.at(sums, places, terms)
        return sum(part << (power * shift) for part, shift in zip(sums.tolist(), shifts.tolist(), strict=True))

    total = sum(exact_sum(np.where(values < 0, -piece, piece), 1) << low for low, piece in pieces.items())
    squares = sum(exact_sum(pieces[a] * pieces[b], 2) << (a + b) for a in pieces for b in pieces)
    return len(values), total, squares


def mean_and_spread(limbs: Integers) -> tuple[float, float]:
    count, total, squares = (
        sum(limb << (8 * place) for place, limb in enumerate(part.tolist()) if limb)
        for part in np.split(limbs, list(accumulate(_WIDTHS[:-1])))
    )
    # A cheat can make these sums impossible, and the result must still be finite.
    if count < 1:
        return 0.0, 0.0
    most = Fraction(sys.float_info.max)
    mean, spread = (
        float(max(-most, min(Fraction(steps, count << _FRACTION_BITS), most)))
        for steps in (total, math.isqrt(max(count * squares - total**2, 0)))
    )
    return mean, spread
