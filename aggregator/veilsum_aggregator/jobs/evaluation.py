"""`evaluate` and `patience`: each update brings totals of how the round's starting model does on held-out rows.

A closing round measures the last model. Only that one counts by class: the rows do not change, so two such sums over
different peers would show one peer's classes.
"""

from dataclasses import dataclass, replace

import msgspec

from veilsum_aggregator.encoding.scorecard import Scorecard
from veilsum_aggregator.jobs.training import TrainingFacts, shared_tensors
from veilsum_aggregator.model.interfaces import Job
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError

_SCORECARD, _EVALUATION, _CLOSING, _STOPPED, _BEST = "scorecard", "evaluation", "closing", "stopped", "best"  # facts
_BEST_ARRAYS = ".best."


class Evaluation(msgspec.Struct, frozen=True):
    round: int  # whose model it is of; 0 for the first
    rows: int
    metrics: dict[str, float]
    final: bool = False

    @classmethod
    def of(cls, state: State) -> "Evaluation | None":
        return msgspec.convert(state.facts[_EVALUATION], cls) if _EVALUATION in state.facts else None

    def __str__(self) -> str:
        metrics = "  ".join(f"{name} {value:#.4g}" for name, value in self.metrics.items()) or "no results"
        return f"The model of round {self.round}, on the peers' {self.rows:,} held-out rows: {metrics}"

    @property
    def merit(self) -> tuple[float, float]:
        """Accuracy first, since a peer can bend it only by its own rows."""
        return self.metrics.get("accuracy", 0.0), -self.metrics["loss"]


def with_scorecard(origin: State, scorecard: Scorecard) -> State:
    return State(origin.arrays, {**origin.facts, _SCORECARD: msgspec.to_builtins(scorecard)})


def scorecard_of(state: State) -> Scorecard:
    try:
        return msgspec.convert(state.facts.get(_SCORECARD), Scorecard)
    except msgspec.ValidationError as error:
        raise MalformedError(f"the model does not say what is to be measured: {error}") from error


def for_last_round(state: State) -> State:
    return State(state.arrays, {**state.facts, _CLOSING: True}) if _SCORECARD in state.facts else state


def is_closing(state: State) -> bool:
    return bool(state.facts.get(_CLOSING))


@dataclass(frozen=True)
class EvaluatedJob:
    job: Job
    patience: int  # rounds with no better model, after which it stops at the best; 0 for never

    def plan(self, state: State) -> Plan | None:
        if is_closing(state):
            return Plan(scorecard_of(state).parts(by_class=True), preparatory=True)
        if _STOPPED in state.facts:
            return None
        plan = self.job.plan(state)
        if plan is None or plan.preparatory:
            return plan
        return replace(plan, parts=(*plan.parts, *scorecard_of(state).parts(by_class=False)))

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        if plan.preparatory and not is_closing(state):
            return self.job.advance(state, plan, total)
        steps = state.facts.get(_STOPPED, TrainingFacts.of(state).steps)
        evaluation = Evaluation(steps, *scorecard_of(state).read(total), final=is_closing(state))
        after = state if evaluation.final else self.job.advance(state, plan, total)
        after = State(after.arrays, {**after.facts, _EVALUATION: msgspec.to_builtins(evaluation), _CLOSING: False})
        is_watched = self.patience and evaluation.rows and not evaluation.final
        return self._watched(state, after, evaluation) if is_watched else after

    def _watched(self, state: State, after: State, evaluation: Evaluation) -> State:
        best = msgspec.convert(state.facts[_BEST], Evaluation) if _BEST in state.facts else None
        if best is None or evaluation.merit > best.merit:
            return State(after.arrays, {**after.facts, _BEST: after.facts[_EVALUATION]}).holding(
                _BEST_ARRAYS, shared_tensors(state)
            )
        if evaluation.round - best.round < self.patience:
            return after
        return State(
            {**after.arrays, **state.under(_BEST_ARRAYS)}, {**after.facts, _STOPPED: best.round, _CLOSING: True}
        )
