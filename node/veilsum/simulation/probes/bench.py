"""What the attacks on rows share: a model that can be moved about, and ways to score a guess."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from veilsum.simulation.probes.sight import Direction
from veilsum.trainers.fitting import default_loss, output_of
from veilsum.trainers.model import model_at
from veilsum.trainers.rows import Rows
from veilsum.trainers.task import Task
from veilsum_aggregator.model.state import State

_NUDGE = 0.02  # short enough for a loss to change in proportion, and long enough for float32


class Sample(NamedTuple):
    inputs: Tensor
    targets: Tensor

    @classmethod
    def of(cls, rows: Rows, most: int, rng: np.random.Generator) -> "Sample":
        inputs, targets = rows.take(torch.from_numpy(rng.permutation(len(rows))[:most])).batch()
        return cls(inputs.float(), targets)

    @classmethod
    def joined(cls, samples: "list[Sample]") -> "Sample":
        return cls(*map(torch.cat, zip(*samples, strict=True)))

    @property
    def has_classes(self) -> bool:
        return not self.targets.is_floating_point() and self.targets.numel() == len(self.targets)

    @property
    def classes(self) -> Tensor:
        """All alike, for rows that have none."""
        return self.targets.flatten().long() if self.has_classes else torch.zeros(len(self.targets), dtype=torch.int64)


class Subject:
    """A state's model, on the CPU and in float32."""

    def __init__(self, task: Task, state: State) -> None:
        self.model, self._loss = model_at(task, state).float().eval(), task.loss

    def logits(self, inputs: Tensor) -> Tensor:
        return _for_each_class(output_of(self.model, inputs, torch.float32))

    @torch.no_grad()
    def losses(self, sample: Sample, direction: Direction | None = None) -> Tensor:
        """Of each row, perhaps after a nudge."""
        weights = dict(self.model.named_parameters())
        moved = {name: weights[name] + _NUDGE * change for name, change in (direction or {}).items() if name in weights}
        output = functional_call(self.model, moved, (sample.inputs,))
        output = getattr(output, "logits", output)
        if self._loss is None and sample.has_classes:
            return functional.cross_entropy(_for_each_class(output), sample.classes, reduction="none")
        if self._loss is None and sample.targets.is_floating_point():
            return torch.mean((output.reshape(len(output), -1) - sample.targets.reshape(len(output), -1)) ** 2, 1)
        loss = self._loss or default_loss
        return torch.stack(
            [loss(*row).reshape(()) for row in zip(output[:, None], sample.targets[:, None], strict=True)]
        )


def optimise(unknowns: list[Tensor], cost: Callable[[], Tensor], steps: int, lr: float) -> None:
    optimizer = torch.optim.Adam([unknown.requires_grad_() for unknown in unknowns], lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        for unknown, slope in zip(unknowns, torch.autograd.grad(cost(), unknowns, materialize_grads=True), strict=True):
            unknown.grad = slope.nan_to_num()
        optimizer.step()
        schedule.step()


def likeness(guesses: Tensor, truths: Tensor, usual: Tensor) -> Tensor:
    """For each pair, the cosine of how they differ from the usual input. Knowing only that input scores 0."""
    ours, theirs = (functional.normalize((inputs.detach() - usual).flatten(1)) for inputs in (guesses, truths))
    return ours @ theirs.T


def concordance(higher: Tensor, lower: Tensor, comparable: Tensor | None = None) -> float:
    """The share of pairs in which the first really is higher, with half for a tie: the area under the ROC curve."""
    wins = ((higher[:, None] - lower[None, :]).nan_to_num().sign() + 1) / 2
    counted = wins.flatten() if comparable is None else wins[comparable]
    return float(counted.mean()) if len(counted) else 0.5


def _for_each_class(output: Tensor) -> Tensor:
    output = output.reshape(len(output), -1)
    return functional.pad(output, (1, 0)) if output.shape[1] == 1 else output
