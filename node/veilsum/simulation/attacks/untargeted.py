"""Attacks on the model's accuracy, by crafted vectors. docs/attacks.md names their papers.

The papers' statistics of the honest updates are estimated from the coalition's own.
"""

import math
from statistics import NormalDist

import numpy as np

from veilsum.simulation.attacks.coalition import Coalition, Floats, Update
from veilsum_aggregator.encoding.rounding import length_of, resized
from veilsum_aggregator.jobs.training import WEIGHTS

_FAR = 100  # past any usual bound, so the update fills it, and its mark in the histogram pushes the next one up
_LEAST_DEVIATIONS = 1.5
_STEERING = 0.5  # in median lengths


def scale(coalition: Coalition) -> list[Update]:
    return coalition.send(_FAR * coalition.vectors)


def noise(coalition: Coalition) -> list[Update]:
    return coalition.send(coalition.random_vectors(_FAR * coalition.median_length))


def ipm(coalition: Coalition) -> list[Update]:
    """The mean, reversed, and long enough that the sum is the opposite of the honest peers' sum."""
    attackers = len(coalition.members)
    return coalition.send(-2 * max(coalition.peers - attackers, 1) / attackers * coalition.samples.mean(axis=0))


def alie(coalition: Coalition) -> list[Update]:
    """Every value as many deviations off the mean as leaves enough honest peers further off to make a majority.

    The paper's number is near zero for a few dozen peers, so it has a floor.
    """
    others = coalition.peers - len(coalition.members)
    supporters = max(coalition.peers // 2 + 1 - len(coalition.members), 1)
    deviations = max(NormalDist().inv_cdf(max(1 - supporters / max(others, 1), 0.5)), _LEAST_DEVIATIONS)
    return coalition.send(coalition.samples.mean(axis=0) - deviations * _spread(coalition))


def min_max(coalition: Coalition) -> list[Update]:
    """As far off the mean as leaves it no further from any honest vector than two of those are from each other."""
    mean, direction = coalition.samples.mean(axis=0), _harmful_direction(coalition)
    diameter = _squared_distances(coalition.samples).max()

    def reach(offset: Floats) -> float:
        along = float(np.einsum("i,i", offset, direction))
        return along + math.sqrt(max(along**2 + diameter - length_of(offset) ** 2, 0))

    return coalition.send(mean + min(map(reach, coalition.samples - mean)) * direction)


def min_sum(coalition: Coalition) -> list[Update]:
    """As far off the mean as keeps its sum of squared distances to the honest vectors within the largest of theirs.

    That sum grows with the distance from the mean alone, so the limit is the furthest honest vector's distance.
    """
    mean = coalition.samples.mean(axis=0)
    return coalition.send(mean + max(map(length_of, coalition.samples - mean)) * _harmful_direction(coalition))


def fang(coalition: Coalition) -> list[Update]:
    """Every value three to four deviations off the mean, against its sign: the attack on a trimmed mean."""
    mean = coalition.samples.mean(axis=0)
    deviations = coalition.rng.uniform(3, 4, coalition.vectors.shape)
    return coalition.send(mean - np.sign(mean) * deviations * _spread(coalition))


def steer(coalition: Coalition) -> list[Update]:
    """Honest work, and under it the same noise from all: it pulls low-rank bases away, and a sketch magnifies it.

    The noise is sized by what compression leaves of it.
    """
    junk = coalition.random_vectors(coalition.median_length)[0]
    sent = coalition.encoded(coalition.send(junk)[0], coalition.rng).get(WEIGHTS, junk)
    scale = next((part.scale for part in coalition.plan.parts if part.name == WEIGHTS), 1)
    stretch = _STEERING * coalition.median_length / (scale * length_of(sent.astype(np.float64)) or 1)
    return coalition.send(coalition.vectors + stretch * junk, coalition.honest)


def _spread(coalition: Coalition) -> Floats:
    return np.asarray(coalition.samples.std(axis=0, ddof=1))


def _harmful_direction(coalition: Coalition) -> Floats:
    return -resized(coalition.samples.mean(axis=0), 1)


def _squared_distances(vectors: Floats) -> Floats:
    return np.array([[length_of(one - other) ** 2 for other in vectors] for one in vectors])
