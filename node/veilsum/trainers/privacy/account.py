"""Where a peer's memory holds a budget of its own. Reading that takes no torch."""

from veilsum_aggregator.model.state import State

_OWN_EPSILON = "own_epsilon"


def own_epsilon(memory: State) -> float | None:
    """The stricter budget that the peer has chosen, if it has."""
    chosen: float | None = memory.facts.get(_OWN_EPSILON)
    return chosen


def held_to(epsilon: float, memory: State) -> State:
    return State(memory.arrays, {**memory.facts, _OWN_EPSILON: float(epsilon)})
