"""A federation's queries: who has paid, who has asked and who has answered. This needs no key and no blob.

Queries take turns, a round each. The open round is idle until one comes, and its finalisation settles that one.
"""

from collections import Counter, deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from veilsum_aggregator.model import events
from veilsum_aggregator.model.events import Entry, Terms
from veilsum_aggregator.model.messages import Submission, Topic
from veilsum_aggregator.model.notes import Enquiry
from veilsum_aggregator.model.wire import MalformedError, decode, digest
from veilsum_aggregator.veils.lookup import capacity_of
from veilsum_aggregator.veils.oblivious import pairs_in

MIN_ANSWERERS = 3
DAY_S = 24 * 3600


@dataclass
class Query:
    number: int
    asker: str
    enquiry: Enquiry
    answerers: tuple[str, ...]
    asked_at: int
    transaction: str
    nth_today: int  # of its asker's, in the 24 hours up to it
    state: Literal["queued", "open", "answered", "lapsed"] = "queued"
    round: int | None = None  # in which answers are taken
    inputs: bytes = b""  # of the answers. They differ in each round, and the masks with them.
    deadline: int = 0
    answers: dict[str, Submission] = field(default_factory=dict)
    declined_by: str | None = None
    changed_at: int = 0  # when it last opened or closed
    changed_in_block: int = 0
    was_cut_short: bool = False  # a quorum fixed its round's set while it was open
    settled_in: int | None = None  # the round that was finalised for it

    @property
    def is_closed(self) -> bool:
        return self.state in ("answered", "lapsed")

    @property
    def silent(self) -> tuple[str, ...]:
        return tuple(answerer for answerer in self.answerers if answerer not in self.answers)

    def context(self, answerer: str) -> bytes:
        return digest("answer", self.inputs, answerer)


class Bureau:
    def __init__(self, terms: Terms) -> None:
        self.price_wei = terms.budget_wei
        self.lenders: dict[str, bytes] = {}  # with their box keys. One set for good, or two sums could be subtracted.
        self.queries: list[Query] = []
        self.queue = deque[Query]()  # those that have yet to be settled
        self.credit_wei = Counter[str]()  # funded since the start, and not yet spent on a query
        self.matters: dict[int, Query | None] = {}  # what each round is to settle; None if it only clears the stalls
        self.fixed_in_block = 0
        self._terms, self._stalls = terms, 0
        self._round: tuple[int, bytes] | None = None  # the open one's number and inputs
        self._gone: set[str] = set()
        self._asked: dict[str, dict[bytes, Query]] = {}  # by asker and salt

    @property
    def is_idle(self) -> bool:
        return self._round is not None and self._round[0] not in self.matters

    @property
    def current(self) -> Query | None:
        return self.matters.get(self._round[0]) if self._round else None

    @property
    def awaited_block(self) -> int:
        return max(self.fixed_in_block, self.current.changed_in_block if self.current else 0)

    def answerers_for(self, asker: str) -> tuple[str, ...]:
        return tuple(lender for lender in self.lenders if lender != asker)

    def find(self, asker: str, salt: bytes) -> Query | None:
        return self._asked.get(asker, {}).get(salt)

    def asked_in_day(self, asker: str, until: int) -> list[Query]:
        """The latest first."""
        latest_first = reversed(self._asked.get(asker, {}).values())
        return list(takewhile(lambda query: query.asked_at > until - DAY_S, latest_first))

    def obstacle(self, asker: str, rounds_left: int) -> str | None:
        """Why no query of that member can be taken, whatever it pays, and what would help."""
        answerers = self.answerers_for(asker)
        if len(answerers) < MIN_ANSWERERS:
            return (
                f"A query needs {MIN_ANSWERERS} answerers besides the asker, or the sum would show too much of each, "
                f"and there are {len(answerers)}. Only members that had joined with a book at the start answer, so "
                "found a federation with more."
            )
        if gone := sorted(self._gone.intersection(answerers)):
            return (
                f"{gone[0]} has left, and a sum without it could be subtracted from an earlier one to show its loans. "
                "End this federation with `veilsum vote end`, and found a new one."
            )
        clears_stalls = bool(self._round and not self.is_idle and not self.current)
        if len(self.queue) + clears_stalls >= rounds_left:
            return "The federation has no round left for another query. `veilsum vote extend` adds some."
        return None

    def begin(self, number: int, inputs: bytes, books: Mapping[str, bytes], entry: Entry) -> None:
        """`books` are the box keys of the members that have one."""
        self.lenders = self.lenders if number else dict(books)
        self._round = number, inputs
        # Anybody can have an idle round voided, and enough of those in a row would end the federation.
        if not self.queue and self._stalls and 2 * self._stalls >= self._terms.max_stalls - 1:
            self.matters[number] = None
        self._take_up(entry)

    def ask(self, asker: str, enquiry: Enquiry, rounds_left: int, entry: Entry) -> None:
        """One that is not taken costs its asker no credit. Raises MalformedError."""
        if (
            self.credit_wei[asker] < self.price_wei
            or self.find(asker, enquiry.salt)
            or self.obstacle(asker, rounds_left)
        ):
            return
        pairs_in(enquiry.points)
        self.credit_wei[asker] -= self.price_wei
        facts = self.answerers_for(asker), entry.at, entry.transaction, len(self.asked_in_day(asker, entry.at)) + 1
        query = self._asked.setdefault(asker, {})[enquiry.salt] = Query(len(self.queries), asker, enquiry, *facts)
        self.queries.append(query)
        self.queue.append(query)
        self._take_up(entry)

    def see(self, entry: Entry) -> None:
        """Every entry, before the ledger does. A deadline closes a query at the first event after it."""
        query = self.current
        if query and query.state == "open" and entry.at > query.deadline:
            _change(query, "lapsed", entry)
        match event := entry.event:
            case events.Funded() if self.lenders:
                self.credit_wei[event.funder] += event.amount_wei
            case events.Departed():
                self._gone.add(event.member)
                self._lapse([q for q in self.queue if event.member in q.answerers], entry)
            case events.Posted() if query and query.state == "open":
                self._hear(query, event, entry)
            case events.SetFixed():
                self.fixed_in_block = entry.block
                if query and query.state == "open":
                    query.was_cut_short = True
            case events.Finalized() if self._round:
                if query:
                    self._lapse([self.queue.popleft()], entry)
                    query.settled_in = self._round[0]
                self._round, self._stalls = None, 0
            case events.Voided():
                self._round, self._stalls = None, self._stalls + 1
            case events.Ended():
                self._lapse(self.queue, entry)
                self._round = None

    def _take_up(self, entry: Entry) -> None:
        """A query whose round was voided under it is asked again in the next, of the same members."""
        if not (self._round and self.is_idle and self.queue):
            return
        number, inputs = self._round
        query = self.matters[number] = self.queue[0]
        if not query.is_closed:
            query.round, query.deadline, query.answers = number, entry.at + self._terms.submit_s, {}
            query.inputs = digest("query", inputs, query.asker, query.enquiry, query.answerers)
            _change(query, "open", entry)

    def _hear(self, query: Query, posted: events.Posted, entry: Entry) -> None:
        """Whatever is not an answer is a refusal, and nobody need wait any longer."""
        message = posted.message
        if message.topic != Topic.UPDATE or posted.sender not in query.answerers:
            return
        with suppress(MalformedError):
            answer = decode(message.body, Submission)
            if message.inputs == query.inputs and capacity_of(answer.blob.size):
                query.answers[posted.sender] = answer
        if posted.sender not in query.answers:
            query.declined_by = posted.sender
            _change(query, "lapsed", entry)
        elif len(query.answers) == len(query.answerers):
            _change(query, "answered", entry)

    def _lapse(self, queries: Collection[Query], entry: Entry) -> None:
        for query in queries:
            if not query.is_closed:
                _change(query, "lapsed", entry)


def _change(query: Query, state: Literal["open", "answered", "lapsed"], entry: Entry) -> None:
    query.state, query.changed_at, query.changed_in_block = state, entry.at, entry.block
