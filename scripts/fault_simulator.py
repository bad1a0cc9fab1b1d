"""Run federations through seeded faults, and check the protocol's promises. docs/faults.md has the details."""

import argparse
import sys
from collections import Counter

from fault_simulation.anvil import start_anvil
from fault_simulation.schedule import run_schedule


def seed_range(text: str) -> range:
    first, colon, end = text.partition(":")
    if not first.isdecimal() or (colon and not (end.isdecimal() and int(end) > int(first))):
        raise argparse.ArgumentTypeError(f"{text!r} names no seeds. Write it like 7, or 0:200 for 0 to 199.")
    return range(int(first), int(end) if colon else int(first) + 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default="0:20", metavar="A:B", help="A up to B - 1, or one seed")
    parser.add_argument("--trace", action="store_true", help="print every block's events, on every branch")
    options = parser.parse_args()
    endings: Counter[str] = Counter()
    faults: Counter[str] = Counter()
    stalls, failed = 0, []
    with start_anvil() as anvil:
        for seed in options.seeds:
            print(f"Seed {seed}: ", end="", flush=True)  # first, in case the simulator itself fails
            result = run_schedule(anvil, seed)
            print(f"{result.ending}, {result.faults.total()} faults, {result.stalls} stalls, {result.fingerprint}")
            if options.trace:
                print(result.cast, *result.trace, sep="\n")
            if result.failures:
                print(result.explain())
                failed.append(seed)
            endings[result.ending] += 1
            faults += result.faults
            stalls += result.stalls
    print(*(f"{count:8} {kind}" for kind, count in sorted(faults.items())), sep="\n")
    print(f"{', '.join(f'{count} {ending}' for ending, count in endings.most_common())}; {stalls} stalls.")
    print(f"Failed seeds: {' '.join(map(str, failed))}" if failed else "Every promise held.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
