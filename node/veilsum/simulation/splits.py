"""Dealing a data set's rows out to peers."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from veilsum.errors import InputError

Places: TypeAlias = NDArray[np.int64]
MADE_IDS = "simulated id"  # as `align`, it has ids made up for a table that is split by columns
_QUANTILE_CLASSES = 10
_MAX_NUMBER = 10**6


@dataclass(frozen=True)
class Split:
    kind: str
    numbers: tuple[float, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Split":
        kind, *words = re.split("[:,]", text.strip().lower())
        try:
            numbers = tuple(map(float, words))
        except ValueError:
            numbers = (math.nan,)
        shape_fits = {
            "iid": not numbers,
            "columns": not numbers,
            "dirichlet": len(numbers) == 1,
            "shards": len(numbers) == 1 and numbers[0].is_integer(),
            "sizes": len(numbers) > 1,
        }
        if not shape_fits.get(kind) or not all(0 < number <= _MAX_NUMBER for number in numbers):
            raise InputError(
                f"{text!r} is not a split. Use iid, dirichlet:0.5, shards:2, sizes:1:2:7 or columns, "
                "with numbers above 0 and up to a million."
            )
        return cls(kind, numbers)

    def deal(
        self, count: int, targets: Callable[[], NDArray[Any]], peers: int, rng: np.random.Generator
    ) -> list[Places]:
        """Each peer's places among `count` rows. `targets` is read only by the splits that go by label."""
        order = rng.permutation(count)
        if self.kind in ("iid", "sizes"):
            return _cut(order, np.resize(self.numbers or 1.0, peers))
        labels = _classes(targets())[order]
        if self.kind == "dirichlet":
            shares = [self.numbers[0]] * peers
            by_label = [_cut(order[labels == label], rng.dirichlet(shares)) for label in np.unique(labels)]
            return [np.concatenate(parts) for parts in zip(*by_label, strict=True)]
        if (shards := peers * int(self.numbers[0])) > count:
            raise InputError(f"{count} rows cannot make {shards} shards. Use fewer shards or fewer peers.")
        pieces = np.array_split(order[np.argsort(labels, kind="stable")], shards)
        return [np.concatenate([pieces[i] for i in hand]) for hand in rng.permutation(shards).reshape(peers, -1)]


def _cut(order: Places, shares: NDArray[np.float64]) -> list[Places]:
    return np.split(order, np.rint(np.cumsum(shares)[:-1] / shares.sum() * len(order)).astype(int))


def _classes(targets: NDArray[Any]) -> NDArray[Any]:
    """Many different real targets are grouped by decile."""
    if targets.size != len(targets):
        raise InputError("This split goes by label, and a row here has several targets. Use --split iid or sizes.")
    labels = targets.reshape(-1)
    if labels.dtype.kind == "f" and len(np.unique(labels)) > _QUANTILE_CLASSES:
        return labels.argsort().argsort() * _QUANTILE_CLASSES // len(labels)
    return labels
