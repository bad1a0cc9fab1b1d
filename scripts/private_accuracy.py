"""Record-level privacy on Fashion-MNIST at epsilon 3: one silo with all the rows, and a federation of five."""

import argparse
from pathlib import Path

import torch
from benchmarks.running import print_row, simulate

from veilsum.charter.accountant import epsilon_of_steps
from veilsum.charter.budget import Budget
from veilsum.charter.reading import make_charter
from veilsum.charter.task_file import task_source
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.splits import Split
from veilsum.simulation.workloads import prepare
from veilsum.trainers.fitting import evaluate
from veilsum.trainers.model import model_at
from veilsum.trainers.privacy.dp_sgd import fit_privately

TASK = Path(__file__).parents[1] / "examples/private_cnn.py"
PEERS, EPOCHS = 5, 40
SHARED = {"dp.epsilon": 3, "dp.delta": 1e-5, "dp.clip": 0.1}
SILO, SILO_NOISE = {"batch_size": 2048, "lr": 4}, 2.15  # Tramèr and Boneh's
FEDERATION = {"batch_size": 1024, "lr": 5, "epochs": 2}


def silo() -> tuple[float, float]:
    """The peers' own trainer, with the noise given and no rounds."""
    torch.set_num_threads(1)
    charter = make_charter(SHARED | SILO | {"task": task_source(TASK)[1]}, PEERS)
    workload = prepare(Recipe(charter, PEERS, "fashion-mnist", TASK, Split.parse("iid"), 0), print)
    model, rows = model_at(workload.task, workload.first_state()), len(workload.train)
    budget = Budget(rows, charter.batch_size / rows, EPOCHS * rows // charter.batch_size, SILO_NOISE)
    fit_privately(workload.task, charter, model, workload.train, budget)
    epsilon = epsilon_of_steps(budget.noise, budget.rate, budget.round_steps, charter.dp_delta)
    return evaluate(workload.task, model, workload.test)["accuracy"], epsilon


def federation() -> tuple[float, float]:
    settings = " ".join(f"--set {key}={value}" for key, value in (SHARED | FEDERATION).items())
    options = f"--data fashion-mnist --chain anvil --peers {PEERS} --rounds {EPOCHS // FEDERATION['epochs']} {settings}"
    result = simulate(options, "--task", TASK).result
    return result["metrics"]["accuracy"], max(peer["epsilon"] for peer in result["peers"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["silo", "federation"])
    only = parser.parse_args().only
    for run in (silo, federation):
        if only in (None, run.__name__):
            accuracy, epsilon = run()
            print_row(run.__name__, f"{accuracy:.1%}", f"{epsilon:.2f}")


if __name__ == "__main__":
    main()
