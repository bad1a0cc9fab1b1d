"""A charter, as a round needs it."""

from dataclasses import dataclass

from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.jobs.veto import VetoJob
from veilsum_aggregator.model.interfaces import Job, Rule, Veil
from veilsum_aggregator.model.plan import Plan
from veilsum_aggregator.rules.loss import Appraiser


@dataclass(frozen=True)
class Scheme:
    job: Job
    rule: Rule | None  # with none, the bound check stands alone
    veil: Veil
    keyring: Keyring
    validator_percent: int  # of each round's budget
    pays_by_contribution: bool
    appraiser: Appraiser | None = None  # with one, the seats are polled on the updates before the rule chooses
    veto: VetoJob | None = None  # with one, they are polled on each new model
    signs_verdicts: bool = False  # the rule is a user's code, which may not give every seat the same
    accounted: bool = False  # each update brings its sender's privacy account
    keeps_roll: bool = False  # the state says whose updates were heard and summed
    group: int = 1  # so many trainers are drawn and summed together, or not at all

    def min_updates(self, plan: Plan) -> int:
        return max(self.veil.min_updates, plan.noise.givers if plan.noise else 0)

    def opens_scores(self, plan: Plan) -> bool:
        return self.rule is not None and plan.scoring is not None and plan.scoring.is_long_enough
