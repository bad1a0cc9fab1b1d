"""The trainer of `job = "linear"` and `"logistic"`."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.tables.features import standardised
from veilsum.tables.regression import Floats, Regression
from veilsum.tables.schema import SCHEMA, Schema
from veilsum.trainers.table import Examples
from veilsum_aggregator.encoding.census import CODE_BYTES, MOST_CATEGORIES, Category, encode_census
from veilsum_aggregator.jobs import survey
from veilsum_aggregator.jobs.regression import coefficients_in, sums_for
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS, needs_scaling
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.plan import Integers, Plan, Vectors
from veilsum_aggregator.model.state import State

_ROWS = "surveyed_rows"  # a fact of the memory: their hash
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FEWEST_LISTED = 3  # rows of a category. A rarer one could be a person's name.


def first_regression(charter: Charter, schema: Schema) -> State:
    if bool(schema.classes) != (charter.job == "logistic"):
        other = "linear" if charter.job == "logistic" else "logistic"
        raise InputError(
            f"The target {schema.target!r} is {'classes' if schema.classes else 'a quantity'}, which job={charter.job} "
            f"does not fit. Use job={other}, or change the key classes."
        )
    if len(schema.numbers) > survey.MOST_NUMBERS or len(schema.categories) > survey.MOST_TEXTS:
        raise InputError(
            f"job={charter.job} takes up to {survey.MOST_NUMBERS} columns of numbers and {survey.MOST_TEXTS} of text. "
            "Name some in ignore, or use job=train."
        )
    shape = survey.Shape(len(schema.numbers), len(schema.categories), len(schema.classes))
    return survey.first_state(shape, {SCHEMA: survey.as_text(schema)}, os.urandom(32))


@dataclass(frozen=True)
class RegressionTrainer:
    charter: Charter
    examples: Examples
    names: Sequence[Mapping[bytes, str]]  # of each column's categories, by code

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        if not len(self.examples):
            raise CannotContributeError("it has no rows of data")
        if not survey.is_surveyed(state):
            return self._surveyed(survey.shape_of(state)), State(memory.arrays, {**memory.facts, _ROWS: self._hash})
        if memory.facts.get(_ROWS, self._hash) != self._hash:
            raise CannotContributeError("its rows have changed, and a second sum would show how; start it with the old")
        fit = Regression(state.arrays)
        if needs_scaling(state):
            left_out = [place for place in range(len(fit.schema.numbers)) if place not in fit.terms.numbers]
            return self.examples.moments(left_out), memory
        wide = sums_for(fit.terms)
        try:
            return {wide.name: wide.encode(self._sums(fit))}, memory
        except OverflowError as error:
            raise CannotContributeError("a value of its table is too far from the other peers'") from error

    def rehearse(self, origin: State) -> None:
        self._surveyed(survey.shape_of(origin))

    train_once = rehearse

    @cached_property
    def _hash(self) -> bytes:
        """It does not depend on the order of the rows."""
        cells = self.examples.cells
        rows = np.column_stack([_mixed(cells.numbers), cells.categories, _mixed(self.examples.targets)])
        return hashlib.sha256(np.sort(reduce(lambda so_far, own: _mixed(so_far ^ own), rows.T)).tobytes()).digest()

    def _surveyed(self, shape: survey.Shape) -> Vectors:
        examples, missing = self.examples, np.isnan(self.examples.scaled)
        classes = np.bincount(examples.targets.astype(int), minlength=shape.classes) if shape.classes else np.zeros(0)
        hashes = np.where(missing, 0, _mixed(examples.scaled).astype(np.uint16))
        counts = [missing.sum(0), *((hashes >> bit & 1).sum(0) for bit in range(survey.HASH_BITS))]
        vectors = {shape.tally.name: shape.tally.encode(np.concatenate([[len(examples)], classes, *counts]))}
        if shape.texts:
            vectors[survey.CENSUS] = np.concatenate(list(map(_census, examples.cells.categories.T, self.names)))
        return vectors

    def _sums(self, fit: Regression) -> Floats:
        weights, counts = coefficients_in(fit.arrays), np.array(fit.terms.classes)
        loss, slope, curvature = 0.0, np.zeros_like(weights), np.zeros((*weights.shape, *weights.shape))
        for where, design in fit.designs(self.examples.cells):
            targets, outputs = self.examples.targets[where], design @ weights.T
            if not len(counts):
                errors = outputs - standardised(targets, fit.arrays[MEANS][-1:], fit.arrays[SPREADS][-1:])[:, None]
                loss, slope = loss + float(np.square(errors).sum()) / 2, slope + errors.T @ design
                curvature[0, :, 0] += design.T @ design
                continue
            truth, logs = targets.astype(int), log_softmax(np.column_stack([np.zeros(len(design)), outputs]), axis=1)
            shares = (counts.mean() / counts)[truth] if self.charter.balanced else np.ones(len(truth))
            chances = np.exp(logs[:, 1:])
            loss -= float(shares @ logs[np.arange(len(truth)), truth])
            slope += ((chances - (truth[:, None] == np.arange(1, len(counts)))) * shares[:, None]).T @ design
            for one, other in combinations_with_replacement(range(len(weights)), 2):
                bends = shares * chances[:, one] * ((one == other) - chances[:, other])
                curvature[one, :, other] += (design * bends[:, None]).T @ design
        upper = curvature.reshape(weights.size, -1)[np.triu_indices(weights.size)]
        return np.concatenate([[loss], slope.ravel(), upper])


def _mixed(values: NDArray[Any]) -> NDArray[np.uint64]:
    """A quick hash of each value, which need not be secret."""
    words = (values + 0).view(np.uint64)  # -0.0 becomes 0.0
    for _ in range(2):
        words = (words ^ words >> np.uint64(32)) * _GOLDEN
    return np.asarray(words ^ words >> np.uint64(32))


def _census(column: NDArray[np.uint64], names: Mapping[bytes, str]) -> Integers:
    codes, counts = np.unique(column, return_counts=True)
    common = [place for place in np.argsort(-counts, kind="stable") if counts[place] >= _FEWEST_LISTED]
    listed = {int(codes[place]).to_bytes(CODE_BYTES): int(counts[place]) for place in common[:MOST_CATEGORIES]}
    return encode_census({Category(code, names[code]): count for code, count in listed.items()})
