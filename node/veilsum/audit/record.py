"""What an audit reads: a contract's history, and the blobs that it names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from veilsum.chain.history import EMPTY_HASH, Log, extend_hash
from veilsum.chain.signatures import Domain
from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.ipfs.blobs import Blobs
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.encoding.sealing import OtherKeyError, ViewingKey
from veilsum_aggregator.model.events import Created
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.round.ledger import Ledger

_KEY_PREFIX = "veilsum-viewing-key-1:"
_MAX_KEY_FILE_BYTES = 2**20


@dataclass(frozen=True)
class Record:
    domain: Domain
    creation_code: bytes
    history_hash: bytes  # as the contract reports it
    logs: Sequence[Log]
    keyring: Keyring
    blobs: Blobs
    # A copy has every blob but these, which IPFS never had. Without one, any sum share may be lost, and so may
    # all the blobs of rounds older than the charter's keep_rounds.
    never_had: frozenset[str] | None

    def empty_ledger(self) -> Ledger:
        """A ledger to feed the logs to, provided that they are the whole history."""
        if extend_hash(EMPTY_HASH, self.logs) != self.history_hash:
            raise MalformedError("the events do not add up to the contract's history hash: one is missing or changed")
        if not self.logs or not isinstance(created := self.logs[0].entry().event, Created):
            raise MalformedError("the history does not begin with the federation's creation")
        return Ledger(self.domain.chain_id, self.domain.address, created)

    def charter(self, created: Created) -> Charter:
        try:
            return Charter.decode(self.blobs.load(created.charter), created.charter_hash)
        except OtherKeyError as error:
            raise InputError("This federation has another viewing key. Name that one with --viewing-key.") from error


def write_viewing_key(path: Path, key: ViewingKey) -> None:
    path.touch(0o600, exist_ok=False)
    path.write_text(f"{_KEY_PREFIX}{key.secret.hex()}\n")


def read_viewing_keys(path: Path) -> Keyring:
    """One key a line, the founding one first."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = file.read(_MAX_KEY_FILE_BYTES).split()
    except OSError as error:
        raise InputError(
            f"Cannot read the viewing key {path}: {error.strerror}. Name it with --viewing-key."
        ) from error
    except UnicodeDecodeError:
        lines = []
    if not lines or not all(re.fullmatch(f"{_KEY_PREFIX}[0-9a-f]{{64}}", line) for line in lines):
        raise InputError(f"{path} is not a viewing key. That is a line which begins with {_KEY_PREFIX}")
    return Keyring(ViewingKey(bytes.fromhex(line.removeprefix(_KEY_PREFIX))) for line in lines)
