"""Print the tables of docs/performance.md. Run it on a machine with nothing else to do."""

import argparse
import importlib

TABLES = {
    "targets": "seconds a round against Flower's SecAgg+, over several turns",
    "flower": "the same in one turn, on both chains and with and without batching",
    "scale": "time, gas, bytes and memory as peers and models grow",
    "trees": "boosting beside XGBoost, in speed and in accuracy",
    "commands": "every command and API call, on small and large inputs",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", default="flower", choices=TABLES, help="; ".join(TABLES.values()))
    parser.add_argument("--only", default="", metavar="TEXT", help="run only the rows whose titles hold this")
    arguments = parser.parse_args()
    importlib.import_module(f"benchmarks.{arguments.table}").main(arguments.only)


if __name__ == "__main__":
    main()
