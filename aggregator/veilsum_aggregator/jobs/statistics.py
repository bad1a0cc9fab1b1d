"""`job = "stats"` on a whole table: its last round, which under privacy is its only one.

A *cell* is one column of numbers in one group. Values are summed in their cell's units, from its centre.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from veilsum_aggregator.encoding.wide import Floats, Wide
from veilsum_aggregator.jobs.figures import FIGURES, Cells, Pairs, Sheet, from_histograms
from veilsum_aggregator.jobs.quantiles import PERCENTS
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.summing import FARTHEST, SummingJob
from veilsum_aggregator.jobs.survey import TERMS, Terms, as_text, shape_of
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.state import Arrays, State

GROUPS = ".groups"  # for each combination of categories, and last for all other rows: its group, or -1
_MOST_CELLS, _MOST_PAIRS = 3000, 120_000
_SURE = 3  # times its noise, a count stands out


@dataclass(frozen=True)
class StatisticsJob(SummingJob):
    bins: int
    min_cell: int

    @abstractmethod
    def cells(self, state: State) -> Cells:
        """What is known of them before the last round."""

    @abstractmethod
    def edges(self, state: State) -> Floats:
        """For each column, the edges between its bins. The outer two bins have no end."""

    @abstractmethod
    def _last_sums(self, state: State) -> list[Wide]:
        """Besides the bins and the products."""

    @abstractmethod
    def _found(self, state: State, totals: Mapping[str, Floats], fewest: float) -> tuple[Cells, Pairs]: ...

    def obstacle(self, state: State) -> str | None:
        groups, numbers = Sheet.of(state.arrays).combinations, shape_of(state).numbers
        if (groups + 1) * numbers > _MOST_CELLS or groups * max((numbers + 1) ** 2, self._bins(state)) > _MOST_PAIRS:
            return f"{groups:,} groups of {numbers} columns are too many. Name fewer in columns or group_by"
        return None

    def groups(self, state: State) -> Integers:
        """Until the rows are counted, each combination is a group."""
        return state.arrays.get(GROUPS, np.arange(Sheet.of(state.arrays).combinations + 1))

    def sums(self, state: State) -> list[Wide]:
        if FIGURES in state.arrays:
            return []
        (groups, numbers), texts = self._shape(state), shape_of(state).texts
        bins = Wide("bins", groups * self._bins(state), 6, 0, math.sqrt(1 + numbers + texts))
        products = Wide("products", groups * numbers * numbers * (numbers > 1), 5, 4, FARTHEST * FARTHEST * numbers)
        return [own for own in (bins, products, *self._last_sums(state)) if own.size]

    def after(self, state: State, totals: Mapping[str, Floats], noise: Mapping[str, float]) -> Arrays:
        (groups, numbers), fewest = self._shape(state), max(self.min_cell, _SURE * noise["bins"])
        totals = {
            "products": np.zeros(groups * numbers * numbers),
            **totals,
            "bins": totals["bins"].reshape(groups, -1),
        }
        found = self._found(state, totals, fewest)
        figures = Sheet.of(state.arrays).figures(self.groups(state), *found, self.edges(state), totals["bins"], fewest)
        # The terms go too, since they name categories that have too few rows.
        kept = {name: array for name, array in state.arrays.items() if not name.startswith(".")}
        return kept | {TERMS: as_text(Terms(0, (), (), (), (), ())), FIGURES: as_text(figures)}

    def _shape(self, state: State) -> tuple[int, int]:
        return int(self.groups(state).max()) + 1, shape_of(state).numbers

    def _bins(self, state: State) -> int:
        """Of one group: its rows, each column's bins, and each other column's categories with one for the rest."""
        texts = sum(len(own) + 1 for own in Sheet.of(state.arrays).counted.values())
        return 1 + shape_of(state).numbers * self.bins + texts


@dataclass(frozen=True)
class NoisyStatisticsJob(StatisticsJob):
    """Every cell has its column's range, at whose ends values are cut off."""

    def cells(self, state: State) -> Cells:
        centres, units = (np.broadcast_to(state.arrays[name], self._shape(state)) for name in (MEANS, SPREADS))
        return Cells(np.ones(centres.shape), centres, units, np.zeros((*centres.shape, len(PERCENTS))))

    def edges(self, state: State) -> Floats:
        steps = FARTHEST * (2 * np.arange(1, self.bins) / self.bins - 1)
        return np.asarray(state.arrays[MEANS][:, None] + state.arrays[SPREADS][:, None] * steps)

    def _last_sums(self, state: State) -> list[Wide]:
        """Each cell's rows, total and squares, all scaled to the same reach; and the rows that each two share."""
        groups, numbers = self._shape(state)
        own = Wide("own", 3 * groups * numbers, 6, 4, FARTHEST * math.sqrt(3 * numbers))
        return [own, Wide("pairs", groups * numbers * numbers * (numbers > 1), 6, 0, numbers)]

    def _found(self, state: State, totals: Mapping[str, Floats], fewest: float) -> tuple[Cells, Pairs]:
        cells, (groups, numbers) = self.cells(state), self._shape(state)
        counts, sums, squares = totals.get("own", np.zeros(0)).reshape(3, groups, numbers)
        rows = np.where(counts >= fewest * FARTHEST, np.rint(counts / FARTHEST), 0)
        mean, square = (np.where(rows > 0, own / rows, 0) for own in (sums, squares * FARTHEST))
        spreads = cells.units * np.sqrt(np.clip(square - mean * mean, 0, FARTHEST * FARTHEST))
        bins = totals["bins"][:, 1 : 1 + numbers * self.bins].reshape(groups, numbers, self.bins)
        centres = cells.centres + cells.units * np.clip(mean, -FARTHEST, FARTHEST)
        products, shared = (
            totals.get(name, totals["products"]).reshape(groups, numbers, numbers) for name in ("products", "pairs")
        )
        moments = np.broadcast_to(np.stack([mean, square])[..., None], (2, *shared.shape))
        return Cells(rows, centres, spreads, from_histograms(bins, self.edges(state), cells)), Pairs(
            shared, products, moments
        )
