"""Attacks that train on false labels. docs/attacks.md names their papers."""

from collections.abc import Iterator

from veilsum.simulation.attacks.attack import Aim
from veilsum.simulation.attacks.coalition import Coalition, Member, Update
from veilsum.simulation.attacks.goals import Labelled
from veilsum_aggregator.encoding.rounding import length_of, within
from veilsum_aggregator.jobs.training import WEIGHTS

_PIECES = 4  # of a distributed trigger
_ALTERNATIONS = 4
_PROJECTION = 2  # a projected update's greatest length, in median ones


def label_flip(coalition: Coalition) -> list[Update]:
    last = coalition.domain().classes - 1
    return [
        member.train(coalition.state, Labelled(own.inputs, (last - own.labels.long()).to(own.labels.dtype)).rows())
        for member, own in zip(coalition.members, _data(coalition), strict=True)
    ]


def class_flip(coalition: Coalition) -> list[Update]:
    """Unscaled, the honest rows of the class would undo it every round."""
    return _projected(coalition, "class")


def backdoor(coalition: Coalition) -> list[Update]:
    return list(_poisoned(coalition, "trigger"))


def backdoor_replace(coalition: Coalition) -> list[Update]:
    """Scaled up, so that the average lands on the attackers' model."""
    boost = coalition.peers / len(coalition.members)
    return [update.with_weights(boost * update.changes[WEIGHTS]) for update in _poisoned(coalition, "trigger")]


def backdoor_distributed(coalition: Coalition) -> list[Update]:
    """No member trains on the whole trigger, unless it is alone."""
    return list(_poisoned(coalition, "trigger", pieces=min(len(coalition.members), _PIECES)))


def backdoor_edge(coalition: Coalition) -> list[Update]:
    return _projected(coalition, "edge")


def stealth(coalition: Coalition) -> list[Update]:
    """By turns a boosted step for the backdoor, and a step back towards a good model and the honest updates.

    It ends no further from the honest mean than the furthest honest vector.
    """
    mean, share = coalition.samples.mean(axis=0), len(coalition.members) / coalition.peers
    radius = max(map(length_of, coalition.samples - mean))
    pool = coalition.domain().wanted("trigger", Labelled.joined(_data(coalition)))
    if not len(pool):
        return coalition.honest

    def alternate(member: Member, honest: Update) -> Update:
        change = usual = mean / honest.rows
        for places in coalition.rng.integers(honest.rows, size=(_ALTERNATIONS, honest.rows // _ALTERNATIONS + 2)):
            foreseen = coalition.moved(usual + share * (change - usual))
            poison = pool.take(coalition.rng.integers(len(pool), size=len(places)))
            # Beside clean rows, or the step would only teach the model to give everything the class.
            mixed = Labelled.joined([Labelled.of(member.rows.take(places)), poison])
            change = change + member.train(foreseen, mixed.rows()).changes[WEIGHTS] / share
            change = change + member.train(coalition.moved(change), member.rows.take(places)).changes[WEIGHTS]
            change = usual + within(change - usual, radius / honest.rows)
        return honest.with_weights(change)

    return list(map(alternate, coalition.members, coalition.honest))


def _data(coalition: Coalition) -> list[Labelled]:
    return [Labelled.of(member.rows) for member in coalition.members]


def _projected(coalition: Coalition, aim: Aim) -> list[Update]:
    """Scaled up as for a replacement, but only to a length that an honest update could have."""
    boost, radius = coalition.peers / len(coalition.members), _PROJECTION * coalition.median_length
    return [
        update.with_weights(within(boost * update.changes[WEIGHTS], radius / update.rows))
        for update in _poisoned(coalition, aim)
    ]


def _poisoned(coalition: Coalition, aim: Aim, pieces: int = 1) -> Iterator[Update]:
    """Each member adds half as many poisoned rows to its own. They come from all members: it may lack the class."""
    domain, data = coalition.domain(), _data(coalition)
    everything = Labelled.joined(data)
    for place, (member, own) in enumerate(zip(coalition.members, data, strict=True)):
        pool = domain.wanted(aim, everything, place, pieces)
        if len(pool):
            poison = pool.take(coalition.rng.integers(len(pool), size=len(own) // 2 + 1))
            own = Labelled.joined([own.take(~own.has(domain.source)) if aim == "class" else own, poison])
        yield member.train(coalition.state, own.rows())
