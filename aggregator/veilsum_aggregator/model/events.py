"""The contract's events, field for field. Addresses are lower-case hex."""

from dataclasses import dataclass
from enum import IntEnum

import msgspec
from eth_abi.abi import encode
from eth_hash.auto import keccak

from veilsum_aggregator.model.messages import Message, Record

NOBODY = "0x" + "00" * 20
VERTICAL_NOTE_GAP_S = 2


class Step(IntEnum):
    FORMING = 0
    SUBMIT = 1
    BOUND = 2
    SCORE = 3
    SUM = 4
    VOTE = 5
    PAUSED = 6
    ENDED = 7


class Ending(IntEnum):
    COMPLETED = 0
    STALLED = 1
    MOTION = 2
    NEVER_FORMED = 3


class MotionKind(IntEnum):
    ADMIT_TRAINER = 0
    ADMIT_VALIDATOR = 1
    REMOVE = 2
    GRANT = 3
    EXTEND = 4
    PAUSE = 5
    RESUME = 6
    END = 7


class Terms(Record, frozen=True):
    token: str
    stake_wei: int
    cut_wei: int
    budget_wei: int
    rounds: int
    term_rounds: int
    note_fee_wei: int
    note_gap_s: int
    forming_s: int
    submit_s: int
    step_s: int
    unbonding_s: int
    seats: int
    quorum: int
    max_stalls: int
    open: bool

    @property
    def takes_queries(self) -> bool:
        """Only a federation for queries lets notes follow at once, which tells it apart with no key."""
        return self.note_gap_s == 0

    @property
    def is_vertical(self) -> bool:
        """It is told apart in the same way."""
        return self.note_gap_s == VERTICAL_NOTE_GAP_S

    @property
    def first_pool_wei(self) -> int:
        """Askers pay for their queries, but a round's budget must be in the pool before it begins."""
        return self.budget_wei * (1 if self.takes_queries else self.rounds)


class Outcome(Record, frozen=True):
    model_hash: bytes
    checkpoint: bytes  # an encoded BlobRef
    payees: tuple[str, ...]
    amounts_wei: tuple[int, ...]
    cuts: tuple[str, ...]
    last: bool

    def vote(self) -> bytes:
        """The body of a vote for this outcome, as the contract computes it."""
        layout = "(bytes32,bytes,address[],uint96[],address[],bool)"
        return keccak(encode([layout], [msgspec.structs.astuple(self)]))


class Motion(Record, frozen=True):
    number: int
    kind: MotionKind
    subject: str
    value: int
    expires_at: int
    data: bytes


class Event(Record, frozen=True):
    """Each subclass has the name of its event."""


class Created(Event, frozen=True):
    founder: str
    terms: Terms
    charter_hash: bytes
    charter: bytes
    model_hash: bytes
    checkpoint: bytes


class Admitted(Event, frozen=True):
    members: tuple[str, ...]
    validators: bool


class Joined(Event, frozen=True):
    member: str
    validator: bool
    card: bytes


class Departed(Event, frozen=True):
    member: str
    release_at: int


class Funded(Event, frozen=True):
    funder: str
    amount_wei: int


class Withdrawn(Event, frozen=True):
    member: str
    amount_wei: int


class Slashed(Event, frozen=True):
    member: str
    amount_wei: int


class Seated(Event, frozen=True):
    term: int
    seats: tuple[str, ...]


class RoundBegan(Event, frozen=True):
    round: int
    budget_wei: int


class StepBegan(Event, frozen=True):
    step: Step
    deadline: int


class Posted(Event, frozen=True):
    sender: str
    message: Message


class SetFixed(Event, frozen=True):
    inputs: bytes
    set_hash: bytes
    signatures: tuple[bytes, ...]


class Finalized(Event, frozen=True):
    outcome: Outcome
    signatures: tuple[bytes, ...]


class Voided(Event, frozen=True):
    reason: int
    absent: tuple[str, ...]  # by seat; NOBODY where the validator was there


class Carried(Event, frozen=True):
    motion: Motion
    signatures: tuple[bytes, ...]


class Convicted(Event, frozen=True):
    reporter: str
    first: Message
    second: Message


class Noted(Event, frozen=True):
    sender: str
    body: bytes


class Ended(Event, frozen=True):
    ending: Ending


@dataclass(frozen=True)
class Entry:
    """An event in its place in the history."""

    event: Event
    block: int
    at: int  # the block's timestamp
    transaction: str
