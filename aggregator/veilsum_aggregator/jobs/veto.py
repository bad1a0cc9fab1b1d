"""`veto`: validators try each new model on their held-out rows, and a majority of the seats can refuse it.

After Andreina et al., "BaFFLe" (2021). The state carries the latest accepted models, so that a validator which has
just been seated, or restarted, judges as well as any.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from veilsum_aggregator.jobs.training import TrainingFacts, shared_tensors
from veilsum_aggregator.model.interfaces import Assessment, Job, Judge
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import Arrays, State

KEPT_MODELS = 5
_ACCEPTED = ".accepted"  # begins the names of their arrays. No name in a state_dict begins with a dot.
_KEPT, _VETOES = "accepted", "vetoes"  # facts
_TOLERANCE = 2
_FEWEST_ERRORS, _ERROR_SLACK, _LOSS_SLACK = 3, 0.03, 0.1
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples, modulo 1, never repeat and keep well apart


@dataclass(frozen=True)
class VetoJob:
    job: Job

    def plan(self, state: State) -> Plan | None:
        return self.job.plan(state)

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        after = self.job.advance(state, plan, total)
        if plan.preparatory:
            return after
        models = [*(_accepted(state) or [shared_tensors(state)]), shared_tensors(after)][-KEPT_MODELS:]
        kept = {f"{_ACCEPTED}.{n}.{name}": array for n, model in enumerate(models) for name, array in model.items()}
        return State({**after.arrays, **kept}, {**after.facts, _KEPT: len(models)})

    def applies(self, state: State) -> bool:
        """Not to the first trained model, which has no earlier change to be compared with."""
        return _KEPT in state.facts

    def objects(self, judge: Judge, state: State, candidate: State) -> bool:
        """A seat's own opinion. It is posted, so it need not be the same on every CPU."""
        past = [judge.assess(State({**state.arrays, **model}, state.facts)) for model in _accepted(state)]
        last, new = past[-1], judge.assess(candidate)
        slack = _LOSS_SLACK * abs(last.loss) if last.errors is None else max(_FEWEST_ERRORS, _ERROR_SLACK * last.rows)
        usual = float(np.median([_harm(*pair) for pair in pairwise(past)]))
        return not math.isfinite(new.loss) or _harm(last, new) > _TOLERANCE * usual + slack

    def undo(self, state: State) -> State:
        """To a fresh point between the last two accepted models.

        Peers have trained from both. A second sum from either could be subtracted from the first (promise 5).
        """
        (*_, older, newer), facts = _accepted(state), TrainingFacts.of(state)
        vetoes, arrays = state.facts.get(_VETOES, 0) + 1, {**state.arrays, **newer}
        back = 0.25 + (vetoes * _GOLDEN) % 1 / 2
        for tensor in facts.groups(state.arrays)["weights"]:
            start, end = older[tensor.name].astype(np.float64), newer[tensor.name].astype(np.float64)
            arrays[tensor.name] = np.asarray(back * start + (1 - back) * end, newer[tensor.name].dtype)
        return State(arrays, {**state.facts, "steps": facts.steps + 1, _VETOES: vetoes})


def _accepted(state: State) -> list[Arrays]:
    """Oldest first."""
    names = list(shared_tensors(state))
    return [{name: state.arrays[f"{_ACCEPTED}.{n}.{name}"] for name in names} for n in range(state.facts.get(_KEPT, 0))]


def _harm(before: Assessment, after: Assessment) -> float:
    """The length of the rises in each class's errors or, without classes, the rise in the loss."""
    if before.errors is None or after.errors is None:
        return max(after.loss - before.loss, 0)
    return math.sqrt(sum(max(new - old, 0) ** 2 for old, new in zip(before.errors, after.errors, strict=True)) / 2)
