"""The workload of a federation whose record holds no model: one for queries, or a vertical one."""

from collections.abc import Sequence

from veilsum.simulation.recipe import Recipe
from veilsum_aggregator.model.interfaces import Trainer
from veilsum_aggregator.model.state import State


class Modelless:
    trainers: Sequence[Trainer] = ()

    def __init__(self, recipe: Recipe, state: State) -> None:
        self.recipe, self._state = recipe, state

    def first_state(self) -> State:
        return self._state

    def metrics(self, state: State) -> dict[str, float]:
        return {}

    def clipped(self, state: State) -> int:
        return 0
