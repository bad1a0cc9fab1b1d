"""A simulation's `--out` folder: a copy of what its chain and IPFS held, which outlasts them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from veilsum.audit.copies import CREATION, HISTORY, MEASURES, Copy, Description, read_description
from veilsum.audit.key_file import read_viewing_keys, write_viewing_key
from veilsum.audit.record import Measures
from veilsum.audit.report import Finding
from veilsum.chain.abi import SELECTORS
from veilsum.chain.history import EMPTY_HASH, Head, Log, extend_hash
from veilsum.chain.signatures import Domain
from veilsum.ipfs.blobs import Blobs
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model.events import Finalized
from veilsum_aggregator.model.messages import BlobRef

FORMAT_VERSION = 1
RUN, _BLOBS, _KEY = "run.json", "blobs", "viewing.key"
UNTIED = "It is a copy that nothing ties to a chain. Only its members' signatures vouch for it."


class _Run(Description):
    never_had: list[str]  # the CIDs that were posted, but could not be fetched


class RunWriter:
    """Writes as the run goes, so that it can be watched, and one which is cut short can still be audited."""

    def __init__(self, folder: Path, viewing_key: ViewingKey) -> None:
        self._folder, self.blob_folder = folder, folder / _BLOBS
        self._history_hash = EMPTY_HASH
        self._never_had: list[str] = []
        self._described_bytes = 0
        self._held: Sequence[Log] = ()
        write_viewing_key(folder / _KEY, viewing_key)
        self.blob_folder.mkdir()

    def describe(self, domain: Domain, creation_code: bytes) -> None:
        self._domain = domain
        (self._folder / CREATION).write_bytes(creation_code)

    def append(self, logs: Sequence[Log]) -> None:
        """Those that finalise a round wait for `round_closed`, since its blobs are not all in the folder yet."""
        self.flush()
        self._held = logs
        if all(log.selector != SELECTORS[Finalized] for log in logs):
            self.flush()

    def could_not_fetch(self, cid: str) -> None:
        self._never_had.append(cid)

    def round_closed(self, measures: Measures) -> None:
        with (self._folder / MEASURES).open("ab") as file:
            file.write(msgspec.json.encode(measures) + b"\n")
        self.flush()

    def flush(self) -> None:
        logs, self._held = self._held, ()
        if logs:
            self._history_hash = extend_hash(self._history_hash, logs)
            with (self._folder / HISTORY).open("ab") as history:
                history.write(msgspec.json.Encoder().encode_lines(logs))
            self._write_description()

    def _write_description(self) -> None:
        domain = self._domain
        run = _Run(FORMAT_VERSION, domain.chain_id, domain.address, self._history_hash.hex(), self._never_had)
        description, path = msgspec.json.encode(run), self._folder / RUN
        if len(description) == self._described_bytes:  # only the hash has changed, and one small write is as safe
            with path.open("r+b", buffering=0) as file:
                file.write(description)
        else:
            staged = self._folder / f"{RUN}.partial"
            staged.write_bytes(description)
            staged.replace(path)
            self._described_bytes = len(description)


@dataclass
class RunRecord(Copy):
    never_had: frozenset[str] = frozenset()

    keeps_every_round = True

    @classmethod
    def at(cls, folder: Path, keyring: Keyring | None) -> "RunRecord":
        """With no keyring, the folder's own, if it has one. Raises MalformedError if the run is damaged."""
        run = read_description(folder / RUN, FORMAT_VERSION, _Run)
        if keyring is None:
            keyring = read_viewing_keys(folder / _KEY) if (folder / _KEY).exists() else Keyring([])
        return cls(run.domain, keyring, Blobs(folder / _BLOBS, keyring), folder)

    def history_hash(self) -> bytes:
        run = read_description(self.folder / RUN, FORMAT_VERSION, _Run)
        self.never_had = frozenset(run.never_had)
        return bytes.fromhex(run.history_hash)

    def tie(self, head: Head, getters: Mapping[str, object]) -> tuple[str, list[Finding]]:
        return UNTIED, []

    def vouches_for(self, blob: BlobRef) -> bool:
        return blob.cid not in self.never_had
