import hashlib
import io
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import psutil
import pytest

from veilsum.errors import InputError, ServiceError
from veilsum.ipfs.kubo import Kubo
from veilsum.testnet.ipfs_node import own_node

SECRET = bytes(32)

# The forked worker outlives the run until its input closes.
RUN = """
import os, sys
from pathlib import Path
from veilsum.ipfs.kubo import Kubo
from veilsum.testnet.ipfs_node import own_node

with own_node(Path(sys.argv[1]), bytes(32), None, lambda line: None) as api:
    kubo = Kubo(api)
    cid = kubo.add([b"kept"])
    if os.fork():
        print(api, kubo.peer_id(), cid, flush=True)
    sys.stdin.read()
    os._exit(0)
"""


def start_run(repo):
    return subprocess.Popen([sys.executable, "-c", RUN, repo], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def peer_id(api):
    with closing(Kubo(api)) as kubo:
        return kubo.peer_id()


def test_node_is_private_and_stops_with_its_caller(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    with own_node(tmp_path / "repo", SECRET, None, print) as api:
        started = set(psutil.Process().children(recursive=True)) - before
        sockets = {connection.laddr for process in started for connection in process.net_connections("inet")}
        assert sockets == {("127.0.0.1", int(api.rpartition("/")[2]))}
        assert (tmp_path / "repo").stat().st_mode & 0o777 == 0o700
        with pytest.raises(ServiceError, match="Forbidden"):
            peer_id(api.partition("@")[2])
    assert not any(process.is_running() for process in started)
    with pytest.raises(ServiceError) as raised:
        peer_id(api)
    assert api.partition("@")[0] not in str(raised.value)


def test_running_node_is_shared_and_after_a_kill_is_restarted_with_its_pins(tmp_path):
    with start_run(tmp_path) as run:
        first_api, identity, cid = run.stdout.readline().split()
        with own_node(tmp_path, SECRET, None, print) as api:
            assert api == first_api
        assert peer_id(first_api) == identity
        run.kill()
        run.wait(60)
        with own_node(tmp_path, SECRET, None, print) as api, closing(Kubo(api)) as kubo:
            assert api != first_api
            assert kubo.peer_id() == identity
            kubo.collect_garbage()
            kubo.download(cid, 4, hashlib.sha256(b"kept").digest(), io.BytesIO(), 60)


@pytest.mark.parametrize("reached", ["services.lock", "kubo*/config", "kubo/swarm.key"])
def test_kill_during_the_first_start_is_survived(tmp_path, reached):
    with start_run(tmp_path) as run:
        deadline = time.monotonic() + 60
        while not any(tmp_path.glob(reached)):
            assert time.monotonic() < deadline
            time.sleep(0.001)
        run.kill()
    with own_node(tmp_path, SECRET, None, print) as api:
        assert peer_id(api)


def test_callers_that_start_at_once_share_one_daemon(tmp_path):
    together = Barrier(3, timeout=120)

    def use(_):
        together.wait()
        with own_node(tmp_path, SECRET, "127.0.0.1:0", print) as api:
            together.wait()
            return api

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(use, range(3)))) == 1


def test_running_node_is_not_shared_on_other_terms(tmp_path):
    with own_node(tmp_path, SECRET, None, print):
        with pytest.raises(InputError, match="another federation"), own_node(tmp_path, b"x" * 32, None, print):
            pass
        with pytest.raises(InputError, match="but not on"), own_node(tmp_path, SECRET, "127.0.0.1:0", print):
            pass


@pytest.mark.parametrize(
    ("listen", "complaint"),
    [
        ("4001", "HOST:PORT"),
        ("127.0.0.1:x", "HOST:PORT"),
        ("127.0.0.1:70000", "not a port"),
        ("127.0.0.1:{}", "in use"),
    ],
)
def test_unusable_listening_address(tmp_path, listen, complaint):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(InputError, match=complaint),
        own_node(tmp_path, SECRET, listen.format(taken.getsockname()[1]), print),
    ):
        pass
