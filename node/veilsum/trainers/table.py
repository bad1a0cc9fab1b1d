"""The trainer of a table with no task file.

The schema and the scaling are frozen tensors of the model, so the exported file is all that a prediction needs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils.data import TensorDataset

from veilsum.charter.declarations import scalings_in
from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.tables.features import Cells, cells_of, require_room, standardised, targets_of, width_of
from veilsum.tables.layout import fold
from veilsum.tables.reading import Table, read_table
from veilsum.tables.schema import SCHEMA, Schema, infer_schema
from veilsum.trainers.fitting import seed_everything
from veilsum.trainers.gain import Personal
from veilsum.trainers.mlp import built_in_model
from veilsum.trainers.model import ModelTrainer
from veilsum.trainers.personal import with_personal
from veilsum.trainers.privacy.refusals import require_declared, require_unscaled
from veilsum.trainers.rows import Rows
from veilsum.trainers.task import Task
from veilsum.trainers.tensors import state_of
from veilsum_aggregator.encoding.scorecard import Scorecard
from veilsum_aggregator.jobs.evaluation import with_scorecard
from veilsum_aggregator.jobs.restart import rows_used
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS, as_scaled, encode_moments, needs_scaling
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import State

_FEWEST_VALUES = 3


@dataclass(frozen=True)
class Examples:
    """Rows that have a target."""

    schema: Schema
    cells: Cells
    targets: NDArray[np.float64]

    @classmethod
    def of(cls, table: Table, schema: Schema) -> "Examples":
        everything = cls(schema, cells_of(table, schema), targets_of(table, schema))
        if not len(labelled := np.flatnonzero(~np.isnan(everything.targets))):
            raise InputError(f"No row of {table.path} has a value for the target {schema.target!r}. Fill it in.")
        return everything if len(labelled) == len(everything) else everything.take(labelled)

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, places: Any) -> "Examples":
        return Examples(self.schema, self.cells.take(places), self.targets[places])

    def rows(self, state: State) -> Rows:
        """Scaled as the state says."""
        means, spreads = state.arrays[MEANS], state.arrays[SPREADS]
        if self.schema.classes:
            targets = torch.tensor(self.targets).long()
        else:
            targets = torch.tensor(standardised(self.targets, means[-1:], spreads[-1:])).float()
        features = torch.from_numpy(self.cells.features(means, spreads))
        return Rows(TensorDataset(features, targets), torch.arange(len(self)))

    @property
    def scaled(self) -> NDArray[np.float64]:
        """Rows by the columns of numbers, and last a target that is one."""
        return np.column_stack([self.cells.numbers, self.targets]) if self.schema.has_quantity else self.cells.numbers

    def moments(self, left_out: Sequence[int] = ()) -> Vectors:
        values = self.scaled
        # Where only one peer has values in a column, the sum would show them.
        sparse = (~np.isnan(values)).sum(axis=0) < min(_FEWEST_VALUES, len(self))
        sparse[list(left_out)] = True
        return encode_moments(np.where(sparse, np.nan, values))


@dataclass(frozen=True)
class TableTrainer:
    charter: Charter
    examples: Examples
    seed: int
    held: Examples | None = None

    def __post_init__(self) -> None:
        if self.charter.dp_epsilon and not self.charter.ranges:
            require_unscaled(self.examples.schema)

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        if not len(self.examples):
            raise CannotContributeError("it has no rows of data")
        if self.examples.schema.scaled and needs_scaling(state):
            if self.charter.dp_epsilon:
                raise CannotContributeError("the model asks for exact sums of its columns, against the charter")
            places = rows_used(len(self.examples), state, memory)
            return (self.examples if places is None else self.examples.take(places)).moments(), memory
        return self.scaled(state).contribute(state, plan, memory)

    def scaled(self, state: State) -> ModelTrainer:
        task = table_task(self.charter.model, self.examples.schema)
        held = self.held.rows(state) if self.held and self.charter.measures else None
        unit = 1 if self.examples.schema.classes else float(state.arrays[SPREADS][-1])
        return ModelTrainer(task, self.charter, self.examples.rows(state), self.seed, held, unit)

    def personalise(self, origin: State, state: State, memory: State) -> Personal | None:
        return self.scaled(state).personalise(origin, state, memory) if len(self.examples) else None


def founding_examples(charter: Charter, path: Path) -> Examples:
    named = set(map(fold, (charter.target, *charter.numbers)))
    numbers = [*charter.numbers, *(name for name, *_ in scalings_in(charter.ranges) if fold(name) not in named)]
    table = read_table(path, [charter.target, *charter.ignore, *numbers, *charter.categories])
    schema = infer_schema(
        table,
        charter.target,
        classes=charter.classes,
        ignore=charter.ignore,
        columns=charter.columns,
        numbers=numbers,
        categories=charter.categories,
    )
    if charter.dp_epsilon:
        if not charter.ranges:
            require_unscaled(schema)
        require_declared(charter, schema)
    require_room(table, schema)
    return Examples.of(table, schema)


def first_table_model(charter: Charter, schema: Schema, seed: int) -> State:
    seed_everything(seed)
    model = _table_model(charter.model, schema)
    origin, classes = with_personal(state_of(model), model, charter.personal), len(schema.classes)
    origin = with_ranges(origin, charter, schema) if charter.ranges else origin
    return with_scorecard(origin, Scorecard(classes, not classes)) if charter.evaluate else origin


def table_task(model: str, schema: Schema) -> Task:
    return Task(partial(_table_model, model, schema))


def with_ranges(origin: State, charter: Charter, schema: Schema) -> State:
    given = {fold(name): scaling for name, *scaling in scalings_in(charter.ranges)}
    if lacking := [name for name in schema.scaled if fold(name) not in given]:
        raise InputError(
            f"ranges must cover every column of numbers, as in age:18:90. Add {', '.join(map(repr, lacking))} to it."
        )
    if len(charter.ranges) > len(schema.scaled):
        raise InputError("ranges names a column twice, or a target that has classes. Leave that out.")
    means, spreads = np.array([given[fold(name)] for name in schema.scaled], np.float64).reshape(-1, 2).T.copy()
    return as_scaled(State({**origin.arrays, MEANS: means, SPREADS: spreads}, origin.facts))


def _table_model(name: str, schema: Schema) -> nn.Module:
    model = built_in_model(name, width_of(schema), len(schema.classes) or 1)
    frozen = {
        SCHEMA: torch.frombuffer(bytearray(msgspec.json.encode(schema)), dtype=torch.uint8),
        MEANS: torch.zeros(len(schema.scaled), dtype=torch.float64),
        SPREADS: torch.zeros(len(schema.scaled), dtype=torch.float64),
    }
    for key, value in frozen.items():
        model.register_parameter(key, nn.Parameter(value, requires_grad=False))
    return model
