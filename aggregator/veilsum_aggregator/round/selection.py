"""Who takes part in a round, and whose updates are summed."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction

from veilsum_aggregator.model.interfaces import Verdict
from veilsum_aggregator.model.state import FULL, Reputations, Standings
from veilsum_aggregator.model.wire import digest

MIN_DRAWN = 3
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


def draw_cohort(
    trainers: Collection[str], seats: Collection[str], size: int, draw: bytes, reputations: Reputations
) -> frozenset[str]:
    """Seated validators with data always train, since their updates are the reference."""

    def lot(address: str) -> int:
        odds = _BASE_ODDS + min(reputations.get(address, _NEWCOMER), _NEWCOMER)
        return int.from_bytes(digest("lot", draw, address)) // odds

    return frozenset(sorted(trainers, key=lot)[:size]) | {seat for seat in seats if seat in trainers}


def draw_givers(senders: Collection[str], count: int, draw: bytes) -> dict[str, bytes]:
    """Whose noise is added, with the seed of each one's signs."""
    drawn = sorted(senders, key=lambda sender: digest("giver", draw, sender))[:count]
    return {sender: digest("signs", draw, sender) for sender in drawn}


def select(verdicts: Mapping[str, Verdict], standings: Standings, fewest: int) -> Selection:
    """Top the rule's choice up by merit, so that no verdicts can make a sum small enough to read."""
    objections = {sender: verdict.objection for sender, verdict in verdicts.items() if verdict.objection}
    missing = max(fewest - (len(verdicts) - len(objections)), 0)
    dropped = set(sorted(objections, key=lambda sender: -verdicts[sender].merit)[missing:])
    kept = {sender: verdict.contribution for sender, verdict in verdicts.items() if sender not in objections}
    worth = {sender: int(FULL * part) for sender, part in kept.items() if part is not None}
    return Selection(tuple(sender for sender in verdicts if sender not in dropped), objections, standings, worth)


def fewest_summed(posted: int, min_updates: int) -> int:
    return max(min_updates, (posted + 1) // 2)


def reputations_after(before: Reputations, judged: Collection[str], worth: Mapping[str, int]) -> Reputations:
    """A running mean of what each trainer's updates were worth. Being absent leaves it as it is."""

    def moved(sender: str) -> int:
        return ((_REMEMBERED - 1) * before.get(sender, _NEWCOMER) + worth.get(sender, 0)) // _REMEMBERED

    return {**before, **{sender: moved(sender) for sender in judged}}
