import os
import signal
import socket
import subprocess
import sys
import tempfile
import time

import psutil
import pytest
import requests
from eth_account import Account

from veilsum.errors import ServiceError
from veilsum.testnet.local import local_testnet

ADDRESS = "0x" + "11" * 20

# The forked worker holds every descriptor of the run, and outlives it until its input closes.
RUN = """
import os, signal, sys, time
from veilsum.testnet.local import local_testnet

signal.signal(signal.SIGINT, signal.default_int_handler)
with local_testnet(sys.argv[1], lambda line: None) as testnet:
    testnet.fund("0x" + "11" * 20, 1)
    worker = os.fork()
    if worker == 0:
        sys.stdin.read()
        os._exit(0)
    print(worker, flush=True)
    time.sleep(60)
"""


def rpc(testnet, method, *params):
    with requests.Session() as session:
        session.trust_env = False
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return session.post(testnet.rpc_url, json=request, timeout=30).json()["result"]


def latest(testnet, field):
    return int(rpc(testnet, "eth_getBlockByNumber", "latest", False)[field], 16)


def balance(testnet, address):
    return int(rpc(testnet, "eth_getBalance", address, "latest"), 16)


def descendants():
    return set(psutil.Process().children(recursive=True))


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start_run(chain, scratch):
    return subprocess.Popen(
        [sys.executable, "-c", RUN, chain],
        env={**os.environ, "TMPDIR": str(scratch)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )


@pytest.fixture(scope="module", params=["ganache", "anvil"])
def started(request):
    before = descendants()
    with local_testnet(request.param, print) as testnet:
        yield testnet, descendants() - before


@pytest.fixture
def running(started):
    return started[0]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_the_two_apis_are_the_only_listeners_and_nothing_leaves_loopback(started):
    testnet, processes = started
    sockets = [connection for process in processes for connection in process.net_connections("inet")]
    assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
    assert {connection.laddr.port for connection in sockets} == {
        int(testnet.rpc_url.rpartition(":")[2]),
        int(testnet.ipfs_api.rpartition("/")[2]),
    }


def test_funded_account_can_deploy_shanghai_code_at_once(running):
    account = Account.create()
    running.fund(account.address, 10**20)
    assert balance(running, account.address) == 10**20
    push0_push0_return = "0x5f5ff3"
    chain_id = int(rpc(running, "eth_chainId"), 16)
    signed = account.sign_transaction(
        {"data": push0_push0_return, "gas": 100_000, "gasPrice": 10**10, "nonce": 0, "chainId": chain_id}
    )
    transaction = rpc(running, "eth_sendRawTransaction", signed.raw_transaction.to_0x_hex())
    wait_until(lambda: rpc(running, "eth_getTransactionReceipt", transaction))
    assert rpc(running, "eth_getTransactionReceipt", transaction)["status"] == "0x1"
    assert latest(running, "gasLimit") == 30_000_000


def test_advance_moves_this_block_and_later_ones(running):
    target = latest(running, "timestamp") + 86_400
    running.advance_to(target)
    assert target <= latest(running, "timestamp") < target + 3600
    rpc(running, "evm_mine")
    assert target <= latest(running, "timestamp") < target + 3600


def test_advance_to_the_past_does_nothing(running):
    height = latest(running, "number")
    running.advance_to(latest(running, "timestamp") - 100)
    assert latest(running, "number") == height


def test_advance_never_turns_back_a_clock_that_is_ahead_of_the_latest_block(running):
    start = latest(running, "timestamp")
    rpc(running, "evm_increaseTime", 5000)
    running.advance_to(start + 10)
    assert latest(running, "timestamp") >= start + 5000


def test_refused_call_is_a_service_error(running):
    with pytest.raises(ServiceError, match="refused"):
        running.fund("not an address", 1)


def test_two_testnets_share_nothing(running):
    with local_testnet(running.chain, print) as other:
        assert other.ipfs_api != running.ipfs_api
        other.fund(ADDRESS, 7)
        assert (balance(other, ADDRESS), balance(running, ADDRESS)) == (7, 0)
    with pytest.raises(ServiceError, match="stopped answering"):
        other.fund(ADDRESS, 1)
    assert balance(running, ADDRESS) == 0


def test_exception_stops_the_services_and_removes_the_private_folder(scratch):
    def fail_in_a_run():
        with local_testnet("anvil", print):
            assert [folder.stat().st_mode & 0o777 for folder in scratch.iterdir()] == [0o700]
            raise KeyError

    before = descendants()
    with pytest.raises(KeyError):
        fail_in_a_run()
    assert descendants() <= before
    assert not any(scratch.iterdir())


@pytest.mark.parametrize("chain", ["ganache", "anvil"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_nothing_outlives_a_signalled_run(chain, ending, scratch):
    with start_run(chain, scratch) as run:
        worker = int(run.stdout.readline())
        services = [child for child in psutil.Process(run.pid).children(recursive=True) if child.pid != worker]
        assert len(services) >= 3
        run.send_signal(ending)
        run.wait(30)
        wait_until(lambda: not any(map(is_alive, services)) and not any(scratch.glob("veilsum-*")))


def test_proxy_variables_are_ignored(scratch, monkeypatch):
    with local_testnet("anvil", print):  # Fetching, unlike running, may need the real proxy.
        pass
    with socket.socket() as refusing_proxy:
        refusing_proxy.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{refusing_proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with start_run("anvil", scratch) as run:
            started = run.stdout.readline()
            run.send_signal(signal.SIGINT)
    assert started


def test_service_that_dies_at_start_is_reported_with_its_log(tmp_path, scratch, monkeypatch):
    anvil = tmp_path / "anvil"
    anvil.write_text('#!/bin/sh\n[ "$1" = --version ] && echo 1.7.1 && exit\necho "out of coal" >&2\nexit 3\n')
    anvil.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    before = descendants()
    with (
        pytest.raises(ServiceError, match=r"(?s)anvil exited with status 3.*out of coal"),
        local_testnet("anvil", print),
    ):
        pass
    assert descendants() <= before
    assert not any(scratch.iterdir())
