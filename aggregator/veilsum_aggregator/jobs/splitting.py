"""The best split of each node, from its histograms. The loops add in a fixed order, so every CPU agrees.

A histogram has a row for each bin of each column, with the column's missing values first. In a row stand the totals
of the loss's slopes, and last that of its curvature, which is the rows' weight.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.plan import Integers

_LEAST_GAIN = 1e-6


@numba.njit(nogil=True, cache=True, boundscheck=True)  # type: ignore[untyped-decorator]
def best_splits(
    histograms: Floats,
    offsets: Integers,
    numbers: int,
    allowed: NDArray[np.bool_],
    ridge: float,
    least: float,
    words: int,
) -> tuple[Integers, Floats, Integers, Floats]:
    """For each node: the column or -1, the gain, a bit for each bin that goes left, and each side's totals."""
    nodes, _, channels = histograms.shape
    columns, gains = np.full(nodes, -1), np.zeros(nodes)
    lefts, sides = np.zeros((nodes, words), np.int64), np.zeros((nodes, 2, channels))
    whole, left = np.empty(channels), np.empty(channels)
    for node in range(nodes):
        for column in np.flatnonzero(allowed[node]):
            bins = histograms[node, offsets[column] : offsets[column + 1]]
            whole[:] = 0.0
            for place in range(len(bins)):
                for channel in range(channels):
                    whole[channel] += bins[place, channel]
            # Categories go in the order of their values, for each output. Missing numbers go right, and then left.
            for way in range(channels - 1 if column >= numbers else 1 + (bins[0, -1] > 0)):
                order = np.arange(len(bins))
                if column >= numbers:
                    order = np.argsort(bins[:, way] / (np.abs(bins[:, -1]) + ridge + 1e-9), kind="mergesort")
                elif way == 0:
                    order = (order + 1) % len(bins)
                left[:] = 0.0
                for taken in range(len(bins) - 1):
                    for channel in range(channels):
                        left[channel] += bins[order[taken], channel]
                    weight, rest, gain = left[-1], whole[-1] - left[-1], 0.0
                    if weight < least or rest < least:
                        continue
                    for channel in range(channels - 1):
                        one, both = left[channel], whole[channel]
                        gain += one * one / (weight + ridge) + (both - one) * (both - one) / (rest + ridge)
                        gain -= both * both / (whole[-1] + ridge)
                    if gain > gains[node] + _LEAST_GAIN:
                        columns[node], gains[node], lefts[node] = column, gain, 0
                        for place in order[: taken + 1]:
                            lefts[node, place >> 6] |= 1 << (place & 63)
                        for channel in range(channels):
                            sides[node, 0, channel] = left[channel]
                            sides[node, 1, channel] = whole[channel] - left[channel]
    return columns, gains, lefts, sides
