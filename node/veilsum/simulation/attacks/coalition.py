"""What the peers of one attack know in a round. An attack is a function from this to an update for each of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from veilsum.charter.compression import compression_of
from veilsum.simulation.attacks.goals import Domain
from veilsum.trainers.model import ModelTrainer
from veilsum.trainers.rows import Rows
from veilsum_aggregator.encoding.direction import change_between
from veilsum_aggregator.encoding.rounding import resized, room_in, within
from veilsum_aggregator.jobs.training import WEIGHTS, TrainingFacts
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import Arrays, State

Floats: TypeAlias = NDArray[np.float64]
_FEWEST_SAMPLES = 3


class Update(NamedTuple):
    changes: Arrays  # flat, by group of tensors
    rows: int  # as claimed

    def with_weights(self, change: Floats) -> "Update":
        return Update({**self.changes, WEIGHTS: change}, self.rows)


@dataclass(frozen=True)
class Member:
    peer: int
    validator: bool
    trainer: ModelTrainer

    @property
    def rows(self) -> Rows:
        return self.trainer.rows

    @property
    def weight(self) -> int:
        return self.trainer.weight

    def train(self, state: State, rows: Rows) -> Update:
        """Honest training on any rows, for which it claims its own number."""
        return Update(replace(self.trainer, rows=rows).changes(state), self.weight)


@dataclass(frozen=True)
class Past:
    """What a coalition carries from round to round."""

    first: State
    previous: State | None = None  # the last that it attacked
    memory: dict[str, Any] = field(default_factory=dict)  # the attack's own notes


@dataclass(frozen=True)
class Coalition:
    """A *vector* is a change to the weights times its rows: what is really summed, bounded and scored."""

    members: Sequence[Member]
    peers: int  # in the whole federation
    state: State
    plan: Plan
    past: Past
    rng: np.random.Generator
    domain: Callable[[], Domain]  # only for data with classes
    outsiders: Callable[[], Sequence[Member]]  # the other peers with data, which only a worst case may look at

    @cached_property
    def honest(self) -> list[Update]:
        """What each member would have sent."""
        return [member.train(self.state, member.rows) for member in self.members]

    @cached_property
    def vectors(self) -> Floats:
        """The honest updates' vectors, one a row."""
        return np.stack([self._vector(update) for update in self.honest])

    @cached_property
    def samples(self) -> Floats:
        """Stand-ins for the other peers' vectors. Too few members to show a spread also train on resampled rows."""
        extra = []
        for number in range(_FEWEST_SAMPLES - len(self.members)):
            member = self.members[number % len(self.members)]
            resampled = member.rows.take(self.rng.integers(len(member.rows), size=len(member.rows)))
            extra.append(self._vector(member.train(self.state, resampled)))
        return np.vstack([self.vectors, *extra])

    @property
    def room(self) -> float:
        """The longest vector that passes the bound."""
        return next((room_in(part) for part in self.plan.parts if part.name == WEIGHTS), 0.0)

    @property
    def median_length(self) -> float:
        """Of the last round's vectors, rounded up by half an octave at most. With noise, only the bound is known."""
        return self.room if self.plan.noise else TrainingFacts.of(self.state).gauges[WEIGHTS].median

    @cached_property
    def step(self) -> Floats:
        """How the weights have moved since the coalition's last round: the last aggregate, or zeros at first."""
        return self._moved_since(self.past.previous or self.state)

    @cached_property
    def progress(self) -> Floats:
        """How the weights have moved since the start."""
        return self._moved_since(self.past.first)

    @cached_property
    def idle(self) -> list[Update]:
        """Updates that change nothing, and take no training."""
        arrays = self.state.arrays
        groups = TrainingFacts.of(self.state).groups(arrays)
        zeros = {name: np.zeros(sum(arrays[t.name].size for t in group)) for name, group in groups.items()}
        return [Update(zeros, member.weight) for member in self.members]

    def send(self, vectors: Floats, like: Sequence[Update] | None = None) -> list[Update]:
        """Updates with these vectors, or all with the same one. Rows and buffers are those of `like`, or honest."""
        if like is None:
            like = self.idle if self.idle[0].changes.keys() == {WEIGHTS} else self.honest  # train only if need be
        each = np.broadcast_to(vectors, (len(self.members), vectors.shape[-1]))
        return [update.with_weights(vector / update.rows) for update, vector in zip(like, each, strict=True)]

    def encoded(self, update: Update, rng: np.random.Generator, plan: Plan | None = None) -> Vectors:
        """Compressed as the charter says. An attacker carries nothing over."""
        compression = compression_of(self.members[0].trainer.charter)
        changes = {name: np.asarray(change, np.float64) for name, change in update.changes.items()}
        return compression.encode(self.state, changes, update.rows, plan or self.plan, rng).vectors

    def random_vectors(self, length: float) -> Floats:
        """One for each member, in a uniformly random direction."""
        return np.stack([resized(self.rng.standard_normal(len(self.step)), length) for _ in self.members])

    def moved(self, change: Floats) -> State:
        """The state after a change to its weights."""
        arrays, start = dict(self.state.arrays), 0
        for name in self._weights:
            old = arrays[name]
            arrays[name] = np.asarray(old + change[start : start + old.size].reshape(old.shape), old.dtype)
            start += old.size
        return State(arrays, self.state.facts)

    @cached_property
    def _weights(self) -> list[str]:
        return [tensor.name for tensor in TrainingFacts.of(self.state).groups(self.state.arrays)[WEIGHTS]]

    def _moved_since(self, earlier: State) -> Floats:
        return np.concatenate([change_between(earlier.arrays[name], self.state.arrays[name]) for name in self._weights])

    def _vector(self, update: Update) -> Floats:
        return within(update.rows * update.changes[WEIGHTS], self.room)


Craft: TypeAlias = Callable[[Coalition], Sequence[Update]]
