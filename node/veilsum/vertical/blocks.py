"""A party's block of a linear model: its terms, made fit to be summed over, and its share of a prediction."""

from collections.abc import Sequence

import numpy as np

from veilsum.errors import InputError
from veilsum.tables.features import Cells
from veilsum.vertical.side import design_of
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.survey import FEWEST_ROWS, Terms
from veilsum_aggregator.model.state import Arrays
from veilsum_aggregator.model.wire import MalformedError

ROWS_PER_TERM = 10
_FEWEST_COLUMNS, _FEWEST_PATTERNS = 3, 100  # behind a share, which takes about 40 values
_GRAINS = 8  # in a share's standard deviation
_MOST_LEVERAGE = 0.5
_FAINTEST = 1e-9  # the variance of a direction that counts as none
_FINITE = 1e6
_VERSION, _WEIGHTS, _INTERCEPT, _GRAIN = "block_version", "weights", "intercept", "grain"


def terms_of(described: Arrays, cells: Cells) -> Floats:
    return design_of(described, cells).clip(-_FINITE, _FINITE)


def discreet(terms: Floats) -> tuple[Floats, Floats]:
    """The terms less their centre, and that centre, without what would let a total stand for a few rows.

    A term in which few rows differ from the rest becomes zero. So does a row that has a direction nearly to itself.
    """
    is_common = (terms != np.median(terms, axis=0)).sum(0) >= FEWEST_ROWS
    is_kept = np.ones(len(terms), bool)
    while is_kept.any():
        centre = terms[is_kept].mean(0)
        centred = (terms - centre) * is_common * is_kept[:, None]
        if not (stands_out := np.square(centred @ whitening(centred, 0)).sum(1) > _MOST_LEVERAGE).any():
            return centred, centre
        is_kept &= ~stands_out
    return np.zeros_like(terms), terms.mean(0)


def whitening(centred: Floats, ridge: float) -> Floats:
    """Terms by directions, the widest first. Along these the rows are uncorrelated, and no column is longer than 1."""
    squares, directions = np.linalg.eigh(centred.T @ centred)
    kept = np.flatnonzero(squares > _FAINTEST * len(centred))[::-1]
    return np.asarray(directions[:, kept] / np.sqrt(squares[kept] + ridge))


def require_cover(described: Arrays, centred: Floats) -> None:
    """For a party that is to send shares. Each is one number, and must not stand for one set of values."""
    terms = Terms.of(described)
    columns = len({*terms.numbers, *terms.flags}) + sum(len(levels) > 1 for levels in terms.levels)
    columns, patterns = min(columns, whitening(centred, 0).shape[1]), len(np.unique(centred, axis=0))
    if columns < _FEWEST_COLUMNS or patterns < _FEWEST_PATTERNS:
        raise InputError(
            f"This party has {columns} useful columns, with {patterns:,} different rows, so its share of a prediction "
            f"would show its values. Bring at least {_FEWEST_COLUMNS} columns, with {_FEWEST_PATTERNS} different rows."
        )


def part_of(described: Arrays, weights: Floats, intercept: Floats, scores: Floats, scatter: float) -> Arrays:
    """`weights` are terms by outputs. Rounding must cost little beside `scatter`, which no model could explain."""
    grain = np.minimum(scores.std(0) / _GRAINS, scatter / 4).clip(1 / _FINITE)
    return {**described, _VERSION: np.array(1, np.int64), _WEIGHTS: weights, _INTERCEPT: intercept, _GRAIN: grain}


def scores_of(part: Arrays, cells: Cells) -> Floats:
    if part.get(_VERSION) != 1:
        raise InputError("This part of a model is from another job, or another version of Veilsum. Train it again.")
    return np.asarray(terms_of(part, cells) @ part[_WEIGHTS] + part[_INTERCEPT])


def share(part: Arrays, cells: Cells) -> Floats:
    """Rounded, since an exact sum shows its terms. Unlike noise, that does not wear off if it is asked for again."""
    return np.asarray(np.rint(scores_of(part, cells) / part[_GRAIN]) * part[_GRAIN] + 0.0)  # -0.0 would tell a bit


def with_shares(own: Floats, shares: Sequence[Floats]) -> Floats:
    if any(other.shape != own.shape or not (np.abs(other) < _FINITE**3).all() for other in shares):
        raise MalformedError("its share of a prediction has another size than is due, or is not finite")
    return sum(shares, own)
