"""The seams. A round is written against these, and never asks which job, rule or veil it has."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.model.plan import Plan, Scoring, Vectors
from veilsum_aggregator.model.questions import Survey
from veilsum_aggregator.model.state import Standings, State

T = TypeVar("T")
Entropy: TypeAlias = Callable[[int], bytes]  # gives that many secret random bytes
Answers: TypeAlias = Sequence[Mapping[str, int]]  # for each update, by the question's name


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
class Assessment:
    """How a model does on a validator's held-out rows."""

    rows: int
    loss: float  # infinite if it is not a number
    errors: tuple[int, ...] | None  # for each class its rows that were missed, then for each those taken for it


class CannotJudgeError(Exception):
    """A seat abstains. The message says why, and stays with the peer."""


class Judge(Protocol):
    """A validator's held-out rows."""

    def assess(self, state: State) -> Assessment: ...


@dataclass(frozen=True)
class Panel:
    """The updates that passed the bound, which a rule knows by their places."""

    senders: tuple[str, ...]
    seated: frozenset[int]  # the places of the seated validators' own
    scoring: Scoring
    standings: Standings
    opinions: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by seat, if the seats were polled


@dataclass(frozen=True)
class Verdict:
    objection: str | None = None  # None keeps the update
    merit: float = 0.0  # when too few are kept, the highest are added back
    contribution: float | None = 1.0  # the part of a full reward that a kept update earns; None under any pay


class RuleError(Exception):
    """A rule gives no verdicts, and the round is void. The message says why."""


class Rule(Protocol):
    """Like a job, it may use only arithmetic that every CPU rounds alike."""

    @property
    def most_updates(self) -> int | None:
        """No more trainers than this are drawn for a round."""

    def ask(self, panel: Panel) -> Survey: ...

    def choose(self, panel: Panel, survey: Survey, answers: Answers) -> tuple[list[Verdict], Standings]: ...


@dataclass(frozen=True)
class Crowd:
    """The changes that a robust aggregate is taken of."""

    count: int
    seated: frozenset[int]
    products: Callable[[], NDArray[np.float64]]  # the inner product of every pair, which takes a pass over them


Mixer: TypeAlias = Callable[[NDArray[np.float64]], NDArray[np.float64]]  # from some values of each change to one row
Blend: TypeAlias = Callable[[Crowd], Mixer]  # like a rule, it may use only arithmetic that every CPU rounds alike


@dataclass(frozen=True)
class Hidden:
    """A posted update, as a validator meets it."""

    context: bytes  # binds the masks to the chain, contract, round, keys and sender
    ephemeral_key: bytes
    sha256: bytes
    blocks: Callable[[], Iterable[bytes]]
    seated: bool = False  # it is a seated validator's own
    signs: bytes | None = None  # the seed of those that its noise gets, if that is added

    @property
    def identity(self) -> tuple[bytes, bytes, bytes]:
        return self.context, self.ephemeral_key, self.sha256


@dataclass(frozen=True)
class Seat:
    index: int
    piece_keys: Mapping[int, bytes]  # the private key of every piece but its own


@dataclass(frozen=True)
class Opened(Generic[T]):
    value: T
    liars: frozenset[int]  # seats whose shares disagree with it


class Spool(Protocol):
    """Blocks that are put aside, so that they take no memory."""

    def write(self, blocks: Iterable[bytes]) -> None: ...

    def read(self) -> Iterable[bytes]: ...


class Workroom(Protocol):
    """What a host lends a seat for its long work."""

    def spool(self) -> Spool: ...

    def run(self, work: Callable[..., T], *arguments: object) -> T:
        """Perhaps in another process, so all of it must pickle."""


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

    def having_read(
        self, updates: Sequence[Hidden], survey: Survey | None, plan: Plan, seat: Seat, room: Workroom | None
    ) -> "Veil":
        """A veil that gives the same answers, and those about these updates sooner."""

    def check(self, update: Hidden, plan: Plan, seat: Seat, inputs: bytes) -> bytes:
        """A share of a number that is zero only if every part is within its bound."""

    def score(
        self, updates: Sequence[Hidden], survey: Survey, plan: Plan, seat: Seat, inputs: bytes
    ) -> list[list[bytes]]:
        """For each update, a share of each bundle of answers."""

    def add(self, updates: Iterable[Hidden], plan: Plan, seat: Seat) -> Iterator[bytes]: ...

    def open_numbers(self, shares: Mapping[int, bytes], count: int) -> Opened[list[int]] | None: ...

    def open_sum(self, shares: Mapping[int, Iterable[bytes]], plan: Plan) -> Opened[Vectors] | None: ...
