"""A private chain and IPFS node that are picked up again from their folder."""

import gzip
import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import msgspec

from veilsum.errors import InputError, ServiceError
from veilsum.testnet import kubo_daemon
from veilsum.testnet.chains import Chain, ChainSetup, call, latest_timestamp, set_clock, start_chain, wait_for_rpc
from veilsum.testnet.folders import claim, replace_file
from veilsum.testnet.local import Testnet
from veilsum.testnet.ports import require_free
from veilsum.testnet.processes import Service
from veilsum.testnet.programs import Progress

_FORMAT = 1
_LABEL = "testnet.json"
_SAVE_INTERVAL_S = 10


class _Label(msgspec.Struct, frozen=True):
    format: int
    chain: str = ""


@contextmanager
def lasting_testnet(
    folder: Path, chain: Chain, host: str, port: int, block_time_s: float | None, progress: Progress
) -> Iterator[Testnet]:
    """Run a chain on `host`, and an offline Kubo on loopback. With no block time, each transaction is mined at once."""
    if block_time_s is not None and not 0 < block_time_s < math.inf:
        raise InputError(f"The block time cannot be {block_time_s:g} s. Give a positive number, or leave it out.")
    _require_ours(folder, chain)
    with claim(folder) as group:
        if group is None:
            raise InputError(f"A testnet is already running in {folder}. Use it, stop it, or choose another folder.")
        address = require_free(host, port)
        replace_file(folder / _LABEL, msgspec.json.encode(_Label(_FORMAT, chain)))
        state = folder / ("anvil.json" if chain == "anvil" else "ganache")
        setup = ChainSetup(chain, address, port, block_time_s, state)
        chain_service = start_chain(group, setup, progress)
        rpc_url = wait_for_rpc(chain_service, setup)
        # Both chains restart at this machine's time, even if that is before their latest block.
        if (timestamp := latest_timestamp(rpc_url)) > time.time():
            set_clock(rpc_url, chain, timestamp)
        with _saving_anvil(chain_service, rpc_url, state, progress) if chain == "anvil" else nullcontext():
            settings = {"Addresses.API": _usual_api(folder / "kubo")}
            daemon = kubo_daemon.start_lasting(group, folder / "kubo", settings, None, progress)
            yield Testnet(chain, rpc_url, kubo_daemon.wait_for_api(daemon), group.folder, (chain_service, daemon))


def _require_ours(folder: Path, chain: Chain) -> None:
    try:
        label = msgspec.json.decode((folder / _LABEL).read_bytes(), type=_Label)
    except FileNotFoundError:
        # A first start that was cut short leaves only these.
        if any(path.suffix not in (".lock", ".partial") for path in folder.glob("*")):
            raise InputError(f"{folder} holds other files and no testnet. Choose a new or empty folder.") from None
        return
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"Cannot read {folder / _LABEL}: {error}. Choose another folder.") from error
    if label.format != _FORMAT:
        raise InputError(
            f"The testnet in {folder} has format {label.format}, and this Veilsum reads format {_FORMAT}. "
            "Use the version that made it, or choose another folder."
        )
    if label.chain != chain:
        raise InputError(
            f"The testnet in {folder} was made with {label.chain}, not {chain}. "
            f"Use {label.chain}, or choose another folder."
        )


def _usual_api(repo: Path) -> str:
    """The last start's address if it is still free, since peers have been told it."""
    try:
        port = int(re.sub(r".*/", "", (repo / "api").read_text()))
        require_free("127.0.0.1", port)
    except (OSError, ValueError, InputError):
        port = 0
    return f"/ip4/127.0.0.1/tcp/{port}"


@contextmanager
def _saving_anvil(anvil: Service, rpc_url: str, state: Path, progress: Progress) -> Iterator[None]:
    """Anvil keeps its chain in memory, and its own --state overwrites the only copy in place."""
    stopping = threading.Event()

    def save() -> None:
        replace_file(state, gzip.decompress(bytes.fromhex(call(rpc_url, "anvil_dumpState").removeprefix("0x"))))

    def save_regularly() -> None:
        while not stopping.wait(_SAVE_INTERVAL_S):
            try:
                save()
            except ServiceError as error:
                progress(f"The chain was not saved. {error}")

    saver = threading.Thread(target=save_regularly, name="veilsum-save-chain", daemon=True)
    saver.start()
    try:
        yield
    finally:
        stopping.set()
        saver.join()  # Its one call has a deadline.
        anvil.check_alive()
        # Nobody may be told of a block that the last save misses.
        call(rpc_url, "evm_setIntervalMining", 0)
        save()
