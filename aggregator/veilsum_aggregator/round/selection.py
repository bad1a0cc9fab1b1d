"""Who takes part in a round, and whose updates are summed."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from veilsum_aggregator.model.interfaces import Verdict
from veilsum_aggregator.model.state import FULL, Reputations, Standings
from veilsum_aggregator.model.wire import digest

Groups: TypeAlias = Sequence[tuple[str, ...]]
MIN_DRAWN = 3
BROKEN_GROUP = "its group is not whole"
_NEWCOMER = FULL // 2  # a better reputation adds nothing to the odds, or the first to be drawn would keep winning
_BASE_ODDS = FULL // 8  # nobody's are under a fifth of the best, so that a reputation can be won back
_REMEMBERED = 4  # a round weighs one part in this many


@dataclass(frozen=True)
class Selection:
    chosen: tuple[str, ...]  # summed, each with weight 1
    objections: Mapping[str, str]  # the rule's; a chosen update can have one, if it was added back
    standings: Standings
    worth: Mapping[str, int]  # of each update that is paid, in thousandths of a full reward


def sample_size(sample: float, trainers: int, most: int | None) -> int:
    wanted = math.ceil(Fraction(str(sample)) * trainers) if sample <= 1 else int(sample)
    return min(max(wanted, MIN_DRAWN), trainers, most or trainers)


def whole_groups(enrolled: Sequence[str], size: int, present: Collection[str]) -> Groups:
    """Groups go by the order of joining and never change, or two sums could differ by less than a group."""
    groups, here = (tuple(enrolled[first : first + size]) for first in range(0, len(enrolled), size)), set(present)
    return [group for group in groups if len(group) == size and here.issuperset(group)]


def draw_cohort(
    groups: Groups, seats: Collection[str], size: int, draw: bytes, reputations: Reputations
) -> frozenset[str]:
    """Seated validators with data always train, since their updates are the reference."""

    def lot(group: tuple[str, ...]) -> int:
        odds = _BASE_ODDS + min(_NEWCOMER, *(reputations.get(address, _NEWCOMER) for address in group))
        return int.from_bytes(digest("lot", draw, group[0])) // odds

    drawn = sorted(groups, key=lot)[: math.ceil(size / len(groups[0]))] if groups else []
    return frozenset().union(*drawn, *(group for group in groups if any(address in seats for address in group)))


def draw_order(cohort: Collection[str], draw: bytes) -> tuple[str, ...]:
    return tuple(sorted(cohort, key=lambda address: digest("turn", draw, address)))


def draw_givers(senders: Collection[str], count: int, draw: bytes) -> dict[str, bytes]:
    """Whose noise is added, with the seed of each one's signs."""
    drawn = sorted(senders, key=lambda sender: digest("giver", draw, sender))[:count]
    return {sender: digest("signs", draw, sender) for sender in drawn}


def select(verdicts: Mapping[str, Verdict], standings: Standings, fewest: int, groups: Groups = ()) -> Selection:
    """Top the rule's choice up by merit, so that no verdicts can make a sum small enough to read.

    An update that goes only because of its group is still paid.
    """
    objections = {sender: verdict.objection for sender, verdict in verdicts.items() if verdict.objection}
    kept = {sender: verdict.contribution for sender, verdict in verdicts.items() if sender not in objections}
    worth = {sender: int(FULL * part) for sender, part in kept.items() if part is not None}
    suspect = [group for group in groups or [(sender,) for sender in verdicts] if objections.keys() & group]
    dropped = set().union(*suspect)
    for group in sorted(suspect, key=lambda group: -min(verdicts[s].merit for s in group if s in objections)):
        if len(verdicts) - len(dropped) < fewest:
            dropped.difference_update(group)
    objections |= {sender: BROKEN_GROUP for sender in kept if sender in dropped}
    return Selection(tuple(sender for sender in verdicts if sender not in dropped), objections, standings, worth)


def fewest_summed(posted: int, min_updates: int) -> int:
    return max(min_updates, (posted + 1) // 2)


def reputations_after(before: Reputations, judged: Collection[str], worth: Mapping[str, int]) -> Reputations:
    """A running mean of what each trainer's updates were worth. Being absent leaves it as it is."""

    def moved(sender: str) -> int:
        return ((_REMEMBERED - 1) * before.get(sender, _NEWCOMER) + worth.get(sender, 0)) // _REMEMBERED

    return {**before, **{sender: moved(sender) for sender in judged}}
