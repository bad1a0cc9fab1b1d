"""The one reader of CSV and Parquet files."""

import difflib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from veilsum.errors import InputError
from veilsum.tables import dates, spelling
from veilsum.tables.layout import find_layout, fold, named_like_totals, summary_row, summing_row

MAX_FILE_BYTES = 2 * 2**30
MAX_ROWS = 5_000_000
MAX_COLUMNS = 2000
MAX_CELLS = 100_000_000
_PARQUET_MAGIC = b"PAR1"
_PACKED_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")  # .xlsx and .zip, .xls, .gz


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    names: Sequence[str]
    _columns: Sequence[pl.Series]
    _lines: NDArray[np.int64] | None = None  # a Parquet file has none
    _semicolons: bool = False
    _parsed: dict[int, NDArray[np.float64]] = field(default_factory=dict)  # by place
    _texts: dict[int, pl.Series] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self._columns[0])

    def place(self, name: str) -> int:
        places = self._places.get(fold(name), [])
        if len(places) > 1:
            raise InputError(f"{self.path} has {len(places)} columns named {name!r}. Rename or remove all but one.")
        if not places:
            close = difflib.get_close_matches(fold(name), self._places, 1)
            listed = ", ".join(repr(other[:40]) for other in self.names[:8]) + ", ..." * (len(self.names) > 8)
            hint = f"Is it {self.names[self._places[close[0]][0]]!r}?" if close else f"Its header has {listed}."
            raise InputError(f"{self.path} has no column {name!r}. {hint} Make the header and the charter agree.")
        return places[0]

    def has(self, name: str) -> bool:
        return fold(name) in self._places

    def text(self, name: str) -> pl.Series:
        """Null where a value is missing."""
        if (place := self.place(name)) not in self._texts:
            try:
                text = spelling.tidy(self._columns[place].cast(pl.String))
            except pl.exceptions.PolarsError as error:
                raise InputError(
                    f"The column {name!r} of {self.path} holds neither numbers nor text. "
                    "Convert it, or name it in ignore."
                ) from error
            if (failed := spelling.failed_formulas(text)).any():
                raise InputError(
                    f"{self.cell(name, failed.arg_true()[0])}, which is a spreadsheet's error. "
                    "Correct it, or leave the cell empty."
                )
            self._texts[place] = text
        return self._texts[place]

    def as_written(self, name: str) -> pl.Series:
        return self._columns[self.place(name)]

    def numbers(self, name: str, remedy: str = "Correct it, or leave the cell empty.") -> NDArray[np.float64]:
        """NaN where a value is missing."""
        if (place := self.place(name)) not in self._parsed:
            plain = spelling.plain_numbers(self._columns[place])
            values = np.asarray((self._parse(name, remedy) if plain is None else plain).to_numpy(), np.float64)
            if self._lines is not None and (row := summing_row(values, self._named_like_totals)) is not None:
                raise InputError(f"{self.cell(name, row)}, which is the sum of other rows. Remove the rows of totals.")
            values.flags.writeable = False  # every caller gets the same array
            self._parsed[place] = values
        return self._parsed[place]

    def dates(self, name: str) -> NDArray[np.datetime64]:
        """Days, NaT where a value is missing."""
        if (column := self.as_written(name)).dtype in (pl.Date, pl.Datetime):
            days = column.dt.date()
        else:
            days = dates.parse(spelling.without_placeholders(self.text(name)), partial(self.cell, name))
        return np.asarray(days.to_numpy(), "datetime64[D]")

    def holds_fractions(self, name: str) -> bool:
        """Whether the column is all numbers, and one of the first is not whole."""
        with suppress(InputError):
            if spelling.starts_with_fractions(self.as_written(name)):
                self.numbers(name)
                return True
        return False

    def _parse(self, name: str, remedy: str) -> pl.Series:
        text = spelling.without_placeholders(self.text(name))
        values, unsure = spelling.parse(text, ".")
        if unsure.any():
            if not (mark := self._decimal_mark(name, text)):
                raise InputError(
                    f"{self.cell(name, unsure.arg_true()[0])}, whose mark could set off decimals or thousands. "
                    "Save the file with decimal points, commas between the fields, and no thousands separators."
                )
            values = values if mark == "." else spelling.parse(text, mark)[0]
        if (bad := text.is_not_null() & ~values.is_finite().fill_null(False)).any():
            if text[row := bad.arg_true()[0]].endswith("%"):
                remedy = f"Peers could mean 5 or 0.05 by 5%, so agree on one and save it without the sign. {remedy}"
            raise InputError(f"{self.cell(name, row)}, which is not a finite number. {remedy}")
        return values

    def cell(self, name: str, row: int) -> str:
        """The start of a message about one value."""
        where = f"Line {self._lines[row]}" if self._lines is not None else f"Row {row + 1}"
        value = self.as_written(name).slice(row, 1).cast(pl.String).str.strip_chars().fill_null("").item()
        return f"{where} of {self.path} has {value[:40]!r} in the column {name!r}"

    def _decimal_mark(self, name: str, text: pl.Series) -> str | None:
        """By the column's other values, or else the file's."""
        if self._columns[self.place(name)].dtype.is_numeric():
            return "."
        marks = spelling.decimal_marks(text) or self._marks
        if not marks and not self._semicolons and not text.str.contains(",", literal=True).any():
            return "."
        return next(iter(marks)) if len(marks) == 1 else None

    @cached_property
    def _marks(self) -> set[str]:
        texts = (spelling.tidy(column) for column in self._columns if column.dtype == pl.String)
        return {mark for text in texts for mark in spelling.decimal_marks(text)}

    @cached_property
    def _named_like_totals(self) -> NDArray[np.bool_]:
        return named_like_totals(self._columns)

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(fold(name), []).append(place)
        return places


def read_table(path: Path, wanted: Collection[str]) -> Table:
    """`wanted` are some names that the header should have."""
    try:
        with path.open("rb") as file:
            # Python sets aside as much memory as is asked for. A pipe has no size.
            data = file.read(min(path.stat().st_size or MAX_FILE_BYTES, MAX_FILE_BYTES) + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a CSV or Parquet file.") from error
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 30} GiB. Save it as Parquet, or read it in a task file.")
    if data.startswith(_PACKED_MAGIC):
        raise InputError(f"{path} is a workbook or an archive. Unpack it, or save its table as CSV UTF-8.")
    try:
        return _read_parquet(path, data) if data.startswith(_PARQUET_MAGIC) else _read_csv(path, data, wanted)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{path} is damaged: {' '.join(str(error).split())[:200]}. Save it again.") from error


def read_column(path: Path, column: str) -> NDArray[np.float64]:
    """By its name, or else its number from 0."""
    table = read_table(path, [column])
    by_number = column.isdecimal() and int(column) < len(table.names) and not table.has(column)
    name = table.names[int(column)] if by_number else column
    if by_number and spelling.parse(pl.Series([name]), ".")[0].count():
        raise InputError(f"{path} has the number {name} where a column's name belongs. Add a line of column names.")
    return table.numbers(name)


def _read_parquet(path: Path, data: bytes) -> Table:
    scan = pl.scan_parquet(data)
    _check_size(path, scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
    frame = scan.collect()
    return Table(path, [name.strip() for name in frame.columns], frame.get_columns())


def _read_csv(path: Path, data: bytes, wanted: Collection[str]) -> Table:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line} of {path} is not UTF-8 text. Save the file as CSV UTF-8.") from error
    if b"\0" in data:
        raise InputError(f"{path} holds zero bytes, so it is not UTF-8 text. Save it as CSV UTF-8.")
    layout = find_layout(path, data, wanted)
    names, rows, blocks = [" ".join(name.split()) for name in layout.names], 0, []
    for frame, lines in layout.blocks():
        rows += len(lines)
        if _fits(rows, len(names)):  # past the limits, rows are only counted
            blocks.append((frame, lines))
    _check_size(path, rows, len(names))
    frame, lines = pl.concat(frame for frame, _ in blocks), np.concatenate([lines for _, lines in blocks])
    if rows > 1 and spelling.starts_with_units(frame):
        frame, lines = frame[1:], lines[1:]
    if (row := summary_row(frame)) is not None:
        label = frame[row, 0]
        raise InputError(f"Line {lines[row]} of {path} begins {label!r}, so it sums up the other rows. Remove it.")
    return Table(path, names, frame.get_columns(), lines, layout.separator == ";" and len(names) > 1)


def _fits(rows: int, columns: int) -> bool:
    return rows <= MAX_ROWS and columns <= MAX_COLUMNS and rows * columns <= MAX_CELLS


def _check_size(path: Path, rows: int, columns: int) -> None:
    if not rows or not columns:
        raise InputError(f"{path} has no rows. Give a file with a line of column names, and then a line for each row.")
    if not _fits(rows, columns):
        raise InputError(
            f"{path} has {rows:,} rows and {columns:,} columns. The limits are {MAX_ROWS:,} rows, {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Use part of it, or read it in a task file."
        )
