"""The one loop that does peers' I/O. Peers on a host share its view of the chain and its fetched blobs."""

import os
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from eth_account.signers.local import LocalAccount

from veilsum.chain.federation import Federation, RevertedError
from veilsum.chain.history import Log
from veilsum.errors import RunError
from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.kubo import BlobUnavailableError
from veilsum.peer.actions import Action, Call, Compute, Draft, Erase, Fetch, Journal, Send, View
from veilsum.runtime.journal import SqliteJournal
from veilsum_aggregator.model import events
from veilsum_aggregator.model.messages import BlobRef, Topic
from veilsum_aggregator.model.wire import decode
from veilsum_aggregator.round.ledger import Ledger
from veilsum_aggregator.round.scheme import Scheme
from veilsum_aggregator.round.transcript import Transcript

_FETCH_THREADS = 32  # a blob that nobody has keeps one waiting, and must not hold up the others


@dataclass(frozen=True, eq=False)
class Participant:
    account: LocalAccount
    journal: SqliteJournal
    decide: Callable[[View, Journal], list[Action]]


class Observer(Protocol):
    def logged(self, logs: Sequence[Log]) -> None: ...

    def spent(self, gas: int) -> None: ...

    def remarked(self, address: str, remark: str) -> None: ...

    def round_closed(self, transcript: Transcript, closing: events.Finalized | events.Voided) -> None: ...


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Host:
    """`wait_until` returns once the chain's time has reached a timestamp. It is called only when all else is done."""

    def __init__(
        self,
        federation: Federation,
        scheme: Scheme,
        blobs: Blobs,
        participants: Sequence[Participant],
        observer: Observer,
        wait_until: Callable[[int], None],
    ) -> None:
        self._federation, self._scheme, self._blobs = federation, scheme, blobs
        self._participants, self._observer, self._wait_until = participants, observer, wait_until
        logs = federation.new_logs()
        created = logs[0].entry().event
        assert isinstance(created, events.Created)
        self.ledger = Ledger(federation.domain.chain_id, federation.address, created)
        self._transcript: Transcript | None = None
        self._now = 0
        self._fetched: set[BlobRef] = set()
        self._missing: dict[BlobRef, int] = {}
        self._fruitless: set[Hashable] = set()
        # Work in progress, by lane: a blob, or a peer's training, or its duties, which go one at a time.
        self._running: dict[Hashable, tuple[Future[Any], Callable[[Future[Any]], None]]] = {}
        self._fetching = ThreadPoolExecutor(_FETCH_THREADS, "fetch")
        self._training = ThreadPoolExecutor(usable_cores() + 1, "train")
        self._validating = ThreadPoolExecutor(usable_cores(), "validate")
        self._take_in(logs)

    def run(self) -> None:
        """Until the federation has ended."""
        while self.step():
            pass

    def step(self) -> bool:
        """Do what can be done now, or else wait for one thing. False once nothing is left."""
        self._collect()
        view = View(self.ledger, self._current_transcript(), self._fetched, self._missing)
        wanted = [(peer, action) for peer in self._participants for action in peer.decide(view, peer.journal)]
        due = [(peer, action) for peer, action in wanted if not _not_before(action)]
        # Computing starts first, so that it goes on while we wait for the chain.
        due.sort(key=lambda pair: isinstance(pair[1], Send | Call))
        if any([self._perform(peer, action) for peer, action in due]):  # noqa: C419 (every one must run)
            self.sync()
        elif self._running:
            wait([future for future, _ in self._running.values()], return_when=FIRST_COMPLETED)
        elif self.ledger.step == events.Step.ENDED:
            return False
        else:
            self._await_next(wanted)
        return True

    def sync(self) -> bool:
        """Whether the chain had news."""
        logs = self._federation.new_logs()
        self._take_in(logs)
        return bool(logs)

    def close(self) -> None:
        for pool in (self._training, self._validating, self._fetching):
            pool.shutdown(cancel_futures=True)

    def _take_in(self, logs: Sequence[Log]) -> None:
        self._observer.logged(logs)
        for entry in map(Log.entry, logs):
            self.ledger.apply(entry)
            self._now = max(self._now, entry.at)
            if self.ledger.round is None and self._transcript is not None:
                if isinstance(entry.event, events.Finalized | events.Voided):
                    self._observer.round_closed(self._transcript.follow(), entry.event)
                self._transcript = None
                self._fetched, self._missing, self._fruitless = set(), {}, set()

    def _current_transcript(self) -> Transcript | None:
        round_ = self.ledger.round
        if round_ and self._transcript is None and decode(round_.checkpoint, BlobRef) in self._fetched:
            before = self._blobs.load_checkpoint(round_.checkpoint, round_.model_hash)
            self._transcript = Transcript(self._scheme, round_, before)
        return self._transcript and self._transcript.follow()

    def _await_next(self, wanted: Sequence[tuple[Participant, Action]]) -> None:
        later = [(peer, action) for peer, action in wanted if _not_before(action)]
        if not later:
            raise RunError("Every peer is gone, so nobody can move the round on. Keep at least one peer online.")
        peer, action = min(later, key=lambda pair: _not_before(pair[1]))
        self._wait_until(_not_before(action))
        self._now = max(self._now, _not_before(action))
        if not self.sync() and self._perform(peer, action):
            self.sync()

    def _perform(self, peer: Participant, action: Action) -> bool:
        """Whether it sent a transaction."""
        match action:
            case Send():
                self._transact(peer, "post", [action.message])
            case Call():
                self._transact(peer, action.function, *action.arguments)
            case Erase():
                peer.journal.erase(action.seat_keys)
            case Fetch() if action.blob not in self._running:
                future = self._fetching.submit(self._blobs.fetch, action.blob)
                self._running[action.blob] = future, partial(self._note_fetch, action.blob)
            case Compute():
                self._compute(peer, action)
        return isinstance(action, Send | Call)

    def _transact(self, peer: Participant, function: str, *arguments: object) -> None:
        try:
            self._observer.spent(self._federation.transact(peer.account, function, *arguments))
        except RevertedError:
            if not self.sync():  # with news, somebody else was simply quicker
                raise

    def _compute(self, peer: Participant, action: Compute) -> None:
        trains = action.topic == Topic.UPDATE
        attempt = (peer, action.round, action.topic, action.attempt)
        if (peer, trains) not in self._running and attempt not in self._fruitless:
            future = (self._training if trains else self._validating).submit(action.work, self._blobs)
            self._running[peer, trains] = future, partial(self._journal, peer, action, attempt)

    def _collect(self) -> None:
        for lane, (future, finish) in list(self._running.items()):
            if future.done():
                del self._running[lane]
                finish(future)

    def _note_fetch(self, blob: BlobRef, future: Future[None]) -> None:
        try:
            future.result()
            self._fetched.add(blob)
        except BlobUnavailableError:
            self._missing[blob] = self._now

    def _journal(self, peer: Participant, action: Compute, attempt: Hashable, future: Future[Draft | None]) -> None:
        draft = future.result()
        if draft is None:
            self._fruitless.add(attempt)
            return
        message = self._federation.domain.sign(peer.account, action.round, action.topic, action.inputs, draft.body)
        peer.journal.save(message, draft)
        if draft.remark:
            self._observer.remarked(peer.account.address.lower(), draft.remark)


def _not_before(action: Action) -> int:
    return action.not_before if isinstance(action, Fetch | Call) else 0
