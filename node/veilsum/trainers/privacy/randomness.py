"""The draws that privacy rests on. They come from the operating system, so no seed or earlier draw tells them."""

import math
import os

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import bdtr

_SUMMED_DRAWS = 4  # as in Opacus's secure mode, against attacks on the gaps between floats (arXiv:2107.10138)
_TRIES_AT_ONCE = 2**16


def gaussian(count: int) -> torch.Tensor:
    draws = torch.special.ndtri(_uniform(_SUMMED_DRAWS * count)).view(_SUMMED_DRAWS, count)
    return torch.sum(draws, dim=0) / math.sqrt(_SUMMED_DRAWS)


def discrete_gaussian(count: int, spread: float) -> torch.Tensor:
    """Each integer k, with a chance in proportion to exp(-(k / spread)**2 / 2).

    By rejection from a discrete Laplace, after Canonne, Kamath and Steinke (2020), Algorithm 3.
    """
    values, done, width = torch.empty(count, dtype=torch.int64), 0, math.floor(spread) + 1
    while done < count:
        tries = min(3 * (count - done) // 2 + 16, _TRIES_AT_ONCE)
        up, down, verdicts = _uniform(3 * tries).log_().view(3, tries)
        proposed = (up * -width).floor_() - (down * -width).floor_()
        kept = proposed[verdicts < -((proposed.abs() - spread**2 / width) / spread).square_() / 2][: count - done]
        values[done : (done := done + len(kept))] = kept
    return values


def discrete_laplace(epsilon: float) -> int:
    """Each integer k, with a chance in proportion to exp(-epsilon * |k|)."""
    up, down = (_uniform(2).log() / -epsilon).floor().tolist()
    return int(up - down)


def binomial(trials: NDArray[np.int64], chance: float) -> NDArray[np.int64]:
    """For each number of trials, how many succeed."""
    order, draws = trials.argsort(axis=None), np.empty(trials.size, np.int64)
    counts, firsts = np.unique(trials.ravel()[order], return_index=True)
    for count, places in zip(counts.tolist(), np.split(order, firsts[1:]), strict=True):
        reach = 10 * math.sqrt(count * chance) + 40  # the rest is less likely than the draws can tell
        likely = np.arange(max(int(count * chance - reach), 0), min(int(count * chance + reach), count))
        found = np.searchsorted(bdtr(likely, count, chance), _uniform(len(places)).numpy())
        draws[places] = found + (likely[0] if count else 0)
    return draws.reshape(trials.shape)


def poisson_sample(count: int, rate: float) -> torch.Tensor:
    """Places below `count`, each taken by itself with the chance `rate`."""
    if rate >= 1:
        return torch.arange(count)
    # Drawing the gaps between them costs a draw for each place taken, not for each row.
    places = torch.tensor([-1])
    while places[-1] < count:
        gaps = (_uniform(math.ceil(count * rate) + 1).log() / math.log1p(-rate)).long() + 1
        places = torch.cat([places, places[-1] + gaps.cumsum(0)])
    return places[(places >= 0) & (places < count)]


def _uniform(count: int) -> torch.Tensor:
    """Strictly between 0 and 1, and symmetric about a half."""
    words = torch.frombuffer(bytearray(os.urandom(8 * count + 8)), dtype=torch.int64)[:count]
    return ((words & (2**52 - 1)).double() + 0.5) / 2**52
