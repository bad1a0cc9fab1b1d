"""The state or exported file of boosted trees or a forest: its bins for some rows, and its predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilsum.tables.features import Cells, places_among
from veilsum.tables.model import TableModel
from veilsum.tables.summary import Summary
from veilsum.tables.tree_loops import Bins, add_trees
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.trees import COLUMNS, CUTS, GAINS, LEFTS, OFFSETS, PRIOR, VALUES, tree_columns
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.wire import MalformedError

_RAREST = 1e-12  # a chance


@dataclass(frozen=True)
class Trees(TableModel):
    @property
    def is_forest(self) -> bool:
        return self.kind == "forest"

    @property
    def count(self) -> int:
        """Of the finished trees."""
        return len(self.arrays.get(VALUES, ()))

    @cached_property
    def cuts(self) -> list[NDArray[np.float32]]:
        widths = np.diff(self.arrays[OFFSETS])[: len(tree_columns(self.terms))]
        return np.split(self.arrays[CUTS].astype(np.float32).reshape((widths - 2).sum()), np.cumsum(widths - 2))[:-1]

    @cached_property
    def base(self) -> Floats:
        """Each output before any tree: for a standardised quantity, the second of two classes, or each of more."""
        prior = np.maximum(self.arrays[PRIOR], _RAREST)
        if len(prior) == 2:
            return prior[1:] if self.is_forest else np.log(prior[1:] / prior[0])
        return np.zeros(1) if not len(prior) else prior if self.is_forest else np.log(prior)

    @property
    def firsts(self) -> Integers:
        """The first output of each tree."""
        return np.asarray(np.arange(self.count) * self.arrays[VALUES].shape[2] % len(self.base))

    @cached_property
    def leaves(self) -> Floats:
        """What each adds to the base. Only noise can take a forest's shares out of their range."""
        values: Floats = self.arrays[VALUES]
        if not (self.is_forest and self.schema.classes):
            return values
        shares = np.clip(values + self.base, _RAREST, 1)
        return np.asarray(shares / (shares.sum(2, keepdims=True) if len(self.base) > 1 else 1) - self.base)

    @property
    def share(self) -> float:
        """Of each tree in an output."""
        return 1 / self.count if self.is_forest else 1.0

    def binned(self, cells: Cells) -> Bins:
        """Rows by columns. Bin 0 is for a missing value, and for a category that the model lacks."""
        bins = np.zeros((len(cells.numbers), len(self.arrays[OFFSETS]) - 1), np.uint8)
        for place, (column, cuts) in enumerate(zip(tree_columns(self.terms), self.cuts, strict=True)):
            values = narrowed(cells.numbers[:, column])
            bins[:, place] = np.where(np.isnan(values), 0, np.searchsorted(cuts, values, "right") + 1)
        for place, (codes, levels) in enumerate(zip(cells.categories.T, self.levels, strict=True), len(self.cuts)):
            bins[:, place] = places_among(codes, levels) + 1
        if self.arrays[OFFSETS][0] or (bins.max(axis=0, initial=0) >= np.diff(self.arrays[OFFSETS])).any():
            raise MalformedError("the trees have fewer bins than their columns do")
        return bins

    @property
    def levels(self) -> list[list[tuple[str, str]]]:
        return [[level for level in own if level[1]] for own in self.terms.levels]

    def outputs(self, cells: Cells) -> Floats:
        return self.finished(self.added(self.binned(cells), 0))

    def added(self, bins: Bins, first: int) -> Floats:
        """Rows by outputs: the total of the trees from that one on."""
        columns, lefts, totals = self.arrays[COLUMNS], self.arrays[LEFTS], np.zeros((len(bins), len(self.base)))
        add_trees(totals, bins, columns[first:], lefts[first:], self.leaves[first:], self.firsts[first:])
        return totals

    def finished(self, totals: Floats) -> Floats:
        found = self.base + totals * self.share
        if not self.schema.classes:
            return np.asarray(found * self.arrays[SPREADS][-1] + self.arrays[MEANS][-1])
        if len(self.base) == 1:
            found = np.column_stack([1 - found if self.is_forest else np.zeros(len(found)), found])
        return np.asarray(np.log(np.maximum(found, _RAREST)) if self.is_forest else found)

    @property
    def names(self) -> list[str]:
        """Of the columns that have bins."""
        return [*(self.schema.numbers[place] for place in tree_columns(self.terms)), *self.schema.categories]

    def summary(self) -> Summary:
        columns, gains = (self.arrays[name][: self.count].ravel() for name in (COLUMNS, GAINS))
        splits, gains = (np.bincount(columns + 1, own, len(self.names) + 1)[1:] for own in (None, gains))
        rows: list[dict[str, Any]] = [
            {"column": self.names[own], "splits": int(splits[own]), "share of gain": float(gains[own] / gains.sum())}
            for own in np.argsort(-gains, kind="stable")
            if splits[own]
        ]
        remarks = [*self.losses, *["No tree has a split. Bring more rows, or lower min_weight."] * (not rows)]
        for place, cuts in zip(tree_columns(self.terms), self.cuts, strict=True):
            if place in self.terms.numbers and not len(cuts):
                name = self.schema.numbers[place]
                remarks.append(f"{name!r} has one bin. If it varies only past its seventh digit, subtract an offset.")
        return self.summarised({"importance": rows} if rows else {}, [f"It has {self.count:,} trees.", *remarks])


def narrowed(values: Floats) -> NDArray[np.float32]:
    """Trees compare in single precision, as XGBoost's do."""
    largest = float(np.finfo(np.float32).max)
    return values.clip(-largest, largest).astype(np.float32)
