"""A peer's private rounds: each is paid for from its budget, and lets out only what has noise."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import nn

from veilsum.charter.budget import Budget, count_price
from veilsum.charter.settings import Charter
from veilsum.trainers.privacy.account import own_epsilon
from veilsum.trainers.privacy.randomness import discrete_laplace
from veilsum.trainers.privacy.refusals import require_forgetful, require_no_batch_norm
from veilsum.trainers.rows import Rows
from veilsum.trainers.task import Task
from veilsum_aggregator.jobs.training import WEIGHTS, TrainingFacts, weights_in
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.plan import Plan
from veilsum_aggregator.model.state import Arrays, State

Fitting: TypeAlias = Callable[[nn.Module], None]
Floats: TypeAlias = NDArray[np.floating]
_log = logging.getLogger(__name__)


class Turn(NamedTuple):
    """A round, as the trainer hands it over."""

    state: State
    plan: Plan
    changes_by: Callable[[Fitting], Arrays]
    plainly: Fitting  # training as it would be with no budget

    def change_by(self, fitting: Fitting) -> Floats | None:
        """To the weights. The rows had a say in any failure, so it is paid for and sent like a success."""
        try:
            return self.changes_by(fitting)[WEIGHTS]
        except CannotContributeError as reason:
            _log.warning("This peer's update holds nothing of its rows, because %s.", reason)
            return None

    def no_change(self) -> Floats:
        return np.zeros(weights_in(self.state))


class Release(NamedTuple):
    change: Floats  # to the weights
    rows: int  # to claim for it
    memory: State


@dataclass(frozen=True)
class PrivateTraining(ABC):
    task: Task
    charter: Charter
    carries_over = True  # what compression leaves out

    def rehearse(self, model: nn.Module, rows: Rows | None, plainly: Fitting) -> None:
        """Raises InputError for a task or budget that cannot work. It costs nothing, since nothing leaves the peer."""
        require_no_batch_norm(model)
        Budget.for_count(self.charter, 1)
        if rows is not None:
            require_forgetful(self.task, model, rows)
        self._rehearse(model, rows, plainly)

    def trial(self, rows: Rows, plainly: Fitting) -> Fitting:
        """A round's training, outside any account."""
        return plainly

    def round(self, rows: Rows, turn: Turn, memory: State) -> tuple[Arrays, int, State]:
        """The changes to send, the rows to claim for them, and the memory that holds their cost."""
        own = own_epsilon(memory)
        budget = Budget.recall(memory) or self._opened(rows, own)
        if self._costs(turn, memory):
            budget = budget.after_round(self.charter, own)
        change, claimed, memory = self._release(rows, turn, budget, memory)
        _log.info(
            "With this update, this peer has spent epsilon %.3g of %g.",
            *(budget.epsilon, own or self.charter.dp_epsilon),
            extra={"facts": {"epsilon": budget.epsilon}},
        )
        arrays = turn.state.arrays
        groups = TrainingFacts.of(turn.state).groups(arrays).items()
        others = {name: np.zeros(sum(arrays[t.name].size for t in group)) for name, group in groups if name != WEIGHTS}
        return {**others, WEIGHTS: change}, claimed, budget.kept_in(memory)

    def _opened(self, rows: Rows, own: float | None = None) -> Budget:
        price = count_price(self.charter, own)
        return Budget.for_count(self.charter, max(len(rows) + discrete_laplace(price), 1) if price else 1, own)

    def _costs(self, turn: Turn, memory: State) -> bool:
        return True

    def _rehearse(self, model: nn.Module, rows: Rows | None, plainly: Fitting) -> None:
        if rows is not None:
            plainly(model)

    @abstractmethod
    def _release(self, rows: Rows, turn: Turn, budget: Budget, memory: State) -> Release: ...
