"""Boosted trees beside XGBoost on the pooled rows: time, rounds and memory on made-up rows, and AUC on real tables."""

import os
import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path

import chainless
import numpy as np
import polars as pl
import statsmodels.api as sm
import xgboost
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score

from benchmarks.running import print_head, print_row, simulate
from veilsum.charter.jobs import job_of
from veilsum.commands.simulate import load, set_up
from veilsum.runtime.cores import usable_cores
from veilsum.tables.trees import Trees
from veilsum_aggregator.model.interfaces import Hidden, Job, Seat
from veilsum_aggregator.veils.pieces import public_key
from veilsum_aggregator.veils.shares import SharesVeil

SIZES = [(250_000, 64), (1_000_000, 64), (1_000_000, 256), (2_000_000, 64)]  # rows and bins
UNEVEN, SEEDS = "sizes:1:2:4:8:16", 10


def made_up(rows: int, seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 30)).astype(np.float32)
    signal = np.sin(2 * x[:, 0]) * x[:, 1] + x[:, 2] * x[:, 3] + np.abs(x[:, 4]) + 0.2 * x[:, 5:].sum(1)
    return pl.DataFrame(x).with_columns(y=(signal + 0.5 * rng.logistic(size=rows) > 0.8).astype(int))


def real_tables() -> dict[str, pl.DataFrame]:
    def labelled(frame, target: str) -> pl.DataFrame:
        columns = {name: frame[name].to_numpy() for name in frame if name != target}
        return pl.DataFrame(columns | {"y": (frame[target] > 0).to_numpy().astype(int)})

    visits = labelled(sm.datasets.randhie.load_pandas().data, "mdvis")
    spread = (pl.col(name) * scale for name, scale in zip(visits.columns, np.logspace(-5, 5, 9), strict=False))
    counts = sm.datasets.randhie.load_pandas().data.mdvis.to_numpy()
    return {
        "breast cancer": labelled(load_breast_cancer(as_frame=True).frame, "target"),
        "anes96": labelled(sm.datasets.anes96.load_pandas().data, "vote"),
        "fair": labelled(sm.datasets.fair.load_pandas().data, "affairs"),
        "randhie": visits,
        "randhie, columns 1e10 apart": visits.with_columns(spread),
        "randhie, one class a peer": visits,
        "randhie, 2 peers": visits,
        "randhie, 0.5% positive": visits.with_columns(y=(counts > np.quantile(counts, 0.995)).astype(int)),
    }


def workload_of(table: Path, split: str = UNEVEN, peers: int = 5, seed: int = 0, **given: object):
    settings = {"job": "boosting", "target": "y", "privacy": "committee" if peers < 3 else "shares", **given}
    return load(set_up(None, peers, None, table, None, split, [], [settings], "anvil", seed), print)[0]


def fitted(workload) -> Trees:
    return Trees(chainless.run(workload, workload.trainers)[-1].after.arrays)


def committee_s(round_: chainless.Round, job: Job) -> float:
    """Masking each update, and all five seats' checks, sums and next states, one after another."""
    veil, keys, plan, began = SharesVeil(5), [os.urandom(32) for _ in range(5)], round_.plan, time.perf_counter()
    hidden, shares = [], {}
    for peer, update in round_.updates.items():
        key, blocks = veil.hide(update, plan, list(map(public_key, keys)), context := bytes([peer]), os.urandom)
        hidden.append(Hidden(context, key, context, list(blocks).copy))
    for index in range(5):
        seat = Seat(index, {piece: key for piece, key in enumerate(keys) if piece != index})
        own = veil.having_read(hidden, None, plan, seat, None)
        for update in hidden:
            own.check(update, plan, seat, b"")
        shares[index] = list(own.add(hidden, plan, seat))
    for _ in range(5):
        total = veil.open_sum(dict(islice(shares.items(), veil.sum_quorum)), plan).value
        assert job.advance(round_.before, plan, total).hash == round_.after.hash
    return time.perf_counter() - began


def theirs(bins: int = 64) -> xgboost.XGBClassifier:
    return xgboost.XGBClassifier(max_bin=bins, min_child_weight=2.5, n_jobs=usable_cores())


def speed(folder: Path) -> None:
    print_head("Rows, bins", "XGBoost", "Learning", "Masks, seats", "Ratio", "Rounds", "Total", "Memory", "AUC")
    made_up(2000, 0).write_parquet(table := folder / "rows.parquet")
    fitted(workload_of(table, trees=2))  # compiles the loops
    made_up(200_000, 1).write_parquet(folder / "test.parquet")
    test = workload_of(folder / "test.parquet", "iid", holdout="none").trainers[0].examples
    for rows, bins in SIZES:
        (frame := made_up(rows, 0)).write_parquet(table)
        inputs, began = frame.select(test.schema.numbers).to_numpy(order="c"), time.perf_counter()
        pooled, pooled_s = theirs(bins).fit(inputs, frame["y"].to_numpy()), time.perf_counter() - began
        workload, began = workload_of(table, holdout="none", bins=bins), time.perf_counter()
        job = job_of(workload.recipe.charter, workload.first_state())
        seats = [committee_s(last := own, job) for own in chainless.rounds(workload, workload.trainers)]
        computing_s = time.perf_counter() - began
        scores = Trees(last.after.arrays).outputs(test.cells)[:, 1], pooled.predict_proba(test.cells.numbers)[:, 1]
        del workload, frame, inputs
        keys = f"--set job=boosting --set target=y --set holdout=none --set bins={bins}"
        run = simulate(f"--peers 5 --split {UNEVEN} --chain anvil {keys}", "--data", table)
        print_row(
            *(f"{rows:,}, {bins}", f"{pooled_s:.1f} s", f"{computing_s - sum(seats):.1f} s", f"{sum(seats):.1f} s"),
            *(f"{computing_s / pooled_s:.2f}", len(seats)),
            *(f"{run.command.seconds:.0f} s", f"{run.command.peak_bytes / 1e9:.1f} GB"),
            ", ".join(f"{roc_auc_score(test.targets, own):.4f}" for own in scores),
        )


def accuracy(folder: Path) -> None:
    """XGBoost is also set beside itself with one bin fewer, which shows how much is chance."""
    print_head("Table", "XGBoost's AUC", "Ours, less that", "XGBoost with 63 bins")
    for name, frame in real_tables().items():
        frame.write_parquet(table := folder / "rows.parquet")
        how = ("sizes:1:9", 2) if "2 peers" in name else ("shards:1", 5) if "one class" in name else (UNEVEN, 5)
        found = []
        for seed in range(SEEDS):
            workload = workload_of(table, *how, seed)
            test, shares = workload.test, [trainer.examples for trainer in workload.trainers]
            rows = np.vstack([own.cells.numbers for own in shares]), np.hstack([own.targets for own in shares])
            pooled, again = (theirs(bins).fit(*rows).predict_proba(test.cells.numbers) for bins in (64, 63))
            scores = pooled, fitted(workload).outputs(test.cells), again
            found.append([roc_auc_score(test.targets, own[:, 1]) for own in scores])
        pooled, *others = np.array(found).T
        gaps = (f"{(own - pooled).mean():+.4f} ± {statistics.stdev(own - pooled):.4f}" for own in others)
        print_row(name, f"{pooled.mean():.4f}", *gaps)


def main(only: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for table in (speed, accuracy):
            if only in table.__name__:
                table(Path(folder))
