"""A real member's side of a job: it holds its own data, and nobody else's."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.trainers.column import ColumnTrainer
from veilsum.trainers.loading import input_column, task_rows
from veilsum.trainers.model import ModelTrainer, first_model
from veilsum.trainers.task import Task, load_task
from veilsum_aggregator.jobs import stats
from veilsum_aggregator.model.interfaces import Trainer
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import State


class _Checkable(Trainer, Protocol):
    def rehearse(self, origin: State) -> None: ...

    def train_once(self, origin: State) -> None: ...


@dataclass(frozen=True)
class OwnTrainer:
    _trainer: _Checkable
    rows: int

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        return self._trainer.contribute(state, plan, memory)

    def rehearse(self, origin: State) -> None:
        """Try the job on a few rows against the federation's first state. Raises InputError."""
        self._trainer.rehearse(origin)

    def train_once(self, origin: State) -> None:
        """The local work of one whole round. Raises InputError."""
        self._trainer.train_once(origin)


def founding_state(charter: Charter, data: str | None, task: Path | None) -> State:
    """It shows nothing of the founder's rows but column names, kinds and the target's classes."""
    if charter.job == "stats":
        return stats.first_state(salt=os.urandom(32))
    loaded = _pinned_task(charter, task)
    return first_model(loaded, charter, None if data is None else task_rows(loaded, data)[0], secrets.randbits(63))


def own_trainer(charter: Charter, data: str, task: Path | None) -> OwnTrainer:
    loaded = _pinned_task(charter, task)
    rows = task_rows(loaded, data)[0]
    if charter.job == "stats":
        return OwnTrainer(ColumnTrainer(input_column(rows, charter.column)), len(rows))
    return OwnTrainer(ModelTrainer(loaded, charter, rows, secrets.randbits(63)), len(rows))


def _pinned_task(charter: Charter, task: Path | None) -> Task:
    if not charter.task:
        raise InputError("The charter pins no task file. Found the federation with --task FILE.py.")
    if task is None:
        raise InputError("The charter pins a task file. Give that file with --task.")
    return load_task(task, charter.task)
