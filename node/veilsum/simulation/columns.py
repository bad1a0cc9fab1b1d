"""Dealing a table's columns out to parties, each of which has most of its rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from veilsum.errors import InputError
from veilsum.simulation import datasets
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.sources import is_named, name_of
from veilsum.simulation.splits import MADE_IDS, Places
from veilsum.tables.layout import fold
from veilsum.tables.reading import Table, read_table
from veilsum.vertical.course import FEWEST_SHARED
from veilsum.vertical.sides import schema_of, table_of

_TARGET = "target"
_SHARED, _BARELY_SHARED = 0.8, 0.05
_FEWEST_FOR_TRANSFER = 2 * FEWEST_SHARED
_SHARED_OF_A_CLASS = 25


def dealt(recipe: Recipe, paths: Sequence[Path]) -> tuple[Recipe, list[Table], Table | None]:
    """`paths` are each party's own table, if they have any. The recipe gains what a named data set settles.

    The last table tests the second party's own model, with job=transfer: its columns of rows that it lacks, labelled.
    """
    if paths:
        return recipe, [table_of(recipe.charter, path) for path in paths], None
    recipe, table = _named(recipe) if is_named(recipe) else (recipe, _own(recipe))
    charter, rng = recipe.charter, np.random.default_rng(recipe.seed)
    if charter.align == MADE_IDS:
        columns = [*(table._columns), pl.int_range(len(table), eager=True).cast(pl.String)]
        table = replace(table, names=[*table.names, MADE_IDS], _columns=columns)
    for name in (*charter.ignore, *charter.numbers, *charter.categories):
        table.place(name)
    schema = schema_of(charter, table, has_labels=True)
    if len(names := sorted([*schema.numbers, *schema.categories], key=table.place)) < recipe.peers:
        raise InputError(
            f"{table.path} has {len(names)} columns to learn from, for {recipe.peers} parties. Lower --peers."
        )
    hands = [[names[place] for place in hand] for hand in np.array_split(rng.permutation(len(names)), recipe.peers)]
    hands[0].append(schema.target)
    # What the whole table shows of a column's kind holds for any party's rows of it.
    kinds = {"numbers": schema.numbers, "categories": schema.categories, "classes": schema.classes or ("none",)}
    rows = _rows(len(table), len(schema.classes), recipe, rng)
    tables = [_cut(table, [charter.align, *hand], own) for hand, own in zip(hands, rows, strict=True)]
    test = _cut(table, [charter.align, *hands[1], schema.target], np.setdiff1d(rows[0], rows[1]))
    recipe = replace(recipe, charter=msgspec.structs.replace(charter, **kinds))
    return recipe, tables, test if charter.job == "transfer" else None


def _own(recipe: Recipe) -> Table:
    return read_table(Path(recipe.data or ""), [recipe.charter.target])


def _named(recipe: Recipe) -> tuple[Recipe, Table]:
    if (name := name_of(recipe)) not in datasets.TABLES:
        raise InputError(
            f"--split columns takes your own table, or one of {', '.join(datasets.TABLES)}. Change --data."
        )
    built_in, charter = datasets.load_table(name), recipe.charter
    columns = [*map(pl.Series, built_in.features.T), pl.Series(built_in.targets)]
    named = set(map(fold, (charter.target, *charter.ignore, *charter.categories)))
    numbers = tuple(column for column in built_in.columns if fold(column) not in named)
    charter = msgspec.structs.replace(charter, target=charter.target or _TARGET, numbers=numbers)
    return replace(recipe, charter=charter), Table(Path(name), [*built_in.columns, _TARGET], columns)


def _rows(count: int, classes: int, recipe: Recipe, rng: np.random.Generator) -> list[Places]:
    """Some belong to all parties, and each of the rest to one."""
    few = min(max(round(_BARELY_SHARED * count), _FEWEST_FOR_TRANSFER, _SHARED_OF_A_CLASS * classes), count // 2)
    common, rest = np.split(rng.permutation(count), [few if recipe.charter.job == "transfer" else int(_SHARED * count)])
    return [rng.permutation(np.concatenate([common, own])) for own in np.array_split(rest, recipe.peers)]


def _cut(table: Table, names: Sequence[str], rows: Places) -> Table:
    columns = [table.as_written(name).gather(rows) for name in names]
    lines = None if table._lines is None else table._lines[rows]
    return Table(table.path, names, columns, lines, table._semicolons)
