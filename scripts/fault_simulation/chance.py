"""Which faults a schedule has, how often they strike, and the count of those that did."""

from collections import Counter
from collections.abc import Mapping
from random import Random

from fault_simulation.timeline import Timeline

STEP_S = 100


class Chance:
    """Each schedule leaves some kinds out: with all at once, the rarer states are never reached.

    `only` names the kinds to have instead, each with a factor on how often it strikes.
    """

    def __init__(self, seed: int, timeline: Timeline, only: Mapping[str, float] | None) -> None:
        self.rng = Random(seed)
        self.struck: Counter[str] = Counter()
        self.heals_at = 0.0
        self.seed, self._timeline = seed, timeline
        self._strengths = dict(only or {})
        self._choices = [0, 0, 0.5, 1, 2] if only is None else [0]

    def begin(self) -> None:
        self.heals_at = self._timeline.now + self.rng.uniform(3, 12) * STEP_S

    @property
    def healed(self) -> bool:
        return self._timeline.now >= self.heals_at

    def allows(self, kind: str, probability: float) -> bool:
        if kind not in self._strengths:
            self._strengths[kind] = Random(f"{self.seed} {kind}").choice(self._choices)
        return not self.healed and self.rng.random() < probability * self._strengths[kind]

    def strikes(self, kind: str, probability: float) -> bool:
        if strikes := self.allows(kind, probability):
            self.struck[kind] += 1
        return strikes

    def duration_s(self) -> float:
        """Mostly within a step, sometimes past several deadlines, and never past the healing."""
        duration_s = STEP_S * self.rng.choice([0.2, 0.2, 1, 3]) * self.rng.random()
        return max(min(duration_s, self.heals_at - self._timeline.now), 0)

    def until(self) -> float:
        return self._timeline.now + self.duration_s()
