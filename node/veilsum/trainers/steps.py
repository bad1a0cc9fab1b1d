"""Local steps that differ from plain SGD's. Each works on the gradients that `backward` leaves in the parameters."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Backward: TypeAlias = Callable[[nn.Module, Any], None]  # adds a batch's gradient to that model's
_INNER_STEPS = 5  # of pFedMe, on each batch


def trained_in(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def shaped_like(parameters: Sequence[Tensor], flat: NDArray[Any]) -> list[Tensor]:
    pieces = torch.split(torch.tensor(flat), [parameter.numel() for parameter in parameters])
    return [piece.view(parameter.shape).to(parameter) for piece, parameter in zip(pieces, parameters, strict=True)]


@torch.no_grad()
def add_to_gradients(parameters: Sequence[Tensor], terms: Iterable[Tensor], factor: float) -> None:
    for parameter, term in zip(parameters, terms, strict=True):
        if parameter.grad is None or parameter.grad.is_sparse:
            parameter.grad = factor * term if parameter.grad is None else factor * term + parameter.grad
        else:
            parameter.grad.add_(term, alpha=factor)


def sharpness_aware(backward: Backward, radius: float) -> Backward:
    """The gradient from the worst point within the radius (Foret et al. 2021)."""

    def both(model: nn.Module, batch: Any) -> None:
        parameters = trained_in(model)
        with _leaving_no_trace(model):
            backward(model, batch)
        slopes, before = _taken_gradients(parameters), [parameter.detach().clone() for parameter in parameters]
        length = torch.stack([slope.float().norm() for slope in slopes]).norm().clamp(min=1e-12)
        assign(parameters, (old + slope * (radius / length) for old, slope in zip(before, slopes, strict=True)))
        backward(model, batch)
        assign(parameters, before)

    return both


def variance_reduced(backward: Backward, start: nn.Module) -> Backward:
    """Less the same batch's gradient at the model that the round began with."""
    anchor = copy.deepcopy(start)

    def difference(model: nn.Module, batch: Any) -> None:
        with _leaving_no_trace(anchor):
            backward(anchor, batch)
        backward(model, batch)
        add_to_gradients(trained_in(model), _taken_gradients(trained_in(anchor)), -1)

    return difference


def moreau_steps(
    step: Callable[[Any], None], batches: Iterable[Any], own: Sequence[Tensor], shared: Sequence[Tensor], pull: float
) -> None:
    """pFedMe (Dinh et al. 2020). `step` draws the personal weights toward the shared ones, which then follow them."""
    for batch in batches:
        for _ in range(_INNER_STEPS):
            step(batch)
        assign(shared, (theirs.lerp(ours.detach(), pull) for theirs, ours in zip(shared, own, strict=True)))
    assign(own, shared)


@torch.no_grad()
def assign(tensors: Iterable[Tensor], values: Iterable[Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)


def _taken_gradients(parameters: Sequence[Tensor]) -> list[Tensor]:
    slopes = [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in parameters]
    for parameter in parameters:
        parameter.grad = None
    return slopes


@contextmanager
def _leaving_no_trace(model: nn.Module) -> Iterator[None]:
    """So that a batch counts once in BatchNorm's statistics, and its next pass drops out the same units."""
    buffers, device = [buffer.clone() for buffer in model.buffers()], trained_in(model)[0].device
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield
    assign(model.buffers(), buffers)
