"""IPFS in memory. A blob can be fetched from a node that holds it, is running, and is on our side of a partition."""

import base64
import errno
import hashlib
from collections.abc import Iterable
from typing import BinaryIO

from fault_simulation.chance import Chance
from fault_simulation.timeline import Timeline
from veilsum.ipfs.kubo import BlobUnavailableError


class Swarm:
    def __init__(self, timeline: Timeline, chance: Chance) -> None:
        self.timeline, self.chance = timeline, chance
        self.stores: list[Store] = []
        self.hidden_until: dict[str, float] = {}

    def join(self) -> "Store":
        self.stores.append(Store(self))
        return self.stores[-1]


class Store:
    """It stands in for one member's `Kubo`."""

    def __init__(self, swarm: Swarm) -> None:
        self._swarm = swarm
        self.held: dict[str, bytes] = {}
        self.online = True
        self.cut_off_until = self.full_until = 0.0

    @property
    def full(self) -> bool:
        return self._swarm.timeline.now < self.full_until

    @property
    def _cut_off(self) -> bool:
        return self._swarm.timeline.now < self.cut_off_until

    def add(self, chunks: Iterable[bytes]) -> str:
        data = b"".join(chunks)
        cid = "b" + base64.b32encode(b"\x01\x55\x12\x20" + hashlib.sha256(data).digest()).decode().lower().rstrip("=")
        self._keep(cid, data)
        if self._swarm.chance.strikes("slow blob", 0.05):
            self._swarm.hidden_until[cid] = self._swarm.chance.until()
        return cid

    def download(self, cid: str, size: int, sha256: bytes, file: BinaryIO, timeout_s: float) -> None:
        swarm = self._swarm
        if cid not in self.held:
            sources = [s for s in swarm.stores if cid in s.held and s.online and s._cut_off == self._cut_off]
            hidden = swarm.timeline.now < swarm.hidden_until.get(cid, 0)
            if hidden or not sources or swarm.chance.strikes("failed download", 0.03):
                raise BlobUnavailableError(f"{cid} did not arrive.")
            self._keep(cid, sources[0].held[cid])
        file.write(self.held[cid])

    def _keep(self, cid: str, data: bytes) -> None:
        if self.full:
            raise OSError(errno.ENOSPC, "No space left on device")
        self.held[cid] = data
