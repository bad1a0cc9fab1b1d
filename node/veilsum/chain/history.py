"""The contract's events as the chain holds them, and their running hash."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

import msgspec
from eth_hash.auto import keccak

from veilsum.chain import abi
from veilsum.errors import ServiceError
from veilsum_aggregator.model.events import Entry
from veilsum_aggregator.model.wire import Bytes32

EMPTY_HASH = bytes(32)
_Whole = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]


class HistoryChangedError(ServiceError):
    """Events that were already read have been taken back, as by a reorganisation."""


class BrokenHistoryError(ServiceError):
    """Events are missing or changed. The block, if it is known, is where their links break."""

    def __init__(self, message: str, history_hash: bytes, block: int | None) -> None:
        super().__init__(message)
        self.history_hash, self.block = history_hash, block


class Head(NamedTuple):
    """A history as a block left it: its hash, and the block of its last event."""

    history_hash: bytes
    block: int


START = Head(EMPTY_HASH, 0)


class Log(msgspec.Struct, frozen=True):
    block: _Whole
    transaction: Annotated[str, msgspec.Meta(pattern=r"\A0x[0-9a-f]{64}\Z")]
    selector: Bytes32
    prior: _Whole  # the block of the event before it
    time: _Whole
    data: bytes

    def entry(self) -> Entry:
        return Entry(abi.decode_event(self.selector, self.data), self.block, self.time, self.transaction)


def extend_hash(history_hash: bytes, logs: Iterable[Log]) -> bytes:
    for log in logs:
        history_hash = keccak(
            history_hash + log.selector + log.prior.to_bytes(32) + log.time.to_bytes(32) + keccak(log.data)
        )
    return history_hash
