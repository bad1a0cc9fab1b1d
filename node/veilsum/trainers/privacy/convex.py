"""`dp.method = "output"` and `"objective"`: a peer solves a logistic regression once, and perturbs that.

After Chaudhuri, Monteleoni and Sarwate (2011), with Gaussian noise; the objective's analysis is that of Redberg,
Koskela and Wang (2023), Theorem 3.2. The loss is a sum over rows, so no bound depends on their true number.
"""

import math
import operator
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from veilsum.charter.budget import Budget
from veilsum.errors import InputError
from veilsum.trainers.privacy.randomness import gaussian
from veilsum.trainers.privacy.training import Fitting, PrivateTraining, Release, Turn
from veilsum.trainers.rows import Rows, pair_of
from veilsum_aggregator.model.state import State

_SOLUTION = "solution"  # an array of the memory: the weights, with the biases as a last column
# For one row of length 1, the longest gradient of the cross-entropy and its greatest curvature.
_SLOPE, _CURVATURE = math.sqrt(2), 0.5
_RESIDUE = 1e-6  # the longest gradient at which solving stops
_RESIDUE_NOISE = 10  # times the objective's own, on a perturbed objective's solution, since that is not exact


class Convex(PrivateTraining):
    def trial(self, rows: Rows, plainly: Fitting) -> Fitting:
        return lambda model: _load(self._solution(rows, _layer_of(model), self._opened(rows)), model)

    def _costs(self, turn: Turn, memory: State) -> bool:
        return _SOLUTION not in memory.arrays

    def _rehearse(self, model: nn.Module, rows: Rows | None, plainly: Fitting) -> None:
        method, layers = self.charter.dp_method, _layers(model)
        if self.task.loss or self.task.hooks.keys() - {"evaluate"}:
            raise InputError(f"dp.method={method} brings a loss and solver. Remove the task's, or use dp.method=sgd.")
        if not (len(layers) == 1 and isinstance(layer := layers[0], nn.Linear) and layer.out_features > 1):
            raise InputError(
                f"dp.method={method} needs a convex model: one linear layer with an output for each class. "
                "Use model=linear on data with classes, or dp.method=sgd."
            )
        if not all(part is not None and part.requires_grad for part in (layer.weight, layer.bias)):
            raise InputError(f"dp.method={method} trains a layer's weight and bias. Give it both, and freeze neither.")
        if method == "objective" and layer.out_features > 2:
            raise InputError(f"dp.method=objective is proven for two classes, not {layer.out_features}. Use output.")
        if rows is not None and len(_examples(rows, layer)[0]) < len(rows):
            raise InputError(
                f"dp.method={method} needs rows of {layer.in_features} finite numbers and one class, as a whole number "
                f"under {layer.out_features}. Fix the data, or use dp.method=sgd."
            )

    def _release(self, rows: Rows, turn: Turn, budget: Budget, memory: State) -> Release:
        """The solution is private, so any number of updates toward it cost nothing more."""
        arrays = dict(memory.arrays)
        change = turn.change_by(partial(self._fit, rows, budget, arrays))
        if change is None:
            return Release(turn.no_change(), 0, memory)
        return Release(change, budget.rows, State(arrays, memory.facts))

    def _fit(self, rows: Rows, budget: Budget, arrays: dict[str, np.ndarray], model: nn.Module) -> None:
        if _SOLUTION not in arrays:
            arrays[_SOLUTION] = self._solution(rows, _layer_of(model), budget).numpy()
        _load(torch.tensor(arrays[_SOLUTION]), model)

    def _solution(self, rows: Rows, layer: nn.Linear, budget: Budget) -> torch.Tensor:
        inputs, wanted = _examples(rows, layer)
        ridge, tilt = self.charter.dp_ridge * budget.rows, wanted.new_zeros(wanted.shape[1], inputs.shape[1])

        def noise(spread: float) -> torch.Tensor:
            return gaussian(tilt.numel()).view_as(tilt) * spread

        if self.charter.dp_method == "output":
            return _solved(inputs, wanted, ridge, tilt) + noise(budget.noise * (_SLOPE + 2 * _RESIDUE) / ridge)
        ridge = max(ridge, _CURVATURE / -math.expm1(-budget.curvature_epsilon(self.charter)))
        each = budget.noise * math.sqrt(1 + _RESIDUE_NOISE**-2)  # the two noises together cost what the budget's does
        return _solved(inputs, wanted, ridge, noise(each * _SLOPE)) + noise(
            _RESIDUE_NOISE * each * 2 * _RESIDUE / ridge
        )


def _examples(rows: Rows, layer: nn.Linear) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row is scaled to length 1, which changes no prediction."""
    inputs = torch.ones(len(rows), layer.in_features + 1, dtype=torch.float64)
    classes = torch.full((len(rows),), -1)
    for place, index in enumerate(rows.indices.tolist()):
        with suppress(Exception):  # a row of no use counts for nothing: to give up would show that it is there
            features, target = pair_of(rows.source[index])
            inputs[place, :-1] = torch.as_tensor(features).reshape(layer.in_features)
            classes[place] = operator.index(target)
    lengths = inputs.norm(dim=1, keepdim=True)
    usable = lengths[:, 0].isfinite() & (classes >= 0) & (classes < layer.out_features)
    return inputs.div_(lengths)[usable], functional.one_hot(classes[usable], layer.out_features).double()


def _solved(inputs: torch.Tensor, wanted: torch.Tensor, ridge: float, tilt: torch.Tensor) -> torch.Tensor:
    """By Nesterov's method, which needs no values of the loss: those run out of digits long before its gradient."""
    steepest = ridge + _CURVATURE * len(inputs)
    momentum = (math.sqrt(steepest) - math.sqrt(ridge)) / (math.sqrt(steepest) + math.sqrt(ridge))
    ahead = behind = -tilt / ridge
    while (slope := ((inputs @ ahead.T).softmax(1) - wanted).T @ inputs + ridge * ahead + tilt).norm() > _RESIDUE:
        stepped = ahead - slope / steepest
        ahead, behind = stepped + momentum * (stepped - behind), stepped
    return ahead


def _layers(model: nn.Module) -> list[nn.Module]:
    return [layer for layer in model.modules() if not isinstance(layer, nn.Sequential | nn.Flatten)]


def _layer_of(model: nn.Module) -> nn.Linear:
    (layer,) = _layers(model)
    assert isinstance(layer, nn.Linear)
    return layer


@torch.no_grad()
def _load(solution: torch.Tensor, model: nn.Module) -> None:
    layer = _layer_of(model)
    layer.weight.copy_(solution[:, :-1])
    layer.bias.copy_(solution[:, -1])
