"""The ways in which people write numbers, labels and missing values."""

import re

import polars as pl

from veilsum.tables.layout import fold

_MISSING = ["", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", "\\n", "?"]
# Among text these can mean something, as in a severity of "none".
_PLACEHOLDERS = ["none", "nil", "missing", "unknown", ".", "-", "--", "\u2013", "\u2014"]
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_GAPS = " '\u2019\u00a0\u202f"  # between thousands
_GLANCE = 200  # rows
_PLAIN_NUMBER = re.compile(r"\+?(-?)0*([0-9]+)(?!,[0-9]{3}$)(?:[.,]([0-9]*?)0*)?")


def tidy(text: pl.Series) -> pl.Series:
    return _without(text.str.strip_chars(), _MISSING)


def without_placeholders(text: pl.Series) -> pl.Series:
    return _without(text, _PLACEHOLDERS)


def parse(text: pl.Series, mark: str) -> tuple[pl.Series, pl.Series]:
    """The numbers, null where there is none, and which of them, like 1,234, were read by that decimal mark."""
    if mark == "." and (plain := text.cast(pl.Float64, strict=False)).null_count() == text.null_count():
        # The usual column, several times faster.
        return plain, text.str.contains(r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$").fill_null(False)
    text = text.str.to_lowercase().str.replace("\u2212", "-", literal=True).replace(_TRUTHS)
    first, second = _read(text, mark), _read(text, "," if mark == "." else ".")
    return first.fill_null(second), (first != second).fill_null(False)


def plain_fractions(text: pl.Series) -> pl.Series | None:
    """The numbers, if the closer reading below could only give the same. Empty cells are null."""
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() != text.null_count() or not values.is_finite().all():
        return None
    first = values.head(_GLANCE)
    return values if (first != first.round()).any() and decimal_marks(text.head(_GLANCE)) == {"."} else None


def decimal_marks(text: pl.Series) -> set[str]:
    """The marks that some value shows to be decimal."""
    text = text.unique()
    point, comma = _read(text, ".").is_not_null(), _read(text, ",").is_not_null()
    return {mark for mark, shown in ((".", point & ~comma), (",", comma & ~point)) if shown.any()}


def label_of(text: str) -> str:
    """What two spellings of one category have in common: 1, 01, 1.0 and TRUE are the same."""
    folded = fold(text).removesuffix(".")
    if number := _PLAIN_NUMBER.fullmatch(folded):
        sign, whole, fraction = number.groups()
        return f"{sign}{whole}.{fraction or ''}".removesuffix(".")
    return _TRUTHS.get(folded, folded)


def _read(text: pl.Series, mark: str) -> pl.Series:
    gap = f"[{_GAPS}{',' if mark == '.' else '.'}]"
    whole = f"[0-9]*|[1-9][0-9]{{0,2}}({gap}[0-9]{{2,3}})*{gap}[0-9]{{3}}"
    fits = text.str.contains(f"^[-+]?({whole})([{mark}][0-9]*)?([eE][-+]?[0-9]+)?$").fill_null(False)
    plain = text.str.replace_all(gap, "").str.replace(mark, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~fits, None)


def _without(text: pl.Series, words: list[str]) -> pl.Series:
    found = text.str.contains(f"(?i)^({'|'.join(map(pl.escape_regex, words))})$")
    return text.set(found.fill_null(False), None) if found.any() else text
