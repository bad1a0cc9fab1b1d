"""Print the tables of docs/performance.md and other pages. Run it on a machine with nothing else to do."""

import argparse
import importlib
import sys
from pathlib import Path

TABLES = {
    "targets": "seconds a round against Flower's SecAgg+, over several turns",
    "flower": "the same in one turn, on both chains and with and without batching",
    "scale": "time, gas, bytes and memory as peers and models grow",
    "trees": "boosting beside XGBoost, in speed and in accuracy",
    "paillier": "vertical logistic regression beside the textbook protocol",
    "vertical_accuracy": "vertical regression and transfer beside the joined table",
    "vertical_trees": "vertical boosting: accuracy, costs and leaks",
    "split_network": "split networks: accuracy and leaks",
    "encrypted_prediction": "its times, sizes and agreement",
    "commands": "every command and API call, on small and large inputs",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", default="flower", choices=TABLES, help="; ".join(TABLES.values()))
    parser.add_argument("--only", default="", metavar="TEXT", help="run only the rows whose titles hold this")
    arguments = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1] / "tests"))  # the vertical ones run parties as the tests do
    importlib.import_module(f"benchmarks.{arguments.table}").main(arguments.only)


if __name__ == "__main__":
    main()
