"""`algorithm = "feded"` and `"fedkt"`: peers with any architectures agree on labels for public inputs.

The federation's state is those labels, as one tensor of weights, classes by inputs. A peer's change to it is its own
prediction less the labels, so the usual sum, bound and rule give their mean. Each peer counts once: with unequal
weights, a sum of votes would show who cast which.
"""

import hashlib
import math
import re
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from veilsum.charter.methods import lr_at
from veilsum.charter.settings import Charter
from veilsum.charter.task_file import blaming_task, describe_failure, task_source
from veilsum.errors import InputError
from veilsum.trainers.devices import move
from veilsum.trainers.fitting import evaluate, fit, output_of, require_own_steps
from veilsum.trainers.gain import Personal
from veilsum.trainers.measuring import measured
from veilsum.trainers.mlp import built_in_task
from veilsum.trainers.model import built, thinned
from veilsum.trainers.personal import OWN, own_layers, taken_home
from veilsum.trainers.rows import Rows
from veilsum.trainers.steps import trained_in
from veilsum.trainers.task import Task, load_task
from veilsum_aggregator.encoding.scorecard import MOST_CLASSES, Scorecard
from veilsum_aggregator.jobs.evaluation import is_closing, scorecard_of, with_scorecard
from veilsum_aggregator.jobs.training import MAX_VALUES, WEIGHTS, Tensor, TrainingFacts, encode_update, first_state
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import State

LABELS = "labels"
_PUBLIC = "public"  # a fact: the hash of the public inputs
_STUDENT_EPOCHS, _BATCH_ROWS = 20, 256


@dataclass(frozen=True)
class Public:
    inputs: torch.Tensor

    @classmethod
    def of(cls, task: Task) -> "Public":
        if task.public is None:
            raise InputError("Distillation needs inputs that all peers have. Add a function public() to the task file.")
        with blaming_task("public()"):
            rows = task.public()
            inputs = torch.stack(
                [
                    torch.as_tensor(r[0] if isinstance(r, tuple | list) else r)
                    for r in map(rows.__getitem__, range(len(rows)))
                ]
            )
        return cls(inputs)

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(repr(self.inputs.shape).encode() + self.inputs.double().numpy().tobytes()).hexdigest()

    @torch.no_grad()
    def logits(self, task: Task, model: nn.Module) -> torch.Tensor:
        place, dtype = move(model.eval(), task.device), trained_in(model)[0].dtype
        batches = torch.split(self.inputs, _BATCH_ROWS)
        return torch.cat([output_of(model, place(batch), dtype).cpu().double() for batch in batches])

    def teach(self, task: Task, charter: Charter, model: nn.Module, state: State, seed: int) -> None:
        """Trains the model on the federation's labels. Rounding or a cheat can make those negative."""
        labels = torch.tensor(state.arrays[LABELS].T).clamp(min=1e-9)
        if charter.algorithm == "fedkt":
            labels = functional.one_hot(labels.argmax(1), labels.shape[1]).float()
        rows = Rows(TensorDataset(self.inputs, labels / labels.sum(1, keepdim=True)), torch.arange(len(labels)))
        hooks = {name: hook for name, hook in task.hooks.items() if name == "optimizer"}
        fit(replace(task, loss=_soft_loss, hooks=hooks), charter, model, rows, seed)

    def student(self, task: Task, charter: Charter, state: State) -> nn.Module:
        """A new model that has seen only the labels."""
        model = built(task, 0)
        self.teach(task, msgspec.structs.replace(charter, epochs=_STUDENT_EPOCHS), model, state, 0)
        return model


def first_labels(task: Task, charter: Charter, public: Public) -> State:
    require_own_steps(task, charter)
    with blaming_task("Trying the model on the public inputs"):
        shape = Public(public.inputs[:2]).logits(task, built(task, 0)).shape[1:]
    if len(shape) != 1 or not 2 <= shape[0] <= MOST_CLASSES or shape[0] * len(public.inputs) > MAX_VALUES:
        raise InputError(
            f"Distillation needs an output for each of 2 to {MOST_CLASSES:,} classes, and up to {MAX_VALUES:,} labels "
            f"in all. This model's outputs have the shape {list(shape)}. Change it, or choose another algorithm."
        )
    labels = np.full((shape[0], len(public.inputs)), 1 / shape[0], np.float32)
    origin = State(
        {LABELS: labels}, {**first_state([Tensor(LABELS, "float32", WEIGHTS)], {}).facts, _PUBLIC: public.hash}
    )
    return with_scorecard(origin, Scorecard(shape[0])) if charter.evaluate else origin


def with_own_model(task: Task, own_model: str | None, public: Public) -> Task:
    """`own_model` is a built-in model's name, or a file with a model() and perhaps an optimizer()."""
    if own_model is None:
        return task
    if re.fullmatch(r"linear|mlp:[1-9][0-9]{0,3}", name := own_model.strip().lower()):
        classes = Public(public.inputs[:2]).logits(task, built(task, 0)).shape[1]
        return replace(task, model=built_in_task(name, public.inputs[0].numel(), classes).model, unset_model=None)
    if not Path(own_model).is_file():
        raise InputError(f"--own-model must be linear, mlp:WIDTH or a Python file, and {own_model[:200]!r} is none.")
    own = load_task(Path(own_model), task_source(Path(own_model))[1])
    return replace(task, model=own.model, unset_model=None, hooks={**task.hooks, **own.hooks}, device=own.device)


@dataclass(frozen=True)
class DistillingTrainer:
    task: Task
    charter: Charter
    rows: Rows
    seed: int
    held: Rows
    public: Public

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        if not len(self.rows):
            raise CannotContributeError("it has no rows of data")
        steps, rows, vectors = TrainingFacts.of(state).steps, thinned(self.rows, state, memory), dict[str, Any]()
        charter = msgspec.structs.replace(self.charter, lr=lr_at(self.charter, steps))
        try:
            model = self._taught(charter, state, memory)
            if any(part.tallied for part in plan.parts):
                vectors |= measured(self.task, model, thinned(self.held, state, memory), plan, scorecard_of(state))
            if is_closing(state):
                return vectors, memory
            fit(self.task, charter, model, rows, self.seed + steps)
            chances = self.public.logits(self.task, model).softmax(1)
        except Exception as error:
            raise CannotContributeError(f"its training failed with {describe_failure(error)}") from error
        if not math.isfinite(chances.sum()):
            raise CannotContributeError("its training diverged to NaN or infinity; lower lr, or scale the data")
        if charter.algorithm == "fedkt":
            chances = functional.one_hot(chances.argmax(1), chances.shape[1]).double()
        change = (chances.T.numpy() - state.arrays[LABELS]).ravel()
        vectors |= encode_update({WEIGHTS: change}, 1, plan, np.random.default_rng([self.seed, steps]))
        return vectors, memory if plan.preparatory else memory.holding(OWN, own_layers(model, list(model.state_dict())))

    def personalise(self, origin: State, state: State, memory: State) -> Personal | None:
        def trained(model: nn.Module, epochs: int) -> nn.Module:
            if epochs:
                fit(self.task, msgspec.structs.replace(self.charter, epochs=epochs), model, self.rows, self.seed)
            return model

        if not len(self.rows):
            return None
        passes = self.charter.epochs * TrainingFacts.of(state).steps + self.charter.finetune
        with blaming_task("Training the personal model"):
            model = trained(self._taught(self.charter, state, memory), self.charter.finetune)
            measure = partial(evaluate, self.task, rows=self.held)
            return taken_home(model, len(self.held), measure, lambda: trained(built(self.task, self.seed), passes))

    def rehearse(self, origin: State) -> None:
        if origin.facts.get(_PUBLIC) != self.public.hash:
            raise InputError(
                "public() gives other inputs than it gave the founder. Use the same files, and nothing random."
            )
        with blaming_task("Trying the model on a few rows"):
            fit(self.task, self.charter, model := built(self.task, 0), self.rows.take(slice(4)), 0)
            shape = Public(self.public.inputs[:2]).logits(self.task, model).shape[1:]
        if shape != origin.arrays[LABELS].shape[:1]:
            raise InputError(
                f"--own-model has outputs of the shape {list(shape)}. Give it one for each of the classes."
            )

    def train_once(self, origin: State) -> None:
        try:
            self.contribute(origin, Plan((), preparatory=True), State())
        except CannotContributeError as reason:
            raise InputError(f"This peer would sit every round out: {reason}.") from reason

    def _taught(self, charter: Charter, state: State, memory: State) -> nn.Module:
        """A peer that has changed its architecture starts afresh."""
        model, own = built(self.task, self.seed), {name: torch.tensor(a) for name, a in memory.under(OWN).items()}
        if any(map(nn.parameter.is_lazy, model.parameters())):
            Public(self.public.inputs[:2]).logits(self.task, model)
        if {name: t.shape for name, t in own.items()} == {name: t.shape for name, t in model.state_dict().items()}:
            model.load_state_dict(own)
        if steps := TrainingFacts.of(state).steps:
            self.public.teach(self.task, charter, model, state, self.seed + steps)
        return model


def _soft_loss(output: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(output.float(), labels.float())
