"""Requests, answers and keys on disk: a first line, and then records, which are read one at a time.

Each record has its length before it, and after it a hash of the file so far. A damaged ciphertext would otherwise
decrypt to numbers without complaint.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO, Literal, TypeAlias

import msgspec
from msgspec import Meta

from veilsum.errors import InputError
from veilsum_aggregator.model.wire import MalformedError

Kind: TypeAlias = Literal["request", "answer", "key"]
MOST_ROWS, MOST_FILE_BYTES = 1_000_000, 2**32
MOST_RECORD_BYTES = 2**23  # for the lengths of MOST_ROWS rows, and twice the largest ciphertext
_VERSION = 1


class Heading(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The first record. A request, its key and its answer have the same."""

    request: Annotated[bytes, Meta(min_length=16, max_length=16)]  # random
    model: str
    rows: Annotated[int, Meta(ge=1, le=MOST_ROWS)]


def write(path: Path, kind: Kind, heading: Heading, records: Iterable[bytes]) -> None:
    path.touch(0o600 if kind == "key" else 0o666, exist_ok=False)
    with path.open("wb") as file:
        file.write(_first_line(kind))
        so_far = hashlib.sha256()
        for group in ([msgspec.json.encode(heading)], records):
            for record in group:
                so_far.update(framed := len(record).to_bytes(4) + record)
                file.write(framed + so_far.digest())


@contextmanager
def reading(path: Path, kind: Kind) -> Iterator[tuple[Heading, Iterator[bytes]]]:
    """The caller must take all the records. A MalformedError from it is laid at this file's door."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}. Check its name.") from error
    with file:
        if file.readline(100) != _first_line(kind):
            raise InputError(
                f"{path} is no {kind} of an encrypted prediction, or is from another release of Veilsum. "
                "Check the order of the files, and that both sides have the same release."
            )
        try:
            records = _records(file)
            yield msgspec.json.decode(next(records), type=Heading), records
            if file.read(1):
                raise MalformedError("it goes on past its end")
        except (MalformedError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"The {kind} {path} is damaged: {error}. Have it made or sent again.") from error


def _records(file: BinaryIO) -> Iterator[bytes]:
    so_far, total = hashlib.sha256(), 0
    while True:
        total += (size := int.from_bytes(head := file.read(4)))
        if size > MOST_RECORD_BYTES or total > MOST_FILE_BYTES:
            raise MalformedError("it is larger than any can be")
        so_far.update(head + (record := file.read(size)))
        if file.read(so_far.digest_size) != so_far.digest():
            raise MalformedError("it ends early, or has been changed")
        yield record


def _first_line(kind: Kind) -> bytes:
    return f"veilsum-encrypted-{kind}-{_VERSION}\n".encode()
