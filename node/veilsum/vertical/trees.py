"""`job = "boosting"` on parties' columns, after SecureBoost: the label holder grows the trees, on everyone's splits.

A *question* is a set of bins of another party's column, and its *answers* say which rows are in them. Only that party
knows what it means. The holder grows each tree on its own columns and the answers that it has. To find what else is
worth asking it takes a *survey*: noisy histograms of what a draft of the tree leaves unexplained, in each branch.
So no other party sees a slope, a node or a tree, and the holder sees no exact histogram.
"""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from scipy.special import expit, softmax

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.tables.features import Cells, standardised
from veilsum.tables.tree_loops import Bins, Nodes
from veilsum.tables.trees import Trees, narrowed
from veilsum.vertical.growing import WORDS, grown
from veilsum.vertical.link import HOLDER, Link, array_in, fact_in, others
from veilsum.vertical.padded_sums import MOST_BINS, MOST_ROWS, TURNS, WIDTH, Adder, Asker
from veilsum.vertical.side import Side
from veilsum_aggregator.encoding.ordering import keys_of
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.binning import Binning
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.splitting import best_splits
from veilsum_aggregator.jobs.survey import FEWEST_ROWS, Terms, class_weights
from veilsum_aggregator.jobs.trees import COLUMNS, CUTS, LEFTS, OFFSETS, PRIOR, VALUES, tree_columns
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.state import Arrays, State
from veilsum_aggregator.model.wire import MalformedError

VERSION, ASKED, CHOSEN, ANSWERERS = "version", "asked", "chosen", "answerers"
NOISE = 2.0  # on each bin of a survey, to which a row adds at most 1
_VERSION = 1
_WORTH_ASKING = 4.0  # the chi-square by which a question must beat all that are answered
_BRANCHES = 2 * WIDTH - 1  # the nodes that a survey covers
_MOST_NODES = 2**22  # of all trees


def train(link: Link, charter: Charter, shared: Side, unshared: Side) -> Arrays:
    if not 2 * FEWEST_ROWS <= len(shared) <= MOST_ROWS:
        raise InputError(
            f"Vertical boosting takes {2 * FEWEST_ROWS} to {MOST_ROWS:,} shared rows, and there are {len(shared):,}. "
            "Bring a number of rows in that range."
        )
    part = _with_bins(shared, min(charter.bins, 255))
    return part | (_boosted if link.me == HOLDER else _answered)(link, charter, shared, part)


def share(part: Arrays, cells: Cells) -> Floats:
    """The answers to its questions."""
    bins = _model(part).binned(cells)
    return np.asarray(part[CHOSEN][np.arange(len(part[ASKED])), bins[:, part[ASKED]]], float)


def outputs(part: Arrays, cells: Cells, shares: Sequence[Floats]) -> Floats:
    model, answerers = _model(part), part[ANSWERERS]
    own, counts = model.binned(cells), np.bincount(answerers, minlength=len(shares) + 1)[1:]
    if [answers.shape for answers in shares] != [(len(own), count) for count in counts]:
        raise MalformedError("the answers for a prediction have other sizes than are due")
    bins = np.pad(own, [(0, 0), (0, len(answerers))])
    for party, answers in enumerate(shares, 1):
        if not np.isin(answers, (0, 1)).all():
            raise MalformedError("an answer for a prediction is neither yes nor no")
        bins[:, own.shape[1] + np.flatnonzero(answerers == party)] = answers
    return model.finished(model.added(bins, 0) if bins.size else np.zeros((len(bins), len(model.base))))


def _model(part: Arrays) -> Trees:
    if part.get(VERSION) != _VERSION:
        raise InputError("This part of a model is not one that this release's vertical boosting wrote. Train again.")
    return Trees(part)


def _with_bins(side: Side, bins: int) -> dict[str, Any]:
    part = dict(side.described())
    terms, cuts = Terms.of(part), []
    for column in narrowed(side.cells.numbers[:, tree_columns(terms)]).T:
        values = np.sort(column[~np.isnan(column)])
        keys, counts = np.unique(keys_of(values), return_counts=True)
        found, _ = Binning(np.column_stack([0 * keys, keys, 0 * keys, counts]), len(side), bins).cuts(0)
        kept: list[float] = []
        last = 0
        for cut, under in zip(found, np.searchsorted(values, found), strict=True):
            if last + FEWEST_ROWS <= under <= len(values) - FEWEST_ROWS:
                kept, last = [*kept, cut], under
        cuts.append(kept)
    widths = [*(len(own) + 2 for own in cuts), *(len(own) + 1 for own in Trees(part).levels)]
    offsets = np.cumsum([0, *widths], dtype=np.int64)
    return part | {VERSION: np.array(_VERSION), CUTS: np.concatenate([np.zeros(0), *cuts]), OFFSETS: offsets}


def _answered(link: Link, charter: Charter, side: Side, part: Arrays) -> dict[str, Any]:
    """The holder is shown the columns in a secret order, and each one's bins in a secret direction."""
    bins, widths, numbers = Trees(part).binned(side.cells), np.diff(part[OFFSETS]), len(Trees(part).cuts)
    if widths.sum() > MOST_BINS:
        raise InputError(f"The columns have over {MOST_BINS:,} bins in all. Lower bins, or ignore some columns.")
    draws = np.frombuffer(link.secret("columns", 8 * len(widths)), "<u8")
    order = np.lexsort((draws >> 1, np.arange(len(widths)) >= numbers))
    shown = np.zeros((len(widths), 64 * WORDS), np.int64)  # by column, as it is shown, and bin
    for own, column in zip(shown, order, strict=True):
        counts = np.bincount(bins[:, column], minlength=widths[column])
        own[1 : len(counts)] = np.arange(1, len(counts))[:: -1 if draws[column] & 1 else 1]
        rare = np.flatnonzero(counts < FEWEST_ROWS)  # such as a few missing values, which no answer may single out
        own[rare] = own[counts.argmax()]
    seen, widths = shown[np.arange(len(order)), bins[:, order]], widths[order]
    places = seen + widths.cumsum() - widths
    counts = np.bincount(places.ravel(), minlength=widths.sum())
    opening = State({"widths": widths, "counts": counts}, {"numbers": numbers, "version": _VERSION})
    link.send(HOLDER, lambda: opening)
    adder, asked, chosen = Adder(link, places, len(counts), NOISE), [], []
    for _ in range(fact_in(link.receive(HOLDER), "surveys", Annotated[int, Meta(ge=0, le=TURNS)])):
        adder.answer()
        questions = array_in(link.receive(HOLDER), "questions", np.int64, None, 1 + WORDS)
        columns, sets = questions[:, 0], _bits(questions[:, 1:])
        if len(questions) > _BRANCHES or not np.isin(columns, order).all():
            raise MalformedError("its questions are too many, or are about columns that there are not")
        if len(questions):
            answers = (sets[np.arange(len(sets)), seen[:, columns]] << np.arange(len(sets))).sum(1)
            link.send(HOLDER, partial(State, {"answers": answers}))
        asked += order[columns].tolist()
        chosen += np.take_along_axis(sets, shown[columns], 1).tolist()
    return {ASKED: np.array(asked, np.int64), CHOSEN: np.array(chosen, np.int64).reshape(-1, 64 * WORDS)}


def _bits(words: Integers) -> Integers:
    return np.unpackbits(words.astype("<i8").view(np.uint8), axis=-1, bitorder="little").astype(np.int64)


class _Answerer:
    """What the holder knows of another party's columns."""

    def __init__(self, opening: State, rows: int) -> None:
        fact_in(opening, "version", Annotated[int, Meta(ge=_VERSION, le=_VERSION)])
        widths = array_in(opening, "widths", np.int64, None)
        if ((widths < 1) | (widths > 64 * WORDS)).any() or widths.sum() > MOST_BINS:
            raise MalformedError("its columns have too few or too many bins")
        self.numbers = fact_in(opening, "numbers", Annotated[int, Meta(ge=0, le=len(widths))])
        self.counts = array_in(opening, "counts", np.int64, int(widths.sum()))
        if ((self.counts < 0) | (self.counts > rows)).any():
            raise MalformedError("its bins have too few or too many rows")
        self.shares, self.offsets = self.counts / rows, np.cumsum([0, *widths], dtype=np.int64)
        self.asked: list[tuple[slice, Integers]] = []

    def questions(self, totals: Floats, squares: Floats, noises: Floats) -> Integers:
        """For each node its best, if that is worth asking. With variances for weights, a gain is a chi-square."""
        variances = np.outer(squares, self.shares) + np.outer(noises, self.counts > 0)
        histograms = np.stack([totals * (self.counts > 0), variances], axis=-1)
        allowed = np.ones((len(totals), len(self.offsets) - 1), bool)
        columns, gains, lefts, _ = best_splits(histograms, self.offsets, self.numbers, allowed, 0.0, 1e-6, WORDS)
        found = []
        for node in np.argsort(-gains, kind="stable"):
            known = max((_gain(histograms[node, span], bits) for span, bits in self.asked), default=0.0)
            if gains[node] > known + _WORTH_ASKING:
                span = slice(*self.offsets[columns[node] :][:2])
                # Which side is left could tell of the labels, so the first bin never is.
                words = lefts[node] ^ -(lefts[node, 0] & 1)
                self.asked.append((span, _bits(words)[: span.stop - span.start]))
                found.append([columns[node], *words])
        return np.array(sorted(found), np.int64).reshape(-1, 1 + WORDS)


def _gain(histogram: Floats, bits: Integers) -> float:
    totals, weights = (np.array([bits, 1 - bits, np.ones(len(bits))]) @ histogram).T
    return float((totals**2 / np.maximum(weights, 1e-6)) @ [1, 1, -1])


def _survey(link: Link, asker: Asker, answerers: dict[int, _Answerer], slopes: Floats, nodes: Nodes) -> dict[int, Bins]:
    """The new answers of each party, as rows by questions."""

    def centred(values: Floats) -> Floats:
        return np.asarray(values - np.bincount(nodes, values)[nodes] / np.bincount(nodes)[nodes])

    values = centred(slopes)
    values = centred((values / (values.std() or 1)).clip(-1, 1)).clip(-1, 1)
    branches = nodes.astype(np.int64) + 1
    while (deep := branches > _BRANCHES).any():
        branches[deep] >>= 1
    used, slots = np.unique(branches, return_inverse=True)
    spread = np.zeros((len(nodes), WIDTH))
    spread[np.arange(len(nodes)), slots] = values
    under = np.zeros((_BRANCHES + 1, WIDTH))  # by node, counted from 1, and slot
    for shift in range(_BRANCHES.bit_length()):
        under[used >> shift, np.arange(len(used))] = 1
    under, asked = np.unique(under[1:][under[1:].any(1)], axis=0), {}
    for party, totals in asker.totals(spread).items():
        found = answerers[party].questions(under @ totals.T, under @ (spread**2).sum(0), under.sum(1) * NOISE**2)
        link.send(party, partial(State, {"questions": found}))
        asked[party] = len(found)
    answers = {}
    for party, count in asked.items():
        if count:
            words = array_in(link.receive(party), "answers", np.int64, len(nodes))
            answers[party] = (words[:, None] >> np.arange(count) & 1).astype(np.uint8)
    return answers


def _boosted(link: Link, charter: Charter, side: Side, part: Arrays) -> dict[str, Any]:
    terms = Terms.of(part)
    if not terms.target_varies:
        raise InputError(f"In the target, under {FEWEST_ROWS} shared rows differ from the rest. Bring more.")
    by_class = class_weights(part, balanced=charter.balanced)
    masses = by_class * np.maximum(terms.classes, 1)
    model = Trees({**part, PRIOR: masses / (masses.sum() or 1)})
    kinds, count = len(model.base), charter.trees * len(model.base)
    if count << (charter.depth + 1) > _MOST_NODES:
        raise InputError(f"{count:,} trees of depth {charter.depth} are too large to keep. Lower trees or depth.")
    bend = 0.5 if kinds > 1 else 0.25 if terms.classes else 1.0
    least = 0.999 * (charter.min_weight or FEWEST_ROWS * bend)

    answerers = {party: _Answerer(link.receive(party), len(side)) for party in others(link)}
    asker = Asker(link, len(side), {party: len(own.counts) for party, own in answerers.items()})
    surveyed = set((np.arange(TURNS) * count // TURNS).tolist())
    for party in answerers:
        link.send(party, lambda: State(facts={"surveys": len(surveyed)}))

    trees: list[tuple[Any, ...]] = []
    bins, offsets, owners = model.binned(side.cells), part[OFFSETS], []
    totals, numbers = np.repeat(model.base[:, None], len(side), axis=1), len(model.cuts)
    for _ in range(charter.trees):
        if terms.classes:
            chances = softmax(totals, axis=0) if kinds > 1 else expit(totals)
            weights, wanted = (
                by_class[side.targets.astype(int)],
                side.targets == np.arange(kinds)[:, None] + (kinds == 1),
            )
            slopes, curvatures = (chances - wanted) * weights, 4 * bend * chances * (1 - chances) * weights
        else:
            slopes = totals - standardised(side.targets, part[MEANS][-1:], part[SPREADS][-1:])
            curvatures = np.ones_like(totals)
        for total, slope, curvature in zip(totals, slopes, curvatures, strict=True):
            tree = grown(charter, bins, offsets, numbers, slope, curvature, least)
            if len(trees) in surveyed and (new := _survey(link, asker, answerers, slope, tree.nodes)):
                owners += [party for party, answers in new.items() for _ in answers.T]
                bins = np.hstack([bins, *new.values()])
                offsets = np.append(part[OFFSETS], part[OFFSETS][-1] + 2 * np.arange(1, len(owners) + 1))
                tree = grown(charter, bins, offsets, numbers, slope, curvature, least)
            total += tree.values[tree.nodes]
            trees.append(tree[:3])
    columns, lefts, values = map(np.stack, zip(*trees, strict=True))
    found = {COLUMNS: columns, LEFTS: lefts, VALUES: values[..., None], ANSWERERS: np.array(owners, np.int64)}
    return found | {PRIOR: model.arrays[PRIOR]}
