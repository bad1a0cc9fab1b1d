"""`--start-from`: a first model with the weights of an earlier one."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file

from veilsum.errors import InputError
from veilsum.trainers.tensors import as_array
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS, as_scaled, needs_scaling
from veilsum_aggregator.jobs.training import TrainingFacts
from veilsum_aggregator.model.state import State


def warmed(origin: State, path: Path | None, *, is_table: bool) -> State:
    """A table's model brings its scaling, which its weights were trained for."""
    if path is None:
        return origin
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read --start-from {path}: {error}. Give a safetensors file.") from error
    own, arrays = TrainingFacts.of(origin).tensors, dict(origin.arrays)
    known = {name for tensor in own for name in (tensor.name, *tensor.aliases)} | set(origin.facts.get("pinned", ()))

    def misfit(why: str) -> InputError:
        return InputError(f"--start-from {path} is of another model: {why}. Use the task or settings that made it.")

    for name in sorted(tensors.keys() - known):
        raise misfit(f"it has an extra tensor {name!r}")
    for tensor in own:
        first = origin.arrays[tensor.name]
        if (value := next((tensors[n] for n in (tensor.name, *tensor.aliases) if n in tensors), None)) is None:
            raise misfit(f"it lacks the tensor {tensor.name!r}")
        is_fixed = is_table and tensor.group == "frozen" and tensor.name not in (MEANS, SPREADS)
        if is_fixed and not np.array_equal(as_array(value), first):
            raise misfit("its table had other columns or classes")
        is_declared = is_table and tensor.name in (MEANS, SPREADS) and not needs_scaling(origin)
        if is_declared and not np.array_equal(as_array(value), first):
            raise misfit("its columns were scaled otherwise than ranges has them")
        if value.shape != first.shape:
            raise misfit(f"its {tensor.name} has the shape {list(value.shape)}, not {list(first.shape)}")
        if value.isnan().any():
            raise InputError(f"The {tensor.name} of --start-from {path} holds NaN. Use a model that has not diverged.")
        arrays[tensor.name] = as_array(value).astype(first.dtype).reshape(first.shape)
    return as_scaled(State(arrays, origin.facts)) if is_table else State(arrays, origin.facts)
