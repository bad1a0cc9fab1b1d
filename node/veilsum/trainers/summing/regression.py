"""The trainer of `job = "linear"`, `"logistic"` and `"svm"`."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import expit, log_softmax

from veilsum.tables.features import standardised
from veilsum.tables.regression import Regression
from veilsum.trainers.summing.trainer import SummingTrainer
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.regression import coefficients_in, usual_square
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.summing import STEEPEST
from veilsum_aggregator.jobs.survey import class_weights
from veilsum_aggregator.model.state import State

# For each row: its loss, its slope by each output, and its curvature by each pair of outputs that has any.
Losses = tuple[Floats, Floats, Iterator[tuple[int, int, Floats]]]
_SOFTNESS = 0.1
_FINITE = 1e6


class RegressionTrainer(SummingTrainer):
    def _sums(self, state: State) -> dict[str, Floats]:
        fit, weights, is_private = Regression(state.arrays), coefficients_in(state.arrays), bool(self._job.noise)
        by_class = class_weights(state.arrays, balanced=self.charter.balanced)
        loss, slope, curvature = 0.0, np.zeros_like(weights), np.zeros((*weights.shape, *weights.shape))
        for where, design in fit.designs(self.examples.cells):
            targets = self.examples.targets[where]
            shares = by_class[targets.astype(int)] if len(by_class) else np.ones(len(targets))
            if is_private:
                design = design.clip(-_FINITE, _FINITE)
                shares = shares * np.minimum(usual_square(fit.terms) / np.square(design).sum(1), 1)
            if not len(by_class):
                targets = standardised(targets, fit.arrays[MEANS][-1:], fit.arrays[SPREADS][-1:]).clip(
                    -_FINITE, _FINITE
                )
            losses, slopes, bends = _LOSSES[self.charter.job](design @ weights.T, targets)
            loss += 0 if is_private else float(shares @ losses)
            slope += ((slopes.clip(-STEEPEST, STEEPEST) if is_private else slopes) * shares[:, None]).T @ design
            for one, other, bend in bends:
                curvature[one, :, other] += (design * (shares * bend)[:, None]).T @ design
        upper = curvature.reshape(weights.size, -1)[np.triu_indices(weights.size)]
        return {"sums": np.concatenate([[loss], slope.ravel(), upper])}


def _squares(outputs: Floats, targets: Floats) -> Losses:
    errors = outputs - targets[:, None]
    return np.square(errors[:, 0]) / 2, errors, iter([(0, 0, np.ones(len(errors)))])


def _logistic(outputs: Floats, targets: Floats) -> Losses:
    truth, logs = targets.astype(int), log_softmax(np.column_stack([np.zeros(len(outputs)), outputs]), axis=1)
    chances, pairs = np.exp(logs[:, 1:]), combinations_with_replacement(range(outputs.shape[1]), 2)
    bends = ((one, other, chances[:, one] * ((one == other) - chances[:, other])) for one, other in pairs)
    return -logs[np.arange(len(truth)), truth], chances - (truth[:, None] == np.arange(1, logs.shape[1])), bends


def _squared_hinge(outputs: Floats, targets: Floats) -> Losses:
    """The true curvature jumps at the margin, so two sums would differ by just the rows that crossed it. A soft one
    leads to the same solution."""
    signs = np.where(targets[:, None] == np.arange(outputs.shape[1]) + (outputs.shape[1] == 1), 1, -1)
    lacks = 1 - signs * outputs
    bends = ((own, own, 2 * expit(lack / _SOFTNESS)) for own, lack in enumerate(lacks.T))
    return np.square(np.maximum(lacks, 0)).sum(1), -2 * signs * np.maximum(lacks, 0), bends


_LOSSES = {"linear": _squares, "logistic": _logistic, "svm": _squared_hinge}
