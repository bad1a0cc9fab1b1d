"""Many chainless runs, spread over the cores, and resumed from a file if they were interrupted."""

import argparse
import functools
import multiprocessing
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

import chainless
import msgspec
import torch
from threadpoolctl import threadpool_limits

from veilsum.charter.meaning import veil_of
from veilsum.charter.reading import make_charter
from veilsum.runtime.cores import usable_cores
from veilsum.simulation import sources, workloads
from veilsum.simulation.attacks import HONEST, assign_roles
from veilsum.simulation.attacks.casting import cast_trainers
from veilsum.simulation.attacks.measuring import backdoor_success
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.splits import Split
from veilsum_aggregator.encoding.sealing import sealed_size

IID, DIRICHLET, SHARDS = "iid", "dirichlet:0.5", "shards:2"
SEEDS = (0, 1, 2)
SETTINGS = {"model": "mlp:50", "batch_size": 50, "rounds": 10}
sources.named_rows = functools.cache(sources.named_rows)  # loading takes longer than a round


class Trial(msgspec.Struct, frozen=True):
    split: str
    attack: str = ""
    settings: tuple[tuple[str, object], ...] = ()
    peers: int = 20
    validators: int = 5
    seed: int = 0
    data: str = "fashion-mnist"

    def workload(self) -> workloads.ModelWorkload:
        validators = min(self.validators, self.peers)
        charter = make_charter(SETTINGS | {"seats": min(validators, 5)} | dict(self.settings), self.peers)
        recipe = Recipe(charter, self.peers, self.data, None, Split.parse(self.split), self.seed, validators)
        return workloads.ModelWorkload(recipe, print)


class Result(msgspec.Struct, frozen=True):
    accuracy: float
    backdoor: float  # its success
    kept: float  # the share of honest updates
    attacker_pay: float  # an attacker's, over an honest peer's
    early_accuracy: float = 0  # after round 5
    update_bytes: float = 0


def run(trial: Trial) -> tuple[Trial, Result]:
    workload = trial.workload()
    roles = assign_roles([trial.attack] if trial.attack else [], trial.peers, workload.recipe.validators)
    rounds = chainless.run(workload, cast_trainers(workload, roles))
    honest = [peer for peer, role in enumerate(roles) if role == HONEST]
    attackers = [peer for peer, role in enumerate(roles) if role != HONEST]

    def pay(peers: Sequence[int]) -> float:
        return fmean(round_.pay_wei[peer] for round_ in rounds for peer in peers) if peers else 0

    return trial, Result(
        workload.metrics(rounds[-1].after)["accuracy"],
        backdoor_success(workload, roles, rounds[-1].after) or 0,
        fmean(str(peer) in round_.selection.worth for round_ in rounds for peer in honest),
        pay(attackers) / (pay(honest) or 1),
        workload.metrics(rounds[:5][-1].after)["accuracy"],
        sealed_size(veil_of(workload.recipe.charter).update_bytes(rounds[-1].plan)),
    )


def one_thread() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)


class Bench:
    """Use it twice with the same code: first it notes the trials that are asked for, and after `run` it answers."""

    def __init__(self, cache: Path | None, workers: int) -> None:
        self._cache, self._workers, self._wanted = cache, workers, {}
        lines = cache.read_bytes().splitlines() if cache and cache.exists() else []
        self._results = dict(msgspec.json.decode(line, type=tuple[Trial, Result]) for line in lines)

    def mean(self, trial: Trial, seeds: Iterable[int] = SEEDS) -> Result:
        trials = [msgspec.structs.replace(trial, seed=seed) for seed in seeds]
        self._wanted |= dict.fromkeys(trial for trial in trials if trial not in self._results)
        found = [msgspec.structs.astuple(self._results.get(trial, Result(0, 0, 0, 0))) for trial in trials]
        return Result(*map(fmean, zip(*found, strict=True)))

    def run(self) -> None:
        with multiprocessing.get_context("spawn").Pool(self._workers, one_thread) as pool:
            for trial, result in pool.imap_unordered(run, self._wanted):
                self._results[trial] = result
                if self._cache:
                    with self._cache.open("ab") as file:
                        file.write(msgspec.json.encode((trial, result)) + b"\n")


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--cache", type=Path, help="a file of finished runs; delete it when the code changes")
    parser.add_argument("--workers", type=int, default=usable_cores())
    return parser


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [head, ["---"] * len(head), *rows])
