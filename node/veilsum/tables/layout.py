"""Finding the table in a text file: its separator, its header, and the lines that hold rows."""

import csv
import io
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from veilsum.errors import InputError

_SEPARATORS = ";\t,|"  # a tie goes to the first, so that a lone column keeps its decimal commas
_HEADER_WITHIN = 50
_TOTALS = ("total", "totals", "grand total", "subtotal", "sum")


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    rows: bytes  # plain CSV with no header, and as many fields in each row as there are names
    lines: list[int]  # where each row began in the file


def fold(name: str) -> str:
    """What two spellings of one name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("\ufeff", "").replace("_", " ").casefold().split())


def find_layout(path: Path, text: str, wanted: Collection[str]) -> Layout:
    """`wanted` are names that the header should have, which tells it from a title."""
    source = io.StringIO(text, newline=None)
    separator, header_line, header = _find_header(path, source, set(map(fold, wanted)))
    names = header[: max(place for place, name in enumerate(header) if name.strip()) + 1]
    rows, lines, last = io.StringIO(), [], names
    writer = csv.writer(rows, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for line, cells in _records(path, source, separator, header_line):
        if cells == header:  # files that were joined repeat it
            continue
        if len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
            raise InputError(
                f"Line {line} of {path} has {len(cells)} fields, and the header on line {header_line} has "
                f"{len(names)}. It begins {separator.join(cells)[:40]!r}. Complete or remove the line, "
                f"and put quotes around any value that holds {separator!r}."
            )
        writer.writerow(last := cells[: len(names)])
        lines.append(line)
    if len(lines) > 1 and fold(last[0]).rstrip(":") in _TOTALS:
        raise InputError(f"Line {lines[-1]} of {path} begins {last[0]!r}, so it sums up the other rows. Remove it.")
    return Layout(separator, names, rows.getvalue().encode(), lines)


def _find_header(path: Path, source: io.StringIO, wanted: set[str]) -> tuple[str, int, list[str]]:
    candidates = []
    for separator in _SEPARATORS:
        with suppress(InputError):  # under the wrong separator, quotes seem misplaced
            for line, cells in islice(_records(path, source, separator, 1), _HEADER_WITHIN):
                known = len(wanted.intersection(map(fold, cells)))
                words = sum(any(map(str.isalpha, cell)) for cell in cells)
                candidates.append(((known, words, -line, len(cells)), (separator, line, cells)))
    if not candidates:
        raise InputError(f"{path} holds no table. It needs a line of column names, and then a line for each row.")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _records(path: Path, source: io.StringIO, separator: str, line: int) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, from that line on. polars would pad a short row, and it counts no lines."""
    source.seek(0)
    first = line
    reader = csv.reader(islice(source, first - 1, None), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"Line {line} of {path} is not CSV: {error}. Close its quotes, and double any quote inside a value."
        ) from error
