"""Floats as integers in the same order. Equal steps of those suit a column of any magnitude."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.model.plan import Integers


def keys_of(values: NDArray[Any]) -> Integers:
    sizes = np.abs(values).view(f"i{values.itemsize}").astype(np.int64)
    return np.asarray(np.where(values < 0, -sizes, sizes))


def values_of(keys: Integers, kind: type[np.float32 | np.float64]) -> NDArray[Any]:
    """A key past the finite ones gives the nearest of them."""
    most = keys_of(largest := np.array([np.finfo(kind).max], kind))
    sizes: NDArray[Any] = np.abs(np.clip(keys, -most, most)).astype(f"i{largest.itemsize}").view(kind)
    return np.where(keys < 0, -sizes, sizes)
