"""One party's columns, and what a way of training on them must provide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from veilsum.charter.settings import Charter
from veilsum.tables.features import Cells
from veilsum.tables.regression import Regression
from veilsum.tables.schema import SCHEMA, Schema
from veilsum.vertical.link import Link
from veilsum_aggregator.encoding.census import CODE_BYTES, MOST_CATEGORIES
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS, encode_moments, mean_and_spread
from veilsum_aggregator.jobs.survey import FEWEST_ROWS, TERMS, Terms, as_text
from veilsum_aggregator.model.state import Arrays


@dataclass(frozen=True)
class Side:
    """Only the label holder's schema has a target. The others' targets are zeros."""

    schema: Schema
    cells: Cells
    targets: Floats  # quantities, or the places of classes
    names: Sequence[Mapping[bytes, str]]  # of each column's categories, by code

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, places: Any) -> "Side":
        return replace(self, cells=self.cells.take(places), targets=self.targets[places])

    def described(self) -> Arrays:
        """Its schema, terms and scaling, as a job on a table's rows would agree them, from these rows alone."""
        numbers, classes = self.cells.numbers, len(self.schema.classes)
        scaled = [*numbers.T, *[self.targets] * self.schema.has_quantity]
        moments = [mean_and_spread(encode_moments(column[:, None])["moments"]) for column in scaled]
        means, spreads = np.array(moments).reshape(-1, 2).T.copy()
        missing = np.isnan(numbers).sum(0)
        terms = Terms(
            len(self),
            tuple(np.bincount(self.targets.astype(int), minlength=classes).tolist()) if classes else (),
            tuple(np.flatnonzero(spreads[: numbers.shape[1]]).tolist()),
            tuple(np.flatnonzero(np.minimum(missing, len(self) - missing) >= FEWEST_ROWS).tolist()),
            tuple(map(_levels, self.cells.categories.T, self.names)),
            (0,) * len(self.names),
        )
        return {SCHEMA: as_text(self.schema), TERMS: as_text(terms), MEANS: means, SPREADS: spreads}


def design_of(described: Arrays, cells: Cells) -> Floats:
    """Rows by a regression's terms, without the intercept."""
    regression = Regression(described)
    return np.vstack([np.empty((0, regression.terms.width)), *(own for _, own in regression.designs(cells))])[:, 1:]


class Method(Protocol):
    """A module will do. A party's *part* of the model is arrays that begin with its `described` ones."""

    def train(self, link: Link, charter: Charter, shared: Side, unshared: Side) -> Arrays:
        """This party's part. The rows of `shared` are the same people at every party, in the same order.

        Raises InputError where the job cannot keep its promise, and MalformedError for another party's message.
        """

    def share(self, part: Arrays, cells: Cells) -> Floats:
        """What a party without the labels sends for a prediction, with a row for each of its own."""

    def outputs(self, part: Arrays, cells: Cells, shares: Sequence[Floats]) -> Floats:
        """For the label holder: rows by a score for each class, or by the quantity. Raises MalformedError."""


def _levels(column: Any, names: Mapping[bytes, str]) -> tuple[tuple[str, str], ...]:
    codes, counts = np.unique(column, return_counts=True)
    common = [place for place in np.argsort(-counts, kind="stable")[:MOST_CATEGORIES] if counts[place] >= FEWEST_ROWS]
    return tuple(((code := int(codes[place]).to_bytes(CODE_BYTES)).hex(), names[code]) for place in common)
