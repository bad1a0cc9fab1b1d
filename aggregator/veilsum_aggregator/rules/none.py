"""`rule = "none"`: the bound check stands alone, and no score is opened."""

from collections.abc import Mapping

from veilsum_aggregator.model.interfaces import Scores, Verdict
from veilsum_aggregator.model.state import Standings


class NoRule:
    needs_scores = False

    def choose(self, scores: Mapping[str, Scores], standings: Standings) -> tuple[dict[str, Verdict], Standings]:
        return dict.fromkeys(scores, Verdict()), standings
