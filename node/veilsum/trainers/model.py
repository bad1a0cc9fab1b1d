"""The trainer of `job = "train"`."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from veilsum.charter.compression import compression_of
from veilsum.charter.methods import plain_training
from veilsum.charter.settings import Charter
from veilsum.charter.task_file import blaming_task, describe_failure
from veilsum.errors import InputError
from veilsum.trainers.controls import with_control
from veilsum.trainers.feedback import resumed, with_unsent
from veilsum.trainers.fitting import evaluate, fit, require_own_steps, seed_everything
from veilsum.trainers.gain import Personal
from veilsum.trainers.late import kept_for_later, overdue
from veilsum.trainers.lesson import Lesson
from veilsum.trainers.measuring import measured, scorecard_for
from veilsum.trainers.personal import taken_home, with_own_layers, with_personal
from veilsum.trainers.privacy.by_peer import LocalLevel, PeerLevel, with_noise
from veilsum.trainers.privacy.convex import Convex
from veilsum.trainers.privacy.training import PrivateTraining, Turn
from veilsum.trainers.rows import Rows, map_tensors
from veilsum.trainers.task import Task
from veilsum.trainers.tensors import as_array, load_state, state_of, view_of
from veilsum_aggregator.encoding.direction import change_between
from veilsum_aggregator.encoding.gauge import Histogram, histogram_part
from veilsum_aggregator.jobs.cyclic import HANDED, HEADS, as_handed
from veilsum_aggregator.jobs.evaluation import VERDICT, best_model, is_closing, scorecard_of, with_scorecard
from veilsum_aggregator.jobs.restart import rows_used
from veilsum_aggregator.jobs.training import ROWS, WEIGHTS, Tensor, TrainingFacts
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import Arrays, State

_log = logging.getLogger(__name__)
_REHEARSAL_ROWS = 4
_MAX_CARRIED_VALUES = 2**18  # so few frozen values cost little to carry, and leave the exported model whole


def first_model(task: Task, charter: Charter, rows: Rows | None, seed: int) -> State:
    """With rows it also tries the task out, so that a fault in it is found before anything starts."""
    require_own_steps(task, charter)
    model = built(task, seed)
    if any(map(nn.parameter.is_lazy, model.parameters())):
        if rows is None:
            raise InputError("The model has lazy layers, which take their shape from the data. Give --data.")
        with blaming_task("Trying the model on a few rows"):
            # Blank rows, since a layer may keep what it sees first.
            blank: Any = [map_tensors(lambda batch: torch.zeros_like(batch[0]), rows.take(slice(1)).batch())] * 2
            evaluate(task, model, Rows(blank, torch.arange(2)))
    state = with_personal(state_of(model, _pretrained(task, model, seed)), model, charter.personal)
    if charter.evaluate:
        state = with_scorecard(state, scorecard_for(task, model, rows))
    if rows is not None:
        ModelTrainer(task, charter, rows, seed).rehearse(state)
    elif private := _private_training(task, charter):
        private.rehearse(model, None, lambda model: None)
    return state


def model_at(task: Task, state: State) -> nn.Module:
    # Whatever a model draws outside its state_dict must be the same for every peer.
    model = task.unset_model() if task.unset_model else built(task, seed=0)
    load_state(model, state)
    return model


def untrained(origin: State, last: State) -> State:
    """The first weights, with the scaling that a table has by the end."""
    trained = {t.name: origin.arrays[t.name] for t in TrainingFacts.of(origin).tensors if t.group != "frozen"}
    return State({**last.arrays, **trained}, last.facts)


def metrics_on(task: Task, rows: Rows, state: State) -> dict[str, float]:
    with blaming_task("Evaluating the model"):
        return evaluate(task, model_at(task, state), rows)


@dataclass(frozen=True)
class ModelTrainer:
    """`seed` decides the rounding and, unless the training is private, the order of the rows."""

    task: Task
    charter: Charter
    rows: Rows
    seed: int
    held: Rows | None = None  # where the charter has peers measure models
    unit: float = 1  # of a target that was scaled

    @property
    def weight(self) -> int:
        """Where a budget covers whole peers, or they train in turn, each counts once."""
        return len(self.rows) if self.charter.dp_level == "record" and self.charter.algorithm != "cyclic" else 1

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        self._require_rows()
        tallies: Vectors = {}
        if any(part.tallied for part in plan.parts):
            model, held = model_at(self.task, with_own_layers(state, memory)), thinned(self._held, state, memory)
            best = best_model(state) if VERDICT in plan.parts else None
            rival = model_at(self.task, best) if best else None
            tallies = measured(self.task, model, held, plan, scorecard_of(state), self.unit, rival)
        if is_closing(state):
            return tallies, memory
        vectors, memory = replace(self, rows=thinned(self.rows, state, memory))._update(state, plan, memory)
        return {**vectors, **tallies}, memory

    def personalise(self, origin: State, state: State, memory: State) -> Personal | None:
        def trained(start: State, epochs: int, prox: float = 0) -> nn.Module:
            model = model_at(self.task, start)
            charter = msgspec.structs.replace(plain_training(self.charter), epochs=epochs, prox=prox)
            if epochs:
                fit(self.task, charter, model, self.rows, self.seed)
            return model

        if not len(self.rows):
            return None
        charter, passes = self.charter, self.charter.epochs * TrainingFacts.of(state).steps
        with blaming_task("Training the personal model"):
            model = trained(
                with_own_layers(state, memory), charter.finetune, charter.prox * (charter.algorithm == "pfedme")
            )
            shared = None if charter.personal else model_at(self.task, state)
            return taken_home(
                model, len(self._held), self._on_held, partial(trained, untrained(origin, state), passes), shared
            )

    def _update(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        charter, steps, lesson = self.charter, TrainingFacts.of(state).steps, self._lesson(state, memory)
        compression, private = compression_of(charter), _private_training(self.task, lesson.charter)
        changes_by = partial(self._changes_by, as_handed(state, memory), memory=memory, dtype=compression.dtype)
        if private:
            changes, rows, memory = private.round(self.rows, Turn(state, plan, changes_by, lesson.fit), memory)
        elif late := overdue(memory, steps, charter.staleness, self.weight):
            changes, rows, memory = late
        else:
            changes, rows = lesson.as_sent(changes_by(lesson.fit)), self.weight
            if charter.staleness and not plan.preparatory:
                memory = kept_for_later(memory, changes, steps)
        vectors, unsent = compression.encode(state, changes, rows, plan, np.random.default_rng([self.seed, steps]))
        if not plan.noise and Histogram(vectors[histogram_part(ROWS).name]).clipped:
            _log.info("Our update is too long for the bound, and counts for fewer rows. A larger `room` would fit it.")
        if private is None or private.carries_over:
            memory = with_unsent(memory, unsent, state, charter.dp_clip)
        if plan.in_turn:
            vectors = {**vectors, HEADS.name: np.array([not memory.under(HANDED)], np.int64)}
        if charter.algorithm == "scaffold":
            memory = with_control(memory, state, plan, vectors)
        return with_noise(vectors, plan), memory if plan.preparatory else lesson.remembered_in(memory)

    def rehearse(self, origin: State) -> None:
        few, private = self.rows.take(slice(_REHEARSAL_ROWS)), _private_training(self.task, self.charter)
        plainly = partial(fit, self.task, self.charter, rows=few, seed=0)
        with blaming_task("Trying the model on a few rows"):
            if private:
                private.rehearse(model_at(self.task, origin), few, plainly)
            else:
                plainly(model_at(self.task, origin))

    def train_once(self, origin: State) -> None:
        try:
            self.changes(origin)
        except CannotContributeError as reason:
            raise InputError(f"This peer would sit every round out: {reason}.") from reason

    def training_seed(self, steps: int) -> int:
        return int(np.random.SeedSequence([self.seed, steps]).generate_state(1)[0])

    def changes(self, state: State) -> Arrays:
        """What local training does to each group of tensors, flat. Only `contribute` counts the privacy it costs."""
        self._require_rows()
        lesson = self._lesson(state, State())
        private = _private_training(self.task, lesson.charter)
        fitting = private.trial(self.rows, lesson.fit) if private else lesson.fit
        return lesson.as_sent(self._changes_by(state, fitting, State(), np.float64))

    def _lesson(self, state: State, memory: State) -> Lesson:
        seed = self.training_seed(TrainingFacts.of(state).steps)
        return Lesson(self.task, self.charter, self.rows, seed, state, memory)

    @property
    def _held(self) -> Rows:
        return self.rows.take(slice(0)) if self.held is None else self.held

    def _on_held(self, model: nn.Module) -> dict[str, float]:
        metrics = evaluate(self.task, model, self._held)
        return {name: value * self.unit if name == "rmse" else value for name, value in metrics.items()}

    def _require_rows(self) -> None:
        if not len(self.rows):
            raise CannotContributeError("it has no rows of data")

    def _changes_by(self, state: State, fitting: Callable[[nn.Module], None], memory: State, dtype: type) -> Arrays:
        """From the shared model. `dtype` is for the weights."""
        facts = TrainingFacts.of(state)
        try:
            model = model_at(self.task, with_own_layers(resumed(state, memory), memory))
            fitting(model)
        except Exception as error:
            raise CannotContributeError(f"its training failed with {describe_failure(error)}") from error
        after = model.state_dict()
        changes = {
            name: _change(group, state, after, dtype if name == WEIGHTS else np.float64)
            for name, group in facts.groups(state.arrays).items()
        }
        if not all(math.isfinite(float(change.max()) - float(change.min())) for change in changes.values()):
            raise CannotContributeError("its training diverged to NaN or infinity; lower lr, or scale the data")
        return changes


def thinned(rows: Rows, state: State, memory: State) -> Rows:
    return rows if (places := rows_used(len(rows), state, memory)) is None else rows.take(places)


def _change(group: Sequence[Tensor], state: State, after: Mapping[str, torch.Tensor], dtype: type) -> NDArray[Any]:
    flat: NDArray[Any] = np.empty(sum(state.arrays[tensor.name].size for tensor in group), dtype)
    start = 0
    for tensor in group:
        # Not the state itself: a model of halves starts from a rounded copy.
        before = as_array(view_of(state, tensor))
        change_between(before, as_array(after[tensor.name]), flat[start : start + before.size])
        start += before.size
    return flat


def _private_training(task: Task, charter: Charter) -> PrivateTraining | None:
    if charter.dp_epsilon is None:
        return None
    if charter.dp_level != "record":
        return (PeerLevel if charter.noises_sum else LocalLevel)(task, charter)
    if charter.dp_method != "sgd":
        return Convex(task, charter)
    from veilsum.trainers.privacy.by_record import RecordLevel  # imports Opacus

    return RecordLevel(task, charter)


def built(task: Task, seed: int) -> nn.Module:
    with blaming_task("Building the model"):
        seed_everything(seed)
        model = task.model()
    if not isinstance(model, nn.Module):
        raise InputError(f"model() returned {type(model).__name__}. Make it return a torch.nn.Module.")
    return model


def _pretrained(task: Task, model: nn.Module, seed: int) -> list[str]:
    """The frozen tensors that model() gives whatever the seed, if they are too many to carry."""
    entries = model.state_dict(keep_vars=True).items()
    frozen = {name: value for name, value in entries if isinstance(value, nn.Parameter) and not value.requires_grad}
    if sum(value.numel() for value in frozen.values()) <= _MAX_CARRIED_VALUES:
        return []
    other = built(task, seed + 1).state_dict()
    return [
        name
        for name, value in frozen.items()
        if not nn.parameter.is_lazy(other[name]) and torch.equal(value.cpu(), other[name].cpu())
    ]
