"""Preparatory rounds that agree the bins of each column of numbers, with about as many rows in each.

They count rows in cells of float32's own order, and cut up each crowded cell in the next round.
"""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from veilsum_aggregator.encoding.ordering import values_of
from veilsum_aggregator.encoding.wide import Floats, Wide
from veilsum_aggregator.jobs.survey import FEWEST_ROWS
from veilsum_aggregator.model.plan import Integers

MOST_ROUNDS = 5
_KEY_BITS, _MOST_PIECE_BITS, _ROUND_BITS = 32, 11, 17  # a round counts about 2**17 cells
_CELLS_A_BIN = 4
_COLUMN, _LOW, _BITS, _ROWS = range(4)


@dataclass(frozen=True)
class Binning:
    cells: Integers  # those that have rows, in order: the column, the lowest key, the width in bits, and the rows
    rows: int
    bins: int

    @classmethod
    def first(cls, columns: int, rows: int, bins: int) -> "Binning":
        cells = [(column, -(1 << (_KEY_BITS - 1)), _KEY_BITS, rows) for column in range(columns)]
        return cls(np.array(cells, np.int64).reshape(-1, 4), rows, bins)

    @property
    def crowded(self) -> Integers:
        most = max(self.rows // (_CELLS_A_BIN * self.bins), FEWEST_ROWS)
        return np.flatnonzero((self.cells[:, _ROWS] > most) & (self.cells[:, _BITS] > 0))

    def pieces(self) -> tuple[Integers, Integers]:
        """For each crowded cell, its column and the keys between its pieces, with both ends."""
        cells = self.cells[self.crowded]
        steps: Integers = np.left_shift(1, cells[:, _BITS] - self._piece_bits)[:, None]
        return cells[:, _COLUMN], cells[:, _LOW, None] + steps * np.arange((1 << self._piece_bits) + 1)

    @property
    def counts(self) -> Wide:
        return Wide("cells", len(self.crowded) << self._piece_bits, (self.rows.bit_length() + 7) // 8)

    def counted(self, counts: Floats) -> "Binning":
        (columns, keys), bits = self.pieces(), self.cells[self.crowded, _BITS] - self._piece_bits
        rows = counts.reshape(len(columns), -1).astype(np.int64)
        pieces = np.stack(np.broadcast_arrays(columns[:, None], keys[:, :-1], bits[:, None], rows), axis=-1)
        cells = np.concatenate([np.delete(self.cells, self.crowded, axis=0), pieces[rows > 0]])
        return Binning(cells[np.lexsort((cells[:, _LOW], cells[:, _COLUMN]))], self.rows, self.bins)

    def cuts(self, column: int) -> tuple[Floats, int]:
        """Where each bin but the first begins, and the rows of the fullest, or of those with no value."""
        cells = self.cells[self.cells[:, _COLUMN] == column]
        rows = cells[:, _ROWS]
        # A value that many rows share fills only one bin, which leaves more for the others.
        shares = range(FEWEST_ROWS, int(rows.sum()) + FEWEST_ROWS + 1)
        share = shares[bisect_left(shares, True, key=lambda s: int(np.minimum(rows, s).sum()) <= s * self.bins)]
        capped = np.minimum(rows, share)
        bins = (capped.cumsum() - (capped + 1) // 2) // share
        fullest = max(int(np.bincount(bins, rows).max(initial=0)), self.rows - int(rows.sum()))
        return values_of(cells[1:, _LOW][np.diff(bins) > 0], np.float32).astype(np.float64), fullest

    @property
    def _piece_bits(self) -> int:
        bits = self.cells[self.crowded, _BITS]
        return int(bits.min(initial=min(max(_ROUND_BITS - (len(bits) - 1).bit_length(), 1), _MOST_PIECE_BITS)))
