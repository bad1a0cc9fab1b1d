"""Giving each peer the trainer that its role calls for."""

import importlib
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import torch

from veilsum.simulation.attacks.catalogue import ATTACKS
from veilsum.simulation.attacks.coalition import Coalition, Craft, Member, Past
from veilsum.simulation.attacks.fit import check_fit
from veilsum.simulation.attacks.hooks import own_craft
from veilsum.simulation.attacks.measuring import domain_of
from veilsum.simulation.attacks.roles import attack_of, is_crafted
from veilsum.simulation.workloads import LearningWorkload, Workload, learns
from veilsum.trainers.fitting import seed_everything
from veilsum.trainers.privacy.by_peer import with_noise
from veilsum_aggregator.jobs.training import TrainingFacts
from veilsum_aggregator.model.interfaces import CannotContributeError, Trainer
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import State

Crafted: TypeAlias = tuple[Mapping[int, Vectors], Past]  # by peer
Crafting: TypeAlias = Callable[[str, Sequence[int], State, Plan, Past], Crafted]


def cast_trainers(workload: Workload, roles: Sequence[str]) -> list[Trainer]:
    """Every peer's trainer, in this process, for one run. Ask them from one thread, and round by round."""
    torch.set_num_threads(1)  # as in a worker, or the results would differ
    check_fit(workload, roles, workload.first_state())
    trainers = in_coalitions(workload.trainers, roles, partial(craft_round, workload))
    return [attack_of(role).wrap(trainer) for trainer, role in zip(trainers, roles, strict=True)]


def in_coalitions(honest: Sequence[Trainer], roles: Sequence[str], crafting: Crafting) -> list[Trainer]:
    """Peers that craft the same attack share a plot. An attack's `wrap` is left to the caller."""
    plots = {
        role: _Plot(partial(crafting, role, [peer for peer, other in enumerate(roles) if other == role]))
        for role in filter(is_crafted, set(roles))
    }
    return [
        _Plotter(peer, trainer, plots[role]) if role in plots else trainer
        for peer, (trainer, role) in enumerate(zip(honest, roles, strict=True))
    ]


def coalition_of(workload: LearningWorkload, peers: Sequence[int], state: State, plan: Plan, past: Past) -> Coalition:
    """A peer with no rows is left out."""
    recipe = workload.recipe

    def members(numbers: Iterable[int]) -> list[Member]:
        found = [Member(peer, peer < recipe.validators, workload.model_trainer(peer, state)) for peer in numbers]
        return [member for member in found if len(member.rows)]

    rng = np.random.default_rng([recipe.seed, TrainingFacts.of(state).steps, *peers])
    domain = partial(domain_of, workload, state)
    outsiders = partial(members, [peer for peer in range(recipe.peers) if peer not in peers])
    return Coalition(members(peers), recipe.peers, state, plan, past, rng, domain, outsiders)


def craft_round(workload: Workload, role: str, peers: Sequence[int], state: State, plan: Plan, past: Past) -> Crafted:
    """It keeps nothing between calls, so any worker can run it."""
    assert learns(workload)
    coalition = coalition_of(workload, peers, state, plan, past)
    seed_everything(int(coalition.rng.integers(2**63)))  # the attack must not depend on what this process did before
    updates = _craft_of(workload, role)(coalition) if coalition.members else []
    if plan.scoring:  # an attacker claims what it likes
        plan = replace(plan, scoring=replace(plan.scoring, fastest_pace=math.inf))
    vectors = {}
    for member, update in zip(coalition.members, updates, strict=True):
        if not all(np.isfinite(change).all() for change in update.changes.values()):
            raise CannotContributeError("its attack gave NaN or infinity")
        rng = np.random.default_rng([member.trainer.seed, TrainingFacts.of(state).steps])
        blank = {part.name: np.zeros(part.length, np.int64) for part in plan.parts}  # for what an attack leaves out
        vectors[member.peer] = {**blank, **with_noise(coalition.encoded(update, rng, plan), plan)}
    return vectors, replace(past, previous=state)


def _craft_of(workload: LearningWorkload, role: str) -> Craft:
    if role not in ATTACKS:
        return own_craft(workload.recipe, role)
    module, function = ATTACKS[role].craft.split(".")
    craft: Craft = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    return craft


class _Plot:
    """A coalition's side of the run: the first member to be asked has all the round's updates made."""

    def __init__(self, crafting: Callable[[State, Plan, Past], Crafted]) -> None:
        self._crafting, self._lock = crafting, threading.Lock()
        self._past: Past | None = None
        self._done: bytes | None = None
        self._vectors: Mapping[int, Vectors] = {}
        self._excuse = ""

    def see(self, state: State) -> Past:
        self._past = self._past or Past(state)
        return self._past

    def vectors(self, peer: int, state: State, plan: Plan) -> Vectors:
        with self._lock:
            if state.hash != self._done:
                try:
                    self._vectors, self._past = self._crafting(state, plan, self.see(state))
                    self._excuse = "it has no rows of data"
                except CannotContributeError as reason:
                    self._vectors, self._excuse = {}, str(reason)
                self._done = state.hash
            if peer not in self._vectors:
                raise CannotContributeError(self._excuse)
            return self._vectors[peer]


@dataclass(frozen=True)
class _Plotter:
    peer: int
    honest: Trainer
    plot: _Plot

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        if plan.preparatory:
            self.plot.see(state)
            return self.honest.contribute(state, plan, memory)
        return self.plot.vectors(self.peer, state, plan), memory
