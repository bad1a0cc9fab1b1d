"""How the label holder finds splits of another party's columns, and learns which way rows go.

A *question* is a set of bins of a column, and its *answers* say which rows are in them. Only the column's party knows
what it means. To find what is worth asking, the holder takes a *survey*: noisy histograms of what a draft of a tree
leaves unexplained in each of its branches. A question is asked once, and then serves in any node of any tree.
"""

from functools import partial
from math import sqrt
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from veilsum.errors import InputError
from veilsum.tables.tree_loops import Bins, Nodes
from veilsum.vertical.growing import WORDS
from veilsum.vertical.link import HOLDER, Link, array_in, fact_in, others
from veilsum.vertical.padded_sums import MOST_BINS, TURNS, WIDTH, Adder, Asker
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.splitting import best_splits
from veilsum_aggregator.jobs.survey import FEWEST_ROWS
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError

_WORTH_ASKING = 1.0  # the chi-square by which a question must beat all that were asked
_SURVEYED = 2 * WIDTH - 1  # the first nodes of a tree
_MOST_WIDTH = 64 * WORDS  # bins in a column


def noise_for(surveys: int) -> float:
    """The standard deviation on each total. Exact totals could be solved for rows' bins.

    A row adds at most 1 to one total of a column in each survey. So however small its nodes are, all surveys together
    would move by at most one standard deviation if it were in another bin.
    """
    return sqrt(2 * surveys)


def answered(link: Link, bins: Bins, widths: Integers, numbers: int) -> tuple[Integers, Integers]:
    """Another party's whole side. It returns each question's column, and its answer for each bin.

    The holder is shown the columns in a secret order, and each one's bins in a secret direction.
    """
    if widths.sum() > MOST_BINS:
        raise InputError(f"The columns have over {MOST_BINS:,} bins in all. Lower bins, or ignore some columns.")
    draws = np.frombuffer(link.secret("columns", 8 * len(widths)), "<u8")
    order = np.lexsort((draws >> 1, np.arange(len(widths)) >= numbers))
    disguises = np.zeros((len(widths), _MOST_WIDTH), np.int64)  # by shown column and true bin
    for own, column in zip(disguises, order, strict=True):
        counts = np.bincount(bins[:, column], minlength=widths[column])
        own[1 : len(counts)] = np.arange(1, len(counts))[:: -1 if draws[column] & 1 else 1]
        own[np.flatnonzero(counts < FEWEST_ROWS)] = own[counts.argmax()]  # or a few missing values could be singled out
    shown, widths = disguises[np.arange(len(order)), bins[:, order]], widths[order]
    places = shown + widths.cumsum() - widths
    counts = np.bincount(places.ravel(), minlength=widths.sum())
    link.send(HOLDER, lambda: State({"widths": widths, "counts": counts}, {"numbers": numbers}))

    adder, asked = Adder(link, places, len(counts)), np.zeros((0, 1 + _MOST_WIDTH), np.int64)
    surveys = fact_in(link.receive(HOLDER), "surveys", Annotated[int, Meta(ge=0, le=TURNS)])
    for _ in range(surveys):
        adder.answer(noise_for(surveys))
        questions = array_in(link.receive(HOLDER), "questions", np.int64, None, 1 + _MOST_WIDTH)
        columns, sets, count = questions[:, 0], questions[:, 1:], len(questions)
        if count > _SURVEYED or not (np.isin(columns, order).all() and np.isin(sets, (0, 1)).all()):
            raise MalformedError("its questions are too many, or are not sets of a column's bins")
        if count:
            answers = sets[np.arange(count), shown[:, columns]] << np.arange(count)
            link.send(HOLDER, partial(State, {"answers": answers.sum(1)}))
        asked = np.vstack([asked, questions])
    return order[asked[:, 0]], np.take_along_axis(asked[:, 1:], disguises[asked[:, 0]], 1)


class Inquiry:
    """The label holder's side, for up to TURNS surveys."""

    def __init__(self, link: Link, rows: int, surveys: int) -> None:
        self._link, self._parties = link, {party: _Columns(link.receive(party), rows) for party in others(link)}
        self._asker = Asker(link, rows, {party: len(own.shares) for party, own in self._parties.items()})
        self._noise = noise_for(surveys)
        for party in self._parties:
            link.send(party, lambda: State(facts={"surveys": surveys}))

    def survey(self, slopes: Floats, leaves: Nodes) -> dict[int, Bins]:
        """Parties' new answers, as rows by questions."""
        (branches, under), values, counts = _branches(leaves), np.zeros((len(leaves), WIDTH)), {}
        values[np.arange(len(leaves)), branches] = _unexplained(slopes, leaves)
        squares, noises = under @ (values**2).sum(0), under.sum(1) * self._noise**2
        for party, totals in self._asker.totals(values).items():
            questions = self._parties[party].questions(under @ totals.T, squares, noises)
            self._link.send(party, partial(State, {"questions": questions}))
            counts[party] = len(questions)
        answers = {}
        for party in filter(counts.get, counts):
            words = array_in(self._link.receive(party), "answers", np.int64, len(leaves))
            answers[party] = (words[:, None] >> np.arange(counts[party]) & 1).astype(np.uint8)
        return answers


class _Columns:
    """What the holder knows of another party's."""

    def __init__(self, opening: State, rows: int) -> None:
        widths = array_in(opening, "widths", np.int64, None)
        if ((widths < 1) | (widths > _MOST_WIDTH)).any() or widths.sum() > MOST_BINS:
            raise MalformedError("its columns have too few or too many bins")
        counts = array_in(opening, "counts", np.int64, int(widths.sum()))
        if ((counts < 0) | (counts > rows)).any():
            raise MalformedError("its bins have too few or too many rows")
        self._numbers = fact_in(opening, "numbers", Annotated[int, Meta(ge=0, le=len(widths))])
        self.shares, self._offsets = counts / rows, np.cumsum([0, *widths], dtype=np.int64)
        self._asked: list[tuple[slice, NDArray[np.bool_]]] = []

    def questions(self, totals: Floats, squares: Floats, noises: Floats) -> Integers:
        """Each node's best, if that is worth asking. With variances for weights, a gain is a chi-square."""
        filled, found = self.shares > 0, []
        histograms = np.stack([totals * filled, np.outer(squares, self.shares) + np.outer(noises, filled)], axis=-1)
        allowed = np.ones((len(totals), len(self._offsets) - 1), bool)
        columns, gains, lefts, _ = best_splits(histograms, self._offsets, self._numbers, allowed, 0.0, 1e-6, WORDS)
        for node in np.argsort(-gains, kind="stable"):
            known = max((_gain(histograms[node, span], bits) for span, bits in self._asked), default=0.0)
            if gains[node] > known + _WORTH_ASKING:
                span = slice(*self._offsets[columns[node] :][:2])
                bits = np.unpackbits(lefts[node].view(np.uint8), count=span.stop - span.start, bitorder="little")
                # The order of the sides, and of the questions, would tell of the labels.
                self._asked.append((span, chosen := (bits != bits[filled[span].argmax()]) & filled[span]))
                found.append([columns[node], *np.pad(chosen, (0, _MOST_WIDTH - len(chosen)))])
        return np.array(sorted(found), np.int64).reshape(-1, 1 + _MOST_WIDTH)


def _gain(histogram: Floats, left: NDArray[np.bool_]) -> float:
    totals, weights = (np.array([left, ~left, left | ~left]) @ histogram).T
    return float((totals**2 / np.maximum(weights, 1e-6)) @ [1, 1, -1])


def _unexplained(slopes: Floats, leaves: Nodes) -> Floats:
    """From -1 to 1, and about 0 on average in each leaf, so that no histogram of curvatures is needed."""

    def centred(values: Floats) -> Floats:
        return np.asarray(values - np.bincount(leaves, values)[leaves] / np.bincount(leaves)[leaves])

    values = centred(slopes)
    return centred((values / (values.std() or 1)).clip(-1, 1)).clip(-1, 1)


def _branches(leaves: Nodes) -> tuple[Integers, Floats]:
    """Each row's branch, which is its last surveyed node, and for each such node the branches under it."""
    nodes = leaves.astype(np.int64) + 1  # counted from 1, a node's parent is its half
    while (deep := nodes > _SURVEYED).any():
        nodes[deep] >>= 1
    (used, branches), under = np.unique(nodes, return_inverse=True), np.zeros((_SURVEYED + 1, WIDTH))
    for shift in range(_SURVEYED.bit_length()):
        under[used >> shift, np.arange(len(used))] = 1
    return branches, under[1:][under[1:].any(1)]
