"""From a party's own table to its side. Nobody else learns its columns."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.tables.features import category_names, cells_of, targets_of
from veilsum.tables.layout import fold
from veilsum.tables.reading import Table, read_table
from veilsum.tables.schema import Schema, infer_schema
from veilsum.vertical.alignment import ids_in
from veilsum.vertical.side import Side
from veilsum_aggregator.jobs.survey import MOST_NUMBERS, MOST_TEXTS
from veilsum_aggregator.model.wire import digest


@dataclass(frozen=True)
class People:
    """A party's rows, with whom each is about."""

    ids: list[str]
    side: Side

    @classmethod
    def of(cls, table: Table, column: str, schema: Schema) -> "People":
        """Without those that lack the target."""
        ids, targets = ids_in(table, column), targets_of(table, schema)
        side = Side(schema, cells_of(table, schema), targets, category_names(table, schema))
        known = np.flatnonzero(~np.isnan(targets))
        return cls([ids[place] for place in known], side.take(known))

    @property
    def fingerprint(self) -> bytes:
        arrays = self.side.cells.numbers, self.side.cells.codes, self.side.targets
        return digest("rows", self.ids, self.side.schema, [array.tobytes() for array in arrays])


def table_of(charter: Charter, path: Path) -> Table:
    return read_table(path, [charter.align])


def schema_of(charter: Charter, table: Table, *, has_labels: bool) -> Schema:
    """The charter's keys may name columns that only another party has."""
    if not charter.target:
        raise InputError(f"job={charter.job} needs a column to predict, in the founder's table. Add --set target=NAME.")
    if not has_labels and table.has(charter.target):
        raise InputError(
            f"{table.path} has the target {charter.target!r}, which only the founder's table may. Remove or rename it."
        )
    kinds = {
        key: [name for name in getattr(charter, key) if table.has(name) and fold(name) != fold(charter.align)]
        for key in ("ignore", "numbers", "categories")
    }
    kinds["ignore"].append(charter.align)
    schema = infer_schema(table, charter.target * has_labels, classes=charter.classes * has_labels, **kinds)
    if has_labels and not schema.classes and (charter.job == "logistic" or charter.balanced):
        raise InputError(
            f"The target {schema.target!r} is a quantity, so {'balanced' if charter.balanced else 'job=logistic'} "
            "does not fit it. Use job=linear, or list its values in classes."
        )
    if schema.classes and charter.job == "linear":
        raise InputError("job=linear does not fit classes. Use job=logistic, or leave classes out.")
    if len(schema.numbers) > MOST_NUMBERS or len(schema.categories) > MOST_TEXTS:
        raise InputError(
            f"A party has up to {MOST_NUMBERS} columns of numbers and {MOST_TEXTS} of text, and {table.path} has more. "
            "Remove some, or name them in ignore."
        )
    return schema
