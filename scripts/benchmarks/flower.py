"""Veilsum against Flower's SecAgg+, by turns on the same cores."""

import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from benchmarks.running import FASHION, print_head, print_row, run, simulate
from veilsum.simulation.datasets import load_images

HERE = Path(__file__).parent
PACKAGES = ["flwr==1.42.*", "torch==2.13.0"]
OWN_MODEL = ["--task", HERE / "plain_task.py"]
IDLE = ["--task", HERE / "idle_task.py", "--data", "none"]


@dataclass(frozen=True)
class Workload:
    title: str
    peers: int
    width: int
    work: str
    rounds: int
    variants: dict[str, list]


_CHAINS = {
    f"{chain}, {name}": ["--chain", chain, *option]
    for chain in ("anvil", "ganache")
    for name, option in [("batched", []), ("not batched", ["--no-batching"])]
}
_TRAINED = _CHAINS | {"anvil, batched, as a task file": ["--chain", "anvil", *OWN_MODEL]}
_IDLE = {"anvil, batched, low rank": ["--chain", "anvil", *IDLE, "--set", "compression=low-rank"]}
_IDLE |= {name: [*options, *IDLE] for name, options in _CHAINS.items()}
WORKLOADS = [
    Workload("100 peers, `mlp:200`", 100, 200, "train", 3, _TRAINED),
    Workload("10 peers, `mlp:200`", 10, 200, "train", 9, _TRAINED),
    Workload("10 peers, `mlp:3000`, no training", 10, 3000, "idle", 2, _IDLE),
]


def flower_python() -> Path:
    """Flower holds `cryptography` below the release that Veilsum needs, so it is installed apart."""
    folder = user_cache_path("veilsum") / "flower"
    python, stamp = folder / "bin/python", folder / "installed"
    if not stamp.exists() or stamp.read_text() != repr(PACKAGES):
        print(f"Installing Flower into {folder} (first use only)", file=sys.stderr)
        run(sys.executable, "-m", "venv", "--clear", folder)
        run(python, "-m", "pip", "install", *PACKAGES)
        stamp.write_text(repr(PACKAGES))
    return python


def flower_seconds(python: Path, data: Path, workload: Workload) -> list[float]:
    arguments = data, workload.peers, workload.width, workload.rounds, "secagg", workload.work
    quiet = os.environ | {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    return json.loads(run(python, "-I", HERE / "flower_side.py", *arguments, env=quiet).printed)


def veilsum_seconds(workload: Workload, options: list) -> float:
    common = f"--peers {workload.peers} --rounds {workload.rounds} {FASHION if workload.work == 'train' else ''}"
    return simulate(common, *options).median("seconds")


@contextmanager
def flower_timer() -> Iterator[Callable[[Workload], list[float]]]:
    python = flower_python()
    with tempfile.TemporaryDirectory() as scratch:
        images, labels = load_images("fashion-mnist", "train", print)
        np.savez(data := Path(scratch, "fashion.npz"), images=images, labels=labels)
        yield partial(flower_seconds, python, data)


def main(only: str) -> None:
    with flower_timer() as time_flower:
        print_head("Workload", "Ours", "Flower, seconds a round", "Veilsum", "Ratio")
        for workload in WORKLOADS:
            variants = {name: v for name, v in workload.variants.items() if only in f"{workload.title}, {name}."}
            before = time_flower(workload) if variants else []
            # Flower runs before and after each two of ours, so that a drift in the machine's speed falls on both.
            for first in range(0, len(variants), 2):
                ours = {name: veilsum_seconds(workload, variants[name]) for name in list(variants)[first : first + 2]}
                after = time_flower(workload)
                flower_s, before = statistics.median(before + after), after
                for name, seconds in ours.items():
                    print_row(workload.title, name, f"{flower_s:.2f}", f"{seconds:.2f}", f"{flower_s / seconds:.2f}")
