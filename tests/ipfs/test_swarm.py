import hashlib
import io
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from veilsum.ipfs.addresses import by_peer
from veilsum.ipfs.kubo import BlobUnavailableError, Kubo
from veilsum.testnet.ipfs_node import own_node

SECRET = bytes(range(32))
ANY_PORT = "127.0.0.1:0"
PEER = "12D3KooWAcnJBQ68PYmKvDbUSoS9MMSNqnhkqjdxF4Ur7MUoQoUC"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def publish(kubo, size=5_000_000):
    data = os.urandom(size)
    return kubo.add([data]), size, hashlib.sha256(data).digest()


def fetch(kubo, blob, timeout_s=90):
    kubo.download(*blob, io.BytesIO(), timeout_s)


def contact(kubo):
    return kubo.addresses() or [f"/p2p/{kubo.peer_id()}"]


def port_of(kubo):
    return int(kubo.addresses()[0].split("/")[4])


def peering(kubo):
    return {entry["ID"]: entry["Addrs"] for entry in kubo._command("/swarm/peering/ls")[0]["Peers"] or []}


@contextmanager
def peered(addresses, *nodes):
    """Repeats `peer_with`, as a running peer does."""
    done = threading.Event()

    def refresh():
        for node in nodes:
            node.peer_with(addresses)

    def repeat():
        while not done.wait(0.2):
            refresh()

    refresh()
    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        repeating.result()


class Link:
    """Forwards a port. After `cut`, the callee learns that its callers are gone only by sending them something."""

    def __init__(self, callee_port):
        self._callee_port = callee_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._cut = [], set()
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._serve, daemon=True).start()

    def cut(self):
        self._cut.update(self._sockets[::2])

    def close(self):
        for end in [self._listener, *self._sockets]:
            with end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _serve(self):
        with suppress(OSError):
            while True:
                ends = [self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._callee_port))]
                self._sockets += ends
                for direction in (ends, ends[::-1]):
                    threading.Thread(target=self._forward, args=direction, daemon=True).start()

    def _forward(self, source, target):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and target not in self._cut:
                target.sendall(data)
        if source not in self._cut:
            for end in (source, target):
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def running(tmp_path):
    """Leaving the context kills the daemon with SIGKILL."""

    @contextmanager
    def running(name, listen=None, secret=SECRET):
        with own_node(tmp_path / name, secret, listen, print) as api, closing(Kubo(api)) as kubo:
            yield kubo

    return running


@pytest.fixture
def start(running):
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(running(*arguments))


def test_only_a_listening_node_has_addresses(start):
    listening = start("a", ANY_PORT)
    assert listening.addresses() == [f"/ip4/127.0.0.1/tcp/{port_of(listening)}/p2p/{listening.peer_id()}"]
    assert start("b").addresses() == []


@pytest.mark.parametrize(
    ("stayer_listens", "restarter_listens"), [(ANY_PORT, ANY_PORT), (ANY_PORT, None), (None, ANY_PORT)]
)
def test_peers_exchange_blobs_again_after_a_kill(start, running, stayer_listens, restarter_listens):
    stayer = start("a", stayer_listens)
    for _ in range(2):
        with (
            running("b", restarter_listens) as restarter,
            peered(contact(stayer) + contact(restarter), stayer, restarter),
        ):
            fetch(stayer, publish(restarter))
            fetch(restarter, publish(stayer))


def test_peers_exchange_blobs_when_a_dead_connection_lingers(start, running):
    stayer = start("a", ANY_PORT)
    with closing(Link(port_of(stayer))) as link:
        address = f"/ip4/127.0.0.1/tcp/{link.port}/p2p/{stayer.peer_id()}"
        for _ in range(2):
            with running("b") as restarter, peered([address, *contact(restarter)], stayer, restarter):
                wait_until(restarter.connected)
                fetch(stayer, publish(restarter))
                fetch(restarter, publish(stayer))
                link.cut()


@pytest.mark.parametrize("reader_asks_first", [False, True])
def test_outbound_only_nodes_exchange_through_a_relay(start, reader_asks_first):
    relay, writer, reader = start("relay", ANY_PORT), start("writer"), start("reader")
    blob = publish(writer)
    with (
        peered(contact(relay) + contact(writer) + contact(reader), relay, writer, reader),
        ThreadPoolExecutor() as pool,
    ):
        if reader_asks_first:
            reading = pool.submit(fetch, reader, blob)
            wait_until(lambda: relay._command("/bitswap/wantlist", opts={"peer": reader.peer_id()})[0]["Keys"])
        fetch(relay, blob)
        relay.pin(blob[0], 60)
        if not reader_asks_first:
            reading = pool.submit(fetch, reader, blob)
        reading.result()
        assert writer.peer_id() not in reader.connected()


def test_node_with_another_secret_cannot_connect(start):
    member, stranger = start("a", ANY_PORT), start("b", None, bytes(32))
    with peered(member.addresses(), stranger), pytest.raises(BlobUnavailableError):
        fetch(stranger, publish(member, 10), timeout_s=1)
    assert member.connected() == stranger.connected() == set()


def test_unpinning_and_collecting_frees_the_disk(start, tmp_path):
    def stored_bytes():
        return sum(block.stat().st_size for block in tmp_path.rglob("*.data"))

    kubo = start("a")
    kept, dropped = publish(kubo, 1000), publish(kubo)
    kubo.collect_garbage()
    assert stored_bytes() > 5_000_000
    kubo.unpin([dropped[0], dropped[0], "not a CID"])
    kubo.collect_garbage()
    assert stored_bytes() < 10_000
    kubo.unpin([dropped[0]])
    fetch(kubo, kept)


def test_only_the_peers_that_we_added_are_dropped(start):
    kubo, ours, owners = start("a"), start("b", ANY_PORT), start("c", ANY_PORT)
    kubo._command("/swarm/peering/add", *owners.addresses())
    with peered(ours.addresses() + owners.addresses(), kubo):
        wait_until(lambda: kubo.connected() == {ours.peer_id(), owners.peer_id()})
    kubo.peer_with([])
    assert peering(kubo).keys() == kubo.connected() == {owners.peer_id()}


def test_bad_and_mute_peers_hold_nobody_up(start):
    kubo, good = start("a"), start("b", ANY_PORT)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        addresses = [
            "nonsense",
            f"/ip4/127.0.0.1/tcp/{mute.getsockname()[1]}/p2p/{PEER}",
            "/p2p/Qm" + "z" * 44,
            *contact(kubo),
            *good.addresses(),
        ]
        with peered(addresses, kubo):
            wait_until(lambda: kubo.connected() == {good.peer_id()})
        assert peering(kubo).keys() == {PEER, good.peer_id()}
    kubo.peer_with([f"/p2p/{PEER}"])
    assert not peering(kubo)[PEER]


# These go to the parser alone, so that a mistake in it cannot make a test dial them.
@pytest.mark.parametrize(
    "host", ["ip4/10.1.2.3", "ip4/127.0.0.1", "ip6/::1", "ip6/2001:db8::1", "dns/a-b.example", "dns4/relay", "dns6/a.b"]
)
def test_usable_address(host):
    address = f"/{host}/tcp/4001/p2p/{PEER}"
    assert by_peer([address, address, f"/p2p/{PEER}"]) == {PEER: [address]}


@pytest.mark.parametrize(
    "place",
    [
        *(f"/ip4/{host}/tcp/1" for host in ["0.0.0.0", "169.254.1.1", "224.0.0.1", "255.255.255.255", "::1", "1.2.3"]),
        *(f"/ip6/{host}/tcp/1" for host in ["::", "fe80::1", "ff02::1", "::ffff:169.254.1.1", "::1%lo", "10.0.0.1"]),
        *(f"/dns/{host}/tcp/1" for host in ["169.254.1.1", "fe80::1", "a..b", "a" * 64, "a." * 127 + "a", ""]),
        *(f"/ip4/10.0.0.1/{rest}" for rest in ["tcp/0", "tcp/65536", "udp/1/quic-v1", "tcp/1/ws"]),
        f"/ip4/10.0.0.1/tcp/1/p2p/{PEER}/p2p-circuit",
        "/dnsaddr/a.example",
        "/unix/socket",
        " ",
    ],
    ids=lambda place: place[:40],
)
def test_unusable_address(place):
    assert by_peer([f"{place}/p2p/{PEER}"]) == {}


def test_addresses_and_peers_are_bounded():
    assert len(by_peer(f"/ip4/10.0.0.1/tcp/{port}/p2p/{PEER}" for port in range(1, 100))[PEER]) == 8
    assert len(by_peer(f"/p2p/{PEER[:-4]}{number}" for number in range(1111, 2000))) == 256
