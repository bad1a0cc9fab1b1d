"""The built-in models, and plain SGD for them."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import nn

from veilsum.trainers.task import Task

Slope: TypeAlias = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # of the loss, by the output, given the targets


class Mlp(nn.Sequential):
    """Linear layers with a ReLU between each two. Its `state_dict` is that of a plain Sequential of the same."""

    def forward(self, input: torch.Tensor) -> Any:
        return super().forward(input.flatten(1))  # type: ignore[no-untyped-call]

    def descent(self, slope: Slope, lr: float) -> Callable[[torch.Tensor, torch.Tensor], None]:
        """One step on a batch. Each weight's gradient is added to it as it is formed, and is never held."""
        layers = [(layer.weight.detach(), layer.bias.detach()) for layer in self if isinstance(layer, nn.Linear)]

        def step(inputs: torch.Tensor, targets: torch.Tensor) -> None:
            seen = [inputs.flatten(1).to(layers[0][0].dtype)]
            for weight, bias in layers[:-1]:
                seen.append(nn.functional.linear(seen[-1], weight, bias).relu_())
            uphill = slope(nn.functional.linear(seen[-1], *layers[-1]), targets)
            for weight, bias in reversed(layers):
                above, below = uphill, seen.pop()
                if seen:
                    uphill = torch.ops.aten.threshold_backward.default(above @ weight, below, 0)
                weight.addmm_(above.T, below, alpha=-lr)
                bias.add_(above.sum(0), alpha=-lr)

        return step


class _Unset(nn.Linear):
    def reset_parameters(self) -> None:
        """Drawing them would take a tenth as long as training on a few hundred rows."""


def built_in_task(name: str, features: int, outputs: int) -> Task:
    build = partial(built_in_model, name, features, outputs)
    return Task(build, unset_model=partial(build, _Unset))


def built_in_model(name: str, features: int, outputs: int, layer: type[nn.Linear] = nn.Linear) -> nn.Module:
    if name == "linear":
        return Mlp(layer(features, outputs))
    width = int(name.removeprefix("mlp:"))
    return Mlp(layer(features, width), nn.ReLU(), layer(width, width), nn.ReLU(), layer(width, outputs))
