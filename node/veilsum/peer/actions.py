"""What a peer is given, and what it asks for."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias
from weakref import WeakKeyDictionary

from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model.events import Outcome
from veilsum_aggregator.model.interfaces import Entropy, Judge, Seat, Trainer, Veil, Workroom
from veilsum_aggregator.model.messages import BlobRef, Message, Topic
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import Buffer
from veilsum_aggregator.round.billing import Tariff
from veilsum_aggregator.round.exchange import Exchange
from veilsum_aggregator.round.ledger import Ledger
from veilsum_aggregator.round.transcript import Transcript
from veilsum_aggregator.veils.lookup import Book


@dataclass
class Workings:
    """What a seat has worked out for one round. It only saves time, so a restart may lose it."""

    veil: Veil
    seat: Seat | None = field(default=None, repr=False)


class Desk(Protocol):
    """Where a party of a vertical federation does its work."""

    def open(self) -> None:
        """Its letters then leave and arrive, also those that are left after its last commitment."""

    def commitment(self, stage: Topic, exchange: Exchange) -> "Draft | None":
        """It takes as long as the other parties do. None if the exchange closes first."""


@dataclass(frozen=True)
class Peer:
    address: str
    trainer: Trainer | None
    entropy: Entropy
    judge: Judge | None = field(default=None, kw_only=True)
    room: Workroom | None = field(default=None, kw_only=True)
    box_key: bytes = field(default=b"", kw_only=True, repr=False)  # the private half
    tariff: Tariff | None = field(default=None, kw_only=True)  # in a federation for queries
    book: Book | None = field(default=None, kw_only=True, repr=False)
    desk: Desk | None = field(default=None, kw_only=True)
    validator_percent: int = field(default=0, kw_only=True)  # in a vertical federation
    _workings: WeakKeyDictionary[Transcript, Workings] = field(default_factory=WeakKeyDictionary, init=False)

    def workings(self, transcript: Transcript) -> Workings:
        """They go when the transcript does, and the piece keys with them."""
        return self._workings.setdefault(transcript, Workings(transcript.scheme.veil))


@dataclass(frozen=True)
class View:
    ledger: Ledger
    transcript: Transcript | None  # None between rounds, and until the round's checkpoint is here
    fetched: Set[BlobRef]
    missing: Mapping[BlobRef, int]  # when each was last found unavailable
    final_block: int  # no reorganisation can take it back

    def is_final(self, block: int) -> bool:
        return block <= self.final_block


@dataclass(frozen=True)
class Draft:
    """A message's body, and what must be saved with it before it is sent."""

    body: bytes
    outcome: Outcome | None = None  # what a vote is for
    seat_key: bytes | None = field(default=None, repr=False)  # the private half of a key that a deal announces
    memory: State | None = field(default=None, repr=False)
    opens: bytes | None = None  # the hash of the state from which this helps to open a sum
    remark: str = ""  # for the peer's own operator


class Journal(Protocol):
    def said(self, round_: int) -> Mapping[int, Message]:
        """By topic. A peer says one thing on a topic in a round, ever."""

    def outcome(self, round_: int) -> Outcome | None: ...

    def opened_set(self, state_hash: bytes) -> bytes | None: ...

    def seat_key(self, public_key: bytes) -> bytes | None: ...

    def seat_keys_before(self, round_: int) -> Set[bytes]:
        """The public halves of the seat keys that were made before that round."""

    def memory(self) -> State: ...


class BlobAccess(Protocol):
    def under(self, key: ViewingKey) -> "BlobAccess": ...

    def read(self, blob: BlobRef) -> Iterator[bytes]: ...

    def reader(self, blob: BlobRef) -> Callable[[], Iterator[bytes]]: ...

    def store(self, *pieces: Buffer) -> BlobRef: ...

    def store_blocks(self, blocks: Iterable[bytes], plain_bytes: int) -> BlobRef: ...


Work: TypeAlias = Callable[[BlobAccess], Draft | None]


@dataclass(frozen=True)
class Compute:
    """Run `work` off the loop, then sign and journal its draft. Work that gives None awaits another `attempt`."""

    round: int
    topic: Topic
    inputs: bytes
    work: Work
    attempt: Hashable = None
    not_before: int = 0


@dataclass(frozen=True)
class Send:
    message: Message


@dataclass(frozen=True)
class Erase:
    seat_keys: Set[bytes]


@dataclass(frozen=True)
class Fetch:
    blob: BlobRef
    not_before: int = 0


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[object, ...]
    not_before: int = 0


Action: TypeAlias = Compute | Send | Erase | Fetch | Call
