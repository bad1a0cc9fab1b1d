"""A party's part of a model, as a file that never leaves it, and the shares that it has given from that part."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Literal, cast

import msgspec
import numpy as np
from safetensors import SafetensorError, numpy, safe_open

from veilsum.errors import InputError
from veilsum.tables.features import Cells
from veilsum.vertical.side import Method
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.state import Arrays, State

PART_FILE = "part.safetensors"
_MODULES = {
    "linear": "regression",
    "logistic": "regression",
    "boosting": "trees",
    "train": "network",
    "transfer": "transfer",
}
_ABOUT = "veilsum.part"
_GIVEN = "CREATE TABLE IF NOT EXISTS shares_1 (model TEXT, person TEXT, share BLOB, PRIMARY KEY (model, person))"


def method_of(job: str) -> Method:
    try:
        return cast(Method, import_module(f"veilsum.vertical.{_MODULES[job]}"))
    except (KeyError, ModuleNotFoundError) as error:
        raise InputError(f"This installation cannot run job={job} with align: {error}. Choose another job.") from error


class About(msgspec.Struct, frozen=True):
    version: Literal[1]
    federation: str
    job: str
    party: int
    parties: int


@dataclass(frozen=True)
class Part:
    about: About
    arrays: Arrays
    path: Path

    @classmethod
    def read(cls, path: Path) -> "Part":
        try:
            with safe_open(path, "numpy") as file:
                about = msgspec.json.decode((file.metadata() or {}).get(_ABOUT, ""), type=About)
                return cls(about, {name: file.get_tensor(name) for name in file.keys()}, path)  # noqa: SIM118
        except (OSError, SafetensorError, TypeError, msgspec.DecodeError) as error:
            raise InputError(
                f"{path} is no part of a model that this release reads: {error}. "
                f"Give --part the {PART_FILE} that this party's peer wrote."
            ) from error

    def encode(self) -> bytes:
        arrays = {name: array.copy() for name, array in self.arrays.items()}
        return numpy.save(arrays, {_ABOUT: msgspec.json.encode(self.about).decode()})

    def share(self, ids: Sequence[str], cells: Cells) -> Floats:
        """A person's first share is given ever after, so that nobody can average or subtract two of them."""
        fresh, model = method_of(self.about.job).share(self.arrays, cells), self.about.federation
        (path := self.path.with_suffix(".shares")).touch(0o600)
        rows = ((model, person, State({"share": row}).encode()) for person, row in zip(ids, fresh, strict=True))
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(_GIVEN)
            db.executemany("INSERT OR IGNORE INTO shares_1 VALUES (?, ?, ?)", rows)
            query = "SELECT share FROM shares_1 WHERE model = ? AND person = ?"
            given = [db.execute(query, (model, person)).fetchone()[0] for person in ids]
        return np.array([State.decode(row).arrays["share"] for row in given])
