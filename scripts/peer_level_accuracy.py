"""Peer-level privacy on Fashion-MNIST, beside a trusted curator who sees every update and adds the noise itself.

The curator rounds nothing, fears no colluder, and takes the least noise that the Gaussian mechanism's exact analysis
allows (Balle and Wang 2018, Theorem 8).
"""

import argparse
import math
from dataclasses import dataclass
from itertools import product
from statistics import mean, stdev

import chainless
import numpy as np
import torch
from benchmarks.running import print_row
from scipy import optimize, stats

from veilsum.charter.reading import make_charter
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.splits import Split
from veilsum.simulation.workloads import ModelWorkload, prepare
from veilsum_aggregator.encoding.rounding import within
from veilsum_aggregator.jobs.training import WEIGHTS
from veilsum_aggregator.model.interfaces import CannotContributeError, Trainer
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import State

SETTINGS = {"dp.level": "peer", "model": "linear", "rounds": 20, "dp.clip": 0.5, "batch_size": 50}


@dataclass(frozen=True)
class Unreliable:
    trainer: Trainer
    dropouts: float
    rng: np.random.Generator

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        if self.rng.random() < self.dropouts:
            raise CannotContributeError("it is offline")
        return self.trainer.contribute(state, plan, memory)


def federated(workload: ModelWorkload, dropouts: float, rng: np.random.Generator) -> State:
    return chainless.run(workload, [Unreliable(trainer, dropouts, rng) for trainer in workload.trainers])[-1].after


def curated(workload: ModelWorkload, dropouts: float, rng: np.random.Generator) -> State:
    charter, state, cdf = workload.recipe.charter, workload.first_state(), stats.norm.cdf
    epsilon, clip = charter.dp_epsilon, charter.dp_clip
    shift = optimize.brentq(
        lambda mu: cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * cdf(-mu / 2 - epsilon / mu) - charter.dp_delta,
        1e-3,
        50,
    )
    for step in range(charter.rounds):
        present = [trainer for trainer in workload.trainers if rng.random() >= dropouts]
        total = sum(within(trainer.changes(state)[WEIGHTS], clip) for trainer in present)
        total += rng.normal(0, clip * math.sqrt(charter.rounds) / shift, len(total))
        weight, bias = state.arrays["0.weight"], state.arrays["0.bias"]
        moves = np.split((total / len(present)).astype(np.float32), [weight.size])
        arrays = {"0.weight": weight + moves[0].reshape(weight.shape), "0.bias": bias + moves[1]}
        state = State(arrays, {**state.facts, "steps": step + 1})
    return state


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=int, nargs="+", default=[30, 100])
    parser.add_argument("--epsilon", type=float, nargs="+", default=[3, 8])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for peers, epsilon, dropouts in product(options.peers, options.epsilon, (0, 0.3)):
        charter, found = make_charter(SETTINGS | {"dp.epsilon": epsilon}, peers), {federated: [], curated: []}
        for seed in range(options.seeds):
            workload = prepare(Recipe(charter, peers, "fashion-mnist", None, Split.parse("iid"), seed), print)
            for train, accuracies in found.items():
                state = train(workload, dropouts, np.random.default_rng(seed))
                accuracies.append(100 * workload.metrics(state)["accuracy"])
        cells = [f"{mean(own):.1f} ± {stdev(own) if own[1:] else 0:.1f}" for own in found.values()]
        gap = mean(found[curated]) - mean(found[federated])
        print_row(str(peers), f"{epsilon:g}", f"{dropouts:.0%}", *cells, f"{gap:.1f}")


if __name__ == "__main__":
    main()
