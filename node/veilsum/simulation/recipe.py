"""All that it takes to make a simulation's workload, in this process or another."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilsum.charter.settings import Charter
from veilsum.simulation.splits import Places, Split


@dataclass(frozen=True)
class Recipe:
    charter: Charter
    peers: int
    data: str | None
    task: Path | None
    split: Split
    seed: int
    validators: int = 5  # the first peers
    most_rows: int | None = None  # that each peer keeps of those that it is dealt
    canary: int | None = None  # the decoy that one more peer holds, as its only row
    start: Path | None = None  # a file with the first weights
    own_models: tuple[str, ...] = ()  # dealt to the peers in turn

    def deal(self, count: int, targets: Callable[[], NDArray[Any]], rng: np.random.Generator) -> list[Places]:
        hands = self.split.deal(count, targets, self.peers, rng)
        return [rng.permutation(hand)[: self.most_rows] for hand in hands] if self.most_rows else hands

    def holds_out(self, peer: int) -> bool:
        return self.charter.measures or self.judges(peer)

    def judges(self, peer: int) -> bool:
        return self.charter.holds_out and peer < self.validators
