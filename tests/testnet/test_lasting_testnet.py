import hashlib
import io
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing

import pytest
from eth_account import Account

from veilsum.errors import InputError, ServiceError
from veilsum.ipfs.kubo import Kubo
from veilsum.testnet.chains import call, latest_timestamp
from veilsum.testnet.lasting import lasting_testnet

ADDRESS = "0x" + "11" * 20
# Stores 7 in slot 0, emits a log, and deploys a contract whose code is one zero byte.
CREATION_CODE = "0x60075f555f5fa060015ff3"

RUN = """
import signal, sys, time
from pathlib import Path
from veilsum.testnet import lasting

signal.signal(signal.SIGINT, signal.default_int_handler)
lasting._SAVE_INTERVAL_S = float(sys.argv[3])
with lasting.lasting_testnet(Path(sys.argv[1]), sys.argv[2], "127.0.0.1", int(sys.argv[4]), None, len) as testnet:
    testnet.fund("0x" + "11" * 20, 7)
    print(testnet.rpc_url, flush=True)
    time.sleep(120)
"""


def start(folder, chain="anvil", port=0, block_time_s=None):
    return lasting_testnet(folder, chain, "127.0.0.1", port, block_time_s, print)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def deploy(testnet, account):
    transaction = {
        "data": CREATION_CODE,
        "gas": 200_000,
        "gasPrice": 10**10,
        "nonce": int(call(testnet.rpc_url, "eth_getTransactionCount", account.address, "latest"), 16),
        "chainId": int(call(testnet.rpc_url, "eth_chainId"), 16),
    }
    raw = account.sign_transaction(transaction).raw_transaction.to_0x_hex()
    sent = call(testnet.rpc_url, "eth_sendRawTransaction", raw)
    return wait_until(lambda: call(testnet.rpc_url, "eth_getTransactionReceipt", sent))


def history(testnet, receipt):
    return [
        call(testnet.rpc_url, "eth_getTransactionReceipt", receipt["transactionHash"]),
        call(testnet.rpc_url, "eth_getLogs", {"fromBlock": "0x0", "toBlock": "finalized"}),
        call(testnet.rpc_url, "eth_getStorageAt", receipt["contractAddress"], "0x0", "finalized"),
        call(testnet.rpc_url, "eth_getBlockByNumber", "0x0", False)["hash"],
        call(testnet.rpc_url, "eth_getBlockByNumber", "finalized", False)["hash"],
    ]


@pytest.mark.parametrize("chain", ["ganache", "anvil"])
def test_chain_and_blobs_are_picked_up_again(tmp_path, chain, port):
    account = Account.create()
    with start(tmp_path, chain, port) as first, closing(Kubo(first.ipfs_api)) as kubo:
        cid = kubo.add([b"kept"])
        first.fund(account.address, 10**20)
        tomorrow = latest_timestamp(first.rpc_url) + 86_400
        first.advance_to(tomorrow)
        receipt = deploy(first, account)
        before = history(first, receipt)
        assert len(before[1]) == 1
        time.sleep(1)  # A genesis block made anew would now differ.
    with start(tmp_path, chain, port) as second, closing(Kubo(second.ipfs_api)) as kubo:
        assert second.rpc_url == f"http://127.0.0.1:{port}"
        assert history(second, receipt) == before
        assert deploy(second, account)["status"] == "0x1"
        assert latest_timestamp(second.rpc_url) >= tomorrow
        kubo.collect_garbage()
        kubo.download(cid, 4, hashlib.sha256(b"kept").digest(), io.BytesIO(), 60)


@pytest.mark.parametrize(
    ("chain", "ending", "save_interval_s"),
    [("anvil", signal.SIGINT, 1000), ("anvil", signal.SIGKILL, 0.01), ("ganache", signal.SIGKILL, 1000)],
)
def test_state_survives_a_signal_and_blocks_can_then_come_by_the_clock(tmp_path, chain, ending, save_interval_s, port):
    command = [sys.executable, "-c", RUN, tmp_path, chain, str(save_interval_s), str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline()
        if save_interval_s < 1:
            wait_until(lambda: any(ADDRESS in saved.read_text() for saved in tmp_path.glob("anvil.json")))
        run.send_signal(ending)
    with start(tmp_path, chain, port, block_time_s=0.2) as testnet:
        assert int(call(testnet.rpc_url, "eth_getBalance", ADDRESS, "latest"), 16) == 7
        height = call(testnet.rpc_url, "eth_blockNumber")
        wait_until(lambda: call(testnet.rpc_url, "eth_blockNumber") != height)


@pytest.mark.parametrize("victim", [0, 1], ids=["chain", "kubo"])
def test_dead_service_is_reported(tmp_path, victim):
    def outlive_a_service():
        with start(tmp_path) as testnet:
            testnet.check_alive()
            testnet.services[victim].process.kill()
            wait_until(testnet.check_alive)

    with pytest.raises(ServiceError, match="stopped with status -9"):
        outlive_a_service()


def test_folder_must_be_free_and_of_the_same_chain_and_format(tmp_path):
    with start(tmp_path), pytest.raises(InputError, match="already running"), start(tmp_path):
        pass
    with pytest.raises(InputError, match="made with anvil"), start(tmp_path, "ganache"):
        pass
    (tmp_path / "testnet.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="has format 2"), start(tmp_path):
        pass
    (tmp_path / "testnet.json").unlink()
    with pytest.raises(InputError, match="holds other files"), start(tmp_path):
        pass


def test_port_in_use_is_refused_and_leaves_the_folder_usable(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(InputError, match="in use"),
        start(tmp_path, "ganache", taken.getsockname()[1]),
    ):
        pass
    with start(tmp_path, "anvil"):
        pass


@pytest.mark.parametrize("block_time_s", [0, -1, float("nan"), float("inf")])
def test_block_time_must_be_positive(tmp_path, block_time_s):
    with pytest.raises(InputError, match="block time"), start(tmp_path, block_time_s=block_time_s):
        pass
