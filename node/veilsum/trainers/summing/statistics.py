"""The trainers of `job = "stats"` on a whole table."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilsum.tables.features import places_among, standardised
from veilsum.trainers.summing.trainer import SummingTrainer
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.exact_statistics import DOUBTFUL, ExactStatisticsJob, Phase
from veilsum_aggregator.jobs.figures import Sheet
from veilsum_aggregator.jobs.scaling import encode_moments
from veilsum_aggregator.jobs.statistics import StatisticsJob
from veilsum_aggregator.jobs.summing import FARTHEST
from veilsum_aggregator.jobs.survey import Terms
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.state import State


class _StatisticsTrainer(SummingTrainer):
    _job: StatisticsJob

    def _members(self, state: State) -> tuple[list[Integers], list[Integers]]:
        """The rows of each group, and by column of text, each row's category."""
        sheet, groups, rows = Sheet.of(state.arrays), self._job.groups(state), len(self.examples)
        levels = list(map(places_among, self.examples.cells.categories.T, Terms.of(state.arrays).levels))
        combination, is_listed = np.zeros(rows, np.int64), np.ones(rows, bool)
        for place in sheet.names.group_by:
            combination = combination * len(sheet.levels[place]) + levels[place]
            is_listed &= levels[place] >= 0
        order = np.argsort(own := groups[np.where(is_listed, combination, -1)], kind="stable")
        return np.split(order, np.searchsorted(own[order], np.arange(groups.max() + 1)))[1:], levels

    def _by_group(self, state: State) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Its bins' counts, and by row and column, whether there is a value and that in its cell's units."""
        cells, edges, (members, levels) = self._job.cells(state), self._job.edges(state), self._members(state)
        counted = Sheet.of(state.arrays).counted
        for group, rows in enumerate(members):
            table = self.examples.cells.numbers[rows]
            present = ~np.isnan(table) & (cells.rows[group] > 0)
            numbers = zip(edges, table.T, present.T, strict=True)
            places = [(np.searchsorted(own, column[has], "right"), len(own)) for own, column, has in numbers]
            places += [(levels[place][rows], len(own)) for place, own in counted.items()]
            counts = (np.bincount(own % (last + 1), minlength=last + 1) for own, last in places)
            scaled = np.where(present, standardised(table, cells.centres[group], cells.units[group]), 0)
            yield np.concatenate([[len(rows)], *counts]), present * 1.0, scaled


class NoisyStatisticsTrainer(_StatisticsTrainer):
    def _sums(self, state: State) -> dict[str, Floats]:
        found = []
        for bins, present, values in self._by_group(state):
            scaled = values.clip(-FARTHEST, FARTHEST)
            own = [FARTHEST * present.sum(0), scaled.sum(0), np.square(scaled).sum(0) / FARTHEST]
            found.append((bins, scaled.T @ scaled, present.T @ present, own))
        bins, products, pairs, moments = map(np.array, zip(*found, strict=True))
        return {"bins": bins, "products": products, "pairs": pairs, "own": moments.swapaxes(0, 1)}


class ExactStatisticsTrainer(_StatisticsTrainer):
    _job: ExactStatisticsJob

    @property
    def _surveyed_numbers(self) -> Floats:
        """None, since those of small cells would be among them."""
        return self.examples.scaled[:0]

    def _sums(self, state: State) -> dict[str, NDArray[Any]]:
        match self._job.phase(state):
            case Phase.COUNTS:
                tables = (self.examples.cells.numbers[rows] for rows in self._members(state)[0])
                present = (np.column_stack([np.ones(len(table)), ~np.isnan(table)]) for table in tables)
                return {"pairs": np.array([own.T @ own for own in present])}
            case Phase.MOMENTS:
                return {"moments": np.array([encode_moments(own[:, None])["moments"] for own in self._series(state)])}
            case Phase.QUANTILES:
                probes = self._job.brackets(state).probes
                return {"under": np.array(list(map(np.searchsorted, self._series(state), probes)))}
            case Phase.TIES:
                ends = zip(self._series(state), self._job.brackets(state).medians, strict=True)
                return {"ties": np.array([((low <= own) & (own <= high)).sum() for own, (low, high) in ends])}
        return self._totals(state)

    def _totals(self, state: State) -> dict[str, NDArray[Any]]:
        found, is_allowed = [], self._job.overlapping(state) > 0
        for (bins, present, scaled), rows in zip(self._by_group(state), self._job.opened(state), strict=True):
            squares = np.square(scaled).T
            doubts = squares @ (1 - present) > DOUBTFUL * rows[:, None]
            found.append((bins, scaled.T @ scaled, [scaled.T @ present, squares @ present], doubts))
        bins, products, overlaps, doubts = map(np.array, zip(*found, strict=True))
        is_shared = self._job.shared(state) > 0  # over a few rows, a product would show them
        sums = {"bins": bins, "products": products * is_shared, "overlaps": overlaps.swapaxes(0, 1)[:, is_allowed]}
        return sums | {"doubts": (doubts & is_shared)[~is_allowed] * 1}

    def _series(self, state: State) -> list[Floats]:
        """The sorted values of each cell that is large enough."""
        opened = self._job.opened(state)
        if (key := opened.tobytes() + self._job.groups(state).tobytes()) not in self._sorted:
            tables = zip((self.examples.cells.numbers[rows].T for rows in self._members(state)[0]), opened, strict=True)
            self._sorted[key] = [np.sort(own) for table, rows in tables for own in table[rows > 0]]
        return self._sorted[key]

    @cached_property
    def _sorted(self) -> dict[bytes, list[Floats]]:
        return {}
