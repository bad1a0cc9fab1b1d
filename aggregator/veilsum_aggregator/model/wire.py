"""The one byte encoding (MessagePack, keys sorted) behind every message, record and hash."""

import hashlib
from typing import Annotated, TypeVar

import msgspec

T = TypeVar("T")
Bytes32 = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]


class MalformedError(Exception):
    """Bytes from a peer are not what the protocol allows."""


def encode(value: object) -> bytes:
    return msgspec.msgpack.encode(value, order="deterministic")


def decode(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MalformedError(f"not a valid {kind.__name__}: {error}") from error


def digest(purpose: str, *fields: object) -> bytes:
    """A hash that can stand for no other purpose, and for no other split into fields."""
    return hashlib.sha256(encode((f"veilsum/1/{purpose}", *fields))).digest()
