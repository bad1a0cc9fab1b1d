"""`rule = "agreement"`: drop an update only when one of its smoothed scores is clearly negative.

Each score alone fails under an attack that the pair survives: a validator can bias the reference,
and a trainer can aim at the public progress.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from veilsum_aggregator.model.interfaces import Scores, Verdict
from veilsum_aggregator.model.state import Standings


@dataclass(frozen=True)
class _Test:
    objection: str
    memory: float  # the weight of the earlier rounds
    floor: float

    def smooth(self, past: float | None, score: float | None) -> float | None:
        if past is None or score is None:
            return score if past is None else past
        return self.memory * past + (1 - self.memory) * score


_TESTS = (
    _Test("it works against the model's progress", memory=0.5, floor=-0.03),
    _Test("it disagrees with the reference", memory=0.7, floor=-0.1),
)


class AgreementRule:
    needs_scores = True

    def choose(self, scores: Mapping[str, Scores], standings: Standings) -> tuple[dict[str, Verdict], Standings]:
        verdicts, updated = {}, dict(standings)
        for sender, score in scores.items():
            history = zip(_TESTS, standings.get(sender, (None, None)), (score.progress, score.reference), strict=True)
            smoothed = updated[sender] = tuple(test.smooth(past, new) for test, past, new in history)
            # In units of each floor, so that the two can be compared: under -1 fails.
            merit, objection = min(
                (value / -test.floor, test.objection)
                for test, value in zip(_TESTS, smoothed, strict=True)
                if value is not None
            )
            verdicts[sender] = Verdict(objection if merit < -1 else None, merit)
        return verdicts, updated
