"""Writing an archive. It needs no key but for a vertical federation, and holds one round in memory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import msgspec

from veilsum.audit import archive
from veilsum.audit.copies import CREATION, HISTORY, MEASURES, read_lines
from veilsum.audit.custody import Custody
from veilsum.audit.exchanges import in_batches, letters_in
from veilsum.audit.live import LiveRecord
from veilsum.audit.record import Measures, Record
from veilsum.audit.summaries import transactions_of
from veilsum.chain.anchor import Header, StateProof, proven_history_hash
from veilsum.chain.history import EMPTY_HASH, START, Log, extend_hash
from veilsum.chain.rpc import QueryRefusedError, Rpc
from veilsum.errors import InputError, ServiceError
from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.car import CarWriter
from veilsum.ipfs.kubo import BlobUnavailableError
from veilsum_aggregator.model.events import Finalized, Outcome, Posted
from veilsum_aggregator.model.letters import MOST_LETTER_BYTES
from veilsum_aggregator.model.messages import BlobRef, Topic
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.round.holdings import largest_in_round, lasting_blobs, named_blob, posted_blob
from veilsum_aggregator.round.ledger import Ledger, Round


class Archived(msgspec.Struct):
    folder: str
    history_hash: str
    blobs: int = 0
    expired_blobs: int = 0  # old, and no longer to be found
    missing_blobs: int = 0  # an audit tells whether they matter


def write_archive(record: Record, folder: Path) -> Archived:
    """Into an empty folder."""
    if record.blobs is None:
        raise InputError("An archive holds the blobs too. Run `veilsum join` first, or give --ipfs MULTIADDR.")
    rpc = record.federation.rpc if isinstance(record, LiveRecord) else None
    anchor = rpc.header(rpc.block("latest").number) if rpc else None
    proof = _proof(rpc, record.domain.address, anchor) if rpc and anchor else None
    _write_lines(
        folder / HISTORY, (log for log in record.logs_since(START) if not anchor or log.block <= anchor.number)
    )

    def logs() -> Iterator[Log]:
        return (log for log, _ in read_lines(folder / HISTORY, Log))

    ledger, history_hash = record.ledger(logs()), extend_hash(EMPTY_HASH, logs())
    if anchor and proof and proven_history_hash(anchor, record.domain.address, proof) != history_hash:
        raise ServiceError("The chain was reorganised while it was read, or the endpoint lags. Try again.")
    if ledger.exchange and not record.keyring:
        raise InputError("The parties' letters are listed under the viewing key. Give that with --viewing-key FILE.")
    (folder / CREATION).write_bytes(record.creation_code(next(logs())))
    blocks = (block for block, _ in groupby(log.block for log in logs()))
    _write_lines(folder / archive.HEADERS, map(rpc.header, blocks) if rpc else ())

    archived, kept = Archived(str(folder), history_hash.hex()), record.keep_rounds
    if record.keyring and not kept:
        kept = record.charter(ledger.created).keep_rounds
    custody = Custody(record, record.blobs, ledger, kept)
    custody.latest_round = ledger.round_number
    with (folder / archive.CAR).open("wb") as car, (folder / archive.INDEX).open("wb") as index:
        shelf = _Shelf(record.blobs, custody, CarWriter(car, named_blob(ledger.created.charter).cid), index, archived)
        shelf.put_lasting(ledger)
        shelf.put_letters(ledger.exchange.indexes if ledger.exchange else ())
        _write_lines(folder / MEASURES, _shelving_rounds(record, logs(), shelf))
    files = {name: archive.sha256_of(folder / name) for name in archive.FILES}
    described = archive.FORMAT_VERSION, record.domain.chain_id, record.domain.address, history_hash.hex()
    manifest = archive.Manifest(*described, files, record.currency(ledger.terms.token), kept, anchor, proof)
    (folder / archive.MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))
    return archived


class _Shelf:
    def __init__(self, blobs: Blobs, custody: Custody, car: CarWriter, index: BinaryIO, counts: Archived) -> None:
        self._blobs, self._custody, self._car, self._index, self._counts = blobs, custody, car, index, counts
        self._lasting: set[BlobRef] = set()

    def put_lasting(self, ledger: Ledger) -> None:
        """What every member keeps, however old it is."""
        self._lasting = lasting_blobs(ledger)
        self._put(ledger.round_number, sorted(self._lasting, key=lambda blob: blob.cid))

    def put_letters(self, indexes: Iterable[BlobRef]) -> None:
        wanted: dict[BlobRef, None] = {}
        for index in indexes:
            with suppress(BlobUnavailableError, MalformedError):  # which an audit of the archive reports
                letters = letters_in(self._blobs, index)
                wanted |= dict.fromkeys(own.blob for own in letters if own.blob.size <= MOST_LETTER_BYTES)
        for batch in in_batches(list(wanted)):
            self._put(0, batch)

    def put_round(self, round_: Round, outcome: Outcome, most_bytes: int) -> None:
        """Without the updates of those who have asked to be forgotten, or any blob of an abandoned round."""
        if self._custody.is_abandoned(round_):
            return
        wanted = []
        with suppress(MalformedError):
            wanted.append(named_blob(outcome.checkpoint))
        for posted in (entry.event for entry in round_.entries if isinstance(entry.event, Posted)):
            is_erased = posted.message.topic == Topic.UPDATE and self._custody.has_erased(posted.sender, round_)
            if not is_erased and (blob := posted_blob(posted.message, most_bytes)):
                wanted.append(blob)
        self._put(round_.number, [blob for blob in dict.fromkeys(wanted) if blob not in self._lasting])

    def _put(self, number: int, wanted: Sequence[BlobRef]) -> None:
        if not wanted:
            return
        absences = self._custody.fetch(number, wanted)
        gone = absences.gone
        for blob in (blob for blob in wanted if blob not in gone):
            with self._blobs.sealed(blob) as file:
                self._index.write(msgspec.json.encode(self._car.add(blob, file)) + b"\n")
        self._blobs.release()
        self._counts.blobs += len(wanted) - len(gone)
        self._counts.expired_blobs += len(absences.expired)
        self._counts.missing_blobs += len(absences.missing)


def _shelving_rounds(record: Record, logs: Iterable[Log], shelf: _Shelf) -> Iterator[Measures]:
    """Gives each round's gas on the way. Metrics are left out, since they would be readable with no key."""
    ledger = None
    for entry in map(Log.entry, logs):
        ledger = ledger or record.empty_ledger(entry)
        round_ = ledger.round
        ledger.apply(entry)
        if round_ is None or ledger.round is not None:
            continue
        if isinstance(entry.event, Finalized) and not ledger.bureau:  # no audit reads a query's answers
            shelf.put_round(round_, entry.event.outcome, largest_in_round(ledger, round_))
        measures = record.measures(round_.number, [each.hash for each in transactions_of(round_.entries)])
        yield Measures(round_.number, measures.gas)


def _proof(rpc: Rpc, address: str, anchor: Header) -> StateProof | None:
    """None if the endpoint gives none, or the chain keeps its state in another kind of tree."""
    with suppress(QueryRefusedError, MalformedError):
        proof = rpc.state_proof(address, anchor.number)
        proven_history_hash(anchor, address, proof)
        return proof
    return None


def _write_lines(path: Path, items: Iterable[object]) -> None:
    with path.open("wb") as file:
        file.writelines(msgspec.json.encode(item) + b"\n" for item in items)
