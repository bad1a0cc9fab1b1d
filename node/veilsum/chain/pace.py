"""How often to ask a chain for news."""

from collections import deque
from time import monotonic

SHORTEST_POLL_S = 0.05
LONGEST_POLL_S = 0.5
_POLLS_PER_GAP = 3
_GAPS_KEPT = 8


class Pace:
    """Quick just after news, but only on a chain that has shown that more can follow soon.

    With blocks two seconds or more apart, it stays at the longest pause.
    """

    def __init__(self) -> None:
        self._history_hash = b""
        self._news_at = -float("inf")
        self._gaps_s = deque([float("inf")], _GAPS_KEPT)

    def poll_s(self, history_hash: bytes) -> float:
        now = monotonic()
        if history_hash != self._history_hash:
            self._gaps_s.append(now - self._news_at)
            self._history_hash, self._news_at = history_hash, now
        # The second shortest, since catching up can bring two blocks' news close together.
        gap_s = max(now - self._news_at, sorted(self._gaps_s)[1])
        return min(max(gap_s / _POLLS_PER_GAP, SHORTEST_POLL_S), LONGEST_POLL_S)
