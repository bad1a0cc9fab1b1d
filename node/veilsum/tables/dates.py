"""The ways in which people write dates."""

from collections.abc import Callable
from typing import NoReturn

import polars as pl

from veilsum.errors import InputError

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelt: str(number) for number, name in enumerate(_MONTHS.split(), 1) for spelt in (name, name[:3], name[:4])
}
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_CLOCK = r"((t|:|,?\s+(at )?)[0-9]{1,2}:[0-9]{2}(:[0-9]{2})?|t[0-9]{4}([0-9]{2})?)([.,][0-9]+)?(\s*[ap]\.?m\.?)?"
_ZONE = r"(\s*[a-z]{1,5})?(\s*[-+][0-9]{1,2}(:?[0-9]{2})?)?( [a-z]{3,5}|\[[a-z/_]+\])?"
_PART = r"([0-9]+|[a-z]+)(?:st|nd|rd|th)?"
_THREE_PARTS = rf"^{_PART}[-/., ]+{_PART}[-/., ]+([0-9]+)\.?$"
_ORDERS = ("dmy", "mdy", "ymd")
_REMEDY = "Save the dates like 2024-03-31."


def parse(text: pl.Series, cell: Callable[[int], str]) -> pl.Series:
    """The days as written, whatever the time zone. `cell` starts a message about a row."""
    days = text.str.to_lowercase().str.replace(f"{_CLOCK}{_ZONE}$", "").replace("nat", None)  # as pandas writes none
    distinct = days.drop_nulls().unique(maintain_order=True)

    def first(among: pl.Series) -> str:
        return cell((days == distinct.filter(among)[0]).arg_true()[0])

    def refuse(among: pl.Series, cause: str) -> NoReturn:
        raise InputError(f"{first(among)}, {cause}. {_REMEDY}")

    readings = _readings(distinct)
    if (unread := readings.select(pl.all_horizontal(pl.col(_ORDERS).is_null())).to_series()).any():
        if distinct.filter(unread).head(1).str.contains(r"^[0-9]{5}([.,][0-9]+)?$").any():
            refuse(unread, "which may be a spreadsheet's count of days, and those start in 1900 or in 1904")
        refuse(unread, "which is not a date with a day, a month and a year")
    fitting = [readings[order] for order in _ORDERS if not readings[order].has_nulls()]
    if not fitting:
        usual = min(_ORDERS, key=lambda order: readings[order].null_count())
        odd = readings[usual].is_null()
        other = next(order for order in _ORDERS if readings[order].filter(odd)[0] is not None)
        raise InputError(
            f"{first(odd)}. {first(readings[other].is_null())}. Day, month and year are in different orders. {_REMEDY}"
        )
    for rival in fitting[1:]:
        # No country's spreadsheets put dots in a date that starts with the month.
        settled = distinct.str.contains(r"^[0-9]+\. ?[0-9]+\.") & (fitting[0].name == "dmy")
        if (unsure := (rival != fitting[0]) & ~settled).any():
            either = " or ".join(str(reading.filter(unsure)[0]) for reading in (fitting[0], rival))
            refuse(unsure, f"which could be {either}, and no other value shows which")
    # Spreadsheets turn the century at 30, and most programs at 69.
    if (unsure := readings["short"] & (fitting[0].dt.year() % 100).is_between(30, 68)).any():
        refuse(unsure, "whose year could be in either century")
    return days.replace_strict(distinct, fitting[0], default=None, return_dtype=pl.Date)


def _readings(days: pl.Series) -> pl.DataFrame:
    """Each day in a column of each order, null if it cannot be in one, and whether its year is short."""
    parts = (
        days.str.replace_all(r"\s+", " ")
        .str.replace(_WEEKDAY, "")
        .str.replace(r"^([12][0-9]{3})([0-9]{2})([0-9]{2})(\.0)?$", "${1}-${2}-${3}")
        .str.replace(r"^([0-9]{1,2})([a-z]{3})([0-9]+)$", "${1}-${2}-${3}")
        .str.extract_groups(_THREE_PARTS)
        .struct.rename_fields(["a", "b", "c"])
        .struct.unnest()
    )
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    orders = dict(zip(_ORDERS, (_day(c, b, a), _day(c, a, b), _day(a, b, c)), strict=True))
    # A month's name or a leading year shows the order, so such a date fits in any column.
    shown = a.str.contains("[a-z]|^[0-9]{4}$") | b.str.contains("[a-z]")
    return parts.select(
        *(pl.when(shown).then(pl.coalesce(orders.values())).otherwise(day).alias(name) for name, day in orders.items()),
        short=(a.str.contains("^[0-9]{4}$") | c.str.contains("^[0-9]{4}$")).not_(),
    )


def _day(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    century = pl.when(year.str.len_bytes() != 2).then(pl.lit("")).when(year < "69").then(pl.lit("20"))
    written = pl.concat_str(century.otherwise(pl.lit("19")) + year, month.replace(_MONTH_NUMBERS), day, separator="-")
    fits = written.str.contains("^[1-9][0-9]{3}-[0-9]{1,2}-[0-9]{1,2}$")
    return pl.when(fits).then(written).str.to_date("%Y-%m-%d", strict=False)
