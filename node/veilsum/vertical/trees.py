"""`job = "boosting"` on parties' columns, after SecureBoost: the label holder grows the trees, on everyone's splits.

It grows each on its own columns and on the answers to its questions (see questions.py), so no other party sees a
slope, a node or a tree. The holder's part has the trees, in which the answers are columns after its own. Another
party's part has what its questions mean.
"""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.tables.features import Cells, standardised
from veilsum.tables.trees import Trees, narrowed
from veilsum.vertical.growing import grown
from veilsum.vertical.link import HOLDER, Link
from veilsum.vertical.padded_sums import MOST_ROWS, TURNS
from veilsum.vertical.questions import Inquiry, answered
from veilsum.vertical.side import Side
from veilsum_aggregator.encoding.ordering import keys_of
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.binning import Binning
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.survey import FEWEST_ROWS, Terms, class_weights
from veilsum_aggregator.jobs.trees import COLUMNS, CUTS, LEFTS, OFFSETS, PRIOR, VALUES, tree_columns
from veilsum_aggregator.model.state import Arrays
from veilsum_aggregator.model.wire import MalformedError

VERSION, ASKED, CHOSEN, ANSWERERS = "version", "asked", "chosen", "answerers"  # arrays. The last three are by question.
_VERSION = 1
_MOST_NODES = 2**22  # of all trees
_SURVEYED_LR = 15  # once the trees' rates add up to this, little is left to find


def train(link: Link, charter: Charter, shared: Side, unshared: Side) -> Arrays:
    if not 2 * FEWEST_ROWS <= len(shared) <= MOST_ROWS:
        raise InputError(
            f"Vertical boosting trains on {2 * FEWEST_ROWS} to {MOST_ROWS:,} shared rows, and there are "
            f"{len(shared):,}. Bring {'fewer' if len(shared) > MOST_ROWS else 'more'}."
        )
    model = Trees(part := _with_bins(shared, min(charter.bins, 255)))  # one more bin is for missing values
    if link.me == HOLDER:
        return part | _boosted(link, charter, shared, part)
    asked, chosen = answered(link, model.binned(shared.cells), np.diff(part[OFFSETS]), len(model.cuts))
    return part | {ASKED: asked, CHOSEN: chosen}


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
    """Its part before any tree. A bin of numbers has at least FEWEST_ROWS."""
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


def _boosted(link: Link, charter: Charter, side: Side, part: Arrays) -> dict[str, Any]:
    terms, by_class = Terms.of(part), class_weights(part, balanced=charter.balanced)
    if len(side) - np.unique(side.targets, return_counts=True)[1].max() < FEWEST_ROWS:
        raise InputError(f"In the target, under {FEWEST_ROWS} shared rows differ from the rest. Bring more.")
    masses = by_class * np.maximum(terms.classes, 1)
    model = Trees({**part, PRIOR: masses / masses.sum()})
    stage, numbers = len(model.base), len(model.cuts)  # a stage is a tree for each output
    if (count := charter.trees * stage) << (charter.depth + 1) > _MOST_NODES:
        raise InputError(f"{count:,} trees of depth {charter.depth} are too large to keep. Lower trees or depth.")
    bend = 0.5 if stage > 1 else 0.25 if terms.classes else 1.0  # the most curvature that a row has
    least = 0.999 * (charter.min_weight or FEWEST_ROWS * bend)
    stages = ceil(min(charter.trees, _SURVEYED_LR / charter.lr))
    surveyed = {turn * stages // TURNS * stage + turn % stage for turn in range(TURNS)}
    inquiry = Inquiry(link, len(side), len(surveyed))

    trees: list[tuple[Any, ...]] = []
    bins, offsets, answerers = model.binned(side.cells), part[OFFSETS], []
    totals = np.repeat(model.base[:, None], len(side), axis=1)
    for _ in range(charter.trees):
        if terms.classes:
            chances, weights = (
                softmax(totals, axis=0) if stage > 1 else expit(totals),
                by_class[side.targets.astype(int)],
            )
            slopes = (chances - (side.targets == np.arange(stage)[:, None] + (stage == 1))) * weights
            curvatures = 4 * bend * chances * (1 - chances) * weights
        else:
            slopes = totals - standardised(side.targets, part[MEANS][-1:], part[SPREADS][-1:])
            curvatures = np.ones_like(totals)
        for total, slope, curvature in zip(totals, slopes, curvatures, strict=True):
            tree = grown(charter, bins, offsets, numbers, slope, curvature, least)
            if len(trees) in surveyed and (new := inquiry.survey(slope, tree.nodes)):
                answerers += [party for party, answers in new.items() for _ in answers.T]
                bins = np.hstack([bins, *new.values()])
                offsets = np.append(part[OFFSETS], part[OFFSETS][-1] + 2 * np.arange(1, len(answerers) + 1))
                tree = grown(charter, bins, offsets, numbers, slope, curvature, least)
            total += tree.values[tree.nodes]
            trees.append((tree.columns, tree.lefts, tree.values[:, None]))
    arrays = dict(zip((COLUMNS, LEFTS, VALUES), map(np.stack, zip(*trees, strict=True)), strict=True))
    return arrays | {PRIOR: model.arrays[PRIOR], ANSWERERS: np.array(answerers, np.int64)}
