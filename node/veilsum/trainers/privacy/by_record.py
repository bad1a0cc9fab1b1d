"""`dp.level = "record"`, by DP-SGD."""

import logging
from functools import partial

import msgspec
from torch import nn

from veilsum.charter.budget import Budget
from veilsum.errors import InputError
from veilsum.trainers.privacy.dp_sgd import fit_privately
from veilsum.trainers.privacy.refusals import require_default_training
from veilsum.trainers.privacy.training import Fitting, PrivateTraining, Release, Turn
from veilsum.trainers.rows import Rows
from veilsum_aggregator.model.state import State

_log = logging.getLogger(__name__)


class RecordLevel(PrivateTraining):
    def trial(self, rows: Rows, plainly: Fitting) -> Fitting:
        return partial(self._fit, rows, self._opened(rows))

    def _rehearse(self, model: nn.Module, rows: Rows | None, plainly: Fitting) -> None:
        require_default_training(self.task)
        one_step = msgspec.structs.replace(Budget.for_count(self.charter, 1), round_steps=1)
        if rows is not None and (trouble := fit_privately(self.task, self.charter, model, rows, one_step)):
            raise InputError(
                f"With dp.epsilon each row is a batch of one, and one {trouble}. Fix the task or its data."
            )

    def _release(self, rows: Rows, turn: Turn, budget: Budget, memory: State) -> Release:
        change = turn.change_by(partial(self._fit, rows, budget))
        return Release(turn.no_change(), 0, memory) if change is None else Release(change, budget.rows, memory)

    def _fit(self, rows: Rows, budget: Budget, model: nn.Module) -> None:
        if trouble := fit_privately(self.task, self.charter, model, rows, budget):
            _log.warning("Some rows counted for nothing in this round. One %s.", trouble)
