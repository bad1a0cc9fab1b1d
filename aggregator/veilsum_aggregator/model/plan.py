"""What one round sums, and so all that it may open."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Integers: TypeAlias = NDArray[np.int64]
Vectors: TypeAlias = Mapping[str, Integers]  # by part name
WORD = np.dtype("<i8")  # how one value travels


@dataclass(frozen=True)
class Part:
    name: str
    length: int
    bound: int  # on the Euclidean length of one peer's integers
    scale: float = 1.0  # the value of one integer step
    one_hot: bool = False  # the check also demands that all values are 0, but for at most one 1


@dataclass(frozen=True)
class Scoring:
    """The part that a rule may score, and the public facts that its scores are measured against."""

    part: Part
    typical_length: float  # of an update, in integer steps
    progress: Integers | None  # the way the model has moved since the start; None before it has


@dataclass(frozen=True)
class Plan:
    parts: tuple[Part, ...]
    scoring: Scoring | None = None
    sample: float = 1  # up to 1, the share of trainers drawn; above 1, their number
    preparatory: bool = False  # the round only prepares later ones, and trainers are not paid for it

    @property
    def length(self) -> int:
        return sum(part.length for part in self.parts)

    def cut(self, words: Integers) -> Vectors:
        """The parts' values, from one after the other."""
        ends = np.cumsum([part.length for part in self.parts])
        return {part.name: words[end - part.length : end] for part, end in zip(self.parts, ends, strict=True)}
