"""A preparatory round that agrees a table's terms: each column's scaling, and its categories.

A regression's sums hold the total of all rows that have a term, so a term that few rows have would show them, and is
left out. The trainers of this round are those of all later ones, since the rows do not change (promise 5).
"""

from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.encoding.census import census_part, decode_census
from veilsum_aggregator.encoding.wide import Wide
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS, moments_part, scaled_by
from veilsum_aggregator.model.interfaces import Job
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import Arrays, State
from veilsum_aggregator.model.wire import MalformedError

FEWEST_ROWS = 10  # that have a term
MOST_NUMBERS, MOST_TEXTS = 300, 40  # columns. With more, the masks could not hide the survey.
CENSUS, _TERMS = "census", "terms"


class Shape(msgspec.Struct, frozen=True):
    """Of a table: its columns of each kind, and the target's classes."""

    numbers: int
    texts: int
    classes: int

    @property
    def tally(self) -> Wide:
        """The rows, those of each class, and for each column of numbers those that are missing, 0 and 1."""
        return Wide("tally", 1 + self.classes + 3 * self.numbers, 3)


class Terms(msgspec.Struct, frozen=True):
    """After the intercept, in this order. Columns are known by their places."""

    rows: int
    classes: tuple[int, ...]  # the rows of each
    numbers: tuple[int, ...]
    flags: tuple[int, ...]  # for a missing number
    levels: tuple[tuple[tuple[str, str], ...], ...]  # code and name. A column's first is its reference, and no term.
    crowded: tuple[int, ...]  # columns of text with more categories than could be read

    @classmethod
    def of(cls, arrays: Arrays) -> "Terms":
        try:
            return msgspec.json.decode(text_in(arrays[_TERMS]), type=cls)
        except (KeyError, msgspec.DecodeError, UnicodeDecodeError) as error:
            raise MalformedError(f"the regression has no terms: {error}") from error

    @property
    def width(self) -> int:
        return 1 + len(self.numbers) + len(self.flags) + sum(len(levels[1:]) for levels in self.levels)


def as_text(value: object) -> NDArray[np.int64]:
    """JSON in an array, so that an export holds it."""
    return np.frombuffer(msgspec.json.encode(value), np.uint8).astype(np.int64)


def text_in(array: NDArray[Any]) -> bytes:
    return array.astype(np.uint8).tobytes()


def first_state(shape: Shape, described: Arrays, salt: bytes) -> State:
    """The secret salt keeps the columns' names from being guessed by the hash on chain."""
    scaling = np.zeros(shape.numbers + (not shape.classes))
    return State(
        {**described, MEANS: scaling, SPREADS: scaling}, {"shape": msgspec.to_builtins(shape), "salt": salt, "steps": 0}
    )


def shape_of(state: State) -> Shape:
    try:
        return msgspec.convert(state.facts.get("shape"), Shape)
    except msgspec.ValidationError as error:
        raise MalformedError(f"the state is not a table's: {error}") from error


def is_surveyed(state: State) -> bool:
    return _TERMS in state.arrays


@dataclass(frozen=True)
class SurveyJob:
    then: Job

    def plan(self, state: State) -> Plan | None:
        if is_surveyed(state):
            return (plan := self.then.plan(state)) and replace(plan, fixed_cohort=True)
        shape = shape_of(state)
        parts = shape.tally.part, moments_part(state), census_part(CENSUS, shape.texts)
        return Plan(tuple(part for part in parts if part.length), preparatory=True, fixed_cohort=True)

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        if is_surveyed(state):
            return self.then.advance(state, plan, total)
        shape, after = shape_of(state), scaled_by(state, total) if len(state.arrays[MEANS]) else state
        tally = np.maximum(shape.tally.decode(total[shape.tally.name]), 0).astype(np.int64)
        rows, classes = int(tally[0]), tally[1 : 1 + shape.classes].tolist()
        missing, zeros, ones = tally[1 + shape.classes :].reshape(3, -1)
        present = rows - missing
        unusual = np.where(zeros + ones == present, np.minimum(zeros, ones), present - zeros)
        varies = (unusual >= FEWEST_ROWS) & (after.arrays[SPREADS][: shape.numbers] > 0)
        censuses = [decode_census(own) for own in total[CENSUS].reshape(shape.texts, -1)] if shape.texts else []
        levels = []
        for counts, _ in censuses:
            common = sorted((c for c in counts if counts[c] >= FEWEST_ROWS), key=lambda c: (c.name, c.code))
            reference = max(common, key=counts.__getitem__, default=None)
            levels.append(tuple((c.code.hex(), c.name) for c in sorted(common, key=lambda c: c != reference)))
        terms = Terms(
            rows,
            tuple(classes),
            tuple(np.flatnonzero(varies).tolist()),
            tuple(np.flatnonzero(np.minimum(missing, present) >= FEWEST_ROWS).tolist()),
            tuple(levels),
            tuple(place for place, (_, is_whole) in enumerate(censuses) if not is_whole),
        )
        return State({**after.arrays, _TERMS: as_text(terms)}, after.facts)
