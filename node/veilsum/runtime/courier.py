"""A peer's half of batching: it offers each message to a relay, and says when the peer must post it after all.

A relay's word counts for nothing. A message has arrived when the chain shows it, and until then the peer keeps asking.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from veilsum.errors import ServiceError
from veilsum.runtime.offers import Answer, Offer, is_too_large, linger_s
from veilsum_aggregator.model.events import Entry, Posted, Step
from veilsum_aggregator.model.messages import Message, Topic
from veilsum_aggregator.round.ledger import Ledger, Round

_WAITS_PER_STEP = 10  # beyond its linger, a relay has this fraction of a step to get a message mined
_SHORTEST_WAIT_S = 3
_LONGEST_SHUNNED_ROUNDS = 64
_log = logging.getLogger(__name__)


class RelayLink(Protocol):
    """Links to the same relay are equal."""

    def offer(self, offer: Offer) -> Answer:
        """Raises ServiceError if no answer comes."""


Relays: TypeAlias = Callable[[Ledger], Sequence[RelayLink]]  # in an order that all peers share


@dataclass
class _Standing:
    failures: int = 0
    shunned_until_round: int = 0


class Courier:
    """For one peer."""

    def __init__(self, relays: Relays) -> None:
        self.due_at: int | None = None  # when the last `route` wants to be called again
        self._relays = relays
        self._standings: dict[RelayLink, _Standing] = {}
        self._round: Round | None = None
        self._handed: dict[int, tuple[RelayLink, int, Message]] = {}  # by topic: to whom, until when, and what
        self._kept: set[int] = set()  # the topics on which we post for ourselves
        self._has_waited = False

    def route(self, ledger: Ledger, offers: Sequence[Offer], now: int) -> Sequence[Message]:
        """Given all that the peer has yet to see on chain, returns what it must post now."""
        assert ledger.round is not None
        if ledger.round is not self._round:  # which is a new object after a reorganisation too
            self._review(ledger.round.number)
            self._round, self._handed, self._kept, self._has_waited = ledger.round, {}, set(), False
        self.due_at, messages = None, [offer.message for offer in offers]
        if all(self._can_wait(ledger, ledger.round, offer, now) for offer in offers):
            self.due_at = min(_last_moment(ledger), *(self._handed[message.topic][1] for message in messages))
            return []
        # All of them, since the transaction is paid for anyway.
        self._kept.update(message.topic for message in messages)
        return messages

    def _review(self, next_round: int) -> None:
        """A relay can fix a set without posting our signature, and we then have nothing more to ask of it."""
        if self._round and self._round.number < next_round and Topic.SET in self._handed.keys() - self._kept:
            relay, _, message = self._handed[Topic.SET]
            events = (item.event for item in self._round.log if isinstance(item, Entry))
            if not any(isinstance(event, Posted) and event.message == message for event in events):
                self._shun(relay, next_round, "It took our signature on a set, and never posted it.")

    def _can_wait(self, ledger: Ledger, round_: Round, offer: Offer, now: int) -> bool:
        topic = offer.message.topic
        # With a quorum on chain the round goes on without us, and a seat that is left out is not paid.
        overtaken = sum((seat, topic) in round_.posted for seat in ledger.seats) >= ledger.terms.quorum
        # Whoever held the signatures that abandon a round could choose which seats look absent from it.
        if topic in (*self._kept, Topic.ABANDON) or (overtaken and topic != Topic.UPDATE):
            return False
        if topic not in self._handed:
            return self._hand_over(ledger, offer, now)
        relay, until, _ = self._handed[topic]
        if now >= until and not self._has_waited:
            self._has_waited = True  # once a round at most, however many relays there are
            self._shun(relay, round_.number, "It took a message, and has not posted it in time.")
        return now < min(until, _last_moment(ledger))

    def _hand_over(self, ledger: Ledger, offer: Offer, now: int) -> bool:
        message, terms = offer.message, ledger.terms
        wait_s = max(min(terms.step_s, terms.submit_s) // _WAITS_PER_STEP, _SHORTEST_WAIT_S)
        until = now + linger_s(terms, message.topic) + wait_s
        if self._has_waited or until > _last_moment(ledger) or is_too_large(message):
            return False
        for relay in self._relays(ledger):
            if relay in self._standings and message.round < self._standings[relay].shunned_until_round:
                continue
            try:
                answer = relay.offer(offer)
            except ServiceError as error:
                self._shun(relay, message.round, str(error))
                continue
            if answer == Answer.TAKEN:
                self._handed[message.topic] = relay, until, message
                return True
            self._shun(relay, message.round, f"It answered: {answer.name.lower().replace('_', ' ')}.")
        return False

    def _shun(self, relay: RelayLink, round_: int, why: str) -> None:
        """For the rest of this round, and for twice as many rounds after each further failure."""
        standing = self._standings.setdefault(relay, _Standing())
        if round_ >= standing.shunned_until_round + _LONGEST_SHUNNED_ROUNDS:
            standing.failures = 0
        standing.shunned_until_round = round_ + min(2**standing.failures, _LONGEST_SHUNNED_ROUNDS)
        standing.failures += 1
        _log.info("This peer does not batch through %s until round %d. %s", relay, standing.shunned_until_round, why)


def _last_moment(ledger: Ledger) -> int:
    """Halfway through the step, which leaves the time to post this message and those that must follow it."""
    due_at = ledger.due_at or ledger.deadline
    return due_at - (ledger.terms.submit_s if ledger.step == Step.SUBMIT else ledger.terms.step_s) // 2
