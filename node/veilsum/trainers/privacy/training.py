"""A peer's private rounds: each is paid for from its budget, and lets out only what has noise."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np
from torch import nn

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.trainers.privacy.account import own_epsilon
from veilsum.trainers.privacy.budget import Budget
from veilsum.trainers.privacy.dp_sgd import fit_privately
from veilsum.trainers.privacy.refusals import require_forgetful, require_private_task
from veilsum.trainers.rows import Rows
from veilsum.trainers.task import Task
from veilsum_aggregator.jobs.training import TrainingFacts
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.state import Arrays, State

Fitting = Callable[[nn.Module], None]
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PrivateTraining:
    task: Task
    charter: Charter

    def rehearse(self, model: nn.Module, rows: Rows | None) -> None:
        """Raises InputError for a task or budget that cannot work. It costs nothing, since nothing leaves the peer."""
        require_private_task(self.task, model)
        one_step = msgspec.structs.replace(Budget.for_count(self.charter, 1), round_steps=1)
        if rows is None:
            return
        require_forgetful(self.task, model, rows)
        if trouble := fit_privately(self.task, self.charter, model, rows, one_step):
            raise InputError(
                f"With dp.epsilon each row is a batch of one, and one {trouble}. Fix the task or its data."
            )

    def trial(self, rows: Rows) -> Fitting:
        """A round's training, outside any account."""
        return partial(self._fit, rows, Budget.open(self.charter, len(rows)))

    def round(
        self, rows: Rows, state: State, memory: State, changes_by: Callable[[Fitting], Arrays]
    ) -> tuple[Arrays, int, State]:
        """The changes to send, the rows to claim for them, and the memory that holds their cost."""
        own = own_epsilon(memory)
        budget = (Budget.recall(memory) or Budget.open(self.charter, len(rows), own)).after_round(self.charter, own)
        groups = TrainingFacts.of(state).groups(state.arrays)
        changes = {name: np.zeros(sum(state.arrays[t.name].size for t in group)) for name, group in groups.items()}
        try:
            changes["weights"], claimed = changes_by(partial(self._fit, rows, budget))["weights"], budget.rows
        except CannotContributeError as reason:
            # The rows had a say in this, so it must be paid for, and only an update puts the cost in the journal.
            _log.warning("This peer sends an update of zeros, because %s.", reason)
            claimed = 0
        _log.info(
            "With this update, this peer has spent epsilon %.3g of %g.",
            *(budget.epsilon, own or self.charter.dp_epsilon),
            extra={"facts": {"epsilon": budget.epsilon}},
        )
        return changes, claimed, budget.kept_in(memory)

    def _fit(self, rows: Rows, budget: Budget, model: nn.Module) -> None:
        if trouble := fit_privately(self.task, self.charter, model, rows, budget):
            _log.warning("Some rows counted for nothing in this round. One %s.", trouble)
