"""Every command and API call, on a small federation and on a larger one."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.running import FASHION, print_head, print_row, veilsum
from veilsum import api
from veilsum.member.home import Home
from veilsum.member.membership import Membership
from veilsum.testnet.local import Testnet, local_testnet
from veilsum_aggregator.model.events import NOBODY
from veilsum_aggregator.model.messages import Card
from veilsum_aggregator.model.wire import encode

PASSWORD = "only for this benchmark"
SIMULATIONS = ["", "--chain anvil", f"{FASHION} --rounds 5", f"{FASHION} --rounds 5 --chain anvil --peers 100"]


@dataclass(frozen=True)
class Size:
    rows: int
    columns: int
    settings: dict


SIZES = {
    "small": Size(300, 8, {"model": "mlp:16", "rounds": 2}),
    "large": Size(200_000, 60, {"model": "mlp:64", "rounds": 4, "batch_size": 4096}),
}


def write_table(path: Path, rows: int, columns: int, seed: int) -> Path:
    numbers = np.random.default_rng(seed).normal(size=(rows, columns)).round(4)
    table = pl.DataFrame(numbers).with_columns(ward=pl.Series(np.arange(rows) % 9).cast(str) + " north")
    table.with_columns(label=np.where(numbers[:, 0] + numbers[:, 1] > 0, "yes", "no")).write_csv(path)
    return path


class Stopwatch:
    """It does each step by the command or by the API."""

    def __init__(self, by_api: bool) -> None:
        self.by_api, self.seconds = by_api, {}

    def step(self, name: str, home: Path | None, words: list, call: Callable[[], object]) -> None:
        began = time.perf_counter()
        if self.by_api:
            call()
        else:
            veilsum(name.split()[0], *words, *["--home", home] * bool(home))
        self.seconds[name] = time.perf_counter() - began


def run_peers(homes: list[Path], tables: list[Path]) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        listening = ["--listen", f"127.0.0.1:{free.getsockname()[1]}"]
    with contextlib.ExitStack() as stack:
        peers = []
        for home, table in zip(homes, tables, strict=True):
            words = [sys.executable, "-m", "veilsum", "peer", "--home", home, "--data", table, "--linger", 2]
            log = stack.enter_context((home / "peer.log").open("w"))
            peers.append(subprocess.Popen(list(map(str, words + listening * (not peers))), stderr=log))
            stack.callback(peers[-1].kill)
        if any(peer.wait(1800) for peer in peers):
            sys.exit("".join((home / "peer.log").read_text() for home in homes))


def live_through(net: Testnet, folder: Path, size: Size, watch: Stopwatch) -> None:
    first, second, third = homes = [folder / name for name in ("north", "south", "west")]
    tables = [write_table(folder / f"{n}.csv", size.rows // 10**n + 100, size.columns, n) for n in range(3)]
    invitation, model, key = folder / "invitation.json", folder / "model.safetensors", {"password": PASSWORD}
    for home in homes:
        watch.step("keys", home, [], lambda home=home: api.make_key(**key, home=home))
        net.fund(api.address(home=home), 10**21)
    others, settings = (
        [api.address(home=second), api.address(home=third)],
        {"target": "label", "unbonding_s": 1} | size.settings,
    )
    words = ["--rpc", net.rpc_url, "--data", tables[0], "-o", invitation, "--yes"]
    words += [*(f"--validator={a}" for a in others), *(f"--set={k}={v}" for k, v in settings.items())]
    founding = {"rpc": net.rpc_url, "validators": others, "data": tables[0], "settings": settings}
    watch.step("create", first, words, lambda: api.create(**founding, **key, invitation=invitation, home=first))
    for home in (second, third):
        watch.step("join", home, [invitation], lambda home=home: api.join(invitation, home=home))
    checking = {"data": tables[0], "listen": "127.0.0.1:0", "check": True, "home": first}
    words = ["--data", tables[0], "--listen", "127.0.0.1:0", "--check"]
    watch.step("peer --check", first, words, lambda: api.peer(**checking, **key))
    watch.step("fund", second, ["1000"], lambda: api.fund(1000, **key, home=second))
    again = folder / "again.json"
    watch.step("invite", first, ["-o", again], lambda: api.invite(again, **key, home=first))
    began = time.perf_counter()
    run_peers(homes, tables)
    if not watch.by_api:
        watch.seconds["peer, three to the end"] = time.perf_counter() - began
    address = next((third / "federations").iterdir()).name
    watch.step("status", third, [], lambda: api.status(home=third))
    watch.step("audit", third, [address], lambda: api.audit(address, home=third))
    copy = folder / "archive"
    watch.step("archive", third, [address, "-o", copy], lambda: api.archive(address, copy, home=third))
    watch.step("export", third, [address, "-o", model], lambda: api.export(address, model, home=third))
    scores = folder / "scores.csv"
    watch.step("predict", None, [model, tables[0], "-o", scores], lambda: api.predict(model, tables[0], output=scores))
    net.advance_to(int(time.time()) + 60)
    watch.step("withdraw", third, [], lambda: api.withdraw(**key, home=third))


def seconds_to_line(said: bytes, *arguments: object) -> float:
    began, words = time.perf_counter(), [sys.executable, "-m", "veilsum", *map(str, arguments)]
    with subprocess.Popen(words, stderr=subprocess.PIPE) as service:
        is_up, seconds = any(said in line for line in service.stderr), time.perf_counter() - began
        service.terminate()
    return seconds if is_up else sys.exit(f"{arguments[0]} did not start.")


def govern(net: Testnet, folder: Path, watch: Stopwatch) -> None:
    """In a second federation of the same members, whose peers never run."""
    homes, key = [folder / name for name in ("north", "south", "west")], {"password": PASSWORD}
    founding = {"rpc": net.rpc_url, "data": folder / "2.csv", "settings": {"target": "label"}, "home": homes[0]}
    others, invitation = [api.address(home=home) for home in homes[1:]], folder / "second.json"
    address = api.create(**founding, **key, validators=others, invitation=invitation).federation
    card = encode(Card(True, bytes(32), bytes(32)))
    for home in homes:
        api.join(invitation, home=home)
        follower = Membership.find(Home(home), address).follow(None)
        follower.federation.pay(Home(home).unlock(PASSWORD), "join", card, follower.ledger.terms.stake_wei, NOBODY)
    where, words = {"federation": address, "home": homes[0], **key}, ["--federation", address]
    watch.step("start", homes[0], words, lambda: api.start(**where))
    watch.step("vote", homes[0], ["pause", 60, *words], lambda: api.vote("pause", 60, **where))
    watch.step("forget", homes[0], ["--yes", *words], lambda: api.forget(**where))
    watch.step("leave", homes[0], words, lambda: api.leave(**where))
    if not watch.by_api:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        relay = "relay", *words, "--listen", "127.0.0.1:0", "--home", homes[1]
        watch.seconds["relay, until it serves"] = seconds_to_line(b"relay is at", *relay)
        testnet = "testnet", "--port", port, "--home", homes[2]
        watch.seconds["testnet, until it serves"] = seconds_to_line(b"chain is at", *testnet)


def members_table() -> None:
    os.environ["VEILSUM_PASSWORD"] = PASSWORD
    ways = [(size, by_api) for size in SIZES for by_api in (False, True)]
    cells = defaultdict(lambda: dict.fromkeys(ways, ""))
    for size, by_api in ways:
        with local_testnet("anvil", print) as net, tempfile.TemporaryDirectory() as folder:
            live_through(net, Path(folder), SIZES[size], watch := Stopwatch(by_api))
            if size == "small":
                govern(net, Path(folder), watch)
        for name, seconds in watch.seconds.items():
            cells[name][size, by_api] = f"{seconds:.1f}"
    print_head("Seconds", *(f"{'API' if by_api else 'Command'}, {size}" for size, by_api in ways))
    for name, row in cells.items():
        print_row(name, *row.values())


def simulations_table() -> None:
    print_head("`veilsum simulate`", "First round done", "Whole command", "`audit`", "Its share", "`export`")
    for options in SIMULATIONS:
        with tempfile.TemporaryDirectory() as out:
            began, words = time.perf_counter(), [sys.executable, "-m", "veilsum", "simulate", *options.split()]
            with subprocess.Popen([*words, "--out", out], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
                seen = [time.perf_counter() - began for line in process.stdout if line.startswith(b"round ")]
            whole_s = time.perf_counter() - began
            if process.returncode:
                sys.exit(f"simulate {options} failed.")
            audit_s, export_s = veilsum("audit", out).seconds, veilsum("export", out, "-o", f"{out}/again").seconds
        times = [f"{seconds:.1f} s" for seconds in (seen[0], whole_s, audit_s, export_s)]
        print_row(
            options.replace(FASHION, "Fashion-MNIST") or "No options", *times[:3], f"{audit_s / whole_s:.0%}", times[3]
        )


def lab_table() -> None:
    print_head("On anvil, 5 rounds", "`simulate`", "`probe`", "`compare`, one seed", "The same again")
    for name, options in {"`digits`": [], "Fashion-MNIST": FASHION.split()}.items():
        with tempfile.TemporaryDirectory() as out:
            steps = [("simulate",), ("probe",), *[("compare", "--seeds", 1)] * 2]
            shared = *options, "--rounds", 5, "--chain", "anvil", "--out"
            print_row(name, *(f"{veilsum(*step, *shared, f'{out}/{step[0]}').seconds:.1f} s" for step in steps))


def regressions_table() -> None:
    print_head("Five peers on anvil", "Rounds", "Their seconds", "Whole command", "`coefficients`", "`predict`")
    for rows, columns in ((1000, 8), (100_000, 30), (1_000_000, 30)):
        with tempfile.TemporaryDirectory() as out:
            table = write_table(Path(out, "t.csv"), rows, columns, 0)
            pl.read_csv(table).drop("column_0").write_csv(table)  # or the classes could be told apart perfectly
            options = "--peers", 5, "--chain", "anvil", "--set", "job=logistic", "--set", "target=label"
            whole_s, model = (
                veilsum("simulate", "--data", table, *options, "--out", f"{out}/run").seconds,
                f"{out}/run/model.safetensors",
            )
            result = json.loads(Path(out, "run/result.json").read_text())
            rounds = result["preparation"] + result["rounds"]
            times = (
                sum(own["seconds"] for own in rounds),
                whole_s,
                veilsum("coefficients", model).seconds,
                veilsum("predict", model, table, "-o", f"{out}/p.csv").seconds,
            )
        print_row(f"{rows:,} rows, {columns} columns", str(len(rounds)), *(f"{seconds:.1f} s" for seconds in times))


def main(only: str) -> None:
    print(f"`veilsum --help`: {min(veilsum('--help').seconds for _ in range(5)):.2f} s\n")
    if only in "simulate":
        simulations_table()
        print()
    if only in "lab":
        lab_table()
        print()
    if only in "regressions":
        regressions_table()
        print()
    if only in "members":
        members_table()
