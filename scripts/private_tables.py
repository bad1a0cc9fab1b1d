"""What privacy costs the jobs on a table, and how common a value must be to be found under local privacy."""

import math
import statistics
import tempfile
from pathlib import Path

import chainless
import numpy as np
import polars as pl
from benchmarks.running import print_head, print_row
from benchmarks.trees import real_tables

from veilsum.commands.simulate import load, set_up
from veilsum.tables.sketches import Sketches

RANGES = "lncoins:0:5,idp:0:1,lpi:0:8,fmde:0:9,physlm:0:1,disea:0:40,hlthg:0:1,hlthf:0:1,hlthp:0:1"
SEEDS, ROWS, EPSILON = 5, 100_000, 4


def run(table: Path, settings: dict, seed: int = 0):
    workload = load(set_up(None, 5, None, table, None, "iid", [], [settings], "anvil", seed), print)[0]
    return workload, chainless.run(workload, workload.trainers)[-1].after


def costs(table: Path) -> None:
    real_tables()["randhie"].write_parquet(table)
    budgets = [{}, *({"dp.epsilon": epsilon, "ranges": RANGES, "classes": "0,1"} for epsilon in (4, 1))]
    print_head("AUC", "Exact", "Epsilon 4", "Epsilon 1")
    for job in ("boosting", "forest", "logistic", "svm"):
        runs = ([run(table, {"job": job, "target": "y", **own}, seed) for seed in range(SEEDS)] for own in budgets)
        print_row(f"`{job}`", *(f"{statistics.fmean(w.metrics(state)['auc'] for w, state in own):.3f}" for own in runs))


def discovery(table: Path) -> None:
    """Four words of eight letters, among values that occur once."""
    error = math.sqrt(ROWS * (odds := math.exp(EPSILON / 2))) / (odds - 1)
    print_head("A value's rows, in standard errors", "Found", "False ones")
    for errors in (10, 15, 20, 30, 40):
        found = false = 0
        for seed in range(SEEDS):
            letters = np.random.default_rng(seed).integers(97, 123, (4, 8), np.uint8)
            words = [bytes(own).decode() for own in letters]
            values = words * round(errors * error)
            pl.DataFrame({"v": [*values, *(f"{n:x}"[::-1] for n in range(ROWS - len(values)))]}).write_parquet(table)
            summary = Sketches(
                run(table, {"job": "frequency", "column": "v", "dp.epsilon": EPSILON})[1].arrays
            ).summary()
            named = {row["value"] for row in summary.tables.get("frequencies", [])}
            found, false = found + len(named & set(words)), false + len(named - set(words))
        print_row(errors, f"{found} of {4 * SEEDS}", false)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        costs(Path(folder, "rows.parquet"))
        discovery(Path(folder, "rows.parquet"))
