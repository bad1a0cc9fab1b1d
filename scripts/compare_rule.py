"""What the default rule gains against sign-flippers, and costs without them. Prints a table for docs/performance.md."""

import statistics
import tempfile

from veilsum.api import Simulation, simulate

SEEDS = range(4)
PEERS = 10
CASES = [  # data, split, sign-flippers, epochs
    ("breast-cancer", "dirichlet:0.5", 0, 1),
    ("digits", "iid", 3, 2),
    ("digits", "dirichlet:0.5", 2, 2),
]


def run(data: str, split: str, attackers: int, seed: int, **settings: object) -> Simulation:
    with tempfile.TemporaryDirectory() as out:
        options = {"peers": PEERS, "model": "mlp:50", "chain": "anvil", "attacks": [f"sign-flip:{attackers}"]}
        return simulate(data=data, split=split, seed=seed, settings=settings, out=out, **options)


def accuracy(runs: list[Simulation]) -> str:
    found = [run.metrics["accuracy"] for run in runs]
    return f"{statistics.mean(found):.3f} ({min(found):.3f})"


def kept(runs: list[Simulation], peers: range) -> str:
    fates = [peer in report.accepted for run in runs for report in run.rounds for peer in peers]
    return f"{statistics.mean(fates):.0%}" if fates else ""


def main() -> None:
    print("| Data | Split | Sign-flippers | `rule=none` | Default rule | Honest updates kept | Flipped ones kept |")
    print("|---|---|---|---|---|---|---|")
    for data, split, attackers, epochs in CASES:
        plain, ruled = (
            [run(data, split, attackers, seed, rule=rule, epochs=epochs) for seed in SEEDS]
            for rule in ("none", "agreement")
        )
        honest = PEERS - attackers
        row = [data, split, attackers, accuracy(plain), accuracy(ruled)]
        print("|", " | ".join(map(str, [*row, kept(ruled, range(honest)), kept(ruled, range(honest, PEERS))])), "|")


if __name__ == "__main__":
    main()
