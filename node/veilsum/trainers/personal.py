"""Layers that stay with each peer, and the model that it ends with."""

from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np
import safetensors.torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from veilsum.errors import InputError
from veilsum.trainers.gain import Gain, Personal
from veilsum.trainers.tensors import as_array
from veilsum_aggregator.jobs.training import WEIGHTS, TrainingFacts
from veilsum_aggregator.model.state import Arrays, State

OWN = "own."  # begins the names of a peer's own tensors, in its memory


def with_personal(origin: State, model: nn.Module, names: Sequence[str]) -> State:
    """The state keeps their first values, and they never travel."""
    tensors, chosen = TrainingFacts.of(origin).tensors, set[str]()
    for name in names:
        layers = tuple(_layers(model, name))
        found = {t.name for t in tensors if t.group != "frozen" and f"{t.name}.".startswith(layers)}
        if not found:
            known = ", ".join(list(dict.fromkeys(t.name.rpartition(".")[0] or t.name for t in tensors))[-12:])
            raise InputError(f"The model has no {name!r} to keep personal. Name head, batchnorm, or a layer: {known}.")
        chosen |= found
    if all(tensor.name in chosen for tensor in tensors if tensor.group == WEIGHTS):
        raise InputError("personal leaves no weights to share. Name fewer layers, or use finetune.")
    marked = [msgspec.structs.replace(t, group="personal") if t.name in chosen else t for t in tensors]
    return State(origin.arrays, {**origin.facts, "tensors": msgspec.to_builtins(marked)})


def personal_names(state: State) -> list[str]:
    return [tensor.name for tensor in TrainingFacts.of(state).tensors if tensor.group == "personal"]


def with_own_layers(state: State, memory: State) -> State:
    return State({**state.arrays, **own}, state.facts) if (own := memory.under(OWN)) else state


def own_layers(model: nn.Module, names: Sequence[str]) -> Arrays:
    """None of them, if training has diverged."""
    entries = model.state_dict() if names else {}
    arrays = {name: as_array(entries[name]).copy() for name in names}
    return {} if any(np.isnan(array).any() for array in arrays.values()) else arrays


def taken_home(
    model: nn.Module,
    held_rows: int,
    measure: Callable[[nn.Module], dict[str, float]],
    alone: Callable[[], nn.Module],
    shared: nn.Module | None = None,
) -> Personal:
    tensors = {name: value.detach().cpu().clone().contiguous() for name, value in model.state_dict().items()}
    gain = Gain(held_rows, measure(model), measure(alone()), measure(shared) if shared else {}) if held_rows else None
    return Personal(safetensors.torch.save(tensors, {"format": "pt"}), gain)


def _layers(model: nn.Module, name: str) -> Iterator[str]:
    """How the names of their tensors begin."""
    layers = dict(model.named_modules())
    if name in layers or name.casefold() not in ("head", "batchnorm"):
        yield f"{name}."
    elif name.casefold() == "batchnorm":
        yield from (f"{path}." for path, layer in layers.items() if isinstance(layer, _BatchNorm))
    else:
        trained = [path for path, layer in layers.items() if any(p.requires_grad for p in layer.parameters(False))]
        yield f"{trained[-1]}." if trained[-1] else ""
