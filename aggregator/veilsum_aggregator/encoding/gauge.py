"""Bounds that set themselves.

Beside a part, each trainer sends a one-hot histogram of that part's length. The hidden sum turns
these into counts, and the counts set the next round's bound and scale.
"""

import math
from bisect import bisect_left

import msgspec
import numpy as np

from veilsum_aggregator.model.plan import Integers, Part

# The upper edge of each bin, half an octave apart from 2**-64 up. The first bin holds zero.
EDGES = tuple(math.ldexp(math.sqrt(2) if step % 2 else 1.0, step // 2 - 64) for step in range(256))
HEADROOM = 1.5  # over the longest update, since updates can grow from round to round
MAX_STEP = 4.0  # the most that a limit moves in one round
# Caps bound * sqrt(length). A part then leaks at most 12 * MAX_EXPOSURE / 2**58 = 0.28 * 2**-24, and
# a plan has room for three such parts beside its short ones.
MAX_EXPOSURE = 3 * 2**27


def histogram_part(name: str) -> Part:
    """Two rows of bins, for updates that were left whole and those that were clipped."""
    return Part(f"{name}.lengths", 2 * len(EDGES), bound=1, one_hot=True)


def mark(length: float, clipped: bool) -> Integers:
    marks = np.zeros((2, len(EDGES)), np.int64)
    marks[int(clipped), min(bisect_left(EDGES, length), len(EDGES) - 1)] = 1
    return marks.reshape(-1)


class Histogram:
    """The opened sum of the marks."""

    def __init__(self, total: Integers) -> None:
        # The check refuses negative marks. Should one get through, it only cancels somebody else's.
        whole, clipped = np.maximum(total, 0).reshape(2, -1)
        self.clipped = int(clipped.sum())
        self.zeros = int(whole[0] + clipped[0])
        # The (lower, upper) edges around each length that is not zero, shortest first.
        self.ranges = [
            (EDGES[place - 1], EDGES[place])
            for place, count in enumerate((whole + clipped).tolist())
            for _ in range(count if place else 0)
        ]


class Gauge(msgspec.Struct, frozen=True):
    limit: float = 0.0  # the longest update allowed; zero while most updates have been zero
    median: float = 0.0

    def follow(self, histogram: Histogram, room: float) -> "Gauge":
        """Cover the longest update, but no more than `room` medians: a minority cannot move the median far."""
        lengths = [upper for _, upper in histogram.ranges]
        # Zeros count, or one cheat could open a part that honest peers never change, at any limit.
        if not lengths or len(lengths) < histogram.zeros:
            return self
        median = lengths[max((len(lengths) - histogram.zeros - 1) // 2, 0)]
        limit = min(HEADROOM * lengths[-1], room * median)
        if self.limit:
            limit = min(max(limit, self.limit / MAX_STEP), self.limit * MAX_STEP)
        return Gauge(limit, median)

    def part(self, name: str, length: int, precision_bits: int) -> Part:
        """The scale is a power of two, so that scaling itself loses nothing."""
        most_steps = min(2**precision_bits, MAX_EXPOSURE // (math.isqrt(length) + 4))
        scale = math.ldexp(1.0, math.frexp(self.limit / most_steps)[1])
        return Part(name, length, math.ceil(self.limit / scale), scale)
