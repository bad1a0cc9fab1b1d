"""What turns the mean change of the weights into their step. Its memory is in arrays of the state.

No name in a state_dict begins with a dot, so these cannot clash with a model's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.model.state import Arrays, State

Floats: TypeAlias = NDArray[np.float64]
MOMENTUM, MAGNITUDE, _DECAYS, _VELOCITY = ".adam.momentum", ".adam.magnitude", ".adam.decays", ".velocity"
_OWN, _OWN_STEPS = ".server.", ".server_steps"
_BETA_1, _BETA_2, _TAU = 0.9, 0.99, 1e-3
_LARGEST = float(np.finfo(np.float32).max)


class Server(Protocol):
    def step(self, change: Floats, arrays: Arrays) -> tuple[Floats, Arrays]:
        """How far the weights move, flat, and the arrays to put into the next state."""


@dataclass(frozen=True)
class ServerMomentum:
    """Hsu et al., "Measuring the Effects of Non-Identical Data Distribution" (2019)."""

    lr: float
    momentum: float

    def step(self, change: Floats, arrays: Arrays) -> tuple[Floats, Arrays]:
        velocity = self.momentum * np.asarray(arrays.get(_VELOCITY, 0.0), np.float64) + change
        return self.lr * velocity, {_VELOCITY: narrowed(velocity)} if self.momentum else {}


@dataclass(frozen=True)
class ServerAdam:
    """Reddi et al., "Adaptive Federated Optimization" (2021), Algorithm 2. `debiased` is as Flower has it."""

    lr: float
    debiased: bool = False

    def step(self, change: Floats, arrays: Arrays) -> tuple[Floats, Arrays]:
        magnitude = np.asarray(arrays.get(MAGNITUDE, 0.0 if self.debiased else _TAU), np.float64)
        square = _BETA_2 * (magnitude * magnitude) + (1 - _BETA_2) * (change * change)
        if not self.debiased:
            return _adapted(self.lr, change, square, arrays)
        betas = np.array([_BETA_1, _BETA_2])
        decays = arrays.get(_DECAYS, betas) * betas  # a power is not rounded alike everywhere
        move, moments = _adapted(self.lr * math.sqrt(1 - decays[1]) / (1 - decays[0]), change, square, arrays)
        return move, {**moments, _DECAYS: decays}


@dataclass(frozen=True)
class ServerYogi:
    """As Adam, but the second moment moves by no more than the change's square."""

    lr: float

    def step(self, change: Floats, arrays: Arrays) -> tuple[Floats, Arrays]:
        magnitude, new = np.asarray(arrays.get(MAGNITUDE, 0.0), np.float64), change * change
        old = magnitude * magnitude
        return _adapted(self.lr, change, old - (1 - _BETA_2) * new * np.sign(old - new), arrays)


class ServerError(Exception):
    """The message says what the task's server() did wrong."""


@dataclass(frozen=True)
class OwnServer:
    """`algorithm = "task"`. Once a sum is open the round must finish, so a failure leaves the weights as they are."""

    hook: Callable[..., Any]  # it raises ServerError, whatever went wrong

    def step(self, change: Floats, arrays: Arrays) -> tuple[Floats, Arrays]:
        try:
            return self.consult(change, arrays)
        except ServerError:
            return np.zeros(len(change)), {}

    def consult(self, change: Floats, arrays: Arrays) -> tuple[Floats, Arrays]:
        memory, steps = own_memory(State(arrays)), arrays.get(_OWN_STEPS, np.zeros(1, np.int64)) + 1
        move = self.hook(change=change.copy(), memory=memory, round=int(steps[0]))
        try:
            move, kept = np.asarray(move, np.float64), {_OWN + k: np.array(v, np.float64) for k, v in memory.items()}
        except (TypeError, ValueError) as error:
            raise ServerError("server() returned, or left in its memory, something other than named numbers") from error
        if move.shape != change.shape:
            raise ServerError("server() did not return a number for each of the change's")
        if not all(np.isfinite(array).all() for array in (move, *kept.values())):
            raise ServerError("server() returned NaN or infinity, or left it in its memory")
        return move, {**kept, _OWN_STEPS: steps}


def own_memory(state: State) -> dict[str, NDArray[Any]]:
    return {name: array.copy() for name, array in state.under(_OWN).items()}


def narrowed(values: NDArray[np.floating]) -> NDArray[np.float32]:
    return np.asarray(np.clip(values, -_LARGEST, _LARGEST), np.float32)


def _adapted(lr: float, change: Floats, square: Floats, arrays: Arrays) -> tuple[Floats, Arrays]:
    momentum = _BETA_1 * np.asarray(arrays.get(MOMENTUM, 0.0), np.float64) + (1 - _BETA_1) * change
    magnitude = np.sqrt(square)  # kept as a root, since a square soon outgrows float32
    return lr * momentum / (magnitude + _TAU), {MOMENTUM: narrowed(momentum), MAGNITUDE: narrowed(magnitude)}
