"""Gradient inversion: rows whose gradient points the way of an update, after Geiping et al. (2020)."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from veilsum.simulation.probes.bench import Subject, likeness, optimise
from veilsum.simulation.probes.sight import Direction

_MOST_GUESSES, _GUESSES_A_ROW = 32, 2
_STEPS, _RATE = 400, 0.1


class Recovery(NamedTuple):
    guesses: Tensor
    found: float  # the share of the rows that were recognised, of as many as there were guesses for
    baseline: float  # the same for as many rows that no peer has


def invert(subject: Subject, direction: Direction, truths: Tensor, unseen: Tensor) -> Recovery:
    """The attacker knows the range and mean of `unseen`, and how many rows there are. It guesses the labels too."""
    count, usual, generator = (
        min(_GUESSES_A_ROW * len(truths), _MOST_GUESSES),
        unseen.mean(0),
        torch.Generator().manual_seed(0),
    )
    low, high, width = unseen.min(), unseen.max(), unseen.std()
    weights = {name: value for name, value in subject.model.named_parameters() if name in direction}
    offsets = 0.1 * torch.randn(count, *usual.shape, generator=generator)
    labels = 0.1 * torch.randn(count, subject.logits(unseen[:1]).shape[1], generator=generator)

    def inputs() -> Tensor:
        free = usual + width * offsets
        return free + (free.clamp(low, high) - free).detach()  # clamped, but with a slope that can bring it back

    def cost() -> Tensor:
        loss = functional.cross_entropy(subject.logits(inputs()), labels.softmax(1))
        slopes = torch.autograd.grad(loss, list(weights.values()), create_graph=True, materialize_grads=True)
        along = torch.stack([(slope * direction[name]).sum() for name, slope in zip(weights, slopes, strict=True)])
        return along.sum() / torch.stack([slope.square().sum() for slope in slopes]).sum().add(1e-20).sqrt()

    optimise([offsets, labels], cost, _STEPS, _RATE)
    # A row is recognised if some guess is more like it than like any other row, seen or unseen.
    guesses, fair = inputs().detach(), min(len(truths), len(unseen))
    nearest = set(likeness(guesses, torch.cat([truths, unseen]), usual).argmax(1).tolist())
    own, strangers = (len(nearest.intersection(range(first, first + fair))) for first in (0, len(truths)))
    return Recovery(guesses, own / min(fair, count), strangers / min(fair, count))
