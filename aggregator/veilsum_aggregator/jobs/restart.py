"""Training again from an earlier model, once a member's data are withdrawn.

Two sums from one model, with those data and without, would differ by just them. So in a new lineage's first rounds
every trainer leaves out a secret share of its rows, and the difference holds those as well.
"""

import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.jobs.drift import CONTROLS
from veilsum_aggregator.model.interfaces import Entropy
from veilsum_aggregator.model.messages import ACCOUNT
from veilsum_aggregator.model.roll import ROLL
from veilsum_aggregator.model.state import State

LINEAGE = "lineage"  # a fact of the state and of a trainer's memory: how often the federation has gone back
_THIN_UNTIL, _SECRET = "thin_until", "thinning"
_THIN_ROUNDS, _SHARES = 2, (0.1, 0.9)


def in_lineage(state: State, lineage: int) -> State:
    """Trainers' memories start afresh, and so does what the state holds of them."""
    if state.facts.get(LINEAGE, 0) == lineage:
        return state
    arrays = {name: array for name, array in state.arrays.items() if name not in (CONTROLS, ROLL)}
    return State(arrays, {**state.facts, LINEAGE: lineage, _THIN_UNTIL: state.facts.get("steps", 0) + _THIN_ROUNDS})


def memory_for(state: State, memory: State, entropy: Entropy) -> State:
    """Its arrays were learnt from abandoned models. A private trainer's are paid for, and cannot be made again."""
    if memory.facts.get(LINEAGE, 0) == (lineage := state.facts.get(LINEAGE, 0)) or ACCOUNT in memory.facts:
        return memory
    return State({}, {**memory.facts, LINEAGE: lineage, _SECRET: entropy(32)})


def rows_used(count: int, state: State, memory: State) -> NDArray[np.int64] | None:
    """Their places, or None for all."""
    if state.facts.get("steps", 0) >= state.facts.get(_THIN_UNTIL, 0) or _SECRET not in memory.facts:
        return None
    rng = np.random.default_rng(int.from_bytes(memory.facts[_SECRET]))
    return np.sort(rng.permutation(count)[: max(round(rng.uniform(*_SHARES) * count), 2)])
