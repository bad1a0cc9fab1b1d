"""A real member's side of a job: it holds its own data, and nobody else's."""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Protocol, cast

import numpy as np

from veilsum.charter.settings import DISTILLING, Charter
from veilsum.errors import InputError
from veilsum.tables.features import require_room
from veilsum.tables.reading import Table, read_column, read_table
from veilsum.tables.schema import Schema, schema_in
from veilsum.trainers.book import read_book
from veilsum.trainers.column import ColumnTrainer
from veilsum.trainers.distilling import DistillingTrainer, Public, first_labels, with_own_model
from veilsum.trainers.gain import Personal, Personalising
from veilsum.trainers.judging import ModelJudge, held_out
from veilsum.trainers.loading import input_column, task_rows
from veilsum.trainers.model import ModelTrainer, first_model, metrics_on
from veilsum.trainers.summing.founding import Holding, first_state, schema_of, table_at
from veilsum.trainers.summing.trainer import SummingTrainer
from veilsum.trainers.table import Examples, TableTrainer, first_table_model, founding_examples, table_task
from veilsum.trainers.task import Task, load_task
from veilsum.trainers.warm_start import warmed
from veilsum_aggregator.jobs import query, stats
from veilsum_aggregator.model.interfaces import Assessment, CannotContributeError, CannotJudgeError, Judge, Trainer
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import State


class _Checkable(Trainer, Protocol):
    def rehearse(self, origin: State) -> None: ...

    def train_once(self, origin: State) -> None: ...


class _CheckableJudge(Judge, Protocol):
    def rehearse(self, origin: State) -> None: ...


@dataclass(frozen=True)
class OwnTrainer:
    _trainer: _Checkable
    rows: int
    judge: _CheckableJudge | None = None  # it has the rows that the trainer lacks

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        return self._trainer.contribute(state, plan, memory)

    def rehearse(self, origin: State) -> None:
        """Try the job on a few rows against the federation's first state. Raises InputError."""
        self._trainer.rehearse(origin)
        if self.judge:
            self.judge.rehearse(origin)

    def train_once(self, origin: State) -> None:
        """The local work of one whole round. Raises InputError."""
        self._trainer.train_once(origin)

    def personalise(self, origin: State, state: State, memory: State) -> Personal | None:
        return cast(Personalising, self._trainer).personalise(origin, state, memory)


@dataclass
class _OwnTable:
    """A table is matched to the federation's columns only once a state names them."""

    charter: Charter
    table: Table
    holds_out: bool
    _matched: tuple[TableTrainer, ModelJudge] | None = field(default=None, init=False)

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        try:
            trainer = self._trainer(state)
        except InputError as error:
            raise CannotContributeError(f"its table does not fit: {error}") from error
        return trainer.contribute(state, plan, memory)

    def assess(self, state: State) -> Assessment:
        try:
            return self._match(state)[1].assess(state)
        except InputError as error:
            raise CannotJudgeError(f"its table does not fit: {error}") from error

    def rehearse(self, origin: State) -> None:
        self._trainer(origin).scaled(origin).rehearse(origin)

    def train_once(self, origin: State) -> None:
        self._trainer(origin).scaled(origin).train_once(origin)

    def personalise(self, origin: State, state: State, memory: State) -> Personal | None:
        return self._trainer(state).personalise(origin, state, memory)

    def _trainer(self, state: State) -> TableTrainer:
        return self._match(state)[0]

    def _match(self, state: State) -> tuple[TableTrainer, ModelJudge]:
        if self._matched is None:
            require_room(self.table, schema := schema_in(state.arrays))
            examples = Examples.of(self.table, schema)
            training, held = map(examples.take, held_out(len(examples), self.holds_out))
            judge = ModelJudge(table_task(self.charter.model, examples.schema), held.rows)
            self._matched = TableTrainer(self.charter, training, _seed(), held), judge
        return self._matched


@dataclass
class _OwnSums:
    charter: Charter
    table: Table
    _matched: SummingTrainer | None = field(default=None, init=False)

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        return self._trainer(state).contribute(state, plan, memory)

    def rehearse(self, origin: State) -> None:
        self._trainer(origin).rehearse(origin)

    train_once = rehearse

    def _trainer(self, state: State) -> SummingTrainer:
        if self._matched is None:
            holding = Holding.of(self.charter, self.table, schema_in(state.arrays))
            self._matched = holding.trainer(np.arange(len(holding.examples)))
        return self._matched


def founding_state(charter: Charter, data: str | None, task: Path | None, start: Path | None = None) -> State:
    """It shows nothing of the founder's rows but column names, kinds and the target's classes."""
    if charter.job == "query":
        if data is not None:
            read_book(Path(data), charter.column, charter.amount)
        return query.FIRST_STATE
    if charter.job == "stats" and charter.column:
        if data is not None:
            own_trainer(charter, data, task)  # a misspelt column is best found before the charter is on chain
        return stats.first_state(salt=os.urandom(32))
    if loaded := _pinned_task(charter, task):
        if charter.algorithm in DISTILLING:
            return first_labels(loaded, charter, Public.of(loaded))
        rows = None if data is None else task_rows(loaded, data)[0]
        origin = first_model(loaded, charter, rows, _seed())
        if rows and charter.holds_out:
            ModelJudge.of(loaded, rows.take(held_out(len(rows), True)[1])).rehearse(origin)
        return warmed(origin, start, is_table=False)
    if data is None:
        raise InputError("The model takes its columns from the founder's table. Give that file with --data.")
    if charter.sums_rows:
        table = table_at(charter, Path(data))
        return first_state(charter, Holding.of(charter, table, schema_of(charter, table)).examples.schema, start)
    origin = first_table_model(charter, founding_examples(charter, Path(data)).schema, _seed())
    return warmed(origin, start, is_table=True)


def own_trainer(
    charter: Charter, data: str, task: Path | None, validator: bool = False, own_model: str | None = None
) -> OwnTrainer:
    loaded, judges = _pinned_task(charter, task), validator and charter.holds_out
    if charter.sums_rows:
        return OwnTrainer(_OwnSums(charter, table := table_at(charter, Path(data))), len(table))
    if charter.job == "stats":
        column = charter.column
        values = input_column(task_rows(loaded, data)[0], column) if loaded else read_column(Path(data), column)
        return OwnTrainer(ColumnTrainer(values), len(values))
    if loaded:
        rows = task_rows(loaded, data)[0]
        training, held = map(rows.take, held_out(len(rows), judges or charter.measures))
        if charter.algorithm in DISTILLING:
            own_task = with_own_model(loaded, own_model, public := Public.of(loaded))
            return OwnTrainer(DistillingTrainer(own_task, charter, training, _seed(), held, public), len(rows))
        judge = ModelJudge.of(loaded, held) if judges else None
        return OwnTrainer(ModelTrainer(loaded, charter, training, _seed(), held), len(rows), judge)
    count = (table := read_table(Path(data), [charter.target])).text(charter.target).count()
    own = _OwnTable(charter, table, judges or charter.measures)
    return OwnTrainer(own, count, own if judges else None)


def own_evaluator(charter: Charter, data: str, task: Path | None) -> Callable[[State], dict[str, float]]:
    """How a model does on one's own rows: on the task's test rows, if it has any."""
    if charter.job != "train" or charter.algorithm in DISTILLING or charter.personal or charter.align:
        raise InputError("This federation shares no whole model to try on --data. Leave that out.")
    if loaded := _pinned_task(charter, task):
        training, test = task_rows(loaded, data)
        return partial(metrics_on, loaded, training if test is None else test)
    table = read_table(Path(data), [charter.target])

    @cache
    def examples(schema: Schema) -> Examples:
        return Examples.of(table, schema)

    def on_table(state: State) -> dict[str, float]:
        schema = schema_in(state.arrays)
        return metrics_on(table_task(charter.model, schema), examples(schema).rows(state), state)

    return on_table


def _pinned_task(charter: Charter, task: Path | None) -> Task | None:
    if charter.task and task is None:
        raise InputError("The charter pins a task file. Give that file with --task.")
    if not (task or charter.target or charter.column or charter.sums_rows):
        raise InputError("The charter does not say what to learn. Add --set target=COLUMN, or --task FILE.py.")
    return load_task(task, charter.task) if task else None


def _seed() -> int:
    return secrets.randbits(63)
