"""A model's results on held-out rows, as integers that can be summed in hiding, and the metrics that follow."""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.encoding import limbs
from veilsum_aggregator.model.plan import Integers, Part, Vectors

MOST_ROWS = 1000  # that one peer holds out
MOST_CLASSES = 1000
_COUNTS, _SUMS, _GUESSES, _RANKS = "held_out.counts", "held_out.sums", "held_out.guesses", "held_out.ranks"
_LIMBS, _LIMB_BITS, _FRACTION_BITS = 12, 16, 64
_LARGEST_SUM = 2.0**127
_SUREST = 16.0  # log-odds beyond this share the outermost bins
_FINEST = 16.0  # the bins are narrowest around an even guess, where an unsure model's outputs crowd


class Scorecard(msgspec.Struct, frozen=True):
    """What can be measured of a model, besides its loss."""

    classes: int = 0  # if each row has one
    regression: bool = False

    @property
    def bins(self) -> int:
        return 1024 if self.classes <= 20 else 48

    def parts(self, *, by_class: bool) -> tuple[Part, ...]:
        lengths = {_COUNTS: (2, 2 * MOST_ROWS), _SUMS: (2 * _LIMBS, limbs.limb_bound(2 * _LIMBS, _LIMB_BITS))}
        if by_class and self.classes:
            lengths[_GUESSES] = 2 * self.classes, 2 * MOST_ROWS
            lengths[_RANKS] = 2 * self.classes * self.bins, (math.isqrt(self.classes) + 1) * MOST_ROWS
        return tuple(Part(name, length, bound, tallied=True) for name, (length, bound) in lengths.items())

    def filled(self, rows: int, loss: float, squares: float, log_odds: NDArray[np.float64], truth: Integers) -> Vectors:
        """`loss` and `squares` are totals. `log_odds` is rows by classes, and has no rows if there are no classes."""
        guess = log_odds.argmax(1) if len(truth) else truth
        sums = (int(math.ldexp(max(min(own, _LARGEST_SUM), -_LARGEST_SUM), _FRACTION_BITS)) for own in (loss, squares))
        ranks, classes = np.zeros((self.classes, 2, self.bins), np.int64), np.arange(self.classes)
        leaning = np.arcsinh(_FINEST * (log_odds + math.log(max(self.classes - 1, 1)))) / math.asinh(_FINEST * _SUREST)
        places = np.clip((leaning + 1) / 2 * self.bins, 0, self.bins - 1).astype(np.int64)
        np.add.at(ranks, (classes, (truth[:, None] == classes).astype(np.int64), places), 1)
        return {
            _COUNTS: np.array([rows, (guess == truth).sum()], np.int64),
            _SUMS: np.array([limb for own in sums for limb in limbs.split(own, _LIMBS, _LIMB_BITS)], np.int64),
            _GUESSES: np.concatenate([np.bincount(g, minlength=self.classes) for g in (guess, guess[guess == truth])]),
            _RANKS: ranks.reshape(-1),
        }

    def read(self, total: Vectors) -> tuple[int, dict[str, float]]:
        """The rows and their metrics. A cheat can make the counts impossible, and the result must still be finite."""
        rows, right = total[_COUNTS].tolist()
        if rows < 1:
            return 0, {}
        loss, squares = (limbs.join(own, _LIMB_BITS) / (rows << _FRACTION_BITS) for own in total[_SUMS].reshape(2, -1))
        metrics = {"accuracy": _share(right, rows)} if self.classes else {}
        if self.regression:
            metrics["rmse"] = math.sqrt(max(squares, 0))
        if self.classes and _RANKS in total:
            guesses, ranks = (np.maximum(total[name], 0) for name in (_GUESSES, _RANKS))
            metrics |= _by_class(guesses[: self.classes], guesses[self.classes :], ranks.reshape(self.classes, 2, -1))
        return rows, metrics | {"loss": loss}


def _by_class(guessed: Integers, found: Integers, ranks: Integers) -> dict[str, float]:
    """Of the second of two classes, or else the mean over the classes that occur."""
    values: dict[str, list[float]] = {"precision": [], "recall": [], "f1": [], "auc": []}
    for own in [1] if len(ranks) == 2 else range(len(ranks)):
        (others, members), hits, guesses = ranks[own], int(found[own]), int(guessed[own])
        if (actual := int(members.sum())) or guesses:
            values["precision"].append(_share(hits, guesses))
            values["recall"].append(_share(hits, actual))
            values["f1"].append(_share(2 * hits, guesses + actual))
        if pairs := actual * int(others.sum()):
            values["auc"].append(_share(int((members * (2 * others.cumsum() - others)).sum()), 2 * pairs))
    if len(ranks) == 2 and (actual := int(ranks[1, 1].sum())):
        others, members = ranks[1, :, ::-1]  # the surest first
        values["pr_auc"] = [
            min(math.fsum(members * members.cumsum() / np.maximum((members + others).cumsum(), 1)) / actual, 1)
        ]
    return {name: math.fsum(own) / len(own) for name, own in values.items() if own}


def _share(part: int, whole: int) -> float:
    return min(max(part / whole, 0.0), 1.0) if whole else 0.0
