"""How far a whole simulation's model ends from that of Flower's strategy of the same name, on skewed digits."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from benchmarks.flower import HERE, flower_python
from benchmarks.running import print_row, run
from safetensors.numpy import load_file
from trials import Trial

from veilsum.api import simulate

PEERS, SPLIT, TOLERANCE = 5, "dirichlet:0.5", 1e-3
SETTINGS = {"model": "linear", "rule": "none", "rounds": 10, "epochs": 3, "lr": 0.1, "batch_size": 10_000}


def joined(tensors: dict[str, np.ndarray]) -> np.ndarray:
    return np.column_stack([tensors["0.weight"], tensors["0.bias"]]).astype(np.float64)


def main() -> None:
    workload = Trial(SPLIT, settings=tuple(SETTINGS.items()), peers=PEERS, data="digits").workload()
    problem = {"weights": joined(workload.first_state().arrays), "peers": PEERS}
    for peer, trainer in enumerate(workload.trainers):
        inputs, labels = (part.numpy() for part in trainer.rows.batch())
        problem |= {f"inputs{peer}": np.column_stack([inputs, np.ones(len(inputs))]), f"labels{peer}": labels}
    errors = []
    with tempfile.TemporaryDirectory() as scratch:
        given, found = Path(scratch, "problem.npz"), Path(scratch, "result.npz")
        np.savez(given, **problem, **SETTINGS)
        run(flower_python(), HERE / "flower_strategies.py", given, found)
        for name, theirs in np.load(found).items():
            settings = SETTINGS | {"algorithm": name} | ({"prox": 0.5} if name == "fedprox" else {})
            ours = simulate(peers=PEERS, split=SPLIT, settings=settings, chain="anvil", out=Path(scratch, name))
            errors.append(
                np.linalg.norm(joined(load_file(ours.model)) - theirs) / np.linalg.norm(theirs - problem["weights"])
            )
            print_row(name, f"{errors[-1]:.1e} of the way that the weights moved")
    sys.exit(int(max(errors) > TOLERANCE))


if __name__ == "__main__":
    main()
