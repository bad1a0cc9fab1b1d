"""`dp.level = "peer"`: federated averaging whose sum opens only with noise in it.

A round opens nothing else that depends on data. The bound is fixed, each peer counts once, and only the weights travel.
"""

import math
from dataclasses import dataclass

from veilsum_aggregator.encoding.gauge import MAX_EXPOSURE
from veilsum_aggregator.encoding.spreading import gathered, spread_length
from veilsum_aggregator.jobs.training import COUNT, WEIGHTS, TrainingFacts, TrainingJob, weights_in
from veilsum_aggregator.model.plan import Noise, Part, Plan, Vectors
from veilsum_aggregator.model.state import State

NOISE = "noise"
_MOST_STEPS = 2**16
_TAIL = 10  # standard deviations between a noise vector's usual length and its bound
# A discrete Gaussian is a continuous one, rounded by another discrete one of this spread, and so is a sum of them:
# both to within exp(-600) (Peikert 2010, Theorem 3.1; Kairouz et al. 2021, Theorem 1). So the usual accounting holds.
_SMOOTHING = 8


@dataclass(frozen=True, kw_only=True)
class NoisyJob(TrainingJob):
    clip: float  # the longest change of one peer
    noise: float  # its standard deviation in a sum, in units of the clip, without what the colluders gave
    givers: int
    colluders: int
    exposure: float  # the most that an update's bound times the root of its length may be, for the masks' sake

    def plan(self, state: State) -> Plan:
        length = spread_length(weights_in(state))
        share, reach = self.noise / math.sqrt(self.givers - self.colluders), math.sqrt(length) + _TAIL
        fitting = min(self.exposure / reach, 2 * MAX_EXPOSURE / (share * reach * reach), _MOST_STEPS)
        steps = max(math.floor(fitting), 1)
        weights = Part(WEIGHTS, length, steps, self.clip / steps)
        spread = math.sqrt(share * steps * (share * steps) + _SMOOTHING**2)
        noise = Noise(Part(NOISE, length, math.ceil(spread * reach), weights.scale), self.givers, spread)
        return Plan((weights, COUNT, noise.part), sample=self.sample, noise=noise)

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        facts, arrays, count = TrainingFacts.of(state), dict(state.arrays), max(int(total[COUNT.name][0]), self.givers)
        change = gathered(total[WEIGHTS], weights_in(state))
        self._move(arrays, facts.groups(arrays)[WEIGHTS], change, plan.parts[0].scale / count)
        return State(arrays, {**state.facts, "steps": facts.steps + 1})


def is_fine_enough(plan: Plan) -> bool:
    """Whether rounding leaves an update most of its bound. It takes about half a step for each value."""
    return plan.parts[0].bound >= math.sqrt(plan.parts[0].length) + _TAIL
