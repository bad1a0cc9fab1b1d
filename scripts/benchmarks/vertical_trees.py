"""Boosting on parties' columns beside XGBoost on the joined table, its costs, and what attacks on it find."""

import time
from unittest import mock

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn import datasets

from benchmarks.running import print_head, print_row
from veilsum.vertical import questions
from veilsum.vertical.padded_sums import WIDTH
from vertical.boosted_trees import main_direction, run


def made_up(rows: int, columns: int = 24) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    signal = np.sin(2 * x[:, 0]) * x[:, 1] + x[:, 2] * x[:, 3] + np.abs(x[:, 5]) + 0.4 * x[:, 6:12].sum(1)
    return pd.DataFrame(x).add_prefix("x").assign(y=(signal + 0.5 * rng.logistic(size=rows) > 0.8) * 1)


def tables() -> dict[str, pd.DataFrame]:
    def labelled(name: str, target: str, over: int = 0) -> pd.DataFrame:
        frame = getattr(sm.datasets, name).load_pandas().data
        return frame.drop(columns=target).assign(y=(frame[target] > over) * 1)

    def bundled(name: str) -> pd.DataFrame:
        return getattr(datasets, f"load_{name}")(as_frame=True).frame.rename(columns={"target": "y"})

    return {
        "breast cancer": bundled("breast_cancer"),
        "anes96": labelled("anes96", "vote"),
        "fair": labelled("fair", "affairs"),
        "randhie": labelled("randhie", "mdvis"),
        "randhie, 2% positive": labelled("randhie", "mdvis", 15),
        "made up, with products": made_up(6250),
        "diabetes (R²)": bundled("diabetes"),
        "digits (accuracy)": bundled("digits"),
    }


def accuracy() -> None:
    """Each gap has its standard error. XGBoost is also set beside itself with a bin fewer, to show what is chance."""
    print_head("Table", "Holder alone", "XGBoost's AUC", "2 parties, less that", "3 parties", "XGBoost with 31 bins")
    for name, frame in tables().items():
        found = []
        for seed in range(10 if len(frame) < 1000 else 4):
            two, three = (run(frame, parties, seed) for parties in (2, 3))
            found.append([two.pooled(alone=True), two.pooled(), two.score(), three.score(), two.pooled(bins=31)])
        alone, pooled, *others = np.array(found).T
        gaps = (f"{gap.mean():+.4f} ± {gap.std(ddof=1) / len(gap) ** 0.5:.4f}" for gap in others - pooled)
        print_row(name, f"{alone.mean():.4f}", f"{pooled.mean():.4f}", *gaps)


def costs() -> None:
    """The parties are threads of one process, with no chain or IPFS."""
    print_head("Trained rows", "Parties", "CPU time of all", "Messages", "Sent")
    run(made_up(100), trees=1)  # compiles the loops
    for rows, parties in (5000, 2), (5000, 3), (20_000, 2), (20_000, 3):
        frame, began = made_up(rows * 5 // 4), time.process_time()
        links, seconds = run(frame, parties).links, time.process_time() - began
        sizes = [len(message.encode()) for link in links for _, message in link.received]
        print_row(f"{rows:,}", parties, f"{seconds:.1f} s", len(sizes), f"{sum(sizes) / 1e6:.0f} MB")


def leaks() -> None:
    bins = "Bins found: by answers", "With surveys", "With exact surveys"
    labels = "Labels' AUC: by slopes", "Unpadded", "By questions", "By own columns, unasked"
    print_head("Table", "Questions", *bins, "Order found", *labels)
    for name, frame in list(tables().items())[:6]:
        own = run(frame)
        with mock.patch.object(questions, "noise_for", return_value=0.0):
            exact = run(frame).bins_found()[1]
        slopes = (vectors[:, :WIDTH].sum(1) for vectors in (own.padded(), own.surveys[0]))
        guesses = *slopes, own.guess_from_questions(), main_direction(own.own_bins())
        figures = *own.bins_found(), exact, np.mean(list(own.orders_found())), *map(own.labels_found, guesses)
        print_row(name, own.answers().shape[1], *(f"{figure:.2f}" for figure in figures))


def main(only: str) -> None:
    for table in (costs, leaks, accuracy):
        if only in table.__name__:
            table()
