"""The trainer of `job = "frequency"`."""

import os

import numpy as np

from veilsum.tables.sketches import bits_of, flip_chance
from veilsum.trainers.privacy.randomness import binomial
from veilsum.trainers.summing.trainer import SummingTrainer
from veilsum_aggregator.encoding.census import CODE_BYTES
from veilsum_aggregator.jobs.frequency import BITS, COHORTS, LONGEST, SKETCHES, sketches_in
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.state import State


def hashes_of(sketch: str) -> int:
    return 2 if sketch == "rappor" else 1


class SketchesTrainer(SummingTrainer):
    def _sums(self, state: State) -> dict[str, Integers]:
        assert self.charter.dp_epsilon is not None
        codes, places = np.unique(self.examples.cells.categories[:, 0], return_inverse=True)
        values = [self.names[0][int(code).to_bytes(CODE_BYTES)].encode() for code in codes]
        count, hashes = sketches_in(state.arrays), hashes_of(self.charter.sketch)
        cohorts, sketches = np.frombuffer(os.urandom(8 * len(places)), np.uint32).reshape(2, -1).astype(np.int64)
        cohorts, sketches = cohorts % COHORTS, np.maximum(sketches % (2 * LONGEST) - LONGEST + 1, 0) * (count > 1)
        reports, which = np.unique(places * count + sketches, return_inverse=True)
        most = LONGEST if count > 1 else None
        reported = [values[report // count][: report % count or most] for report in reports.tolist()]
        groups, bits = sketches * COHORTS + cohorts, bits_of(reported, hashes)[which, cohorts]
        rows = np.bincount(groups, minlength=count * COHORTS)[:, None]
        ones = np.bincount((groups[:, None] * BITS + bits).ravel(), minlength=rows.size * BITS).reshape(-1, BITS)
        # Flipping each bit of each row by itself comes to this.
        chance = flip_chance(self.charter.dp_epsilon, hashes)
        return {SKETCHES: np.hstack([ones - binomial(ones, chance) + binomial(rows - ones, chance), rows])}
