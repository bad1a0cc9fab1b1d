"""A user's task file."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from veilsum.charter.task_file import run_task_file
from veilsum.errors import InputError
from veilsum.trainers.devices import CPU, best_device

# A hook asks for what it needs by naming its parameters.
HOOK_ARGUMENTS = {
    "optimizer": ("parameters", "model", "lr"),
    "train": ("model", "loader", "optimizer", "loss", "lr", "epochs", "round", "memory", "shared"),
    "evaluate": ("model", "loader", "loss"),
}


@dataclass(frozen=True)
class Task:
    model: Callable[[], nn.Module]
    data: Callable[[str | None], Any] | None = None
    loss: Callable[[Any, Any], torch.Tensor] | None = None
    hooks: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    device: torch.device = CPU  # the built-in models are too small to gain from a GPU
    unset_model: Callable[[], nn.Module] | None = None  # a quicker one, for a state to be loaded into
    public: Callable[[], Any] | None = None

    def wants(self, hook: str, argument: str) -> bool:
        return argument in inspect.signature(self.hooks[hook]).parameters

    def call(self, hook: str, **offered: object) -> Any:
        return self.hooks[hook](**{name: value for name, value in offered.items() if self.wants(hook, name)})


def load_task(path: Path, pinned_hash: str) -> Task:
    module = run_task_file(path, pinned_hash)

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
    return Task(own("model"), own("data"), own("loss"), hooks, best_device(), public=own("public"))
