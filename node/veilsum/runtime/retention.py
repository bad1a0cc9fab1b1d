"""Keeping a node's disk use bounded: what is older than `keep_rounds`, or was abandoned, is unpinned."""

from collections.abc import Iterable
from contextlib import suppress

from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.kubo import Kubo
from veilsum.runtime.journal import JournalFile
from veilsum_aggregator.model.messages import BlobRef
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.round.holdings import lasting_blobs, named_blob
from veilsum_aggregator.round.ledger import Ledger

_CACHED_ROUNDS = 2  # work for the last round can still be reading its files
_REORGANISED_ROUNDS = 20  # what a peer said is kept this much longer, in case the chain goes back


class Retention:
    """With `collects`, the node is ours alone, so its garbage is ours to collect."""

    def __init__(self, file: JournalFile, kubo: Kubo, keep_rounds: int, *, collects: bool) -> None:
        self._file, self._kubo, self._keep_rounds, self._collects = file, kubo, keep_rounds, collects
        self._round = 0
        self._swept = -1, 0
        self._cached: dict[BlobRef, int] = {}

    def pinned(self, blob: BlobRef) -> None:
        self._cached[blob] = self._round
        self._file.commit([("REPLACE INTO pins VALUES (?, ?)", (blob.cid, self._round))])

    def sweep(self, ledger: Ledger, blobs: Blobs) -> None:
        """Does its work once a round."""
        self._round = ledger.round_number
        if self._swept == (moment := (self._round, len(ledger.lineage.links))):
            return
        lasting, abandoned = lasting_blobs(ledger), self._abandoned(ledger)
        for blob, round_ in list(self._cached.items()):
            if (round_ <= self._round - _CACHED_ROUNDS or blob.cid in abandoned) and blob not in lasting:
                blobs.forget(blob)
                del self._cached[blob]
        # One round more than is promised: a round starts from a checkpoint that the round before it pinned.
        oldest = self._round - self._keep_rounds
        with suppress(MalformedError):  # a return may name the model of any round that is kept, however old that is
            in_use = named_blob(ledger.checkpoint).cid
            self._file.commit([("UPDATE pins SET round = ? WHERE cid = ?", (self._round, in_use))])
        expired = {cid for (cid,) in self._file.rows("SELECT cid FROM pins WHERE round < ?", oldest)}
        self._unpin((expired | abandoned) - {blob.cid for blob in lasting})
        self._file.commit([("DELETE FROM messages WHERE round < ?", (oldest - _REORGANISED_ROUNDS,))])
        self._swept = moment

    def _abandoned(self, ledger: Ledger) -> set[str]:
        """The blobs of rounds that the federation went back on, once a later round shows that to be final."""
        lineage, query = ledger.lineage, "SELECT cid FROM pins WHERE round >= ? AND round < ?"
        past = [
            back.rounds for back in lineage.returns if lineage.links and lineage.links[-1].round >= back.rounds.stop
        ]
        cids = {cid for rounds in past for (cid,) in self._file.rows(query, rounds.start, rounds.stop)}
        with suppress(MalformedError):
            cids -= {named_blob(link.checkpoint).cid for link in lineage.links} if cids else set()
        return cids

    def _unpin(self, cids: Iterable[str]) -> None:
        if cids := list(cids):
            self._kubo.unpin(cids)
            self._file.commit([("DELETE FROM pins WHERE cid = ?", (cid,)) for cid in cids])
            if self._collects:
                self._kubo.collect_garbage()
