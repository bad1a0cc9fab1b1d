"""A federation's viewing keys. It gets a new one whenever a member is removed."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Annotated

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from veilsum_aggregator.encoding.sealing import OtherKeyError, ViewingKey
from veilsum_aggregator.model.messages import Record

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_PURPOSE = b"veilsum/1/viewing key"


def seal_parcel(contents: bytes, public_key: bytes, purpose: bytes) -> bytes:
    """It is empty if the recipient announced no usable key."""
    with suppress(ValueError):
        return _SUITE.encrypt(contents, X25519PublicKey.from_public_bytes(public_key), purpose)
    return b""


def open_parcel(parcel: bytes, private_key: bytes, purpose: bytes) -> bytes:
    """It is empty if the parcel was not for us."""
    with suppress(InvalidTag, ValueError):
        return _SUITE.decrypt(parcel, X25519PrivateKey.from_private_bytes(private_key), purpose)
    return b""


class Rotation(Record, frozen=True):
    """The data of a motion that changes the viewing key, from the next round on."""

    key_id: Annotated[bytes, msgspec.Meta(min_length=8, max_length=8)]
    parcels: tuple[bytes, ...]  # by member number; empty for those who are left out

    @classmethod
    def to(cls, key: ViewingKey, box_keys: Sequence[bytes]) -> "Rotation":
        return cls(key.id, tuple(seal_parcel(key.secret, box_key, _PURPOSE) for box_key in box_keys))

    def open(self, member: int, box_key: bytes) -> ViewingKey | None:
        secret = open_parcel(self.parcels[member], box_key, _PURPOSE) if member < len(self.parcels) else b""
        return ViewingKey(secret) if len(secret) == 32 and ViewingKey(secret).id == self.key_id else None


class Keyring:
    """The first key is the one that the federation was founded with."""

    def __init__(self, keys: Iterable[ViewingKey]) -> None:
        self._keys = {key.id: key for key in keys}

    def __iter__(self) -> Iterator[ViewingKey]:
        return iter(self._keys.values())

    def add(self, key: ViewingKey) -> None:
        self._keys.setdefault(key.id, key)

    def key(self, key_id: bytes | None = None) -> ViewingKey:
        """With no id, the first."""
        if key_id is None:
            return next(iter(self))
        if key_id not in self._keys:
            raise OtherKeyError("it is sealed under another viewing key")
        return self._keys[key_id]
