"""Where a simulation's rows come from, and how they are shared out."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import TensorDataset

from veilsum.charter.task_file import blaming_task
from veilsum.errors import InputError
from veilsum.simulation import datasets
from veilsum.simulation.recipe import Recipe
from veilsum.trainers.fitting import seed_everything
from veilsum.trainers.loading import rows_of, task_rows
from veilsum.trainers.mlp import built_in_task
from veilsum.trainers.rows import Rows
from veilsum.trainers.task import Task, load_task

Progress = Callable[[str], None]
_HELD_OUT = 0.2


def task_and_rows(recipe: Recipe, progress: Progress, rng: np.random.Generator) -> tuple[Task, Rows, Rows]:
    task, train, test = loaded(recipe, progress)
    if test is None:
        train, test = map(train.take, hold_out(len(train), rng))
    require_three(len(train))
    return task or _built_in_task(recipe.charter.model, train), train, test


def name_of(recipe: Recipe) -> str:
    return (recipe.data or "digits").strip().lower().replace("_", "-")


def is_named(recipe: Recipe) -> bool:
    """--data is a path, unless it is a data set's name and neither a table nor a task's data have that name."""
    if recipe.data is None:
        return recipe.task is None
    path = Path(recipe.data)
    return name_of(recipe) in datasets.NAMES and not (path.exists() if recipe.task else path.is_file())


def loaded(recipe: Recipe, progress: Progress) -> tuple[Task | None, Rows, Rows | None]:
    """The task if there is one, the training rows, and the test rows if the data have their own."""
    seed_everything(recipe.seed)  # a spawned worker must load the same data
    task = load_task(recipe.task, recipe.charter.task) if recipe.task else None
    if is_named(recipe):
        return task, *named_rows(name_of(recipe), progress)
    if task is None:
        raise InputError(
            f"{recipe.data!r} is not the name of a data set. For a CSV or Parquet file, add --set target=COLUMN; "
            f"for other data, --task FILE.py. Use one of {', '.join(datasets.NAMES)} to try Veilsum out."
        )
    return task, *task_rows(task, recipe.data)


def named_rows(name: str, progress: Progress) -> tuple[Rows, Rows | None]:
    if name in datasets.IMAGES:
        parts = (datasets.load_images(name, part, progress) for part in ("train", "t10k"))
        train, test = (
            rows_of(TensorDataset(torch.tensor(x).float().div_(255), torch.tensor(y).long())) for x, y in parts
        )
        return train, test
    table = datasets.load_table(name)
    targets = _standardised(table.targets) if table.targets.dtype.kind == "f" else torch.tensor(table.targets).long()
    return rows_of(TensorDataset(_standardised(table.features), targets)), None


def _standardised(values: Any) -> torch.Tensor:
    spread = values.std(axis=0)
    return torch.tensor((values - values.mean(axis=0)) / np.where(spread == 0, 1, spread)).float()


def hold_out(count: int, rng: np.random.Generator) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The places of the training rows and the test rows."""
    order, held_out = rng.permutation(count), max(round(count * _HELD_OUT), 1)
    return order[held_out:], order[:held_out]


def require_three(rows: int) -> None:
    if rows < 3:
        raise InputError(f"The data leave {rows} rows to train on, and a sum needs 3 peers. Bring more.")


def dealt(recipe: Recipe, rows: Rows, rng: np.random.Generator) -> list[Rows]:
    def targets() -> Any:
        with blaming_task("Reading the labels"):
            found = rows.targets()
            return (found.double() if found.is_floating_point() else found).numpy()

    return [rows.take(places) for places in recipe.deal(len(rows), targets, rng)]


def _built_in_task(model: str, rows: Rows) -> Task:
    targets = rows.targets()
    outputs = 1 if targets.is_floating_point() else int(targets.max()) + 1
    return built_in_task(model, rows.source[0][0].numel(), outputs)
