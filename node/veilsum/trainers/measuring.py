"""A trainer's side of `evaluate`: how a model does on its held-out rows."""

import logging
import math

import numpy as np
import torch
from torch import nn

from veilsum.charter.task_file import blaming_task, describe_failure
from veilsum.errors import InputError
from veilsum.trainers.devices import move
from veilsum.trainers.fitting import default_loss, output_of, with_both_classes
from veilsum.trainers.rows import Loader, Rows, pair_of
from veilsum.trainers.steps import trained_in
from veilsum.trainers.task import Task
from veilsum_aggregator.encoding.scorecard import MOST_CLASSES, Scorecard
from veilsum_aggregator.jobs.evaluation import VERDICT
from veilsum_aggregator.model.plan import Plan, Vectors

_BATCH_ROWS = 256
_log = logging.getLogger(__name__)


@torch.no_grad()
def scorecard_for(task: Task, model: nn.Module, rows: Rows | None) -> Scorecard:
    if rows is None:
        raise InputError("evaluate must see a row, to know which metrics fit the model. Give --data.")
    with blaming_task("Trying the model on a row"):
        inputs, target = pair_of(next(iter(Loader(rows.take(slice(1)), 1, move(model.eval(), task.device)))))
        output = output_of(model, inputs, trained_in(model)[0].dtype)
    if not (isinstance(output, torch.Tensor) and isinstance(target, torch.Tensor)):
        return Scorecard()
    if target.is_floating_point():
        return Scorecard(regression=output.numel() == target.numel())
    has_classes = target.numel() == 1 and output.dim() <= 2 and output.numel() <= MOST_CLASSES
    return Scorecard(max(output.numel(), 2) if has_classes else 0)


def measured(
    task: Task,
    model: nn.Module,
    rows: Rows,
    plan: Plan,
    card: Scorecard,
    unit: float = 1,
    best: nn.Module | None = None,
) -> Vectors:
    """The plan's tallies. A peer that cannot measure counts no rows, since its update is still of use."""
    nothing = {part.name: np.zeros(part.length, np.int64) for part in plan.parts if part.tallied}
    try:
        filled = {**nothing, **_filled(task, model, rows, card, unit)} if len(rows) else nothing
        if best and len(rows):
            ours, theirs = (card.read(own)[1]["loss"] for own in (filled, _filled(task, best, rows, card, unit)))
            filled[VERDICT.name] = np.array([ours < theirs, ours >= theirs], np.int64)
    except Exception as error:
        _log.warning("This peer's held-out rows are not counted, because of %s.", describe_failure(error))
        return nothing
    return {name: filled[name] for name in nothing}


@torch.no_grad()
def _filled(task: Task, model: nn.Module, rows: Rows, card: Scorecard, unit: float) -> Vectors:
    loader, loss, squares = Loader(rows, _BATCH_ROWS, move(model.eval(), task.device)), 0.0, 0.0
    logits, truths = [torch.zeros(0, card.classes)], [torch.zeros(0, dtype=torch.int64)]
    for size, (inputs, targets) in zip(loader.sizes(), map(pair_of, loader), strict=True):
        output = output_of(model, inputs, trained_in(model)[0].dtype)
        loss += size * float((task.loss or default_loss)(output, targets))
        if card.regression:
            squares += size * float((output.cpu().double().flatten() - targets.cpu().flatten()).square().mean())
        if card.classes:
            logits.append((with_both_classes(output) if output.numel() == size else output).cpu())
            truths.append(targets.flatten().long().cpu())
    log_odds, truth = torch.cat(logits).double().softmax(1).logit(), torch.cat(truths)
    if not math.isfinite(loss + squares) or log_odds.isnan().any() or ((truth < 0) | (truth >= card.classes)).any():
        raise ValueError("an output is not finite, or a target is none of the classes")
    return card.filled(len(rows), loss, squares * unit * unit, log_odds.numpy(), truth.numpy())
