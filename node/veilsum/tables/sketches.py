"""Count Mean Sketch (Apple 2017) and one-time RAPPOR (Erlingsson et al. 2014): a value's bits, and reading the sum.

They differ in the bits that a value sets, one or two. Both are read by least squares over the values in question,
which takes out their collisions with each other.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from veilsum.tables.model import TableModel
from veilsum.tables.spelling import label_of
from veilsum.tables.summary import Summary
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.figures import MISSING
from veilsum_aggregator.jobs.frequency import BITS, COHORTS, HASHES, LONGEST, SKETCHES
from veilsum_aggregator.jobs.summing import EPSILON
from veilsum_aggregator.model.plan import Integers

_SURE = 5  # standard errors. Of the few thousand values that are tried, a false one seldom has so many.
_BYTES = [bytes([byte]) for byte in range(32, 245)]  # those of printable UTF-8
_BEAM, _MOST_TRIED = len(_BYTES), 1000


def bits_of(values: Sequence[bytes], hashes: int) -> Integers:
    """By value and cohort, the places of its bits, which differ."""
    digests = b"".join(hashlib.blake2b(value, person=b"veilsum sketch").digest() for value in values)
    first, second = np.frombuffer(digests, "<u2").reshape(-1, 2, COHORTS).astype(np.int64).transpose(1, 0, 2)
    return np.stack([first, first + 1 + second % (BITS - 1)][:hashes], axis=2) % BITS


def flip_chance(epsilon: float, hashes: int) -> float:
    """Another value changes twice as many bits as one sets."""
    return 1 / (1 + math.exp(epsilon / (2 * hashes)))


@dataclass(frozen=True)
class Sketches(TableModel):
    def summary(self) -> Summary:
        remarks = [f"The counts are estimates, from {int(self.arrays[SKETCHES][..., -1].sum()):,} rows."]
        if names := [name for _, name in self.terms.levels[0]]:
            values = [label_of(name).encode() for name in names]
        else:
            values = self._heavy_hitters()
            names = [value.decode(errors="replace") + "..." * (len(value) == LONGEST) for value in values]
            remarks.append("Only values that stand well out of the noise are found. List others in levels.")
        counts, errors = self._estimated(values)
        rows = [
            {"value": names[own] or MISSING, "count": round(counts[own]), "standard error": round(errors[own], 1)}
            for own in np.argsort(-np.array(counts), kind="stable")
        ]
        return self.summarised({"frequencies": rows} if rows else {}, remarks)

    @property
    def _hashes(self) -> int:
        return int(self.arrays[HASHES])

    @cached_property
    def _set_bits(self) -> Floats:
        """By sketch, cohort and bit, an unbiased count of the rows that set it."""
        chance, sketches = flip_chance(float(self.arrays[EPSILON]), self._hashes), self.arrays[SKETCHES]
        return np.asarray((sketches[..., :-1] - chance * sketches[..., -1:]) / (1 - 2 * chance))

    def _likeliest(self, values: Sequence[bytes], sketch: int, count: int) -> list[bytes]:
        totals = self._set_bits[sketch, np.arange(COHORTS)[:, None], bits_of(values, self._hashes)].sum(axis=(1, 2))
        return [values[place] for place in np.argsort(-totals, kind="stable")[:count]]

    def _heavy_hitters(self) -> list[bytes]:
        """The likeliest starts grow a byte at a time, and each is then tried as a whole value."""
        beam, tried = [b""], [b""]
        for length in range(1, LONGEST + 1):
            longer = [start + byte for start in beam for byte in _BYTES]
            tried += (beam := self._likeliest(longer, length, _BEAM))
        values = self._likeliest(tried, 0, _MOST_TRIED)
        for least in (_SURE / 2, _SURE):
            values = [
                v for v, count, error in zip(values, *self._estimated(values), strict=True) if count > least * error
            ]
        return values

    def _estimated(self, values: Sequence[bytes]) -> tuple[list[float], list[float]]:
        """Their counts and standard errors. A last term takes up all other values."""
        rows, measured = self.arrays[SKETCHES][..., -1], self._set_bits[0].ravel()
        if not (values and rows[0].sum() > 0):
            return [0.0] * len(values), [0.0] * len(values)
        places = (bits_of(values, self._hashes) + BITS * np.arange(COHORTS)[:, None]).reshape(len(values), -1)
        marks = sparse.coo_array(
            (np.ones(places.size), (places.ravel(), np.indices(places.shape)[0].ravel())), (len(measured), len(values))
        )
        shares = np.repeat(rows[0] / rows[0].sum(), BITS)[:, None]
        design = sparse.hstack([marks, np.ones((len(measured), 1)) / BITS]).multiply(shares).tocsr()
        inverse = np.linalg.pinv((design.T @ design).toarray(), hermitian=True)
        counts = inverse @ (design.T @ measured)
        variances = inverse.diagonal() * np.square(measured - design @ counts).sum() / (len(measured) - len(counts))
        scale = rows.sum() / rows[0].sum()  # which rows report their whole value is chance too
        errors = scale * np.sqrt(variances + np.maximum(counts, 0) * (1 - 1 / scale))
        return (scale * counts[:-1]).tolist(), errors[:-1].tolist()
