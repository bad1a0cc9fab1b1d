"""Two preparatory rounds that agree a table's terms, and then their scaling.

A job's sums hold the total of all rows that have a term, so a term that few rows have would show them, and is
left out before any value is summed. The first round's trainers are those of all later ones (promise 5).
"""

from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.encoding.census import MOST_CATEGORIES, NARROW, WIDE, Census
from veilsum_aggregator.encoding.wide import Floats, Wide
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS, as_scaled, moments_part, needs_scaling, scaled_by
from veilsum_aggregator.model.interfaces import Job
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import Arrays, State
from veilsum_aggregator.model.wire import MalformedError

FEWEST_ROWS = 10  # that have a term
MOST_NUMBERS, MOST_TEXTS = 300, 40  # columns. With more, the masks could not hide the survey.
HASH_BITS = 16  # of each number. Where nearly all rows have one value, nearly all agree on every bit.
CENSUS, TERMS, CLASS_WEIGHTS = "census", "terms", "class_weights"


class Shape(msgspec.Struct, frozen=True):
    """Of a table: its columns of each kind, and the target's classes. With no target, all rows are of one."""

    numbers: int
    texts: int
    classes: int
    is_wide: bool = False  # a regression has no room for many categories

    @property
    def census(self) -> Census:
        return WIDE if self.is_wide else NARROW

    @property
    def scaled(self) -> int:
        """The columns of numbers, and last a target that is one."""
        return self.numbers + (not self.classes)

    @property
    def tally(self) -> Wide:
        """The rows, those of each class, and for each scaled column those that are missing and that have each bit."""
        return Wide("tally", 1 + self.classes + (1 + HASH_BITS) * self.scaled, 3)


class Terms(msgspec.Struct, frozen=True):
    """After the intercept, in this order. Columns are known by their places."""

    rows: int  # 0 where the charter declares the terms, and nothing is counted
    classes: tuple[int, ...]  # the rows of each
    numbers: tuple[int, ...]
    flags: tuple[int, ...]  # for a missing number
    levels: tuple[tuple[tuple[str, str], ...], ...]  # code and name. A column's first is its reference, and no term.
    merged: tuple[int, ...]  # for each column of text, the most rows that count as the reference without being it
    target_varies: bool = True

    @classmethod
    def of(cls, arrays: Arrays) -> "Terms":
        try:
            return msgspec.json.decode(text_in(arrays[TERMS]), type=cls)
        except (KeyError, msgspec.DecodeError, UnicodeDecodeError) as error:
            raise MalformedError(f"the model has no terms: {error}") from error

    @property
    def width(self) -> int:
        return 1 + len(self.numbers) + len(self.flags) + sum(len(levels[1:]) for levels in self.levels)


def as_text(value: object) -> NDArray[np.int64]:
    """JSON in an array, so that an export holds it."""
    return np.frombuffer(msgspec.json.encode(value), np.uint8).astype(np.int64)


def text_in(array: NDArray[Any]) -> bytes:
    return array.astype(np.uint8).tobytes()


def class_weights(arrays: Arrays, *, balanced: bool) -> Floats:
    """What a row of each class counts for."""
    counts = np.maximum(Terms.of(arrays).classes, 1)
    given = np.abs(arrays.get(CLASS_WEIGHTS, np.ones(len(counts))))
    return np.asarray(counts.sum() / (len(counts) * counts) if balanced else given)


def first_state(shape: Shape, described: Arrays, salt: bytes) -> State:
    """The secret salt keeps the columns' names from being guessed by the hash on chain."""
    scaling = np.zeros(shape.scaled)
    return State(
        {**described, MEANS: scaling, SPREADS: scaling}, {"shape": msgspec.to_builtins(shape), "salt": salt, "steps": 0}
    )


def shape_of(state: State) -> Shape:
    try:
        return msgspec.convert(state.facts.get("shape"), Shape)
    except msgspec.ValidationError as error:
        raise MalformedError(f"the state is not a table's: {error}") from error


def is_surveyed(state: State) -> bool:
    return TERMS in state.arrays


@dataclass(frozen=True)
class SurveyJob:
    then: Job
    fewest: int = FEWEST_ROWS

    def plan(self, state: State) -> Plan | None:
        if not is_surveyed(state):
            shape = shape_of(state)
            parts = shape.tally.part, shape.census.part(CENSUS, shape.texts)
            return Plan(tuple(part for part in parts if part.length), preparatory=True, fixed_cohort=True)
        if (plan := self.then.plan(state)) and needs_scaling(state):
            plan = Plan((moments_part(state),), preparatory=True)
        return plan and replace(plan, fixed_cohort=True)

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        if is_surveyed(state):
            return scaled_by(state, total) if needs_scaling(state) else self.then.advance(state, plan, total)
        after = State({**state.arrays, TERMS: as_text(_terms_of(shape_of(state), total, self.fewest))}, state.facts)
        return after if shape_of(state).scaled else as_scaled(after)


def _terms_of(shape: Shape, total: Vectors, fewest: int) -> Terms:
    tally = np.maximum(shape.tally.decode(total[shape.tally.name]), 0).astype(np.int64)
    rows, classes = int(tally[0]), tally[1 : 1 + shape.classes].tolist()
    missing, *bits = tally[1 + shape.classes :].reshape(1 + HASH_BITS, shape.scaled)
    present = rows - missing
    varies = np.minimum(bits, present - bits).max(axis=0) >= fewest
    levels, merged = [], []
    for counts in map(shape.census.decode, total[CENSUS].reshape(shape.texts, -1)) if shape.texts else ():
        commonest = sorted(counts, key=lambda c: (-counts[c], c))[:MOST_CATEGORIES]
        common = sorted((c for c in commonest if counts[c] >= fewest), key=lambda c: (c.name, c.code))
        reference = max(common, key=counts.__getitem__, default=None)
        levels.append(tuple((c.code.hex(), c.name) for c in sorted(common, key=lambda c: c != reference)))
        merged.append(max(rows - sum(counts[category] for category in common), 0))
    return Terms(
        rows,
        tuple(classes),
        tuple(np.flatnonzero(varies[: shape.numbers]).tolist()),
        tuple(np.flatnonzero(np.minimum(missing, present)[: shape.numbers] >= fewest).tolist()),
        tuple(levels),
        tuple(merged),
        bool(shape.classes or varies[-1]),
    )
