"""`job = "frequency"`: one sum of sketches, in which every row was randomised by itself before it was added.

A sketch has some cohorts of bits. Each row joins a cohort at random, sets its value's bits there, and flips every bit
by chance. To find values that nobody listed, half of the rows report only the start of theirs, in further sketches.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from veilsum_aggregator.encoding.wide import Floats, Wide
from veilsum_aggregator.jobs.summing import SummingJob
from veilsum_aggregator.jobs.survey import Terms
from veilsum_aggregator.model.state import Arrays, State

SKETCHES, HASHES = "sketches", "hashes"  # arrays; the second says how many bits a value sets
COHORTS, BITS = 16, 1024
LONGEST = 24  # bytes of a value that can be found


def sketches_in(arrays: Arrays) -> int:
    """The first is of whole values, and each other of starts that are as long as its number."""
    return 1 if any(Terms.of(arrays).levels) else 1 + LONGEST


@dataclass(frozen=True)
class FrequencyJob(SummingJob):
    def sums(self, state: State) -> list[Wide]:
        """After its bits, each cohort has its number of rows."""
        return [] if SKETCHES in state.arrays else [Wide(SKETCHES, sketches_in(state.arrays) * COHORTS * (BITS + 1), 3)]

    def after(self, state: State, totals: Mapping[str, Floats], noise: Mapping[str, float]) -> Arrays:
        return {**state.arrays, SKETCHES: totals[SKETCHES].reshape(-1, COHORTS, BITS + 1)}
