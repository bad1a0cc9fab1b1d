"""Residuals of a score that is split in two, as a sum of products of what each holder can work out alone.

A sigmoid is a short series of sines, and sin(f (a + b)) is the real part of -i exp(i f a) times exp(i f b). The series
repeats itself, so its period is set at each step from how far the parties' scores reach. A score is kept as a *phase*,
a whole number of 2**-62 periods, which can be split into two that are each uniformly random.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.encoding.wide import Floats

TURN = 2**62
_STEP = 4  # a reach is told no more finely
_MARGIN = 8  # from where the series turns back, beyond which it is within exp(-8) of the sigmoid
_FLAT = 64  # a sigmoid is, long before
_HIGHEST = 3.25  # frequency. Those left out add up to under 0.0001, which matters where a class is rare.
_STRAIGHT = 32  # over this share of its half period, a sine is within 0.2% of a line


def farthest(*, is_logistic: bool) -> int:
    return 512 if is_logistic else 4096


def bounded(scores: Floats, *, is_logistic: bool) -> Floats:
    """A few wild rows must not make the series long. Where many reach far, another party's may cancel them."""
    limit = max(_FLAT, 2 * float(np.quantile(np.abs(scores), 0.99))) if is_logistic else np.inf
    return scores.clip(-(limit := min(limit, farthest(is_logistic=is_logistic))), limit)


def reach_of(scores: Floats) -> int:
    return _STEP * max(int(np.ceil(np.abs(scores).max() / _STEP)), 1)


@dataclass(frozen=True)
class Waves:
    is_logistic: bool
    reach: int  # of all parties' scores together

    def __len__(self) -> int:
        return len(self._harmonics)

    def phases(self, scores: Floats) -> NDArray[np.int64]:
        return (scores / self._period * TURN).astype(np.int64) % TURN

    def of_holder(self, which: int, phases: NDArray[np.int64], labels: Floats, weights: Floats) -> NDArray[Any]:
        """For a quantity, the phases are those of the score less the target."""
        if not which:
            # A quantity's one wave has a large imaginary part, which would use up some of the mask.
            return weights * (0.5 - labels if self.is_logistic else 0.5j * self._period / np.pi)
        frequency = 2 * np.pi * self._harmonics[which] / self._period
        size = 4 * np.pi / self._period / np.sinh(np.pi * frequency) if self.is_logistic else 1 / frequency
        return np.asarray(-1j * size * weights * self.of_partner(which, phases))

    def of_partner(self, which: int, phases: NDArray[np.int64]) -> NDArray[Any]:
        return np.asarray(np.exp(phases * (2j * np.pi * self._harmonics[which] / TURN)))

    @property
    def _period(self) -> int:
        return 2 * (self.reach + _MARGIN if self.is_logistic else self.reach * _STRAIGHT)

    @cached_property
    def _harmonics(self) -> list[int]:
        return [0, *range(1, int(_HIGHEST * self._period / (2 * np.pi)) + 2 if self.is_logistic else 2, 2)]
