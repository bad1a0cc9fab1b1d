"""The trainer of `job = "train"`."""

import math
from dataclasses import dataclass

import numpy as np
from torch import nn

from veilsum.charter.settings import Charter
from veilsum.trainers.fitting import fit, seed_everything
from veilsum.trainers.rows import Rows
from veilsum.trainers.task import Task, describe_failure
from veilsum.trainers.tensors import as_array, state_dict_of
from veilsum_aggregator.jobs.training import TrainingFacts, change_between, encode_update
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import Arrays, State


def model_at(task: Task, state: State) -> nn.Module:
    seed_everything(0)  # whatever a model draws outside its state_dict must be the same for every peer
    model = task.model()
    model.load_state_dict(state_dict_of(state))
    return model


@dataclass(frozen=True)
class ModelTrainer:
    """`seed` decides the order of the rows and the rounding."""

    task: Task
    charter: Charter
    rows: Rows
    seed: int

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        facts = TrainingFacts.of(state)
        rng = np.random.default_rng([self.seed, facts.steps])
        return encode_update(self._train(state, facts), len(self.rows), plan, rng), memory

    def training_seed(self, steps: int) -> int:
        return int(np.random.SeedSequence([self.seed, steps]).generate_state(1)[0])

    def _train(self, state: State, facts: TrainingFacts) -> Arrays:
        if not len(self.rows):
            raise CannotContributeError("it has no rows of data")
        try:
            model = model_at(self.task, state)
            # Not the state itself: a model of halves starts from a rounded copy.
            before = {name: as_array(value).copy() for name, value in model.state_dict().items()}
            fit(self.task, self.charter, model, self.rows, self.training_seed(facts.steps))
        except Exception as error:
            raise CannotContributeError(f"its training failed with {describe_failure(error)}") from error
        after = model.state_dict()
        changes = {
            name: np.concatenate([change_between(before[t.name], as_array(after[t.name])) for t in group])
            for name, group in facts.groups(state.arrays).items()
        }
        if not all(math.isfinite(np.abs(change).max()) for change in changes.values()):
            raise CannotContributeError("its training diverged to NaN or infinity; lower lr, or scale the data")
        if not changes["weights"].any():
            raise CannotContributeError("its training changed no weight")
        return changes
