"""From a table to a model's inputs. Past `cells_of` there is no polars, whose threads do not survive a fork."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from veilsum.errors import InputError
from veilsum.tables import spelling
from veilsum.tables.reading import Table
from veilsum.tables.schema import Schema
from veilsum_aggregator.encoding.census import CODE_BYTES

MAX_FEATURE_VALUES = 2**28
_ROUNDED_CODE = r"^[0-9][.,][0-9]+E\+[1-9][0-9]$"
_FARTHEST = 10  # in standard deviations; one wild value would otherwise wreck a round


@dataclass(frozen=True)
class Cells:
    numbers: NDArray[np.float64]  # rows by columns, NaN where one is missing
    codes: NDArray[np.uint8]  # rows by CODE_BYTES for each category column

    def take(self, places: Any) -> "Cells":
        return Cells(self.numbers[places], self.codes[places])

    @property
    def categories(self) -> NDArray[np.uint64]:
        """Rows by columns of text, with each code as one number."""
        return np.frombuffer(self.codes.tobytes(), ">u8").reshape(len(self.codes), self.codes.shape[1] // CODE_BYTES)

    def features(self, means: NDArray[np.float64], spreads: NDArray[np.float64]) -> NDArray[np.float32]:
        """Each number, scaled, with a flag for a missing one; then each category's code, as a vector of length 1."""
        columns = self.numbers.shape[1]
        scaled = standardised(self.numbers, means[:columns], spreads[:columns]).clip(-_FARTHEST, _FARTHEST)
        signs = (2 * np.unpackbits(self.codes, axis=1).astype(np.float32) - 1) / np.float32((8 * CODE_BYTES) ** 0.5)
        return np.hstack([scaled, np.isnan(self.numbers), signs], dtype=np.float32)


def width_of(schema: Schema) -> int:
    return 2 * len(schema.numbers) + 8 * CODE_BYTES * len(schema.categories)


def standardised(
    values: NDArray[np.float64], means: NDArray[np.float64], spreads: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Zero for a missing value, and throughout a column that does not vary."""
    with np.errstate(all="ignore"):
        # The difference of two very large values can overflow.
        scaled = np.where(spreads > 1, values / 2 - means / 2, (values - means) / 2) / spreads * 2
    return np.where(np.isnan(values) | (spreads == 0), 0.0, scaled)


def require_room(table: Table, schema: Schema) -> None:
    """For a network's inputs."""
    if (values := len(table) * width_of(schema)) > MAX_FEATURE_VALUES:
        raise InputError(
            f"{table.path} makes {values:,} feature values, and the limit is {MAX_FEATURE_VALUES:,}. "
            "Use fewer rows, or name some text columns in ignore."
        )


def cells_of(table: Table, schema: Schema) -> Cells:
    numbers = np.empty((len(table), len(schema.numbers)))
    for place, name in enumerate(schema.numbers):
        numbers[:, place] = table.numbers(name)
    for name in schema.categories:
        if (is_rounded := table.text(name).str.contains(_ROUNDED_CODE)).any():
            raise InputError(
                f"{table.cell(name, is_rounded.arg_true()[0])}, which a spreadsheet has rounded, so that different "
                "codes look alike. Export the column again as text."
            )
    codes = [_codes(table.text(name)) for name in schema.categories]
    return Cells(numbers, np.hstack([np.empty((len(table), 0), np.uint8), *codes]))


def targets_of(table: Table, schema: Schema) -> NDArray[np.float64]:
    """Quantities, or the places of classes. NaN where one is missing."""
    if not schema.classes:
        return table.numbers(schema.target) if schema.target else np.zeros(len(table))
    known = {spelling.label_of(name): float(place) for place, name in enumerate(schema.classes)}
    text = table.text(schema.target)
    labels, places = _labels(text)
    targets = np.array([known.get(label, np.nan) for label in labels])[places]
    if len(unknown := np.flatnonzero(np.isnan(targets) & spelling.without_placeholders(text).is_not_null().to_numpy())):
        raise InputError(
            f"{table.cell(schema.target, int(unknown[0]))}, which is not one of the federation's classes: "
            f"{', '.join(map(repr, schema.classes[:20]))}. Correct it, or found the federation with it in classes."
        )
    return np.asarray(targets)


def category_names(table: Table, schema: Schema) -> list[dict[bytes, str]]:
    """For each column of text, by code."""
    return [{code_of(label): label for label in _labels(table.text(name))[0]} for name in schema.categories]


def places_among(column: NDArray[np.uint64], levels: Iterable[tuple[str, str]]) -> NDArray[np.int64]:
    """Each row's place among those categories, each a code and a name. Any other category gets -1."""
    codes = np.array([int(code, 16) for code, _ in levels], np.uint64)
    if not len(codes):
        return np.full(len(column), -1)
    order = codes.argsort()
    places = order[np.searchsorted(codes, column, sorter=order) % len(codes)]
    return np.where(codes[places] == column, places, -1)


def code_of(label: str) -> bytes:
    return hashlib.sha256(label.encode()).digest()[:CODE_BYTES]


def _codes(text: pl.Series) -> NDArray[np.uint8]:
    """A category's code is its hash, so peers agree on it without listing their values."""
    labels, places = _labels(text)
    return np.frombuffer(b"".join(map(code_of, labels)), np.uint8).reshape(-1, CODE_BYTES)[places]


def _labels(text: pl.Series) -> tuple[list[str], NDArray[np.int64]]:
    """The distinct labels, with the empty one for a missing value, and each row's place among them."""
    text = text.fill_null("")
    return list(map(spelling.label_of, text.unique().sort())), text.rank("dense").to_numpy().astype(np.int64) - 1
