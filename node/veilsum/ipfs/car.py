"""Blobs in a CAR file (version 1), as the blocks that Kubo makes of them, so that `ipfs dag import` takes it."""

import base64
import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

import msgspec

from veilsum.ipfs.kubo import BlobUnavailableError
from veilsum_aggregator.model.messages import BlobRef
from veilsum_aggregator.model.wire import encode

_CHUNK_BYTES, _MOST_LINKS = 2**20, 1024  # as in Kubo's import options
_RAW, _DAG_PB = b"\x01\x55\x12\x20", b"\x01\x70\x12\x20"  # a CID's version, codec, and SHA-256
_CID_BYTES = 36


class Shelved(msgspec.Struct, frozen=True):
    """A blob's leaves lie in order from its offset on, and the blocks that link them follow."""

    blob: BlobRef  # as it was posted; the blocks have another CID if its sender chunked it in another way
    offset: Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class _Node(NamedTuple):
    cid: bytes
    content_bytes: int
    tree_bytes: int


class CarWriter:
    def __init__(self, file: BinaryIO, root_cid: str) -> None:
        self._file = file
        root = base64.b32decode(root_cid[1:].upper() + "=" * 6)
        header = b"\xa2eroots\x81\xd8\x2a\x58\x25\0" + root + b"gversion\x01"  # in DAG-CBOR
        file.write(_varint(len(header)) + header)

    def add(self, blob: BlobRef, content: BinaryIO) -> Shelved:
        shelved, chunks = Shelved(blob, self._file.tell()), iter(lambda: content.read(_CHUNK_BYTES), b"")
        level = [_Node(self._put(_RAW, chunk), len(chunk), len(chunk)) for chunk in chunks]
        while len(level) > 1:
            level = [self._link(level[first : first + _MOST_LINKS]) for first in range(0, len(level), _MOST_LINKS)]
        return shelved

    def _link(self, children: list[_Node]) -> _Node:
        """A UnixFS file, in protobuf."""
        content_bytes = sum(child.content_bytes for child in children)
        links = [_field(2, _field(1, child.cid) + _field(2, b"") + _field(3, child.tree_bytes)) for child in children]
        sizes = [_field(4, child.content_bytes) for child in children]
        block = b"".join([*links, _field(1, b"".join([_field(1, 2), _field(3, content_bytes), *sizes]))])
        return _Node(self._put(_DAG_PB, block), content_bytes, len(block) + sum(c.tree_bytes for c in children))

    def _put(self, kind: bytes, block: bytes) -> bytes:
        cid = kind + hashlib.sha256(block).digest()
        self._file.writelines([_varint(_CID_BYTES + len(block)), cid, block])
        return cid


class CarReader:
    """Threads may share one. Its index is kept on disk, since it grows with the rounds."""

    def __init__(self, path: Path, index: Iterable[Shelved]) -> None:
        self._path, self._lock = path, threading.Lock()
        self._index = sqlite3.connect("", check_same_thread=False)
        self._index.execute("CREATE TABLE blobs (blob BLOB PRIMARY KEY, offset INTEGER)")
        rows = ((encode(shelved.blob), shelved.offset) for shelved in index)
        self._index.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", rows)

    def close(self) -> None:
        self._index.close()

    def has(self, blob: BlobRef, search_s: float = 0) -> bool:
        return self._offset(blob) is not None

    def download(self, cid: str, size: int, sha256: bytes, target: BinaryIO, timeout_s: float) -> None:
        if (offset := self._offset(BlobRef(cid, sha256, size))) is None or not self._path.is_file():
            raise BlobUnavailableError(f"{cid} is not in {self._path}.")
        digest = hashlib.sha256()
        for chunk in self._leaves(offset, size):
            digest.update(chunk)
            target.write(chunk)
        if digest.digest() != sha256 or target.tell() != size:
            raise BlobUnavailableError(f"{cid} in {self._path} does not match the hash that was posted for it.")

    def _offset(self, blob: BlobRef) -> int | None:
        with self._lock:
            row = self._index.execute("SELECT offset FROM blobs WHERE blob = ?", (encode(blob),)).fetchone()
        return row[0] if row else None

    def _leaves(self, offset: int, size: int) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            file.seek(min(offset, self._path.stat().st_size))
            for start in range(0, size, _CHUNK_BYTES):
                length = min(_CHUNK_BYTES, size - start)
                file.seek(len(_varint(_CID_BYTES + length)) + _CID_BYTES, os.SEEK_CUR)
                yield file.read(length)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return bytes([number << 3]) + _varint(value)
    return bytes([number << 3 | 2]) + _varint(len(value)) + value
