"""What `veilsum probe` finds on Fashion-MNIST, as the mean over several seeds."""

import argparse
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from benchmarks.running import print_row

from veilsum.api import probe

SKEWED = {"split": "dirichlet:0.5", "rows": 300}
CASES = {
    "tiny": {"rows": 8, "rounds": 3},
    "skewed": SKEWED,
    "sampled": SKEWED | {"peers": 20, "rounds": 40, "settings": {"sample": 0.25}, "probes": ["sums"]},
    "private": {"rows": 8, "rounds": 3, "settings": {"dp.epsilon": 3, "batch_size": 8}},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES, nargs="+", default=CASES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--picture", type=Path, help="keep the first run's recovered images there")
    options = parser.parse_args()
    for case in options.only:
        found = defaultdict(list)
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as out:
                report = probe(data="fashion-mnist", chain="anvil", seed=seed, out=out, **CASES[case])
                if options.picture and report.pictures:
                    shutil.copy(report.pictures[0], options.picture)
                    options.picture = None
            for leak in report.leaks:
                found[leak.probe, leak.evidence].append((leak.value, leak.baseline))
            if report.canary:
                found["canary", "with noise, and without"].append(
                    (report.canary.lower_bound, report.canary.without_noise)
                )
        for (name, evidence), pairs in found.items():
            print_row(case, name, evidence, *(f"{fmean(column):.2f}" for column in zip(*pairs, strict=True)))


if __name__ == "__main__":
    main()
