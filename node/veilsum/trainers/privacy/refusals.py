"""Tasks and tables that cannot be trained privately."""

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.tables.schema import Schema
from veilsum.trainers.devices import move
from veilsum.trainers.fitting import output_of
from veilsum.trainers.rows import Rows, map_tensors, pair_of
from veilsum.trainers.task import Task


def require_default_training(task: Task) -> None:
    if "train" in task.hooks:
        raise InputError(
            "With dp.epsilon, Veilsum must draw each batch and clip each row's gradient, so it cannot run the task's "
            "train(). Remove it; loss() and optimizer() still work."
        )


def require_no_batch_norm(model: nn.Module) -> None:
    for name, layer in model.train().named_modules():
        # A lazy layer says what it will become. Opacus's own check passes a BatchNorm that has no weights.
        if issubclass(getattr(layer, "cls_to_become", None) or type(layer), _BatchNorm) and layer.training:
            raise InputError(
                f"The model's layer {name!r} is a BatchNorm, which mixes rows and keeps their statistics, "
                "so dp.epsilon cannot cover it. Use GroupNorm or LayerNorm."
            )


@torch.no_grad()
def require_forgetful(task: Task, model: nn.Module, rows: Rows) -> None:
    """Private training drops what a forward pass stores, so a model that relies on it would be silently wrong."""
    inputs = pair_of(map_tensors(move(model, task.device), rows.take(slice(1)).batch()))[0]
    before = {name: value.clone() for name, value in model.train().state_dict().items()}
    output_of(model, inputs, next(parameter.dtype for parameter in model.parameters() if parameter.requires_grad))
    for name, value in model.state_dict().items():
        if not torch.allclose(value, before[name], rtol=0, atol=0, equal_nan=True):
            raise InputError(
                f"The model changes its {name} as rows pass through it, and dp.epsilon covers only what is learnt "
                "from gradients. Make it a constant or a trained parameter."
            )


def require_unscaled(schema: Schema) -> None:
    if schema.scaled:
        raise InputError(
            f"The column {schema.scaled[0]!r} holds numbers, and their scaling comes from exact sums, which dp.epsilon "
            f"cannot cover. Say where each such column usually lies, as in --set 'ranges={schema.scaled[0]}:0:100'."
        )


def require_classes(charter: Charter, schema: Schema) -> None:
    if not charter.classes:
        raise InputError(
            f"With dp.epsilon, the classes of {schema.target!r} cannot come from the founder's rows, since one row "
            "can add a class. List them with --set classes=A,B, or set classes=none for a quantity."
        )


def require_declared(charter: Charter, schema: Schema) -> None:
    """The first state shows the schema, so none of it may be inferred from the founder's rows."""
    require_classes(charter, schema)
    if len(charter.categories) < len(schema.categories):
        raise InputError(
            "With dp.epsilon, the kinds of the columns cannot come from the founder's rows. "
            f"Add --set {'categories=' + ','.join(schema.categories)!r}."
        )
