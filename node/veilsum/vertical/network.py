"""A split network. Each party has a bottom network on its own columns, and the label holder has the top.

One row's gradient gives its label away, and noise that hides it also drowns a rare class. So no party is sent one.
The bottom of a party without labels has a fixed random layer and a learnt one, and it learns from the gradient summed
over all rows, under encryption and with noise. Its features are whitened and the label holder divides by the
curvature, so that a few such steps do the work of many small ones. Between them the top is fitted to the embeddings.

Few steps also mean that the label holder sees few embeddings of a row. They are narrow, noisy in training, and coarse
in a prediction, which is the same however often it is asked for.
"""

from collections.abc import Sequence

import numpy as np

from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.tables.features import Cells, standardised
from veilsum.tables.schema import schema_in
from veilsum.vertical.blind_sums import MOST_FEATURES, EncryptedFeatures, Features, most_rows
from veilsum.vertical.blocks import require_cover
from veilsum.vertical.layers import Examples, Top, biased, drawn
from veilsum.vertical.link import HOLDER, Link, array_in, fact_in, others, secret_normals
from veilsum.vertical.side import Side, design_of
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.survey import class_weights
from veilsum_aggregator.model.state import Arrays, State
from veilsum_aggregator.model.wire import MalformedError

STEPS, STEPS_AMONG_MORE = 3, 5  # of the bottoms. Two of them take longer to find what they tell only together.
FEWEST_ROWS, MOST_WIDTH, MOST_TERMS, MOST_LR = 200, 512, 2000, 0.3
MOST_EMBEDDED = 8  # numbers for a row
LEVELS, LEVEL_GAP = 4, 1.0  # of each number in a prediction, whose spread is 1
EMBEDDING_NOISE = 1.2  # in training
GRADIENT_NOISE = 3.0  # on a sum, in units of the most that one row can add to it
_ROWS_PER_FEATURE = 25  # so that the sums are far too few to solve for the rows
_COLUMNS_PER_NUMBER = 3  # of an embedding
_FARTHEST = 5.0  # in standard deviations
_REACH = 2.5  # of an embedding, so that a rare row does not stand out of the noise
_DAMPING = 0.2


def train(link: Link, charter: Charter, shared: Side, unshared: Side) -> Arrays:
    width = int(charter.model.removeprefix("mlp:")) if charter.model != "linear" else 0
    if not 0 < width <= MOST_WIDTH:
        raise InputError(
            f"A split network takes model=mlp:WIDTH, up to mlp:{MOST_WIDTH}. "
            "For a linear model, set job=linear or job=logistic."
        )
    if charter.lr > MOST_LR:
        raise InputError(f"With lr={charter.lr:g}, a split network would not settle. Make it {MOST_LR} or less.")
    if len(shared) < FEWEST_ROWS:
        raise InputError(
            f"A split network needs {FEWEST_ROWS} shared rows to train on, or its sums would show labels, "
            f"and there are {len(shared)}. Bring more rows."
        )
    described = shared.described()
    if (terms := _inputs(described, shared.cells.take(slice(1))).shape[1]) > MOST_TERMS:
        raise InputError(f"These columns make {terms:,} terms, and the limit is {MOST_TERMS:,}. Ignore some of them.")
    if link.me != HOLDER:
        require_cover(described, _inputs(described, shared.cells))
    draws = np.random.default_rng(list(link.secret("weights", 16)))
    learn = _learn_top if link.me == HOLDER else _learn_bottom
    return {**described, **learn(link, charter, shared, described, draws, width)}


def share(part: Arrays, cells: Cells) -> Floats:
    embeddings = biased(_hidden(_inputs(part, cells), part["hidden"])) @ part["embedding"]
    return np.asarray((np.floor(embeddings / LEVEL_GAP).clip(-LEVELS // 2, LEVELS // 2 - 1) + 0.5) * LEVEL_GAP)


def outputs(part: Arrays, cells: Cells, shares: Sequence[Floats]) -> Floats:
    rows = len(cells.numbers)
    if [own.shape for own in shares] != [(rows, width) for width in part["widths"]]:
        raise MalformedError("the embeddings have other sizes than are due")
    found = Top.of(part).forward(_inputs(part, cells), _joined(shares))[-1]
    return found if schema_in(part).classes else np.asarray(found * part[SPREADS][-1] + part[MEANS][-1])


def _learn_bottom(
    link: Link, charter: Charter, shared: Side, described: Arrays, draws: np.random.Generator, width: int
) -> Arrays:
    inputs, columns = _inputs(described, shared.cells), len(shared.schema.numbers) + len(shared.schema.categories)
    layer = drawn(draws, inputs.shape[1], width)
    hidden = _hidden(inputs, layer)
    variances, axes = np.linalg.eigh(np.cov(hidden.T))
    count = min(len(shared) // _ROWS_PER_FEATURE, MOST_FEATURES, int((variances > 1e-4).sum()))
    whitening = axes[:, -count:] / np.sqrt(variances[-count:] + _DAMPING)
    whitening = np.vstack([whitening, -hidden.mean(0) @ whitening])
    features = biased(hidden) @ whitening
    reach, summed = _usual_length(features), features[: most_rows(count)]
    encrypted = Features(link, _shortened(summed / reach))
    link.send(HOLDER, encrypted.encrypted)

    if not 0 < (wanted := fact_in(link.receive(HOLDER), "width", int)) <= MOST_EMBEDDED:
        raise MalformedError(f"it asks for embeddings of {wanted} numbers")
    narrow = min(wanted, count, max(min(columns, inputs.shape[1]) // _COLUMNS_PER_NUMBER, 1))
    weights = _normalised(draws.normal(size=(count, narrow)) * np.sqrt(variances[-count:, None]), features)
    for step in range(_steps(link)):
        noise = EMBEDDING_NOISE * secret_normals(link, f"embeddings {step}", len(shared), narrow)
        _send_embeddings(link, ((features @ weights).clip(-_REACH, _REACH) + noise).clip(-_FARTHEST, _FARTHEST))
        sums = encrypted.sums_in(message := link.receive(HOLDER), narrow)
        if not np.abs(rates := array_in(message, "rates", np.float64, narrow, narrow)).max() < 1e12:
            raise MalformedError("its rates are too large")
        weights = _normalised(weights - sums @ rates * reach / len(summed), features)
    part = {"hidden": layer, "embedding": whitening @ weights}
    _send_embeddings(link, share({**described, **part}, shared.cells))
    return part


def _learn_top(
    link: Link, charter: Charter, shared: Side, described: Arrays, draws: np.random.Generator, width: int
) -> Arrays:
    rows, classes, own = len(shared), len(shared.schema.classes), _inputs(described, shared.cells)
    if classes:
        places = shared.targets.astype(int)
        targets, weights = np.eye(classes)[places], class_weights(described, balanced=charter.balanced)[places]
    else:
        targets = standardised(shared.targets[:, None], described[MEANS][-1:], described[SPREADS][-1:])
        weights = np.ones(rows)
    for party in others(link):
        link.send(party, lambda: State(facts={"width": min(max(classes - 1, 3), MOST_EMBEDDED)}))
    features = [EncryptedFeatures(link.receive(party), rows) for party in others(link)]
    widths: list[int | None] = [None] * len(features)
    for step in range(_steps(link) + 1):
        due = zip(others(link), widths, strict=True)
        theirs = [array_in(link.receive(party), "embeddings", np.float32, rows, size) for party, size in due]
        if not all(0 < array.shape[1] <= MOST_EMBEDDED for array in theirs):
            raise MalformedError("its embeddings have another size than is due")
        widths = [array.shape[1] for array in theirs]
        examples = Examples(own, _joined(theirs), targets, weights)
        top = Top.fresh(draws, examples, width).fitted(draws, examples, charter)
        if step < _steps(link):
            gradients = np.hsplit(top.backward(examples)[1], np.cumsum(np.array(widths))[:-1])
            for party, encrypted, gradient in zip(others(link), features, gradients, strict=True):
                _send_step(link, party, f"step {step} of {party}", encrypted, gradient[: encrypted.rows])
    return {**top.layers, "widths": np.array(widths, np.int64)}


def _steps(link: Link) -> int:
    return STEPS if link.parties == 2 else STEPS_AMONG_MORE


def _send_step(link: Link, party: int, name: str, features: EncryptedFeatures, gradients: Floats) -> None:
    """The sums times the rates are the summed gradient over the curvature, which its mean square stands for."""

    def message() -> State:
        curvature = gradients.T @ gradients / len(gradients)
        root = _inverse_root(curvature + (_DAMPING * np.trace(curvature) + 1e-9) * np.eye(len(curvature)))
        reach = 2 * _usual_length(gradients @ root)
        noise = GRADIENT_NOISE * secret_normals(link, name, features.width, len(root))
        sums = features.sums(link, name, _shortened(gradients @ root / reach), noise)
        return State({"rates": reach * root}, sums.facts)

    link.send(party, message)


def _send_embeddings(link: Link, embeddings: Floats) -> None:
    link.send(HOLDER, lambda: State({"embeddings": embeddings.astype(np.float32)}))


def _joined(embeddings: Sequence[Floats]) -> Floats:
    if not (np.abs(joined := np.hstack(embeddings, dtype=np.float64)) <= _FARTHEST).all():
        raise MalformedError("the embeddings are out of range")
    return joined


def _inputs(described: Arrays, cells: Cells) -> Floats:
    return design_of(described, cells).clip(-_FARTHEST, _FARTHEST)


def _hidden(inputs: Floats, layer: Floats) -> Floats:
    """The inputs pass by the random layer too, so that a linear effect is not lost in it."""
    return np.hstack([inputs, (biased(inputs) @ layer).clip(0)])


def _normalised(weights: Floats, features: Floats) -> Floats:
    """The nearest whose embeddings are uncorrelated, with a spread of 1, which the noise and the levels are for."""
    embeddings = features @ weights
    return weights @ _inverse_root(embeddings.T @ embeddings / len(features))


def _inverse_root(matrix: Floats) -> Floats:
    values, axes = np.linalg.eigh(matrix)
    return np.asarray(axes / np.sqrt(values.clip(1e-12)) @ axes.T)


def _usual_length(rows: Floats) -> float:
    return max(float(np.sqrt((rows**2).sum(1).mean())), 1e-9)


def _shortened(rows: Floats) -> Floats:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1))
