"""`job = "stats"` on a whole table. A *cell* is one column of numbers in one group.

Rows are counted first, and no value of a small cell enters any later sum. Then come the cells' moments, their
quantiles, and last the histograms and products. Under privacy there is only that last round.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from veilsum_aggregator.encoding.wide import Floats, Wide
from veilsum_aggregator.jobs import quantiles
from veilsum_aggregator.jobs.figures import FIGURES, Cells, Sheet, edges_for, from_histograms
from veilsum_aggregator.jobs.quantiles import Brackets
from veilsum_aggregator.jobs.scaling import MEANS, MOMENT_BYTES, SPREADS, mean_and_spread
from veilsum_aggregator.jobs.summing import FARTHEST, SummingJob
from veilsum_aggregator.jobs.survey import TERMS, Terms, as_text, shape_of
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.state import Arrays, State

GROUPS = ".groups"  # for each combination of categories, and last for all other rows: its group, or -1
PAIRS = ".pairs"  # by group, the rows that have each two columns, with one in front that all have
CENTRES, UNITS = ".centres", ".units"  # each cell's mean and spread
MOST_ROUNDS = quantiles.MOST_ROUNDS + 2  # that prepare
_ENDS, _SEARCHES = ".ends", ".searches"
_MOST_CELLS, _MOST_PAIRS = 3000, 200_000


class Phase(IntEnum):
    COUNTS = 0
    MOMENTS = 1
    QUANTILES = 2
    TOTALS = 3


@dataclass(frozen=True)
class StatisticsJob(SummingJob):
    bins: int
    min_cell: int

    def obstacle(self, state: State) -> str | None:
        sheet, numbers = Sheet.of(state.arrays), shape_of(state).numbers + 1
        groups = sheet.combinations + 1
        if groups * numbers > _MOST_CELLS or groups * max(numbers**2, self._bins(state)) > _MOST_PAIRS:
            return f"{groups - 1:,} groups of {numbers - 1} columns are too many. Name fewer in columns or group_by"
        if PAIRS in state.arrays and not len(state.arrays[PAIRS]):
            return f"it has under {self.min_cell} rows. Bring more, or lower min_cell"
        return None

    def phase(self, state: State) -> Phase:
        if self.noise or (_ENDS in state.arrays and self._is_searched(state)):
            return Phase.TOTALS
        if PAIRS not in state.arrays:
            return Phase.COUNTS
        if not self.opened(state).any():
            return Phase.TOTALS
        return Phase.QUANTILES if _ENDS in state.arrays else Phase.MOMENTS

    def prepares(self, state: State) -> bool:
        return self.phase(state) != Phase.TOTALS

    def groups(self, state: State) -> Integers:
        """Until the rows are counted, each combination is a group."""
        return state.arrays.get(GROUPS, np.arange(Sheet.of(state.arrays).combinations + 1))

    def opened(self, state: State) -> Integers:
        """By group and column, the rows of each cell that is large enough, and else 0."""
        rows = state.arrays[PAIRS][:, 0, 1:]
        return np.where(rows >= self.min_cell, rows, 0)

    def shared(self, state: State) -> Integers:
        """By group, whether enough rows have both of two columns."""
        return np.asarray(state.arrays[PAIRS][:, 1:, 1:] >= self.min_cell, np.int64)

    def overlapping(self, state: State) -> Integers:
        """By group, whether a column may be summed over just the rows that have another: a few fewer would show."""
        lacking = self.opened(state)[:, :, None] - state.arrays[PAIRS][:, 1:, 1:]
        return np.asarray(self.shared(state) * (lacking >= self.min_cell))

    def brackets(self, state: State) -> Brackets:
        return Brackets(state.arrays[_ENDS], (rows := self.opened(state))[rows > 0])

    def cells(self, state: State) -> Cells:
        """What is known of them before the last round."""
        shape = int(self.groups(state).max()) + 1, shape_of(state).numbers
        if self.noise:
            centres, units = (np.broadcast_to(state.arrays[name], shape) for name in (MEANS, SPREADS))
            return Cells(np.ones(shape), centres, units, np.zeros((*shape, len(quantiles.PERCENTS))))
        rows, found = self.opened(state), np.zeros((*shape, len(quantiles.PERCENTS)))
        if not rows.any():
            return Cells(nothing := np.zeros(shape), nothing, nothing, found)
        found[rows > 0] = self.brackets(state).quantiles()
        return Cells(rows.astype(np.float64), state.arrays[CENTRES], state.arrays[UNITS], found)

    def edges(self, state: State) -> Floats:
        """For each column, the edges between its bins. The outer two bins have no end."""
        if not self.noise:
            return edges_for(self.cells(state), self.bins, self.min_cell)
        steps = FARTHEST * (2 * np.arange(1, self.bins) / self.bins - 1)
        return np.asarray(state.arrays[MEANS][:, None] + state.arrays[SPREADS][:, None] * steps)

    def sums(self, state: State) -> list[Wide]:
        if FIGURES in state.arrays:
            return []
        groups, shape = int(self.groups(state).max()) + 1, shape_of(state)
        match self.phase(state):
            case Phase.COUNTS:
                return [Wide("pairs", groups * (shape.numbers + 1) ** 2, 4)]
            case Phase.MOMENTS:
                return [Wide("moments", int((self.opened(state) > 0).sum()) * MOMENT_BYTES, 1)]
            case Phase.QUANTILES:
                return [Wide("under", self.brackets(state).probes.size, 3)]
        cells, square = groups * shape.numbers, FARTHEST**2
        sums = [
            Wide("bins", groups * self._bins(state), 6, 0, math.sqrt(1 + shape.numbers + shape.texts)),
            Wide("products", cells * shape.numbers * (shape.numbers > 1), 6, 4, square * shape.numbers),
            Wide("own", 3 * cells, 6, 4, math.sqrt(3 * square * shape.numbers))
            if self.noise
            else Wide("overlaps", 2 * int(self.overlapping(state).sum()), 6, 4),
        ]
        return [own for own in sums if own.size]

    def after(self, state: State, totals: Mapping[str, Floats], noise: Mapping[str, float]) -> Arrays:
        match self.phase(state):
            case Phase.COUNTS:
                numbers = shape_of(state).numbers + 1
                return {**state.arrays, **self._grouped(totals["pairs"].astype(np.int64).reshape(-1, numbers, numbers))}
            case Phase.MOMENTS:
                rows, moments = self.opened(state), totals["moments"].astype(np.int64).reshape(-1, MOMENT_BYTES)
                found = np.zeros((2, *rows.shape))
                found[:, rows > 0] = np.array(list(map(mean_and_spread, moments))).T
                ends = Brackets.around(found[0, rows > 0], found[1, rows > 0], rows[rows > 0]).ends
                return {**state.arrays, CENTRES: found[0], UNITS: found[1], _ENDS: ends}
            case Phase.QUANTILES:
                searches = np.array(state.arrays.get(_SEARCHES, 0) + 1, np.int64)
                return {**state.arrays, _ENDS: self.brackets(state).narrowed(totals["under"]).ends, _SEARCHES: searches}
        # The terms go too, since they name categories that have too few rows.
        kept = {name: array for name, array in state.arrays.items() if not name.startswith(".")}
        figures = as_text(self._figures(state, totals, noise))
        return kept | {TERMS: as_text(Terms(0, (), (), (), (), ())), FIGURES: figures}

    def _bins(self, state: State) -> int:
        """Of one group: its rows, each column's bins, and each other column's categories with one for the rest."""
        return (
            1
            + shape_of(state).numbers * self.bins
            + sum(len(own) + 1 for own in Sheet.of(state.arrays).counted.values())
        )

    def _is_searched(self, state: State) -> bool:
        return self.brackets(state).is_closed or int(state.arrays.get(_SEARCHES, 0)) >= quantiles.MOST_ROUNDS

    def _grouped(self, pairs: Integers) -> Arrays:
        """Small groups join the other rows. If those are still few, they are left out of everything."""
        is_kept = pairs[:, 0, 0] >= self.min_cell
        is_kept[-1] = False
        others = pairs[~is_kept].sum(axis=0, keepdims=True)
        has_others = others[0, 0, 0] >= self.min_cell
        groups = np.where(is_kept, is_kept.cumsum() - 1, is_kept.sum() if has_others else -1)
        return {GROUPS: groups.astype(np.int64), PAIRS: np.concatenate([pairs[is_kept], others[: int(has_others)]])}

    def _figures(self, state: State, totals: Mapping[str, Floats], noise: Mapping[str, float]) -> object:
        cells, edges, sheet = self.cells(state), self.edges(state), Sheet.of(state.arrays)
        (groups, numbers), fewest = (
            cells.rows.shape,
            max(self.min_cell, 3 * noise["bins"], 3 * noise.get("own", 0) / FARTHEST),
        )
        bins = totals["bins"].reshape(groups, -1)
        # The mean and mean square of each column, in its units, over the rows that have each other column.
        moments = np.zeros((2, groups, numbers, numbers))
        if self.noise:
            counts, sums, squares = totals.get("own", np.zeros(0)).reshape(3, groups, numbers)
            rows = np.where(counts >= fewest * FARTHEST, np.rint(counts / FARTHEST), 0)
            mean, square = (np.where(rows > 0, own / rows, 0) for own in (sums, squares * FARTHEST))
            moments += np.stack([mean, square])[..., None]
            spreads = cells.units * np.sqrt(np.clip(square - mean * mean, 0, FARTHEST**2))
            found = from_histograms(
                bins[:, 1 : 1 + numbers * self.bins].reshape(groups, numbers, self.bins), edges, cells
            )
            cells = Cells(rows, cells.centres + cells.units * np.clip(mean, -FARTHEST, FARTHEST), spreads, found)
            pairs = np.minimum(rows[:, :, None], rows[:, None, :])
        else:
            pairs, is_summed = state.arrays[PAIRS][:, 1:, 1:], self.overlapping(state) > 0
            moments[1] = cells.units[..., None] > 0
            moments[:, is_summed] = totals.get("overlaps", np.zeros(0)).reshape(2, -1) / pairs[is_summed]
        products = totals.get("products", np.zeros(pairs.size)).reshape(pairs.shape)
        return sheet.figures(self.groups(state), cells, edges, bins, pairs, products, moments, fewest)
