"""Reaching an endpoint: proxies, certificates, secrets, rate limits and replies that make no sense."""

import base64
import gzip
import json
import logging
import socket
import traceback

import pytest

from chain.provider import HANG_UP, HOST, Http, error, result
from veilsum.chain import connection, endpoint
from veilsum.chain.rpc import QueryRefusedError, Rpc
from veilsum.errors import InputError, ServiceError

SOMEBODY = "0x" + "11" * 20
PASSING_FAULTS = [
    Http(429),
    Http(429, headers=[("Retry-After", "soon")]),
    Http(502, b"<html>Bad gateway</html>"),
    Http(200, b'{"resu', [("Content-Length", 99), ("Connection", "close")]),
    HANG_UP,
    error(-32005, "limit exceeded"),
    error(429, "Your app has exceeded its compute units"),
    error(-32000, "Too many requests"),
]


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(endpoint, "_RETRY_S", 0.05)
    monkeypatch.setattr(endpoint, "_FIRST_CONTACT_S", 0.05)


def test_blocks_and_prices(provider):
    provider.chain("evm_mine")
    rpc, latest = Rpc(provider.url), provider.chain("eth_getBlockByNumber", "latest", False)
    assert rpc.block("latest") == rpc.block("finalized") == (int(latest["number"], 16), int(latest["timestamp"], 16))
    assert rpc.gas_price_wei() == int(provider.chain("eth_gasPrice"), 16)


def test_a_consortium_chains_long_header_is_read(provider):
    provider.rewrite("eth_getBlockByNumber", lambda block: block | {"extraData": "0x" + "ab" * 200})
    assert Rpc(provider.url).block("latest").timestamp


@pytest.mark.parametrize("reply", [result(None), error(-39001, "Unknown block")])
def test_an_unknown_tag_is_a_refusal(provider, reply):
    provider.always("eth_getBlockByNumber", reply)
    with pytest.raises(QueryRefusedError):
        Rpc(provider.url).block("safe")


@pytest.mark.parametrize("url", ["", "host/hush", "wss://host/hush", "http://", "http://a:b/hush", "http://[::1/hush"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(InputError, match="RPC URL") as raised:
        Rpc(url)
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize("line", ["hush", "Two words: hush", "Name:", "Name: hush☃", ": hush"])
def test_a_bad_header_is_refused(monkeypatch, provider, line):
    monkeypatch.setenv("VEILSUM_RPC_HEADERS", f"Good: one\n{line}")
    with pytest.raises(InputError, match="Line 2 of VEILSUM_RPC_HEADERS") as raised:
        Rpc(provider.url)
    assert "hush" not in str(raised.value)


def test_headers_and_passwords_are_sent(monkeypatch, provider):
    assert Rpc(provider.url.replace("//", "//me:p%40ss@")).chain_id
    assert provider.headers["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
    monkeypatch.setenv("VEILSUM_RPC_HEADERS", "Authorization: Bearer a:b\r\n\nX-Key:c \n")
    assert Rpc(provider.url).chain_id
    assert (provider.headers["Authorization"], provider.headers["X-Key"]) == ("Bearer a:b", "c")


@pytest.mark.parametrize(
    "reply",
    [
        HANG_UP,
        Http(401),
        Http(404),
        Http(500),
        Http(200, b"hush-path"),
        error(1, "hush-path hush-query hush-pw hush-key"),
    ],
)
def test_no_secret_is_shown(monkeypatch, caplog, provider, impatient, reply):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("VEILSUM_RPC_HEADERS", "X-Key: Bearer hush-key")
    provider.always("eth_gasPrice", reply)
    rpc = Rpc(provider.url.replace("//", "//me:hush-pw@") + "/v3/hush-path?key=hush-query")
    with pytest.raises(ServiceError, match=r"127\.0\.0\.1") as raised:
        rpc.gas_price_wei()
    assert "hush" not in caplog.text + "".join(traceback.format_exception(raised.value))


def test_a_redirect_is_not_followed(provider):
    provider.script("eth_gasPrice", Http(307, headers=[("Location", provider.url)]))
    with pytest.raises(ServiceError, match="HTTP 307"):
        Rpc(provider.url).gas_price_wei()


def test_loopback_honours_the_ca_and_not_the_proxy(monkeypatch, provider, tmp_path):
    ca, url = provider.certify(tmp_path), provider.url.replace("http", "https")
    monkeypatch.setenv("HTTPS_PROXY", provider.url)
    with pytest.raises(ServiceError, match=r"not trusted.*REQUESTS_CA_BUNDLE"):
        Rpc(url).gas_price_wei()
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "missing.pem"))
    with pytest.raises(InputError, match="does not exist"):
        Rpc(url)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(ca))
    assert Rpc(url).chain_id
    assert not provider.tunnels


@pytest.mark.parametrize(("exempt", "tunnels"), [("other.invalid", 1), (HOST, 0)])
def test_other_hosts_go_through_the_proxy_unless_exempt(monkeypatch, provider, tmp_path, exempt, tunnels):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **options: resolve("127.0.0.1", *rest, **options))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(provider.certify(tmp_path)))
    monkeypatch.setenv("HTTPS_PROXY", provider.url)
    monkeypatch.setenv("NO_PROXY", exempt)
    assert Rpc(f"https://{HOST}:{provider.server_port}").chain_id
    assert len(provider.tunnels) == tunnels


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_passing_fault_is_outlasted(provider, fault):
    provider.script("eth_gasPrice", fault, fault, result("0x7"))
    assert Rpc(provider.url).gas_price_wei() == 7


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_lasting_fault_is_no_refusal(provider, impatient, fault):
    provider.always("eth_gasPrice", fault)
    with pytest.raises(ServiceError) as raised:
        Rpc(provider.url).gas_price_wei()
    assert not isinstance(raised.value, QueryRefusedError)


def test_retry_after_is_obeyed_within_the_deadline(monkeypatch, provider):
    pauses = []
    monkeypatch.setattr(endpoint.time, "sleep", pauses.append)
    provider.script("eth_gasPrice", *(Http(429, headers=[("Retry-After", seconds)]) for seconds in (7, 3600)))
    with pytest.raises(ServiceError, match="limiting our rate"):
        Rpc(provider.url).gas_price_wei()
    assert pauses == [7]


def test_a_reply_is_limited_in_size_once_unpacked(monkeypatch, provider):
    packed = gzip.compress(json.dumps(result("0x7")).encode() + b" " * 200_000)
    provider.always("eth_gasPrice", Http(200, packed, [("Content-Encoding", "gzip")]))
    assert Rpc(provider.url).gas_price_wei() == 7
    monkeypatch.setattr(connection, "_MAX_REPLY_BYTES", 100_000)
    with pytest.raises(QueryRefusedError, match="too large"):
        Rpc(provider.url).gas_price_wei()


@pytest.mark.parametrize(
    "reply",
    [
        *(Http(200, body) for body in (b"", b"<html>", b"\xff", b"[]", b"{}", b'{"error": 1}', b'{"result":' * 9999)),
        *map(result, [None, "soon", 1.5, True, [1], [{}], {"number": "0x1"}, [{"topics": None}]]),
    ],
)
def test_a_malformed_reply_is_a_service_error(provider, reply):
    rpc = Rpc(provider.url)
    questions = {
        "eth_chainId": lambda: rpc.chain_id,
        "eth_gasPrice": rpc.gas_price_wei,
        "eth_getBalance": lambda: rpc.balance_wei(SOMEBODY),
        "eth_getBlockByNumber": lambda: rpc.block("latest"),
        "eth_call": lambda: rpc.call(SOMEBODY, b""),
        "eth_getLogs": lambda: rpc.logs(SOMEBODY, 0, 1),
        "eth_getTransactionByHash": lambda: rpc.creation_code("0x" + "22" * 32),
    }
    for method, ask in questions.items():
        provider.always(method, reply)
        with pytest.raises(ServiceError):
            ask()
