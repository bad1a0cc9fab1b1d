"""Run three real peers for hundreds of rounds, and fail unless their memory and disk use stay flat. Linux only."""

import argparse
import os
import re
import signal
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from sites import Site, found, require, wait_until

from veilsum.testnet.local import local_testnet

MIB = 2**20
PEERS = 3
ROUND_TIMEOUT_S = 300
# From the early window to the late one. A peer that kept each round's blobs would be over these many times.
# Kubo's database has a log that fills for some hundreds of rounds before it is compacted.
ALLOWED_GROWTH_MIB = {"peer memory": 8, "Kubo memory": 16, "home folder": 4}


class Sample(NamedTuple):
    round: int
    mib: dict[str, float]


def memory_bytes(pid: int) -> int:
    """Without the pages of programs and libraries, which come and go with the machine's load and could hide a leak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"(?:RssAnon|VmSwap):\s+(\d+) kB", status)))


def kubo_of(peer: int) -> int:
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            name, _, fields = stat.read_text().rpartition(")")
            if name.endswith("(ipfs") and int(fields.split()[1]) == peer:
                return int(stat.parent.name)
    raise SystemExit(f"FAILED: process {peer} has no Kubo")


def disk_bytes(folder: Path) -> int:
    def sizes() -> Iterator[int]:
        for parent, folders, files in os.walk(folder):
            for name in (*folders, *files):
                with suppress(FileNotFoundError):
                    yield Path(parent, name).lstat().st_blocks * 512

    return sum(sizes())


def watch(sites: list[Site], rounds: int) -> list[list[Sample]]:
    options = ["--listen", "127.0.0.1:0", "--linger", ROUND_TIMEOUT_S]
    peers = [site.launch("peer", "--data", site.data, *options) for site in sites]
    samples: list[list[Sample]] = [[] for _ in sites]
    closed, began = 0, time.monotonic()

    def moved_on() -> bool:
        for site, peer in zip(sites, peers, strict=True):
            require(peer.poll() is None, f"a peer stopped:\n{site.log('peer')[-2000:]}")
        return sites[0].rounds_closed() > closed or all(site.model_hash() for site in sites)

    while True:
        wait_until(moved_on, f"round {closed} closes", ROUND_TIMEOUT_S)
        if all(site.model_hash() for site in sites):
            print(f"{rounds} rounds took {time.monotonic() - began:.0f} s.")
            return samples
        before, closed = closed, sites[0].rounds_closed()
        for site, peer, taken in zip(sites, peers, samples, strict=True):
            used = memory_bytes(peer.pid), memory_bytes(kubo_of(peer.pid)), disk_bytes(site.home)
            taken.append(Sample(closed, {name: n / MIB for name, n in zip(ALLOWED_GROWTH_MIB, used, strict=True)}))
        if closed // 20 > before // 20:
            print(f"Round {closed}:", ", ".join(f"{k} {v:.1f} MiB" for k, v in samples[0][-1].mib.items()), flush=True)


def report(samples: list[list[Sample]], rounds: int) -> bool:
    """Whether all is flat. The first fifth is left out, as caches are still filling."""
    early, late = range(rounds // 5, 2 * rounds // 5), range(4 * rounds // 5, rounds)
    print(f"\n| Peer | Median, MiB | Rounds {early[0]} to {early[-1]} | Rounds {late[0]} to {late[-1]} | KiB a round |")
    print("|---|---|---|---|---|")
    flat = True
    for number, taken in enumerate(samples):
        for name, allowed_mib in ALLOWED_GROWTH_MIB.items():
            first, last = (statistics.median(s.mib[name] for s in taken if s.round in span) for span in (early, late))
            print(
                f"| {number} | {name} | {first:.1f} | {last:.1f} | {1024 * (last - first) / (late[0] - early[0]):.1f} |"
            )
            flat &= last - first <= allowed_mib
    return flat


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=300, help="at least 25 (default: 300)")
    rounds = parser.parse_args().rounds
    require(rounds >= 25, "there must be at least 25 rounds")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="veilsum-soak-", ignore_cleanup_errors=True) as folder,
        local_testnet("anvil", print) as net,
        ExitStack() as cleanup,
    ):
        founder, *others = sites = [Site(Path(folder, f"site{number}"), cleanup) for number in range(PEERS)]
        addresses = [site.run("keys") for site in sites]
        for address in addresses:
            net.fund(address, 10**6 * 10**18)
        invitation = found(founder, net.rpc_url, addresses[1:], rounds=rounds, keep_rounds=3, model="mlp:100")
        for site in others:
            site.run("join", invitation)
        samples = watch(sites, rounds)
        status = founder.ask("status")
        require({site.model_hash() for site in sites} == {status["model_hash"]}, "the peers' models differ")
        require(status["rounds_left"] == 0, "the federation ended early")
        require(report(samples, rounds), f"something grew by more than {ALLOWED_GROWTH_MIB} MiB")
        print("Memory and disk stayed flat.")


if __name__ == "__main__":
    main()
