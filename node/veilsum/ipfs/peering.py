"""A node's connections to the other members."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from veilsum.errors import ServiceError

_STALL_S = 2  # Kubo updates its traffic counts once a second.
_IDLE_BYTES = 8192  # more than asking for blocks takes, and less than any link carries in that time
_RESET_INTERVAL_S = 20
_DIAL_TIMEOUT_S = 15


class RefusedError(ServiceError):
    """Our node answered a command with an error."""


class Peering:
    """Keeps a node connected to its peers, and those connections working."""

    def __init__(self, command: Callable[..., Any]) -> None:
        self._command = command
        self._lock = threading.Lock()
        self._wanted: dict[str, list[str]] = {}
        self._added: set[str] = set()  # The node's other peers are its owner's.
        self._dialing: set[str] = set()
        self._spared_until: dict[str, float] = {}

    def connected(self) -> set[str]:
        return self._connections() or set()

    def is_online(self) -> bool:
        return self._connections() is not None

    def keep(self, wanted: dict[str, list[str]]) -> None:
        with self._lock:
            if (connected := self._connections()) is None:
                return
            self._wanted = wanted
            self._spared_until = {peer: until for peer, until in self._spared_until.items() if peer in wanted}
            for peer in self._added - wanted.keys():
                self._command("/swarm/peering/rm", peer)
                self._disconnect(peer)
                self._added.remove(peer)
            # The node is asked each time, because it forgets its peers when it restarts.
            listed = {
                entry["ID"]: {f"{address}/p2p/{entry['ID']}" for address in entry["Addrs"] or []}
                for entry in self._command("/swarm/peering/ls")[0]["Peers"] or []
            }
            for peer, addresses in wanted.items():
                if peer not in listed or (peer in self._added and listed[peer] != set(addresses)):
                    try:
                        self._command("/swarm/peering/add", *addresses or [f"/p2p/{peer}"])
                    except RefusedError:  # The id only looked like one.
                        continue
                    self._added.add(peer)
                if peer not in connected:
                    self._start_dialing(peer)

    @contextmanager
    def clearing_stalls(self, received: Callable[[], int]) -> Iterator[None]:
        """Renew the idle connections whenever `received` stands still.

        If a peer comes back before its old connection is known to be dead, Bitswap loses the blocks that it sends
        there, and may never ask that peer for anything again. A full disconnection clears both faults.
        """
        done = threading.Event()

        def watch() -> None:
            progress, traffic = 0, dict[str, int]()
            with suppress(ServiceError):  # The download will report a node that has failed.
                while not done.wait(_STALL_S):
                    earlier, traffic = traffic, self._traffic() if received() == progress else {}
                    progress = received()
                    for peer in traffic.keys() & earlier.keys():
                        if traffic[peer] - earlier[peer] < _IDLE_BYTES and not done.is_set():
                            self._reset(peer)

        threading.Thread(target=watch, name="veilsum-ipfs-stalls", daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _connections(self) -> set[str] | None:
        """None if the node is offline, as one that all members share may be."""
        try:
            return {connection["Peer"] for connection in self._command("/swarm/peers")[0]["Peers"] or []}
        except RefusedError as error:
            if "online mode" in str(error):
                return None
            raise

    def _traffic(self) -> dict[str, int]:
        peers = self.connected() & self._wanted.keys()
        counts = {peer: self._command("/stats/bw", opts={"peer": peer})[0] for peer in peers}
        return {peer: count["TotalIn"] + count["TotalOut"] for peer, count in counts.items()}

    def _reset(self, peer: str) -> None:
        with self._lock:
            # A blob that nobody has looks the same, and must not keep the swarm apart.
            if time.monotonic() >= self._spared_until.get(peer, 0):
                self._spared_until[peer] = time.monotonic() + _RESET_INTERVAL_S
                self._disconnect(peer)
                self._start_dialing(peer)

    def _start_dialing(self, peer: str) -> None:
        # Kubo's peering alone waits at least 7 s before it dials, and backs off to 10 minutes.
        def dial(addresses: list[str]) -> None:
            with suppress(ServiceError):
                self._command("/swarm/connect", *addresses, timeout_s=_DIAL_TIMEOUT_S)
            self._dialing.discard(peer)

        if self._wanted.get(peer) and peer not in self._dialing:
            self._dialing.add(peer)
            threading.Thread(target=dial, args=[self._wanted[peer]], name="veilsum-ipfs-dial", daemon=True).start()

    def _disconnect(self, peer: str) -> None:
        with suppress(RefusedError):  # It was not connected.
            self._command("/swarm/disconnect", f"/p2p/{peer}")
