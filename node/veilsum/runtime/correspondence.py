"""The `Link` of a real party: each message is a sealed blob on IPFS, named by a signed letter.

A letter is saved before it leaves, and its addressee saves it before it gives a receipt. So after a crash, a party
sends again what has no receipt, and reads again from the first letter on.
"""

import hashlib
import hmac
import logging
import os
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import msgspec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from eth_account.signers.local import LocalAccount

from veilsum.chain.signatures import Domain
from veilsum.errors import InputError, ServiceError
from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.kubo import BlobUnavailableError
from veilsum.runtime.joining import box_key
from veilsum.runtime.letterbox import Letterbox
from veilsum.vertical.link import MOST_MESSAGE_BYTES
from veilsum_aggregator.encoding.sealing import ViewingKey, derive, reblocked
from veilsum_aggregator.model.letters import NO_LETTER, Letter
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.round.exchange import Exchange
from veilsum_aggregator.round.ledger import Ledger

# It carries a letter to its addressee, and says whether it got a receipt that passes the given test.
Carry: TypeAlias = Callable[[Letter, Callable[[bytes], bool]], bool]
_LOOK_S = 0.25
_log = logging.getLogger(__name__)


class ClosedError(Exception):
    """The exchange has closed, or this peer is stopping."""


@dataclass
class Office:
    """One party's end of the post. Threads may share it. Unless it `tidies`, what it reads stays in the folder."""

    account: LocalAccount
    domain: Domain
    ledger: Callable[[], Ledger]  # which a reorganisation replaces
    box: Letterbox
    blobs: Blobs
    carry: Carry
    tidies: bool = True
    me: int = field(default=-1, init=False)
    _news: threading.Condition = field(default_factory=threading.Condition, init=False)
    _postmen: dict[int, threading.Thread] = field(default_factory=dict, init=False)
    _forked: set[int] = field(default_factory=set, init=False)  # senders whose letters contradict each other
    _is_closed: bool = field(default=False, init=False)

    def exchange(self) -> Exchange:
        exchange = self.ledger().exchange
        assert exchange is not None
        return exchange

    def open(self) -> None:
        """Once the round's start is final. Letters then leave and arrive."""
        with self._news:
            self.me = self.exchange().parties.index(self.account.address.lower())
            for addressee in set(range(len(self.exchange().parties))) - {self.me, *self._postmen}:
                postman = threading.Thread(target=self._deliver, args=[addressee], name="letters", daemon=True)
                self._postmen[addressee] = postman
                postman.start()

    def close(self) -> None:
        with self._news:
            self._is_closed = True
            self._news.notify_all()

    def take(self, letter: Letter) -> bytes:
        """The receipt, or nothing."""
        if not (
            self._postmen and letter.addressee == self.me and self.exchange().is_genuine(letter, self.domain.signer)
        ):
            return b""
        with self._news:
            if self._is_closed or (previous := self._previous(letter.sender, self.me, letter.number)) is None:
                return b""
            saved = self.box.letter(letter.sender, self.me, letter.number)
            if letter.previous != previous or (saved and saved.hash != letter.hash):
                self._forked.add(letter.sender)
            elif saved is None:
                self.box.add(letter)
            self._news.notify_all()
        return b"" if letter.sender in self._forked else self._receipt(letter)

    def post(self, addressee: int, number: int, make: Callable[[], State]) -> Letter:
        self._require_open()
        if saved := self.box.letter(self.me, addressee, number):
            return saved
        pieces = make().pieces()
        if (size := sum(map(len, pieces))) > MOST_MESSAGE_BYTES:
            raise InputError(
                f"A message has {size:,} bytes, and the limit is {MOST_MESSAGE_BYTES:,}. Use fewer rows or columns."
            )
        sealing = self.blobs.under(ViewingKey(self._secret("letter key", self.me, addressee, number)))
        blob = sealing.store_blocks(map(bytes, reblocked(pieces)), size)
        letter = Letter(1, self.me, addressee, number, self._previous(self.me, addressee, number) or b"", blob)
        signature = self.domain.signature(self.account, letter.as_message(self.exchange().inputs))
        with self._news:
            self.box.add(letter := msgspec.structs.replace(letter, signature=signature))
            self._news.notify_all()
        return letter

    def read(self, sender: int, number: int) -> tuple[Letter, State]:
        """It waits for as long as the exchange is open."""
        with self._news:
            while (letter := self.box.letter(sender, self.me, number)) is None:
                if sender in self._forked:
                    raise MalformedError("a party has signed two different letters with one number")
                self._require_open()
                self._news.wait(_LOOK_S)
        blobs = self.blobs.under(ViewingKey(self._secret("letter key", sender, self.me, number)))
        while True:
            self._require_open()
            try:
                return letter, State.decode(b"".join(blobs.read(letter.blob)))
            except BlobUnavailableError as error:
                _log.info("%s Its sender may be down, so this peer goes on asking.", error)
                self._pause()
            finally:
                if self.tidies:
                    blobs.forget(letter.blob)

    def _deliver(self, addressee: int) -> None:
        # Nothing but `close` stops it, since a reorganisation could open the exchange again.
        while not self._is_closed:
            with suppress(ServiceError, OSError, sqlite3.Error, MalformedError, LookupError):
                with self._news:
                    if not (letter := self.exchange().is_open and self.box.undelivered(self.me, addressee)):
                        self._news.wait(_LOOK_S)
                        continue
                receipt = self._receipt(letter)
                if self.carry(letter, partial(hmac.compare_digest, receipt)):
                    self.box.note_delivery(letter)
                    continue
            self._pause()

    def _pause(self) -> None:
        with self._news:
            self._news.wait_for(lambda: self._is_closed, _LOOK_S)

    def _require_open(self) -> None:
        if self._is_closed or not self.exchange().is_open:
            raise ClosedError

    def _previous(self, sender: int, addressee: int, number: int) -> bytes | None:
        before = self.box.letter(sender, addressee, number - 1)
        return before.hash if before else None if number else NO_LETTER

    def _receipt(self, letter: Letter) -> bytes:
        """No relay could make it up."""
        return self._secret("receipt", letter.sender, letter.addressee, letter.hash)

    def _secret(self, purpose: str, sender: int, addressee: int, about: object) -> bytes:
        """Only those two can derive it. The exchange's inputs bind it to the chain and the contract."""
        exchange = self.exchange()
        other = exchange.parties[addressee if sender == self.me else sender]
        try:
            theirs = X25519PublicKey.from_public_bytes(exchange.box_keys[other])
            shared = X25519PrivateKey.from_private_bytes(box_key(self.account)).exchange(theirs)
        except ValueError as error:
            raise MalformedError(f"{other} has announced no usable key") from error
        return derive(shared, purpose, exchange.inputs, sender, addressee, about)


class Correspondence:
    """One run of a party's function, from its start."""

    def __init__(self, office: Office) -> None:
        self._office, self.me, self.parties = office, office.me, len(office.exchange().parties)
        self.letters: list[Letter] = []  # that this run has sent and received
        self._sent, self._received = Counter[int](), Counter[int]()

    def send(self, to: int, make: Callable[[], State]) -> None:
        self.letters.append(self._office.post(to, self._sent[to], make))
        self._sent[to] += 1

    def receive(self, sender: int) -> State:
        letter, message = self._office.read(sender, self._received[sender])
        self.letters.append(letter)
        self._received[sender] += 1
        return message

    def keep(self, name: str, make: Callable[[], bytes]) -> bytes:
        return self._kept(f"kept/{name}", make)

    def secret(self, name: str, size: int) -> bytes:
        return hashlib.shake_256(self._kept("seed", lambda: os.urandom(32)) + name.encode()).digest(size)

    def _kept(self, name: str, make: Callable[[], bytes]) -> bytes:
        if (data := self._office.box.kept(name)) is None:
            self._office.box.keep(name, data := make())
        return data
