"""`rule = "agreement"`: drop an update only when one of its smoothed scores is clearly negative.

Each score alone fails under an attack that the pair survives: a validator can bias the reference,
and a trainer can aim at the public progress.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from veilsum_aggregator.model.interfaces import Scores, Verdict
from veilsum_aggregator.model.state import Standings

_DEVIATIONS = 3  # median absolute deviations, which is about two standard ones
_EMPTY = Verdict("it changes nothing")


@dataclass(frozen=True)
class _Test:
    objection: str
    memory: float  # the weight of the earlier rounds
    floor: float

    def smooth(self, past: float | None, score: float | None) -> float | None:
        if past is None or score is None:
            return score if past is None else past
        return self.memory * past + (1 - self.memory) * score

    def floor_among(self, scores: Sequence[float]) -> float:
        """Near convergence, and on skewed data, honest scores scatter around zero. One must also stand out."""
        middle = median(scores)
        return min(self.floor, middle - _DEVIATIONS * median(abs(score - middle) for score in scores))


_TESTS = (
    _Test("it works against the model's progress", memory=0.5, floor=-0.03),
    _Test("it disagrees with the reference", memory=0.7, floor=-0.1),
)


class AgreementRule:
    needs_scores = True

    def choose(self, scores: Mapping[str, Scores], standings: Standings) -> tuple[dict[str, Verdict], Standings]:
        updated = dict(standings)
        for sender, score in scores.items():
            history = zip(_TESTS, standings.get(sender, (None, None)), (score.progress, score.reference), strict=True)
            updated[sender] = tuple(test.smooth(past, new) for test, past, new in history)

        # In units of each floor, so that the tests can be compared: under -1 fails.
        merits: dict[str, list[tuple[float, str]]] = {sender: [] for sender in scores}
        for place, test in enumerate(_TESTS):
            if known := {sender: value for sender in scores if (value := updated[sender][place]) is not None}:
                floor = test.floor_among(list(known.values()))
                for sender, value in known.items():
                    merits[sender].append((value / -floor, test.objection))

        def verdict(sender: str) -> Verdict:
            merit, objection = min(merits[sender])
            if not scores[sender].progress and not scores[sender].reference:
                return _EMPTY
            return Verdict(objection if merit < -1 else None, merit)

        return {sender: verdict(sender) for sender in scores}, updated
