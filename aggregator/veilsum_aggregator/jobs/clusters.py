"""`job = "kmeans"`: Lloyd's method on standardised columns, from several starts in the same rounds."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from math import fsum, sqrt

import numpy as np

from veilsum_aggregator.encoding.wide import Floats, Wide
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.summing import FARTHEST, SummingJob
from veilsum_aggregator.jobs.survey import FEWEST_ROWS, Terms
from veilsum_aggregator.model.state import Arrays, State

CENTRES, START, SIZES, SETTLED = "centres", "start", "sizes", "settled"  # arrays, of the best start so far
GIVEN = ".given"  # the founder's first centres, in the units of the columns of numbers
MOST_VALUES = 400_000  # in the centres of all starts
_ALL_CENTRES, _ALL_SIZES, _MERITS, _MOVING = ".centres", ".sizes", ".merits", ".moving"
_STILL = 1e-4  # the squared shift of all centres, as scikit-learn's `tol`
_STEPS_TO_RESEAT = 15
_NEAR = 2.0**-4  # starts lie this near the mean, so that each centre takes the rows that lie its way


def width_of(terms: Terms) -> int:
    """The numbers, and then a mark for each category."""
    return len(terms.numbers) + sum(map(len, terms.levels))


@dataclass(frozen=True)
class ClustersJob(SummingJob):
    clusters: int
    starts: int

    def obstacle(self, state: State) -> str | None:
        if not (width := width_of(terms := Terms.of(state.arrays))):
            return f"in every column, under {FEWEST_ROWS} rows differ from the rest. Bring more"
        if self.starts * self.clusters * (width + 1) > MOST_VALUES:
            return f"its centres would have over {MOST_VALUES:,} values. Lower clusters or starts"
        if not self.noise and terms.rows < 2 * FEWEST_ROWS * self.clusters:
            return f"{self.clusters} clusters of {terms.rows} rows would show the rows. Lower clusters, or bring more"
        return None

    def moving(self, state: State) -> Floats:
        """The centres of each start that has not settled."""
        centres = state.arrays[_ALL_CENTRES] if _ALL_CENTRES in state.arrays else self._first(state.arrays)
        return centres[state.arrays.get(_MOVING, np.ones(len(centres))) > 0]

    def sums(self, state: State) -> list[Wide]:
        """For each cluster, its rows and their total."""
        (starts, _, width), terms = self.moving(state).shape, Terms.of(state.arrays)
        reach = sqrt(starts * (1 + FARTHEST * FARTHEST * len(terms.numbers) + len(terms.levels)))
        return [Wide("sums", starts * self.clusters * (1 + width), 6, 6, reach)] * bool(starts)

    def after(self, state: State, totals: Mapping[str, Floats], noise: Mapping[str, float]) -> Arrays:
        first, step = self._first(state.arrays), state.facts["steps"]
        fresh = {_ALL_CENTRES: first, _ALL_SIZES: np.zeros(first.shape[:2]), _MERITS: np.zeros(len(first))}
        centres, sizes, merits = (state.arrays.get(name, array).copy() for name, array in fresh.items())
        moving = state.arrays.get(_MOVING, np.ones(len(first), np.int64)).copy()
        all_sums = totals["sums"].reshape(-1, self.clusters, 1 + first.shape[2])
        for start, sums in zip(np.flatnonzero(moving).tolist(), all_sums, strict=True):
            rows, is_kept = sums[:, 0], sums[:, 0] >= max(FEWEST_ROWS, 3 * noise["sums"])
            means = np.where(is_kept[:, None], sums[:, 1:] / rows[:, None], 0.0)
            # The mean of a few rows would show them, so their centre stays, or early on splits the largest cluster.
            aside = means[rows.argmax()] + _drawn(means.shape, f"{start} {step}") * _NEAR
            is_spare = ~is_kept & (step < np.where(rows < 1, _STEPS_TO_RESEAT, _STEPS_TO_RESEAT // 5))
            moved = np.where(is_kept[:, None], means, np.where(is_spare[:, None], aside, centres[start]))
            moving[start] = bool(self.noise) or fsum(np.square(moved - centres[start]).ravel()) > _STILL
            centres[start], sizes[start] = moved, np.where(is_kept, np.rint(rows), 0)
            merits[start] = fsum((means * sums[:, 1:]).ravel())  # what it takes off the squared distances
        best = int(merits.argmax())
        own = {CENTRES: centres[best], START: first[best], SIZES: sizes[best], SETTLED: np.array(1 - moving[best])}
        return {**state.arrays, **own, _ALL_CENTRES: centres, _ALL_SIZES: sizes, _MERITS: merits, _MOVING: moving}

    def _first(self, arrays: Arrays) -> Floats:
        """No row has a say in them."""
        centres = _drawn((self.starts, self.clusters, width_of(terms := Terms.of(arrays))), "first") * _NEAR
        if GIVEN in arrays:
            numbers, centres = list(terms.numbers), np.zeros_like(centres)
            with np.errstate(all="ignore"):
                scaled = (arrays[GIVEN] - arrays[MEANS])[:, numbers] / arrays[SPREADS][numbers]
            centres[:, :, : len(numbers)] = np.clip(np.nan_to_num(scaled), -1e50, 1e50)
        return centres


def _drawn(shape: tuple[int, ...], label: str) -> Floats:
    """From -1 to 1, and the same for everybody."""
    stream = hashlib.shake_128(f"veilsum centres {label}".encode()).digest(2 * int(np.prod(shape)))
    return np.asarray(np.frombuffer(stream, "<i2").reshape(shape) / 2.0**15)
