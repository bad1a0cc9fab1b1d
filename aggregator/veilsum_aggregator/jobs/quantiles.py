"""The values at given ranks, by narrowing a bracket around each: a round counts the rows under a few probes in it."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from veilsum_aggregator.encoding.ordering import keys_of, values_of
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.plan import Integers

PERCENTS = (5, 25, 50, 75, 95)
MOST_ROUNDS = 8
_PIECES = 32  # so those rounds find 40 bits of a value, or nine digits at least
_SPREADS = 5  # by Cantelli's inequality, every such quantile lies within so many of the mean


@dataclass(frozen=True)
class Brackets:
    """Two for each percentage of each series, around the ranks between which that quantile lies."""

    ends: Integers  # the lowest and the highest key, by series and bracket
    rows: Integers  # of each series

    @classmethod
    def around(cls, means: Floats, spreads: Floats, rows: Integers) -> "Brackets":
        with np.errstate(over="ignore"):
            lowest, highest = (keys_of(np.nan_to_num(means + way * _SPREADS * spreads)) + 2 * way for way in (-1, 1))
        return cls(np.repeat(np.stack([lowest, highest])[..., None], 2 * len(PERCENTS), axis=2), rows)

    @property
    def is_closed(self) -> bool:
        return bool((self.ends[0] == self.ends[1]).all())

    @property
    def probes(self) -> Floats:
        return values_of(self._keys[..., 1:-1], np.float64)

    @property
    def medians(self) -> Floats:
        """By series, the least and the most that the value at its middle rank can be."""
        return values_of(self.ends[:, :, PERCENTS.index(50)].T, np.float64)

    def narrowed(self, under: Floats) -> "Brackets":
        """`under` counts the rows that are less than each probe."""
        keys, places = self._keys, self._places
        ranks = np.concatenate([places // 100, -(-places // 100)], axis=1)
        piece = (under.reshape(*ranks.shape, -1) <= ranks[..., None]).sum(axis=2, keepdims=True)
        lowest, highest = (np.take_along_axis(keys, piece + step, 2)[..., 0] - step for step in (0, 1))
        return Brackets(np.minimum([lowest, highest], self.ends[1]), self.rows)

    def quantiles(self) -> Floats:
        """By series and percentage, interpolated as NumPy's are."""
        ends = values_of(self.ends, np.float64).reshape(2, -1).tolist()
        found = np.array(list(map(_shortest, *ends))).reshape(-1, 2, len(PERCENTS))
        below, above, share = found[:, 0], found[:, 1], self._places % 100 / 100
        return np.where(below == above, below, below * (1 - share) + above * share)

    @property
    def _places(self) -> Integers:
        """In hundredths of a rank."""
        return np.outer(self.rows - 1, PERCENTS)

    @property
    def _keys(self) -> Integers:
        step = self.ends[1] // _PIECES - self.ends[0] // _PIECES + 1
        return np.asarray(self.ends[0][..., None] + step[..., None] * np.arange(_PIECES + 1))


def _shortest(lowest: float, highest: float) -> float:
    """The number with the fewest digits, which is how people write their data."""
    tries = chain([0.0], (float(f"{lowest / 2 + highest / 2:.{digits}e}") for digits in range(17)))
    return next((value for value in tries if lowest <= value <= highest), lowest)
