"""A user's task file, and the built-in models."""

import inspect
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from veilsum.charter.reading import task_source
from veilsum.errors import InputError, VeilsumError
from veilsum.trainers.devices import CPU, best_device

# A hook asks for what it needs by naming its parameters.
HOOK_ARGUMENTS = {
    "optimizer": ("parameters", "model", "lr"),
    "train": ("model", "loader", "optimizer", "loss", "lr", "epochs"),
    "evaluate": ("model", "loader", "loss"),
}


@dataclass(frozen=True)
class Task:
    model: Callable[[], nn.Module]
    data: Callable[[str | None], Any] | None = None
    loss: Callable[[Any, Any], torch.Tensor] | None = None
    hooks: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    device: torch.device = CPU  # the built-in models are too small to gain from a GPU

    def wants(self, hook: str, argument: str) -> bool:
        return argument in inspect.signature(self.hooks[hook]).parameters

    def call(self, hook: str, **offered: object) -> Any:
        return self.hooks[hook](**{name: value for name, value in offered.items() if self.wants(hook, name)})


class Mlp(nn.Sequential):
    """Its `state_dict` is that of a plain Sequential of the same layers."""

    def forward(self, input: torch.Tensor) -> Any:
        return super().forward(input.flatten(1))  # type: ignore[no-untyped-call]


def built_in_model(name: str, features: int, outputs: int) -> nn.Module:
    if name == "linear":
        return Mlp(nn.Linear(features, outputs))
    width = int(name.removeprefix("mlp:"))
    return Mlp(nn.Linear(features, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs))


def load_task(path: Path, pinned_hash: str) -> Task:
    """Run the peer's own copy of the task, if it is the one that the charter pins."""
    source, found_hash = task_source(path)
    if found_hash != pinned_hash:
        raise InputError(
            f"{path} has SHA-256 {found_hash}, but the charter pins {pinned_hash}. Use the task file that it pins."
        )
    module = types.ModuleType(f"veilsum_task_{found_hash[:12]}")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # for modules beside it
    with blaming_task(f"Running {path}"):
        exec(compile(source, module.__file__, "exec"), vars(module))

    def own(name: str) -> Any:
        return value if callable(value := getattr(module, name, None)) else None

    if own("model") is None or isinstance(own("model"), nn.Module):
        raise InputError(f"{path} has no function model(). Add one that returns a new torch.nn.Module.")
    hooks = {name: own(name) for name in HOOK_ARGUMENTS if own(name)}
    for name, hook in hooks.items():
        for parameter in inspect.signature(hook).parameters.values():
            if parameter.name not in HOOK_ARGUMENTS[name] and parameter.default is parameter.empty:
                raise InputError(
                    f"{name}() in {path} asks for {parameter.name!r}. "
                    f"Name its parameters from these: {', '.join(HOOK_ARGUMENTS[name])}."
                )
    return Task(own("model"), own("data"), own("loss"), hooks, best_device())


def describe_failure(error: Exception) -> str:
    """One line for an error in the user's code, with its last place in the task file."""
    frames = [
        f" (line {line} of {Path(frame.f_code.co_filename).name})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("veilsum_task_")
    ]
    return f"{type(error).__name__}: {' '.join(str(error).split())}{frames[-1] if frames else ''}"


@contextmanager
def blaming_task(doing: str) -> Iterator[None]:
    try:
        yield
    except VeilsumError:
        raise
    except Exception as error:
        raise InputError(f"{doing} failed with {describe_failure(error)}. Fix the task or its data.") from error
