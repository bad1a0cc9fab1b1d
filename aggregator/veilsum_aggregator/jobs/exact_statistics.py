"""The rounds that lead up to exact statistics.

Rows are counted first, and no value of a small cell enters any later sum. Then come the cells' moments, the search for
their quantiles, and a count of the rows that have the median.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from veilsum_aggregator.encoding.wide import Floats, Wide
from veilsum_aggregator.jobs import quantiles
from veilsum_aggregator.jobs.figures import FIGURES, Cells, Pairs, edges_for
from veilsum_aggregator.jobs.quantiles import Brackets
from veilsum_aggregator.jobs.scaling import MOMENT_BYTES, mean_and_spread
from veilsum_aggregator.jobs.statistics import GROUPS, StatisticsJob
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.state import Arrays, State

MOST_ROUNDS = quantiles.MOST_ROUNDS + 3  # that prepare
DOUBTFUL = 0.02  # the share of a cell's variance, over which a few rows would bend a correlation
_PAIRS = ".pairs"  # by group, the rows that have each two columns, with one in front that all have
_MOMENTS, _ENDS, _SEARCHES, _SHOWN = ".moments", ".ends", ".searches", ".shown"


class Phase(IntEnum):
    COUNTS = 0
    MOMENTS = 1
    QUANTILES = 2
    TIES = 3
    TOTALS = 4


@dataclass(frozen=True)
class ExactStatisticsJob(StatisticsJob):
    def obstacle(self, state: State) -> str | None:
        if _PAIRS in state.arrays and not len(state.arrays[_PAIRS]):
            return f"it has under {self.min_cell} rows. Bring more, or lower min_cell"
        return super().obstacle(state)

    def phase(self, state: State) -> Phase:
        if FIGURES in state.arrays or _SHOWN in state.arrays:
            return Phase.TOTALS
        if _PAIRS not in state.arrays:
            return Phase.COUNTS
        if _ENDS not in state.arrays:
            return Phase.MOMENTS if self.opened(state).any() else Phase.TOTALS
        is_searched = self.brackets(state).is_closed or state.arrays.get(_SEARCHES, 0) >= quantiles.MOST_ROUNDS
        return Phase.TIES if is_searched else Phase.QUANTILES

    def prepares(self, state: State) -> bool:
        return self.phase(state) != Phase.TOTALS

    def opened(self, state: State) -> Integers:
        """By group and column, the rows of each cell that is large enough, and else 0."""
        rows = state.arrays[_PAIRS][:, 0, 1:]
        return np.where(rows >= self.min_cell, rows, 0)

    def shared(self, state: State) -> Integers:
        """By group, the rows that have both of two columns, if they are enough, and else 0."""
        pairs = state.arrays[_PAIRS][:, 1:, 1:]
        return np.where(pairs >= self.min_cell, pairs, 0)

    def overlapping(self, state: State) -> Integers:
        """By group, whether a column may be summed over just the rows that have another.

        Not if that leaves out only a few, or nearly the same ones as an earlier column does: a difference would show.
        """
        pairs, rows = state.arrays[_PAIRS][:, 1:, 1:], state.arrays[_PAIRS][:, 0, 1:]
        lacking = rows[:, :, None] - pairs
        apart = lacking + lacking.transpose(0, 2, 1)
        is_echo = np.triu((apart > 0) & (apart < self.min_cell)).any(axis=1)
        return np.asarray((self.shared(state) > 0) & (lacking >= self.min_cell) & ~is_echo[:, None, :], np.int64)

    def brackets(self, state: State) -> Brackets:
        return Brackets(state.arrays[_ENDS], (rows := self.opened(state))[rows > 0])

    def cells(self, state: State) -> Cells:
        rows = self.opened(state)
        found = np.zeros((*rows.shape, len(quantiles.PERCENTS)))
        if not rows.any():
            return Cells(nothing := np.zeros(rows.shape), nothing, nothing, found)
        found[rows > 0], (centres, units) = self.brackets(state).quantiles(), state.arrays[_MOMENTS]
        return Cells(state.arrays[_SHOWN].astype(np.float64), centres, units, found)

    def edges(self, state: State) -> Floats:
        return edges_for(self.cells(state), self.bins, self.min_cell)

    def sums(self, state: State) -> list[Wide]:
        match self.phase(state):
            case Phase.COUNTS:
                groups, numbers = self._shape(state)
                return [Wide("pairs", groups * (numbers + 1) ** 2, 4)]
            case Phase.MOMENTS:
                return [Wide("moments", int((self.opened(state) > 0).sum()) * MOMENT_BYTES, 1)]
            case Phase.QUANTILES:
                return [Wide("under", self.brackets(state).probes.size, 3)]
            case Phase.TIES:
                return [Wide("ties", len(self.brackets(state).rows), 3)]
        return super().sums(state)

    def after(self, state: State, totals: Mapping[str, Floats], noise: Mapping[str, float]) -> Arrays:
        match self.phase(state):
            case Phase.COUNTS:
                size = self._shape(state)[1] + 1
                return {**state.arrays, **self._grouped(totals["pairs"].astype(np.int64).reshape(-1, size, size))}
            case Phase.MOMENTS:
                rows, moments = self.opened(state), totals["moments"].astype(np.int64).reshape(-1, MOMENT_BYTES)
                found = np.zeros((2, *rows.shape))
                found[:, rows > 0] = np.array(list(map(mean_and_spread, moments))).T
                ends = Brackets.around(found[0, rows > 0], found[1, rows > 0], rows[rows > 0]).ends
                return {**state.arrays, _MOMENTS: found, _ENDS: ends}
            case Phase.QUANTILES:
                searches = np.array(state.arrays.get(_SEARCHES, 0) + 1, np.int64)
                return {**state.arrays, _ENDS: self.brackets(state).narrowed(totals["under"]).ends, _SEARCHES: searches}
            case Phase.TIES:  # where all but a few rows have one value, the figures would be about those few
                others = (rows := self.opened(state)).copy()
                others[rows > 0] -= totals["ties"].astype(np.int64)
                is_lopsided = (others > 0) & (others < self.min_cell) & (2 * others <= rows)
                return {**state.arrays, _SHOWN: np.where(is_lopsided, 0, rows)}
        return super().after(state, totals, noise)

    def _grouped(self, pairs: Integers) -> Arrays:
        """Small groups join the other rows. If those are still few, they are left out of everything."""
        is_kept = pairs[:, 0, 0] >= self.min_cell
        is_kept[-1] = False
        others = pairs[~is_kept].sum(axis=0, keepdims=True)
        has_others = others[0, 0, 0] >= self.min_cell
        groups = np.where(is_kept, is_kept.cumsum() - 1, is_kept.sum() if has_others else -1)
        return {GROUPS: groups.astype(np.int64), _PAIRS: np.concatenate([pairs[is_kept], others[: int(has_others)]])}

    def _last_sums(self, state: State) -> list[Wide]:
        """Each allowed overlap's total and squares; and for the other pairs, which peers find them doubtful."""
        allowed = int((overlapping := self.overlapping(state)).sum())
        return [Wide("overlaps", 2 * allowed, 5, 4), Wide("doubts", overlapping.size - allowed, 1)]

    def _found(self, state: State, totals: Mapping[str, Floats], fewest: float) -> tuple[Cells, Pairs]:
        cells, shared, is_summed = self.cells(state), self.shared(state), self.overlapping(state) > 0
        moments, doubts = np.zeros((2, *shared.shape)), np.zeros(shared.shape)
        moments[1] = cells.units[..., None] > 0
        moments[:, is_summed] = totals.get("overlaps", np.zeros(0)).reshape(2, -1) / shared[is_summed]
        doubts[~is_summed] = totals.get("doubts", np.zeros(0))
        rows = np.where((doubts != 0) | (doubts != 0).transpose(0, 2, 1), 0.0, shared)
        return cells, Pairs(rows, totals["products"].reshape(shared.shape), moments)
