"""What the round of a query or of a vertical federation signs and pays. Seats and the audit both work that out here."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from veilsum_aggregator.model import events
from veilsum_aggregator.model.events import NOBODY, Outcome
from veilsum_aggregator.model.messages import Message, Topic
from veilsum_aggregator.model.state import FULL
from veilsum_aggregator.model.wire import digest
from veilsum_aggregator.round.bureau import Bureau, Query
from veilsum_aggregator.round.exchange import Exchange
from veilsum_aggregator.round.ledger import Round
from veilsum_aggregator.round.statements import statement_inputs

Standing: TypeAlias = Literal["queued", "open", "answered", "lapsed", "refused"]


@dataclass(frozen=True)
class Tariff:
    """The part of the charter that the contract's terms do not show."""

    daily_queries: int  # of one member, in any 24 hours
    validator_percent: int

    def standing(self, query: Query) -> Standing:
        return "refused" if query.nth_today > self.daily_queries else query.state


def signers_in(round_: Round, topic: Topic, inputs: bytes, body: bytes) -> dict[str, tuple[Message, int]]:
    """In order, with the time. Signatures on the set count only until it is fixed, since pay depends on them."""
    signed = {}
    for entry in round_.entries:
        if topic == Topic.SET and isinstance(entry.event, events.SetFixed):
            break
        if isinstance(posted := entry.event, events.Posted):
            message = posted.message
            if (message.topic, message.inputs, message.body) == (topic, inputs, body):
                signed[posted.sender] = message, entry.at
    return signed


@dataclass(frozen=True)
class Reckoning(ABC):
    """What the seats sign in a round that opens no sum."""

    round: Round

    @property
    @abstractmethod
    def set_hash(self) -> bytes: ...

    @property
    def set_inputs(self) -> bytes:
        return statement_inputs(self.round.inputs, Topic.SET, self.set_hash)

    @property
    def is_fixed(self) -> bool:
        return any(
            isinstance(e.event, events.SetFixed) and e.event.set_hash == self.set_hash for e in self.round.entries
        )

    def outcome(self, quorum: int) -> Outcome:
        """Once the set is fixed. There is no shared model, so the first state stays."""
        amounts_wei = +self._amounts_wei(quorum)
        payees = tuple(sorted(amounts_wei))
        paid = payees, tuple(amounts_wei[payee] for payee in payees)
        return Outcome(self.round.model_hash, self.round.checkpoint, *paid, cuts=(), last=self._is_last)

    @property
    def _is_last(self) -> bool:
        return False

    @abstractmethod
    def _amounts_wei(self, quorum: int) -> Counter[str]: ...

    def _pay_of_seats(self, seats_wei: int, quorum: int) -> Counter[str]:
        seats = [seat for seat in self.round.seats if seat != NOBODY]
        signers = signers_in(self.round, Topic.SET, self.set_inputs, self.set_hash).keys() & seats
        # Fewer signatures on record than fixing takes show that a relay kept them back.
        return Counter(dict.fromkeys(signers if len(signers) >= quorum else seats, seats_wei // len(self.round.seats)))


@dataclass(frozen=True)
class Bill(Reckoning):
    query: Query | None  # None in a round that only clears the contract's count of stalls
    tariff: Tariff

    @classmethod
    def of(cls, round_: Round, bureau: Bureau, tariff: Tariff) -> "Bill | None":
        """None until there is something to settle. It never changes afterwards."""
        query = bureau.matters.get(round_.number)
        if round_.number not in bureau.matters or (query and tariff.standing(query) == "open"):
            return None
        return cls(round_, query, tariff)

    @property
    def set_hash(self) -> bytes:
        about = (self.query.number, self.query.enquiry, self.tariff.standing(self.query)) if self.query else ()
        return digest("bill", self.round.inputs, about)

    def _amounts_wei(self, quorum: int) -> Counter[str]:
        """A lapsed query is paid back. One over the limit is not, or it could hold up the queue for nothing."""
        query, budget_wei = self.query, self.round.budget_wei
        if query is None:
            return Counter()
        if (standing := self.tariff.standing(query)) == "lapsed":
            return Counter({query.asker: budget_wei})
        seats_wei = budget_wei * self.tariff.validator_percent // 100
        paid = self._pay_of_seats(seats_wei, quorum)
        if standing == "answered":
            paid.update(dict.fromkeys(query.answerers, (budget_wei - seats_wei) // len(query.answerers)))
        return paid


@dataclass(frozen=True)
class Dividend(Reckoning):
    """Of an exchange that is complete. What the parties' worths leave stays in the pool."""

    exchange: Exchange
    validator_percent: int

    @property
    def set_hash(self) -> bytes:
        last = self.exchange.commitments[Topic.UPDATE]
        return digest("dividend", self.round.inputs, [last[party] for party in self.exchange.parties])

    @property
    def _is_last(self) -> bool:
        return True

    def _amounts_wei(self, quorum: int) -> Counter[str]:
        paid = self._pay_of_seats(self.round.budget_wei * self.validator_percent // 100, quorum)
        paid.update(pay_by_worth(self.round.budget_wei, self.validator_percent, self.exchange.worths))
        return paid


def pay_by_worth(budget_wei: int, validator_percent: int, worths: Mapping[str, int]) -> dict[str, int]:
    parties_wei = budget_wei - budget_wei * validator_percent // 100
    return {party: parties_wei * worth // FULL for party, worth in worths.items()}
