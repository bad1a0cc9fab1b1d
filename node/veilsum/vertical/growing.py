"""Growing one boosted tree on bins that are all at hand."""

from typing import NamedTuple

import numpy as np

from veilsum.charter.settings import Charter
from veilsum.tables.tree_loops import Bins, Nodes, add_histograms, descend
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.splitting import best_splits
from veilsum_aggregator.model.plan import Integers

WORDS = 4  # with a bit for each of a column's bins


class Tree(NamedTuple):
    """Its nodes are numbered as in a heap."""

    columns: Integers
    lefts: Integers
    values: Floats
    nodes: Nodes  # where each row ends


def grown(
    charter: Charter, bins: Bins, offsets: Integers, numbers: int, slopes: Floats, curvatures: Floats, least: float
) -> Tree:
    """The first columns are `numbers`, and each side of a split has at least that weight."""
    inner, pairs = 2**charter.depth - 1, (slopes + 1j * curvatures).astype(np.complex64)
    columns, lefts, nodes = np.full(inner, -1), np.zeros((inner, WORDS), np.int64), np.zeros(len(bins), np.uint16)
    level = np.zeros(1, np.int64)
    while len(level := level[level < inner]):
        slots, histograms = np.full(2 * inner + 1, -1), np.zeros((len(level), offsets[-1]), np.complex128)
        slots[level] = np.arange(len(level))
        add_histograms(histograms, bins, offsets.astype(np.uint64), nodes, slots, pairs)
        allowed, unpaired = np.ones((len(level), bins.shape[1]), bool), histograms[..., None].view(np.float64)
        columns[level], _, lefts[level], _ = best_splits(
            unpaired, offsets, numbers, allowed, charter.ridge, least, WORDS
        )
        descend(bins, nodes, columns, lefts)
        level = (2 * level[columns[level] >= 0, None] + [1, 2]).ravel()
    totals, weights = (np.bincount(nodes, own, 2 * inner + 1) for own in (slopes, curvatures))
    return Tree(columns, lefts, -charter.lr * totals / np.maximum(weights + charter.ridge, least), nodes)
