"""A party's part of a model, as a file that never leaves it, and the shares that it has given from that part."""

import logging
import sqlite3
import zlib
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Literal, cast

import msgspec
import numpy as np
import polars as pl
from safetensors import SafetensorError, numpy, safe_open

from veilsum.errors import InputError
from veilsum.tables.features import Cells, cells_of
from veilsum.tables.reading import read_table
from veilsum.tables.schema import schema_in
from veilsum.trainers.prediction import beside, frame_of
from veilsum.vertical.side import Method
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.state import Arrays, State
from veilsum_aggregator.model.wire import MalformedError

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
_log = logging.getLogger(__name__)


def method_of(job: str) -> Method:
    try:
        return cast(Method, import_module(f"veilsum.vertical.{_MODULES[job]}"))
    except KeyError as error:
        raise InputError(f"This release cannot run job={job} with align. Upgrade Veilsum.") from error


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

    @staticmethod
    def is_in(path: Path) -> bool:
        with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
            return _ABOUT in (file.metadata() or {})
        return False

    def outputs(self, cells: Cells, shares: Sequence[Floats]) -> Floats:
        outputs = method_of(self.about.job).outputs(self.arrays, cells, shares)
        if not np.isfinite(outputs).all():
            raise MalformedError("the shares give outputs that are not finite")
        return outputs

    def predictions(self, outputs: Floats) -> pl.DataFrame:
        return frame_of(schema_in(self.arrays), outputs)

    def predict_alone(self, data: Path, keep: Sequence[str] = ()) -> pl.DataFrame:
        """As `veilsum predict` does with a whole model, which only a part from job=transfer is."""
        if self.about.job != "transfer":
            raise InputError(
                f"{self.path} is one party's part of a model, and predicts only together with the others. "
                f"Found a federation with them, with --set align=COLUMN --set predict={self.about.federation}."
            )
        table = read_table(data, (schema := schema_in(self.arrays)).numbers + schema.categories)
        return beside(table, keep, self.predictions(self.outputs(cells_of(table, schema), [])))

    def encode(self) -> bytes:
        arrays = {name: array.copy() for name, array in self.arrays.items()}
        return numpy.save(arrays, {_ABOUT: msgspec.json.encode(self.about).decode()})

    def share(self, ids: Sequence[str], cells: Cells) -> Floats:
        """A person's first share is given ever after, so that nobody can average or subtract two of them."""
        fresh, model = method_of(self.about.job).share(self.arrays, cells), self.about.federation
        packed = (zlib.compress(State({"share": row}).encode(), 1) for row in fresh)
        rows = ((model, person, row) for person, row in zip(ids, packed, strict=True))
        with closing(sqlite3.connect(self.touch_shares())) as db, db:
            db.execute(_GIVEN)
            db.executemany("INSERT OR IGNORE INTO shares_1 VALUES (?, ?, ?)", rows)
            query = "SELECT share FROM shares_1 WHERE model = ? AND person = ?"
            given = [db.execute(query, (model, person)).fetchone()[0] for person in ids]
        shares = np.array([State.decode(zlib.decompress(row)).arrays["share"] for row in given])
        if changed := int((shares != fresh).any(axis=1).sum()):
            _log.warning("The rows of %d ids have changed. Each gets the share that it was first given.", changed)
        return shares

    def touch_shares(self) -> Path:
        try:
            (path := self.path.with_suffix(".shares")).touch(0o600)
        except OSError as error:
            raise InputError(f"Cannot write beside {self.path}: {error.strerror}. Move it.") from error
        return path
