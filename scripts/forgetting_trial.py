"""One peer plants a backdoor and is then forgotten. Also, what the two lineages' sums show of a leaver's update."""

import argparse
import tempfile
from dataclasses import replace
from statistics import fmean

import numpy as np
from benchmarks.running import print_row

from veilsum.commands.simulate import load, run, set_up
from veilsum.simulation.attacks.measuring import backdoor_success
from veilsum_aggregator.jobs.training import WEIGHTS, shared_tensors

PEERS, LEAVER, ROUNDS = 10, 9, 6


def simulated(seed: int, split: str, attacks: list[str], forgets: dict[int, int]) -> tuple:
    """The workload, the result, and for each lineage the states before and after its training rounds."""
    setup = set_up(
        None, PEERS, None, "fashion-mnist", None, split, attacks, [{"rounds": ROUNDS, "batch_size": 50}], "anvil", seed
    )
    (workload, origin), lineages = load(setup, print), [[], []]

    def note(rehearsal, transcript, after) -> None:
        if not transcript.plan.preparatory:
            lineages[transcript.round.lineage].append((transcript.before.state, after))

    with tempfile.TemporaryDirectory() as out:
        quietly = out, lambda report: None, lambda line: None
        result = run(replace(setup, forgets=forgets), workload, origin, *quietly, on_finalised=note)
    assert result.audit.ok
    assert all(request.is_met for request in result.audit.withdrawn)
    return workload, result, lineages


def step_of(before, after) -> np.ndarray:
    return np.concatenate([(after.arrays[name] - old).ravel() for name, old in shared_tensors(before).items()])


def shown(update: np.ndarray, known: list, more: list) -> float:
    """Of what the known rounds' sums leave unknown about the update, the share that the best mix with more explains."""
    sums = [np.stack([step_of(*own) for own in rounds], axis=1).astype(np.float64) for rounds in (known, known + more)]
    before, after = (np.linalg.lstsq(own, update)[1][0] for own in sums)
    return 1 - after / before


def backdoor(seed: int) -> list[float]:
    workload, _, (old, new) = simulated(seed, "iid", ["backdoor-replace:1"], {LEAVER: ROUNDS - 1})
    never = simulated(seed, "iid", ["offline:1"], {})[2][0]
    states = [old[-2][1], new[-1][1], never[-1][1]]  # the leaver sits the old lineage's last round out
    return [backdoor_success(workload, ["backdoor"], s) for s in states] + [
        workload.metrics(s)["accuracy"] for s in states
    ]


def exposure(seed: int, split: str) -> list[float]:
    workload, _, (old, new) = simulated(seed, split, [], {LEAVER: ROUNDS - 1})
    updates = [workload.trainers[LEAVER].changes(before)[WEIGHTS] for before, _ in old]
    plain = simulated(seed, split, ["offline:1"], {})[2][0]  # the same first model and batches, with no rows left out
    return [max(shown(update, old, other) for update in updates) for other in (plain, new)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    print("Backdoor success and then accuracy: before, once forgotten, and had it never taken part")
    print_row(*(f"{fmean(column):.1%}" for column in zip(*map(backdoor, seeds), strict=True)))
    print("Exposure: of the leaver's most exposed update, by plain retraining and by ours")
    for split in ("iid", "dirichlet:0.5"):
        print_row(split, *(f"{fmean(column):.2f}" for column in zip(*(exposure(s, split) for s in seeds), strict=True)))


if __name__ == "__main__":
    main()
