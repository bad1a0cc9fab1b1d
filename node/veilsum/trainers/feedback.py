"""Error feedback: what compression left out of a trainer's change stays in the trainer's own copy of the model.

The next round's training starts from the shared model plus that remainder, as in Xie et al., "CSER" (2020). Adding
it to a change trained from the shared model instead would take the same steps twice. Nothing that was sent is
carried, so it does not matter whether the update was kept, clipped or lost.
"""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.encoding.frames import Flat
from veilsum_aggregator.jobs.training import ROWS, WEIGHTS, TrainingFacts
from veilsum_aggregator.model.state import State

_CODES, _UNITS, _STEP = "unsent.codes", "unsent.units", "unsent.step"  # arrays of the memory
_GROUP = 256  # values that share a unit. Each takes a byte.
_KEPT = 0.9  # of a remainder, each round: it cannot pile up, and a peer that was seldom drawn starts afresh
_MOST_LIMITS = 4  # a remainder longer than this many updates at the bound comes from training that went wrong


def with_unsent(memory: State, unsent: NDArray[np.float32] | None, state: State, clip: float = 0) -> State:
    """`clip` is the bound on a change, in a job that has no gauges."""
    if unsent is None:
        return memory
    facts, groups = TrainingFacts.of(state), -(-len(unsent) // _GROUP)
    codes, units = np.zeros(groups * _GROUP, np.int8), np.zeros(groups, np.float32)
    length, others = (
        _narrow(unsent, codes, units),
        {k: v for k, v in memory.arrays.items() if not k.startswith("unsent.")},
    )
    rows, limit = (facts.gauges[ROWS].median, facts.gauges[WEIGHTS].limit) if facts.gauges else (1, clip)
    if not length * rows <= _MOST_LIMITS * limit:
        return State(others, memory.facts)
    return State(
        {**others, _CODES: codes.view("<i8"), _UNITS: units, _STEP: np.array([facts.steps], "<i8")}, memory.facts
    )


def resumed(state: State, memory: State) -> State:
    """The model from which this peer trains."""
    if _CODES not in memory.arrays:
        return state
    facts, arrays, start = TrainingFacts.of(state), dict(state.arrays), 0
    age = max(facts.steps - int(memory.arrays[_STEP][0]), 1)  # after a void round the state is the same
    codes, units = memory.arrays[_CODES].view(np.int8), memory.arrays[_UNITS] * np.float32(_KEPT**age)
    for tensor in facts.groups(arrays)[WEIGHTS]:
        shared = arrays[tensor.name]
        if start + shared.size > min(len(codes), _GROUP * len(units)):  # the compiled loop would read past them
            raise ValueError("the memory is of another model")
        arrays[tensor.name] = np.empty(shared.shape, shared.dtype)
        _widen(shared.ravel(), codes, units, start, arrays[tensor.name].ravel())
        start += shared.size
    return State(arrays, state.facts)


@numba.njit(nogil=True, cache=True, fastmath={"reassoc", "nsz"})  # type: ignore[untyped-decorator]
def _narrow(values: NDArray[np.float32], codes: NDArray[np.int8], units: NDArray[np.float32]) -> float:
    """Returns their length."""
    square = 0.0
    for group in range(len(units)):
        own, out = values[group * _GROUP : (group + 1) * _GROUP], codes[group * _GROUP :]
        # A float's bits, without its sign, are in the order of its size; and integers' maxima run side by side.
        bits, top, total = own.view(np.int32), np.int32(0), np.float32(0)
        for i in range(len(own)):
            top, total = max(top, np.int32(bits[i] & 0x7FFFFFFF)), total + own[i] * own[i]
        square += float(total)
        if total > 0:
            units[group] = np.int32(top).view(np.float32) / 127
            factor = np.float32(1) / units[group]
            for i in range(len(own)):
                out[i] = np.rint(own[i] * factor)
    return math.sqrt(square)


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _widen(shared: Flat, codes: NDArray[np.int8], units: NDArray[np.float32], start: int, own: Flat) -> None:
    done = 0
    while done < len(own):
        group, place = divmod(start + done, _GROUP)
        unit, old, new, steps = units[group], shared[done:], own[done : done + _GROUP - place], codes[start + done :]
        for i in range(len(new)):
            new[i] = old[i] + unit * steps[i]
        done += len(new)
