import base64
import hashlib
import io
import json
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from veilsum.errors import InputError, ServiceError
from veilsum.ipfs.kubo import BlobUnavailableError, Kubo
from veilsum.testnet.local import local_testnet

MIB = 1 << 20
BLOB = random.Random(0).randbytes(2 * MIB + 5)


def sha256(data):
    return hashlib.sha256(data).digest()


def raw_cid(data):
    return "b" + base64.b32encode(b"\x01\x55\x12\x20" + sha256(data)).decode().lower().rstrip("=")


def read(kubo, cid, expected, timeout_s=30):
    target = io.BytesIO()
    kubo.download(cid, len(expected), sha256(expected), target, timeout_s)
    return target.getvalue()


def command(api, path, **params):
    with requests.Session() as session:
        session.trust_env = False
        reply = session.post(f"http://127.0.0.1:{api.rpartition('/')[2]}/api/v0/{path}", params=params, timeout=30)
    reply.raise_for_status()
    return json.loads(reply.text)


def pins(api):
    return set(command(api, "pin/ls", type="recursive").get("Keys", {}))


@contextmanager
def mock_node(answer):
    """Yields a client of a server that gives each request's handler to `answer`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            with suppress(ConnectionError):
                answer(self)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            with closing(Kubo(f"/ip4/127.0.0.1/tcp/{server.server_port}")) as kubo:
                yield kubo
        finally:
            server.shutdown()


STREAM_START = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: X-Stream-Error\r\n\r\n"


@pytest.fixture(scope="module")
def api():
    with local_testnet("anvil", print) as testnet:
        yield testnet.ipfs_api


@pytest.fixture
def kubo(api):
    with closing(Kubo(api)) as kubo:
        yield kubo


@pytest.fixture
def refusing_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize("size", [0, 1, MIB, MIB + 1, len(BLOB)])
def test_round_trip(kubo, api, size):
    cid = kubo.add([BLOB[:size]])
    assert read(kubo, cid, BLOB[:size]) == BLOB[:size]
    assert cid in pins(api)


def test_cid_depends_only_on_the_bytes(kubo):
    assert kubo.add([BLOB[:MIB]]) == raw_cid(BLOB[:MIB])
    assert kubo.add([BLOB[:7], b"", BLOB[7:]]) == kubo.add([BLOB])


def test_cid_ignores_the_configuration_of_the_node(kubo):
    settings = {
        "CidVersion": 1,
        "UnixFSRawLeaves": False,
        "UnixFSChunker": "size-4096",
        "HashFunction": "sha2-512",
        "UnixFSFileMaxLinks": 2,
        "UnixFSDAGLayout": "trickle",
    }
    with local_testnet("anvil", print) as other, closing(Kubo(other.ipfs_api)) as other_kubo:
        command(other.ipfs_api, "config", arg=["Import", json.dumps(settings)], json="true")
        assert other_kubo.add([BLOB]) == kubo.add([BLOB])


def test_threads_share_a_client(kubo):
    blobs = [bytes([index]) + BLOB for index in range(24)]
    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(lambda blob: read(kubo, kubo.add([blob]), blob) == blob, blobs))


@pytest.mark.parametrize("error", [ValueError(), FileNotFoundError(), BrokenPipeError(), KeyboardInterrupt()], ids=repr)
def test_error_from_the_source_propagates_and_pins_nothing(kubo, api, error):
    def chunks():
        yield repr(error).encode() + BLOB
        raise error

    kubo.add([BLOB])
    before = pins(api)
    with pytest.raises(type(error)) as raised:
        kubo.add(chunks())
    assert raised.value is error
    kubo.add([BLOB])
    assert pins(api) == before


def test_error_from_the_target_propagates(kubo):
    class FullDisk(io.BytesIO):
        def write(self, data):
            raise OSError("no space left")

    with pytest.raises(OSError, match="no space left"):
        kubo.download(kubo.add([BLOB]), len(BLOB), sha256(BLOB), FullDisk(), 30)


@pytest.mark.parametrize(
    ("declared", "complaint"),
    [(BLOB[:10], "longer"), (BLOB[:-1], "longer"), (BLOB + b"!", "ended after"), (BLOB[::-1], "SHA-256")],
    ids=["much longer", "a byte longer", "shorter", "different"],
)
def test_blob_unlike_its_description_is_unavailable(kubo, declared, complaint):
    target = io.BytesIO()
    with pytest.raises(BlobUnavailableError, match=complaint):
        kubo.download(kubo.add([BLOB]), len(declared), sha256(declared), target, 30)
    assert target.tell() <= len(declared)


def test_unknown_blob_is_unavailable(kubo):
    with pytest.raises(BlobUnavailableError):
        read(kubo, raw_cid(b"never added"), b"never added")
    with pytest.raises(BlobUnavailableError):
        kubo.pin(raw_cid(b"never added"), 30)


@pytest.mark.parametrize("form", ["", "/ipfs/{}", "{}/file", "{}\n", "{}a", " {}", "{}&arg=x"])
def test_anything_but_a_bare_cid_is_refused(kubo, form):
    cid = form.format(kubo.add([b"known"]))
    with pytest.raises(BlobUnavailableError, match="not a base32 CIDv1"):
        read(kubo, cid, b"known")
    with pytest.raises(BlobUnavailableError, match="not a base32 CIDv1"):
        kubo.pin(cid, 30)


def test_pin(kubo, api):
    cid = kubo.add([BLOB])
    command(api, "pin/rm", arg=cid)
    kubo.pin(cid, 30)
    assert cid in pins(api)


@pytest.mark.parametrize("ending", [b"0\r\nX-Stream-Error: block lost\r\n\r\n", b""], ids=["trailer", "hang-up"])
def test_download_that_ends_early_with_status_200_is_unavailable(ending):
    with (
        mock_node(lambda handler: handler.wfile.write(STREAM_START + b"2\r\nab\r\n" + ending)) as kubo,
        pytest.raises(BlobUnavailableError),
    ):
        read(kubo, raw_cid(b"abcd"), b"abcd")


def test_trickling_download_is_cut_off_and_the_node_is_told_the_limits():
    paths = []

    def trickle(handler):
        paths.append(handler.path)
        handler.wfile.write(STREAM_START)
        for _ in range(100):
            handler.wfile.write(b"1\r\na\r\n")
            time.sleep(0.02)

    with mock_node(trickle) as kubo, pytest.raises(BlobUnavailableError, match="did not arrive"):
        read(kubo, raw_cid(b"a" * 100), b"a" * 100, timeout_s=0.1)
    assert "length=101" in paths[0]
    assert "timeout=100ms" in paths[0]


def test_download_that_never_begins_is_unavailable():
    with mock_node(lambda handler: handler.rfile.read()) as kubo, pytest.raises(BlobUnavailableError):
        read(kubo, raw_cid(b"abcd"), b"abcd", timeout_s=0.01)


def test_unreachable_node_is_not_blamed_on_the_blob(refusing_port):
    with closing(Kubo(f"/ip4/127.0.0.1/tcp/{refusing_port}")) as kubo:
        cid = raw_cid(b"abcd")
        for call in (lambda: kubo.add([b"abcd"]), lambda: read(kubo, cid, b"abcd"), lambda: kubo.pin(cid, 30)):
            with pytest.raises(ServiceError, match="Check that Kubo is running") as raised:
                call()
            assert raised.type is ServiceError


@pytest.mark.parametrize("host", ["/ip4/127.0.0.1", "/dns/localhost"])
def test_proxy_variables_are_ignored(api, host, refusing_port, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{refusing_port}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with closing(Kubo(api.replace("/ip4/127.0.0.1", host))) as kubo:
        assert kubo.add([b"direct"]) == raw_cid(b"direct")


@pytest.mark.parametrize("address", ["", "http://127.0.0.1:5001", "/ip4/127.0.0.1", "/ip4/x/tcp/1", "/nonsense/1"])
def test_address_must_be_a_multiaddr(address):
    with pytest.raises(InputError, match="not an IPFS API address"):
        Kubo(address)
