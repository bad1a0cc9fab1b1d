"""A party's block of a linear model: its terms, made fit to be summed over, and its share of a prediction."""

from collections.abc import Sequence

import numpy as np

from veilsum.errors import InputError
from veilsum.tables.features import Cells
from veilsum.tables.schema import schema_in
from veilsum.vertical.side import Side, design_of
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.survey import FEWEST_ROWS, Terms
from veilsum_aggregator.model.state import Arrays
from veilsum_aggregator.model.wire import MalformedError

ROWS_PER_TERM = 10
_FEWEST_COLUMNS, _FEWEST_PATTERNS = 3, 100  # behind a share, which takes about 80 values
_FEWEST_BINARY_PATTERNS = 1000  # a sum of few yes-or-no columns can be taken apart without knowing their weights
_GRAINS = 16  # in a share's standard deviation. With 8, rounding alone can cost 0.002 of AUC.
_MOST_LEVERAGE, _SHRINKING, _MOST_SHRINKINGS = 0.5, 0.75, 200
_FAINTEST = 1e-9  # the variance of a direction that counts as none
_FINITE, _FINEST = 1e6, 1e-100
_VERSION, _WEIGHTS, _INTERCEPT, _GRAIN = "block_version", "weights", "intercept", "grain"


class Block:
    """Some rows along whitened directions, and then the intercept's if there is one. No column is longer than 1."""

    def __init__(self, terms: Floats, ridge: float, curvature: float, *, has_intercept: bool) -> None:
        centred, self._centre = discreet(terms)
        self._basis = whitening(centred, ridge / curvature)
        self.columns = np.hstack([centred @ self._basis, np.full((len(terms), int(has_intercept)), len(terms) ** -0.5)])
        self.penalty = np.append(ridge * np.square(self._basis).sum(0), [0.0] * has_intercept)
        self.width: int = self.columns.shape[1]

    def for_terms(self, weights: Floats) -> tuple[Floats, Floats]:
        """From columns by outputs: terms by outputs, and the intercepts."""
        along, constant = np.split(weights, [self._basis.shape[1]])
        return self._basis @ along, constant.sum(0) / len(self.columns) ** 0.5 - self._centre @ self._basis @ along


def terms_of(described: Arrays, cells: Cells) -> Floats:
    return design_of(described, cells).clip(-_FINITE, _FINITE)


def discreet(terms: Floats) -> tuple[Floats, Floats]:
    """The terms less their centre, and that centre, without what would let a total stand for a few rows.

    A term in which few rows differ from the rest becomes zero. A row that has a direction nearly to itself is drawn
    towards the centre until it has not.
    """
    is_common = (terms != np.median(terms, axis=0)).sum(0) >= FEWEST_ROWS
    centred, centre = terms * is_common, np.zeros(terms.shape[1])
    for _ in range(_MOST_SHRINKINGS):
        centre += (shift := centred.mean(0))
        centred -= shift
        if not (stands_out := np.square(centred @ whitening(centred, 0)).sum(1) > _MOST_LEVERAGE).any():
            return centred, centre
        centred[stands_out] *= _SHRINKING
    return np.zeros_like(terms), centre


def whitening(centred: Floats, ridge: float) -> Floats:
    """Terms by directions, the widest first. Along these the rows are uncorrelated, and no column is longer than 1."""
    squares, directions = np.linalg.eigh(centred.T @ centred)
    kept = np.flatnonzero(squares > _FAINTEST * len(centred))[::-1]
    return np.asarray(directions[:, kept] / np.sqrt(squares[kept] + ridge))


def require_cover(described: Arrays, terms: Floats) -> None:
    """For a party that is to send shares. One must not stand for just one set of values."""
    named, directions = Terms.of(described), whitening(discreet(terms)[0], 0).shape[1]
    columns = len({*named.numbers, *named.flags}) + sum(len(levels) > 1 for levels in named.levels)
    is_binary = directions <= columns and all(len(np.unique(term)) <= 2 for term in terms.T)
    patterns, fewest = len(np.unique(terms, axis=0)), _FEWEST_BINARY_PATTERNS if is_binary else _FEWEST_PATTERNS
    if (columns := min(columns, directions)) < _FEWEST_COLUMNS or patterns < fewest:
        raise InputError(
            f"This party's share of a prediction would show its values: it has {columns} useful columns, with "
            f"{patterns:,} different rows. Bring at least {_FEWEST_COLUMNS} columns, with {fewest:,} different rows."
        )


def rarest(side: Side) -> int:
    """The rows of the rarest class, or those whose quantity is not the usual one. Raises InputError if they are few."""
    if classes := len(side.schema.classes):
        rows = int(np.bincount(side.targets.astype(int), minlength=classes).min())
    else:
        rows = int((side.targets != np.median(side.targets)).sum())
    if rows < FEWEST_ROWS:
        raise InputError(
            f"Only {rows} shared rows have {'the rarest class' if classes else 'an unusual value'} of "
            f"{side.schema.target!r}, and totals would show which. Bring {FEWEST_ROWS}, or merge two classes."
        )
    return rows


def part_of(described: Arrays, weights: Floats, intercept: Floats, scores: Floats, scatter: float) -> Arrays:
    """`weights` are terms by outputs. Rounding must cost little beside `scatter`, which no model could explain."""
    low, high = np.quantile(scores, [0.05, 0.95], axis=0)
    spread = np.where(high > low, (high - low) / 3.3, scores.std(0))  # the same for a bell curve, but wild rows aside
    grain = np.minimum(spread / _GRAINS, scatter / 4).clip(_FINEST)
    return {**described, _VERSION: np.array(1, np.int64), _WEIGHTS: weights, _INTERCEPT: intercept, _GRAIN: grain}


def scores_of(part: Arrays, cells: Cells) -> Floats:
    if part.get(_VERSION) != 1:
        raise InputError("This part of a model is from another job, or another version of Veilsum. Train it again.")
    return np.asarray(terms_of(part, cells) @ part[_WEIGHTS] + part[_INTERCEPT])


def share(part: Arrays, cells: Cells) -> Floats:
    """Rounded, since an exact sum shows its terms. Unlike noise, that does not wear off if it is asked for again."""
    return np.asarray(np.rint(scores_of(part, cells) / part[_GRAIN]) * part[_GRAIN] + 0.0)  # -0.0 would tell a bit


def with_shares(part: Arrays, cells: Cells, shares: Sequence[Floats]) -> Floats:
    """The sum of all parties' scores. Those of the first class are zeros."""
    own = scores_of(part, cells)
    if any(other.shape != own.shape or not (np.abs(other) < 1 / _FINEST).all() for other in shares):
        raise MalformedError("its share of a prediction has another size than is due, or is not finite")
    return np.pad(sum(shares, own), ((0, 0), (int(bool(schema_in(part).classes)), 0)))
