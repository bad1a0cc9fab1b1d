"""What a run's folder and an archive have in common: a history in files."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from veilsum.audit.record import Measures, Record
from veilsum.chain.history import START, BrokenHistoryError, Head, HistoryChangedError, Log, extend_hash
from veilsum.chain.signatures import Domain
from veilsum.errors import InputError
from veilsum_aggregator.model.wire import MalformedError

T = TypeVar("T")
HISTORY, CREATION, MEASURES = "history.jsonl", "creation.bin", "measures.jsonl"
_MAX_LINE_BYTES = 2**24  # no block holds a larger event
_MAX_BRACKETS = 1000  # the decoder recurses


class _Versioned(msgspec.Struct):
    format: int


class Description(_Versioned):
    chain_id: Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]
    federation: Annotated[str, msgspec.Meta(pattern=r"\A0x[0-9a-f]{40}\Z")]
    history_hash: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]

    @property
    def domain(self) -> Domain:
        return Domain(self.chain_id, self.federation)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise MalformedError(f"{path} is damaged: {error}") from error


def read_bounded(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        return file.read(_MAX_LINE_BYTES)


def read_description(path: Path, version: int, kind: type[T]) -> T:
    with reading(path):
        text = read_bounded(path)
        if (found := _decode(text, _Versioned).format) != version:
            raise InputError(f"{path.parent} has format {found}, and this release reads {version}. Upgrade Veilsum.")
        return _decode(text, kind)


def read_lines(path: Path, kind: type[T], offset: int = 0) -> Iterator[tuple[T, int]]:
    """Each with the offset of the next."""
    with reading(path), path.open("rb") as file:
        file.seek(offset)
        for line in iter(lambda: file.readline(_MAX_LINE_BYTES), b""):
            offset += len(line)
            if line.strip():
                yield _decode(line, kind), offset


def _decode(text: bytes, kind: type[T]) -> T:
    if text.count(b"[") + text.count(b"{") > _MAX_BRACKETS:
        raise msgspec.DecodeError("it is nested too deeply")
    return msgspec.json.decode(text, type=kind)


@dataclass
class Copy(Record):
    folder: Path
    _place: tuple[Head, int] = field(default=(START, 0), init=False)  # how far the history has been read
    _measured_to: int = field(default=0, init=False)

    @abstractmethod
    def history_hash(self) -> bytes:
        """As the copy's description gives it now."""

    def logs_since(self, known: Head) -> Iterable[Log]:
        """Lines past the description's hash are still being written."""
        wanted, path = self.history_hash(), self.folder / HISTORY
        head, end = self._place if self._place[0] == known else (START, 0)
        start, lines = end if head == known else None, read_lines(path, Log, end)
        while head.history_hash != wanted:
            log, end = next(lines, (None, end))
            if log is None or not head.block == log.prior <= log.block:
                why = "The events do not add up to the contract's history hash: one is missing or changed."
                raise BrokenHistoryError(why, wanted, log.prior if log else None)
            head = Head(extend_hash(head.history_hash, [log]), log.block)
            start = end if head == known else start
        if start is None:
            self._measured_to = 0
            raise HistoryChangedError(f"The history in {self.folder} has changed.")
        self._place = head, end
        return _logs_between(path, start, end)

    @property
    def assumption(self) -> str:
        return "the copy was neither cut short nor replaced, and its transaction hashes are the chain's"

    def creation_code(self, first: Log) -> bytes:
        return read_bounded(self.folder / CREATION)

    def measures(self, chain_round: int, transactions: Sequence[str]) -> Measures:
        """Rounds are asked for in order."""
        with suppress(MalformedError):  # they are no part of the record
            for measures, offset in read_lines(self.folder / MEASURES, Measures, self._measured_to):
                if measures.chain_round > chain_round:
                    break
                self._measured_to = offset
                if measures.chain_round == chain_round:
                    return measures
        return Measures(chain_round)


def _logs_between(path: Path, start: int, end: int) -> Iterator[Log]:
    for log, offset in read_lines(path, Log, start) if start < end else ():
        yield log
        if offset >= end:
            return
