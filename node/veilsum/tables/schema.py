"""What the founder's file settles for everybody: the columns, their kinds and the target's classes."""

import re
from collections.abc import Sequence

import msgspec
import numpy as np
import polars as pl

from veilsum.errors import InputError
from veilsum.tables import spelling
from veilsum.tables.layout import fold
from veilsum.tables.reading import Table
from veilsum_aggregator.jobs.survey import text_in
from veilsum_aggregator.model.state import Arrays

SCHEMA = "schema"  # the tensor of a model that holds it, as JSON
_FEW = 20  # so few distinct values are classes or categories, and so few rows show no identifier
_MAX_CLASSES = 100
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|mrn|ssn)$|^id[\W_]|^(index|row|unnamed: \d+)$)|[a-z]I[dD]$")


class Schema(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    numbers: tuple[str, ...]
    categories: tuple[str, ...]
    target: str  # empty, if the job predicts nothing
    classes: tuple[str, ...]  # none, if the target is a quantity

    @property
    def has_quantity(self) -> bool:
        return bool(self.target and not self.classes)

    @property
    def scaled(self) -> tuple[str, ...]:
        return (*self.numbers, self.target) if self.has_quantity else self.numbers


def schema_in(arrays: Arrays) -> Schema:
    try:
        return msgspec.json.decode(text_in(arrays[SCHEMA]), type=Schema)
    except (KeyError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError("The model describes no table's columns. Use one that was trained with a target.") from error


def infer_schema(
    table: Table,
    target: str,
    *,
    classes: Sequence[str] = (),
    ignore: Sequence[str] = (),
    columns: Sequence[str] = (),
    numbers: Sequence[str] = (),
    categories: Sequence[str] = (),
) -> Schema:
    """The arguments are the charter's keys of the same names."""
    target = target and table.names[table.place(target)]
    named = [*filter(None, [target]), *ignore, *numbers, *categories]
    for name in named:
        if not table.has(name):
            table.place(name)
        if list(map(fold, named)).count(fold(name)) > 1:
            raise InputError(f"{name!r} is named twice among target, ignore, numbers and categories. Keep one.")
    is_number = {table.names[table.place(name)]: name in numbers for name in (*numbers, *categories)}
    # A column with no name, such as pandas' index, could not be matched across peers.
    settled = {"", *map(fold, named)}
    chosen = dict.fromkeys(table.names[table.place(name)] for name in columns)
    others = [name for name in chosen or table.names if fold(name) not in settled]
    plain = {name for name in others if table.holds_fractions(name)}  # the usual column needs no closer look
    if identifiers := [
        name for name in others if _ID_NAME.search(name) or (name not in plain and _is_identifier(table, name))
    ]:
        raise InputError(
            f"In {table.path}, {', '.join(map(repr, identifiers))} may identify rows rather than describe them. "
            f"Add --set {'ignore=' + ','.join([*ignore, *identifiers])!r}. "
            "To learn from such a column, name it in numbers or categories."
        )
    is_number |= {name: name in plain or _holds_numbers(table, name, "categories or ignore") for name in others}
    if not is_number:
        raise InputError(f"{table.path} has no column to learn from, besides any target. Add some, or ignore fewer.")
    ordered = sorted(is_number, key=fold)  # so that the order in the founder's file does not matter
    return Schema(
        tuple(name for name in ordered if is_number[name]),
        tuple(name for name in ordered if not is_number[name]),
        target,
        _given_classes(classes) if classes else _found_classes(table, target) if target else (),
    )


def _present(table: Table, name: str) -> pl.Series:
    return spelling.without_placeholders(table.text(name)).drop_nulls()


def _is_identifier(table: Table, name: str) -> bool:
    text = _present(table, name)
    if len(text) < _FEW:
        return False
    if _seems_numeric(text):
        values = spelling.parse(text, ".")[0]
        if values.has_nulls() or values.n_unique() < len(values) or (values != values.round()).any():
            return False
        ordered = values.sort()
        counts_rows = bool(ordered[-1] - ordered[0] < 2 * len(values)) or values.is_sorted()
        return counts_rows or (text.str.len_chars().n_unique() == 1 and len(text[0]) >= 7)
    return text.n_unique() > max(len(text) // 2, _FEW - 1)


def _seems_numeric(text: pl.Series) -> bool:
    """A few stray words must not turn numbers into categories unnoticed, and neither must a unit."""
    parsed = spelling.parse(text, ".")[0].count()
    if parsed == len(text) or 2 * text.str.contains(r"^[-+]?[0-9][0-9.,]*$").sum() >= len(text):
        return True
    return text.n_unique() > _FEW and 2 * text.str.contains(r"^[<>~(\p{Sc}\s+-]*[0-9]").sum() > len(text)


def _holds_numbers(table: Table, name: str, keys: str) -> bool:
    if table.text(name).is_null().all():
        raise InputError(
            f"The column {name!r} of {table.path} is empty, so its kind is unknown. Fill it, or name it in {keys}."
        )
    if numeric := _seems_numeric(_present(table, name)):
        table.numbers(name, f"Correct it, or name the column in {keys}.")
    return numeric


def _given_classes(classes: Sequence[str]) -> tuple[str, ...]:
    if list(map(fold, classes)) == ["none"]:
        return ()
    if len(set(map(spelling.label_of, classes))) < max(len(classes), 2):
        raise InputError("classes must list two or more different values, or be none if the target is a quantity.")
    return tuple(classes)


def _found_classes(table: Table, target: str) -> tuple[str, ...]:
    text = table.text(target).drop_nulls()
    if numeric := _seems_numeric(_present(table, target)):
        values = table.numbers(target, "Correct it, or list the target's values in classes.")
        distinct = np.unique(values[~np.isnan(values)])
        if len(distinct) > max(min(_FEW, len(text) // 2), 2) or (distinct != np.rint(distinct)).any():
            return ()
        if text.str.contains("(?i)^none$").any() and len(distinct):
            raise InputError(f"In {table.path}, {target!r} mixes numbers with 'none'. List its values in classes.")
        text = _present(table, target) if len(distinct) else text
    spellings = {spelling.label_of(value): value for value in text.unique().sort(descending=True)}
    if len(spellings) < 2:
        raise InputError(
            f"The target {target!r} has fewer than two values in {table.path}. List them all: --set classes=A,B."
        )
    if len(spellings) > max(min(_MAX_CLASSES, len(text) // 2), 2):
        raise InputError(
            f"The target {target!r} has {len(spellings):,} different values in {len(text):,} rows of {table.path}. "
            "Name another target, or list its values in classes."
        )
    return tuple(spellings[label] for label in sorted(spellings, key=lambda label: (numeric * len(label), label)))
