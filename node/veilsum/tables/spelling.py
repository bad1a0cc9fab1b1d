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
_NO_VALUE = re.compile(r"[-\u2013\u2014]+|[(\[]([^\d\s]|10\^|1/).*[)\]]")
_UNIT = re.compile(r"(?i)(?!inf|#\w|.* [0-9.,]+$)([^-+<>~.,\d]|10\^|1/).*")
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
    distinct = text.drop_nulls().unique()
    spelt = _without_accounting(distinct).str.to_lowercase().replace(_TRUTHS)
    first, second = _read(spelt, mark), _read(spelt, "," if mark == "." else ".")
    places = text.replace_strict(distinct, pl.int_range(len(distinct), eager=True), default=None, return_dtype=pl.Int64)
    return first.fill_null(second).gather(places), (first != second).gather(places).fill_null(False)


def plain_numbers(column: pl.Series) -> pl.Series | None:
    """The numbers, if a closer reading with `parse` could only give the same. Null or NaN where one is missing."""
    if column.dtype.is_integer() or column.dtype.is_float():
        values = column.cast(pl.Float64)
        return None if values.is_infinite().any() else values
    if column.dtype != pl.String:
        return None
    marks = decimal_marks(column.head(_GLANCE))
    if marks != {"."} and column.str.contains(".", literal=True).any():
        return None
    values = (column.str.replace(",", ".", literal=True) if marks == {","} else column).cast(pl.Float64, strict=False)
    others = column.filter(~values.is_finite().fill_null(False)).unique()
    return None if without_placeholders(tidy(others)).count() else values


def starts_with_fractions(column: pl.Series) -> bool:
    if column.dtype != pl.String and not column.dtype.is_numeric():
        return False
    values = parse(column.head(_GLANCE).cast(pl.String).str.strip_chars(), ".")[0].drop_nans()
    return bool((values != values.round()).any())


def starts_with_units(frame: pl.DataFrame) -> bool:
    """Whether the first row has only dashes, units in brackets, and words above numbers."""
    cells = [(cell.strip(), column) for cell, column in zip(frame.row(0), frame, strict=True) if cell.strip()]
    words = [(cell, column) for cell, column in cells if not _NO_VALUE.fullmatch(cell)]
    # One word alone may be a spoilt number.
    return len(cells) > 1 and all(_is_unit(cell, column.slice(1, _GLANCE)) for cell, column in words)


def failed_formulas(text: pl.Series) -> pl.Series:
    """Such as #DIV/0!, in any language."""
    return text.str.contains(r"^(#[\p{Lu}/0\u00a1\u00bf]{3,}[!?]|#{4,}|Err:5[0-9]{2})$").fill_null(False)


def decimal_marks(text: pl.Series) -> set[str]:
    """The marks that some value shows to be decimal."""
    text = _without_accounting(text)
    point, comma = _fits(text, "."), _fits(text, ",")
    return {mark for mark, shown in ((".", point & ~comma), (",", comma & ~point)) if shown.any()}


def label_of(text: str) -> str:
    """What two spellings of one category have in common: 1, 01, 1.0 and TRUE are the same."""
    folded = fold(text).removesuffix(".")
    if number := _PLAIN_NUMBER.fullmatch(folded):
        sign, whole, fraction = number.groups()
        return f"{sign}{whole}.{fraction or ''}".removesuffix(".")
    return _TRUTHS.get(folded, folded)


def _is_unit(cell: str, below: pl.Series) -> bool:
    word, below = without_placeholders(tidy(pl.Series([cell]))), without_placeholders(tidy(below)).drop_nulls()
    if not _UNIT.fullmatch(cell) or word.has_nulls() or parse(word, ".")[0].count():
        return False
    return 0 < len(below) == parse(below, ".")[0].count()


def _without_accounting(text: pl.Series) -> pl.Series:
    """With no currency sign if there is only one, and with a plain minus for (5.00) and 5.00-."""
    if not text.str.contains(r"[\p{Sc}(\u2212]|[0-9]-$").any():
        return text
    text = text.str.replace("\u2212", "-", literal=True)
    if text.str.extract(r"(\p{Sc})").drop_nulls().n_unique() == 1:
        text = text.str.replace(r"^\p{Sc}\s*-$|^-\s*\p{Sc}$", "0")  # as a spreadsheet shows a zero amount
        text = text.str.replace(r"^([-+(]?)\s*\p{Sc}\s*|\s*\p{Sc}(\)?)$", "${1}${2}")
    if text.str.contains("^-[0-9.,]").any():  # then brackets mean something else
        return text
    return text.str.replace(r"^\((.+)\)$|^(.*[.,][0-9]+)-$", "-${1}${2}")


def _read(text: pl.Series, mark: str) -> pl.Series:
    plain = text.str.replace_all(_gap(mark), "").str.replace(mark, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~_fits(text, mark), None)


def _fits(text: pl.Series, mark: str) -> pl.Series:
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}({_gap(mark)}[0-9]{{2,3}})*{_gap(mark)}[0-9]{{3}}"
    return text.str.contains(f"^[-+]?(({whole})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$").fill_null(False)


def _gap(mark: str) -> str:
    return f"[{_GAPS}{',' if mark == '.' else '.'}]"


def _without(text: pl.Series, words: list[str]) -> pl.Series:
    found = text.str.contains(f"(?i)^({'|'.join(map(pl.escape_regex, words))})$")
    return text.set(found.fill_null(False), None) if found.any() else text
