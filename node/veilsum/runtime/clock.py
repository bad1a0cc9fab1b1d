"""The chain's time, as a host sees it."""

import time
from typing import Protocol

from veilsum.chain.rpc import Rpc


class Clock(Protocol):
    @property
    def poll_s(self) -> float | None:
        """How often to look for what others have sent. None if there are no others."""

    def now(self) -> int: ...

    def idle(self, until: int) -> None:
        """Nothing is due before then. It may return sooner."""


class ChainClock:
    """The latest block's time, plus the time since we first saw it. This machine's date plays no part."""

    def __init__(self, rpc: Rpc, poll_s: float) -> None:
        self._rpc, self.poll_s = rpc, poll_s
        self._block = rpc.block("latest")
        self._seen = self._asked = time.monotonic()

    def now(self) -> int:
        if time.monotonic() > self._asked + self.poll_s:
            block, self._asked = self._rpc.block("latest"), time.monotonic()
            if block != self._block:
                self._block, self._seen = block, self._asked
        return self._block.timestamp + int(time.monotonic() - self._seen)

    def idle(self, until: int) -> None:
        time.sleep(self.poll_s)
