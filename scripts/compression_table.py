"""Print the tables of docs/compression.md. It takes under half an hour.

Fails if the recommended compression misses its target: a tenth of the bytes, and within a point of dense updates.
"""

import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median

import numpy as np
from trials import DIRICHLET, IID, SEEDS, SHARDS, Bench, Result, Trial, one_thread, parser_for, table

from veilsum.charter.compression import compression_of, written_out
from veilsum.charter.jobs import job_of
from veilsum.charter.reading import make_charter
from veilsum.trainers.feedback import resumed, with_unsent
from veilsum.trainers.mlp import built_in_model
from veilsum.trainers.tensors import state_of
from veilsum_aggregator.jobs.training import WEIGHTS, weights_in
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import State

RECOMMENDED = "low-rank"
MASKED, READ = ("none", RECOMMENDED, "sketch"), ("top-k", "quantise")
ATTACKS = ("sign-flip", "scale", "noise", "steer", "adaptive")


def trial(compression: str, split: str, attack: str = "", rounds: int = 10, **others: object) -> Trial:
    settings = {"model": "mlp:200", "lr": 0.05, "rounds": rounds, "compression": compression} | others
    if compression.startswith(READ):
        settings["privacy"] = "committee"
    return Trial(split, attack, tuple(settings.items()), peers=10)


def by_split(bench: Bench, compression: str, seeds: tuple[int, ...]) -> list[Result]:
    return [bench.mean(trial(compression, split, rounds=20), seeds) for split in (IID, DIRICHLET)]


def accuracies(results: list[Result]) -> np.ndarray:
    return 100 * np.array([(result.early_accuracy, result.accuracy) for result in results]).ravel()


def accuracy(bench: Bench) -> str:
    rows = []
    for compression in (*MASKED, "low-rank:4", *READ, "quantise:2"):
        seeds = SEEDS if compression in ("none", RECOMMENDED) else SEEDS[:1]
        own, dense = by_split(bench, compression, seeds), by_split(bench, "none", seeds)
        gaps = [
            accuracies(by_split(bench, compression, (s,))) - accuracies(by_split(bench, "none", (s,))) for s in seeds
        ]
        cells = [f"{round(gap, 1) + 0:+.1f}" for gap in np.mean(gaps, axis=0)] + [f"{np.min(gaps):+.1f}"]
        if compression == "none":
            cells = [f"{value:.1f}%" for value in accuracies(own)] + [""]
        size = f"{own[0].update_bytes:,.0f} | {dense[0].update_bytes / (own[0].update_bytes or 1):.1f}"
        kept = f"{min(result.kept for result in own):.1%}"
        rows.append([f"`{written_out(compression)}`", len(seeds), size, *cells, kept])
    head = ["IID, round 5", "IID, 20", "Dirichlet, 5", "Dirichlet, 20", "Worst of any seed", "Updates kept"]
    return table(["`compression`", "Seeds", "Bytes", "Times fewer", *head], rows)


def misses_target(bench: Bench) -> bool:
    own, dense = (by_split(bench, compression, SEEDS) for compression in (RECOMMENDED, "none"))
    return 10 * own[0].update_bytes > dense[0].update_bytes or min(accuracies(own) - accuracies(dense)) < -1


def side_by_side(bench: Bench, cases: Mapping[str, Callable[[str], Trial]]) -> str:
    def cell(case: Trial) -> str:
        result = bench.mean(case, SEEDS[:1])
        return f"{100 * result.early_accuracy:.1f}, {100 * result.accuracy:.1f} ({result.kept:.0%})"

    rows = ([title, *(cell(case(compression)) for compression in MASKED)] for title, case in cases.items())
    return table(["With", *(f"`{compression}`" for compression in MASKED)], rows)


def poisoners(bench: Bench) -> str:
    uneven = partial(trial, split=DIRICHLET)
    ruled = {f"`{name}`": partial(uneven, attack=f"{name}:3") for name in ATTACKS}
    unruled = {
        f"`{name}`, `rule=none`, `room=2.5`": partial(uneven, attack=f"{name}:3", rule="none", room=2.5)
        for name in ("steer", "noise")
    }
    return side_by_side(bench, {"No attacker": uneven} | ruled | unruled)


def besides(bench: Bench) -> str:
    cases = {
        "`--split shards:2`": partial(trial, split=SHARDS),
        "`algorithm=fedadam`, `debias=false`": partial(trial, split=DIRICHLET, algorithm="fedadam", debias=False),
        "`rule=median`": partial(trial, split=DIRICHLET, rule="median", privacy="committee"),
    }
    return side_by_side(bench, cases)


def milliseconds(work: Callable[[], object]) -> str:
    def once() -> float:
        began = time.process_time()
        work()
        return time.process_time() - began

    return f"{1000 * median(once() for _ in range(5)):.0f}"


def costs_of(name: str) -> list[str]:
    """In a second round of `mlp:3000`, whose changes are random."""
    charter, rng = make_charter({"compression": name, "privacy": "committee"}), np.random.default_rng(0)
    state = state_of(built_in_model("mlp:3000", 784, 10))
    job, compression = job_of(charter, state), compression_of(charter)
    change = rng.standard_normal(weights_in(state), np.float32).astype(compression.dtype) / 1000

    def compress(state: State, memory: State, plan: Plan) -> tuple[Vectors, State]:
        resumed(state, memory)
        vectors, unsent = compression.encode(state, {WEIGHTS: change.copy()}, 100, plan, rng)
        return vectors, with_unsent(memory, unsent, state)

    memory = State()
    for _ in range(3):
        before, plan = state, job.plan(state)
        vectors, memory = compress(before, memory, plan)
        state = job.advance(before, plan, vectors)
    steps = (
        partial(compress, before, memory, plan),
        partial(job.advance, before, plan, vectors),
        partial(job.plan, state),
    )
    return [
        f"`{charter.compression}`",
        *map(milliseconds, steps),
        *(f"{len(s.encode()) / 1e6:.0f}" for s in (state, memory)),
    ]


def costs(bench: Bench) -> str:
    one_thread()
    head = ["`compression`", "A trainer's encoding, ms", "`advance`, ms", "`plan`, ms", "State, MB", "Memory, MB"]
    return table(head, map(costs_of, (*MASKED, *READ)))


TABLES = {make.__name__: make for make in (accuracy, poisoners, besides, costs)}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", choices=TABLES, action="append")
    options, missed = parser.parse_args(), False
    for name in options.only or TABLES:
        bench = Bench(options.cache, options.workers)
        if name != "costs":
            TABLES[name](bench)
            bench.run()
        print(f"{name}\n\n{TABLES[name](bench)}\n", flush=True)
        missed |= name == "accuracy" and misses_target(bench)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
