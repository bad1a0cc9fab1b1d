"""`staleness`: a change that missed its round is kept, and masked afresh for a later one."""

import math

import numpy as np

from veilsum_aggregator.jobs.servers import narrowed
from veilsum_aggregator.model.roll import Attendance
from veilsum_aggregator.model.state import Arrays, State

_CHANGES, _STEPS = "late.", "late_steps"  # arrays of the memory. The steps are those of its training and last sending.


def kept_for_later(memory: State, changes: Arrays, steps: int) -> State:
    memory = State({**memory.arrays, _STEPS: np.array([steps, steps], np.int64)}, memory.facts)
    return memory.holding(_CHANGES, {name: narrowed(change) for name, change in changes.items()})


def overdue(memory: State, steps: int, staleness: int, rows: int) -> tuple[Arrays, int, State] | None:
    """The changes, the rows that they still count for, and the memory. One that was heard is never sent again."""
    if _STEPS not in memory.arrays:
        return None
    trained = int(memory.arrays[_STEPS][0])
    if Attendance.of(memory).heard >= trained or not 0 <= steps - trained <= staleness:
        return None
    changes = {name: change.astype(np.float64) for name, change in memory.under(_CHANGES).items()}
    memory = State({**memory.arrays, _STEPS: np.array([trained, steps], np.int64)}, memory.facts)
    return changes, math.ceil(rows / math.sqrt(1 + steps - trained)), memory


def age_of_update(memory: State) -> int:
    """Of the last one that was sent, in rounds."""
    return int(np.diff(memory.arrays[_STEPS])[0]) if _STEPS in memory.arrays else 0
