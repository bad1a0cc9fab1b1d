"""Sealed blobs: added to IPFS, fetched from it into a folder, and read from there block by block."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from veilsum.ipfs.kubo import BlobUnavailableError, Kubo
from veilsum_aggregator.encoding.sealing import SALT_BYTES, ViewingKey
from veilsum_aggregator.model.messages import BlobRef
from veilsum_aggregator.model.state import MAX_CHECKPOINT_BYTES, Checkpoint
from veilsum_aggregator.model.wire import MalformedError, decode

_PATIENCE_S = 20
_SLOWEST_BYTES_PER_S = 2**20


class Blobs:
    """Files are named by their SHA-256. With no `kubo`, the folder is all there is. Threads may share one."""

    def __init__(self, folder: Path, viewing_key: ViewingKey, kubo: Kubo | None = None, *, pin: bool = False) -> None:
        self._folder, self._viewing_key, self._kubo, self._pin = folder, viewing_key, kubo, pin
        self._verified: set[BlobRef] = set()

    def store_blocks(self, blocks: Iterable[bytes], plain_bytes: int) -> BlobRef:
        return self._add(self._viewing_key.seal_blocks(blocks, plain_bytes, os.urandom(SALT_BYTES)))

    def store(self, data: bytes) -> BlobRef:
        """Whoever stores the same data gets the same reference."""
        return self._add(self._viewing_key.seal(data))

    def fetch(self, blob: BlobRef) -> None:
        """Make sure that the folder holds the blob, or raise BlobUnavailableError."""
        if blob in self._verified:
            return
        if self._path(blob).exists():
            self._verify_file(blob)
        else:
            self._download(blob)
        self._verified.add(blob)

    def read(self, blob: BlobRef) -> Iterator[bytes]:
        self.fetch(blob)
        with self._path(blob).open("rb") as file:
            yield from self._viewing_key.unseal(file.read, blob.size)

    def load(self, reference: bytes) -> bytes:
        """The whole of a blob that the contract names."""
        blob = decode(reference, BlobRef)
        if blob.size > MAX_CHECKPOINT_BYTES:
            raise MalformedError(f"{blob.cid} is said to be {blob.size} bytes long, which is over the limit")
        return b"".join(self.read(blob))

    def load_checkpoint(self, reference: bytes, model_hash: bytes) -> Checkpoint:
        return Checkpoint.decode(self.load(reference), model_hash)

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

        cid = self._kubo.add(measured())
        return BlobRef(cid, sha256.digest(), size)

    def _verify_file(self, blob: BlobRef) -> None:
        with self._path(blob).open("rb") as file:
            if hashlib.file_digest(file, "sha256").digest() != blob.sha256 or file.tell() != blob.size:
                raise BlobUnavailableError(f"{self._path(blob)} does not match the hash that was posted for it.")

    def _download(self, blob: BlobRef) -> None:
        if self._kubo is None:
            raise BlobUnavailableError(f"{self._path(blob)} is missing.")
        timeout_s = _PATIENCE_S + blob.size / _SLOWEST_BYTES_PER_S
        descriptor, partial = tempfile.mkstemp(".partial", dir=self._folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                self._kubo.download(blob.cid, blob.size, blob.sha256, file, timeout_s)
            if self._pin:
                self._kubo.pin(blob.cid, timeout_s)
            Path(partial).replace(self._path(blob))
        finally:
            Path(partial).unlink(missing_ok=True)
