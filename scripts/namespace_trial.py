"""Run five peers behind firewalls, on slow and lossy links, and kill them and their relay at random.

It needs root, and Debian's iproute2, nftables, vde-switch and vde-wirefilter. All traffic stays in its own namespaces.
"""

import argparse
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from namespaces import PROGRAMS, Namespace, Network
from safetensors import safe_open
from sites import Site, found, kill, require, wait_until

from veilsum.testnet.programs import find

PEERS = 5
ROUNDS = 6
LINK = {"delay_ms": 40, "jitter_ms": 10, "loss_percent": 1}
STAKE_WEI = 10**18
STEP_TIMEOUT_S = 600
TRIAL_TIMEOUT_S = 1800


class Services:
    """Commands that keep running, and can be killed and started again."""

    def __init__(self) -> None:
        self._commands: dict[str, tuple[Site, str, Sequence[object]]] = {}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, label: str, site: Site, name: str, *arguments: object) -> None:
        self._commands[label] = site, name, arguments
        self._processes[label] = site.launch(name, *arguments)

    def crash(self, label: str, down_s: float) -> None:
        site, name, arguments = self._commands[label]
        kill(self._processes[label])
        time.sleep(down_s)
        self.start(label, site, name, *arguments)

    def all_alive(self) -> bool:
        for label, (site, name, _) in self._commands.items():
            require(self._processes[label].poll() is None, f"{label} stopped:\n{site.log(name)[-2000:]}")
        return True

    def wait_for_log(self, label: str, pattern: str) -> str:
        site, name, _ = self._commands[label]
        wait_until(lambda: self.all_alive() and re.search(pattern, site.log(name)), f"{label} is up", STEP_TIMEOUT_S)
        return str(re.findall(pattern, site.log(name))[0])


def raise_firewalls(hub: Namespace, hosts: Sequence[Namespace]) -> None:
    for host in hosts:
        require(hub.connect_s(host), f"{host.name} cannot be reached even without a firewall")
        host.refuse_inbound()
        require(hub.connect_s(host) is None and host.packets_refused(), f"{host.name} still accepts connections")
        outbound_s = host.connect_s(hub) or sys.exit(f"FAILED: {host.name} cannot connect out")
        print(f"{host.address} no longer accepts connections, and connects out in {1000 * outbound_s:.0f} ms.")


def crash_at_random(services: Services, sites: Sequence[Site], rng: random.Random) -> None:
    """One victim a round, so that each of them dies once."""

    def have_closed(rounds: int) -> bool:
        return services.all_alive() and max(site.rounds_closed() for site in sites) >= rounds

    victims = rng.sample(["relay", *(site.folder.name for site in sites)], PEERS + 1)
    services.wait_for_log(sites[0].folder.name, "Staked")
    for closed, victim in enumerate(victims):
        wait_until(partial(have_closed, closed), f"{closed} rounds have closed", STEP_TIMEOUT_S)
        after_s, down_s = rng.uniform(0, 15), rng.uniform(0, 5)
        time.sleep(after_s)
        print(f"Killing {victim} for {down_s:.1f} s, {after_s:.1f} s after {closed} rounds closed.")
        services.crash(victim, down_s)


def check_ending(sites: Sequence[Site], addresses: Sequence[str]) -> None:
    status = sites[0].ask("status")
    require((status["step"], status["rounds_left"]) == ("ended", 0), f"the job was not completed: {status}")
    require(not any(member["slashed_wei"] for member in status["members"]), f"a member lost stake: {status}")
    for site in sites:
        with safe_open(next(site.home.glob("federations/*/model.safetensors")), "np") as model:
            require(model.metadata()["model_hash"] == status["model_hash"], f"{site.folder.name} has another model")
    audit = sites[-1].ask("audit", status["federation"])
    require(audit["ok"] and not audit["outvoted"], f"the audit failed: {audit}")
    print(f"All have the model on chain, after {status['chain_round'] + 1} rounds. The audit passed {audit['rounds']}.")
    earned = {member["address"]: member["earned_wei"] for member in status["members"]}
    for site, address in zip(sites, addresses, strict=True):
        said = site.run("withdraw")
        taken = re.search(r"Withdrew ([\d.]+) ether", said)
        owed_wei = STAKE_WEI + earned[address.lower()]
        require(taken and float(taken[1]) * 10**18 > 0.999 * owed_wei, f"{address} is owed {owed_wei} wei: {said}")
        print(f"{site.folder.name}: {said.splitlines()[0]}")


def trial(folder: Path, cleanup: ExitStack, chain: str, rng: random.Random) -> None:
    network, services = Network(folder, cleanup), Services()
    hub = network.host("services")
    hosts = [network.host(f"site{number}", **LINK) for number in range(PEERS)]
    raise_firewalls(hub, hosts)
    operator = Site(folder / "services", cleanup, hub.prefix)
    founder, *others = sites = [Site(folder / f"site{n}", cleanup, host.prefix) for n, host in enumerate(hosts)]

    addresses = [site.run("keys") for site in sites]
    funds = [f"--fund={address}" for address in addresses]
    services.start("testnet", operator, "testnet", "--chain", chain, "--host", hub.address, "--block-time", 2, *funds)
    rpc = services.wait_for_log("testnet", r"The chain is at (\S+)")
    terms = {"rounds": ROUNDS, "term_rounds": 3, "submit_s": 300, "step_s": 200, "unbonding_s": 1}
    invitation = found(founder, rpc, addresses[1:], stake_wei=STAKE_WEI, **terms)
    founder.run("invite", "--for-relay", "-o", folder / "for-relay.json")
    operator.run("join", folder / "for-relay.json")
    services.start("relay", operator, "relay", "--listen", f"{hub.address}:4001")
    relay = services.wait_for_log("relay", r"The relay is at (\S+)")
    for site in others:
        site.run("join", invitation)
    for number, (site, host) in enumerate(zip(sites, hosts, strict=True)):
        # Some do not know of their firewall, and tell the others to dial them.
        options = ["--listen", f"{host.address}:4001"] * (number % 2) + ["--relay", relay] * (site is founder)
        services.start(site.folder.name, site, "peer", "--data", site.data, "--linger", TRIAL_TIMEOUT_S, *options)

    crash_at_random(services, sites, rng)
    wait_until(lambda: services.all_alive() and all(s.model_hash() for s in sites), "all are done", STEP_TIMEOUT_S)
    check_ending(sites, addresses)
    for host in hosts:
        print(f"{host.address} dropped {host.packets_refused()} inbound SYNs, and resent {host.resent()} segments.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of who is killed, and when (default: 1)")
    parser.add_argument("--chain", choices=["ganache", "anvil"], default="ganache", help="default: ganache")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="keep a copy of each site's logs there")
    options = parser.parse_args()
    require(os.geteuid() == 0 and all(map(shutil.which, PROGRAMS)), f"this needs root, and {', '.join(PROGRAMS)}")
    for program in ("kubo", "node", options.chain):
        find(program, print)  # nothing can be fetched from inside
    os.environ |= {"NO_PROXY": "*", "no_proxy": "*"}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"FAILED: not finished in {TRIAL_TIMEOUT_S} s"))
    signal.alarm(TRIAL_TIMEOUT_S)
    print(f"Seed {options.seed}, on {options.chain}, with links of {LINK}.")
    began = time.monotonic()
    with ExitStack() as cleanup:
        folder = Path(tempfile.mkdtemp(prefix="veilsum-trial-"))
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        if options.logs:
            cleanup.callback(keep_logs, folder, options.logs)
        trial(folder, cleanup, options.chain, random.Random(options.seed))
    print(f"Passed in {time.monotonic() - began:.0f} s.")


def keep_logs(folder: Path, destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    for log in folder.glob("*/*.log"):
        shutil.copy(log, destination / f"{log.parent.name}-{log.name}")


if __name__ == "__main__":
    main()
