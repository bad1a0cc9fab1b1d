"""`job = "transfer"`: a party with no labels, and few people in common with the label holder, gets a model of its own.

The label holder fits a *teacher* to all of its rows. The other party finds the widest directions of all of its own, and
fits a *student* along them to a blend of the labels and the teacher's outputs on the shared rows. A linear or logistic
fit needs only the totals of its columns times its targets, so one encrypted product is all that it sees.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.tables.features import Cells
from veilsum.tables.schema import SCHEMA
from veilsum.vertical import blocks
from veilsum.vertical.link import HOLDER, Link, fact_in
from veilsum.vertical.products import VECTOR_SCALE, KeyHolder, Multiplier, fresh_normals
from veilsum.vertical.side import Side
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.regression import MOST_COEFFICIENTS
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.survey import FEWEST_ROWS, Terms, as_text
from veilsum_aggregator.model.state import Arrays, State
from veilsum_aggregator.model.wire import MalformedError

STUDENT = 1
MOST_CLASSES, MOST_CELLS = 20, 2**25
_FEWEST_SHARED_ROWS = 3 * blocks.ROWS_PER_TERM
_TEACHERS_PART = 0.25  # with more, the student loses what only its own columns know
_BLUR = 0.05  # of each target, so that the totals have too few digits to be solved for the labels
_LEAST_RIDGE = 0.01  # blurred totals may fit no finite weights
_LARGEST = 1e100


class _Lesson(msgspec.Struct, forbid_unknown_fields=True):
    """What the student is told in the clear. A quantity travels standardised."""

    target: Annotated[str, Meta(min_length=1)]
    classes: Annotated[tuple[str, ...], Meta(max_length=MOST_CLASSES)]
    directions: Annotated[int, Meta(ge=1)]  # the most that it may have
    mean: Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
    spread: Annotated[float, Meta(gt=0, le=_LARGEST)]


def train(link: Link, charter: Charter, shared: Side, unshared: Side) -> Arrays:
    if link.parties != 2:
        raise InputError(f"job=transfer is for two parties, and {link.parties} have joined. Run it for each pair.")
    if len(shared) < _FEWEST_SHARED_ROWS:
        raise InputError(f"job=transfer needs {_FEWEST_SHARED_ROWS} shared rows to train on, and has {len(shared)}.")
    cells = Cells(
        *(np.vstack([getattr(own.cells, name) for own in (shared, unshared)]) for name in ("numbers", "codes"))
    )
    every = replace(shared, cells=cells, targets=np.append(shared.targets, unshared.targets))
    described = every.described()
    if (width := Terms.of(described).width - 1) > MOST_COEFFICIENTS or len(every) * width > MOST_CELLS:
        raise InputError(
            f"This party has {len(every):,} rows of {width:,} terms, and job=transfer allows {MOST_COEFFICIENTS} terms "
            f"and {MOST_CELLS:,} values. Use fewer rows, or ignore some columns."
        )
    role = _teach if link.me == HOLDER else _learn
    return role(link, max(charter.ridge, _LEAST_RIDGE), described, every, len(shared))


def share(part: Arrays, cells: Cells) -> Floats:
    """Nothing, since each part is a whole model."""
    return np.zeros((len(cells.numbers), 0))


def outputs(part: Arrays, cells: Cells, shares: Sequence[Floats]) -> Floats:
    return blocks.with_shares(part, cells, [])


def _teach(link: Link, ridge: float, described: Arrays, every: Side, shared: int) -> Arrays:
    if (classes := len(every.schema.classes)) > MOST_CLASSES:
        raise InputError(f"The target has {classes} classes, and job=transfer allows {MOST_CLASSES}. Merge some.")
    directions = min(shared // blocks.ROWS_PER_TERM, blocks.rarest(every.take(slice(shared))))
    mean, spread = (0.0, 1.0) if classes else (float(described[MEANS][-1]), float(described[SPREADS][-1]))
    lesson = _Lesson(every.schema.target, every.schema.classes, directions, mean, spread)
    truth = np.eye(classes)[every.targets.astype(int)] if classes else (every.targets[:, None] - mean) / spread
    block = blocks.Block(blocks.terms_of(described, every.cells), ridge, 1, has_intercept=True)
    weights = _fitted(block, block.columns.T @ truth)
    scores = block.columns[:shared] @ weights
    targets = (1 - _TEACHERS_PART) * truth[:shared] + _TEACHERS_PART * (softmax(scores, axis=1) if classes else scores)

    link.send(STUDENT, lambda: State(facts={"lesson": msgspec.to_builtins(lesson)}))
    width = fact_in(link.receive(STUDENT), "width", Annotated[int, Meta(ge=1, le=directions + 1)])
    key = KeyHolder(link, shared)
    key.send_vectors(STUDENT, len(targets.T), lambda own: targets[:, own] + _BLUR * fresh_normals(shared), VECTOR_SCALE)
    for _ in targets.T:
        key.answer(STUDENT, width)
    return _part(described, lesson, block, weights, np.eye(Terms.of(described).width - 1))


def _learn(link: Link, ridge: float, described: Arrays, every: Side, shared: int) -> Arrays:
    lesson: _Lesson = fact_in(link.receive(HOLDER), "lesson", _Lesson)
    if len(lesson.classes) == 1 or max(lesson.directions, len(lesson.classes)) > shared // FEWEST_ROWS:
        raise MalformedError("its lesson does not fit the shared rows")
    terms = blocks.terms_of(described, every.cells)
    directions = blocks.whitening(blocks.discreet(terms)[0], 0)[:, : lesson.directions]
    if not directions.size:
        raise InputError("No column of this party varies. Bring other columns.")
    directions /= np.linalg.norm(directions, axis=0)
    block = blocks.Block(terms[:shared] @ directions, ridge, 1, has_intercept=True)

    link.send(HOLDER, lambda: State(facts={"width": block.width}))
    multiplier = Multiplier(link, block.columns)
    vectors = multiplier.receive_vectors(HOLDER, len(lesson.classes) or 1)
    weights = _fitted(block, np.column_stack([multiplier.own_totals(vector) for vector in vectors]))
    schema = msgspec.structs.replace(every.schema, target=lesson.target, classes=lesson.classes)
    return _part({**described, SCHEMA: as_text(schema)}, lesson, block, weights, directions)


def _fitted(block: blocks.Block, totals: Floats) -> Floats:
    """Columns by outputs, from the totals of each column times each target. One target is a quantity."""
    columns, penalty, classes = block.columns, block.penalty[:, None], totals.shape[1]
    if classes == 1:
        return np.linalg.solve(columns.T @ columns + np.diag(block.penalty), totals)
    totals = totals + (columns.sum(0) - totals.sum(1))[:, None] / classes  # a row's chances add up to 1

    def loss_and_slope(flat: Floats) -> tuple[float, Floats]:
        scores = columns @ (weights := flat.reshape(totals.shape))
        loss = logsumexp(scores, axis=1).sum() + (weights * (penalty * weights / 2 - totals)).sum()
        return loss, (columns.T @ softmax(scores, axis=1) + penalty * weights - totals).ravel()

    found = minimize(loss_and_slope, np.zeros(totals.size), jac=True, method="L-BFGS-B", options={"maxiter": 500})
    return np.asarray(found.x).reshape(totals.shape)


def _part(described: Arrays, lesson: _Lesson, block: blocks.Block, weights: Floats, directions: Floats) -> Arrays:
    weights = weights[:, 1:] - weights[:, :1] if lesson.classes else weights * lesson.spread
    along, intercept = block.for_terms(weights)
    return blocks.part_of(described, directions @ along, intercept + lesson.mean, block.columns @ weights, np.inf)
