"""The levels that cover all of a peer's data. Training is as usual, and its whole change is cut to `dp.clip`."""

import math

import numpy as np

from veilsum.charter.budget import Budget
from veilsum.trainers.privacy.randomness import discrete_gaussian, gaussian
from veilsum.trainers.privacy.training import Floats, PrivateTraining, Release, Turn
from veilsum.trainers.rows import Rows
from veilsum_aggregator.encoding.rounding import stretches, within
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import State

_PAID_FOR = "paid_for"  # a fact of the memory: the hash of a state
_CLIPS_COMPRESSED = 16  # compression may shorten a change, so the bound does the cutting. This only keeps it finite.


class PeerLevel(PrivateTraining):
    """The noise travels beside the change: see `with_noise`."""

    def _costs(self, turn: Turn, memory: State) -> bool:
        """The seats open one sum from a state at most, so a void round is free."""
        return memory.facts.get(_PAID_FOR) != turn.state.hash

    def _release(self, rows: Rows, turn: Turn, budget: Budget, memory: State) -> Release:
        change = _trained(turn, _CLIPS_COMPRESSED * self.charter.dp_clip)
        return Release(change, 1, State(memory.arrays, {**memory.facts, _PAID_FOR: turn.state.hash}))


class LocalLevel(PrivateTraining):
    carries_over = False  # it would be noise, and crowd out the next change

    def _costs(self, turn: Turn, memory: State) -> bool:
        return not turn.plan.preparatory

    def _release(self, rows: Rows, turn: Turn, budget: Budget, memory: State) -> Release:
        clip = self.charter.dp_clip
        if turn.plan.preparatory:  # that round only measures lengths, and this one is known without the rows
            change = turn.no_change()
            change += clip / math.sqrt(len(change))
        else:
            change = _trained(turn, clip)
        # Any two changes are at most twice the clip apart.
        for where in stretches(len(change)):
            change[where] += gaussian(where.stop - where.start).numpy() * (2 * clip * budget.noise)
        return Release(change, 1, memory)


def with_noise(vectors: Vectors, plan: Plan) -> Vectors:
    """Its bound is so far out that it is passed less than once in 10**20 draws."""
    if plan.noise is None:
        return vectors
    return {**vectors, plan.noise.part.name: discrete_gaussian(plan.noise.part.length, plan.noise.spread).numpy()}


def _trained(turn: Turn, longest: float) -> Floats:
    change = turn.change_by(turn.plainly)
    return turn.no_change() if change is None else within(change.astype(np.float64), longest)
