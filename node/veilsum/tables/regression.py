"""A regression's state or exported file: its terms for some rows, its predictions, and its coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, product
from typing import Any

import msgspec
import numpy as np

from veilsum.tables.features import Cells, places_among, standardised
from veilsum.tables.fit import Coefficient, Fit
from veilsum.tables.model import TableModel
from veilsum.tables.summary import Summary
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.regression import (
    DEPENDENT,
    ERRORS,
    STATUS,
    Status,
    centring,
    coefficients_in,
)
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.summing import EPSILON

_BATCH_ROWS = 8192
_TROUBLES = {
    Status.FITTING: "The fit has not converged, so it has no standard errors. Allow more rounds, or set ridge.",
    Status.SEPARATED: "A term tells some rows' classes apart perfectly, so no best fit exists. "
    "It may be a category with one class, or a wild value. Mend that, or set ridge, such as to 1.",
    Status.EXACT: "The terms give the target exactly, so there are no standard errors. Ignore any that restate it.",
}


@dataclass(frozen=True)
class Regression(TableModel):
    def designs(self, cells: Cells) -> Iterator[tuple[slice, Floats]]:
        """Rows by terms, some at a time. A category that is no term counts as its column's reference."""
        numbers, flags = list(self.terms.numbers), list(self.terms.flags)
        for first in range(0, len(cells.numbers), _BATCH_ROWS):
            some = cells.take(where := slice(first, first + _BATCH_ROWS))
            scaled = standardised(some.numbers[:, numbers], self.arrays[MEANS][numbers], self.arrays[SPREADS][numbers])
            texts = zip(some.categories.T, self.terms.levels, strict=True)
            marks = [places_among(codes, own)[:, None] == np.arange(1, len(own)) for codes, own in texts]
            yield where, np.column_stack([np.ones(len(scaled)), scaled, np.isnan(some.numbers[:, flags]), *marks])

    def outputs(self, cells: Cells) -> Floats:
        weights = coefficients_in(self.arrays).T
        found = np.concatenate([np.empty((0, weights.shape[1])), *(own @ weights for _, own in self.designs(cells))])
        if self.schema.classes:
            return np.column_stack([np.zeros((len(found), len(self.schema.classes) - len(weights.T))), found])
        return np.asarray(found * self.arrays[SPREADS][-1] + self.arrays[MEANS][-1])

    def fit(self) -> Fit:
        """In the columns' own units. A term that depends on earlier ones has 0, and no error."""
        from scipy import stats  # slow to import

        values, names = self._in_units(), self._names()
        outcomes = self.schema.classes[-len(values) :] or (self.schema.target,)
        errors, p_values, reach = np.full(values.size, np.nan), np.full(values.size, np.nan), 0.0
        if ERRORS in self.arrays:
            errors = np.where(self.arrays[ERRORS] > 0, self.arrays[ERRORS] * self._units, np.nan).ravel()
            freedom = self.terms.rows - int((self.arrays[DEPENDENT] == 0).sum())
            law = stats.norm() if self.schema.classes else stats.t(freedom)
            p_values, reach = 2 * law.sf(np.abs(values.ravel() / errors)), law.isf(0.025)
        flat = values.ravel()
        numbers = np.column_stack([flat, errors, p_values, flat - reach * errors, flat + reach * errors])
        rows = zip(product(outcomes, names), np.where(np.isnan(numbers), None, numbers).tolist(), strict=True)  # type: ignore[call-overload]
        converged = self.arrays[STATUS] in (Status.CONVERGED, Status.EXACT)
        return Fit([Coefficient(*labels, *own) for labels, own in rows], bool(converged), list(self._remarks()))

    def _remarks(self) -> Iterator[str]:
        """What a reader of the coefficients must know."""
        terms, schema = self.terms, self.schema
        yield self.basis
        yield from filter(None, [EPSILON not in self.arrays and _TROUBLES.get(Status(int(self.arrays[STATUS])))])
        for name, levels, merged in zip(schema.categories, terms.levels, terms.merged, strict=True):
            usual = f"The reference of {name!r} is {levels[0][1] or '(missing)'!r}." if levels else ""
            others = f" Up to {merged:,} rows of other categories count as it, as those are too rare or too many."
            yield usual + others * bool(merged) if levels else f"{name!r} is left out, as it has no common category."
        if dependent := list(compress(self._names(), self.arrays.get(DEPENDENT, np.zeros((0, 0))).sum(axis=0))):
            listed = ", ".join(map(repr, dependent))
            yield f"Given 0, since they nearly depend on earlier terms: {listed}. Centre those columns, or ignore some."
        if unused := [name for place, name in enumerate(schema.numbers) if place not in terms.numbers]:
            yield f"Left out, since too few rows differ from the rest: {', '.join(map(repr, unused))}."

    def summary(self) -> Summary:
        fit = self.fit()
        return self.summarised({"coefficients": msgspec.to_builtins(fit.coefficients)}, fit.remarks)

    def estimator(self) -> Any:
        from veilsum.tables.estimators import pipeline_of  # imports scikit-learn

        return pipeline_of(self.schema, self.terms, self.arrays[MEANS], self._in_units(), self.kind)

    @cached_property
    def _units(self) -> Floats:
        """For each term, what one of its standardised coefficient is in the columns' own units."""
        units, spreads = np.ones(self.terms.width), self.arrays[SPREADS][list(self.terms.numbers)]
        units[1 : 1 + len(spreads)] = np.where(spreads > 0, spreads, np.inf)
        return (1 if self.schema.classes else self.arrays[SPREADS][-1]) / units

    def _in_units(self) -> Floats:
        values = (weights := coefficients_in(self.arrays)) * self._units
        values[:, 0] = weights @ centring(self.terms, self.arrays) * self._units[0]
        values[:, 0] += 0 if self.schema.classes else self.arrays[MEANS][-1]
        return values

    def _names(self) -> list[str]:
        terms, numbers = self.terms, self.schema.numbers
        levels = zip(self.schema.categories, terms.levels, strict=True)
        return [
            "(intercept)",
            *(numbers[place] for place in terms.numbers),
            *(f"{numbers[place]} is missing" for place in terms.flags),
            *(f"{column} = {name or '(missing)'}" for column, own in levels for _, name in own[1:]),
        ]
