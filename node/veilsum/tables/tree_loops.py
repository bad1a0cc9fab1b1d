"""The loops that take every row through trees. A row is its bin in each column, and a tree is as its job keeps it."""

import numba
import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.plan import Integers

Bins = NDArray[np.uint8]
Nodes = NDArray[np.uint16]  # where each row is. One past the last node, it is not in the tree.
_compiled = numba.njit(nogil=True, cache=True, boundscheck=True)  # the trees come from others


@_compiled  # type: ignore[untyped-decorator]
def descend(bins: Bins, nodes: Nodes, columns: Integers, lefts: Integers) -> None:
    """By one level."""
    for row in range(len(nodes)):
        node = np.uint64(nodes[row])
        if node < len(columns) and columns[node] >= 0:
            own = bins[row, np.uint64(columns[node])]
            nodes[row] = 2 * nodes[row] + 2 - (lefts[node, np.uint64(own >> 6)] >> (own & 63) & 1)


@_compiled  # type: ignore[untyped-decorator]
def add_values(totals: Floats, nodes: Nodes, values: Floats) -> None:
    for row in range(len(nodes)):
        totals[row] += values[nodes[row]]


@_compiled  # type: ignore[untyped-decorator]
def add_trees(totals: Floats, bins: Bins, columns: Integers, lefts: Integers, values: Floats, firsts: Integers) -> None:
    """`totals` is rows by outputs, and `firsts` gives each tree's first output."""
    for start in range(0, len(bins), 1024):  # so many rows stay in the cache
        some = bins[start : start + 1024]
        for tree in range(len(values)):
            nodes, size = np.zeros(len(some), np.uint16), columns.shape[1]
            while size:
                descend(some, nodes, columns[tree], lefts[tree])
                size >>= 1
            for output in range(values.shape[2]):
                add_values(totals[start : start + 1024, firsts[tree] + output], nodes, values[tree, :, output])


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def add_histograms(
    histograms: NDArray[np.complex128],
    bins: Bins,
    offsets: NDArray[np.uint64],
    nodes: Nodes,
    slots: Integers,
    pairs: NDArray[np.complex64],
) -> None:
    """Two numbers of each row at once, which one instruction adds. A node whose slot is -1 gets no histogram.

    It checks no index: each column's bins must fit between its offsets, and `slots` must cover every node.
    """
    chosen = np.empty(1024, np.uint64)
    for start in range(0, len(nodes), len(chosen)):
        count = 0
        for place in range(start, min(start + len(chosen), len(nodes))):  # with no branch to mispredict
            chosen[count] = place
            count += slots[nodes[place]] >= 0
        for row in chosen[:count]:
            histogram, pair, own = histograms[slots[nodes[row]]], np.complex128(pairs[row]), bins[row]
            for column in range(len(own)):
                histogram[offsets[column] + own[column]] += pair
