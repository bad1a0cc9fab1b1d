"""An archive: a federation's record in a folder that needs neither chain nor IPFS. It holds no key."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from msgspec import Meta

from veilsum.audit.copies import (
    CREATION,
    HISTORY,
    MEASURES,
    Copy,
    Description,
    read_bounded,
    read_description,
    read_lines,
    reading,
)
from veilsum.audit.report import Finding
from veilsum.audit.run_folder import UNTIED
from veilsum.chain.anchor import Header, StateProof, proven_history_hash, roots_of
from veilsum.chain.history import Head, Log
from veilsum.chain.releases import deploys
from veilsum.charter.units import Currency
from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.car import CarReader, Shelved
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.model.messages import BlobRef
from veilsum_aggregator.model.wire import MalformedError

FORMAT_VERSION = 1
MANIFEST, HEADERS, CAR, INDEX = "archive.json", "headers.jsonl", "blobs.car", "blobs.jsonl"
FILES = (HISTORY, CREATION, HEADERS, CAR, INDEX, MEASURES)


class Manifest(Description):
    sha256: dict[str, str]  # of each other file
    currency: Currency
    keep_rounds: Annotated[int, Meta(ge=2)] | None  # as the archivist knew it
    anchor: Header | None  # the chain's latest block when it was made; None for a simulation's folder
    proof: StateProof | None  # of the contract in that block, if the endpoint gave one


def sha256_of(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_manifest(folder: Path) -> Manifest:
    return read_description(folder / MANIFEST, FORMAT_VERSION, Manifest)


@dataclass
class ArchiveRecord(Copy):
    manifest: Manifest
    car: CarReader

    def history_hash(self) -> bytes:
        return bytes.fromhex(self.manifest.history_hash)

    @property
    def keep_rounds(self) -> int | None:
        return self.manifest.keep_rounds

    @property
    def assumption(self) -> str:
        proven = "the block that the archive names is on the real chain, and its transaction hashes are the chain's"
        return proven if self.manifest.anchor and self.manifest.proof else super().assumption

    def vouches_for(self, blob: BlobRef) -> bool:
        return self.car.has(blob)

    def currency(self, token: str) -> Currency:
        return self.manifest.currency

    def tie(self, head: Head, getters: Mapping[str, object]) -> tuple[str, list[Finding]]:
        findings = list(self._changed_files())
        try:
            return self._anchored(head), findings
        except MalformedError as error:
            broken = Finding(f"The archive's tie to the chain does not hold: {error}.", blame="copy")
            return "Its tie to the chain does not hold.", [*findings, broken]

    def _changed_files(self) -> Iterator[Finding]:
        for name in FILES:
            found = sha256_of(self.folder / name) if (self.folder / name).is_file() else "missing"
            if found != (due := self.manifest.sha256.get(name, "none")):
                what = f"The archive's {name} has changed since it was made."
                yield Finding(what, blame="copy", evidence={"sha256": found, "due": due})

    def _anchored(self, head: Head) -> str:
        anchor, proof = self.manifest.anchor, self.manifest.proof
        if anchor is None:
            return UNTIED
        self._check_headers(anchor)
        block = f"block {anchor.number} of chain {self.domain.chain_id}, with the hash 0x{anchor.hash.hex()}"
        if proof is None:
            return (
                f"It names the blocks of its events, up to {block}, but has no proof that they hold them. "
                "An audit of the address gives the same history hash if nothing has happened since."
            )
        if proven_history_hash(anchor, self.domain.address, proof) != head.history_hash:
            raise MalformedError(f"the contract had another history in block {anchor.number}")
        if not deploys(read_bounded(self.folder / CREATION), proof.code):
            raise MalformedError(f"the contract had other bytecode in block {anchor.number}")
        return (
            f"A Merkle proof ties the contract's code and all its events to {block}. "
            "Look that hash up with any node or explorer of the chain."
        )

    def _check_headers(self, anchor: Header) -> None:
        """Each event's block has one, with the event's time."""
        headers, header = (header for header, _ in read_lines(self.folder / HEADERS, Header)), None
        for log, _ in read_lines(self.folder / HISTORY, Log):
            if header is None or header.number != log.block:
                before, header = header, next(headers, None)
                roots = header and roots_of(header)
                if header and before and roots and before.number + 1 == header.number and roots.parent != before.hash:
                    raise MalformedError(f"block {header.number} does not follow block {before.number}")
            if header is None or (header.number, header.time) != (log.block, log.time):
                raise MalformedError(f"an event does not fit the header of block {log.block}")
        if header and (header.number > anchor.number or (header.number == anchor.number and header != anchor)):
            raise MalformedError(f"the events do not end by block {anchor.number}")


@contextmanager
def open_archive(folder: Path, manifest: Manifest, keyring: Keyring) -> Iterator[ArchiveRecord]:
    index = (shelved for shelved, _ in read_lines(folder / INDEX, Shelved))
    with closing(CarReader(folder / CAR, index)) as car, TemporaryDirectory(prefix="veilsum-blobs-") as cache:
        yield ArchiveRecord(manifest.domain, keyring, Blobs(Path(cache), keyring, source=car), folder, manifest, car)
