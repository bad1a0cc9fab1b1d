"""A trainer's side of SCAFFOLD and FedSVRG: what it adds to its gradients."""

import numpy as np
from numpy.typing import NDArray

from veilsum.charter.settings import Charter
from veilsum_aggregator.jobs.drift import SLOPE, control_change, shared_control
from veilsum_aggregator.jobs.servers import narrowed
from veilsum_aggregator.jobs.training import ROWS, WEIGHTS
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.roll import Attendance
from veilsum_aggregator.model.state import State

_CONTROL = "control."  # arrays of the memory, each times the rows


def correction_for(charter: Charter, state: State, memory: State, rows: int) -> NDArray[np.floating] | None:
    if charter.algorithm == "fedsvrg":
        return -state.arrays[SLOPE] if SLOPE in state.arrays else None
    correction = _own_control(memory) / rows - shared_control(state) if charter.algorithm == "scaffold" else 0
    return correction if isinstance(correction, np.ndarray) else None


def with_control(memory: State, state: State, plan: Plan, vectors: Vectors) -> State:
    """The new control variate counts only once the roll shows that this update was summed."""
    if not {WEIGHTS, ROWS} <= vectors.keys():
        return memory
    change = control_change(state, plan, vectors)
    own = np.broadcast_to(_own_control(memory), change.shape)
    step = np.array([state.facts["steps"]], np.int64)
    return memory.holding(_CONTROL, {"old": narrowed(own), "new": narrowed(own + change), "step": step})


def _own_control(memory: State) -> NDArray[np.float64] | float:
    if not (kept := memory.under(_CONTROL)):
        return 0.0
    return kept["new" if Attendance.of(memory).summed == kept["step"][0] else "old"].astype(np.float64)
