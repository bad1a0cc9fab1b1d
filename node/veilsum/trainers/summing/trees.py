"""The trainer of `job = "boosting"` and `"forest"`."""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from os import cpu_count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from veilsum.tables.features import standardised
from veilsum.tables.tree_loops import Bins, Nodes, add_histograms, add_values, descend
from veilsum.tables.trees import Trees, narrowed
from veilsum.trainers.summing.trainer import SummingTrainer, mixed
from veilsum_aggregator.encoding.ordering import values_of
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs import trees
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.summing import STEEPEST
from veilsum_aggregator.jobs.survey import Terms, class_weights, shape_of
from veilsum_aggregator.jobs.trees import COLUMNS, GUESSES, LEFTS, OFFSETS, VALUES, TreesJob, tree_columns
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.state import State

Pairs = NDArray[np.complex64]  # by pair and row: a tree's slopes and then its curvature, two to a number
_SAMPLED = np.uint64(0.632 * 2**64)  # the share of the rows that a bootstrap holds


class TreesTrainer(SummingTrainer):
    _job: TreesJob

    def _unscaled(self, terms: Terms) -> list[int]:
        return list(range(len(self.examples.schema.numbers)))

    def _sums(self, state: State) -> dict[str, NDArray[Any]]:
        if self._job.prepares(state):
            return {"cells": self._counted(state)}
        with self._lock:  # the work of a round that is over may still be running
            if not self._growths:
                bins, offsets = Trees(state.arrays).binned(self.examples.cells), state.arrays[OFFSETS].astype(np.uint64)
                self._growths.append(_Growth(self._job, bins, offsets, self.examples.targets, self._lots()))
            return self._growths[0].sums(state)

    @cached_property
    def _growths(self) -> list["_Growth"]:
        return []

    @cached_property
    def _lock(self) -> threading.Lock:
        return threading.Lock()

    def _lots(self) -> NDArray[np.uint64]:
        """What a forest samples rows by. Equal rows get different ones, and no row has a say in another's."""
        if not self._job.is_forest:
            return self._row_hashes
        ordered, repeats = self._row_hashes[order := self._row_hashes.argsort()], np.empty(len(order), np.uint64)
        repeats[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
        return mixed(self._row_hashes ^ mixed(repeats))

    def _counted(self, state: State) -> Integers:
        columns, keys = self._job.binning(state).pieces()
        under, places = np.zeros(keys.shape, np.int64), tree_columns(Terms.of(state.arrays))
        for column in np.unique(columns):
            values, edges = np.sort(narrowed(self.examples.cells.numbers[:, places[column]])), keys[columns == column]
            under[columns == column] = np.searchsorted(values, values_of(edges, np.float32))
        return np.diff(under) if len(under) else np.zeros(1, np.int64)


@dataclass
class _Growth:
    """The rows' places in the growing trees. All of it follows from the state, so a restart works it out again."""

    job: TreesJob
    bins: Bins
    offsets: NDArray[np.uint64]
    targets: Floats
    lots: NDArray[np.uint64]
    _nodes: dict[int, tuple[int, Nodes]] = field(default_factory=dict)  # by tree, with their level
    _pairs: dict[int, Pairs] = field(default_factory=dict)  # by tree, as at its start
    _totals: Floats = field(default_factory=lambda: np.zeros(0))  # by output and row
    _added: int = -1  # the finished trees that are in the totals

    def sums(self, state: State) -> dict[str, Floats]:
        self._model, self._layout = Trees(state.arrays), self.job.layout(shape_of(state))
        step, asked, channels = state.facts["steps"], self.job.asked(state), self._layout.outputs + 1
        ages, ending = self._ages(step), self.job.of_age(self.job.depth, step, self._layout)
        slots: dict[int, Integers] = defaultdict(lambda: np.full(2**16, -1))
        for slot, (tree, node) in enumerate(asked.tolist()):
            slots[tree][node] = slot
        histograms = np.zeros(((channels + 1) // 2, len(asked), self.offsets[-1]), np.complex128)

        def add(tree: int) -> None:
            for own, pairs in zip(histograms, self._pairs[tree], strict=True):
                add_histograms(own, self.bins, self.offsets, self._at(tree, ages[tree]), slots[tree], pairs)

        with ThreadPoolExecutor(cpu_count()) as threads:
            list(threads.map(self._at, ages, ages.values()))
            for tree in sorted(slots):
                if tree not in self._pairs:
                    self._pairs |= self._started(step - ages[tree])
            list(threads.map(add, sorted(slots, reverse=True)))
        leaves = np.zeros((len(ending) or 1, self.job.nodes, channels))
        for own, (tree, pairs) in zip(leaves, self._slopes(ending, {}).items(), strict=False):
            rows = [part for pair in pairs for part in (pair.real, pair.imag)][:channels]
            own.T[:] = [np.bincount(self._at(tree, self.job.depth), row, len(own) + 1)[:-1] for row in rows]
        self._pairs = {tree: own for tree, own in self._pairs.items() if tree in slots}
        self._nodes = {tree: own for tree, own in self._nodes.items() if tree in ages}
        unpaired = histograms.transpose(1, 2, 0).copy().view(np.float64)[..., :channels]
        return {trees.HISTOGRAMS: unpaired, trees.LEAVES: leaves}

    def _ages(self, step: int) -> dict[int, int]:
        """Of the trees that are growing in that round, the oldest first."""
        return {tree: age for age in range(self.job.depth, -1, -1) for tree in self.job.of_age(age, step, self._layout)}

    def _at(self, tree: int, level: int) -> Nodes:
        reached, nodes = self._nodes.get(tree, (level + 1, np.zeros(0, np.uint16)))
        if reached > level:
            reached, nodes = 0, np.zeros(len(self.bins), np.uint16)
            if self.job.is_forest:
                nodes[mixed(self.lots + np.uint64(tree)) > _SAMPLED] = self.job.nodes
        for _ in range(reached, level):
            descend(self.bins, nodes, self._model.arrays[COLUMNS][tree], self._model.arrays[LEFTS][tree])
        self._nodes[tree] = level, nodes
        return nodes

    def _started(self, step: int) -> dict[int, Pairs]:
        growing = {tree: age for tree, age in self._ages(step).items() if age}
        return self._slopes(self.job.of_age(0, step, self._layout), growing)

    def _slopes(self, stage: range, growing: dict[int, int]) -> dict[int, Pairs]:
        """After all trees before that stage, with guesses for those that are still growing."""
        if not stage:
            return {}
        if self.job.is_forest:
            return dict.fromkeys(stage, self._forests_slopes)
        totals = self._after(min(growing, default=stage.start))
        totals = totals.copy() if growing else totals
        for tree, age in growing.items():
            add_values(totals[tree % len(totals)], self._at(tree, age), self._model.arrays[GUESSES][tree, :, 0])
        if not self._model.schema.classes:
            slopes = totals - self._wanted
            slopes = np.nan_to_num(slopes).clip(-STEEPEST, STEEPEST) if self.job.noise else slopes
            return {stage.start: self._paired([slopes[0], np.float32(1)])}
        margins = totals.astype(np.float32)
        chances = softmax(margins, axis=0) if len(totals) > 1 else (1 + np.tanh(margins / 2)) / 2
        return {
            tree: self._paired([chance - wanted, 4 * chance * (1 - chance)])
            for tree, chance, wanted in zip(stage, chances, self._wanted, strict=True)
        }

    def _after(self, count: int) -> Floats:
        """The outputs of the first trees."""
        if not 0 <= self._added <= count:
            self._added, self._totals = 0, np.repeat(self._model.base[:, None], len(self.bins), axis=1)
        for tree in range(self._added, count):
            values = self._model.arrays[VALUES][tree, :, 0]
            add_values(self._totals[tree % len(self._totals)], self._at(tree, self.job.depth), values)
            del self._nodes[tree]
        self._added = count
        return self._totals

    def _paired(self, channels: list[Any]) -> Pairs:
        pairs = np.zeros(((len(channels) + 1) // 2, len(self.bins), 2), np.float32)
        for place, channel in enumerate(channels):
            pairs[place // 2, :, place % 2] = channel * self._weights
        return pairs.view(np.complex64)[..., 0]

    @cached_property
    def _forests_slopes(self) -> Pairs:
        slopes = self._model.base[:, None] - self._wanted
        return self._paired([*(slopes.clip(-STEEPEST, STEEPEST) if self.job.noise else slopes), 1])

    @cached_property
    def _wanted(self) -> NDArray[np.float32]:
        """By output and row."""
        arrays, outputs = self._model.arrays, len(self._model.base)
        if self._model.schema.classes:
            return np.asarray(self.targets == np.arange(outputs)[:, None] + (outputs == 1), np.float32)
        return narrowed(standardised(self.targets, arrays[MEANS][-1:], arrays[SPREADS][-1:]))[None]

    @cached_property
    def _weights(self) -> Any:
        by_class = class_weights(self._model.arrays, balanced=self.job.balanced).astype(np.float32)
        return by_class[self.targets.astype(int)] if (by_class != 1).any() else np.float32(1)
