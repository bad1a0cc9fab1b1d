"""The keys that say something about a table's columns or classes, each in a small notation of its own."""

import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import date

from veilsum.charter.settings import Charter
from veilsum.errors import InputError


def scalings_in(ranges: Iterable[str]) -> list[tuple[str, float, float]]:
    """Each column's name, centre and spread. A range is taken to span four standard deviations."""
    scalings = []
    for text in ranges:
        name, *ends = (piece.strip() for piece in text.rsplit(":", 2))
        try:
            low, high = map(float, ends)
        except ValueError:
            low = high = math.nan
        if not (name and -math.inf < low / 4 < high / 4 < math.inf):
            raise InputError(f"ranges must be like age:18:90, with the lower number first, not {text!r}.")
        scalings.append((name, low / 2 + high / 2, high / 4 - low / 4))
    return scalings


def levels_in(charter: Charter) -> list[tuple[str, str]]:
    """The column and the name of each category. With one column, the names stand alone."""
    if charter.column:
        return [(charter.column, name) for name in charter.levels]
    for text in (text for text in charter.levels if not text.partition(":")[0].strip() or ":" not in text):
        raise InputError(f"levels must be like region:north,region:south, not {text!r}.")
    return [(column.strip(), name.strip()) for column, _, name in (text.partition(":") for text in charter.levels)]


def weights_in(class_weights: Iterable[str]) -> list[tuple[str, float]]:
    weights = []
    for text in class_weights:
        name, _, number = text.rpartition(":")
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        if not (name.strip() and 1e-3 <= weight <= 1e4):
            raise InputError(f"class_weights must be like fraud:50, with a weight from 0.001 to 10,000, not {text!r}.")
        weights.append((name.strip(), weight))
    return weights


def holdout_date(holdout: str) -> tuple[str, date] | None:
    """The column, and the first day that is held out."""
    if holdout.lower() in ("", "none"):
        return None
    column, _, day = holdout.rpartition(":")
    with suppress(ValueError):
        if column.strip():
            return column.strip(), date.fromisoformat(day.strip())
    raise InputError(f"holdout must be none, or a column and a day like issued:2024-01-31, not {holdout!r}.")
