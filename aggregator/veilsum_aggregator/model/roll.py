"""What became of each trainer's updates. Where a method needs to know, the state records it."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from veilsum_aggregator.model.state import State

ROLL = ".roll"  # an array of the state, with a row for each member
TRAINERS = "trainers"  # a fact of the state: how many there were
COHORT = "cohort"  # a fact of the state: the numbers of the members that every sum must cover
_ATTENDANCE = "attendance"  # a fact of a trainer's memory
_NEVER = -1


class Attendance(NamedTuple):
    """The last steps from which a trainer's update came in time for a finalised round, and was summed."""

    heard: int = _NEVER
    summed: int = _NEVER

    @classmethod
    def of(cls, memory: State) -> "Attendance":
        return cls(*memory.facts.get(_ATTENDANCE, ()))


def called(before: State, after: State, heard: Collection[int], summed: Collection[int], trainers: int) -> State:
    """By the members' numbers."""
    old = before.arrays.get(ROLL, np.empty((0, 2), np.int64))
    roll = np.full((max(len(old), max(heard) + 1), 2), _NEVER, np.int64)
    roll[: len(old)] = old
    roll[list(heard), 0] = roll[list(summed), 1] = before.facts["steps"]
    return State({**after.arrays, ROLL: roll}, {**after.facts, TRAINERS: trainers})


def with_attendance(memory: State, state: State, member: int) -> State:
    if ROLL not in state.arrays and _ATTENDANCE not in memory.facts:
        return memory
    roll = state.arrays.get(ROLL, ())
    return State(memory.arrays, {**memory.facts, _ATTENDANCE: roll[member].tolist() if member < len(roll) else []})
