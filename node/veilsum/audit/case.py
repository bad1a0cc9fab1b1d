"""A round that has closed, and what is found about it."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from veilsum.audit.report import Blame, Finding
from veilsum_aggregator.model import events
from veilsum_aggregator.model.events import Entry
from veilsum_aggregator.model.messages import Message, Topic, VoidReason
from veilsum_aggregator.round.ledger import Round
from veilsum_aggregator.round.statements import statement_inputs
from veilsum_aggregator.round.transcript import Transcript

# How far a round was checked. A "public" one had only the checks that need no key, and a "skipped" one only those
# that need no blob either.
Depth: TypeAlias = Literal["rebuilt", "public", "expired", "abandoned", "skipped"]


class Said(NamedTuple):
    message: Message
    transaction: str


class Signed(NamedTuple):
    """An event that a quorum signed."""

    entry: Entry
    signers: tuple[str, ...]


@dataclass
class Case:
    round: Round
    closing: Signed  # Finalized, Voided or Ended
    fixing: Signed | None
    timed_out: bool  # its last deadline before a set had passed
    depth: Depth = "skipped"
    transcript: Transcript | None = None
    findings: list[Finding] = field(default_factory=list)
    outvoted: list[Finding] = field(default_factory=list)
    epsilons: dict[str, float] = field(default_factory=dict)  # spent so far, by those who sent an update
    is_abandoned: bool = False  # the federation later went back on it, so its blobs may be gone
    expired_blobs: int = 0
    forgotten_blobs: int = 0

    @property
    def outcome(self) -> events.Outcome | None:
        event = self.closing.entry.event
        return event.outcome if isinstance(event, events.Finalized) else None

    @property
    def fixed(self) -> events.SetFixed | None:
        return event if self.fixing and isinstance(event := self.fixing.entry.event, events.SetFixed) else None

    @property
    def void_reason(self) -> int | None:
        event = self.closing.entry.event
        return event.reason if isinstance(event, events.Voided) else None

    @cached_property
    def said(self) -> defaultdict[int, dict[str, Said]]:
        """By topic and sender, whether or not it counted."""
        said = defaultdict[int, dict[str, Said]](dict)
        for entry in self.round.entries:
            if isinstance(entry.event, events.Posted):
                said[entry.event.message.topic][entry.event.sender] = Said(entry.event.message, entry.transaction)
        return said

    @cached_property
    def abandoning(self) -> Signed:
        """The event has no signatures, so these are the seats that posted the same reason."""
        reason, seats = bytes([self.void_reason or 0]), self.round.seats
        said = self.said[Topic.ABANDON].items()
        return Signed(self.closing.entry, tuple(s for s, (m, _) in said if s in seats and m.body == reason))

    def about(
        self, member: str | None, topic: Topic | None, what: str, blame: Blame = "member", **evidence: str
    ) -> Finding:
        """With the transaction of that member's message, or else the closing one."""
        said = self.said[topic].get(member) if member and topic else None
        transaction = said.transaction if said else self.closing.entry.transaction
        return Finding(what, self.round.number, member, transaction, blame, (), evidence)

    def blame_quorum(self, signed: Signed, what: str, /, **evidence: str) -> None:
        transaction = signed.entry.transaction
        self.findings.append(Finding(what, self.round.number, None, transaction, "quorum", signed.signers, evidence))

    def check_statements(self) -> None:
        """What the contract takes from a quorum on trust, but anybody can check."""
        if self.fixing and (fixed := self.fixed):
            due = statement_inputs(self.round.inputs, Topic.SET, fixed.set_hash)
            if fixed.inputs != due:
                what = "The set was not signed for the charter, committee and model that the round began with."
                self.blame_quorum(self.fixing, what, signed=fixed.inputs.hex(), due=due.hex())
        reason, seats = self.void_reason, ", ".join(self.round.seats)
        if reason == VoidReason.LATE and not self.timed_out:
            self.blame_quorum(self.abandoning, "The round was abandoned before its deadline, as late.", seats=seats)
