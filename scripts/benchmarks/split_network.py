"""A split network beside the label holder alone and the joined table, and what attacks on it find.

Run it with: PYTHONPATH=scripts:tests python -m benchmarks.split_network
"""

import time

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import datasets

from benchmarks.running import print_head, print_row
from vertical.split_networks import label_attacks, made_up, rebuilt, run

SEEDS = 2


def tables():
    for name in ("breast_cancer", "diabetes", "digits"):
        yield name, getattr(datasets, f"load_{name}")(as_frame=True).frame.rename(columns={"target": "y"})
    fair, visits = sm.datasets.fair.load_pandas().data, sm.datasets.randhie.load_pandas().data
    yield "fair", fair.assign(y=(fair.pop("affairs") > 0) * 1)
    counts = visits.pop("mdvis")
    yield "randhie", visits.assign(y=(counts > 0) * 1)
    yield "randhie, 5% positive", visits.assign(y=(counts > counts.quantile(0.95)) * 1)
    yield "a product across parties, 30,000 rows", made_up(37_500, 24, lambda x, _: (x[:, 0] * x[:, -1] > 0) * 1)


def figures(frame, seed, patch):
    names = [name for name in frame if name != "y"]
    began, trained = time.perf_counter(), run(frame, np.array_split(names, 2), seed=seed)
    seconds, other, labels = time.perf_counter() - began, trained.sides[1], trained.sides[0].targets
    found = [trained.alone(), trained.score(), np.nan, np.nan]
    if len(trained.sides[0].schema.classes) == 2:
        views = trained.plain_gradients(), trained.estimated_gradients(patch)
        found[2:] = [max(label_attacks(view, labels).values()) for view in views]
    shares = rebuilt(trained.embeddings(), other)[other.cells.numbers.std(0) > 0]
    sent = sum(len(message.encode()) for link in trained.links for _, message in link.received)
    return [*found, shares.mean(), shares.max(), seconds, sent / 1e6]


if __name__ == "__main__":
    attacks = "Label attack, unprotected", "Label attack", "Columns rebuilt, mean", "Columns rebuilt, worst"
    print_head("Table", "Alone", "Split", *attacks, "Seconds", "MB")
    for name, frame in tables():
        means = np.mean([figures(frame, seed, pytest.MonkeyPatch()) for seed in range(SEEDS)], axis=0)
        print_row(name, *(f"{own:.3f}" for own in means))
