"""A round of DP-SGD (Abadi et al. 2016, Algorithm 1), through Opacus's optimiser."""

import logging
import secrets

import torch
from torch import nn

from veilsum.charter.budget import Budget
from veilsum.charter.settings import Charter
from veilsum.trainers.fitting import seed_everything
from veilsum.trainers.privacy.randomness import gaussian, poisson_sample
from veilsum.trainers.privacy.row_gradients import RowGradients
from veilsum.trainers.rows import Rows
from veilsum.trainers.task import Task

# Importing Opacus configures the root logger, unless that already has a handler.
logging.root.addHandler(_placeholder := logging.NullHandler())
try:
    from opacus.optimizers import DPOptimizer
finally:
    logging.root.removeHandler(_placeholder)


class _SecretNoise(DPOptimizer):  # type: ignore[misc]
    """Opacus's own noise comes from torch's generator, which is neither secret nor cryptographic."""

    def add_noise(self) -> None:
        for parameter in self.params:
            noise = gaussian(parameter.numel()).view_as(parameter) * (self.noise_multiplier * self.max_grad_norm)
            parameter.grad = (parameter.summed_grad.cpu().double() + noise).to(parameter)


def fit_privately(task: Task, charter: Charter, model: nn.Module, rows: Rows, budget: Budget) -> str | None:
    """Returns why some rows counted for nothing, if any did. That is for the peer's own operator only."""
    # Dropout's masks go by a row's place in the batch. If they were known, one more row would move every gradient.
    seed_everything(seed := secrets.randbits(63))
    torch.manual_seed(seed)
    gradients = RowGradients(task, model.train())
    parameters = gradients.parameters
    optimizer = _SecretNoise(
        task.call("optimizer", parameters=list(parameters), model=model, lr=charter.lr)
        if "optimizer" in task.hooks
        else torch.optim.SGD(parameters, charter.lr),
        noise_multiplier=budget.noise,
        max_grad_norm=charter.dp_clip,
        expected_batch_size=min(charter.batch_size, budget.rows),
    )

    def take_in(chunk: list[torch.Tensor], *, last: bool) -> None:
        for parameter, each_row in zip(parameters, chunk, strict=True):
            # Two parameters can have one tensor as their gradient, and Opacus marks each tensor that it has used.
            parameter.grad_sample = each_row.detach()  # type: ignore[attr-defined]
        optimizer.signal_skip_step(not last)
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)

    for _ in range(budget.round_steps):
        for chunk in gradients.of(rows.take(poisson_sample(len(rows), budget.rate))):
            take_in(chunk, last=False)
        # A chunk of no rows closes the batch, so an empty batch is a step like any other.
        take_in([parameter.new_zeros((0, *parameter.shape)) for parameter in parameters], last=True)
    return gradients.trouble
