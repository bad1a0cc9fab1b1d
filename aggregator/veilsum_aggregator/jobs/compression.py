"""`compression`: the training job, with shorter updates. Only the weights are compressed.

A *projection* is linear, so it works under masks: the job is shown a model whose weights are their own coordinates.
A *packing* is each trainer's own choice of values, so seats must read them; the job's sum stays as it is.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.encoding.frames import CountSketch, Floats, Frame, LowRank, Whole
from veilsum_aggregator.encoding.gauge import Histogram, histogram_part, mark
from veilsum_aggregator.encoding.matrices import Matrix
from veilsum_aggregator.encoding.packing import LowBit, TopK, as_read
from veilsum_aggregator.encoding.rounding import length_of
from veilsum_aggregator.jobs.training import (
    LAST_STEP,
    WEIGHTS,
    Tensor,
    TrainingFacts,
    TrainingJob,
    encode_update,
    outputs_of,
    weight_of,
    weights_in,
)
from veilsum_aggregator.model.interfaces import CannotContributeError, Job
from veilsum_aggregator.model.plan import WORD, Plan, Vectors
from veilsum_aggregator.model.state import Arrays, State
from veilsum_aggregator.model.wire import digest

Framing: TypeAlias = Callable[[tuple[int, ...], bytes, Matrix | None], Frame]  # from a shape, a seed and a guide
# Arrays of the state. No name in a state_dict begins with a dot.
_PROGRESS, _GUIDE = ".progress", ".guide."
_TURNS = "turns"  # a fact: how often the frames have changed. Not `steps`, which a veto moves on without them.
_COORDINATES = Tensor(".coordinates", "float64", WEIGHTS)
_LARGEST = 1e30  # of a coordinate, so that no sum of them overflows float32 and leaves a NaN, whose bits vary
_FEWEST_SKETCHED = 4096


class Encoded(NamedTuple):
    vectors: Vectors
    unsent: NDArray[np.float32] | None  # of the change to the weights, flat: what a trainer should carry on with


class Compression(Protocol):
    @property
    def dtype(self) -> type:
        """In which a trainer should give its change to the weights."""

    def wrap(self, job: TrainingJob) -> Job: ...

    def sent(self, state: State) -> tuple[int, int]:
        """How many values stand for the weights in an update, and how many bytes they take."""

    def encode(self, state: State, changes: Arrays, rows: int, plan: Plan, rng: np.random.Generator) -> Encoded:
        """It may overwrite changes that have its own `dtype`."""


@dataclass(frozen=True)
class Dense:
    dtype = np.float64

    def wrap(self, job: TrainingJob) -> Job:
        return job

    def sent(self, state: State) -> tuple[int, int]:
        return weights_in(state), WORD.itemsize * weights_in(state)

    def encode(self, state: State, changes: Arrays, rows: int, plan: Plan, rng: np.random.Generator) -> Encoded:
        return Encoded(encode_update(changes, rows, plan, rng), None)


def low_rank(rank: int, shape: tuple[int, ...], seed: bytes, guide: Matrix | None) -> Frame:
    """A tensor's first axis against all its others. One that this would not halve travels whole."""
    size = math.prod(shape)
    frame = LowRank(shape[0], size // shape[0], rank, seed, guide) if shape else None
    return frame if frame and rank < min(frame.height, frame.width) and 2 * frame.length <= size else Whole(size)


def count_sketch(ratio: int, shape: tuple[int, ...], seed: bytes, guide: Matrix | None) -> Frame:
    """Small tensors, such as biases and a last layer, cost little and bear noise least."""
    size = math.prod(shape)
    return CountSketch(size, ratio, seed) if size >= _FEWEST_SKETCHED else Whole(size)


class _Piece(NamedTuple):
    name: str
    frame: Frame
    values: slice  # its places among the flat weights
    coordinates: slice


@dataclass(frozen=True)
class Projection:
    framing: Framing
    dtype = np.float32

    def wrap(self, job: TrainingJob) -> Job:
        return ProjectedJob(job, self)

    def sent(self, state: State) -> tuple[int, int]:
        values = sum(piece.frame.length for piece in self.pieces(state))
        return values, WORD.itemsize * values

    def encode(self, state: State, changes: Arrays, rows: int, plan: Plan, rng: np.random.Generator) -> Encoded:
        change, pieces = changes[WEIGHTS].astype(np.float32, copy=False), list(self.pieces(state))
        coordinates = np.concatenate([piece.frame.coordinates(change[piece.values], None) for piece in pieces])
        if not np.isfinite(coordinates).all():
            raise CannotContributeError("its change is too large to compress; lower lr, or scale the data")
        vectors = dict(encode_update({**changes, WEIGHTS: coordinates}, rows, plan, rng))
        is_first = not (TrainingFacts.of(state).steps or plan.noise)  # with noise, the bound is fixed
        expected = length_of(change) if is_first else 0
        if not plan.preparatory:
            for _, frame, values, own in pieces:
                frame.add(-coordinates[own], change[values], change[values])
                if frame.feedback != 1:
                    change[values] *= frame.feedback
        if is_first:
            # Random frames catch little. The next bound must fit a whole change, and all that is carried over.
            expected += 0 if plan.preparatory else length_of(change)
            marks = histogram_part(WEIGHTS).name
            vectors[marks] = mark(rows * expected, Histogram(vectors[marks]).clipped > 0)
        return Encoded(vectors, None if plan.preparatory else change)

    def pieces(self, state: State) -> Iterator[_Piece]:
        value = coordinate = 0
        for tensor in TrainingFacts.of(state).groups(state.arrays)[WEIGHTS]:
            array, seed = state.arrays[tensor.name], digest("frame", state.facts.get(_TURNS, 0), tensor.name)
            frame = self.framing(array.shape, seed, state.arrays.get(_GUIDE + tensor.name))
            yield _Piece(
                tensor.name, frame, slice(value, value + array.size), slice(coordinate, coordinate + frame.length)
            )
            value, coordinate = value + array.size, coordinate + frame.length


@dataclass(frozen=True)
class ProjectedJob:
    """The state keeps the progress and the last step in the coming round's coordinates, so `plan` is cheap."""

    job: TrainingJob
    projection: Projection

    def plan(self, state: State) -> Plan:
        zeros = np.zeros(self.projection.sent(state)[0], np.float32)
        job = replace(self.job, origin=_in_coordinates(state, zeros))
        plan = job.plan(_in_coordinates(state, state.arrays.get(_PROGRESS, zeros)))
        return replace(plan, scoring=plan.scoring and replace(plan.scoring, outputs=outputs_of(state)))

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        zeros = np.zeros(self.projection.sent(state)[0])
        after = replace(self.job, server=None).advance(_in_coordinates(state, zeros), plan, total)
        arrays, facts = dict(after.arrays), {**after.facts, "tensors": state.facts["tensors"]}
        mean = np.clip(arrays.pop(_COORDINATES.name), -_LARGEST, _LARGEST)
        if WEIGHTS not in total:
            return State(arrays, facts)

        pieces = list(self.projection.pieces(state))
        arrays |= self._moved(state.arrays, pieces, mean)
        for piece in pieces:
            if (guide := piece.frame.next_guide(mean[piece.coordinates])) is not None:
                arrays[_GUIDE + piece.name] = guide
        facts[_TURNS] = facts.get(_TURNS, 0) + 1
        pieces = list(self.projection.pieces(State(arrays, facts)))
        arrays[_PROGRESS] = _moved_since(self.job.origin.arrays, arrays, pieces)
        if self.job.scrutinised:
            arrays[LAST_STEP] = _moved_since(state.arrays, arrays, pieces)
        return State(arrays, facts)

    def _moved(self, before: Arrays, pieces: list[_Piece], mean: Floats) -> Arrays:
        after = {piece.name: np.empty(before[piece.name].shape, before[piece.name].dtype) for piece in pieces}
        if self.job.server is None:
            for name, frame, _, own in pieces:
                frame.add(mean[own], before[name].ravel(), after[name].ravel())
            return after
        # Adam's moments belong to the weights, and not to coordinates that change with each round.
        change = np.zeros(pieces[-1].values.stop)
        for _, frame, values, own in pieces:
            frame.add(mean[own], change[values], change[values])
        step, moments = self.job.server.step(change, before)
        for name, _, values, _ in pieces:
            after[name].ravel()[:] = before[name].ravel() + step[values]
        return {**after, **moments}


def _in_coordinates(state: State, weights: NDArray[Any]) -> State:
    others = [tensor for tensor in TrainingFacts.of(state).tensors if tensor.group != WEIGHTS]
    tensors = msgspec.to_builtins([_COORDINATES, *others])
    return State({**state.arrays, _COORDINATES.name: weights}, {**state.facts, "tensors": tensors})


def _moved_since(before: Arrays, after: Arrays, pieces: list[_Piece]) -> NDArray[np.float32]:
    moves = [piece.frame.coordinates(after[piece.name].ravel(), before[piece.name].ravel()) for piece in pieces]
    return np.asarray(np.clip(np.nan_to_num(np.concatenate(moves)), -_LARGEST, _LARGEST), np.float32)


@dataclass(frozen=True)
class Packed:
    packing: TopK | LowBit
    dtype = np.float32

    def wrap(self, job: TrainingJob) -> Job:
        return PackedJob(job, self.packing)

    def sent(self, state: State) -> tuple[int, int]:
        return self.packing.kept(weights_in(state)), self.packing.size(weights_in(state))

    def encode(self, state: State, changes: Arrays, rows: int, plan: Plan, rng: np.random.Generator) -> Encoded:
        trimmed = self.packing.trimmed(changes[WEIGHTS])
        vectors = dict(encode_update({**changes, WEIGHTS: trimmed}, rows, plan, rng))
        part = next((part for part in plan.parts if part.name == WEIGHTS), None)
        if part is None or not (weight := weight_of(length_of(trimmed), rows, plan)):
            return Encoded(vectors, None)
        # Coarse steps can lengthen an update that just fitted.
        while (read := as_read(vectors[WEIGHTS], part)) @ read > part.bound**2:
            vectors[WEIGHTS] = np.trunc(vectors[WEIGHTS] * 0.95).astype(np.int64)
        unsent = changes[WEIGHTS] - np.multiply(read, part.scale / weight, out=trimmed)
        return Encoded({**vectors, WEIGHTS: read}, unsent.astype(np.float32))


@dataclass(frozen=True)
class PackedJob:
    job: TrainingJob
    packing: TopK | LowBit

    def plan(self, state: State) -> Plan:
        plan = self.job.plan(state)
        parts = {
            part.name: replace(part, packing=self.packing) if part.name == WEIGHTS else part for part in plan.parts
        }
        scoring = plan.scoring and replace(plan.scoring, part=parts[WEIGHTS])
        return replace(plan, parts=tuple(parts.values()), scoring=scoring)

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        return self.job.advance(state, plan, total)
