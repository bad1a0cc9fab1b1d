"""What each party's columns add on held-out rows, and what the label holder's would do alone."""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy.special import log_softmax

from veilsum.charter.settings import Charter
from veilsum.vertical.side import Side, design_of
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.state import FULL

_ORDERS = 24  # all of them, for up to four parties besides the label holder
_SHUFFLED_ROWS = 4000  # fewer rows than this are shuffled several times
_MOST_SHUFFLES = 8
_STANDARD_ERRORS = 2.5  # noise passes for a gain once in 160 times, and a small one


def worths(
    outputs: Callable[[Sequence[Floats]], Floats], shares: Sequence[Floats], alone: Floats, held: Side, seed: int
) -> list[int]:
    """In thousandths of the loss that the whole model saves over a constant: what it saves over the label holder
    `alone`, divided by Shapley values.

    For those, an absent party's shares are shuffled among the rows. The label holder is always there.
    """
    rng, count = np.random.default_rng(seed), len(shares)
    repeats = min(math.ceil(_SHUFFLED_ROWS / len(held)), _MOST_SHUFFLES)
    shuffles = [rng.permutation(len(held)) for _ in range(repeats)]

    @cache
    def losses(present: frozenset[int]) -> Floats:
        mixes = ([own if party in present else own[order] for party, own in enumerate(shares)] for order in shuffles)
        return np.asarray(np.mean([_losses(outputs(mix), held) for mix in mixes], axis=0))

    every_order = math.factorial(count) <= _ORDERS
    sampled = (rng.permutation(count).tolist() for _ in range(_ORDERS))
    orders = list(itertools.permutations(range(count)) if every_order else sampled)
    gains = np.zeros((count, len(held)))
    for order in orders:
        for place, party in enumerate(order):
            gains[party] += (losses(frozenset(order[:place])) - losses(frozenset(order[: place + 1]))) / len(orders)
    values = gains.mean(1)
    values[~(values > _STANDARD_ERRORS * gains.std(1) / math.sqrt(len(held)))] = 0
    constant = np.array([held.targets.mean()])
    if held.schema.classes:
        constant = np.log(np.bincount(held.targets.astype(int), minlength=alone.shape[1]) + 1e-9)
    together, by_holder, by_constant = (
        _losses(np.broadcast_to(own, alone.shape), held).mean() for own in (outputs(shares), alone, constant)
    )
    if (added := min(by_holder, by_constant) - together) <= 0 or not values.any():
        return [0] * count
    return [int(FULL * added / (by_constant - together) * value / values.sum()) for value in values]


def quality(outputs: Floats, held: Side) -> dict[str, float]:
    """As `quality_of` has it, without the seconds and memory that torch takes to load."""
    if not held.schema.classes:
        return {"rmse": math.sqrt(_losses(outputs, held).mean())}
    found = {"accuracy": float((outputs.argmax(1) == held.targets).mean())}
    if len(held.schema.classes) == len(np.unique(held.targets)) == 2:
        from sklearn.metrics import average_precision_score, roc_auc_score  # slow to import

        ranked = held.targets, outputs[:, 1] - outputs[:, 0]
        found |= {"auc": float(roc_auc_score(*ranked)), "pr_auc": float(average_precision_score(*ranked))}
    return found


def outputs_alone(charter: Charter, rows: Side, held: Side) -> Floats:
    """Of scikit-learn's model of the job's kind, fitted to all the label holder's rows but the held-out ones."""
    from sklearn import ensemble, linear_model, neural_network

    classes, described = len(held.schema.classes), rows.described()
    design, tested = (np.c_[np.ones(len(own)), design_of(described, own.cells)] for own in (rows, held))
    weights = "balanced" if charter.balanced else None
    if charter.job == "boosting":
        keys = {"max_iter": charter.trees, "max_depth": charter.depth, "learning_rate": charter.lr}
        keys |= {"l2_regularization": charter.ridge, "early_stopping": False}
        trees = ensemble.HistGradientBoostingClassifier if classes else ensemble.HistGradientBoostingRegressor
        model = trees(**keys, **({"class_weight": weights} if classes else {}), random_state=0)
    elif charter.job == "train" and charter.model != "linear":
        network = neural_network.MLPClassifier if classes else neural_network.MLPRegressor
        widths, batch = [int(charter.model.partition(":")[2])] * 2, min(charter.batch_size, len(rows))
        model = network(
            widths, batch_size=batch, learning_rate_init=charter.lr, max_iter=charter.epochs, random_state=0
        )
    elif classes:
        model = linear_model.LogisticRegression(C=1 / max(charter.ridge, 1e-6), class_weight=weights, max_iter=300)
    else:
        model = linear_model.Ridge(charter.ridge)
    mean, spread = (0, 1) if classes else (rows.targets.mean(), rows.targets.std() or 1)
    with warnings.catch_warnings(action="ignore"):
        model.fit(design, (rows.targets - mean) / spread)
    if not classes:
        return np.asarray(model.predict(tested)[:, None] * spread + mean)
    chances = np.zeros((len(held), classes))
    chances[:, model.classes_.astype(int)] = model.predict_proba(tested)[:, : len(model.classes_)]
    return np.asarray(np.log(chances.clip(1e-300)))


def _losses(outputs: Floats, held: Side) -> Floats:
    if not held.schema.classes:
        return np.asarray((outputs[:, 0] - held.targets) ** 2)
    return np.asarray(-log_softmax(outputs, axis=1)[np.arange(len(held)), held.targets.astype(int)])
