"""Reading a stretch of a federation's events, in queries as wide as the endpoint answers in full."""

import weakref
from collections.abc import Iterator
from itertools import pairwise
from tempfile import SpooledTemporaryFile

import msgspec

from veilsum.chain.history import Head, Log, extend_hash
from veilsum.chain.rpc import QueryRefusedError, Rpc

WIDEST_QUERY_BLOCKS = 4096
_IN_MEMORY_BYTES = 2**20
_LENGTH_BYTES = 8


class Stretch:
    """Its pages arrive newest first, and are read oldest first. A long one waits on disk."""

    def __init__(self) -> None:
        self._file, self._end = SpooledTemporaryFile(_IN_MEMORY_BYTES), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put_first(self, page: list[Log]) -> None:
        data = msgspec.msgpack.encode(page)
        self._end += self._file.write(data + len(data).to_bytes(_LENGTH_BYTES))

    def __iter__(self) -> Iterator[Log]:
        place = self._end
        while place:
            self._file.seek(place - _LENGTH_BYTES)
            length = int.from_bytes(self._file.read(_LENGTH_BYTES))
            place = self._file.seek(place - _LENGTH_BYTES - length)
            yield from msgspec.msgpack.decode(self._file.read(length), type=list[Log])


class Pager:
    def __init__(self, rpc: Rpc, address: str, widest_blocks: int) -> None:
        self._rpc, self._address = rpc, address
        self._query_blocks = self._widest_blocks = widest_blocks
        self.broken_block: int | None = None  # whose events the last walk could not get

    def between(self, start: Head, end: Head) -> Stretch | None:
        """The events that lead from one head to the other, or None if the endpoint's do not."""
        width, self.broken_block = self._query_blocks, None
        while width:
            logs, width = self._walk(start, end, width)
            if logs is None:
                break
            if extend_hash(start.history_hash, logs) == end.history_hash:
                # Wider again next time, so that a passing fault does not slow us for good.
                self._query_blocks = min(2 * width, self._widest_blocks)
                return logs
            # A page that was cut short inside its last block looks whole.
            width = min(width, end.block - start.block) // 2
        return None

    def _walk(self, start: Head, end: Head, width: int) -> tuple[Stretch | None, int]:
        """Backwards, since each event names the block of the one before: quiet stretches cost nothing."""
        logs, block = Stretch(), end.block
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
                logs.put_first(page)
                block = page[0].prior
            elif span == 1:
                self.broken_block = block
                return None, width
            else:
                width = span // 2
        return logs if block == start.block else None, width


def _is_linked(page: list[Log], last_block: int) -> bool:
    if not page or page[-1].block != last_block or page[0].prior >= page[0].block:
        return False
    return all(later.prior == earlier.block <= later.block for earlier, later in pairwise(page))
