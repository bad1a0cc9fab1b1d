"""`job = "boosting"` and `"forest"`: trees from summed histograms, a level a round, with several growing at once.

A *stage* is the trees that start together, and one starts in each round. A boosted tree takes its splits from the loss
as it stood at its start, when the trees before it were only partly grown and had *guesses* for values. Its leaves come
last, from the loss after all those trees, so they are exact. Nodes are numbered as in a heap.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from math import fsum, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.encoding.coarse import MOST_VALUES, Coarse
from veilsum_aggregator.encoding.wide import Floats, Wide
from veilsum_aggregator.jobs import binning
from veilsum_aggregator.jobs.binning import Binning
from veilsum_aggregator.jobs.splitting import best_splits
from veilsum_aggregator.jobs.summing import STEEPEST, SummingJob
from veilsum_aggregator.jobs.survey import FEWEST_ROWS, Shape, Terms, class_weights, shape_of
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.state import Arrays, State

CUTS, OFFSETS, PRIOR = "cuts", "offsets", "prior"  # arrays: where bins begin, where columns' bins do, classes' shares
COLUMNS, LEFTS, GAINS, GUESSES = "columns", "lefts", "gains", ".guesses"  # by tree and node
VALUES, WEIGHTS = "values", "weights"  # by finished tree and leaf
HISTOGRAMS, LEAVES = "histograms", "leaves"
_CELLS, _BINNINGS, _CROWDING, _ASKED, _PARENTS = ".cells", ".binnings", ".crowding", ".asked", ".parents"
# A growing tree will take more of its splits' direction than it has so far, and the next ones should look elsewhere.
# But guesses feed on each other, and swing with a larger boost or rate, or under a quantity's constant curvature.
_GUESS_BOOST, MOST_OVERLAPPING_LR = 1.4, 0.3
_FOREST_LEAVES = 1024  # in one stage
_MOST_NODES, _MOST_LEAF_SUMS = 2**22, 2**16  # of all trees, and of one stage
_STEPS_IN_NOISE = 2**16  # under privacy, the longest histograms in units of their noise


def tree_columns(terms: Terms) -> list[int]:
    """Those of numbers, by their places. All columns of text follow them."""
    return sorted({*terms.numbers, *terms.flags})


class Layout(NamedTuple):
    trees: int
    stage: int  # trees
    outputs: int  # of each tree
    bend: float  # the most curvature that a row of weight 1 has


@dataclass(frozen=True)
class TreesJob(SummingJob):
    is_forest: bool
    trees: int  # when boosting over two classes, this many for each
    depth: int
    bins: int
    lr: float
    ridge: float
    min_weight: float | None
    overlap: bool
    balanced: bool

    @property
    def gap(self) -> int:
        """The rounds from one stage's start to the next's."""
        return 1 if self.overlap else self.depth + 1

    @property
    def stages(self) -> int:
        return -(-self.trees // self._at_once)

    @property
    def rounds(self) -> int:
        return (self.stages - 1) * self.gap + self.depth + 1

    def layout(self, shape: Shape) -> Layout:
        outputs = shape.classes if shape.classes > 2 else 1
        if self.is_forest:
            return Layout(self.trees, self._at_once, outputs, 1.0)
        return Layout(self.trees * outputs, outputs, 1, 0.5 if outputs > 1 else 0.25 if shape.classes else 1.0)

    def of_age(self, age: int, step: int, layout: Layout) -> range:
        """The trees that started so many rounds before that one."""
        stage, rest = divmod(step - age, self.gap)
        return range(0) if rest or stage < 0 else range(layout.trees)[stage * layout.stage :][: layout.stage]

    def obstacle(self, state: State) -> str | None:
        terms = Terms.of(state.arrays)
        if not (terms.target_varies and (tree_columns(terms) or any(terms.levels))):
            return f"in the target, or in every other column, under {FEWEST_ROWS} rows differ from the rest. Bring more"
        return None

    def excess(self, shape: Shape) -> str | None:
        """What could outgrow a limit, with the remedy."""
        layout, bins = self.layout(shape), (shape.numbers + shape.texts) * (self.bins + 1)
        sums = (layout.outputs + 1) << (self.depth + 1)
        if layout.trees * sums > _MOST_NODES:
            return f"{layout.trees:,} trees of depth {self.depth} are too large to keep. Lower trees or depth"
        if layout.stage * sums > _MOST_LEAF_SUMS or layout.stage * sums * bins // 4 > MOST_VALUES:
            return "a round's histograms would be too large to hide. Lower depth or bins, or ignore some columns"
        return None

    def prepares(self, state: State) -> bool:
        return CUTS not in state.arrays

    def binning(self, state: State) -> Binning:
        terms = Terms.of(state.arrays)
        first = Binning.first(len(tree_columns(terms)), terms.rows, self.bins)
        return Binning(state.arrays.get(_CELLS, first.cells), terms.rows, self.bins)

    def asked(self, state: State) -> Integers:
        """The tree and node of each histogram. Of two children that is the lighter, whose parent's gives the other."""
        roots = [(tree, 0) for tree in self.of_age(0, state.facts["steps"], self.layout(shape_of(state)))]
        return np.concatenate([state.arrays[_ASKED], np.array(roots, np.int64).reshape(-1, 2)])

    def sums(self, state: State) -> list[Wide | Coarse]:
        if self.prepares(state):  # with nothing to bin, the round still has to sum something
            counts = self.binning(state).counts
            return [counts._replace(size=counts.size or 1)]
        if (step := state.facts["steps"]) >= self.rounds:
            return []
        terms, layout, asked = Terms.of(state.arrays), self.layout(shape_of(state)), self.asked(state)
        weights, offsets = class_weights(state.arrays, balanced=self.balanced), state.arrays[OFFSETS]
        # The square of what one row adds to a bin or leaf, with its curvature in units of `bend`.
        square = 1 + (min(layout.outputs, 2) if terms.classes else STEEPEST**2)
        heaviest, trees = max(weights, default=1.0), len(np.unique(asked[:, 0]))
        reach = heaviest * sqrt(square * trees * (len(offsets) - 1))
        mass = fsum(weights * weights * terms.classes) if terms.classes else terms.rows
        # By Cauchy-Schwarz, a bin's square is at most its rows times the sum of their squares.
        longest = sqrt(square * trees * max(mass, 1) * int(state.arrays[_CROWDING]))
        size = len(asked), int(offsets[-1]), layout.outputs + 1
        histograms = Coarse(HISTOGRAMS, size, self.noise * reach * _STEPS_IN_NOISE if self.noise else longest, reach)
        ending = len(self.of_age(self.depth, step, layout))
        leaves = Wide(LEAVES, max(ending, 1) * self.nodes * size[2], 6, 4, heaviest * sqrt(square * max(ending, 1)))
        return [*[histograms] * bool(len(asked)), *[leaves] * (ending > 0 or not len(asked))]

    def after(self, state: State, totals: Mapping[str, Floats], noise: Mapping[str, float]) -> Arrays:
        if self.prepares(state):
            return self._binned(state, totals["cells"])
        layout, arrays = self.layout(shape_of(state)), dict(state.arrays)
        if HISTOGRAMS in totals:
            arrays |= self._split(state, totals[HISTOGRAMS], noise[HISTOGRAMS], layout)
        if ending := self.of_age(self.depth, state.facts["steps"], layout):
            sums = totals[LEAVES].reshape(len(ending), self.nodes, -1) * self._units(layout)
            arrays[VALUES] = np.concatenate([arrays[VALUES], self._values(sums, noise[LEAVES], layout)])
            arrays[WEIGHTS] = np.concatenate([arrays[WEIGHTS], np.maximum(sums[..., -1], 0)])
        return arrays

    def with_cuts(self, state: State, cuts: list[Floats], crowding: int = 0) -> Arrays:
        """The arrays of a model that has no tree yet."""
        terms, outputs = Terms.of(state.arrays), self.layout(shape_of(state)).outputs
        widths = [*(len(own) + 2 for own in cuts), *(len(own) + 1 for own in terms.levels)]
        masses = class_weights(state.arrays, balanced=self.balanced) * np.maximum(terms.classes, 1)
        inner, values = self.nodes // 2, np.zeros((0, self.nodes, outputs))
        arrays = {CUTS: np.concatenate([np.zeros(0), *cuts]), OFFSETS: np.cumsum([0, *widths], dtype=np.int64)}
        arrays |= {PRIOR: masses / fsum(masses), _CROWDING: np.array(crowding, np.int64)}
        arrays |= {COLUMNS: np.zeros((0, inner), np.int64), GAINS: np.zeros((0, inner))}
        arrays |= {LEFTS: np.zeros((0, inner, (max(widths) + 63) // 64), np.int64), _ASKED: np.zeros((0, 2), np.int64)}
        arrays |= {GUESSES: values, VALUES: values, WEIGHTS: values[..., 0]}
        arrays[_PARENTS] = np.zeros((0, sum(widths), outputs + 1))
        return {name: array for name, array in state.arrays.items() if name != _CELLS} | arrays

    @property
    def nodes(self) -> int:
        return (2 << self.depth) - 1

    @property
    def _at_once(self) -> int:
        return min(max(_FOREST_LEAVES >> self.depth, 1), self.trees) if self.is_forest else 1

    def _binned(self, state: State, counts: Floats) -> Arrays:
        bins, terms = self.binning(state), Terms.of(state.arrays)
        bins, done = bins.counted(counts) if bins.counts.size else bins, int(state.arrays.get(_BINNINGS, 0)) + 1
        if bins.counts.size and done < binning.MOST_ROUNDS:
            return {**state.arrays, _CELLS: bins.cells, _BINNINGS: np.array(done, np.int64)}
        found = [bins.cuts(column) for column in range(len(tree_columns(terms)))]
        crowding = sum(fullest for _, fullest in found) + terms.rows * len(terms.levels)
        return self.with_cuts(state, [cuts for cuts, _ in found], max(crowding, 1))

    def _split(self, state: State, histograms: Floats, noise: float, layout: Layout) -> Arrays:
        asked, parents, offsets = self.asked(state), state.arrays[_PARENTS], state.arrays[OFFSETS]
        siblings = asked[: len(parents)] + np.outer(2 * (asked[: len(parents), 1] % 2) - 1, [0, 1])
        trees, nodes = np.concatenate([asked, siblings]).T
        histograms = histograms * self._units(layout)
        histograms = np.concatenate([histograms, parents - histograms[: len(parents)]])
        noise *= sqrt(self.bins)  # on a total over a column's bins
        # Rounding must not take a side that has just the least weight to under it.
        least = 0.999 * (self.min_weight or FEWEST_ROWS * layout.bend) + noise * layout.bend
        numbers, words = len(tree_columns(Terms.of(state.arrays))), state.arrays[LEFTS].shape[2]
        allowed = self._allowed(state, len(trees), len(offsets) - 1)
        ridge = self.ridge + noise * layout.bend
        columns, gains, lefts, sides = best_splits(histograms, offsets, numbers, allowed, ridge, least, words)

        grown = {}
        for name, blank in ((COLUMNS, -1), (GAINS, 0), (LEFTS, 0), (GUESSES, 0)):
            old = state.arrays[name]
            new = np.full((max(int(trees.max()) + 1 - len(old), 0), *old.shape[1:]), blank, old.dtype)
            grown[name] = old if name == GUESSES and self.is_forest else np.concatenate([old, new])
        grown[COLUMNS][trees, nodes], grown[GAINS][trees, nodes], grown[LEFTS][trees, nodes] = columns, gains, lefts
        children = 2 * nodes[:, None] + [1, 2]
        if not self.is_forest:
            boost = np.where(children < self.nodes // 2, _GUESS_BOOST if shape_of(state).classes else 1, 1)
            grown[GUESSES][trees[:, None], children] = self._values(sides, noise, layout) * boost[..., None]
        is_open = (columns[:, None] >= 0) & (children < self.nodes // 2) & (sides[..., -1] >= 2 * least)
        if not self.noise:  # with noise, both children cost no more privacy than one, and a difference has more
            is_open = is_open.any(axis=1)[:, None] & (sides[..., -1].argmin(axis=1)[:, None] == [0, 1])
        places = np.nonzero(is_open)
        grown[_ASKED] = np.column_stack([trees[places[0]], children[places]])
        return grown | {_PARENTS: histograms[:0] if self.noise else histograms[places[0]]}

    def _allowed(self, state: State, nodes: int, columns: int) -> NDArray[np.bool_]:
        """A forest draws some columns for each node: the root of their number, or a third for a quantity."""
        if not self.is_forest:
            return np.ones((nodes, columns), bool)
        stream = hashlib.shake_128(f"veilsum columns {state.facts['steps']}".encode()).digest(4 * nodes * columns)
        ranks = np.frombuffer(stream, "<u4").reshape(nodes, columns).argsort(kind="stable")
        return ranks < (sqrt(columns) if shape_of(state).classes else columns / 3)

    def _values(self, sums: Floats, noise: float, layout: Layout) -> Floats:
        weights = np.maximum(sums[..., -1:], 0) + self.ridge + noise
        values = np.where(weights > 0, -sums[..., :-1] / weights, 0.0)
        most = STEEPEST if noise else 1e9
        return np.asarray(self.lr * np.clip(values, -most, most))

    @staticmethod
    def _units(layout: Layout) -> Floats:
        return np.array([*[1.0] * layout.outputs, layout.bend])
