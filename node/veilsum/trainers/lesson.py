"""One round's local training, with all that the algorithm and the peer's memory bring to it."""

import msgspec
import numpy as np
import torch
from torch import nn

from veilsum.charter.methods import lr_at
from veilsum.charter.settings import NORMALISED, Charter
from veilsum.trainers.controls import correction_for
from veilsum.trainers.fitting import Course, effort_of, fit
from veilsum.trainers.personal import OWN, own_layers, personal_names
from veilsum.trainers.rows import Rows
from veilsum.trainers.task import Task
from veilsum.trainers.tensors import as_array
from veilsum_aggregator.jobs.drift import is_local
from veilsum_aggregator.jobs.servers import own_memory
from veilsum_aggregator.jobs.training import EFFORT, WEIGHTS, TrainingFacts
from veilsum_aggregator.model.state import Arrays, State

_TASKS = "task."  # begins the names of what the task's train() keeps, in the memory


class Lesson:
    def __init__(self, task: Task, charter: Charter, rows: Rows, seed: int, state: State, memory: State) -> None:
        self._task, self._rows, self._seed, self._state, self._memory = task, rows, seed, state, memory
        self._normalises, self._steps = charter.algorithm in NORMALISED, TrainingFacts.of(state).steps
        sums_slope = charter.algorithm == "fedsvrg" and not is_local(state)  # which one step on all rows gives
        algorithm = "fedsgd" if sums_slope else charter.algorithm
        self.charter = msgspec.structs.replace(charter, lr=lr_at(charter, self._steps), algorithm=algorithm)
        self._learnt: dict[str, Arrays] = {}

    def fit(self, model: nn.Module) -> None:
        correction = correction_for(self.charter, self._state, self._memory, len(self._rows))
        notes = {name: torch.tensor(array) for name, array in self._memory.under(_TASKS).items()}
        course = Course(self._steps + 1, correction, personal_names(self._state), notes, own_memory(self._state))
        fit(self._task, self.charter, model, self._rows, self._seed, course)
        self._learnt[_TASKS] = {name: as_array(torch.as_tensor(value)).copy() for name, value in notes.items()}
        if own := own_layers(model, personal_names(self._state)):
            self._learnt[OWN] = own

    def as_sent(self, changes: Arrays) -> Arrays:
        if not self._normalises:
            return changes
        effort = effort_of(self.charter, self._rows)
        return {**changes, WEIGHTS: changes[WEIGHTS] / effort, EFFORT: np.array([effort])}

    def remembered_in(self, memory: State) -> State:
        for prefix, arrays in self._learnt.items():
            memory = memory.holding(prefix, arrays)
        return memory
