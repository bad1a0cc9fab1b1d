"""The secrets of queries whose answers have yet to be read, so that an interrupted one is not paid for twice."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from veilsum.errors import InputError
from veilsum.member.home import write_private
from veilsum_aggregator.model.wire import Bytes32, digest
from veilsum_aggregator.veils.lookup import RANDOMNESS_BYTES, Asker


class _Stored(msgspec.Struct, frozen=True):
    format: Literal[1]
    salt: Bytes32
    randomness: Annotated[bytes, msgspec.Meta(min_length=RANDOMNESS_BYTES, max_length=RANDOMNESS_BYTES)]


@dataclass(frozen=True)
class Pending:
    """A file for one person. It does not hold the id, but whoever reads it can test guesses against the chain."""

    path: Path

    @classmethod
    def about(cls, person: str, folder: Path, secret: bytes) -> "Pending":
        (folder / "queries").mkdir(0o700, exist_ok=True)
        return cls(folder / "queries" / f"{digest('pending query', secret, person).hex()[:32]}.json")

    def recall(self, person: str) -> Asker | None:
        try:
            stored = msgspec.json.decode(self.path.read_bytes(), type=_Stored)
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{self.path} is damaged, or from a later release. --afresh asks again.") from error
        return Asker(person, stored.salt, stored.randomness)

    def keep(self, asker: Asker) -> None:
        write_private(self.path, msgspec.json.encode(_Stored(1, asker.salt, asker.randomness)), replace=True)

    def drop(self) -> None:
        self.path.unlink(missing_ok=True)
