"""What an audit reads: a contract's history, and the blobs that it names."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from veilsum.audit.report import Blame, Finding
from veilsum.chain.history import START, Head, Log
from veilsum.chain.signatures import Domain
from veilsum.charter.settings import Charter
from veilsum.charter.units import COIN, Currency
from veilsum.errors import InputError
from veilsum.ipfs.blobs import Blobs
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.encoding.sealing import OtherKeyError
from veilsum_aggregator.model.events import Created, Entry
from veilsum_aggregator.model.messages import BlobRef
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.round.ledger import Ledger


class Measures(msgspec.Struct, frozen=True):
    """Figures about a round that the record does not prove."""

    chain_round: int
    gas: int | None = None
    metrics: dict[str, float | None] = {}


@dataclass
class Record(ABC):
    domain: Domain
    keyring: Keyring  # perhaps empty
    blobs: Blobs | None

    is_copy = True
    poll_s = 0.5  # between looks at one that is still growing
    keeps_every_round = False  # so retention excuses no missing blob

    @abstractmethod
    def logs_since(self, known: Head) -> Iterable[Log]:
        """Raises BrokenHistoryError before it gives any, and HistoryChangedError if they do not follow that head."""

    @abstractmethod
    def creation_code(self, first: Log) -> bytes: ...

    @abstractmethod
    def tie(self, head: Head, getters: Mapping[str, object]) -> tuple[str, list[Finding]]:
        """How that history is tied to the chain. `getters` are what the contract should answer after it."""

    @property
    def assumption(self) -> str:
        """What one must believe of where the history came from."""
        return "the RPC endpoint serves the real chain; an audit through another must give the same history hash"

    @property
    def history_blame(self) -> Blame:
        return "copy" if self.is_copy else "endpoint"

    @property
    def blob_blame(self) -> Blame:
        return "copy" if self.is_copy else "storage"

    @property
    def keep_rounds(self) -> int | None:
        """As far as that is known without the charter."""
        return None

    def latest_round(self) -> int:
        """Which the federation may have reached since its history was read."""
        return 0

    def vouches_for(self, blob: BlobRef) -> bool:
        """Whether this is a copy that had the blob whole when it was made."""
        return False

    def reach(self, ledger: Ledger) -> None:  # noqa: B027
        """Connect to the members that hold the blobs."""

    def measures(self, chain_round: int, transactions: Sequence[str]) -> Measures:
        return Measures(chain_round)

    def currency(self, token: str) -> Currency:
        return COIN

    def empty_ledger(self, first: Entry) -> Ledger:
        if not isinstance(first.event, Created):
            raise MalformedError("the history does not begin with the federation's creation")
        return Ledger(self.domain.chain_id, self.domain.address, first.event)

    def ledger(self, logs: Iterable[Log] | None = None) -> Ledger:
        """After those events, or else after all."""
        ledger = None
        for entry in map(Log.entry, self.logs_since(START) if logs is None else logs):
            ledger = ledger or self.empty_ledger(entry)
            ledger.apply(entry)
        if ledger is None:
            raise MalformedError("the history is empty")
        self.reach(ledger)
        return ledger

    def readable_blobs(self) -> Blobs:
        if self.blobs is None or not self.keyring:
            raise InputError(
                "That needs the viewing key and the blobs. Run `veilsum join` first, or give --viewing-key FILE, "
                "and with an address also --ipfs MULTIADDR."
            )
        return self.blobs

    def charter(self, created: Created) -> Charter:
        try:
            return Charter.decode(
                self.readable_blobs().under(self.keyring.key()).load(created.charter), created.charter_hash
            )
        except OtherKeyError as error:
            raise InputError(
                "This federation began with another viewing key. Give --viewing-key a file that has that one first."
            ) from error
