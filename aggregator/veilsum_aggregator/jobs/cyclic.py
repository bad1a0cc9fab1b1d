"""`algorithm = "cyclic"`: each trainer goes on from its predecessor's model, and masks only what it adds itself.

The sum is then the whole cycle's change. Where a trainer is missing the next one starts a new chain, and the chains
are averaged.
"""

from dataclasses import dataclass, replace

from veilsum_aggregator.jobs.training import TrainingFacts, TrainingJob, moved
from veilsum_aggregator.model.plan import Part, Plan, Vectors
from veilsum_aggregator.model.state import State

HEADS = Part("heads", 1, bound=1, one_hot=True)  # 1 from a trainer that began with the shared model
HANDED = "handed."  # begins the names of arrays that are put into a trainer's memory: the changes so far, by group


@dataclass(frozen=True)
class CyclicJob(TrainingJob):
    def plan(self, state: State) -> Plan:
        plan = super().plan(state)
        return plan if plan.preparatory else replace(plan, parts=(*plan.parts, HEADS), in_turn=True)

    def rows_in(self, state: State, plan: Plan, total: Vectors) -> float:
        return max(int(total[HEADS.name][0]), 1)


def as_handed(state: State, memory: State) -> State:
    """The model as a trainer's predecessors have left it."""
    if not (changes := memory.under(HANDED)):
        return state
    arrays, groups = dict(state.arrays), TrainingFacts.of(state).groups(state.arrays)
    for name, change in changes.items():
        arrays |= moved(arrays, groups[name], change, 1.0, 0.0)
    return State(arrays, state.facts)
