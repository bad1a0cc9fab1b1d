"""The trainer of `job = "stats"` on a whole table."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilsum.tables.features import places_among, standardised
from veilsum.trainers.summing.trainer import SummingTrainer
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.figures import Sheet
from veilsum_aggregator.jobs.scaling import encode_moments
from veilsum_aggregator.jobs.statistics import Phase, StatisticsJob
from veilsum_aggregator.jobs.summing import FARTHEST
from veilsum_aggregator.jobs.survey import Terms
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.state import State


class StatisticsTrainer(SummingTrainer):
    _job: StatisticsJob

    @property
    def _surveyed_numbers(self) -> Floats:
        """None, since those of small cells would be among them."""
        return self.examples.scaled[:0]

    def _sums(self, state: State) -> dict[str, NDArray[Any]]:
        if (phase := self._job.phase(state)) == Phase.QUANTILES:
            return {
                "under": np.array(list(map(np.searchsorted, self._series(state), self._job.brackets(state).probes)))
            }
        if phase == Phase.MOMENTS:
            return {"moments": np.array([encode_moments(own[:, None])["moments"] for own in self._series(state)])}
        members, levels = self._members(state)
        tables = [self.examples.cells.numbers[rows] for rows in members]
        if phase == Phase.COUNTS:
            present = (np.column_stack([np.ones(len(table)), ~np.isnan(table)]) for table in tables)
            return {"pairs": np.array([own.T @ own for own in present])}
        counted = Sheet.of(state.arrays).counted.items()
        return self._totals(state, tables, [[(levels[at][rows], len(own)) for at, own in counted] for rows in members])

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

    def _series(self, state: State) -> list[Floats]:
        """The sorted values of each cell that is large enough."""
        opened = self._job.opened(state)
        if (key := opened.tobytes() + self._job.groups(state).tobytes()) not in self._sorted:
            tables = (self.examples.cells.numbers[rows].T for rows in self._members(state)[0])
            self._sorted[key] = [
                np.sort(own) for table, row in zip(tables, opened, strict=True) for own in table[row > 0]
            ]
        return self._sorted[key]

    @cached_property
    def _sorted(self) -> dict[bytes, list[Floats]]:
        return {}

    def _totals(self, state: State, tables: list[Floats], texts: list[list[tuple[Integers, int]]]) -> dict[str, Floats]:
        cells, edges, is_private = self._job.cells(state), self._job.edges(state), bool(self._job.noise)
        bins, products, overlaps = [], [], []
        for group, table in enumerate(tables):
            present = ~np.isnan(table) & (cells.rows[group] > 0)
            scaled = np.where(present, standardised(table, cells.centres[group], cells.units[group]), 0)
            scaled = scaled.clip(-FARTHEST, FARTHEST) if is_private else scaled
            numbers = zip(edges, table.T, present.T, strict=True)
            places = [(np.searchsorted(own, column[has], "right"), len(own)) for own, column, has in numbers]
            counts = (np.bincount(own % (last + 1), minlength=last + 1) for own, last in (*places, *texts[group]))
            bins.append(np.concatenate([[len(table)], *counts]))
            # Over a few rows that two columns share, a product would show them.
            products.append(scaled.T @ scaled * (True if is_private else self._job.shared(state)[group]))
            if is_private:
                overlaps.append([FARTHEST * present.sum(0), scaled.sum(0), np.square(scaled).sum(0) / FARTHEST])
            else:
                overlaps.append([scaled.T @ present, np.square(scaled).T @ present])
        sums, moments = {"bins": np.array(bins), "products": np.array(products)}, np.swapaxes(overlaps, 0, 1)
        return sums | ({"own": moments} if is_private else {"overlaps": moments[:, self._job.overlapping(state) > 0]})
