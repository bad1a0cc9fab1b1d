"""A relay: an IPFS node that everybody dials, which pins every blob that the chain names. It holds no key to any."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor

from veilsum.chain.follower import Follower
from veilsum.ipfs.kubo import BlobUnavailableError
from veilsum.member.station import Station
from veilsum_aggregator.model.events import Entry, Posted
from veilsum_aggregator.model.messages import BlobRef, Topic
from veilsum_aggregator.round.holdings import (
    handoff_in,
    largest_in_round,
    largest_posted_bytes,
    lasting_blobs,
    posted_blob,
)

_POLL_S = 0.25
_FETCH_THREADS = 32
_ROUNDS_TRIED = 2
_log = logging.getLogger(__name__)


class Relay:
    def __init__(self, follower: Follower, station: Station) -> None:
        self._follower, self._station = follower, station
        self._wanted: dict[BlobRef, int] = {}  # with the round that named it
        self._fetching: dict[BlobRef, Future[None]] = {}
        self._lasting: set[BlobRef] = set()
        self._pool = ThreadPoolExecutor(_FETCH_THREADS, "relay")
        for entry in follower.ledger.round.entries if follower.ledger.round else ():
            self._note(entry)

    def step(self) -> None:
        self._follower.sync(self._note)
        ledger = self._follower.ledger
        self._station.tend(ledger)
        lasting = lasting_blobs(ledger)
        self._wanted |= dict.fromkeys(lasting - self._lasting, ledger.round_number)
        self._lasting = lasting
        for blob, round_ in list(self._wanted.items()):
            if blob not in self._fetching:
                self._fetching[blob] = self._pool.submit(self._station.blobs.fetch, blob)
            elif self._fetching[blob].done():
                try:
                    self._fetching.pop(blob).result()
                except BlobUnavailableError as error:
                    _log.info("%s", error)
                    if blob in lasting or round_ + _ROUNDS_TRIED > ledger.round_number:
                        continue
                del self._wanted[blob]
        time.sleep(_POLL_S)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _note(self, entry: Entry) -> None:
        if isinstance(entry.event, Posted):
            message, ledger = entry.event.message, self._follower.ledger
            if blob := posted_blob(message, most_bytes := largest_posted_bytes(ledger)):
                self._wanted[blob] = message.round
            elif message.topic in (Topic.UPDATE, Topic.SUM) and ledger.round:  # it may bear out earlier ones too
                agreed_bytes = largest_in_round(ledger, ledger.round)
                posted = (own.event.message for own in ledger.round.entries if isinstance(own.event, Posted))
                self._wanted |= {blob: own.round for own in posted if (blob := posted_blob(own, agreed_bytes))}
            if handoff := handoff_in(message, most_bytes):
                self._wanted[handoff.blob] = message.round
