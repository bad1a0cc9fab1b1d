"""`evaluate` and `patience`: each update brings totals of how the round's starting model does on held-out rows.

A closing round measures the last model. Only a federation's first counts by class: the rows do not change, so two such
sums over different peers would show one peer's classes. Any peer can bend the totals, so stopping goes by a vote.
"""

from dataclasses import dataclass, replace

import msgspec

from veilsum_aggregator.encoding.scorecard import Scorecard
from veilsum_aggregator.jobs.drift import is_local
from veilsum_aggregator.jobs.training import TrainingFacts, shared_tensors
from veilsum_aggregator.model.interfaces import Job
from veilsum_aggregator.model.plan import Part, Plan, Vectors
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError

_SCORECARD, EVALUATION, _CLOSING, _STOPPED, _BEST = "scorecard", "evaluation", "closing", "stopped", "best"  # facts
_COUNTED = "counted"  # a fact: classes have been counted before
_BEST_ARRAYS = ".best."
VERDICT = Part("held_out.verdict", 2, bound=1, one_hot=True, tallied=True)  # better than the best so far, or not


class Evaluation(msgspec.Struct, frozen=True):
    round: int  # whose model it is of; 0 for the first
    rows: int
    metrics: dict[str, float]
    final: bool = False

    @classmethod
    def of(cls, state: State) -> "Evaluation | None":
        return msgspec.convert(state.facts[EVALUATION], cls) if EVALUATION in state.facts else None

    def __str__(self) -> str:
        metrics = "  ".join(f"{name} {value:#.4g}" for name, value in self.metrics.items()) or "no results"
        return f"The model of round {self.round}, on the peers' {self.rows:,} held-out rows: {metrics}"


def with_scorecard(origin: State, scorecard: Scorecard) -> State:
    return State(origin.arrays, {**origin.facts, _SCORECARD: msgspec.to_builtins(scorecard)})


def scorecard_of(state: State) -> Scorecard:
    try:
        return msgspec.convert(state.facts.get(_SCORECARD), Scorecard)
    except msgspec.ValidationError as error:
        raise MalformedError(f"the model does not say what is to be measured: {error}") from error


def briefed(state: State, *, is_last: bool, has_closed: bool = False) -> State:
    """With what only the chain knows: whether this round is the last, and whether an earlier one was."""
    news = {fact: True for fact, holds in ((_CLOSING, is_last), (_COUNTED, has_closed)) if holds}
    return State(state.arrays, {**state.facts, **news}) if news and _SCORECARD in state.facts else state


def best_model(state: State) -> State | None:
    return State({**state.arrays, **best}, state.facts) if (best := state.under(_BEST_ARRAYS)) else None


def is_closing(state: State) -> bool:
    return bool(state.facts.get(_CLOSING))


@dataclass(frozen=True)
class EvaluatedJob:
    job: Job
    patience: int  # rounds with no better model, after which it stops at the best; 0 for never

    def plan(self, state: State) -> Plan | None:
        if is_closing(state):
            return Plan(scorecard_of(state).parts(by_class=_COUNTED not in state.facts), preparatory=True)
        if _STOPPED in state.facts:
            return None
        plan = self.job.plan(state)
        if plan is None or plan.preparatory or is_local(state):  # FedSVRG's last round has measured that model
            return plan
        return replace(
            plan, parts=(*plan.parts, *scorecard_of(state).parts(by_class=False), *[VERDICT] * (_BEST in state.facts))
        )

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        if not any(part.tallied for part in plan.parts):
            return self.job.advance(state, plan, total)
        steps = state.facts.get(_STOPPED, TrainingFacts.of(state).steps)
        evaluation = Evaluation(steps, *scorecard_of(state).read(total), final=is_closing(state))
        after = state if evaluation.final else self.job.advance(state, plan, total)
        after = State(after.arrays, {**after.facts, EVALUATION: msgspec.to_builtins(evaluation), _CLOSING: False})
        return self._watched(state, after, steps, total) if self.patience and not evaluation.final else after

    def _watched(self, state: State, after: State, steps: int, total: Vectors) -> State:
        better, worse = total[VERDICT.name].tolist() if _BEST in state.facts else (0, 0)
        if better >= worse:
            return State(after.arrays, {**after.facts, _BEST: steps}).holding(_BEST_ARRAYS, shared_tensors(state))
        if steps - (best := state.facts[_BEST]) < self.patience:
            return after
        return State({**after.arrays, **state.under(_BEST_ARRAYS)}, {**after.facts, _STOPPED: best, _CLOSING: True})
