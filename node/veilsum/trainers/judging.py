"""A validator's held-out rows, and how a model does on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from veilsum.charter.task_file import describe_failure
from veilsum.errors import InputError
from veilsum.trainers.devices import move
from veilsum.trainers.fitting import default_loss, output_of
from veilsum.trainers.model import model_at
from veilsum.trainers.rows import Loader, Rows, pair_of
from veilsum.trainers.task import Task
from veilsum_aggregator.encoding.scorecard import MOST_ROWS
from veilsum_aggregator.model.interfaces import Assessment, CannotJudgeError
from veilsum_aggregator.model.state import State

_ONE_ROW_IN = 5
_BATCH_ROWS = 256


def held_out(count: int, holds_out: bool) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The places of a peer's training rows and of its held-out ones, which a restart does not change."""
    order = np.random.RandomState(0).permutation(count)  # NumPy has frozen this generator's stream
    held = min(count // _ONE_ROW_IN, MOST_ROWS) if holds_out else 0
    return np.sort(order[held:]), np.sort(order[:held])


@dataclass(frozen=True)
class ModelJudge:
    task: Task
    rows: Callable[[State], Rows]  # a table's depend on the scaling in the state

    @classmethod
    def of(cls, task: Task, rows: Rows) -> "ModelJudge":
        return cls(task, lambda state: rows)

    def assess(self, state: State) -> Assessment:
        if not len(rows := self.rows(state)):
            raise CannotJudgeError(f"it has under {_ONE_ROW_IN} rows, and so holds none out")
        try:
            return _assess(self.task, state, rows)
        except Exception as error:
            raise CannotJudgeError(f"trying a model on held-out rows failed with {describe_failure(error)}") from error

    def rehearse(self, origin: State) -> None:
        try:
            if len(self.rows(origin)):
                self.assess(origin)
        except CannotJudgeError as reason:
            raise InputError(
                f"A validator could give no opinion: {reason}. Give the task a loss(output, target) that fits."
            ) from reason


@torch.no_grad()
def _assess(task: Task, state: State, rows: Rows) -> Assessment:
    model = model_at(task, state).eval()
    dtype = next(parameter.dtype for parameter in model.parameters() if parameter.requires_grad)
    total, errors = 0.0, []
    for inputs, targets in map(pair_of, loader := Loader(rows, _BATCH_ROWS, move(model, task.device))):
        output = output_of(model, inputs, dtype)
        weight = len(targets) / len(rows) if isinstance(targets, torch.Tensor) else 1 / len(loader)
        total += weight * float((task.loss or default_loss)(output, targets))
        errors.append(_errors(output, targets))
    counted = [batch for batch in errors if batch is not None]
    by_class = tuple(torch.stack(counted).sum(0).tolist()) if len(counted) == len(errors) else None
    return Assessment(len(rows), total if math.isfinite(total) else math.inf, by_class)


def _errors(output: object, targets: object) -> torch.Tensor | None:
    """None unless each row has one class."""
    if not (isinstance(output, torch.Tensor) and isinstance(targets, torch.Tensor)) or targets.is_floating_point():
        return None
    if output.dim() > 2 or targets.numel() != len(output):
        return None
    output, truth = output.reshape(len(output), -1).cpu(), targets.flatten().long().cpu()
    guess, classes = (output[:, 0] > 0).long() if output.shape[1] == 1 else output.argmax(1), max(output.shape[1], 2)
    if truth.min() < 0 or truth.max() >= classes:
        return None
    return torch.cat([torch.bincount(labels[guess != truth], minlength=classes) for labels in (truth, guess)])
