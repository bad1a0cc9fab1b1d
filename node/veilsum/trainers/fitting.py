"""Local training and evaluation, with defaults for whatever the task leaves out."""

import inspect
import random
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from veilsum.charter.methods import steers_steps
from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.trainers import steps
from veilsum.trainers.devices import CPU, move
from veilsum.trainers.mlp import Mlp
from veilsum.trainers.rows import TARGET_KEYS, Loader, Rows, map_tensors, pair_of
from veilsum.trainers.task import Task

_EVALUATION_BATCH = 256


@dataclass(frozen=True)
class Course:
    """What one round's training is given besides the model."""

    round: int = 1
    correction: NDArray[Any] | None = None  # flat, and added to every gradient of the shared weights
    personal: Collection[str] = ()  # the tensors that are not shared
    memory: dict[str, torch.Tensor] = field(default_factory=dict)  # for the task's train(), which may change it
    shared: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # the memory of the task's server()


def seed_everything(seed: int) -> None:
    """For the task's own randomness, such as dropout. Nothing secret is ever drawn from these."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


def require_own_steps(task: Task, charter: Charter) -> None:
    """Raises InputError if the task's hooks would take the place of the algorithm's steps."""
    if "train" in task.hooks and steers_steps(charter):
        raise InputError(
            f"algorithm={charter.algorithm}, with these settings, has local steps of its own, and the task's train() "
            "would replace them. Remove train(), or use an algorithm such as fedavgm."
        )
    if "optimizer" in task.hooks and charter.algorithm in ("fedsgd", "scaffold", "fedsvrg", "pfedme"):
        raise InputError(
            f"algorithm={charter.algorithm} holds only for plain SGD steps. Remove the task's optimizer(), "
            "or use an algorithm such as fedprox."
        )


def default_loss(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    if isinstance(target, Mapping):
        raise InputError(
            f"The target is a dictionary with the keys {', '.join(map(str, target))}. Define loss(output, target), "
            f"or give each row one of the keys {', '.join(TARGET_KEYS)}."
        )
    output = output.to(torch.promote_types(output.dtype, torch.float32))
    if target.is_floating_point():
        return functional.mse_loss(output, target.reshape(output.shape).to(output.dtype))
    if output.numel() == target.numel():
        if ((target != 0) & (target != 1)).any():
            raise InputError(
                "The model has one output, but the targets are whole numbers other than 0 and 1. "
                "For regression make them floats; for classes give the model an output for each."
            )
        return functional.binary_cross_entropy_with_logits(output, target.reshape(output.shape).to(output.dtype))
    if output.numel() != output.shape[1] * target.numel() or (
        output.dim() > 2 and output.shape[-1] != target.shape[-1]
    ):
        raise InputError(
            f"The default loss takes classes along the second axis, which does not fit an output of shape "
            f"{list(output.shape)} and targets of shape {list(target.shape)}. Define loss(output, target)."
        )
    return functional.cross_entropy(output, target.long().reshape(len(output), *output.shape[2:]))


def _default_slope(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    if target.dtype == torch.int64 and target.dim() == 1 and output.shape[1] > 1:
        # Cross-entropy's, in a tenth of the time that autograd takes.
        return output.softmax(1).sub_(functional.one_hot(target, output.shape[1])).div_(len(target))
    return torch.autograd.grad(default_loss(output.requires_grad_(), target), output)[0]


def fit(task: Task, charter: Charter, model: nn.Module, rows: Rows, seed: int, course: Course | None = None) -> None:
    seed_everything(seed)
    if task.device != CPU:
        torch.manual_seed(seed)  # a GPU has its own generator
    loader = Loader(rows, charter.batch_size, move(model, task.device), torch.Generator().manual_seed(seed))
    parameters, course, optimizer = steps.trained_in(model), course or Course(), None
    if "optimizer" in task.hooks:
        optimizer = task.call("optimizer", parameters=parameters, model=model, lr=charter.lr)
    model.train()
    if "train" in task.hooks:
        if optimizer is None and task.wants("train", "optimizer"):
            optimizer = torch.optim.SGD(parameters, charter.lr)
        offered = {"model": model, "loader": loader, "optimizer": optimizer, "loss": task.loss or default_loss}
        context = {"round": course.round, "memory": course.memory, "shared": course.shared}
        task.call("train", **offered, **context, lr=charter.lr, epochs=charter.epochs)
    elif isinstance(model, Mlp) and not (optimizer or task.loss or steers_steps(charter)):
        step = model.descent(_default_slope, charter.lr)
        for _ in range(charter.epochs):
            for inputs, targets in map(pair_of, loader):
                step(inputs, targets)
    else:
        _fit_by_autograd(task, charter, model, loader, optimizer, course)


def effort_of(charter: Charter, rows: Rows) -> float:
    """The steps that `fit` takes, times their learning rate."""
    batches = (
        1 if charter.algorithm == "fedsgd" else charter.epochs * len(Loader(rows, charter.batch_size, torch.clone))
    )
    return charter.lr * batches


def _fit_by_autograd(
    task: Task, charter: Charter, model: nn.Module, loader: Loader, optimizer: Any, course: Course
) -> None:
    parameters, loss = steps.trained_in(model), task.loss or default_loss
    shared = [p for name, p in model.named_parameters() if p.requires_grad and name not in course.personal]
    anchors = [parameter.detach().clone() for parameter in shared] if charter.prox else []
    corrections = [] if course.correction is None else steps.shaped_like(shared, course.correction)

    def of_batch(model: nn.Module, batch: Any, share: float = 1) -> None:
        inputs, targets = pair_of(batch)
        (share * loss(output_of(model, inputs, parameters[0].dtype), targets)).backward()  # type: ignore[no-untyped-call]

    def of_all_rows(model: nn.Module, loader: Any) -> None:
        for size, batch in zip(loader.sizes(), loader, strict=True):
            of_batch(model, batch, size / len(loader.rows))

    backward: steps.Backward = of_all_rows if charter.algorithm == "fedsgd" else of_batch
    if charter.sam:
        backward = steps.sharpness_aware(backward, charter.sam)
    if charter.algorithm == "fedsvrg" and corrections:
        backward = steps.variance_reduced(backward, model)

    def step(batch: Any) -> None:
        backward(model, batch)
        if anchors:
            steps.add_to_gradients(shared, map(torch.sub, shared, anchors), charter.prox)
        if corrections:
            steps.add_to_gradients(shared, corrections, 1)
        if optimizer:
            optimizer.step()
        else:
            _descend(parameters, charter.lr)
        for parameter in parameters:
            parameter.grad = None

    batches = (batch for _ in range(charter.epochs) for batch in loader)
    if charter.algorithm == "pfedme":
        steps.moreau_steps(step, batches, shared, anchors, charter.lr * charter.prox)
    else:
        for batch in [loader] if charter.algorithm == "fedsgd" else batches:
            step(batch)


@torch.no_grad()
def evaluate(task: Task, model: nn.Module, rows: Rows) -> dict[str, float]:
    model.eval()
    loader, loss = Loader(rows, _EVALUATION_BATCH, move(model, task.device)), task.loss or default_loss
    if "evaluate" in task.hooks:
        reported = task.call("evaluate", model=model, loader=loader, loss=loss)
        if not isinstance(reported, Mapping):
            raise InputError('evaluate() must return a dictionary of numbers, such as {"accuracy": 0.9}.')
        return {str(name): float(value) for name, value in reported.items()}
    dtype = next(parameter.dtype for parameter in model.parameters() if parameter.requires_grad)
    batches = [(output_of(model, inputs, dtype), targets) for inputs, targets in map(pair_of, loader)]
    if not all(isinstance(part, torch.Tensor) for part in batches[0]):
        return {"loss": float(np.mean([float(loss(*batch)) for batch in batches]))}
    output, target = map(torch.cat, zip(*batches, strict=True))
    return quality_of(output.cpu().double(), target.cpu()) | {"loss": float(loss(output, target))}


def output_of(model: nn.Module, inputs: Any, dtype: torch.dtype) -> Any:
    inputs = map_tensors(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, inputs)
    named = _named_arguments(model, inputs) if isinstance(inputs, Mapping) else None
    output = model(**named) if named else model(inputs)
    return getattr(output, "logits", output)


def _named_arguments(model: nn.Module, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    """The entries that forward() asks for by name. If there are none, it wants the dictionary whole."""
    parameters = inspect.signature(model.forward).parameters
    named = {name: value for name, value in inputs.items() if name in parameters}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return named or (inputs if takes_any else {})


@torch.no_grad()
def _descend(parameters: list[nn.Parameter], lr: float) -> None:
    """Plain SGD. torch.optim's takes over a second to import, and more time than this for each step."""
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.add_(parameter.grad, alpha=-lr)


def with_both_classes(log_odds: torch.Tensor) -> torch.Tensor:
    return torch.stack([torch.zeros_like(log_odds.flatten()), log_odds.flatten()], dim=1)


def quality_of(output: torch.Tensor, target: torch.Tensor) -> dict[str, float]:
    one_output = output.numel() == target.numel()
    if target.is_floating_point():
        return {"rmse": float((output.flatten() - target.flatten()).square().mean().sqrt())} if one_output else {}
    output = with_both_classes(output) if one_output else output
    predicted, target = output.argmax(1).flatten(), target.flatten()
    if len(predicted) != len(target):
        return {}
    quality = {"accuracy": float((predicted == target).double().mean())}
    if output.shape[1] == 2 and len(target.unique()) == 2 and output.isfinite().all():  # type: ignore[no-untyped-call]
        from sklearn.metrics import average_precision_score, roc_auc_score  # slow to import

        ranked = target.numpy(), (output[:, 1] - output[:, 0]).flatten().numpy()
        quality |= {"auc": float(roc_auc_score(*ranked)), "pr_auc": float(average_precision_score(*ranked))}
    return quality
