"""Reading a stretch of a federation's events, in queries as wide as the endpoint answers in full."""

from itertools import pairwise
from typing import NamedTuple

from veilsum.chain.history import EMPTY_HASH, Log, extend_hash
from veilsum.chain.rpc import QueryRefusedError, Rpc

_WIDEST_QUERY_BLOCKS = 4096


class Head(NamedTuple):
    """A history as a block left it: its hash, and the block of its last event."""

    history_hash: bytes
    block: int


START = Head(EMPTY_HASH, 0)


class Pager:
    def __init__(self, rpc: Rpc, address: str) -> None:
        self._rpc, self._address = rpc, address
        self._query_blocks = _WIDEST_QUERY_BLOCKS

    def between(self, start: Head, end: Head) -> list[Log] | None:
        """The events that lead from one head to the other, or None if the endpoint's do not."""
        width = self._query_blocks
        while width:
            logs, width = self._walk(start, end, width)
            if logs is None:
                break
            if extend_hash(start.history_hash, logs) == end.history_hash:
                # Wider again next time, so that a passing fault does not slow us for good.
                self._query_blocks = min(2 * width, _WIDEST_QUERY_BLOCKS)
                return logs
            # A page that was cut short inside its last block looks whole.
            width = min(width, end.block - start.block) // 2
        return None

    def _walk(self, start: Head, end: Head, width: int) -> tuple[list[Log] | None, int]:
        """Backwards, since each event names the block of the one before: quiet stretches cost nothing."""
        pages: list[list[Log]] = []
        block = end.block
        while block > start.block:
            span = min(width, block - start.block)
            try:
                page = self._rpc.logs(self._address, block - span + 1, block)
            except QueryRefusedError:
                # Endpoints cap the range of a query, and have no common way to say so.
                if span == 1:
                    raise
                page = []
            if _is_linked(page, block):
                pages.append(page)
                block = page[0].prior
            elif span == 1:
                return None, width
            else:
                width = span // 2
        return [log for page in reversed(pages) for log in page] if block == start.block else None, width


def _is_linked(page: list[Log], last_block: int) -> bool:
    if not page or page[-1].block != last_block or page[0].prior >= page[0].block:
        return False
    return all(later.prior == earlier.block <= later.block for earlier, later in pairwise(page))
