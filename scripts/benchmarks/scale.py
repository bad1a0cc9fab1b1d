"""How a round's costs grow, beside a model of them that is fitted to the first rows and tried on the rest."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from benchmarks.running import print_head, print_row, simulate

SEATS = 5
WORD_BYTES = 8
# Each is peers, those sampled (0 for all) and the width. `digits` is so small that training counts for little.
FITTED = [(10, 0, 200), (20, 0, 200), (100, 0, 200), (10, 0, 1000), (40, 0, 1000), (10, 0, 2000)]
TRIED = [(200, 0, 500), (1000, 100, 400), (1000, 0, 32), (20, 0, 3000), (5, 0, 9999)]
READ_BY_SEATS = [(5, 0, 3000, "committee"), (20, 0, 3000, "committee")]


@dataclass(frozen=True)
class Measured:
    title: str
    updates: float
    values: int
    seconds: float
    gas: float
    megabytes: float
    peak_gb: float

    @property
    def time_terms(self) -> list[float]:
        return [1, self.updates, self.values / 1e6, self.updates * self.values / 1e6]

    @property
    def gas_terms(self) -> list[float]:
        return [1, self.updates]


def title_of(peers: int, sample: int, width: int, privacy: str = "shares") -> str:
    mode = ", committee privacy" * (privacy == "committee")
    return f"{peers:,} peers{f', {sample} sampled' if sample else ''}, `mlp:{width}`{mode}"


def measure(peers: int, sample: int, width: int, privacy: str = "shares") -> Measured:
    values = 65 * width + (width + 1) * width + (width + 1) * 10
    rounds = 3 if values * (sample or peers) < 1e8 else 1
    settings = f"--set sample={sample or 1} --set privacy={privacy}"
    run = simulate(f"--chain anvil --peers {peers} --model mlp:{width} --rounds {rounds} {settings}")
    updates = np.median([len(round_["accepted"]) + len(round_["rejected"]) for round_ in run.result["rounds"]])
    costs = run.median("seconds"), run.median("gas"), run.median("bytes") / 1e6, run.command.peak_bytes / 1e9
    return Measured(title_of(peers, sample, width, privacy), updates, values, *costs)


def fit(terms: list[list[float]], observed: list[float]) -> np.ndarray:
    """By relative error, or the largest row would decide alone."""
    return nnls(np.array(terms) / np.array(observed)[:, None], np.ones(len(observed)))[0]


def main(only: str) -> None:
    fitted = [measure(*size) for size in FITTED]
    seconds = fit([row.time_terms for row in fitted], [row.seconds for row in fitted])
    gas = fit([row.gas_terms for row in fitted], [row.gas for row in fitted])
    print("seconds = {:.2f} + {:.4f} u + {:.3f} m + {:.4f} u m".format(*seconds))
    print("gas = {:,.0f} + {:,.0f} u".format(*gas))
    print(f"MB = {WORD_BYTES} m (u + {SEATS + 1})\n")

    def show(row: Measured) -> None:
        print_row(
            row.title,
            f"{row.values:,}",
            f"{row.seconds:.2f} ({seconds @ row.time_terms:.2f})",
            f"{row.gas / 1e6:.2f} ({gas @ row.gas_terms / 1e6:.2f})",
            f"{row.megabytes:,.0f} ({WORD_BYTES * row.values / 1e6 * (row.updates + SEATS + 1):,.0f})",
            f"{row.peak_gb:.1f}",
        )

    print_head("Federation", "Values", "Seconds", "Million gas", "MB", "Largest process, GB")
    for row in fitted:
        show(row)
    for size in TRIED:
        if only in title_of(*size):
            show(measure(*size))
    for size in READ_BY_SEATS:
        if only in title_of(*size):
            print(f"{title_of(*size)}: {measure(*size).peak_gb:.1f} GB")
