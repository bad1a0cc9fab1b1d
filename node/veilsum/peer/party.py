"""A peer's part in a vertical federation: it commits to what its desk has done, and as a seat it settles the pay."""

from collections.abc import Iterator
from functools import partial

from veilsum.peer import work
from veilsum.peer.actions import Action, Fetch
from veilsum.peer.speaking import Speaker
from veilsum_aggregator.model.events import Step
from veilsum_aggregator.model.messages import Topic, VoidReason
from veilsum_aggregator.round.billing import Dividend, signers_in
from veilsum_aggregator.round.exchange import Exchange
from veilsum_aggregator.round.ledger import Round
from veilsum_aggregator.round.statements import statement_inputs

_RETRY_S = 2


class Party(Speaker):
    """One look at the round."""

    def actions(self, exchange: Exchange) -> Iterator[Action]:
        desk, address = self.peer.desk, self.peer.address
        # Every member keeps every index, so that it can audit when the others have gone.
        lacking, missing = [index for index in exchange.indexes if index not in self.view.fetched], self.view.missing
        if not exchange.halt:
            yield from (Fetch(index, missing[index] + _RETRY_S if index in missing else 0) for index in lacking)
        if exchange.is_open:
            # Keys and signatures are bound to the round's start, so letters must not outlive it.
            if desk and address in exchange.parties and self.view.is_final(self.round.began_in_block):
                desk.open()
                stage = Topic.ALIGNED if self._owes(Topic.ALIGNED) else Topic.UPDATE
                yield from self._say(stage, exchange.inputs, lambda blobs: desk.commitment(stage, exchange))
        elif address in self.view.ledger.seats and self.view.is_final(exchange.changed_in_block):
            if exchange.is_complete and not lacking:
                dividend = Dividend(self.round, exchange, self.peer.validator_percent)
                yield from self._settle(dividend, exchange.fixed_in_block)
            elif exchange.halt and self.view.ledger.step < Step.SUM:
                yield from self._abandon()

    def _abandon(self) -> Iterator[Action]:
        """That ends the federation, which allows no stall."""
        inputs, reason = abandoning(self.round)
        yield from self._say(Topic.ABANDON, inputs, partial(work.endorse, reason))
        signers = signers_in(self.round, Topic.ABANDON, inputs, reason)
        yield from self._hand_in(signers, Topic.ABANDON, "abandon", inputs, reason[0])


def abandoning(round_: Round) -> tuple[bytes, bytes]:
    """The inputs and the body that a seat signs once the exchange has halted."""
    reason = bytes([VoidReason.HALTED])
    return statement_inputs(round_.inputs, Topic.ABANDON, reason), reason
