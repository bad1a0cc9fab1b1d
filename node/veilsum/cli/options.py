"""The command line's grammar. An option's `dest` is the name of the API's argument."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from veilsum.cli.encrypted import encrypted_options
from veilsum.errors import InputError

_Add = Callable[..., object]
_SIMULATING = ("simulate", "probe", "compare")
_USING = ("predict", "coefficients", "summary")
_READING = ("audit", "dashboard", "archive", "export")
_ACTING = ("invite", "peer", "relay", "start", "vote", "fund", "query", "withdraw", "forget", "leave")
_SIGNING = ("keys", "create", "join", *_ACTING)
_IN_A_FEDERATION = ("status", *_ACTING)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="veilsum",
        description="Federated learning with no server: masked updates, checked by a committee and recorded on chain.",
        epilog="Exit status: 0 done, 1 a failed run or audit, 2 bad input.",
        allow_abbrev=False,
    )
    top.add_argument("--version", action="store_true", help="print the version")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    purposes = {
        "simulate": "run a whole federation on a local chain and IPFS node",
        "probe": "simulate, and measure what each seat could learn about the peers' data",
        "compare": "simulate several charters, attacks and seeds, and tabulate them",
        "audit": "replay a federation's history and check every round",
        "dashboard": "serve a local page that shows a federation and its audit, live",
        "archive": "copy a federation's history and blobs into a folder that audits offline",
        "export": "write a federation's latest model as safetensors, or its trees for XGBoost",
        "predict": "score a table with an exported model",
        "encrypted": "score a table with another's model, which sees neither the rows nor the predictions",
        "coefficients": "show an exported regression's coefficients, standard errors and p-values",
        "summary": "show an exported result's statistics, frequencies, centres or most useful columns",
        "keys": "make or import this member's key, or show its address",
        "create": "deploy and fund a federation, and write an invitation",
        "join": "check an invitation and keep it",
        "peer": "stake, train and validate until the federation ends",
        "status": "show who is here and what the round is waiting for",
        "query": "ask how many members have lent to a person, and how much in all",
        "vote": "sign a motion, as a validator",
        "invite": "write an invitation for a newcomer or a relay",
        "start": "begin the rounds before all have joined, as the founder",
        "fund": "top up the reward pool",
        "withdraw": "take rewards, an unbonded stake and any refund",
        "forget": "withdraw your data, and have the federation train again without them",
        "leave": "give up membership, for good",
        "relay": "hold everybody's ciphertext, and batch their messages",
        "testnet": "run a lasting local chain and IPFS node",
    }
    add: dict[str, _Add] = {
        name: commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False).add_argument
        for name, purpose in purposes.items()
    }
    for name in _SIMULATING:
        _simulation_options(add[name], None if name == "simulate" else 10)
    _lab_options(add)
    _founding_options(add)
    _learning_options(add)
    _using_options(add)
    encrypted_options(commands.choices["encrypted"])
    _querying_options(add)
    _running_options(add)
    _auditing_options(add)
    _shared_options(add)
    return top


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no value; write it like lr=0.05")
    return key, value


def _wei(text: str) -> int:
    from veilsum.charter.units import exact_wei  # which --help should not wait for

    if (amount := exact_wei(text)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of wei; one ether is 1e18")
    return amount


def _many(add: _Add, option: str, dest: str, metavar: str, purpose: str) -> None:
    add(option, dest=dest, action="append", default=[], metavar=metavar, help=f"{purpose}; can be repeated")


def _simulation_options(add: _Add, peers: int | None) -> None:
    add("--peers", type=int, default=peers, metavar="N", help="how many peers train (default: 10, or 2 by columns)")
    add("--validators", type=int, metavar="N", help="how many of them are validators (default: 5)")
    add("--rounds", type=int, metavar="R", help="training rounds (default: 10)")
    add(
        "--data",
        metavar="NAME|PATH",
        help="digits (default), breast-cancer, wine, iris, diabetes, fashion-mnist, mnist, a table, or the task's path",
    )
    add("--model", metavar="NAME", help="linear, or mlp:WIDTH with two hidden layers (default: mlp:200)")
    add("--split", default="iid", metavar="HOW", help="iid (default), dirichlet:0.5, shards:2, sizes:1:2:7 or columns")


def _lab_options(add: dict[str, _Add]) -> None:
    probe, compare, attacks = add["probe"], add["compare"], "such as ipm:3, backdoor:2:1 or lie:1; see docs/attacks.md"
    for one_run in (add["simulate"], probe):
        _many(one_run, "--attack", "attacks", "NAME:COUNT[:VALIDATORS]", attacks)
        one_run("--seed", type=int, default=0, metavar="S", help="for the split, first model and row order; no secret")
        one_run("--out", metavar="DIR", help="a new folder for the record and model (default: one in veilsum-runs/)")
    seats = "outsider, user, member, validator, colluders or reader (default: all that the charter has)"
    _many(probe, "--seat", "seats", "SEAT", seats)
    _many(
        probe, "--probe", "probes", "NAME", "such as gradient-inversion or membership (default: all); see docs/lab.md"
    )
    probe("--rows", type=int, metavar="N", help="each peer keeps only so many rows, which is the worst case")
    probe("--attribute", type=int, metavar="N", help="which input is hidden and guessed, from 0 (default: the widest)")
    compare("charters", nargs="*", metavar="CHARTER.toml", help="each is a case (default: the default charter)")
    vary = "a case for each value, such as rule=none,scrutiny; can be repeated"
    compare("--vary", action="append", type=_setting, default=[], metavar="KEY=A,B", help=vary)
    _many(compare, "--attack", "attacks", "ATTACK", "one to run each case under, such as none, ipm:3 or ipm:2+lie:1")
    compare("--seeds", type=int, default=3, metavar="N", help="runs of each case (default: 3)")
    compare(
        "--out", metavar="DIR", help="for the results; finished runs there are reused (default: veilsum-runs/compare)"
    )


def _founding_options(add: dict[str, _Add]) -> None:
    add["keys"]("--import", dest="imported", metavar="FILE", help="a keystore, or a file with the key in hex")
    add["keys"]("--auditor", action="store_true", help="print the code that validators need for `vote grant`")
    create = add["create"]
    create("--rpc", required=True, metavar="URL", help="the chain's JSON-RPC endpoint")
    _many(create, "--validator", "validators", "ADDRESS", "another validator; you are the first")
    _many(create, "--trainer", "trainers", "ADDRESS", "a member that only trains")
    create("--data", metavar="PATH", help="your own table, which gives the columns; or a path for the task")
    create("--yes", action="store_true", help="spend without asking")
    create("-o", dest="invitation", default="invitation.json", metavar="FILE", help="default: invitation.json")
    add["join"](
        "invitation",
        metavar="INVITATION",
        help="the file that a member sent you, or the address of a federation that has granted you access",
    )
    add["invite"]("-o", dest="output", required=True, metavar="FILE", help="a new file")
    add["invite"]("--for-relay", action="store_true", help="leave out the charter and the viewing keys")
    motions = ["admit", "admit-validator", "remove", "grant", "extend", "retrain", "pause", "resume", "end"]
    add["vote"]("motion", choices=motions, metavar="MOTION", help=", ".join(motions))
    add["vote"](
        "about", nargs="?", metavar="ADDRESS|CODE|NUMBER", help="whom; or rounds to extend by, or seconds to pause"
    )
    add["fund"]("amount_wei", type=_wei, metavar="WEI", help="for example 1e18")


def _learning_options(add: dict[str, _Add]) -> None:
    for name in ("simulate", "create"):
        add[name]("--start-from", metavar="FILE", help="the first weights as safetensors, or a table of centres")
    architecture = "for distillation: linear, mlp:WIDTH, or a file with a model()"
    add["peer"]("--own-model", metavar="NAME|FILE.py", help=architecture)
    _many(add["simulate"], "--own-model", "own_models", "NAME|FILE.py", f"{architecture}, dealt to the peers in turn")
    _many(add["simulate"], "--forget", "forgets", "PEER:ROUND", "that peer withdraws its data after that round")
    forget = add["forget"]
    forget("--some-rows", action="store_true", help="only those that your data lack at the peer's next start")
    forget("--since", type=int, default=0, metavar="ROUND", help="the first chain round in which you had those rows")
    forget("--yes", action="store_true", help="withdraw without asking")


def _using_options(add: dict[str, _Add]) -> None:
    for name in _USING:
        add[name]("model", metavar="MODEL.safetensors", help="a table's model, from `export` or a run's folder")
        where = "DIR" if name == "summary" else "FILE.csv"
        add[name]("-o", "--output", required=name == "predict", metavar=where, help="for the result")
    add["predict"]("table", metavar="TABLE", help="a CSV or Parquet file, which needs no target column")
    _many(add["predict"], "--keep", "keep", "COLUMN", "copy it into the result, such as an identifier")


def _querying_options(add: dict[str, _Add]) -> None:
    query = add["query"]
    query(
        "person", nargs="?", metavar="PERSON", help="the id, as in the loan books (default: read from standard input)"
    )
    query("--wait", dest="wait_s", type=int, metavar="S", help="default: until the query is answered or lapses")
    query("--afresh", action="store_true", help="pay for a new query, though an earlier one's answer was never read")
    _many(add["simulate"], "--ask", "asks", "PERSON", "with job=query, whom peer 0 asks about")


def _running_options(add: dict[str, _Add]) -> None:
    peer = add["peer"]
    peer("--data", metavar="PATH", help="your table, or a path for the task; a validator may have none")
    peer("--part", metavar="FILE", help="with predict, your part of the model (default: the one in your home)")
    peer("--name", default="", help="your organisation, as others see it; it is public, and set when you join")
    peer("--listen", metavar="HOST:PORT", help="accept other members' IPFS connections (default: dial out only)")
    _many(peer, "--relay", "relays", "MULTIADDR", "a relay to use, and to tell the others of")
    peer("--epsilon", type=float, metavar="E", help="a stricter privacy budget than the charter's; it is kept")
    peer("--check", action="store_true", help="only check everything, and time a local round")
    peer("--linger", dest="linger_s", type=int, default=60, metavar="S", help="serve blobs this long after the end")
    peer("--metrics-port", type=int, metavar="PORT", help="serve Prometheus metrics on loopback")
    add["relay"]("--listen", required=True, metavar="HOST:PORT", help="for example 0.0.0.0:4001")
    batch = "also post members' messages in batches, paying up to this much a day with this home's key"
    add["relay"]("--batch", dest="batch_wei", type=_wei, metavar="WEI", help=batch)
    for name in ("peer", "relay"):
        add[name]("--announce", metavar="HOST:PORT", help="where others reach --listen, if that is behind a NAT")
    testnet = add["testnet"]
    _many(testnet, "--fund", "fund", "ADDRESS", "set its balance to 1,000 play ether")
    testnet("--host", default="127.0.0.1", help="another address lets in, and trusts, every host that can reach it")
    testnet("--port", type=int, default=8545, help="default: 8545")
    testnet("--block-time", dest="block_time_s", type=float, metavar="S", help="default: a block for each transaction")
    for name in ("peer", "relay", "testnet"):
        add[name]("--log-json", action="store_true", help="log one JSON object a line")


def _auditing_options(add: dict[str, _Add]) -> None:
    audit, dashboard = add["audit"], add["dashboard"]
    audit("--rounds", metavar="FIRST-LAST", help="read the blobs of these chain rounds only, such as 5, 3-7 or 10-")
    audit("--follow", action="store_true", help="keep auditing until the federation ends, or Ctrl-C")
    audit("--resume", metavar="FILE", help="keep the work in this file, and go on from what it holds")
    audit("--model", metavar="FILE", help="say which round's model this safetensors file is, and who contributed")
    audit("--peer", metavar="ADDRESS", help="add that member's statement")
    audit("--csv", metavar="FILE", help="also write the findings and each member's rounds as a table")
    audit("--html", metavar="FILE", help="also write a self-contained report")
    dashboard("--port", type=int, default=0, help="on 127.0.0.1 (default: a free one)")
    dashboard("--data", metavar="PATH", help="your own rows, on which each model is tried for the learning curve")
    for name in (audit, dashboard):
        name("--task", metavar="FILE.py", help="your copy of the task, which is run for rule=task or --data")
        name("--no-key", dest="keyless", action="store_true", help="check only what needs no viewing key")
    for name in (add["simulate"], dashboard):
        name("--tensorboard", metavar="DIR", help="also write each round's metrics there")
    add["archive"]("-o", "--output", required=True, metavar="DIR", help="a new folder")


def _shared_options(add: dict[str, _Add]) -> None:
    add["export"]("-o", "--output", required=True, metavar="FILE", help="such as model.safetensors, or trees.json")
    for name in ("simulate", "probe", "create"):
        add[name]("charter", nargs="?", metavar="CHARTER.toml", help="the settings; every key has a default")
    for name in (*_SIMULATING, "create"):
        add[name]("--set", dest="settings", action="append", type=_setting, default=[], metavar="KEY=VALUE")
    for name in ("simulate", "peer"):
        add[name]("--no-batching", dest="batching", action="store_false", help="post without a relay's help")
    for name in (*_SIMULATING, "create", "peer"):
        add[name]("--task", metavar="FILE.py", help="your own model() and data(path)")
    add["simulate"]("--ray", metavar="HOST:PORT", help="train the peers on this Ray cluster")
    for name in (*_SIMULATING, "testnet"):
        add[name]("--chain", choices=["ganache", "anvil"], default="ganache", help="default: ganache")
    for name in _READING:
        add[name]("source", metavar="ADDRESS|DIR", help="a federation's address, an archive, or a simulation's --out")
        add[name]("--viewing-key", metavar="FILE", help="keys or an invitation (default: those in DIR, or yours)")
    for name in _IN_A_FEDERATION:
        add[name]("--federation", metavar="ADDRESS", help="needed only if you have joined several")
    for name in (*_IN_A_FEDERATION, "join", *_READING):
        add[name]("--rpc", metavar="URL", help="the chain's JSON-RPC endpoint (default: the one you joined with)")
    for name in ("create", "peer", "query", *_READING):
        add[name]("--ipfs", metavar="MULTIADDR", help="the API of a Kubo that you run (default: one is started)")
    for name in _SIGNING:
        add[name]("--password-file", metavar="FILE", help="default: VEILSUM_PASSWORD, or else a prompt")
    for name in add.keys() - {*_SIMULATING, *_USING, "encrypted"}:
        add[name]("--home", metavar="DIR", help="this member's folder (default: VEILSUM_HOME, or your data folder)")
    for name in (*_SIMULATING, "audit", "status", "query", "create", "archive", "coefficients", "summary"):
        add[name]("--json", action="store_true", help="print the result as one JSON object")
