"""A federation's viewing keys. It gets a new one whenever a member is removed."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Annotated

import msgspec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap, aes_key_wrap

from veilsum_aggregator.encoding.sealing import OtherKeyError, ViewingKey, derive
from veilsum_aggregator.model.messages import Record
from veilsum_aggregator.model.wire import Bytes32


class Rotation(Record, frozen=True):
    """The data of a motion that changes the viewing key, from the next round on."""

    key_id: Annotated[bytes, msgspec.Meta(min_length=8, max_length=8)]
    parcels: tuple[bytes, ...]  # by member number; empty for those who are left out

    @classmethod
    def to(cls, key: ViewingKey, box_keys: Sequence[bytes]) -> "Rotation":
        """The same key gives the same parcels, so whoever opens one can check all the others."""
        return cls(key.id, tuple(parcel_of(key.secret, box_key) for box_key in box_keys))

    def open(self, member: int, box_key: bytes) -> ViewingKey | None:
        key = ViewingKey(opened(self.parcels[member], box_key) if member < len(self.parcels) else b"")
        return key if len(key.secret) == 32 and key.id == self.key_id else None


class Grant(Record, frozen=True, tag="grant"):
    """The data of a motion that lets an outsider read the record: an invitation, sealed to its box key."""

    box_key: Bytes32
    parcel: bytes

    @classmethod
    def to(cls, box_key: bytes, text: bytes) -> "Grant":
        """The same text gives the same parcel, so each voter can check what it signs. Spaces pad it."""
        return cls(box_key, parcel_of(text + b" " * (-len(text) % 8), box_key))

    def open(self, box_key: bytes) -> bytes:
        return opened(self.parcel, box_key)


def parcel_of(secret: bytes, box_key: bytes) -> bytes:
    """It is empty if the recipient announced no usable key."""
    ephemeral = derive(secret, "rotation sender", box_key)
    sender = X25519PrivateKey.from_private_bytes(ephemeral).public_key().public_bytes_raw()
    with suppress(ValueError):
        return sender + aes_key_wrap(_wrapping_key(ephemeral, box_key, sender), secret)
    return b""


def opened(parcel: bytes, box_key: bytes) -> bytes:
    """It is empty if the parcel is not for that key."""
    with suppress(ValueError, InvalidUnwrap):
        return aes_key_unwrap(_wrapping_key(box_key, parcel[:32], parcel[:32]), parcel[32:])
    return b""


def _wrapping_key(own: bytes, other: bytes, sender: bytes) -> bytes:
    shared = X25519PrivateKey.from_private_bytes(own).exchange(X25519PublicKey.from_public_bytes(other))
    return derive(shared, "rotation parcel", sender)


class Keyring:
    """The first key is the one that the federation was founded with."""

    def __init__(self, keys: Iterable[ViewingKey]) -> None:
        self._keys = {key.id: key for key in keys}

    def __iter__(self) -> Iterator[ViewingKey]:
        return iter(self._keys.values())

    def __len__(self) -> int:
        return len(self._keys)

    def holds(self, key_id: bytes | None) -> bool:
        return key_id in self._keys or (key_id is None and bool(self))

    def add(self, key: ViewingKey) -> None:
        self._keys.setdefault(key.id, key)

    def key(self, key_id: bytes | None = None) -> ViewingKey:
        """With no id, the first."""
        if not self.holds(key_id):
            raise OtherKeyError("it is sealed under another viewing key")
        return next(iter(self)) if key_id is None else self._keys[key_id]
