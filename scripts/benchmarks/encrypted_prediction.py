"""Encrypted prediction on the RAND health table: processor time, sizes of files, and agreement with `predict`."""

import tempfile
import time
from pathlib import Path

import chainless
import numpy as np

from benchmarks.running import print_head, print_row
from benchmarks.trees import real_tables
from veilsum.commands.encrypted import encrypted_answer, encrypted_ask, encrypted_form, encrypted_read
from veilsum.commands.export import as_safetensors
from veilsum.commands.predict import predict
from veilsum.commands.simulate import load, set_up


def timed(step, *arguments, **options):
    began = time.process_time()
    return step(*arguments, **options), f"{time.process_time() - began:.2f}"


def measure(name: str, folder: Path) -> None:
    table, model, form, request, answer = (
        folder / own for own in ("rows.parquet", "model", "form", "request", "answer")
    )
    (frame := real_tables()["randhie"]).write_parquet(table)
    settings = {"target": "y"} | ({"job": name} if name in ("logistic", "svm") else {"model": name, "rule": "none"})
    workload = load(set_up(None, 4, None, table, None, "iid", [], [settings], "anvil", 0), print)[0]
    state = chainless.run(workload, workload.trainers)[-1].after
    model.write_bytes(as_safetensors(workload.recipe.charter, state, {"for": "timing"}))
    encrypted_form(model, table, output=form)
    for rows in (1, 4096, 100_000):
        frame.sample(rows, with_replacement=True, seed=0).write_parquet(table)
        asking = timed(encrypted_ask, form, table, key=(key := folder / f"key {rows}"), output=request)[1]
        answering = timed(encrypted_answer, model, request, output=answer)[1]
        (found, reading), plain = timed(encrypted_read, answer, key=key), predict(model, table)
        sizes = (f"{path.stat().st_size / 1e6:.2f}" for path in (request, answer))
        same, off = (found[:, 0] == plain[:, 0]).mean(), np.abs(found[:, 2] - plain[:, 2]).max()
        print_row(f"`{name}`", f"{rows:,}", asking, answering, reading, *sizes, f"{same:.2%}", f"{off:.1g}")


def main(only: str) -> None:
    print_head(
        "Model", "Rows", "`ask`, s", "`answer`, s", "`read`, s", "Request, MB", "Answer, MB", "Same class", "Off by"
    )
    for name in ("logistic", "mlp:16"):
        if only in name:
            with tempfile.TemporaryDirectory() as folder:
                measure(name, Path(folder))
