"""Finding the table in a text file: its separator, its header, and the lines that hold rows."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from veilsum.errors import InputError

_SEPARATORS = ";\t,|"  # a tie goes to the first, so that a lone column keeps its decimal commas
_HEADER_WITHIN = 50
_BLOCK_CHARS = 2**24
_RULE = re.compile(r"[-=_+:` ]*[-=_`]{3}[-=_+:` ]*")
_NOTE = re.compile(r"(?i)([*\u2020\u2021]+ ?|# |[(\[]?[0-9][)\]] )[^\W\d]|(note|source)s?:|\([0-9]+ rows?\)$")
_TOTAL = "(grand |sub-?)?totals?|sum"
_SUMMARY = f"{_TOTAL}|summe|gesamt|totale|totaal|mean|average"
_FEW = 20  # among so few rows, a lone label or a matching sum may be chance


class _Record(NamedTuple):
    line: int
    length: int  # in lines
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    path: Path
    separator: str
    names: list[str]
    _header: _Record
    _source: TextIO

    def blocks(self) -> Iterator[tuple[pl.DataFrame, NDArray[np.int64]]]:
        """Some rows at a time, as text, with the line on which each began."""
        first = self._header.line + self._header.length
        self._source.seek(0)
        for _ in range(first - 1):
            self._source.readline()
        while block := self._source.readlines(_BLOCK_CHARS):
            is_row, done = np.ones(len(block), bool), 0
            for place in self._doubtful(pl.Series(block)):
                if place >= done:
                    onward = chain(map(block.__getitem__, range(place, len(block))), self._source)
                    record = next(_records(self.path, onward, self.separator, first + place))
                    done, block[place] = place + record.length, self._rewritten(record)
                    is_row[place:done] = False
                    is_row[place] = bool(block[place])
            places = np.flatnonzero(is_row)
            yield self._split(map(block.__getitem__, places.tolist())), first + places
            first += max(len(block), done)

    def _doubtful(self, lines: pl.Series) -> list[int]:
        """The lines that are not plainly one whole row. polars would pad a short one, and it counts no lines."""
        gap = pl.escape_regex(self.separator)
        field = f'([^" \\n{gap}][^"\\n{gap}]*|"([^"]|"")*"|)'
        name = "[ _]+".join(
            map(pl.escape_regex, re.split("[ _]+", next(filter(str.strip, self.names)).strip().replace('"', '""')))
        )
        bare = lines.str.replace_all('"[^"]*"', "x").str.strip_chars_end("\n")
        gaps = bare.str.count_matches(self.separator, literal=True)
        trailing = bare.str.len_bytes() - bare.str.strip_chars_end(self.separator).str.len_bytes()
        plain = (
            lines.str.contains(f"^{field}({gap}{field})*\\n?$")
            & (gaps >= len(self.names) - 1)
            & (gaps - trailing < len(self.names))
            & ((trailing < gaps) | (gaps == 0))
            & lines.str.contains(r"[0-9\p{L}]")
            & ~lines.str.contains(f'(?i)^[\\s\ufeff"{gap}]*{name}[\\s"]*({gap}|$)')
        )
        return (~plain).arg_true().to_list()

    def _rewritten(self, record: _Record) -> str:
        """As a plain line, or empty if it is not a row."""
        cells, width = record.cells, len(self.names)
        if _is_blank(cells) or self._is_header(cells) or self._is_aside(cells):
            return ""
        if len(cells) < width or not _is_blank(cells[width:]):
            raise InputError(
                f"Line {record.line} of {self.path} has {len(cells)} fields, and the header on line "
                f"{self._header.line} has {width}. It begins {self.separator.join(cells)[:40]!r}. Complete or remove "
                f"the line, and put quotes around any value that holds {self.separator!r}."
            )
        return '"' + f'"{self.separator}"'.join([cell.replace('"', '""') for cell in cells[:width]]) + '"\n'

    def _is_header(self, cells: list[str]) -> bool:
        """Files that were joined repeat it, each after its own byte-order mark."""
        pairs = zip_longest(cells, self.names, fillvalue="")
        return all(fold(cell).strip('"') == fold(name).strip('"') for cell, name in pairs)

    def _is_aside(self, cells: list[str]) -> bool:
        """A ruled line, or a note with nothing beside it."""
        if all(_RULE.fullmatch(cell) for cell in cells if cell.strip()):
            return True
        # Without the empty fields that a spreadsheet adds, mere words could be a row that was cut short.
        is_sentence = len(cells) >= len(self.names) > 2 and len(cells[0].split()) > 3
        return len(self.names) > 1 and _is_blank(cells[1:]) and bool(is_sentence or _NOTE.match(cells[0]))

    def _split(self, lines: Iterable[str]) -> pl.DataFrame:
        # The header sets the width, and keeps polars from taking the first row for the mark of a compressed file.
        header = self.separator.join(map(str, range(len(self.names)))) + "\n"
        data = "".join(chain([header], lines)).encode()
        return pl.read_csv(data, separator=self.separator, infer_schema=False, truncate_ragged_lines=True).fill_null("")


def fold(name: str) -> str:
    """What two spellings of one name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("\ufeff", "").replace("_", " ").casefold().split())


def find_layout(path: Path, data: bytes, wanted: Collection[str]) -> Layout:
    """`wanted` are names that the header should have, which tells it from a title."""
    source, names = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig"), set(map(fold, wanted))
    candidates = []
    for separator in _SEPARATORS:
        source.seek(0)
        filled = (record for record in _records(path, source, separator, 1) if not _is_blank(record.cells))
        with suppress(InputError):  # under the wrong separator, quotes seem misplaced
            for record in islice(filled, _HEADER_WITHIN):
                known = len(names.intersection(map(fold, record.cells)))
                words = sum(any(map(str.isalpha, cell)) for cell in record.cells)
                candidates.append(((known, words, -record.line, len(record.cells)), (separator, record)))
    if not candidates:
        raise InputError(f"{path} holds no table. It needs a line of column names, and then a line for each row.")
    separator, header = max(candidates, key=lambda candidate: candidate[0])[1]
    width = max(place for place, name in enumerate(header.cells) if name.strip()) + 1
    return Layout(path, separator, header.cells[:width], header, source)


def summary_row(frame: pl.DataFrame) -> int | None:
    """One that its first cell shows to sum up the others."""
    first = frame.to_series()
    if len(first) > 1 and re.fullmatch(_TOTAL, fold(first[-1]).rstrip(":")):
        return len(first) - 1
    rows = first.str.contains(f"(?i)^\\s*({_SUMMARY})[:\\s]*$").arg_true()
    lone = rows.filter(first.gather(rows).str.to_lowercase().str.strip_chars().is_unique())
    # "average" may be a rare category, if the others recur and its row is filled like theirs.
    odd = (row for row in lone if "" in frame.row(row) or 2 * first.n_unique() > len(first))
    return next(odd, None) if len(first) > _FEW else None


def named_like_totals(columns: Sequence[pl.Series]) -> NDArray[np.bool_]:
    """Such as "East total", and also "total hip replacement"."""
    found = pl.DataFrame([column.str.contains(f"(?i)(^|[ -])({_SUMMARY})([ :]|$)") for column in columns[:3]])
    return np.asarray(found.to_numpy().any(axis=1))


def summing_row(values: NDArray[np.float64], named: NDArray[np.bool_]) -> int | None:
    """One that a column's numbers show to be a sum: the first of the named rows if they all are, or else the last."""
    values = np.nan_to_num(values)
    with np.errstate(all="ignore"):
        if len(rows := np.flatnonzero(named)):
            others = np.where(named, 0, values)
            running = np.cumsum(others)
            above, whole = running[rows], np.full(len(rows), running[-1])
            sums = [above, whole, np.diff(above, prepend=0), np.diff(above, append=running[-1])]
            # A spreadsheet sums before it rounds.
            if np.isclose(values[rows], sums, 1e-3, 0).any(0).all() and abs(values[rows]).max() > abs(others).max():
                return int(rows[0])
        last, others = values[-1], values[:-1]
        stands_out = len(others) >= _FEW // 2 and others.min() >= 0 and last > 3 * others.max()
        return len(others) if stands_out and np.isclose(last, others.sum(), 1e-4, 0) else None


def _is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def _records(path: Path, lines: Iterable[str], separator: str, first: int) -> Iterator[_Record]:
    reader, read = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 0
    try:
        for cells in reader:
            yield _Record(first + read, reader.line_num - read, cells)
            read = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"Line {first + read} of {path} is not CSV: {error}. Close its quotes, and double any quote inside a value."
        ) from error
