"""An anvil that mines only what it is told to, in that order and at that time."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Any

from fault_simulation.timeline import EPOCH
from veilsum.testnet.processes import ProcessGroup
from veilsum.testnet.programs import find

CHAIN_ID = 31337
_TIMEOUT_S = 120


class Anvil:
    def __init__(self, connection: HTTPConnection) -> None:
        self._connection = connection
        self.ask("anvil_setLoggingEnabled", False)
        self.ask("anvil_setBlockTimestampInterval", 0)  # so that the real clock plays no part
        self._genesis = self.ask("evm_snapshot")

    def reset(self) -> None:
        self.ask("anvil_dropAllTransactions")
        self.ask("evm_revert", self._genesis)
        self._genesis = self.ask("evm_snapshot")

    def ask(self, method: str, *params: object) -> Any:
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        self._connection.request("POST", "/", body, {"Content-Type": "application/json"})
        reply = json.load(self._connection.getresponse())
        if "error" in reply:
            raise RuntimeError(f"anvil refused {method}: {reply['error']}")
        return reply["result"]


@contextmanager
def start_anvil() -> Iterator[Anvil]:
    with closing(ProcessGroup()) as group:
        options = (
            f"--host=127.0.0.1 --port=0 --no-cors --accounts=0 --auto-impersonate --chain-id={CHAIN_ID} --no-mining "
            f"--order=fifo --timestamp={EPOCH} --base-fee=0 --gas-price=0 --gas-limit={2**32} --prune-history"
        )
        cache = f"--cache-path={group.folder / 'anvil'}"
        service = group.start("anvil", [find("anvil", print), *options.split(), cache], {})
        port = int(service.wait_for_log(r"Listening on \S+:(\d+)\n")[1])
        with closing(HTTPConnection("127.0.0.1", port, timeout=_TIMEOUT_S)) as connection:
            yield Anvil(connection)
