"""What a federation has agreed on so far, and its stored form."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.model.wire import Buffer, MalformedError, array_head, bytes_head, decode, encode, map_head

Arrays: TypeAlias = Mapping[str, NDArray[Any]]
Standings: TypeAlias = Mapping[str, tuple[float | None, ...]]  # what a rule remembers, by address
Reputations: TypeAlias = Mapping[str, int]  # from 0 to FULL, by address
FULL = 1000
Dtype: TypeAlias = Literal["<f4", "<f8", "<i8"]
MAX_CHECKPOINT_BYTES = 2**32 - 1


class _Array(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    dtype: Dtype
    shape: Annotated[tuple[Annotated[int, msgspec.Meta(ge=0)], ...], msgspec.Meta(max_length=32)]
    data: memoryview


class _State(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    arrays: dict[str, _Array]
    facts: dict[str, Any]


class _Checkpoint(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    version: Literal[1, 2]
    state: memoryview
    standings: dict[str, tuple[float | None, ...]]
    reputations: dict[str, Annotated[int, msgspec.Meta(ge=0, le=FULL)]] = {}


@dataclass(frozen=True, eq=False)
class State:
    """Named arrays and a few plain facts. Its hash is the model hash on chain."""

    arrays: Arrays = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)

    def under(self, prefix: str) -> Arrays:
        """The arrays whose names begin so, by the rest of their names."""
        return {name.removeprefix(prefix): array for name, array in self.arrays.items() if name.startswith(prefix)}

    def holding(self, prefix: str, arrays: Arrays) -> "State":
        """With just these under that prefix."""
        others = {name: array for name, array in self.arrays.items() if not name.startswith(prefix)}
        return State(others | {prefix + name: array for name, array in arrays.items()}, self.facts)

    def encode(self) -> bytes:
        return b"".join(self.pieces())

    def pieces(self) -> list[Buffer]:
        """Its stored form, in pieces that share the arrays' memory."""
        pieces: list[Buffer] = [array_head(2), map_head(len(self.arrays))]
        for name in sorted(self.arrays):
            array = self.arrays[name]
            pieces.append(encode(name) + encode((array.dtype.str, array.shape, bytes_head(array.nbytes))))
            pieces.append(array.ravel().view(np.uint8).data)
        return [*pieces, encode(self.facts)]

    @classmethod
    def decode(cls, data: Buffer) -> "State":
        stored = decode(data, _State)
        try:
            arrays = {name: np.frombuffer(a.data, a.dtype).reshape(a.shape).copy() for name, a in stored.arrays.items()}
        except ValueError as error:
            raise MalformedError(f"an array does not have its stated shape: {error}") from error
        try:
            encode(stored.facts)
        except TypeError as error:
            raise MalformedError(f"the facts could never be hashed: {error}") from error
        return cls(arrays, stored.facts)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    @cached_property
    def hash(self) -> bytes:
        sha256 = hashlib.sha256()
        for piece in self.pieces():
            sha256.update(piece)
        return sha256.digest()


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """All that a peer needs, besides the chain, to take part in the next round."""

    state: State
    standings: Standings = field(default_factory=dict)
    reputations: Reputations = field(default_factory=dict)

    def encode(self) -> bytes:
        return b"".join(self.pieces())

    def pieces(self) -> list[Buffer]:
        """Version 2 adds the reputations. A federation that keeps none stays at 1, which its audit compares."""
        state, rest = self.state.pieces(), [self.standings, *[self.reputations] * bool(self.reputations)]
        head = array_head(2 + len(rest)) + encode(2 if self.reputations else 1)
        return [head + encode(bytes_head(sum(map(len, state)))), *state, *map(encode, rest)]

    @classmethod
    def decode(cls, data: Buffer, model_hash: bytes) -> "Checkpoint":
        stored = decode(data, _Checkpoint)
        if hashlib.sha256(stored.state).digest() != model_hash:
            raise MalformedError("the checkpoint holds another model than the chain names")
        state = State.decode(stored.state)
        vars(state)["hash"] = model_hash  # spares hashing it again
        return cls(state, stored.standings, stored.reputations)
