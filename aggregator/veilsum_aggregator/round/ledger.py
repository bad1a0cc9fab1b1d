"""The federation as its events describe it. This needs no key and no blob."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from veilsum_aggregator.encoding.keyring import Grant, Rotation
from veilsum_aggregator.model import events
from veilsum_aggregator.model.events import Ending, Entry, MotionKind, Step
from veilsum_aggregator.model.messages import Card, Message, Topic
from veilsum_aggregator.model.notes import Ballot, Enquiry, Erasure, Note, Recall, Whereabouts
from veilsum_aggregator.model.wire import MalformedError, decode, digest
from veilsum_aggregator.round.bureau import Bureau
from veilsum_aggregator.round.exchange import Exchange
from veilsum_aggregator.round.lineage import Lineage, Link, Request, Return
from veilsum_aggregator.veils.pieces import Ceremony, Handover, Term

_BALLOTS_KEPT = 8
BOUNTIES_PER_STAKE = 10
_FROM_ROWS = (Topic.UPDATE, Topic.LOSSES, Topic.VETO)
_NOWHERE = Whereabouts((), ())


@dataclass
class Member:
    number: int  # in the order of joining
    validator: bool
    trains: bool = False
    seat_key: bytes = b""  # the newest that it announced
    box_key: bytes = b""
    name: str = ""
    whereabouts: Whereabouts = _NOWHERE
    ballots: tuple[Ballot, ...] = ()  # its latest, since the last motion was carried
    active: bool = True
    noted_at: int = 0
    last_round: int | None = None  # in which it posted
    updates: int = 0  # that it has posted; sitting out does not count
    first_model_updates: int = 0  # those of them from the federation's first state
    models_trained: int = 0  # as `updates`, but counting those from one model once
    last_trained: bytes = b""  # that model's hash
    stake_wei: int = 0  # what the contract still holds of it
    release_at: int | None = None  # of its stake, once it has departed
    earned_wei: int = 0  # payouts and bounties
    slashed_wei: int = 0
    withdrawn_wei: int = 0
    erased_in_block: int | None = None  # where it last asked that its updates be removed
    forgotten: bool = False  # it has withdrawn all its data


@dataclass(frozen=True)
class Conflict:
    """Two bodies that one member signed for the same round, topic and inputs."""

    first: Message
    second: Message
    seen_at: int


@dataclass(frozen=True)
class PiecesStarted:
    """Marks the place in a round's log from which trainers know whom to mask to."""

    pieces: tuple[bytes, ...]


@dataclass(frozen=True)
class Round:
    """What was settled when a round began, and its log so far."""

    number: int
    inputs: bytes
    budget_wei: int
    model_hash: bytes
    checkpoint: bytes
    trainers: Mapping[str, int]  # members with data, and their numbers
    ceremony: Ceremony
    key_id: bytes | None  # of the viewing key; None for the first
    began_in_block: int
    enrolled: tuple[str, ...] = ()  # all who have ever joined with data, in order
    lineage: int = 0  # how often the federation has gone back
    is_last: bool = False
    has_closed: bool = False  # an earlier round was to be the last, and a motion has added more
    log: list[Entry | PiecesStarted] = field(default_factory=list)
    posted: set[tuple[str, int]] = field(default_factory=set)  # sender and topic, valid or not
    speakers: Counter[int] = field(default_factory=Counter)  # how many have posted on each topic

    @property
    def seats(self) -> tuple[str, ...]:
        """The committee that holds this round's keys. Only the vote can pass to another."""
        return self.ceremony.term.seats

    @property
    def entries(self) -> list[Entry]:
        return [item for item in self.log if isinstance(item, Entry)]


def recall_in(motion: events.Motion) -> Recall | None:
    with suppress(MalformedError):
        return decode(motion.data, Recall) if motion.kind == MotionKind.EXTEND else None
    return None


class Ledger:
    def __init__(self, chain_id: int, address: str, created: events.Created) -> None:
        self.created = created
        self.terms = created.terms
        self.members: dict[str, Member] = {}
        self.admitted: dict[str, bool] = {}  # those who have yet to join, and whether as validators
        self.rotations: list[Rotation] = []
        self.grants: dict[str, Grant] = {}  # the latest, by auditor
        self.motions = 0
        self.rounds = created.terms.rounds  # that a lineage is to have. After a return, the contract allows more.
        self.lineage = Lineage()
        self.bureau = Bureau(created.terms) if created.terms.takes_queries else None
        self.exchange = Exchange() if created.terms.is_vertical else None
        self.round_number = 0  # of the latest round
        self.model_hash = created.model_hash
        self.checkpoint = created.checkpoint
        self.ceremony: Ceremony | None = None
        self.round: Round | None = None  # None between rounds
        self.step = Step.FORMING
        self.deadline = 0
        self.ending: Ending | None = None
        self.ended_at = self.ended_in_block = 0
        # By culprit. A follower supplies them, since they take signatures and replaced blocks to find.
        self.conflicts: Mapping[str, Conflict] = {}
        self._senders = 0  # in the open round, as a Link has them
        self._has_closed = False
        self._reporter: Member | None = None  # of the conviction whose Slashed event comes next
        self._federation = digest("federation", chain_id, address, created.charter_hash)

    @property
    def seats(self) -> tuple[str, ...]:
        return self.ceremony.term.seats if self.ceremony else ()

    @property
    def rounds_left(self) -> int:
        return self.rounds - len(self.lineage.links)

    @property
    def validators(self) -> int:
        return sum(member.validator and member.active for member in self.members.values())

    @property
    def due_at(self) -> int | None:
        """When the federation should be moved on. A round waits for a query however long, and then gives it time."""
        if self.bureau is None or self.step >= Step.SUM:
            return self.deadline
        if (query := self.bureau.current) is None:
            return None if self.bureau.is_idle else self.deadline
        if query.state == "open":
            return max(self.deadline, query.deadline)
        return max(self.deadline, query.changed_at + self.terms.step_s)

    def is_abandoned(self, number: int) -> bool:
        """Whether the federation has gone back on that round. One that ends first has not, whatever it carried."""
        return any(number in back.rounds and back.rounds.stop <= self.round_number for back in self.lineage.returns)

    def is_validator(self, address: str) -> bool:
        """Or admitted to become one."""
        return self.members[address].validator if address in self.members else self.admitted.get(address, False)

    def apply(self, entry: Entry) -> None:
        if self.round is not None:
            self.round.log.append(entry)
        if self.bureau:
            self.bureau.see(entry)
        if self.exchange:
            self.exchange.see(entry)
        match event := entry.event:
            case events.Joined():
                self._join(event)
            case events.Admitted():
                self.admitted |= dict.fromkeys(event.members, event.validators)
            case events.Departed() if member := self.members.get(event.member):
                member.active, member.release_at = False, event.release_at
            case events.Departed():
                self.admitted.pop(event.member, None)
            case events.Noted() if event.sender in self.members:
                self.members[event.sender].noted_at = entry.at
                self._note(event.sender, event.body, entry)
            case events.Carried():
                self._carry(event.motion, entry.transaction)
            case events.Convicted():
                self._reporter = self.members.get(event.reporter)
            case events.Slashed() if event.member in self.members:
                self._slash(event)
            case events.Withdrawn() if event.member in self.members:
                self._withdraw(event, entry.at)
            case events.Seated():
                self._seat(event)
            case events.RoundBegan():
                self._begin(event, entry)
            case events.StepBegan():
                self.step, self.deadline = event.step, event.deadline
            case events.Posted():
                self._post(event)
            case events.Finalized():
                self._finalize(event.outcome)
            case events.Voided():
                self.round = None
            case events.Ended():
                self.round, self.step, self.ending = None, Step.ENDED, event.ending
                self.ended_at, self.ended_in_block = entry.at, entry.block

    def _join(self, event: events.Joined) -> None:
        member = self.members[event.member] = Member(len(self.members), event.validator, stake_wei=self.terms.stake_wei)
        self.admitted.pop(event.member, None)
        with suppress(MalformedError):
            card = decode(event.card, Card)
            member.trains, member.name = card.trains, card.name
            member.seat_key, member.box_key = card.seat_key, card.box_key

    def _slash(self, event: events.Slashed) -> None:
        member = self.members[event.member]
        member.stake_wei -= event.amount_wei
        member.slashed_wei += event.amount_wei
        if self._reporter:
            self._reporter.earned_wei += event.amount_wei // BOUNTIES_PER_STAKE
        self._reporter = None

    def _withdraw(self, event: events.Withdrawn, at: int) -> None:
        member = self.members[event.member]
        member.withdrawn_wei += event.amount_wei
        on_duty = self.round is not None and event.member in self.seats
        unbonded = member.release_at is not None and at >= member.release_at and not on_duty
        if unbonded or (self.step == Step.ENDED and at >= self.ended_at + self.terms.unbonding_s):
            member.stake_wei = 0

    def _note(self, sender: str, body: bytes, entry: Entry) -> None:
        member = self.members[sender]
        with suppress(MalformedError):
            match decode(body, Note).says:
                case Whereabouts() as whereabouts:
                    member.whereabouts = whereabouts
                case Ballot() as ballot if member.validator:
                    member.ballots = (*member.ballots, ballot)[-_BALLOTS_KEPT:]
                case Erasure() as erasure if not (self.bureau or self.exchange):
                    member.erased_in_block, member.forgotten = entry.block, member.forgotten or erasure.whole
                    self.lineage.ask(Request(sender, member.number, erasure, self.round_number, entry.transaction))
                case Enquiry() as enquiry if self.bureau:
                    self.bureau.ask(sender, enquiry, self.rounds_left, entry)

    def _carry(self, motion: events.Motion, transaction: str) -> None:
        self.motions += 1
        for member in self.members.values():
            member.ballots = ()
        if (recall := recall_in(motion)) and recall.round <= self.round_number:
            self.lineage.returns.append(Return(range(recall.round, self.round_number + 1), transaction))
        elif motion.kind == MotionKind.EXTEND:
            self.rounds += motion.value
        elif motion.kind in (MotionKind.REMOVE, MotionKind.GRANT):
            with suppress(MalformedError):
                self.rotations.append(decode(motion.data, Rotation))
            with suppress(MalformedError):
                self.grants[motion.subject] = decode(motion.data, Grant)

    def _seat(self, event: events.Seated) -> None:
        keys = tuple(self.members[seat].seat_key if seat in self.members else b"" for seat in event.seats)
        inputs = digest("term", self._federation, event.term, event.seats, keys)
        self.ceremony = Ceremony(Term(inputs, event.seats, keys), self.terms.quorum)

    def _begin(self, event: events.RoundBegan, entry: Entry) -> None:
        if self.ceremony is None:
            raise MalformedError("a round began with no committee")
        if dropped := self.lineage.go_back(self.model_hash):
            self.model_hash, self.checkpoint = dropped.model_hash, dropped.checkpoint
        enrolled = {address: member for address, member in self.members.items() if member.trains}
        trainers = {address: m.number for address, m in enrolled.items() if m.active and not m.forgotten}
        inputs = digest("round", self.ceremony.term.inputs, event.round, self.model_hash, self.checkpoint, trainers)
        key_id = self.rotations[-1].key_id if self.rotations else None
        self.round_number, self._senders = event.round, 0
        self.round = Round(
            *(event.round, inputs, event.budget_wei, self.model_hash, self.checkpoint),
            *(trainers, self.ceremony, key_id, entry.block),
            enrolled=tuple(enrolled),
            lineage=len(self.lineage.returns),
            is_last=self.rounds_left == 1,
            has_closed=self._has_closed,
        )
        if self.ceremony.pieces is not None:
            self.round.log.append(PiecesStarted(self.ceremony.pieces))
        if self.bureau:
            self.bureau.begin(event.round, inputs, {a: self.members[a].box_key for a in trainers}, entry)
        if self.exchange:
            self.exchange.begin(inputs, self.created.founder, {a: self.members[a].box_key for a in trainers}, entry)

    def _post(self, event: events.Posted) -> None:
        if self.round is None:
            raise MalformedError("a message was posted outside any round")
        sender, message, ceremony = event.sender, event.message, self.round.ceremony
        self.round.posted.add((sender, message.topic))
        self.round.speakers[message.topic] += 1
        if member := self.members.get(sender):
            member.last_round = self.round.number
            if message.topic in _FROM_ROWS and message.body and sender in self.round.trainers:
                self._senders |= 1 << member.number
            if message.topic == Topic.UPDATE and message.body:
                member.updates += 1
                member.first_model_updates += self.round.model_hash == self.created.model_hash
                member.models_trained += member.last_trained != self.round.model_hash
                member.last_trained = self.round.model_hash
        if message.topic > Topic.CONFIRM or sender not in self.round.seats or message.inputs != ceremony.term.inputs:
            return
        try:
            handover = decode(message.body, Handover)
        except MalformedError:
            return
        started = ceremony.pieces is not None
        if message.topic == Topic.DEAL:
            ceremony.dealt(self.round.seats.index(sender), handover)
            self.members[sender].seat_key = handover.next_seat_key or self.members[sender].seat_key
        else:
            ceremony.vouched(self.round.seats.index(sender), handover)
        if ceremony.pieces is not None and not started:
            self.round.log.append(PiecesStarted(ceremony.pieces))

    def _finalize(self, outcome: events.Outcome) -> None:
        self._has_closed |= self.round is not None and self.round.is_last
        self.lineage.grow(Link(self.round_number, self.model_hash, self.checkpoint, self._senders))
        self.round, self.model_hash, self.checkpoint = None, outcome.model_hash, outcome.checkpoint
        for payee, amount_wei in zip(outcome.payees, outcome.amounts_wei, strict=False):
            if payee in self.members:
                self.members[payee].earned_wei += amount_wei
