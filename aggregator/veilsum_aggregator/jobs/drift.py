"""Methods that correct local steps for the drift toward a peer's own data.

Each sends one vector, as FedAvg does. A second one, such as a control variate, would pass the rule unscored.
"""

from dataclasses import dataclass

import numpy as np

from veilsum_aggregator.encoding.gauge import Histogram, histogram_part
from veilsum_aggregator.jobs.servers import Floats, narrowed
from veilsum_aggregator.jobs.training import ROWS, WEIGHTS, TrainingJob
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.roll import TRAINERS
from veilsum_aggregator.model.state import State

CONTROLS, SLOPE = ".controls", ".slope"  # arrays of the state
_ROWS_EACH, _IS_LOCAL, _OTHER_GAUGES = "rows_each", "is_local", "other_gauges"  # facts


@dataclass(frozen=True)
class ScaffoldJob(TrainingJob):
    """Karimireddy et al. (2020), option II, where a peer's new control variate follows from its update.

    So the total of the peers' control variates, each times its rows, follows from the sum. All point downhill.
    """

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        after = super().advance(state, plan, total)
        if not {WEIGHTS, ROWS} <= total.keys():
            return after
        controls = narrowed(state.arrays.get(CONTROLS, 0.0) + control_change(state, plan, total))
        updates = len(Histogram(total[histogram_part(ROWS).name]).ranges)
        rows_each = self.rows_in(state, plan, total) / max(updates, 1)
        return State({**after.arrays, CONTROLS: controls}, {**after.facts, _ROWS_EACH: rows_each})


def shared_control(state: State) -> Floats | float:
    """The rows of all peers are estimated. That changes how fast it converges, but not to what."""
    if CONTROLS not in state.arrays:
        return 0.0
    return np.asarray(state.arrays[CONTROLS].astype(np.float64) / (state.facts[_ROWS_EACH] * state.facts[TRAINERS]))


def control_change(state: State, plan: Plan, vectors: Vectors) -> Floats:
    """To a control variate times its rows. It is linear, so the peers' changes add up to that of the sum."""
    rows = int(vectors[ROWS][0]) * plan.part(ROWS).scale
    return np.asarray(vectors[WEIGHTS] * plan.part(WEIGHTS).scale - rows * shared_control(state))


@dataclass(frozen=True)
class SvrgJob(TrainingJob):
    """Konečný et al. (2016), Algorithm 3. Rounds that sum the slope and rounds of local steps take turns.

    Their updates differ in length, so each kind has its own bounds and calibrates them.
    """

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        after = super().advance(state, plan, total)
        if is_local(state):
            arrays = {name: array for name, array in after.arrays.items() if name != SLOPE}
        else:
            arrays = dict(state.arrays)
            if {WEIGHTS, ROWS} <= total.keys():
                arrays[SLOPE] = narrowed(total[WEIGHTS] * (plan.part(WEIGHTS).scale / self.rows_in(state, plan, total)))
        swapped = {"gauges": state.facts.get(_OTHER_GAUGES, {}), _OTHER_GAUGES: after.facts["gauges"]}
        return State(arrays, {**after.facts, **swapped, _IS_LOCAL: not is_local(state)})


def is_local(state: State) -> bool:
    return bool(state.facts.get(_IS_LOCAL))
