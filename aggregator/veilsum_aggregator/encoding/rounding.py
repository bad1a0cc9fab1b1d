"""Real numbers as integers within a part's bound."""

import math

import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.model.plan import Integers, Part


def length_of(values: NDArray[np.float64]) -> float:
    # Not BLAS, whose result depends on its thread count.
    return math.sqrt(float(np.einsum("i,i", values, values)))


def room_in(part: Part) -> float:
    """The longest vector that is not clipped."""
    # Rounding adds at most a quarter a value to the expected square, and about a half to the spread.
    return (math.sqrt(part.bound**2 - part.length / 4) - 3) * part.scale


def quantise(values: NDArray[np.float64], part: Part, rng: np.random.Generator) -> tuple[Integers, bool]:
    """Clip to just under the bound and round without bias. Also says whether it clipped."""
    length = length_of(values) / part.scale
    if not math.isfinite(length) and not np.isfinite(values).all():
        raise ValueError("NaN and infinity cannot be rounded")
    radius = room_in(part) / part.scale
    while True:
        steps = values * ((radius / length if length > radius else 1.0) / part.scale)
        steps += rng.random(len(steps))
        integers = np.floor(steps, out=steps).astype(np.int64)
        if int(integers @ integers) <= part.bound**2:
            return integers, length > radius
        radius -= 1
