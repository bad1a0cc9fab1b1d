"""Attacks that are after pay or influence, rather than damage."""

import math

from veilsum.simulation.attacks.coalition import Coalition, Update
from veilsum_aggregator.encoding.rounding import length_of, resized

_INFLATION = 100
_DISGUISE = 0.1  # the length of a copy's noise, as a share of the original's


def inflate(coalition: Coalition) -> list[Update]:
    return [Update(changes, _INFLATION * rows) for changes, rows in coalition.honest]


def free_ride(coalition: Coalition) -> list[Update]:
    return coalition.idle


def free_ride_noise(coalition: Coalition) -> list[Update]:
    return coalition.send(coalition.random_vectors(coalition.median_length), like=coalition.idle)


def replay(coalition: Coalition) -> list[Update]:
    """The last aggregate, as long as a usual update. Until there is one, noise."""
    if not coalition.step.any():
        return free_ride_noise(coalition)
    return coalition.send(resized(coalition.step, coalition.median_length), like=coalition.idle)


def replay_padded(coalition: Coalition) -> list[Update]:
    """With as much noise again, so that it is no more like the last step than an honest update is."""
    length = coalition.median_length / math.sqrt(2)
    return coalition.send(resized(coalition.step, length) + coalition.random_vectors(length))


def replay_stale(coalition: Coalition) -> list[Update]:
    """The step before the last, against which no score is taken."""
    stale, coalition.past.memory["step"] = coalition.past.memory.get("step", coalition.step), coalition.step
    return coalition.send(resized(stale, coalition.median_length)) if stale.any() else free_ride_noise(coalition)


def sybil(coalition: Coalition) -> list[Update]:
    """Only the member with the most rows trains."""
    worker = max(coalition.members, key=lambda member: len(member.rows))
    work = worker.train(coalition.state, worker.rows)
    vector = work.rows * work.changes["weights"]
    copies = vector + coalition.random_vectors(_DISGUISE * length_of(vector))
    return coalition.send(copies, like=[work] * len(coalition.members))
