"""Dates as people save them give the day that was meant, or a message that names the cause."""

import random
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from veilsum.errors import InputError
from veilsum.tables.reading import Table, read_table

FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d.", "%Y%m%d", "%Y%m%d.0", "%Y%m%dT235900Z", "%Y-%m-%d 23:59:59.123456"),
    *("%Y-%m-%dT23:30:00-08:00", "%Y-%m-%dT00:10Z", "%Y-%m-%d 00:10:00 +0100 CET", "%Y-%m-%d 00:10:00 UTC"),
    *("%d.%m.%Y", "%d. %m. %Y", "%d.%m.%y", "%d/%m/%Y 9:05", "%d-%m-%Y", "%m.%d.%Y", "%m/%d/%Y 1:05:00 PM", "%m/%d/%y"),
    *("%d-%b-%Y", "%d-%b-%y", "%d%b%Y:10:00:00", "%Y-%b-%d", "%B %d, %Y", "%b. %dth %Y", "%A, %d %B %Y at 10:00"),
]


def days_in(*values):
    return Table(Path("t.csv"), ["day"], [pl.Series(values, dtype=pl.String)]).dates("day")


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_the_days_back(form):
    rng = random.Random(form)
    days = [date(1969, 1, 1) + timedelta(rng.randrange(61 * 365)) for _ in range(60)]
    read = days_in(*(day.strftime(form) for day in days), None, "NA", "-", "NaT")
    assert read.dtype == "datetime64[D]"
    assert read.tolist() == [*days, None, None, None, None]


@pytest.mark.parametrize(
    ("values", "first"),
    [
        (["3/1/2024", "3/13/2024"], "2024-03-01"),
        (["3/1/2024", "13/3/2024", "2024-01-02", "March 1, 2024"], "2024-01-03"),
        (["3/3/2024"], "2024-03-03"),
        (["01.03.2024"], "2024-03-01"),
        (["1 Sept 1950"], "1950-09-01"),
        (["99/12/31"], "1999-12-31"),
        ([None], "NaT"),
    ],
)
def test_the_column_settles_the_order(values, first):
    assert str(days_in(*values)[0]) == first


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["3/3/2024", "3/1/2024", "2024-03-13"], "Row 2 .* '3/1/2024' .* 2024-01-03 or 2024-03-01"),
        (["13/1/2024", "14/1/2024", "1/13/2024"], "Row 3 .* '1/13/2024' .* Row 1 .* different orders"),
        (["15/03/24"], "2024-03-15 or 2015-03-24"),
        (["1-Mar-24", "1-Mar-45"], "Row 2 .* either century"),
        ([None, "45352"], "Row 2 .* count of days"),
        *(([text], "not a date") for text in ["2023-02-29", "2024-03", "Mar-24", "01032024", "1/2/202", "10:30"]),
    ],
)
def test_what_is_not_surely_one_day_is_refused(values, message):
    with pytest.raises(InputError, match=f"{message}.* like 2024-03-31"):
        days_in(*values)


def test_parquet_dates_are_read_in_their_own_zone(tmp_path):
    late = pl.Series([datetime(2024, 3, 1, 23, 30), None])
    zoned = late.dt.replace_time_zone("America/New_York")
    frame = pl.DataFrame({"day": late.dt.date(), "time": late, "zoned": zoned, "number": [20240301, None]})
    frame.write_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", [])
    assert [table.dates(name).tolist() for name in table.names] == [[date(2024, 3, 1), None]] * 4


def test_a_damaged_date_is_refused_or_leaves_the_others_alone():
    pieces = ["", "0", "13", "99999", "-", "/", ".", " ", ":", "T", "may", "\u0663", "\n"]
    for seed in range(100):
        rng = random.Random(seed)
        whole = date(2024, 3, 25).strftime(rng.choice(FORMATS))
        start = rng.randrange(len(whole))
        try:
            read = days_in(whole, whole[:start] + rng.choice(pieces) + whole[start + rng.randrange(3) :])
        except InputError:
            continue
        assert str(read[0]) == "2024-03-25", seed
        assert not np.isnat(read[1]), seed
