"""From a round's transcript and sum to its next checkpoint, payouts and cuts.

Payouts and cuts rest only on what is on chain. Whether a sum share can be fetched may differ from
one validator to the next, and their votes must not.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from veilsum_aggregator.model.events import Outcome
from veilsum_aggregator.model.messages import BlobRef, Topic
from veilsum_aggregator.model.plan import Vectors
from veilsum_aggregator.model.roll import COHORT, called
from veilsum_aggregator.model.state import FULL, Checkpoint, State
from veilsum_aggregator.model.wire import encode
from veilsum_aggregator.round.openings import OVER_BOUND
from veilsum_aggregator.round.selection import reputations_after
from veilsum_aggregator.round.transcript import Transcript

MIN_SEATS_TO_CUT = 5


@dataclass(frozen=True)
class Payouts:
    training_wei: Mapping[str, int]
    validating_wei: Mapping[str, int]
    faults: Mapping[str, str]  # what each lost stake for


@dataclass(frozen=True)
class Settlement:
    after: Checkpoint
    payouts: Payouts
    last: bool

    def outcome(self, checkpoint: BlobRef) -> Outcome:
        amounts_wei = Counter(self.payouts.training_wei) + Counter(self.payouts.validating_wei)
        payees = tuple(sorted(amounts_wei))
        cuts = tuple(sorted(self.payouts.faults))
        return Outcome(
            self.after.state.hash, encode(checkpoint), payees, tuple(amounts_wei[p] for p in payees), cuts, self.last
        )


def settle(transcript: Transcript, total: Vectors) -> Settlement:
    assert transcript.selection is not None
    job = transcript.scheme.job
    state = job.advance(transcript.before.state, transcript.plan, total)
    if transcript.vetoed and transcript.scheme.veto:
        state = transcript.scheme.veto.undo(transcript.before.state)
    if transcript.scheme.keeps_roll and not transcript.plan.preparatory:
        numbers, summed = transcript.round.trainers, () if transcript.vetoed else transcript.selection.chosen
        heard = [numbers[sender] for sender in transcript.submissions]
        state = called(transcript.before.state, state, heard, [numbers[sender] for sender in summed], len(numbers))
    if transcript.plan.fixed_cohort:
        cohort = [transcript.round.trainers[sender] for sender in transcript.selection.chosen]
        state = State(state.arrays, {**state.facts, COHORT: cohort})
    reputations = transcript.before.reputations
    if transcript.scheme.pays_by_contribution and transcript.survey:
        judged = [*transcript.passed, *(sender for sender, why in transcript.dropped.items() if why == OVER_BOUND)]
        reputations = reputations_after(reputations, judged, transcript.selection.worth)
    after = Checkpoint(state, transcript.selection.standings, reputations)
    return Settlement(after, payouts(transcript), transcript.ends_lineage or job.plan(state) is None)


def payouts(transcript: Transcript) -> Payouts:
    """Pay for kept updates, and for each seat that did its work. What is not paid stays in the pool."""
    assert transcript.selection is not None
    round_, seats = transcript.round, transcript.round.seats
    faults = _faults(transcript) if len(seats) >= MIN_SEATS_TO_CUT else {}
    validators_wei = round_.budget_wei * transcript.scheme.validator_percent // 100

    signers = transcript.signers(Topic.SET, transcript.expected[Topic.SET], seats)
    checkers = [seats[seat] for seat, shares in transcript.openings.bound_shares.items() if any(shares)]
    # A set that was fixed with fewer signatures on record than it takes shows that a relay kept them back.
    withheld = len(transcript.said[Topic.SET]) < transcript.scheme.veil.quorum
    validators = [address for address in checkers if (withheld or address in signers) and address not in faults]
    worth = {} if transcript.plan.preparatory else transcript.selection.worth
    return Payouts(
        training_pay(round_.budget_wei - validators_wei, worth, transcript.scheme.pays_by_contribution),
        dict.fromkeys(validators, validators_wei // len(seats)),
        faults,
    )


def training_pay(budget_wei: int, worth: Mapping[str, int], by_contribution: bool) -> dict[str, int]:
    """An equal share of the budget is the most that any one identity gets."""
    return {
        address: budget_wei * (thousandths if by_contribution else FULL) // (FULL * len(worth))
        for address, thousandths in worth.items()
    }


def _faults(transcript: Transcript) -> dict[str, str]:
    """Only what a quorum's shares prove. Silence proves nothing, and costs no stake."""
    faults = {sender: "an update over the bound" for sender, why in transcript.dropped.items() if why == OVER_BOUND}
    liars = sorted(transcript.openings.liars(transcript.survey))
    return faults | {transcript.round.seats[seat]: "a false share" for seat in liars}
