"""Wide integers as several narrow ones, which can be hidden and summed exactly."""

import math
from collections.abc import Iterable

LIMB_BITS = 24


def limb_bound(count: int) -> int:
    return (math.isqrt(count) + 1) << LIMB_BITS


def split(value: int, count: int) -> list[int]:
    """Lowest limb first, each with the sign of the whole."""
    if abs(value) >> (LIMB_BITS * count):
        raise OverflowError(f"{value} does not fit {count} limbs")
    sign = -1 if value < 0 else 1
    return [sign * (abs(value) >> (LIMB_BITS * place) & (2**LIMB_BITS - 1)) for place in range(count)]


def join(limbs: Iterable[int]) -> int:
    return sum(int(limb) << (LIMB_BITS * place) for place, limb in enumerate(limbs))
