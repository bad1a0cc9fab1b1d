"""A private chain and IPFS node on loopback, for the length of one run.

Each service binds port 0 and names the port in its own log, so two runs can neither collide nor meet.
"""

import json
import urllib.request
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any, Literal

from veilsum.errors import ServiceError
from veilsum.testnet.processes import ProcessGroup, Service
from veilsum.testnet.programs import Progress, find

Chain = Literal["ganache", "anvil"]

_BLOCK_GAS_LIMIT = 30_000_000
_RPC_TIMEOUT_S = 60

_CHAIN_READY = r"Listening on (127\.0\.0\.1:\d+)\n"
_KUBO_READY = r"RPC API server listening on (/ip4/127\.0\.0\.1/tcp/\d+)\n.*Daemon is ready"

# Ganache's command line refuses port 0, but its library does not.
_GANACHE_LAUNCHER = """
const server = require(process.argv[1]).server(JSON.parse(process.argv[2]));
server.listen(0, "127.0.0.1").then(() => console.log(`Listening on 127.0.0.1:${server.address().port}`));
"""

# Not urlopen's own opener, which would send loopback requests to HTTP_PROXY.
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Testnet:
    chain: Chain
    rpc_url: str
    ipfs_api: str
    scratch: Path  # a private folder that goes with the testnet, however the run ends

    def fund(self, address: str, amount_wei: int) -> None:
        """Set the balance of an account."""
        method = "evm_setAccountBalance" if self.chain == "ganache" else "anvil_setBalance"
        _call(self.rpc_url, method, address, hex(amount_wei))

    def advance_to(self, timestamp: int) -> None:
        """Make the latest block, and every later one, no older than `timestamp`. One caller at a time."""
        if self._latest_timestamp() >= timestamp:
            return
        # An idle chain's clock runs ahead of its latest block. A new block shows whether setting it would turn it back.
        _call(self.rpc_url, "evm_mine")
        if self._latest_timestamp() >= timestamp:
            return
        ticks_per_second = 1000 if self.chain == "ganache" else 1
        _call(self.rpc_url, "evm_setTime", timestamp * ticks_per_second)
        _call(self.rpc_url, "evm_mine")

    def _latest_timestamp(self) -> int:
        return int(_call(self.rpc_url, "eth_getBlockByNumber", "latest", False)["timestamp"], 16)


@contextmanager
def local_testnet(chain: Chain, progress: Progress) -> Iterator[Testnet]:
    """Run a chain that mines each transaction at once, and an offline Kubo, fetching either if it is missing."""
    with closing(ProcessGroup()) as group:
        chain_service = _start_ganache(group, progress) if chain == "ganache" else _start_anvil(group, progress)
        ipfs_api = _start_kubo(group, progress).wait_for_log(_KUBO_READY)[1]
        rpc_url = f"http://{chain_service.wait_for_log(_CHAIN_READY)[1]}"
        if chain == "anvil":
            # Its --quiet would have hidden the port too.
            _call(rpc_url, "anvil_setLoggingEnabled", False)
        yield Testnet(chain, rpc_url, ipfs_api, group.folder)


def _start_ganache(group: ProcessGroup, progress: Progress) -> Service:
    options = {
        "chain": {"hardfork": "shanghai"},
        "miner": {"blockGasLimit": _BLOCK_GAS_LIMIT},
        "wallet": {"totalAccounts": 0},
        "logging": {"quiet": True},
    }
    node, package = find("node", progress), find("ganache", progress)
    return group.start("ganache", [node, "--eval", _GANACHE_LAUNCHER, package, json.dumps(options)], {})


def _start_anvil(group: ProcessGroup, progress: Progress) -> Service:
    options = [
        "--host=127.0.0.1",
        "--port=0",
        f"--gas-limit={_BLOCK_GAS_LIMIT}",
        "--accounts=0",
        "--no-cors",
        "--slots-in-an-epoch=0",  # Every block is final at once.
        f"--cache-path={group.folder / 'anvil'}",  # Old states would otherwise spill into the home folder.
    ]
    return group.start("anvil", [find("anvil", progress), *options], {})


def _start_kubo(group: ProcessGroup, progress: Progress) -> Service:
    kubo = find("kubo", progress)
    repo = group.folder / "ipfs"
    environment = {"IPFS_PATH": str(repo), "IPFS_TELEMETRY": "off"}
    group.start("ipfs init", [kubo, "init", "--profile=test"], environment).wait_for_success()

    config = json.loads((repo / "config").read_bytes())
    config["Addresses"].update(API="/ip4/127.0.0.1/tcp/0", Gateway=[], Swarm=[])
    # Blocks go to disk unsynced. Pins stay in memory, because LevelDB would sync on every one.
    blocks = {
        "mountpoint": "/blocks",
        "path": "blocks",
        "shardFunc": "/repo/flatfs/shard/v1/next-to-last/2",
        "type": "flatfs",
    }
    config["Datastore"]["Spec"] = {
        "mounts": [{**blocks, "sync": False}, {"mountpoint": "/", "type": "mem"}],
        "type": "mount",
    }
    (repo / "config").write_text(json.dumps(config))
    # Kubo compares this file, byte for byte, with what the configuration keeps on disk.
    on_disk = {"mounts": [blocks, {"mountpoint": "/"}], "type": "mount"}
    (repo / "datastore_spec").write_text(json.dumps(on_disk, separators=(",", ":"), sort_keys=True))

    return group.start("ipfs daemon", [kubo, "daemon", "--offline"], environment)


def _call(rpc_url: str, method: str, *params: object) -> Any:
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    request = urllib.request.Request(rpc_url, body, {"Content-Type": "application/json"})
    try:
        with _DIRECT.open(request, timeout=_RPC_TIMEOUT_S) as response:
            reply = json.load(response)
    except (OSError, HTTPException, ValueError) as error:
        raise ServiceError(f"The local chain at {rpc_url} stopped answering: {error}. Start the run again.") from error
    if "error" in reply:
        raise ServiceError(f"The local chain refused {method}{list(params)}: {reply['error']['message']}")
    return reply["result"]
