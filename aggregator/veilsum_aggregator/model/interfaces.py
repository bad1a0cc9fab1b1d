"""The seams. A round is written against these, and never asks which job, rule or veil it has."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeAlias, TypeVar

from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import Standings, State

T = TypeVar("T")
Entropy: TypeAlias = Callable[[int], bytes]  # gives that many secret random bytes


class Job(Protocol):
    """Pure and public. It may use only arithmetic that every CPU rounds alike."""

    def plan(self, state: State) -> Plan | None:
        """What the next round sums, or None when the job is finished."""

    def advance(self, state: State, plan: Plan, total: Vectors) -> State: ...


class CannotContributeError(Exception):
    """A trainer sits this round out. The message says why, and stays with the peer."""


class Trainer(Protocol):
    """The job's private half, which holds the data. Its memory is journalled with each update."""

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]: ...


@dataclass(frozen=True)
class Scores:
    """One update's agreement with the model's progress, and with the hidden reference.

    An update of twice the median length that points straight along either one scores about 1.
    """

    progress: float | None
    reference: float


@dataclass(frozen=True)
class Verdict:
    objection: str | None = None  # None keeps the update
    merit: float = 0.0  # when too few are kept, the highest are added back


class Rule(Protocol):
    @property
    def needs_scores(self) -> bool: ...

    def choose(self, scores: Mapping[str, Scores], standings: Standings) -> tuple[dict[str, Verdict], Standings]: ...


@dataclass(frozen=True)
class Hidden:
    """A posted update, as a validator meets it."""

    context: bytes  # binds the masks to the chain, contract, round, keys and sender
    ephemeral_key: bytes
    sha256: bytes
    blocks: Callable[[], Iterable[bytes]]


@dataclass(frozen=True)
class Seat:
    index: int
    piece_keys: Mapping[int, bytes]  # the private key of every piece but its own


@dataclass(frozen=True)
class Opened(Generic[T]):
    value: T
    liars: frozenset[int]  # seats whose shares disagree with it


class Veil(Protocol):
    """One privacy mode. Updates and sums pass through it in blocks."""

    @property
    def quorum(self) -> int: ...

    @property
    def sum_quorum(self) -> int:
        """How many agreeing shares open a sum."""

    @property
    def min_updates(self) -> int: ...

    def update_bytes(self, plan: Plan) -> int: ...

    def sum_bytes(self, plan: Plan) -> int: ...

    def hide(
        self, vectors: Vectors, plan: Plan, pieces: Sequence[bytes], context: bytes, entropy: Entropy
    ) -> tuple[bytes, Iterator[bytes]]:
        """The ephemeral public key, and the hidden update's blocks."""

    def check(self, update: Hidden, plan: Plan, seat: Seat, inputs: bytes) -> bytes:
        """A share of a number that is zero only if every part is within its bound."""

    def score(
        self, updates: Sequence[Hidden], references: Sequence[frozenset[int]], plan: Plan, seat: Seat, inputs: bytes
    ) -> list[tuple[bytes, bytes]]:
        """For each update, shares of its products with the progress and with the others in its reference."""

    def add(self, updates: Iterable[Hidden], plan: Plan, seat: Seat) -> Iterator[bytes]: ...

    def open_number(self, shares: Mapping[int, bytes]) -> Opened[int] | None: ...

    def open_sum(self, shares: Mapping[int, Iterable[bytes]], plan: Plan) -> Opened[Vectors] | None: ...
