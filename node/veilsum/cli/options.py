"""The command line's grammar."""

import argparse
from typing import NoReturn

from veilsum.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no value; write it like lr=0.05")
    return key, value


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="veilsum",
        description="Federated learning with no server: masked updates, checked by a committee and recorded on chain.",
        epilog="Exit status: 0 done, 1 a failed run or audit, 2 bad input.",
        allow_abbrev=False,
    )
    top.add_argument("--version", action="store_true", help="print the version")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    simulate = command("simulate", "run a federation on a local chain and IPFS node")
    add = simulate.add_argument
    add("charter", nargs="?", metavar="CHARTER.toml", help="the federation's settings; every key has a default")
    add("--peers", type=int, default=10, metavar="N", help="how many peers train (default: 10)")
    add("--validators", type=int, metavar="N", help="how many of them are validators (default: 5)")
    add("--rounds", type=int, metavar="R", help="training rounds (default: 10)")
    add(
        "--data",
        metavar="NAME|PATH",
        help="digits (default), breast-cancer, wine, iris, diabetes, fashion-mnist, mnist, or a path for the task",
    )
    add("--task", metavar="FILE.py", help="your own model() and data(path)")
    add("--model", metavar="NAME", help="linear, or mlp:WIDTH with two hidden layers (default: mlp:200)")
    add("--split", default="iid", metavar="HOW", help="iid (default), dirichlet:0.5, shards:2 or sizes:1:2:7")
    add(
        "--attack",
        action="append",
        default=[],
        metavar="NAME:COUNT",
        help="misbehaving peers: offline, sign-flip or oversize; or validators: withhold or lie",
    )
    add("--set", action="append", type=_setting, default=[], metavar="KEY=VALUE", help="override a charter key")
    add("--chain", choices=["ganache", "anvil"], default="ganache", help="default: ganache")
    add("--seed", type=int, default=0, metavar="S", help="for the split, first model and row order; never for keys")
    add("--out", metavar="DIR", help="a new folder for the record and the model (default: one in veilsum-runs/)")

    audit = command("audit", "replay a federation's history and check every round")
    export = command("export", "write a federation's latest model as safetensors")
    export.add_argument("-o", "--output", required=True, metavar="FILE", help="for example model.safetensors")
    for reader in (audit, export):
        reader.add_argument("source", metavar="ADDRESS|DIR", help="a federation's address, or a simulation's --out")
        reader.add_argument("--rpc", metavar="URL", help="with an address: the chain's JSON-RPC endpoint")
        reader.add_argument("--ipfs", metavar="MULTIADDR", help="with an address: Kubo's API")
        reader.add_argument("--viewing-key", metavar="FILE", help="default: the one in DIR")
    for reporter in (simulate, audit):
        reporter.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return top
