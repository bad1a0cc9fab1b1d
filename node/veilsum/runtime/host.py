"""The one loop that does peers' I/O. Peers on a host share its view of the chain and its fetched blobs.

A step asks only the peers that the latest news concerns, so that its cost does not grow with their number. That is
never more than a short cut: all are asked at each poll, and before any time is let pass.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from eth_account.signers.local import LocalAccount

from veilsum.chain.federation import RevertedError
from veilsum.chain.follower import Follower
from veilsum.chain.gas import batches
from veilsum.chain.rpc import Tag
from veilsum.errors import RunError, ServiceError
from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.kubo import BlobUnavailableError
from veilsum.peer.accusing import Accusation
from veilsum.peer.actions import Action, Call, Compute, Draft, Erase, Fetch, Journal, Send, View
from veilsum.peer.decide import awaited_block
from veilsum.runtime.batcher import Batcher
from veilsum.runtime.clock import Clock
from veilsum.runtime.cores import usable_cores
from veilsum.runtime.courier import Courier, Relays
from veilsum.runtime.joining import collect_viewing_keys
from veilsum.runtime.journal import SqliteJournal
from veilsum.runtime.offers import Offer
from veilsum_aggregator.model import events
from veilsum_aggregator.model.messages import BlobRef, Message, Topic
from veilsum_aggregator.model.wire import decode
from veilsum_aggregator.round.ledger import Ledger, Round
from veilsum_aggregator.round.scheme import Scheme
from veilsum_aggregator.round.transcript import Transcript

_FETCH_THREADS = 32  # a blob that nobody has keeps one waiting, and must not hold up the others
_LARGE_BYTES = 2**27  # each vote holds a new state, so a host's seats take turns with a larger one
_FROM_DATA = (Topic.ALIGNED, Topic.UPDATE)
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Participant:
    account: LocalAccount
    journal: SqliteJournal
    decide: Callable[[View, Journal], list[Action]]


class Observer(Protocol):
    def spent(self, gas: int) -> None: ...

    def remarked(self, address: str, remark: str) -> None: ...

    def round_closed(self, transcript: Transcript, closing: events.Finalized | events.Voided) -> None: ...


class Host:
    """After a step has failed for want of a service, the next one takes up where it left off.

    Its peers offer their messages to `relays`. With a `batcher`, the host also does a relay's posting.
    `trainers_at_once` is for peers that train elsewhere than on this machine's cores.
    """

    def __init__(
        self,
        follower: Follower,
        scheme: Scheme,
        blobs: Blobs,
        participants: Sequence[Participant],
        observer: Observer,
        clock: Clock,
        finality: Tag,
        pool: Callable[[int, str], Executor] = ThreadPoolExecutor,
        *,
        relays: Relays = lambda ledger: (),
        batcher: Batcher | None = None,
        trainers_at_once: int = 0,
    ) -> None:
        self._follower, self._federation, self._scheme, self._blobs = follower, follower.federation, scheme, blobs
        self._observer, self._clock, self._finality, self._batcher = observer, clock, finality, batcher
        self._participants = {peer.account.address.lower(): peer for peer in participants}
        self._couriers: defaultdict[Participant, Courier] = defaultdict(partial(Courier, relays))
        self._stirred: dict[Participant, None] = {}  # those whom the next step asks, in order
        self._asks_all = True
        self._synced = time.monotonic()
        self._stale = False  # we may have changed the chain since we last read it
        self._closed: list[tuple[Transcript, events.Finalized | events.Voided]] = []
        self._refused: set[tuple[Participant, Accusation]] = set()
        self._enter(None)
        # Work in progress, by lane: a blob, or a peer's training, or its duties, which go one at a time.
        self._running: dict[Hashable, Callable[[], None]] = {}  # with what takes its result in
        self._done: SimpleQueue[Hashable] = SimpleQueue()
        self._fetches = 0
        self._fetching = pool(_FETCH_THREADS, "fetch")
        self._training = pool((trainers_at_once or usable_cores()) + 1, "train")
        self._validating = pool(self.ledger.terms.seats, "validate")
        self._voting, self._voting_in_turn = pool(usable_cores(), "vote"), pool(1, "vote")

    @property
    def ledger(self) -> Ledger:
        return self._follower.ledger

    def run(self) -> None:
        """Until the federation has ended, in a final block."""
        while self.step():
            pass

    def step(self) -> bool:
        """Do what can be done now, or else wait for one thing. False once nothing is left."""
        poll_s = self._clock.poll_s
        polls = poll_s is not None and time.monotonic() >= self._synced + poll_s
        asks_all, self._asks_all = self._asks_all or polls, True  # and it stays so if this step fails
        if self._stale or polls:
            self.sync()
        self._collect()
        view, now = self._view(), self._clock.now()
        peers, self._stirred = self._participants.values() if asks_all else self._stirred, {}
        wanted = [(peer, action) for peer in peers for action in peer.decide(view, peer.journal)]
        wanted = [(peer, action) for peer, action in wanted if not self._gave_up(peer, action)]
        later = [moment for _, action in wanted if (moment := _not_before(action)) > now]
        later += self._perform([(peer, action) for peer, action in wanted if _not_before(action) <= now], now)
        ended = self.ledger.step == events.Step.ENDED and not later
        if self._stale:
            self.sync()
            self._asks_all = False
        elif self._running and not ended:
            with suppress(Empty):
                self._finish(self._done.get(timeout=poll_s))
            self._asks_all = False
        elif asks_all:
            return self._rest(view, now, later, ended=ended)
        return True

    def _rest(self, view: View, now: int, later: Sequence[int], *, ended: bool) -> bool:
        if ended and view.is_final(self.ledger.ended_in_block):
            return False
        if not ended and not later and self.ledger.due_at is not None:
            raise RunError("Every peer is gone, so nobody can move the round on. Keep at least one peer online.")
        # A reorganisation could still take the end back, and nobody would be there to reach it again.
        self._clock.idle(now + 1 if ended else min(later, default=now + 1))
        self._stale = True
        return True

    def sync(self) -> bool:
        """Whether the chain had news."""
        news = self._follower.sync(self._note_closing)
        self._synced, self._stale = time.monotonic(), False
        self._stir(self._validators if news else ())
        while self._closed:
            self._observer.round_closed(*self._closed.pop(0))
        return news

    def close(self, *, wait: bool = True) -> None:
        for pool in (self._training, self._validating, self._voting, self._voting_in_turn, self._fetching):
            pool.shutdown(wait, cancel_futures=True)

    def _note_closing(self, entry: events.Entry) -> None:
        if not isinstance(entry.event, events.Finalized | events.Voided):
            return
        if self._transcript and self._transcript.round.log[-1] is entry:
            self._closed.append((self._transcript.follow(), entry.event))

    def _enter(self, round_: Round | None) -> None:
        self._round = round_
        self._transcript: Transcript | None = None
        self._fetched: set[BlobRef] = set()
        self._missing: dict[BlobRef, int] = {}
        self._fruitless: set[Hashable] = set()
        self._final_block = 0
        self._cohort: frozenset[str] = frozenset()
        self._validators = [peer for address, peer in self._participants.items() if self.ledger.is_validator(address)]
        self._stir(self._validators)

    def _stir(self, peers: Iterable[Participant]) -> None:
        self._stirred |= dict.fromkeys(peers)

    def _view(self) -> View:
        round_ = self.ledger.round
        if round_ is not self._round:
            self._enter(round_)
        if round_ and self._transcript is None and decode(round_.checkpoint, BlobRef) in self._fetched:
            for peer in self._participants.values() if self.ledger.rotations else ():
                collect_viewing_keys(self.ledger, peer.account, self._scheme.keyring)
            before = self._blobs.load_checkpoint(round_.checkpoint, round_.model_hash)
            self._transcript = Transcript(self._scheme, round_, before)
        if awaited_block(self.ledger, self._transcript and self._transcript.follow()) > self._final_block:
            final_block = self._follower.final_block(self._finality, self._final_block, self.sync)
            if self.ledger.round is not round_:
                return self._view()
            self._stir(self._validators if final_block > self._final_block else ())
            self._final_block = final_block
            if self._transcript:
                self._transcript.follow()
        if self._transcript and self._transcript.cohort is not self._cohort:
            self._cohort = self._transcript.cohort
            self._stir(peer for address, peer in self._participants.items() if address in self._cohort)
        return View(self.ledger, self._transcript, self._fetched, self._missing, self._final_block)

    def _perform(self, due: Sequence[tuple[Participant, Action]], now: int) -> list[int]:
        """Computing starts first, so that it goes on while we wait for the chain. Returns when to look again."""
        posts: dict[Participant, list[Message]] = {}
        calls: list[tuple[Participant, Call]] = []
        for peer, action in due:
            match action:
                case Send():
                    posts.setdefault(peer, []).append(action.message)
                case Call():
                    calls.append((peer, action))
                case Erase():
                    peer.journal.erase(action.seat_keys)
                case Fetch() if action.blob not in self._running:
                    future = self._fetching.submit(self._blobs.fetch, action.blob)
                    self._fetches += 1
                    self._begin(action.blob, future, partial(self._note_fetch, action.blob, future))
                case Compute():
                    self._compute(peer, action)
        later = [self._send(peer, messages, now) for peer, messages in posts.items()]
        if self._batcher:
            self._stale |= self._batcher.post_due(now)
            later.append(self._batcher.due_at())
        # One at most, and after what we have just posted is seen: each call changes what the others would do.
        if calls and not self._stale:
            peer, call = min(calls, key=lambda pair: pair[1].not_before)
            if isinstance(call, Accusation):
                self._accuse(peer, call)
            else:
                self._transact(peer, call.function, *call.arguments)
        self._stir(peer for peer, _ in calls)
        return [moment for moment in later if moment is not None]

    def _send(self, peer: Participant, messages: Sequence[Message], now: int) -> int | None:
        """Returns how long a relay has for them."""
        if self.ledger.round is not self._round:  # an earlier peer's transaction has shown that it is over
            return None
        courier = self._couriers[peer]
        # Where they train in turn, each update is waited for, and none can wait for the others.
        together = 0 if self._transcript and self._transcript.order else len(self._cohort)
        offers = [
            Offer(m, together, peer.journal.outcome(m.round) if m.topic == Topic.VOTE else None) for m in messages
        ]
        for batch in batches(courier.route(self.ledger, offers, now)):
            self._transact(peer, "post", batch)
        return courier.due_at

    def _accuse(self, peer: Participant, call: Accusation) -> None:
        """One that the contract refuses is never paid for again. One that is not mined waits for the next round."""
        self._stale = True
        try:
            self._observer.spent(self._federation.transact(peer.account, call.function, *call.arguments))
        except RevertedError as error:
            self._refused.add((peer, call))
            _log.info("%s", error)
        except ServiceError as error:
            self._fruitless.add((peer, call))
            _log.warning("A member signed two conflicting messages, and this peer could not report it. %s", error)

    def _gave_up(self, peer: Participant, action: Action) -> bool:
        return isinstance(action, Accusation) and ((peer, action) in self._refused or (peer, action) in self._fruitless)

    def _transact(self, peer: Participant, function: str, *arguments: object) -> None:
        self._stale = True
        try:
            self._observer.spent(self._federation.transact(peer.account, function, *arguments))
        except RevertedError as error:
            if not self.sync():
                raise
            self._stale = True
            _log.debug("Somebody else was quicker: %s", error)

    def _compute(self, peer: Participant, action: Compute) -> None:
        trains = action.topic in _FROM_DATA
        attempt = (peer, action.round, action.topic, action.attempt)
        if (peer, trains) not in self._running and attempt not in self._fruitless:
            blobs = self._blobs.under(self._transcript.viewing_key) if self._transcript else self._blobs
            future = self._pool_for(action.topic).submit(action.work, blobs)
            self._begin((peer, trains), future, partial(self._journal, peer, action, attempt, future))

    def _pool_for(self, topic: Topic) -> Executor:
        if topic in (Topic.VETO, Topic.VOTE) and self._transcript:
            return self._voting_in_turn if self._transcript.before.state.nbytes > _LARGE_BYTES else self._voting
        return self._training if topic in _FROM_DATA else self._validating

    def _begin(self, lane: Hashable, future: Future[Any], finish: Callable[[], None]) -> None:
        self._running[lane] = finish
        future.add_done_callback(lambda _: self._done.put(lane))

    def _collect(self) -> None:
        while not self._done.empty():
            self._finish(self._done.get())

    def _finish(self, lane: Hashable) -> None:
        self._running.pop(lane)()

    def _note_fetch(self, blob: BlobRef, future: Future[None]) -> None:
        self._fetches -= 1
        if self._fetches < self.ledger.terms.seats:  # a seat needs all the updates, but only some shares of the sum
            self._stir(self._validators)
        try:
            future.result()
            self._fetched.add(blob)
        except BlobUnavailableError as error:
            self._missing[blob] = max(self._clock.now(), self._follower.latest_at)
            _log.info("%s", error)

    def _journal(self, peer: Participant, action: Compute, attempt: Hashable, future: Future[Draft | None]) -> None:
        self._stir([peer])
        draft = future.result()
        if draft is None:
            self._fruitless.add(attempt)
            return
        message = self._federation.domain.sign(peer.account, action.round, action.topic, action.inputs, draft.body)
        peer.journal.save(message, draft)
        if draft.remark and action.topic == Topic.UPDATE:
            self._observer.remarked(peer.account.address.lower(), draft.remark)
        elif draft.remark:
            _log.warning("Validator %s gives no opinion, because %s.", peer.account.address.lower(), draft.remark)


def _not_before(action: Action) -> int:
    return action.not_before if isinstance(action, Fetch | Call | Compute) else 0
