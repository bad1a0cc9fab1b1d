"""Sealed blobs: added to IPFS, fetched from it into a folder, and read from there block by block."""

import copy
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np

from veilsum.ipfs.kubo import BlobUnavailableError, Kubo
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.encoding.sealing import SALT_BYTES, ViewingKey, key_id_of, reblocked
from veilsum_aggregator.model.messages import BlobRef
from veilsum_aggregator.model.state import Checkpoint
from veilsum_aggregator.model.wire import Buffer
from veilsum_aggregator.round.holdings import named_blob

_PATIENCE_S = 20
_SLOWEST_BYTES_PER_S = 2**20


class Source(Protocol):
    """What blobs are copied from, as they are from Kubo."""

    def has(self, blob: BlobRef, search_s: float) -> bool: ...

    def download(self, cid: str, size: int, sha256: bytes, target: BinaryIO, timeout_s: float) -> None: ...


class Blobs:
    """Files are named by their SHA-256. With no `kubo` or `source`, the folder is all there is. Threads may share one.

    With `on_pin`, what is fetched is also pinned, and it is told of every blob that the node now keeps.
    """

    def __init__(
        self,
        folder: Path,
        keyring: Keyring,
        kubo: Kubo | None = None,
        on_pin: Callable[[BlobRef], None] | None = None,
        *,
        source: Source | None = None,
    ) -> None:
        self._folder, self._keyring, self._kubo, self._on_pin = folder, keyring, kubo, on_pin
        self._source: Source | None = source or kubo
        self._verified: set[BlobRef] = set()
        self._added: set[BlobRef] = set()  # and so pinned already
        self._latest: dict[bytes, BlobRef] = {}  # what `store` last added, by its header
        self._storing = threading.Lock()

    def under(self, key: ViewingKey) -> "Blobs":
        """The same blobs, written and read with that key alone. Otherwise they are written with the first."""
        narrowed = copy.copy(self)
        narrowed._keyring = Keyring([key])
        return narrowed

    def forget(self, blob: BlobRef) -> None:
        """Take it out of the folder. IPFS keeps its copy."""
        self._verified.discard(blob)
        self._added.discard(blob)
        self._path(blob).unlink(missing_ok=True)

    def release(self) -> None:
        """Let go of all that was fetched. A folder that is all there is keeps its files."""
        for blob in list(self._verified) if self._source else ():
            self.forget(blob)
        self._verified.clear()

    def is_at_hand(self, blob: BlobRef, search_s: float = 0) -> bool:
        """Whether something is there under its name, or turns up in a search of that length."""
        return self._path(blob).exists() or bool(self._source and self._source.has(blob, search_s))

    def sealed(self, blob: BlobRef) -> BinaryIO:
        """Its bytes as they are on IPFS."""
        self.fetch(blob)
        return self._path(blob).open("rb")

    def store_blocks(self, blocks: Iterable[bytes], plain_bytes: int) -> BlobRef:
        return self._add(self._keyring.key().seal_blocks(blocks, plain_bytes, os.urandom(SALT_BYTES)))

    def store(self, *pieces: Buffer) -> BlobRef:
        """Whoever stores the same data gets the same reference. Peers that share a node add it once."""
        sealed = self._keyring.key().seal(*pieces)
        header = next(sealed)  # its salt is a hash of the data
        with self._storing:
            if self._latest.get(header) not in self._added:
                self._latest.clear()
                self._latest[header] = self._add(chain([header], sealed))
            return self._latest[header]

    def fetch(self, blob: BlobRef) -> None:
        """Make sure that the folder holds the blob, or raise BlobUnavailableError."""
        if blob in self._verified:
            return
        # The file may have come under another CID, which leaves this one unpinned.
        if self._path(blob).exists() and not self._on_pin:
            self._verify_file(blob)
        else:
            self._download(blob)
        self._verified.add(blob)

    def read(self, blob: BlobRef) -> Iterator[bytes]:
        yield from self.reader(blob)()

    def reader(self, blob: BlobRef) -> Callable[[], Iterator[bytes]]:
        """What reads it, in this process or another."""
        self.fetch(blob)
        return partial(_unsealed, os.fspath(self._path(blob)), blob.size, self._keyring)

    def load(self, reference: bytes) -> bytes:
        """The whole of a blob that the contract names."""
        return b"".join(self.read(named_blob(reference)))

    def holds(self, reference: bytes, pieces: Iterable[Buffer]) -> bool:
        """Whether a blob that the contract names is these bytes."""
        pairs = zip_longest(self.read(named_blob(reference)), reblocked(pieces), fillvalue=b"")
        return all(ours == bytes(theirs) for ours, theirs in pairs)

    def load_checkpoint(self, reference: bytes, model_hash: bytes) -> Checkpoint:
        blob, end = named_blob(reference), 0
        data = np.empty(blob.size, np.uint8).data  # joining the blocks would hold them twice
        for block in self.read(blob):
            data[end : end + len(block)], end = block, end + len(block)
        return Checkpoint.decode(data[:end], model_hash)

    def _path(self, blob: BlobRef) -> Path:
        return self._folder / blob.sha256.hex()

    def _add(self, sealed: Iterable[bytes]) -> BlobRef:
        assert self._kubo is not None
        sha256, size = hashlib.sha256(), 0

        def measured() -> Iterator[bytes]:
            nonlocal size
            for chunk in sealed:
                sha256.update(chunk)
                size += len(chunk)
                yield chunk

        blob = BlobRef(self._kubo.add(measured()), sha256.digest(), size)
        self._added.add(blob)
        if self._on_pin:
            self._on_pin(blob)
        return blob

    def _verify_file(self, blob: BlobRef) -> None:
        with self._path(blob).open("rb") as file:
            if hashlib.file_digest(file, "sha256").digest() != blob.sha256 or file.tell() != blob.size:
                raise BlobUnavailableError(f"{self._path(blob)} does not match the hash that was posted for it.")

    def _download(self, blob: BlobRef) -> None:
        if self._source is None:
            raise BlobUnavailableError(f"{self._path(blob)} is missing.")
        timeout_s = fetching_s(blob)
        descriptor, staged = tempfile.mkstemp(".partial", dir=self._folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                self._source.download(blob.cid, blob.size, blob.sha256, file, timeout_s)
            if self._kubo and self._on_pin and blob not in self._added:
                self._on_pin(blob)  # first, so that a crash leaves no pin unaccounted for
                try:
                    self._kubo.pin(blob.cid, timeout_s)
                except BlobUnavailableError:  # a garbage collection came between, so give the node its blocks again
                    with Path(staged).open("rb") as file:
                        self._add(iter(lambda: file.read(2**20), b""))
            Path(staged).replace(self._path(blob))
        finally:
            Path(staged).unlink(missing_ok=True)


def fetching_s(blob: BlobRef) -> float:
    """How long it may take to arrive."""
    return _PATIENCE_S + blob.size / _SLOWEST_BYTES_PER_S


def _unsealed(path: str, size: int, keyring: Keyring) -> Iterator[bytes]:
    """No file stays open between blocks, since a seat reads all of a round's updates side by side."""

    def reading() -> Callable[[int], bytes]:
        place = 0

        def read(length: int) -> bytes:
            nonlocal place
            descriptor, place = os.open(path, os.O_RDONLY), place + length
            try:
                return os.pread(descriptor, length, place - length)
            finally:
                os.close(descriptor)

        return read

    yield from keyring.key(key_id_of(reading())).unseal(reading(), size)
