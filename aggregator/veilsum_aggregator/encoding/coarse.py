"""Long histograms, a word to a value, in steps as fine as the masks allow."""

import math
from typing import NamedTuple

import numpy as np

from veilsum_aggregator.encoding.gauge import MAX_EXPOSURE
from veilsum_aggregator.encoding.rounding import within
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.plan import Integers, Part

MOST_VALUES = 2**25


class Coarse(NamedTuple):
    name: str
    shape: tuple[int, int, int]  # histograms, bins, and what is summed in each
    longest: float  # longer values are scaled down to this
    reach: float = math.inf  # as a Wide's

    @property
    def part(self) -> Part:
        root = math.isqrt(length := math.prod(self.shape)) + 1
        bound = 3 * MAX_EXPOSURE // (root + 4)
        return Part(self.name, length, bound, self.longest / (bound - root))  # rounding adds under a step to each

    def encode(self, values: Floats) -> Integers:
        """It rounds the running totals, so that a total over any run of bins is within a step."""
        totals = within(values.ravel(), self.longest).reshape(self.shape).cumsum(axis=1)
        return np.asarray(np.diff(np.rint(totals / self.part.scale), axis=1, prepend=0), np.int64).ravel()

    def decode(self, total: Integers) -> Floats:
        return np.asarray(total.reshape(self.shape) * self.part.scale, np.float64)
