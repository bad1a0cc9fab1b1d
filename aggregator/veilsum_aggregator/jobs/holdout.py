"""A holdout by date: a last round sums how the finished model does on each peer's later rows."""

from dataclasses import dataclass

import msgspec
import numpy as np

from veilsum_aggregator.encoding.scorecard import Scorecard
from veilsum_aggregator.encoding.wide import Wide
from veilsum_aggregator.jobs.evaluation import EVALUATION, Evaluation
from veilsum_aggregator.jobs.summing import SummingJob
from veilsum_aggregator.jobs.survey import FEWEST_ROWS, as_text, shape_of
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import State


def card_of(state: State) -> Scorecard:
    return Scorecard(classes := shape_of(state).classes, not classes)


def tallies_of(card: Scorecard) -> list[Wide]:
    """Wider than the card's own parts, which hold few rows."""
    return [Wide(part.name, part.length, 4) for part in card.parts(by_class=True)]


@dataclass(frozen=True)
class HoldoutJob:
    then: SummingJob
    rounds: int  # after which it measures even a model that has not converged

    def is_due(self, state: State) -> bool:
        steps: int = state.facts["steps"]
        return steps >= self.rounds or (steps > 0 and not self.then.plan(state))

    def plan(self, state: State) -> Plan | None:
        if not self.is_due(state):
            return self.then.plan(state)
        parts = tuple(tally.part for tally in tallies_of(card_of(state)))
        return None if EVALUATION in state.facts else Plan(parts, preparatory=True)

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        if not self.is_due(state):
            return self.then.advance(state, plan, total)
        card = card_of(state)
        counts = {tally.name: tally.decode(total[tally.name]).astype(np.int64) for tally in tallies_of(card)}
        rows, metrics = card.read(counts)  # those of a few rows would show their targets
        evaluation = msgspec.to_builtins(
            Evaluation(state.facts["steps"], rows, metrics if rows >= FEWEST_ROWS else {}, True)
        )
        return State({**state.arrays, EVALUATION: as_text(evaluation)}, {**state.facts, EVALUATION: evaluation})
