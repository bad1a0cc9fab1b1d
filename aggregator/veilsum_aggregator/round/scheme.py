"""A charter, as a round needs it."""

from dataclasses import dataclass

from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.model.interfaces import Job, Rule, Veil
from veilsum_aggregator.model.plan import Plan

MIN_SCORED_LENGTH = 1024  # two numbers a round would soon say much about a shorter vector


@dataclass(frozen=True)
class Scheme:
    job: Job
    rule: Rule
    veil: Veil
    keyring: Keyring
    validator_percent: int  # of each round's budget

    def opens_scores(self, plan: Plan) -> bool:
        return self.rule.needs_scores and plan.scoring is not None and plan.scoring.part.length >= MIN_SCORED_LENGTH
