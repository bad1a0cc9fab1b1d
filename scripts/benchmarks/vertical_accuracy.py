"""Regression and transfer between parties, on real tables dealt out by columns, beside scikit-learn."""

import sys
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.running import print_head, print_row
from veilsum.vertical import regression, transfer

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from vertical.parties import together
from vertical.real_tables import dealt, programs_of, sides_of, table

SPLITS = [("cancer", 2), ("cancer", 3), ("anes96", 2), ("anes96", 3), ("fair", 2), ("randhie", 2)]
SEEDS, TRANSFER_SEEDS, SHARED = 5, 10, 200


def auc(truth: np.ndarray, chances: np.ndarray) -> float:
    return roc_auc_score(np.eye(chances.shape[1])[truth], chances)


def plain_auc(x, y: np.ndarray, fitted: np.ndarray, tested: np.ndarray) -> float:
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8, max_iter=1000))
    return auc(y[tested], model.fit(x.iloc[fitted], y[fitted]).predict_proba(x.iloc[tested]))


def regression_trial(name: str, parties: int, seed: int) -> list[float]:
    x, y = table(name)
    held, shared = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 5])
    sides = sides_of(frames := dealt(x, parties), y)
    parts = together(programs_of(regression, sides, shared))[0]
    shares = [regression.share(part, side.cells.take(held)) for part, side in zip(parts[1:], sides[1:], strict=True)]
    ours = auc(y[held], softmax(regression.outputs(parts[0], sides[0].cells.take(held), shares), axis=1))
    return [ours, plain_auc(x, y, shared, held), plain_auc(frames[0], y, shared, held), parts[0][regression.STEPS]]


def transfer_trial(name: str, seed: int) -> list[float]:
    x, y = table(name)
    shared, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [SHARED])
    sides, own = sides_of(frames := dealt(x, 2), y), rest[1::2]
    part = together(programs_of(transfer, sides, shared, [rest[::2], own]))[0][1]
    ours = auc(y[own], softmax(transfer.outputs(part, sides[1].cells.take(own), []), axis=1))
    return [ours, plain_auc(frames[1], y, shared, own)]


def main(only: str) -> None:
    if only in "regression":
        print_head("Table", "Parties", "AUC", "Joined", "Label holder alone", "Widest gap to joined", "Steps")
        for name, parties in SPLITS:
            trials = np.array([regression_trial(name, parties, seed) for seed in range(SEEDS)])
            figures = [*trials.mean(0)[:3], np.abs(trials[:, 0] - trials[:, 1]).max()]
            print_row(name, parties, *(f"{own:.4f}" for own in figures), f"{trials[:, 3].mean():.0f}")
    if only in "transfer":
        print_head("Table", "AUC on the student's own rows", f"Given the {SHARED} shared labels in the clear")
        for name in ("cancer", "anes96", "fair", "randhie", "digits"):
            means = np.mean([transfer_trial(name, seed) for seed in range(TRANSFER_SEEDS)], axis=0)
            print_row(name, *(f"{own:.4f}" for own in means))
