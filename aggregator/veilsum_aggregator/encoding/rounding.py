"""Real numbers as integers within a part's bound."""

import math
from collections.abc import Iterator

import numba
import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.model.plan import Integers, Part

_STRETCH = 2**15


def stretches(stop: int, start: int = 0) -> Iterator[slice]:
    """Slices short enough for their temporaries to stay in the cache."""
    return (slice(first, min(first + _STRETCH, stop)) for first in range(start, stop, _STRETCH))


def length_of(values: NDArray[np.floating]) -> float:
    # Not BLAS, whose result depends on its thread count.
    return math.sqrt(float(np.einsum("i,i", values, values)))


def resized(values: NDArray[np.float64], length: float) -> NDArray[np.float64]:
    """Zeros stay zeros."""
    return values * (length / (length_of(values) or 1))


def within(values: NDArray[np.float64], length: float) -> NDArray[np.float64]:
    return resized(values, length) if length_of(values) > length else values


def room_in(part: Part) -> float:
    """The longest vector that is not clipped."""
    # Rounding adds at most a quarter a value to the expected square, and about a half to the spread.
    return (math.sqrt(part.bound**2 - part.length / 4) - 3) * part.scale


def quantise(
    values: NDArray[np.float64], part: Part, rng: np.random.Generator, weight: float = 1.0
) -> tuple[Integers, bool]:
    """Weight, clip to just under the bound and round without bias. Also says whether it clipped."""
    length = weight * length_of(values) / part.scale
    if not math.isfinite(length) and not np.isfinite(values).all():
        raise ValueError("NaN and infinity cannot be rounded")
    radius, integers = room_in(part) / part.scale, np.empty(len(values), np.int64)
    while True:
        factor, square = weight * (radius / length if length > radius else 1.0) / part.scale, 0
        for where in stretches(len(values)):
            draws = rng.bit_generator.random_raw((where.stop - where.start + 1) // 2).view(np.uint32)
            square += _round(values[where], factor, draws, integers[where])
        if square <= part.bound**2:
            return integers, length > radius
        radius -= 1


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _round(values: NDArray[np.floating], factor: float, draws: NDArray[np.uint32], out: Integers) -> int:
    """Returns the squared length."""
    square = np.int64(0)
    for i in range(len(out)):
        out[i] = step = np.int64(np.floor(values[i] * factor + (draws[i] + 0.5) * 2.0**-32))
        square += step * step
    return int(square)
