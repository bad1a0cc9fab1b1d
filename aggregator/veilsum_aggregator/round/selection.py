"""Who takes part in a round, whom each is scored against, and whose updates are summed."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from veilsum_aggregator.model.interfaces import Scores, Verdict
from veilsum_aggregator.model.plan import Scoring
from veilsum_aggregator.model.state import Standings
from veilsum_aggregator.model.wire import digest

MIN_DRAWN = 3
MIN_REFERENCE = 3


@dataclass(frozen=True)
class Selection:
    chosen: tuple[str, ...]  # summed, each with weight 1
    objections: Mapping[str, str]  # the rule's; a chosen update can have one, if it was added back
    standings: Standings


def sample_size(sample: float, trainers: int) -> int:
    wanted = math.ceil(Fraction(str(sample)) * trainers) if sample <= 1 else int(sample)
    return min(max(wanted, MIN_DRAWN), trainers)


def draw_cohort(trainers: Collection[str], seats: Collection[str], size: int, draw: bytes) -> frozenset[str]:
    """Seated validators with data always train, since their updates are the reference."""
    drawn = sorted(trainers, key=lambda address: digest("lot", draw, address))[:size]
    return frozenset(drawn) | {seat for seat in seats if seat in trainers}


def references(passed: Sequence[str], seats: Collection[str]) -> tuple[frozenset[int], ...]:
    """For each update, the places of those whose mean it is scored against. Its own is left out of the mean."""
    everyone = frozenset(range(len(passed)))
    validators = frozenset(place for place in everyone if passed[place] in seats)
    return tuple(validators if len(validators - {place}) >= MIN_REFERENCE else everyone for place in range(len(passed)))


def normalise(products: Sequence[tuple[int, int]], groups: Sequence[frozenset[int]], scoring: Scoring) -> list[Scores]:
    """Opened inner products, as fractions of what an update of typical length could reach.

    Not of the bound, which one large peer or one cheat can raise far enough to make every score look small.
    """
    typical = scoring.typical_length
    progress_length = None if scoring.progress is None else math.isqrt(int(scoring.progress @ scoring.progress))
    return [
        Scores(
            along / progress_length / typical if progress_length else None,
            agreement / (len(group) - (place in group)) / typical / typical,
        )
        for place, ((along, agreement), group) in enumerate(zip(products, groups, strict=True))
    ]


def select(passed: Sequence[str], verdicts: Mapping[str, Verdict], standings: Standings, fewest: int) -> Selection:
    """Top the rule's choice up by merit, so that no verdicts can make a sum small enough to read."""
    objections = {sender: objection for sender in passed if (objection := verdicts[sender].objection)}
    missing = max(fewest - (len(passed) - len(objections)), 0)
    dropped = set(sorted(objections, key=lambda sender: -verdicts[sender].merit)[missing:])
    return Selection(tuple(sender for sender in passed if sender not in dropped), objections, standings)
