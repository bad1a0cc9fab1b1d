"""The contract's rules, apart from the contract: it tells whether a history is one that the contract could have made.

The first event of a call shows what was called. The referee checks that the call was allowed, and works out every
event that it must emit. So it vouches for each committee, step, deadline, quorum and movement of money, with no key.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence

from veilsum.audit.seating import Seating
from veilsum.audit.treasury import Treasury
from veilsum.chain.signatures import Domain
from veilsum_aggregator.model import events
from veilsum_aggregator.model.events import Ending, Entry, Event, MotionKind, Step
from veilsum_aggregator.model.messages import Message, Topic, VoidReason
from veilsum_aggregator.round.ledger import BOUNTIES_PER_STAKE
from veilsum_aggregator.round.settle import MIN_SEATS_TO_CUT

_OPENERS = {Topic.BOUND.value: Step.BOUND, Topic.REFERENCE.value: Step.SCORE, Topic.SUM.value: Step.VOTE}
_SUBJECTS = {
    events.Seated: "committee",
    events.StepBegan: "step or its deadline",
    events.RoundBegan: "round or its budget",
    events.Slashed: "slash",
    events.Withdrawn: "withdrawal",
    events.Voided: "list of absent seats",
}


class BreachError(Exception):
    """Veilsum's contract would not have emitted the event."""

    def __init__(self, what: str, party: str | None = None, **evidence: object) -> None:
        super().__init__(what)
        self.party, self.evidence = party, {name: str(value) for name, value in evidence.items()}


class Referee:
    """It is of no use after a breach."""

    def __init__(self, domain: Domain, created: events.Created, *, first_release: bool) -> None:
        self._domain, self._terms = domain, created.terms
        self._optional = {Topic.UPDATE} if first_release else {Topic.UPDATE, Topic.CLOSE_LOSSES, Topic.CLOSE_VETO}
        self.treasury = Treasury(created.founder, least_refund_wei=0 if first_release else 1)
        self.round, self.signers = 0, tuple[str, ...]()  # of the latest certificate
        self._seating = Seating(created.terms.seats)
        self._due = deque[Event]([created])
        self._known: set[str] = set()
        self._admitted: dict[str, bool] = {}  # and whether as a validator
        self._active: set[str] = set()
        self._release_at: dict[str, int] = {}
        self._posted = defaultdict[str, set[int]](set)
        self._tallies = Counter[Step]()
        self._step, self._model_hash, self._set_hash = Step.FORMING, created.model_hash, b""
        self._rounds_left = created.terms.rounds
        self._now = self._deadline = self._ended_at = self._budget_wei = 0
        self._stalls = self._rounds_to_rotation = self._motions = self._pause_s = 0

    def see(self, entry: Entry, *, checked_before: bool = False) -> None:
        _require(entry.at >= self._now, "An event is dated before the one that precedes it.")
        self._now = entry.at
        if not self._due:
            self._call(entry.event, checked_before)
        if entry.event != (due := self._due.popleft()):
            subject = _SUBJECTS.get(type(due), _SUBJECTS.get(type(entry.event), "event"))
            party = getattr(due, "member", None)
            raise BreachError(
                f"The {subject} is not what the contract's rules give.", party, found=entry.event, due=due
            )

    def require_whole(self) -> None:
        if self._due:
            raise BreachError("The history stops in the middle of a transaction.", due=self._due[0])

    @property
    def getters(self) -> dict[str, object]:
        """What the contract should answer now."""
        state = {"modelHash": self._model_hash, "round": self.round, "roundsLeft": self._rounds_left}
        return state | {"step": self._step.value, "deadline": self._deadline, "poolWei": self.treasury.pool_wei}

    def _call(self, event: Event, checked_before: bool) -> None:
        outlasts = isinstance(event, events.Withdrawn | events.Convicted | events.Departed)
        _require(outlasts or self._step != Step.ENDED, "The federation went on after its end.")
        match event:
            case events.Admitted():
                self._invite(event)
            case events.Joined():
                self._join(event)
            case events.Departed():
                _require(event.member in self._active, "Somebody resigned who was not a member.", event.member)
                self._depart(event.member)
            case events.Funded():
                self.treasury.fund(event.funder, event.amount_wei)
                self._due.append(event)
            case events.Noted():
                _require(event.sender in self._active, "A note is not from a member.", event.sender)
                self.treasury.pool_wei += self._terms.note_fee_wei
                self._due.append(event)
            case events.Withdrawn():
                self._withdraw(event.member)
            case events.Posted():
                self._post(event, checked_before)
            case events.SetFixed():
                self._require_step(Step.SUBMIT, Step.SCORE, "A set was fixed")
                self._require_quorum(Topic.SET, event.inputs, event.set_hash, event.signatures, "The set was fixed")
                self._set_hash = event.set_hash
                self._due.append(event)
                self._begin_step(Step.SUM, self._terms.step_s)
            case events.Finalized():
                self._finalize(event)
            case events.Voided():  # a quorum may abandon a round at any time, and the event has no signatures
                self._require_step(Step.SUBMIT, Step.SCORE, "A round was voided")
                self._void(event.reason)
            case events.Carried():
                self._carry(event)
            case events.Convicted():
                self._convict(event)
            case events.Slashed():
                raise BreachError(
                    "A stake was slashed with no signed outcome or conviction.", event.member, found=event
                )
            case _:
                self._move_on(event)

    def _invite(self, event: events.Admitted) -> None:
        deploying = not self._known
        _require(self._step == Step.FORMING and event.validators == deploying, "Members were admitted with no motion.")
        self._admit(event.members, event.validators)
        if deploying:
            self._begin_step(Step.FORMING, self._terms.forming_s)

    def _admit(self, members: Sequence[str], validators: bool) -> None:
        for member in members:
            _require(member not in self._known, "An address was admitted twice.", member)
            self._known.add(member)
            self._admitted[member] = validators
        self._due.append(events.Admitted(tuple(members), validators))

    def _join(self, event: events.Joined) -> None:
        member = event.member
        welcome = member in self._admitted or (self._terms.open and member not in self._known)
        _require(welcome, "Somebody joined who was not admitted.", member)
        if validator := self._admitted.pop(member, False):
            self._seating.validators.append(member)
        self._known.add(member)
        self._active.add(member)
        self.treasury.stakes_wei[member] = self._terms.stake_wei
        self._due.append(events.Joined(member, validator, event.card))

    def _depart(self, member: str) -> None:
        if member in self._seating.validators:
            self._seating.remove(member)
        self._known.add(member)
        self._active.discard(member)
        self._admitted.pop(member, None)
        self._release_at[member] = self._now + self._terms.unbonding_s
        self._due.append(events.Departed(member, self._release_at[member]))

    def _withdraw(self, address: str) -> None:
        ended, on_duty = self._step == Step.ENDED, self._in_round and address in self._seating.seats
        unbonded = self._now >= self._release_at.get(address, self._now + 1) and not on_duty
        free = unbonded or (ended and self._now >= self._ended_at + self._terms.unbonding_s)
        amount_wei = self.treasury.withdraw(address, with_stake=free, with_refund=ended)
        self._due.append(events.Withdrawn(address, amount_wei))

    def _post(self, event: events.Posted, checked_before: bool) -> None:
        sender, message, seated = event.sender, event.message, event.sender in self._seating.seats
        signer = sender if checked_before else self._domain.signer(message)
        _require(signer == sender, "A message does not bear its sender's signature.", sender, signer=signer)
        _require(self._in_round and message.round == self.round, "A message was posted outside its round.", sender)
        _require(seated or sender in self._active, "A message is not from a member.", sender)
        _require(message.topic not in self._posted[sender], "A member posted twice on one topic.", sender)
        self._posted[sender].add(message.topic)
        self._due.append(event)
        opened = _OPENERS.get(message.topic, Step.FORMING)
        if seated and opened > self._step and (opened != Step.VOTE or self._step == Step.SUM):
            self._tallies[opened] += 1
            if self._tallies[opened] >= self._terms.quorum:
                self._begin_step(opened, self._terms.step_s)

    def _finalize(self, event: events.Finalized) -> None:
        outcome, paid_wei = event.outcome, sum(event.outcome.amounts_wei)
        self._require_step(Step.SUM, Step.VOTE, "A round was finalised")
        self._require_quorum(Topic.VOTE, self._set_hash, outcome.vote(), event.signatures, "The round was finalised")
        may_cut = not outcome.cuts or self._terms.seats >= MIN_SEATS_TO_CUT
        sound = len(outcome.payees) == len(outcome.amounts_wei) and list(outcome.cuts) == sorted(set(outcome.cuts))
        _require(sound and may_cut, "The outcome is one that the contract refuses.")
        _require(paid_wei <= self._budget_wei, "The payouts exceed the budget.", paid=paid_wei, most=self._budget_wei)
        for payee, amount_wei in zip(outcome.payees, outcome.amounts_wei, strict=True):
            self.treasury.pay(payee, amount_wei)
        self._model_hash, self._stalls = outcome.model_hash, 0
        self._rounds_to_rotation -= 1
        self._rounds_left -= 1
        self._due.append(event)
        for member in outcome.cuts:
            self._slash(member, self._terms.cut_wei)
        if outcome.last or not self._rounds_left:
            self._end(Ending.COMPLETED)
        else:
            self._next_round()

    def _carry(self, event: events.Carried) -> None:
        motion, validators = event.motion, self._seating.validators
        is_current = motion.number == self._motions and self._now <= motion.expires_at
        _require(is_current and self._step != Step.FORMING, "A motion was carried out of its time.")
        signers = self._signers(motion, event.signatures, validators)
        enough = 2 * len(signers) > self._terms.seats and 3 * len(signers) >= 2 * len(validators)
        _require(enough, "A motion was carried without two thirds of the validators.", signers=", ".join(signers))
        self._motions += 1
        self._due.append(event)
        match motion.kind:
            case MotionKind.ADMIT_TRAINER | MotionKind.ADMIT_VALIDATOR:
                self._admit([motion.subject], motion.kind == MotionKind.ADMIT_VALIDATOR)
            case MotionKind.REMOVE:
                self._depart(motion.subject)
            case MotionKind.EXTEND:
                self._rounds_left += motion.value
            case MotionKind.PAUSE if self._step == Step.PAUSED:
                self._begin_step(Step.PAUSED, motion.value)
            case MotionKind.PAUSE:
                self._pause_s = motion.value
            case MotionKind.RESUME:
                self._pause_s = 0
                if self._step == Step.PAUSED:
                    self._begin_round()
            case MotionKind.END:
                self._end(Ending.MOTION)

    def _convict(self, event: events.Convicted) -> None:
        first, second = event.first, event.second
        culprit = self._domain.signer(first) or ""
        same = (first.round, first.topic, first.inputs) == (second.round, second.topic, second.inputs)
        conflict = same and first.body != second.body and culprit == self._domain.signer(second)
        stake_wei = self.treasury.stakes_wei[culprit]
        _require(conflict and stake_wei > 0, "A member was convicted without two conflicting signatures.")
        self._due.append(event)
        self._slash(culprit, stake_wei)
        self.treasury.pay(event.reporter, stake_wei // BOUNTIES_PER_STAKE)

    def _move_on(self, event: Event) -> None:
        """The founder may start early. All else waits for the deadline."""
        step, can_seat = self._step, len(self._seating.validators) >= self._terms.seats
        is_late = self._now > self._deadline or (step == Step.FORMING and can_seat)
        _require(is_late, "The federation moved on before its deadline.", found=event, deadline=self._deadline)
        if step == Step.FORMING and not can_seat:
            self._end(Ending.NEVER_FORMED)
        elif step in (Step.FORMING, Step.PAUSED):
            self._begin_round()
        elif step < Step.SCORE:
            self._begin_step(Step(step + 1), self._terms.step_s)
        elif step == Step.SCORE:
            self._void(VoidReason.LATE)
        elif not self._stall():
            self._due.append(
                self._seating.reseat([s for s in self._seating.seats if Topic.VOTE not in self._posted[s]])
            )
            self._begin_step(step, self._terms.step_s)

    def _void(self, reason: int) -> None:
        absent = self._seating.absent(self._posted, self._optional)
        self._due.append(events.Voided(reason, tuple(absent)))
        if not self._stall():
            self._due.append(self._seating.reseat(absent))
            self._next_round()

    def _stall(self) -> bool:
        """Whether that ends the federation."""
        self._stalls += 1
        if self._stalls >= self._terms.max_stalls:
            self._end(Ending.STALLED)
        return self._step == Step.ENDED

    def _slash(self, member: str, most_wei: int) -> None:
        self._due.append(events.Slashed(member, self.treasury.slash(member, most_wei)))
        if member in self._active and not self.treasury.stakes_wei[member]:
            self._depart(member)

    def _next_round(self) -> None:
        self.round += 1
        self._posted.clear()
        if self._pause_s:
            self._begin_step(Step.PAUSED, self._pause_s)
            self._pause_s = 0
        else:
            self._begin_round()

    def _begin_round(self) -> None:
        if not self._rounds_to_rotation:
            self._due.append(self._seating.rotate())
            self._rounds_to_rotation = self._terms.term_rounds
        elif self._seating.is_stale:
            self._due.append(self._seating.reseat(()))
        self._tallies.clear()
        self._budget_wei = min(self.treasury.pool_wei, self._terms.budget_wei)
        self._due.append(events.RoundBegan(self.round, self._budget_wei))
        self._begin_step(Step.SUBMIT, self._terms.submit_s)

    def _begin_step(self, step: Step, duration_s: int) -> None:
        self._step, self._deadline = step, self._now + duration_s
        self._due.append(events.StepBegan(step, self._deadline))

    def _end(self, ending: Ending) -> None:
        self._step, self._ended_at = Step.ENDED, self._now
        self._due.append(events.Ended(ending))

    @property
    def _in_round(self) -> bool:
        return Step.SUBMIT <= self._step <= Step.VOTE

    def _require_step(self, earliest: Step, latest: Step, happened: str) -> None:
        _require(earliest <= self._step <= latest, f"{happened} out of order.", step=self._step.name.lower())

    def _require_quorum(self, topic: Topic, inputs: bytes, body: bytes, signatures: Sequence[bytes], did: str) -> None:
        self.signers = self._signers(Message(self.round, topic, inputs, body, b""), signatures, self._seating.seats)
        evidence = {"signers": ", ".join(self.signers) or "none", "quorum": self._terms.quorum}
        _require(len(self.signers) >= self._terms.quorum, f"{did} without a quorum's signatures.", None, **evidence)

    def _signers(
        self, signed: Message | events.Motion, signatures: Sequence[bytes], among: Collection[str]
    ) -> tuple[str, ...]:
        return tuple(sorted(set(among) & {self._domain.recover(signed, signature) for signature in signatures}))


def _require(holds: bool, what: str, party: str | None = None, **evidence: object) -> None:
    if not holds:
        raise BreachError(what, party, **evidence)
