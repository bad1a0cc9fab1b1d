"""What one round sums, and so all that it may open."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Integers: TypeAlias = NDArray[np.int64]
Vectors: TypeAlias = Mapping[str, Integers]  # by part name
WORD = np.dtype("<i8")  # how one value travels
MIN_SCORED_LENGTH = 1024  # a few numbers a round would soon say much about a shorter vector


class Packing(Protocol):
    """How a part's values become bytes, where seats read them."""

    def size(self, length: int) -> int: ...

    def pack(self, values: Integers) -> bytes: ...

    def unpack(self, take: Callable[[int], bytes], length: int) -> Iterator[Integers]:
        """In blocks that depend on the length alone. `take` gives the next bytes, which nobody vouches for."""


@dataclass(frozen=True)
class Part:
    name: str
    length: int
    bound: int  # on the Euclidean length of one peer's integers
    scale: float = 1.0  # the value of one integer step
    one_hot: bool = False  # the check also demands that all values are 0, but for at most one 1
    packing: Packing | None = None  # without one, a word a value
    tallied: bool = False  # it holds counts, which are summed even under a robust aggregate


class Public(Protocol):
    """Integers that every member knows, read by slices. An array will do."""

    def __len__(self) -> int: ...

    def __getitem__(self, where: slice, /) -> Integers: ...


@dataclass(frozen=True)
class Scoring:
    """The part that a rule may score, and the public facts that its scores are measured against."""

    part: Part
    typical_length: float  # of an update, in integer steps
    progress: Public | None  # the way the model has moved since the start; None before it has
    last_step: Public | None = None  # the way it moved in the last round
    rows: Part | None = None  # the count by which each update is weighted
    outputs: int = 1  # of the model, as far as its tensors show
    fastest_pace: float = math.inf  # the length a row beyond which a rule may object

    @property
    def is_long_enough(self) -> bool:
        return self.part.length >= MIN_SCORED_LENGTH


@dataclass(frozen=True)
class Noise:
    """A last part that is never summed by itself. Those of a few updates, under fresh signs, go onto the first part.

    It has its own bound, since it is far longer than an update, and poison could hide in that much room.
    """

    part: Part
    givers: int  # exactly so many are added, or no sum opens
    spread: float  # of each value's discrete Gaussian, in integer steps


@dataclass(frozen=True)
class Plan:
    parts: tuple[Part, ...]
    scoring: Scoring | None = None
    sample: float = 1  # up to 1, the share of trainers drawn; above 1, their number
    preparatory: bool = False  # the round trains nothing, and trainers are not paid for it
    noise: Noise | None = None
    in_turn: bool = False  # each trainer goes on from its predecessor's work
    fixed_cohort: bool = False  # the first such round's trainers must all be in every later sum, and nobody else

    @property
    def summed(self) -> "Plan":
        """The parts that a sum has."""
        return replace(self, parts=self.parts[:-1], noise=None) if self.noise else self

    @property
    def length(self) -> int:
        return sum(part.length for part in self.parts)

    def part(self, name: str) -> Part:
        return next(part for part in self.parts if part.name == name)

    def spans(self) -> list[range]:
        """Where each part's values lie among an update's words."""
        ends = accumulate(part.length for part in self.parts)
        return [range(end - part.length, end) for part, end in zip(self.parts, ends, strict=True)]

    def cut(self, words: Integers) -> Vectors:
        return {part.name: words[span.start : span.stop] for part, span in zip(self.parts, self.spans(), strict=True)}
