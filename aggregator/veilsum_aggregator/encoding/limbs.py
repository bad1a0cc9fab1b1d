"""Wide integers as several narrow ones, which can be hidden and summed exactly."""

import math
from collections.abc import Iterable

LIMB_BITS = 24


def limb_bound(count: int, bits: int = LIMB_BITS) -> int:
    return (math.isqrt(count) + 1) << bits


def split(value: int, count: int, bits: int = LIMB_BITS) -> list[int]:
    """Lowest limb first, each with the sign of the whole."""
    if abs(value) >> (bits * count):
        raise OverflowError(f"{value} does not fit {count} limbs")
    sign = -1 if value < 0 else 1
    return [sign * (abs(value) >> (bits * place) & (2**bits - 1)) for place in range(count)]


def join(limbs: Iterable[int], bits: int = LIMB_BITS) -> int:
    return sum(int(limb) << (bits * place) for place, limb in enumerate(limbs))
