"""`job = "linear"`, `"logistic"` and `"svm"`: Newton's method, on the summed loss, slope and curvature of all rows.

Least squares takes one step. The weights are those of standardised terms, with a row for each class but the first. A
support vector machine with more than two classes sets each against all others, and has a row for each.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from math import fsum, sqrt

import numpy as np

from veilsum_aggregator.encoding.wide import Floats, Wide
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.summing import STEEPEST, SummingJob, kind_of
from veilsum_aggregator.jobs.survey import CLASS_WEIGHTS, FEWEST_ROWS, Terms, class_weights
from veilsum_aggregator.model.state import Arrays, State

COEFFICIENTS, ERRORS, DEPENDENT, STATUS = "coefficients", "errors", "dependent", "status"  # arrays
MOST_COEFFICIENTS = 400
_LAST, _LAST_LOSS, _LAST_FALL = ".last", ".last_loss", ".last_fall"
_SETTLED = 1e-8  # twice what one more step would take off the loss
_STILL = 1e-3  # the longest last step, as a share of its weight
_EXACT = 1e-11  # the share of the target's variance under which residuals are lost in rounding
_SEPARATED = 0.5  # with less loss in all, every row is on its own class's side
_DEPENDENT = 1e-10  # the share of a term's curvature that earlier terms leave, under which it adds nothing
_FAINTEST = 2.0**-40


class Status(IntEnum):
    FITTING = 0
    CONVERGED = 1
    SEPARATED = 2
    EXACT = 3


def coefficients_in(arrays: Arrays) -> Floats:
    classes = len((terms := Terms.of(arrays)).classes)
    outputs = classes if classes > 2 and kind_of(arrays) == "svm" else max(classes - 1, 1)
    return arrays.get(COEFFICIENTS, np.zeros((outputs, terms.width)))


def usual_square(terms: Terms) -> int:
    """A row's squared length. Under privacy, a longer row counts for less."""
    return 1 + len(terms.numbers) + len(terms.levels)


@dataclass(frozen=True)
class RegressionJob(SummingJob):
    ridge: float
    balanced: bool

    def obstacle(self, state: State) -> str | None:
        terms = Terms.of(state.arrays)
        if (count := coefficients_in(state.arrays).size) > MOST_COEFFICIENTS:
            return f"it would have {count:,} coefficients, and the limit is {MOST_COEFFICIENTS}. Ignore some columns"
        if self.noise:
            return None
        if terms.width == 1 or not terms.target_varies:
            return f"in the target, or in every other column, under {FEWEST_ROWS} rows differ from the rest. Bring more"
        if terms.rows < max(2 * terms.width, FEWEST_ROWS):
            return f"the sums of {terms.rows} rows with {terms.width} terms would show the rows. Bring more"
        if min(terms.classes, default=FEWEST_ROWS) < FEWEST_ROWS:
            return f"a class has under {FEWEST_ROWS} rows, which its sums would show. Bring more, or merge two classes"
        return None

    def sums(self, state: State) -> list[Wide]:
        """The loss, its slope, and the upper triangle of its curvature."""
        if state.arrays.get(STATUS):
            return []
        weights, square = coefficients_in(state.arrays), usual_square(Terms.of(state.arrays))
        slope, bend = {"svm": (STEEPEST, 2), "logistic": (1, 1 / 4)}.get(kind_of(state.arrays), (STEEPEST, 1))
        heaviest = max(class_weights(state.arrays, balanced=self.balanced), default=1)
        reach = heaviest * len(weights) * sqrt(slope * slope * square + bend * bend * square * square)
        return [Wide("sums", 1 + weights.size + weights.size * (weights.size + 1) // 2, 6, 6, reach)]

    def after(self, state: State, totals: Mapping[str, Floats], noise: Mapping[str, float]) -> Arrays:
        terms, before = Terms.of(state.arrays), coefficients_in(state.arrays)
        sums, weights = totals["sums"], before.ravel()
        penalty = self.ridge * (np.arange(len(weights)) % terms.width > 0)  # not on an intercept
        loss = sums[0] + fsum(penalty * weights * weights) / 2
        if _LAST in state.arrays and not loss <= state.arrays[_LAST_LOSS] + _SETTLED * (1 + abs(loss)):
            return {**state.arrays, COEFFICIENTS: (before + state.arrays[_LAST]) / 2}  # it overshot

        slope, curvature = sums[1 : 1 + len(weights)] + penalty * weights, np.zeros((len(weights),) * 2)
        upper = np.triu_indices(len(weights))
        curvature[upper] = curvature.T[upper] = sums[1 + len(weights) :]
        if self.noise:  # the damping outweighs the noise's largest eigenvalue, so each step goes downhill
            damping = penalty + 2 * sqrt(len(weights)) * noise["sums"]
            step = _solved(curvature + np.diag(damping), -slope)[1].reshape(before.shape)
            return {**state.arrays, COEFFICIENTS: before + step, STATUS: np.array(Status.FITTING, np.int64)}
        inverse, step = _solved(curvature + np.diag(penalty), -slope)
        fall, dependent, variance = -fsum(slope * step), inverse.diagonal() == 0, 1.0
        if terms.classes:
            is_still = bool((np.abs(step) <= _STILL * (1 + np.abs(weights))).all())
            status = self._status(loss, fall, float(state.arrays.get(_LAST_FALL, 1)), is_still=is_still)
        else:
            variance = (2 * loss - fall) / max(terms.rows - int((~dependent).sum()), 1)
            status = Status.CONVERGED if variance > _EXACT else Status.EXACT
        arrays = {COEFFICIENTS: before + step.reshape(before.shape), STATUS: np.array(status, np.int64)}
        arrays |= {DEPENDENT: dependent.reshape(before.shape).astype(np.int64), _LAST_FALL: np.array(fall)}
        # The inverse curvature is the covariance only of a plain fit that has come to rest.
        if status == Status.CONVERGED and not (self.ridge or self.balanced or CLASS_WEIGHTS in state.arrays):
            arrays[ERRORS] = _errors(inverse * variance, terms, state.arrays)
        return {**state.arrays, **arrays, _LAST: before, _LAST_LOSS: np.array(loss)}

    def _status(self, loss: float, fall: float, last_fall: float, *, is_still: bool) -> Status:
        """Where some rows are separated, the loss settles while the weights go on growing."""
        if not self.ridge and loss < _SEPARATED:
            return Status.SEPARATED
        if fall <= _SETTLED and (is_still or last_fall <= _SETTLED):
            return Status.CONVERGED if is_still or self.ridge else Status.SEPARATED
        return Status.FITTING


def centring(terms: Terms, arrays: Arrays) -> Floats:
    """The standardised terms of a row of zeros."""
    numbers, row = list(terms.numbers), np.eye(1, terms.width)[0]
    means, spreads = arrays[MEANS][numbers], arrays[SPREADS][numbers]
    with np.errstate(over="ignore"):
        row[1 : 1 + len(numbers)] = np.clip(-means / np.where(spreads > 0, spreads, np.inf), -1e50, 1e50)
    return np.asarray(row)


def _errors(covariance: Floats, terms: Terms, arrays: Arrays) -> Floats:
    """An intercept's is that at a row of zeros. The covariance is not kept, since it shows what the sums do."""
    variances, zeros = covariance.diagonal().reshape(-1, terms.width).copy(), centring(terms, arrays)
    for output, first in enumerate(range(0, len(covariance), terms.width)):
        own = slice(first, first + terms.width)
        variances[output, 0] = fsum((np.clip(covariance[own, own], -1e100, 1e100) * zeros * zeros[:, None]).ravel())
    return np.sqrt(np.maximum(variances, 0))


def _solved(matrix: Floats, right: Floats) -> tuple[Floats, Floats]:
    """The inverse and the solution, by sweeping. A term that depends on earlier ones gets zeros."""
    size, kept = len(right), np.zeros(len(right), bool)
    table = np.column_stack([matrix, right])
    with np.errstate(all="ignore"):
        for place in range(size):
            if (pivot := table[place, place]) > max(_DEPENDENT * matrix[place, place], _FAINTEST):
                row, column, kept[place] = table[place] / pivot, table[:, place].copy(), True
                table -= column[:, None] * row
                table[place], table[:, place] = row, -column / pivot
                table[place, place] = 1 / pivot
    # A cheat's sums can overflow, and a NaN's bits differ by CPU.
    table = np.clip(np.where(np.isnan(table), 0.0, table), -1e100, 1e100) * kept[:, None]
    return table[:, :size] * kept, table[:, size]
