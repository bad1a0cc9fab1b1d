"""The private half of `job = "query"`: a loan book, read from a table."""

import re
import unicodedata
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl

from veilsum.errors import InputError
from veilsum.tables.layout import fold
from veilsum.tables.reading import Table, read_table
from veilsum_aggregator.veils.lookup import AMOUNT_DECIMALS, MOST_BORROWERS, Book

MAX_ID_LENGTH = 200
_MOST_AMOUNT = 1e15  # of one row. Up to there, a float keeps the digits of a whole number.
_WHOLE = re.compile(r"'?0*([0-9]+?)(?:[.,]00?)?")  # as spreadsheets leave an id that they took for a number
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+e\+?|e\+)[0-9]{1,2}")
_DASHES = re.compile("[\u2010-\u2015\u2212]")  # what word processors and PDFs make of a hyphen
_IDS_AS_TEXT = "Save the ids as text, with all their digits."


def person_id(text: str) -> str:
    """What two spellings of one id have in common. Raises ValueError, with what is wrong with it."""
    if len(text) > MAX_ID_LENGTH:
        raise ValueError(f"is over {MAX_ID_LENGTH} characters long")
    if not text.isascii():
        visible = (letter for letter in text if unicodedata.category(letter) != "Cf")
        text = "".join(str(unicodedata.decimal(letter, letter)) for letter in visible)
    folded = _DASHES.sub("-", fold(text).replace(" ", ""))
    if not folded.isprintable() or not any(map(str.isalnum, folded)):
        raise ValueError("has no letter or digit, or has a control character")
    if _ROUNDED.fullmatch(folded):
        raise ValueError("is a number that has lost digits")
    return whole[1] if (whole := _WHOLE.fullmatch(folded)) else folded


def asked_id(text: str) -> str:
    try:
        return person_id(text)
    except ValueError as error:
        raise InputError(f"The person's id {error}. Give it as the loan books have it.") from error


def read_loans(path: Path, column: str, amount: str) -> list[tuple[str, int]]:
    """Each row's person, and its amount in millionths."""
    table = read_table(path, [column, amount])
    return list(zip(people_in(table, column), _amounts(table, amount), strict=True))


def book_of(loans: list[tuple[str, int]], path: Path) -> Book:
    book: dict[str, int] = {}
    for person, millionths in loans:
        book[person] = book.get(person, 0) + millionths
    if len(book) > MOST_BORROWERS:
        raise InputError(
            f"{path} has {len(book):,} borrowers, and a book can have {MOST_BORROWERS:,}. "
            "Leave out the loans that were repaid, or found a federation for each region."
        )
    return book


def read_book(path: Path, column: str, amount: str) -> Book:
    return book_of(read_loans(path, column, amount), path)


def people_in(table: Table, column: str) -> list[str]:
    written, texts, people = table.as_written(column), table.text(column), []
    if written.dtype.is_float() and (written.abs() >= (2**24 if written.dtype == pl.Float32 else 2**53)).any():
        raise InputError(f"The ids in the column {column!r} of {table.path} are rounded numbers. {_IDS_AS_TEXT}")
    for row, text in enumerate(texts):
        if text is None:
            raise _missing(table, column, row)
        try:
            people.append(person_id(text))
        except ValueError as error:
            raise InputError(f"{table.cell(column, row)}, which {error}. {_IDS_AS_TEXT}") from error
    return people


def _amounts(table: Table, column: str) -> list[int]:
    values = table.numbers(column, "Write the amount as a number.")
    if len(rows := np.flatnonzero(np.isnan(values))):
        raise _missing(table, column, int(rows[0]))
    if len(rows := np.flatnonzero((values < 0) | (values > _MOST_AMOUNT))):
        raise InputError(f"{table.cell(column, int(rows[0]))}, and a loan must be from 0 to 1e15. Correct it.")
    # The shortest digits that give the float are those that were written.
    return [round(Decimal(repr(value)).scaleb(AMOUNT_DECIMALS)) for value in values.tolist()]


def _missing(table: Table, column: str, row: int) -> InputError:
    return InputError(
        f"Row {row + 1} under the header of {table.path} has nothing in the column {column!r}. "
        "Fill it in, or remove the row."
    )
