"""What the jobs on tables share: each round sums some real numbers over all rows, exactly or with each peer's noise."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from veilsum_aggregator.encoding.coarse import Coarse
from veilsum_aggregator.encoding.wide import Floats, Wide
from veilsum_aggregator.jobs.survey import text_in
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import Arrays, State

KIND, EPSILON = "kind", "epsilon"  # arrays: the job's name as JSON, and any privacy budget
# Under privacy: a range ends this many spreads from its middle, and no row's loss counts as steeper than this.
FARTHEST = STEEPEST = 2.0
NOISE = Wide("noise", 1, 6, 3)  # the square of each peer's, since it may have a stricter budget


def kind_of(arrays: Arrays) -> str:
    return text_in(arrays[KIND]).decode(errors="replace").strip('"') if KIND in arrays else ""


def spreads_of(sums: Sequence[Wide | Coarse], noise: float) -> dict[str, float]:
    """The standard deviation on each one's values. They share a round's budget equally."""
    return {own.name: noise * own.reach * math.sqrt(len(sums)) if noise else 0.0 for own in sums}


@dataclass(frozen=True, kw_only=True)
class SummingJob(ABC):
    noise: float = 0  # that each peer adds, in units of what one row can change

    @abstractmethod
    def sums(self, state: State) -> Sequence[Wide | Coarse]:
        """None once it is finished."""

    @abstractmethod
    def after(self, state: State, totals: Mapping[str, Floats], noise: Mapping[str, float]) -> Arrays:
        """`noise` is the standard deviation on each total. A cheat's totals must give a state with no NaN."""

    def obstacle(self, state: State) -> str | None:
        """Why no more sums are opened and there is no result, with the remedy."""
        return None

    def prepares(self, state: State) -> bool:
        return False

    def plan(self, state: State) -> Plan | None:
        if self.obstacle(state) or not (sums := self.sums(state)):
            return None
        parts = tuple(own.part for own in [*sums, *[NOISE] * bool(self.noise)])
        return Plan(parts, preparatory=self.prepares(state))

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        sums = self.sums(state)
        noise = max(math.sqrt(abs(NOISE.decode(total[NOISE.name])[0])), self.noise) if self.noise else 0
        with np.errstate(all="ignore"):
            arrays = self.after(state, {own.name: own.decode(total[own.name]) for own in sums}, spreads_of(sums, noise))
        return State(arrays, {**state.facts, "steps": state.facts["steps"] + (not plan.preparatory)})
