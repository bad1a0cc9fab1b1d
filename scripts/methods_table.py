"""The table of docs/methods.md: Fashion-MNIST, 20 peers, `mlp:200`, 20 rounds and three seeds, without the chain."""

import multiprocessing
import time
from itertools import product
from statistics import fmean

import chainless
import trials
from trials import DIRICHLET, SEEDS, SHARDS

from veilsum.charter.reading import make_charter, read_settings
from veilsum.runtime.cores import usable_cores
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.splits import Split
from veilsum.simulation.workloads import prepare

PEERS, SPLITS = 20, (SHARDS, DIRICHLET)
METHODS = {
    "algorithm=fedavg": "The data are alike, or you want no tuning",
    "algorithm=fedavgm momentum=0.7 server_lr=1.5": "**The data are skewed: try this first**",
    "algorithm=fedavgm": "As above, with its defaults",
    "algorithm=fedyogi": "Gradients differ much in size, as in language models",
    "algorithm=fedadam": "As above",
    "algorithm=fedprox": "Many local epochs make peers drift",
    "algorithm=fedsam": "You add noise for whole peers",
    "algorithm=fednova": "Peers differ much in rows",
    "algorithm=scaffold": "The loss is close to convex, and peers drift",
    "algorithm=fedsvrg": "The loss is convex",
    "algorithm=fedsgd": "You need exactly the pooled gradient",
    "algorithm=cyclic show_successor=true": "A few peers trust each other, and have like data",
    "finetune=1": "Each peer will use the model on data like its own",
    "personal=head": "Peers' labels mean different things",
    "algorithm=pfedme": "As with `finetune`",
    "algorithm=feded": "Peers have different architectures, and public inputs",
    "algorithm=fedkt": "As above, in one round",
}


def run(method: str, split: str, seed: int) -> tuple[float | None, float | None, float | None, float]:
    """The shared model's test accuracy, the peers' own models' and their accuracy alone, and the seconds."""
    given = (
        {"batch_size": 50}
        | ({} if "fedkt" in method else {"rounds": 20})
        | dict(pair.split("=") for pair in method.split())
    )
    charter = make_charter(read_settings(None, given), PEERS)
    workload = prepare(Recipe(charter, PEERS, "fashion-mnist", None, Split.parse(split), seed), print)
    began = time.process_time()
    last = chainless.run(workload, workload.trainers)[-1]
    seconds, shared = (
        time.process_time() - began,
        None if charter.personal else workload.metrics(last.after)["accuracy"],
    )
    if not charter.personalises:
        return shared, None, None, seconds
    origin = workload.first_state()
    gains = [t.personalise(origin, last.after, m).gain for t, m in zip(workload.trainers, last.memories, strict=True)]
    return (
        shared,
        *(fmean(getattr(gain, kind)["accuracy"] for gain in gains) for kind in ("personal", "alone")),
        seconds,
    )


def cell(results: list[tuple]) -> str:
    shared, own, alone = (
        None if None in column else 100 * fmean(column) for column in list(zip(*results, strict=True))[:3]
    )
    parts = "" if shared is None else f"{shared:.1f}", "" if own is None else f"own {own:.1f}, alone {alone:.1f}"
    return "; ".join(filter(None, parts))


def main() -> None:
    usual = None
    with multiprocessing.get_context("spawn").Pool(usable_cores(), trials.one_thread) as pool:
        for method, advice in METHODS.items():
            results = pool.starmap(run, product([method], SPLITS, SEEDS), chunksize=1)
            seconds = fmean(result[-1] for result in results)
            usual = usual or seconds
            cells = cell(results[: len(SEEDS)]), cell(results[len(SEEDS) :]), f"{seconds / usual:.1f}"
            print("|", " | ".join([f"`{method.removeprefix('algorithm=')}`", *cells, advice]), "|", flush=True)


if __name__ == "__main__":
    main()
