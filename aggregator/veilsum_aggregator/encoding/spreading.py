"""An orthonormal basis, Hadamard's, in which each coordinate touches very many values a little.

Any vector of coordinates that is given random signs comes out of it evenly spread. So a trainer cannot heap the whole
length of its noise on one weight. The values have fixed signs of their own, or one coordinate would move all alike.
"""

import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BASIS = b"basis"
_LEAST_MIXED, _MOST_GROUPS = 4096, 16  # a long vector is mixed in interleaved groups, which keeps the padding short


def spread_length(length: int) -> int:
    mixed = _mixed(length)
    return -(-length // mixed) * mixed


def spread(values: NDArray[Any]) -> NDArray[np.float64]:
    padded = np.zeros(spread_length(len(values)))
    padded[: len(values)] = values * signs_from(_BASIS, len(values))
    return _transformed(padded, _mixed(len(values)))


def gathered(coordinates: NDArray[Any], length: int) -> NDArray[np.float64]:
    return _transformed(coordinates.astype(np.float64), _mixed(length))[:length] * signs_from(_BASIS, length)


def signs_from(seed: bytes, count: int) -> NDArray[np.int8]:
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(seed).digest(-(-count // 8)), np.uint8), count=count)
    return 1 - 2 * bits.view(np.int8)


def _mixed(length: int) -> int:
    whole = 1 << (length - 1).bit_length()
    return min(whole, max(_LEAST_MIXED, whole // _MOST_GROUPS))


def _transformed(values: NDArray[np.float64], mixed: int) -> NDArray[np.float64]:
    """It is its own inverse, and overwrites `values`."""
    for stage in range(mixed.bit_length() - 1):
        upper, lower = values.reshape(1 << stage, 2, -1).swapaxes(0, 1)
        upper[:], lower[:] = upper + lower, upper - lower
    return values / math.sqrt(mixed)
