"""`job = "train"`: federated averaging, weighted by data size.

A trainer sends its change to the model times its row count, and the row count itself. Tensors
travel in groups with a bound each, so that large statistics cannot crowd out the weights. The first
round only measures how long the updates are. The contract counts the rounds.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.encoding.direction import direction_of
from veilsum_aggregator.encoding.gauge import Gauge, Histogram, histogram_part, mark
from veilsum_aggregator.encoding.rounding import length_of, quantise, room_in, stretches
from veilsum_aggregator.encoding.spreading import spread
from veilsum_aggregator.jobs.servers import Server
from veilsum_aggregator.model.plan import Part, Plan, Scoring, Vectors
from veilsum_aggregator.model.state import Arrays, State
from veilsum_aggregator.model.wire import MalformedError

Group: TypeAlias = Literal["weights", "statistics", "counters", "frozen", "personal"]
MAX_VALUES = 2**27  # beyond this, a bound that the masks can hide is too coarse to learn with
ROWS = "rows"
EFFORT = "effort"  # local steps times their learning rate, where the change is divided by that
COUNT = Part("count", 1, bound=1, one_hot=True)  # in place of the rows, where those are secret
WEIGHTS: Final = "weights"
# Statistics mix values of very different sizes, and are few, so they get more bits.
_PRECISION_BITS = {WEIGHTS: 18, "statistics": 24, "counters": 24, ROWS: 24, EFFORT: 20}
_FEWEST_ROWS = 4  # a sum is taken to have at least the median peer's rows over this
LAST_STEP = ".last_step"  # an array of the state. No name in a state_dict begins with a dot.


class Tensor(msgspec.Struct, frozen=True):
    """An entry of the model's `state_dict`."""

    name: str
    dtype: str  # torch's name for it; the state holds float32, float64 or int64
    group: Group
    aliases: tuple[str, ...] = ()  # other names of a tied tensor


class TrainingFacts(msgspec.Struct, frozen=True):
    tensors: tuple[Tensor, ...]
    gauges: dict[str, Gauge] = {}  # empty until the calibration round is done
    steps: int = 0  # training rounds done
    clipped: int = 0  # in the last sum, how many updates were clipped, in the part that was clipped most

    @classmethod
    def of(cls, state: State) -> "TrainingFacts":
        try:
            return msgspec.convert(state.facts, cls)
        except msgspec.ValidationError as error:
            raise MalformedError(f"the state is not a model: {error}") from error

    def groups(self, arrays: Arrays) -> dict[str, list[Tensor]]:
        """The tensors that travel, by the name of their part."""
        groups: dict[str, list[Tensor]] = {}
        for tensor in self.tensors:
            if tensor.group not in ("frozen", "personal") and arrays[tensor.name].size:
                groups.setdefault(tensor.group, []).append(tensor)
        return groups


def first_state(tensors: Sequence[Tensor], arrays: Arrays) -> State:
    return State(arrays, msgspec.to_builtins(TrainingFacts(tuple(tensors))))


@dataclass(frozen=True)
class TrainingJob:
    origin: State
    sample: float
    room: float
    server: Server | None = None  # without one, the weights move by their mean change
    scrutinised: bool = False  # the rule looks at each claim of rows, and needs the last step
    normalised: bool = (
        False  # as in FedNova (Wang et al. 2020): the weights move by the mean effort times the mean slope
    )

    def plan(self, state: State) -> Plan:
        facts = TrainingFacts.of(state)
        groups = facts.groups(state.arrays)
        lengths = {name: sum(state.arrays[t.name].size for t in group) for name, group in groups.items()} | {ROWS: 1}
        lengths |= {EFFORT: 1} if self.normalised else {}
        parts = {
            name: gauge.part(name, lengths[name], _PRECISION_BITS[name])
            for name in lengths
            if (gauge := facts.gauges.get(name)) and gauge.limit
        }
        scored = WEIGHTS in parts and (ROWS in parts or not self.scrutinised)
        scoring = self._scoring(state, facts, parts) if scored else None
        return Plan((*parts.values(), *map(histogram_part, lengths)), scoring, self.sample, not facts.gauges)

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        facts, arrays = TrainingFacts.of(state), dict(state.arrays)
        groups, parts = facts.groups(arrays), {part.name: part for part in plan.parts}
        measured = [*groups, ROWS, *[EFFORT] * self.normalised]
        histograms = {name: Histogram(total[histogram_part(name).name]) for name in measured}
        if ROWS in parts:
            rows = self.rows_in(state, plan, total)
            for name in groups.keys() & parts.keys():
                if self.scrutinised and name == WEIGHTS:
                    arrays[LAST_STEP] = total[name].astype(np.float32)
                step = parts[name].scale / rows
                if self.normalised and name == WEIGHTS:
                    step *= _total_effort(parts.get(EFFORT), total, histograms[EFFORT]) / rows
                self._move(arrays, groups[name], total[name], step)
        after = TrainingFacts(
            facts.tensors,
            {name: facts.gauges.get(name, Gauge()).follow(counts, self.room) for name, counts in histograms.items()},
            facts.steps + (not plan.preparatory),
            max(histogram.clipped for histogram in histograms.values()),
        )
        return State(arrays, {**state.facts, **msgspec.to_builtins(after)})

    def rows_in(self, state: State, plan: Plan, total: Vectors) -> float:
        """What a sum is divided by."""
        steps, part = int(total[ROWS][0]), plan.part(ROWS)
        if self.scrutinised and plan.scoring and plan.scoring.is_long_enough:
            # The rule has seen the claims themselves, and a false mark must not overrule it.
            return max(steps * part.scale, TrainingFacts.of(state).gauges[ROWS].median / _FEWEST_ROWS)
        return _plausible_rows(steps, part, Histogram(total[histogram_part(ROWS).name]))

    def _move(self, arrays: dict[str, NDArray[Any]], group: Sequence[Tensor], flat: NDArray[Any], step: float) -> None:
        """By a mean change, which is counted in steps."""
        unit = step
        # Buffers are only averaged: momentum would carry a small variance past zero.
        if self.server and group[0].group == WEIGHTS:
            (flat, moments), unit = self.server.step(flat * step, arrays), 1.0
            arrays.update(moments)
        arrays.update(moved(arrays, group, flat, unit, step))

    def _scoring(self, state: State, facts: TrainingFacts, parts: Mapping[str, Part]) -> Scoring:
        weights, median = parts[WEIGHTS], facts.gauges[WEIGHTS].median
        rows = facts.gauges[ROWS].median
        arrays = [(self.origin.arrays[t.name], state.arrays[t.name]) for t in facts.groups(state.arrays)[WEIGHTS]]
        return Scoring(
            weights,
            typical_length=min(weights.bound, 2 * median / weights.scale),
            progress=direction_of([(first.reshape(-1), now.reshape(-1)) for first, now in arrays]),
            last_step=direction_of([(None, state.arrays[LAST_STEP])]) if LAST_STEP in state.arrays else None,
            rows=parts.get(ROWS),
            outputs=outputs_of(state),
            fastest_pace=max(2, self.room / 2) * median / rows if self.scrutinised and rows else math.inf,
        )


def encode_update(changes: Arrays, rows: int, plan: Plan, rng: np.random.Generator) -> Vectors:
    """A trainer's vectors, from its flat change to each group of tensors. Any noise is left to the trainer."""
    if plan.noise:
        return {WEIGHTS: quantise(spread(changes[WEIGHTS]), plan.parts[0], rng)[0], COUNT.name: np.ones(1, np.int64)}
    parts = {part.name: part for part in plan.parts}
    lengths = {name: length_of(change) for name, change in changes.items()}
    weight = weight_of(lengths[WEIGHTS], rows, plan)
    # With too few rows for its length, it would look like a peer that has scaled its update up.
    claim = min(rows, max(weight, weight * lengths[WEIGHTS] / plan.scoring.fastest_pace)) if plan.scoring else weight
    vectors = {histogram_part(ROWS).name: mark(claim, clipped=weight < rows)}
    if ROWS in parts:
        vectors[ROWS], _ = quantise(np.array([claim]), parts[ROWS], rng)
    for name, change in sorted(changes.items()):
        # A part with no limit yet cannot travel, which after calibration is clipping too.
        clipped = lengths[name] > 0 and not plan.preparatory
        if name in parts:
            vectors[name], clipped = quantise(change, parts[name], rng, weight)
        vectors[histogram_part(name).name] = mark(rows * lengths[name], clipped)
    return vectors


def weight_of(length: float, rows: int, plan: Plan) -> float:
    """A peer too large for the bound counts for fewer rows. Keeping them in the divisor would shrink every step."""
    lengths = {ROWS: 1.0, WEIGHTS: length}
    return min([float(rows), *(room_in(part) / lengths[part.name] for part in plan.parts if lengths.get(part.name))])


def shared_tensors(state: State) -> Arrays:
    groups = TrainingFacts.of(state).groups(state.arrays).values()
    return {tensor.name: state.arrays[tensor.name] for group in groups for tensor in group}


def weights_in(state: State) -> int:
    return sum(state.arrays[t.name].size for t in TrainingFacts.of(state).tensors if t.group == WEIGHTS)


def outputs_of(state: State) -> int:
    """The width of the last layer, or of a narrower one that feeds no other. Too low only makes the rule lenient."""
    trained = [state.arrays[t.name] for t in TrainingFacts.of(state).tensors if t.group in (WEIGHTS, "personal")]
    shapes = [array.shape for array in trained if array.size]
    layers = [shape for shape in shapes if len(shape) > 1]
    inputs = {shape[1] for shape in layers}
    return min([shape[0] for shape in layers if shape[0] not in inputs] + [layers[-1][0]]) if layers else 1


def moved(arrays: Arrays, group: Sequence[Tensor], flat: NDArray[Any], unit: float, step: float) -> Arrays:
    """A group's tensors after a change of `flat` units. `step` is the finest that a mean can be."""
    return {t.name: _moved(t, arrays[t.name], change, unit, step) for t, change in _cut(flat, group, arrays)}


def _total_effort(part: Part | None, total: Vectors, histogram: Histogram) -> float:
    """No rule sees it, so it is kept near what the marks show. Negative claims could otherwise reverse the step."""
    if part is None:
        return 0.0
    least = math.fsum(min(lower, part.bound * part.scale) for lower, _ in histogram.ranges)
    return max(int(total[EFFORT][0]) * part.scale, least / _FEWEST_ROWS)


def _plausible_rows(steps: int, part: Part, histogram: Histogram) -> float:
    """The claimed total of rows, kept within what the histogram allows: it divides the whole sum."""
    limit = part.bound * part.scale
    least = math.fsum(min(lower, limit) for lower, _ in histogram.ranges)
    most = math.fsum(min(upper, limit) for _, upper in histogram.ranges)
    return max(min(steps * part.scale, most), least, part.scale)


def _cut(flat: NDArray[Any], tensors: Sequence[Tensor], arrays: Arrays) -> Iterator[tuple[Tensor, NDArray[Any]]]:
    start = 0
    for tensor in tensors:
        size = arrays[tensor.name].size
        yield tensor, flat[start : start + size]
        start += size


def _moved(tensor: Tensor, before: NDArray[Any], units: NDArray[Any], unit: float, step: float) -> NDArray[Any]:
    old, new = before.reshape(-1), np.empty(before.size, before.dtype)
    for where in stretches(len(old)):
        change = units[where] * unit
        if tensor.group == "counters":
            # CPUs differ on what a float too large for an integer becomes.
            new[where] = old[where] + np.rint(np.clip(change, -(2.0**62), 2.0**62)).astype(np.int64)
        elif tensor.name.endswith("running_var"):
            # Rounding, clipping or a cheat could take a variance below zero, and the outputs to NaN.
            new[where] = np.maximum(old[where] + change, np.minimum(old[where], step))
        else:
            new[where] = old[where] + change
    return new.reshape(before.shape)
