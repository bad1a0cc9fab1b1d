"""Saying things in a round: each once, from the journal, and handing a quorum's signatures to the contract."""

from collections.abc import Hashable, Iterator, Mapping
from functools import partial

from veilsum.peer import work
from veilsum.peer.actions import Action, Call, Compute, Draft, Journal, Peer, Send, View, Work
from veilsum_aggregator.model.events import NOBODY, Step
from veilsum_aggregator.model.messages import Message, Topic
from veilsum_aggregator.round.billing import Reckoning, signers_in
from veilsum_aggregator.round.ledger import Round

GRACES_PER_STEP = 50  # a seat waits this fraction of a step for a slower one, and as long for each seat before it


class Speaker:
    def __init__(self, peer: Peer, view: View, round_: Round, journal: Journal) -> None:
        self.peer, self.view, self.round, self.journal = peer, view, round_, journal

    def _owes(self, topic: Topic) -> bool:
        return (self.peer.address, topic) not in self.round.posted

    def _say(
        self, topic: Topic, inputs: bytes, job: Work, attempt: Hashable = None, not_before: int = 0
    ) -> Iterator[Action]:
        if not self._owes(topic):
            return
        said = self.journal.said(self.round.number).get(topic)
        if said is None:
            yield Compute(self.round.number, topic, inputs, job, attempt, not_before)
        elif said.inputs == inputs:
            yield Send(said)
        # Otherwise the chain has changed under a message that may be out, and we say no second one.

    def _settle(self, bill: Reckoning, fixed_in_block: int) -> Iterator[Action]:
        ledger, set_hash = self.view.ledger, bill.set_hash
        if self.peer.address not in ledger.seats:
            return
        if ledger.step < Step.SUM:
            yield from self._say(Topic.SET, inputs := bill.set_inputs, partial(work.endorse, set_hash))
            yield from self._hand_in(
                signers_in(bill.round, Topic.SET, inputs, set_hash), Topic.SET, "fix", inputs, set_hash
            )
        elif bill.is_fixed and self.view.is_final(fixed_in_block):
            vote = (outcome := bill.outcome(ledger.terms.quorum)).vote()
            yield from self._say(Topic.VOTE, set_hash, lambda blobs: Draft(vote, outcome=outcome))
            yield from self._hand_in(
                signers_in(bill.round, Topic.VOTE, set_hash, vote), Topic.VOTE, "finalize", outcome
            )

    def _hand_in(
        self, signed: Mapping[str, tuple[Message, int]], topic: Topic, function: str, *arguments: object
    ) -> Iterator[Call]:
        """Hand a quorum's signatures to the contract: at once if we were the last seat to sign, else in our turn."""
        ledger = self.view.ledger
        signers = {sender: said for sender, said in signed.items() if sender in ledger.seats}
        if len(signers) < ledger.terms.quorum or self.peer.address not in ledger.seats:
            return
        all_spoke = all(seat == NOBODY or (seat, topic) in self.round.posted for seat in ledger.seats)
        not_before = 0
        if not all_spoke or list(signers)[-1] != self.peer.address:
            _, quorum_at = list(signers.values())[ledger.terms.quorum - 1]
            turn_s = (1 + ledger.seats.index(self.peer.address)) * ledger.terms.step_s // GRACES_PER_STEP
            not_before = min(quorum_at + turn_s, ledger.due_at or ledger.deadline)
        signatures = [signers[sender][0].signature for sender in sorted(signers)[: ledger.terms.quorum]]
        yield Call(function, (*arguments, signatures), not_before)
