"""A split network beside the label holder alone and the joined table, and what attacks on it find."""

import time
from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import datasets
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV

from benchmarks.running import print_head, print_row
from vertical.split_networks import Run, alone, label_attacks, made_up, rebuilt, run

SEEDS = 3
FOREST = partial(ExtraTreesRegressor, 15, min_samples_leaf=5, random_state=0)


def tables():
    for name in ("breast_cancer", "diabetes", "digits"):
        yield name, getattr(datasets, f"load_{name}")(as_frame=True).frame.rename(columns={"target": "y"})
    fair, visits = sm.datasets.fair.load_pandas().data, sm.datasets.randhie.load_pandas().data
    yield "fair", fair.assign(y=fair.affairs.gt(0) * 1).drop(columns="affairs")
    counts = visits.pop("mdvis")
    yield "randhie", visits.assign(y=(counts > 0) * 1)
    yield "randhie, 5% positive", visits.assign(y=(counts > counts.quantile(0.95)) * 1)
    yield "a product across parties, 30,000 rows", made_up(37_500, 24, lambda x, _: (x[:, 0] * x[:, -1] > 0) * 1)


def attacks_on(trained: Run) -> list[float]:
    found, other = [np.nan, np.nan], trained.sides[1]
    if len(trained.sides[0].schema.classes) == 2:
        views = trained.plain_gradients(), trained.estimated_gradients(pytest.MonkeyPatch())
        found = [max(label_attacks(view, trained.sides[0].targets).values()) for view in views]
    shares = np.max([rebuilt(trained.embeddings(), other, learner) for learner in (RidgeCV, FOREST)], axis=0)
    shares = shares[other.cells.numbers.std(0) > 0]
    return [*found, shares.mean(), shares.max()]


def figures(frame, seed):
    halves = np.array_split(names := [name for name in frame if name != "y"], 2)
    began, trained = time.process_time(), run(frame, halves, seed=seed)
    seconds = time.process_time() - began
    sent = sum(len(message.encode()) for link in trained.links for _, message in link.received)
    holder, joined, other = (alone(frame, columns, seed) for columns in (halves[0], names, halves[1]))
    return [holder, trained.score(), joined, other, *attacks_on(trained), seconds, sent / 1e6]


def main(only: str) -> None:
    attacks = "Label attack, unprotected", "Label attack", "Columns rebuilt, mean", "Columns rebuilt, worst"
    print_head("Table", "Holder alone", "Split", "Joined", "Other alone", *attacks, "Seconds", "MB")
    for name, frame in tables():
        if only in name:
            means = np.mean([figures(frame, seed) for seed in range(SEEDS)], axis=0)
            print_row(name, *(f"{own:.3f}" for own in means))
