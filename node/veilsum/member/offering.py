"""Offers on their way from a peer to a relay, over the swarm.

A stream carries one offer, as a length in four bytes and that much JSON, and then one byte of answer.
"""

import socket
import socketserver
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain

import msgspec

from veilsum.errors import ServiceError
from veilsum.ipfs.addresses import by_peer
from veilsum.ipfs.kubo import Kubo
from veilsum.ipfs.streams import Streams
from veilsum.runtime.offers import Answer, Offer
from veilsum_aggregator.round.ledger import Ledger

PROTOCOL = "/x/veilsum/offer/1"
MAX_OFFER_BYTES = 256 * 1024
_TIMEOUT_S = 5
_MOST_RELAYS = 3
_MOST_STREAMS = 128
_OFFERS_A_NODE_AND_SECOND = 20  # too few for one node to hold every stream open
_OFFERS_A_SECOND = 500
_LONGEST_NODE_ID = 128


@dataclass(frozen=True)
class SwarmRelay:
    node: str
    streams: Streams = field(compare=False)

    def __str__(self) -> str:
        return f"the relay {self.node}"

    def offer(self, offer: Offer) -> Answer:
        encoded = msgspec.json.encode(offer)
        try:
            with socket.create_connection(("127.0.0.1", self.streams.port_to(self.node)), _TIMEOUT_S) as stream:
                stream.sendall(len(encoded).to_bytes(4) + encoded)
                return Answer(receive_exactly(stream, 1, time.monotonic() + _TIMEOUT_S)[0])
        except (OSError, ValueError) as error:
            raise ServiceError("It gave no answer. It may be down, or running without --batch.") from error


def relays_in_reach(kubo: Kubo, own: Sequence[str], ledger: Ledger) -> list[SwarmRelay]:
    """In the order of the members that announced them, so that all peers fill the same batches."""
    nodes = by_peer(chain(*(member.whereabouts.relays for member in ledger.members.values()), own))
    connected: set[str] = set()
    with suppress(ServiceError):  # posting needs no IPFS node
        connected = kubo.connected() if nodes else connected
    return [SwarmRelay(node, Streams(kubo, PROTOCOL)) for node in nodes if node in connected][:_MOST_RELAYS]


def taking_offers(answer: Callable[[Offer], Answer]) -> AbstractContextManager[int]:
    """Yields the loopback port for `Streams.accept_at`."""
    doorman = _Doorman(answer)
    return StreamServer(lambda stream, node, deadline: bytes([doorman.hear(stream, node, deadline)])).running()


class StreamServer(socketserver.TCPServer):
    """`reply` is given each stream, the id of the node that it is from, and a deadline for reading it."""

    request_queue_size = _MOST_STREAMS

    def __init__(self, reply: Callable[[socket.socket, bytes, float], bytes]) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._reply = reply
        self._room = threading.BoundedSemaphore(_MOST_STREAMS)

    @contextmanager
    def running(self) -> Iterator[int]:
        with self:
            threading.Thread(target=self.serve_forever, args=[0.1], name="streams", daemon=True).start()
            try:
                yield self.server_address[1]
            finally:
                self.shutdown()

    def process_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        if self._room.acquire(blocking=False):
            threading.Thread(target=self._serve, args=[request], name="stream", daemon=True).start()
        else:
            request.close()

    def _serve(self, stream: socket.socket) -> None:
        try:
            with stream, suppress(OSError):
                node, deadline = b"", time.monotonic() + _TIMEOUT_S
                while not node.endswith(b"\n") and len(node) < _LONGEST_NODE_ID:
                    node += receive_exactly(stream, 1, deadline)
                stream.sendall(self._reply(stream, node, deadline))
        finally:
            self._room.release()


class _Doorman:
    def __init__(self, answer: Callable[[Offer], Answer]) -> None:
        self._answer = answer
        self._lock = threading.Lock()
        self._second, self._offers = 0, Counter[bytes]()

    def hear(self, stream: socket.socket, node: bytes, deadline: float) -> Answer:
        if not self._admits(node):
            return Answer.TOO_OFTEN
        if (size := int.from_bytes(receive_exactly(stream, 4, deadline))) > MAX_OFFER_BYTES:
            return Answer.TOO_LARGE
        try:
            offer = msgspec.json.decode(receive_exactly(stream, size, deadline), type=Offer)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return Answer.MALFORMED
        return self._answer(offer)

    def _admits(self, node: bytes) -> bool:
        with self._lock:
            if (second := int(time.monotonic())) != self._second:
                self._second, self._offers = second, Counter()
            if self._offers[node] >= _OFFERS_A_NODE_AND_SECOND or self._offers.total() >= _OFFERS_A_SECOND:
                return False
            self._offers[node] += 1
            return True


def receive_exactly(stream: socket.socket, size: int, deadline: float) -> bytes:
    received = bytearray()
    while len(received) < size:
        stream.settimeout(max(deadline - time.monotonic(), 1e-6))
        if time.monotonic() > deadline or not (chunk := stream.recv(size - len(received))):
            raise ConnectionError("the stream ended early, or is too slow")
        received += chunk
    return bytes(received)
