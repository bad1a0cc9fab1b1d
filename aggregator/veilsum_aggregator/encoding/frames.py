"""Short coordinates for a change to one tensor. They are linear, so their sum stands for the sum of the changes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.encoding.direction import change_between
from veilsum_aggregator.encoding.matrices import Matrix, add_product, both_products, mirrors_of, reflect
from veilsum_aggregator.encoding.spreading import signs_from
from veilsum_aggregator.model.wire import MalformedError, digest

Floats: TypeAlias = NDArray[np.float64]
Flat: TypeAlias = NDArray[Any]  # a tensor's values, as floats of either width
_SHAKE = 2.0**-12  # of a guide's largest value. Bases that see nothing of the updates would otherwise stay for good.


class Frame(Protocol):
    @property
    def length(self) -> int: ...

    @property
    def feedback(self) -> float:
        """The share of what was not sent that a trainer should carry on with."""

    def coordinates(self, after: Flat, before: Flat | None) -> Floats: ...

    def add(self, coordinates: Floats, base: Flat, out: Flat) -> None:
        """The change that they stand for. `out` may be `base`."""

    def next_guide(self, coordinates: Floats) -> Matrix | None:
        """What the next round's frame should know of this round's sum."""


@dataclass(frozen=True, eq=False)
class Whole:
    """For a tensor that is not worth compressing."""

    length: int
    feedback = 1.0

    def coordinates(self, after: Flat, before: Flat | None) -> Floats:
        return after.astype(np.float64) if before is None else change_between(before, after)

    def add(self, coordinates: Floats, base: Flat, out: Flat) -> None:
        out[:] = base + coordinates

    def next_guide(self, coordinates: Floats) -> None:
        return None


@dataclass(frozen=True, eq=False)
class LowRank:
    """A change M as P'M, and the part of MQ at right angles to P, for public orthonormal P and Q.

    These are orthonormal coordinates of M's projection: no coordinates stand for a change longer than themselves,
    or for none. P and Q follow the sums by subspace iteration, as in PowerSGD (Vogels et al. 2019). That takes two
    sums a round; here both products use the last round's bases, and travel together.
    """

    height: int
    width: int
    rank: int
    seed: bytes
    guide: Matrix | None  # the last sum's (MQ)' and P'M, side by side
    feedback = 1.0

    @property
    def length(self) -> int:
        return self.rank * (self.height + self.width - self.rank)

    def coordinates(self, after: Flat, before: Flat | None) -> Floats:
        shape = self.height, self.width
        by_left, by_right = both_products(
            after.reshape(shape), None if before is None else before.reshape(shape), *self._bases
        )
        by_right = by_right.astype(np.float64)
        reflect(by_right, self._mirrors[0])
        return np.concatenate([by_left, by_right[:, self.rank :]], axis=None)

    def add(self, coordinates: Floats, base: Flat, out: Flat) -> None:
        (left, right), (by_left, rest), shape = self._bases, self._factors(coordinates), (self.height, self.width)
        add_product(base.reshape(shape), np.vstack([left, rest]), np.vstack([by_left, right]), out.reshape(shape))

    def next_guide(self, coordinates: Floats) -> Matrix:
        (left, right), (by_left, by_right) = self._bases, self._factors(coordinates)
        corner = np.zeros((self.rank, self.rank), np.float32)
        add_product(corner, by_left.T.copy(), right.T.copy(), corner)
        add_product(by_right, corner, left, by_right)
        return np.hstack([by_right, by_left])

    def _factors(self, coordinates: Floats) -> tuple[Matrix, Matrix]:
        by_left, turned = np.split(coordinates, [self.rank * self.width])
        rest = np.hstack([np.zeros((self.rank, self.rank)), turned.reshape(self.rank, -1)])
        reflect(rest, self._mirrors[0][::-1].copy())
        return by_left.reshape(self.rank, -1).astype(np.float32), rest.astype(np.float32)

    @cached_property
    def _mirrors(self) -> list[Matrix]:
        shape = self.rank, self.height + self.width
        rows = signs_from(self.seed, shape[0] * shape[1]).reshape(shape) * _SHAKE
        if self.guide is not None:
            if self.guide.shape != shape:
                raise MalformedError("the state's bases do not fit its model")
            rows += self.guide.astype(np.float64) / (float(np.abs(self.guide).max()) or 1)
        return [mirrors_of(side.copy()) for side in np.hsplit(rows, [self.height])]

    @cached_property
    def _bases(self) -> list[Matrix]:
        """P' and Q'."""
        bases = [np.eye(*mirrors.shape) for mirrors in self._mirrors]
        for basis, mirrors in zip(bases, self._mirrors, strict=True):
            reflect(basis, mirrors[::-1].copy())
        return [basis.astype(np.float32) for basis in bases]


@dataclass(frozen=True, eq=False)
class CountSketch:
    """Each value goes into a bucket with a random sign, and is read back as that bucket with that sign.

    The reading is unbiased, and its error is the root of `ratio - 1` times as long as the change. So error feedback
    is damped by `ratio`, which leaves the least noise in the model; in full it would grow without end.
    """

    size: int
    ratio: int  # values a bucket
    seed: bytes

    @property
    def length(self) -> int:
        return -(-self.size // self.ratio)

    @property
    def feedback(self) -> float:
        return 1 / self.ratio

    def coordinates(self, after: Flat, before: Flat | None) -> Floats:
        buckets = np.zeros(self.length)
        for values, places, signs in self._runs():
            buckets[places] += signs * (
                after[values] if before is None else change_between(before[values], after[values])
            )
        return buckets

    def add(self, coordinates: Floats, base: Flat, out: Flat) -> None:
        for values, places, signs in self._runs():
            out[values] = base[values] + signs * coordinates[places]

    def next_guide(self, coordinates: Floats) -> None:
        return None

    def _runs(self) -> Iterator[tuple[slice, slice, NDArray[np.int8]]]:
        """Each lap of the buckets starts at a random one and wraps around, so that memory is read in order."""
        for start in range(0, self.size, self.length):
            count, seed = min(self.length, self.size - start), digest("lap", self.seed, start)
            first, signs = int.from_bytes(seed) % self.length, signs_from(seed, count)
            turn = min(self.length - first, count)
            yield slice(start, start + turn), slice(first, first + turn), signs[:turn]
            yield slice(start + turn, start + count), slice(count - turn), signs[turn:]
