"""The total of updates that are read in the clear: their sum, or a robust aggregate dressed as one.

An update is a change times the rows that it claims. A blend sees the changes, with one vote each, and its result is
multiplied by the very count that the job will divide by. So no claim of rows decides the size of the step.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from veilsum_aggregator.encoding.gauge import Histogram, histogram_part
from veilsum_aggregator.model.interfaces import Blend, Crowd, Mixer
from veilsum_aggregator.model.plan import WORD, Integers, Part, Plan
from veilsum_aggregator.veils.answering import overlap
from veilsum_aggregator.veils.kernels import exact_dot

Reader: TypeAlias = Callable[[], Iterable[tuple[int, Integers]]]  # an update's blocks, with their first word's place


def total_of(updates: Sequence[Reader], seated: Collection[int], plan: Plan, blend: Blend | None) -> Integers:
    """The updates have passed the bound. At most one block of each is in memory."""
    total = np.zeros(plan.length, WORD)
    for read in updates:
        for start, block in read():
            total[start : start + len(block)] += block
    if blend is None or plan.scoring is None or plan.scoring.rows is None:
        return total

    weights, rows, spans = plan.scoring.part, plan.scoring.rows, dict(zip(plan.parts, plan.spans(), strict=True))
    changes = [part for part in plan.parts if part != rows and not (part.one_hot or part.tallied)]
    vectors = plan.cut(total)
    measured = {place: _measure(read, spans, rows, changes) for place, read in enumerate(updates)}
    voters = [place for place, (claim, _) in measured.items() if claim > 0]
    count = vectors[rows.name][0] = _undisputed_rows(Histogram(vectors[histogram_part(rows.name).name]), rows)
    for part in changes:
        vectors[part.name][:] = 0
    if not voters:
        return total

    # A tiny claim would make a change of any length, so none is longer than a peer with the median rows could send.
    readers, usual = [updates[place] for place in voters], float(np.median([measured[place][0] for place in voters]))
    divisors = {
        part: np.array([max(measured[p][0], measured[p][1][part] * usual / part.bound) for p in voters], np.float64)
        for part in changes
    }
    seats = frozenset(vote for vote, place in enumerate(voters) if place in seated)
    mixers: dict[Part, Mixer] = dict.fromkeys(changes, partial(np.median, axis=0))
    mixers[weights] = blend(Crowd(len(voters), seats, partial(_products, readers, spans[weights], divisors[weights])))
    for part, mix in mixers.items():
        for where, block in _side_by_side(readers, spans[part]):
            vectors[part.name][where] = np.rint(mix(block / divisors[part][:, None]) * count)
    return total


def _measure(
    read: Reader, spans: dict[Part, range], rows: Part, changes: Sequence[Part]
) -> tuple[int, dict[Part, float]]:
    """An update's claim of rows, and the length of each other part."""
    claim, squares = 0, dict.fromkeys(changes, 0)
    for start, block in read():
        claim += int(overlap(block, start, spans[rows])[0].sum())
        for part in changes:
            words = overlap(block, start, spans[part])[0]
            squares[part] += exact_dot(words, words)
    return claim, {part: math.sqrt(square) for part, square in squares.items()}


def _undisputed_rows(marks: Histogram, rows: Part) -> int:
    """A count, in the part's steps, that the job takes as it stands: the most that the marks allow."""
    return max(math.floor(math.fsum(min(upper / rows.scale, rows.bound) for _, upper in marks.ranges)), 1)


def _products(readers: Sequence[Reader], span: range, divisors: NDArray[np.float64]) -> NDArray[np.float64]:
    # In integers, which the bound keeps from overflowing, and which never go to BLAS.
    exact = sum(block @ block.T for _, block in _side_by_side(readers, span))
    return np.asarray(exact / (divisors[:, None] * divisors[None, :]))


def _side_by_side(readers: Sequence[Reader], span: range) -> Iterator[tuple[slice, Integers]]:
    for blocks in zip(*(read() for read in readers), strict=True):
        cut = [overlap(block, start, span) for start, block in blocks]
        if len(cut[0][0]):
            yield cut[0][1], np.array([words for words, _ in cut])
