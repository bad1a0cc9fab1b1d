"""Letters on their way between the parties of a vertical federation.

A stream carries one letter, as a length in four bytes and that much, and then its receipt. Where two parties have no
connection, a relay or another member fetches the blob and passes the letter on. Parties that share a node, which
cannot dial itself, leave their letters in its files.
"""

import socket
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from veilsum.chain.follower import Follower
from veilsum.errors import InputError, ServiceError
from veilsum.ipfs.addresses import by_peer
from veilsum.ipfs.blobs import fetching_s
from veilsum.ipfs.peering import RefusedError
from veilsum.ipfs.streams import Streams
from veilsum.member.offering import StreamServer, receive_exactly
from veilsum.member.station import Station
from veilsum.threads import alongside
from veilsum_aggregator.model.letters import Letter
from veilsum_aggregator.model.wire import MalformedError, decode, encode

RELAY = "relay"
_MOST_HEADER_BYTES, _RECEIPT_BYTES = 1024, 32
_TIMEOUT_S = 10
_REMOUNT_S = 2
_LOOK_S = 0.02
_MISHAPS = ServiceError, OSError, sqlite3.Error, MalformedError


class Post:
    """`owner` is a member's address, or RELAY."""

    def __init__(self, follower: Follower, station: Station, owner: str) -> None:
        self._follower, self._kubo, self._blobs, self._owner = follower, station.kubo, station.blobs, owner
        self._node = station.kubo.peer_id()
        self._take: Callable[[Letter], bytes] = lambda letter: b""

    @contextmanager
    def serving(self, take: Callable[[Letter], bytes] = lambda letter: b"") -> Iterator[None]:
        """`take` gives the receipt for a letter to the owner."""
        self._take = take
        with StreamServer(self._hear).running() as port:
            try:
                self._mount(port)
            except RefusedError as error:
                remedy = "Turn Experimental.Libp2pStreamMounting on there, or leave --ipfs out."
                raise InputError(f"{error} {remedy}") from error
            with alongside(lambda done: self._attend(port, done), "post"):
                yield

    def carry(self, letter: Letter, is_receipt: Callable[[bytes], bool]) -> bool:
        """Directly if it can, and otherwise through whoever can."""
        addressee = self._parties[letter.addressee]
        if self._node_of(addressee) == self._node:
            return self._leave(letter, is_receipt)
        members, connected = self._follower.ledger.members, self._kubo.connected()
        relays = by_peer(relay for member in list(members.values()) for relay in member.whereabouts.relays)
        ways = [(self._node_of(addressee), addressee), *((node, RELAY) for node in relays)]
        ways += [(self._node_of(other), other) for other in list(members) if other != addressee]
        return any(node in connected and is_receipt(self._hand(letter, node, owner)) for node, owner in ways)

    @property
    def _parties(self) -> list[str]:
        exchange = self._follower.ledger.exchange
        return exchange.parties if exchange else []

    def _hand(self, letter: Letter, node: str, owner: str) -> bytes:
        data = encode(letter)
        patience_s = 0 if owner == self._parties[letter.addressee] else fetching_s(letter.blob) + _TIMEOUT_S
        with (
            suppress(*_MISHAPS),
            socket.create_connection(("127.0.0.1", self._streams(owner).port_to(node)), _TIMEOUT_S) as stream,
        ):
            stream.sendall(len(data).to_bytes(4) + data)
            return receive_exactly(stream, _RECEIPT_BYTES, time.monotonic() + _TIMEOUT_S + patience_s)
        return b""

    def _hear(self, stream: socket.socket, node: bytes, deadline: float) -> bytes:
        with suppress(*_MISHAPS):
            if (size := int.from_bytes(receive_exactly(stream, 4, deadline))) <= _MOST_HEADER_BYTES:
                return self._route(decode(receive_exactly(stream, size, deadline), Letter))
        return b""

    def _route(self, letter: Letter) -> bytes:
        exchange, signer = self._follower.ledger.exchange, self._follower.federation.domain.signer
        if not (exchange and exchange.is_open and exchange.is_genuine(letter, signer)):
            return b""
        if (addressee := exchange.parties[letter.addressee]) == self._owner:
            return self._take(letter)
        if (node := self._node_of(addressee)) not in self._kubo.connected():
            return b""
        self._blobs.fetch(letter.blob)
        self._blobs.forget(letter.blob)
        return self._hand(letter, node, addressee)

    def _mount(self, port: int) -> None:
        if self._kubo.is_online():
            self._streams(self._owner).accept_at(port)

    def _attend(self, port: int, done: threading.Event) -> None:
        mounted_at, answered = time.monotonic(), dict[int, bytes]()
        while not done.wait(_LOOK_S):
            with suppress(*_MISHAPS):  # the peer's loop reports a node that has failed
                if time.monotonic() > mounted_at + _REMOUNT_S:
                    mounted_at = time.monotonic()
                    self._mount(port)
                self._collect(answered)

    def _leave(self, letter: Letter, is_receipt: Callable[[bytes], bool]) -> bool:
        name, deadline = self._file(letter.sender, letter.addressee), time.monotonic() + _REMOUNT_S
        self._kubo.leave(name, encode(letter))
        while not (is_taken := is_receipt(self._kubo.left(f"{name}-receipt"))) and time.monotonic() < deadline:
            time.sleep(_LOOK_S)
        return is_taken

    def _collect(self, answered: dict[int, bytes]) -> None:
        parties = self._parties
        for sender, address in enumerate(parties if self._owner in parties else ()):
            if address != self._owner and self._node_of(address) == self._node:
                data = self._kubo.left(name := self._file(sender, parties.index(self._owner)))
                if data and data != answered.get(sender) and (receipt := self._route(decode(data, Letter))):
                    self._kubo.leave(f"{name}-receipt", receipt)
                    answered[sender] = data

    def _node_of(self, address: str) -> str:
        member = self._follower.ledger.members.get(address)
        return next(iter(by_peer(member.whereabouts.addresses if member else ())), "")

    def _streams(self, owner: str) -> Streams:
        return Streams(self._kubo, f"/x/veilsum/letter/1/{self._follower.federation.address}/{owner}")

    def _file(self, sender: int, addressee: int) -> str:
        return f"veilsum-letter-1-{self._follower.federation.address}-{sender}-{addressee}"
