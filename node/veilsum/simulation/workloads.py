"""A job together with its data, split among the peers."""

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeGuard

import numpy as np
import torch
from torch.utils.data import TensorDataset

from veilsum.charter.settings import DISTILLING
from veilsum.charter.task_file import blaming_task
from veilsum.errors import InputError
from veilsum.simulation import datasets
from veilsum.simulation.decoys import Decoys
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.sources import (
    Progress,
    dealt,
    hold_out,
    is_named,
    loaded,
    name_of,
    require_three,
    task_and_rows,
)
from veilsum.simulation.summing import SummingWorkload
from veilsum.tables.reading import read_column
from veilsum.trainers.column import ColumnTrainer
from veilsum.trainers.distilling import DistillingTrainer, Public, first_labels, with_own_model
from veilsum.trainers.fitting import evaluate
from veilsum.trainers.judging import ModelJudge, held_out
from veilsum.trainers.loading import input_column, rows_of
from veilsum.trainers.model import ModelTrainer, first_model, metrics_on, model_at
from veilsum.trainers.rows import Rows
from veilsum.trainers.table import TableTrainer, first_table_model, founding_examples, table_task
from veilsum.trainers.task import Task
from veilsum.trainers.warm_start import warmed
from veilsum_aggregator.jobs import stats
from veilsum_aggregator.jobs.evaluation import Evaluation
from veilsum_aggregator.jobs.scaling import SPREADS
from veilsum_aggregator.jobs.training import TrainingFacts
from veilsum_aggregator.model.interfaces import Judge, Trainer
from veilsum_aggregator.model.state import State

_MOST_PUBLIC_ROWS = 5000


class Workload(Protocol):
    @property
    def recipe(self) -> Recipe: ...

    @property
    def trainers(self) -> Sequence[Trainer]: ...

    def first_state(self) -> State:
        """Also tries the job out, so that a fault in it is found before anything starts."""

    def metrics(self, state: State) -> dict[str, float]: ...

    def clipped(self, state: State) -> int: ...


class LearningWorkload(Workload, Protocol):
    """One that trains a model. A table's rows depend on the scaling in the state."""

    @property
    def task(self) -> Task: ...

    @property
    def classes(self) -> int:
        """Only for targets that are whole numbers."""

    @property
    def judges(self) -> Mapping[int, Judge]:
        """By peer, for the validators of a charter that has them hold rows out."""

    def model_trainer(self, peer: int, state: State) -> ModelTrainer: ...

    def pooled_rows(self, state: State) -> Rows: ...

    def test_rows(self, state: State) -> Rows: ...

    def add_trainer(self, trainer: ModelTrainer) -> None: ...


def learns(workload: Workload) -> TypeGuard[LearningWorkload]:
    return isinstance(workload, ModelWorkload | TableWorkload)


def judges_of(workload: Workload) -> Mapping[int, Judge]:
    return workload.judges if learns(workload) else {}


def prepare(recipe: Recipe, progress: Progress) -> Workload:
    if recipe.charter.job == "query":
        raise InputError("job=query trains nothing to probe or compare. Try it with `veilsum simulate --ask PERSON`.")
    if recipe.charter.align or recipe.split.kind == "columns":
        raise InputError(
            "Parties share no model to probe or compare. Try them with `veilsum simulate --split columns`."
        )
    if recipe.charter.sums_rows:
        return SummingWorkload(recipe)
    if recipe.charter.job == "stats":
        return ColumnWorkload(recipe, progress)
    if recipe.charter.algorithm in DISTILLING:
        return DistillingWorkload(recipe, progress)
    workload = TableWorkload(recipe) if recipe.charter.target else ModelWorkload(recipe, progress)
    if recipe.canary is not None:
        row = Decoys.like(workload.test_rows(workload.first_state())).row(recipe.canary)
        workload.add_trainer(ModelTrainer(workload.task, recipe.charter, row, recipe.seed))
    return workload


class ModelWorkload:
    def __init__(self, recipe: Recipe, progress: Progress) -> None:
        self.recipe = recipe
        rng = np.random.default_rng(recipe.seed)
        self.task, self.train, self.test = task_and_rows(recipe, progress, rng)
        self.trainers: list[ModelTrainer] = []
        self.judges: dict[int, ModelJudge] = {}
        for peer, rows in enumerate(dealt(recipe, self.train, rng)):
            training, held = map(rows.take, held_out(len(rows), recipe.holds_out(peer)))
            self.trainers.append(ModelTrainer(self.task, recipe.charter, training, int(rng.integers(2**63)), held))
            if recipe.judges(peer):
                self.judges[peer] = ModelJudge.of(self.task, held)

    def first_state(self) -> State:
        state = first_model(self.task, self.recipe.charter, self.train, self.recipe.seed)
        state = warmed(state, self.recipe.start, is_table=False)
        self.metrics(state)
        for judge in self.judges.values():
            judge.rehearse(state)
        return state

    @cached_property
    def classes(self) -> int:
        with blaming_task("Reading the labels"):
            return max(int(rows.targets().max()) for rows in (self.train, self.test)) + 1

    def model_trainer(self, peer: int, state: State) -> ModelTrainer:
        return self.trainers[peer]

    def pooled_rows(self, state: State) -> Rows:
        return self.train

    def test_rows(self, state: State) -> Rows:
        return self.test

    def add_trainer(self, trainer: ModelTrainer) -> None:
        self.trainers.append(trainer)

    def metrics(self, state: State) -> dict[str, float]:
        return _held_out_metrics(state) if self.recipe.charter.personal else metrics_on(self.task, self.test, state)

    def clipped(self, state: State) -> int:
        return TrainingFacts.of(state).clipped


class TableWorkload:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        if recipe.data is None or is_named(recipe):
            raise InputError("target names a column of your own table. Give a CSV or Parquet file with --data.")
        rng = np.random.default_rng(recipe.seed)
        examples = founding_examples(recipe.charter, Path(recipe.data))
        train, self.test = map(examples.take, hold_out(len(examples), rng))
        require_three(len(train))
        self.train = train
        self.task, self.classes = table_task(recipe.charter.model, examples.schema), len(examples.schema.classes)
        labels = train.targets.astype(int) if examples.schema.classes else train.targets
        self.trainers: list[TableTrainer | ModelTrainer] = []
        self.judges: dict[int, ModelJudge] = {}
        for peer, own in enumerate(map(train.take, recipe.deal(len(train), lambda: labels, rng))):
            training, held = map(own.take, held_out(len(own), recipe.holds_out(peer)))
            self.trainers.append(TableTrainer(recipe.charter, training, int(rng.integers(2**63)), held))
            if recipe.judges(peer):
                self.judges[peer] = ModelJudge(self.task, held.rows)

    def first_state(self) -> State:
        origin = first_table_model(self.recipe.charter, self.test.schema, self.recipe.seed)
        return warmed(origin, self.recipe.start, is_table=True)

    def model_trainer(self, peer: int, state: State) -> ModelTrainer:
        trainer = self.trainers[peer]
        return trainer.scaled(state) if isinstance(trainer, TableTrainer) else trainer

    def pooled_rows(self, state: State) -> Rows:
        return self.train.rows(state)

    def add_trainer(self, trainer: ModelTrainer) -> None:
        self.trainers.append(trainer)

    def test_rows(self, state: State) -> Rows:
        return self.test.rows(state)

    def metrics(self, state: State) -> dict[str, float]:
        if self.recipe.charter.personal:
            return _held_out_metrics(state)
        metrics = evaluate(self.task, model_at(self.task, state), self.test_rows(state))
        if "rmse" in metrics:
            metrics["rmse"] *= float(state.arrays[SPREADS][-1])  # in the target's own unit
        return metrics

    def clipped(self, state: State) -> int:
        return TrainingFacts.of(state).clipped


class DistillingWorkload:
    """A data set that has a name gives up a fifth of its rows as the public inputs, unless the task has its own."""

    def __init__(self, recipe: Recipe, progress: Progress) -> None:
        self.recipe, rng = recipe, np.random.default_rng(recipe.seed)
        self._task, train, self._test = task_and_rows(recipe, progress, rng)
        if self._task.public or not is_named(recipe):
            self._public = Public.of(self._task)
        else:
            kept, given = hold_out(len(train), rng)
            self._public = Public(train.take(given[:_MOST_PUBLIC_ROWS]).batch()[0])
            train = train.take(np.concatenate([kept, given[_MOST_PUBLIC_ROWS:]]))
        tasks = [with_own_model(self._task, name, self._public) for name in recipe.own_models or [None]]
        self.trainers = []
        for peer, rows in enumerate(dealt(recipe, train, rng)):
            (training, held), seed = map(rows.take, held_out(len(rows), True)), int(rng.integers(2**62))
            self.trainers.append(
                DistillingTrainer(tasks[peer % len(tasks)], recipe.charter, training, seed, held, self._public)
            )

    def first_state(self) -> State:
        origin = first_labels(self._task, self.recipe.charter, self._public)
        for trainer in self.trainers[: len(self.recipe.own_models) or 1]:
            replace(trainer, rows=self._test).rehearse(origin)
        return origin

    def metrics(self, state: State) -> dict[str, float]:
        if not TrainingFacts.of(state).steps:
            return {}
        with blaming_task("Training a student on the labels"):
            return evaluate(self._task, self._public.student(self._task, self.recipe.charter, state), self._test)

    def clipped(self, state: State) -> int:
        return TrainingFacts.of(state).clipped


class ColumnWorkload:
    def __init__(self, recipe: Recipe, progress: Progress) -> None:
        self.recipe, column = recipe, recipe.charter.column
        if is_named(recipe) and (name := name_of(recipe)) in datasets.TABLES:
            table = datasets.load_table(name)
            values = table.features[:, _column_place(column, table.columns)]
            rows = rows_of(TensorDataset(torch.tensor(values), torch.tensor(table.targets)))
        elif recipe.data is not None and recipe.task is None and not is_named(recipe):
            values = read_column(Path(recipe.data), column)
            rows = rows_of(TensorDataset(torch.tensor(values), torch.tensor(values)))  # the column is its own label
        else:
            rows = loaded(recipe, progress)[1]
            values = input_column(rows, column)
        shards = dealt(recipe, rows, np.random.default_rng(recipe.seed))
        self.trainers = [ColumnTrainer(values[shard.indices.numpy()]) for shard in shards]

    def first_state(self) -> State:
        return stats.first_state(salt=os.urandom(32))

    def metrics(self, state: State) -> dict[str, float]:
        return {name: array.item() for name, array in state.arrays.items()}

    def clipped(self, state: State) -> int:
        return 0


def _held_out_metrics(state: State) -> dict[str, float]:
    """With personal layers, no whole model is there to try on the test rows."""
    return evaluation.metrics if (evaluation := Evaluation.of(state)) else {}


def _column_place(column: str, names: Sequence[str]) -> int:
    folded, width = [name.casefold() for name in names], len(names)
    if column.casefold() in folded:
        return folded.index(column.casefold())
    if column.isdecimal() and int(column) < width:
        return int(column)
    suggested = difflib.get_close_matches(column.casefold(), folded, 3) or folded[:3]
    by_name = f", or a name such as {', '.join(map(repr, suggested))}"
    raise InputError(f"The data have no column {column!r}. Give a number from 0 to {width - 1}{by_name}.")
