"""Loan books as people save them, and the charter of a federation for queries."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from veilsum.charter.reading import make_charter, read_settings
from veilsum.errors import InputError
from veilsum.trainers import book
from veilsum.trainers.book import asked_id, read_book

QUERY = {"job": "query", "column": "id", "amount": "amount"}


def book_in(tmp_path, text):
    (tmp_path / "loans.csv").write_text(text)
    return read_book(tmp_path / "loans.csv", "id", "amount")


@pytest.mark.parametrize(
    "spellings",
    [
        ["AB 12 34 C", " ab1234c", "\uff21\uff22\u00a01234\u200bc"],
        ["Jos\u00e9", "JOSE\u0301"],
        ["00123", "123", "123.0", "123,00", "'0123", "\u0661\u0662\u0663"],
        ["0", "000"],
        ["B-01", "B\u201101", "B\u201301", "B\u221201"],
    ],
)
def test_spellings_of_one_id_match(spellings):
    assert len(set(map(asked_id, spellings))) == 1


def test_different_ids_stay_apart():
    ids = ["120", "12", "12.000", "1-23", "12-3", "123", "0A1", "A1", "12E34", "1" * 30, "1" * 29 + "2"]
    assert len(set(map(asked_id, ids))) == len(ids)


@settings(derandomize=True, max_examples=300)
@given(st.text(st.characters(), max_size=12) | st.text("0123456789.,'e+ ", max_size=8))
def test_any_text_is_an_id_that_can_be_hashed_or_is_refused(text):
    try:
        person = asked_id(text)
    except InputError:
        return
    assert person.encode()


def test_rows_of_one_person_add_up_exactly(tmp_path):
    rows = "ID;Amount\n007;0,10\n7;0,20\nab 1;1.234.567.890.123,45\nAB1;0,000001\nrepaid;0\n"
    assert book_in(tmp_path, rows) == {"7": 300_000, "ab1": 1_234_567_890_123_450_001, "repaid": 0}


def test_parquet_numbers_are_ids_unless_they_were_rounded(tmp_path):
    pl.DataFrame({"id": [123.0, 5.0], "amount": [1, 2]}).write_parquet(path := tmp_path / "loans.parquet")
    assert read_book(path, "id", "amount") == {"123": 10**6, "5": 2 * 10**6}
    pl.DataFrame({"id": [2.0**53], "amount": [1]}).write_parquet(path)
    with pytest.raises(InputError, match="rounded numbers"):
        read_book(path, "id", "amount")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (",5", "Row 2 .* nothing in the column 'id'"),
        ("b,", "Row 2 .* nothing in the column 'amount'"),
        ("b,lots", "Line 3 .* not a finite number"),
        ("b,-1", "Line 3 .* from 0 to 1e15"),
        ("b,2e15", "Line 3 .* from 0 to 1e15"),
        ("1.23457E+11,5", "Line 3 .* lost digits"),
        ("--,5", "no letter or digit"),
        ("x" * 201 + ",5", "over 200 characters"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        book_in(tmp_path, f"id,amount\na,1\n{row}\n")


def test_a_book_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(book, "MOST_BORROWERS", 2)
    assert len(book_in(tmp_path, "id,amount\na,1\nb,1\nA,1\n")) == 2
    with pytest.raises(InputError, match="3 borrowers, and a book can have 2"):
        book_in(tmp_path, "id,amount\na,1\nb,1\nc,1\n")


@pytest.mark.parametrize(
    ("given_settings", "members", "message"),
    [
        (QUERY, 3, "needs 3 answerers"),
        (QUERY | {"admission": "open"}, 5, "admission=vote"),
        (QUERY | {"amount": "ID"}, 5, "two columns"),
        ({"job": "query", "column": "id"}, 5, "--set amount=NAME"),
        (QUERY | {"dp.epsilon": 1}, 5, "takes no dp.epsilon"),
        (QUERY | {"seats": 2}, 5, "three seats"),
        (QUERY | {"max_stalls": 1}, 5, "anybody could end"),
        (QUERY | {"stake_wei": 0}, 5, "stake_wei must be"),
        ({"amount": "x"}, 5, "amount"),
        ({"daily_queries": 3}, 5, "daily_queries"),
    ],
)
def test_a_charter_that_cannot_keep_the_promise_is_refused(given_settings, members, message):
    with pytest.raises(InputError, match=message):
        make_charter(read_settings(None, given_settings), members)
