"""A small CNN on Fashion-MNIST: ten peers under the default rule, beside as many passes over the pooled rows."""

import argparse
import tempfile
from pathlib import Path

import msgspec
import torch
from benchmarks.running import print_row

from veilsum.api import simulate
from veilsum.charter.methods import lr_at, plain_training
from veilsum.commands.simulate import load, set_up
from veilsum.trainers.fitting import evaluate, fit
from veilsum.trainers.model import model_at

TASK = Path(__file__).parents[1] / "examples/fashion_cnn.py"
SETTINGS = {"algorithm": "fedavgm", "momentum": 0.7, "schedule": "cosine", "rounds": 30, "batch_size": 50}


def pooled(seed: int) -> float:
    """From the same first weights, with the same schedule."""
    setup = set_up(None, 10, None, "fashion-mnist", TASK, "iid", [], [SETTINGS], "anvil", seed)
    (workload, origin), charter = load(setup, print), plain_training(setup.recipe.charter)
    model = model_at(workload.task, origin)
    for epoch in range(charter.rounds):
        fit(
            workload.task,
            msgspec.structs.replace(charter, lr=lr_at(charter, epoch)),
            model,
            workload.train,
            seed + epoch,
        )
    return evaluate(workload.task, model, workload.test)["accuracy"]


def federated(split: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        run = simulate(
            data="fashion-mnist", task=TASK, split=split, settings=SETTINGS, chain="anvil", seed=seed, out=out
        )
    assert run.audit.ok
    return run.metrics["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["iid", "dirichlet:0.5", "pooled"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for case in options.cases:
        print_row(case, f"{pooled(options.seed) if case == 'pooled' else federated(case, options.seed):.2%}")


if __name__ == "__main__":
    main()
