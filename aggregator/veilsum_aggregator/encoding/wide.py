"""Real numbers in fixed point, a byte to a value, so that the masks hide them however large they are."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.model.plan import Integers, Part

Floats = NDArray[np.float64]


class Wide(NamedTuple):
    name: str
    size: int
    whole_bytes: int
    fraction_bytes: int = 0
    reach: float = math.inf  # how far one row can move the values, where rows are limited for privacy's sake

    @property
    def part(self) -> Part:
        length = self.size * len(self._units)
        return Part(self.name, length, (math.isqrt(length) + 1) << 8)

    def encode(self, values: NDArray[np.floating] | Integers) -> Integers:
        """Raises OverflowError for a value that does not fit."""
        steps = np.rint(np.abs(values := values.ravel()) / self._units[0])
        if not (steps < 256.0 ** len(self._units)).all():
            raise OverflowError(f"a value is not finite, or does not fit {self.whole_bytes} bytes")
        limbs = np.floor(steps[:, None] * (self._units[0] / self._units)) % 256
        return np.asarray(limbs * np.sign(values)[:, None], np.int64).ravel()

    def decode(self, total: Integers) -> Floats:
        values = np.zeros(self.size)
        for unit, limbs in zip(self._units, total.reshape(self.size, -1).T, strict=True):  # in a fixed order
            values += limbs * unit
        return values

    @property
    def _units(self) -> Floats:
        return np.ldexp(1.0, 8 * np.arange(-self.fraction_bytes, self.whole_bytes))
