"""A network of namespaces with slow, lossy links. It has no interface in the caller's namespace, and no way out."""

import os
import shlex
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from sites import kill, require, wait_until

PROGRAMS = ("ip", "nft", "vde_switch", "wirefilter")
_TIMEOUT_S = 60
_FIREWALL = """
table inet firewall {
    chain input {
        type filter hook input priority 0; policy accept;
        iifname != "lo" tcp flags & (syn | ack) == syn counter drop
    }
}
"""
_LISTEN = """
import socket, sys
with socket.create_server((sys.argv[1], 0)) as server:
    print(server.getsockname()[1], flush=True)
    sys.stdin.read()
"""
_CONNECT = """
import socket, sys, time
began = time.monotonic()
try:
    socket.create_connection((sys.argv[1], sys.argv[2]), 4).close()
    print(time.monotonic() - began)
except TimeoutError:
    pass
"""


@dataclass(frozen=True)
class Namespace:
    name: str
    address: str = ""

    @property
    def prefix(self) -> list[str]:
        return ["ip", "netns", "exec", self.name]

    def run(self, *command: str, given: str = "") -> str:
        return _run(*self.prefix, *command, given=given)

    def ip(self, *commands: str) -> None:
        _run("ip", "-n", self.name, "-batch", "-", given="\n".join(commands) + "\n")

    def refuse_inbound(self) -> None:
        self.run("nft", "-f", "-", given=_FIREWALL)

    def packets_refused(self) -> int:
        return int(self.run("nft", "list", "ruleset").partition("packets ")[2].split()[0])

    def resent(self) -> int:
        """How many TCP segments it had to send again."""
        names, values = (line.split() for line in self.run("cat", "/proc/net/snmp").splitlines() if "Tcp:" in line)
        return int(values[names.index("RetransSegs")])

    def connect_s(self, other: "Namespace") -> float | None:
        """How long it takes to connect to a port that is open there, or None if that cannot be done."""
        command = [*other.prefix, sys.executable, "-c", _LISTEN, other.address]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as listener:
            assert listener.stdout
            took = self.run(sys.executable, "-c", _CONNECT, other.address, listener.stdout.readline().strip())
        return float(took) if took else None


class Network:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._folder, self._cleanup, self._hosts = folder, cleanup, 0
        self._switch = self._namespace("switch")
        self._switch.ip("link add lan up type bridge")

    def host(self, name: str, *, delay_ms: int = 0, jitter_ms: int = 0, loss_percent: float = 0) -> Namespace:
        """The delay and loss apply in each direction."""
        self._hosts += 1
        host, port = self._namespace(name, f"10.77.0.{self._hosts}"), f"port{self._hosts}"
        self._switch.ip(f"link add {port} up type veth peer name eth0 netns {host.name}")
        host.ip("link set lo up", f"address add {host.address}/24 dev eth0", "link set eth0 up")
        if delay_ms or loss_percent:
            self._impair(port, f"-d {delay_ms}+{jitter_ms} -l {loss_percent}")
        else:
            self._switch.ip(f"link set {port} master lan")
        return host

    def _impair(self, port: str, options: str) -> None:
        """With wirefilter between two taps, since not every kernel has netem."""
        near, far, bridge, hub = f"{port}a", f"{port}b", f"{port}br", self._folder / port
        self._switch.ip(
            f"link add {bridge} up type bridge",
            *(f"tuntap add {tap} mode tap" for tap in (near, far)),
            *(f"link set {link} up master {to}" for link, to in ((port, bridge), (near, bridge), (far, "lan"))),
        )
        self._start(f"vde_switch --hub --tap {near} --sock {hub}")
        wait_until((hub / "ctl").exists, f"the hub of {port} starts", _TIMEOUT_S)
        self._start(f"wirefilter -v {hub}:tap://{far} {options}")

    def _start(self, command: str) -> None:
        # Each ends when its input does, so it cannot outlive us.
        with (self._folder / "links.log").open("ab") as log:
            words = [*self._switch.prefix, *shlex.split(command)]
            process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=log, stderr=log)
        self._cleanup.callback(kill, process)

    def _namespace(self, name: str, address: str = "") -> Namespace:
        namespace = Namespace(f"veilsum-{os.getpid()}-{name}", address)
        _run("ip", "netns", "add", namespace.name)
        self._cleanup.callback(_run, "ip", "netns", "delete", namespace.name)
        return namespace


def _run(*command: str, given: str = "") -> str:
    done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=_TIMEOUT_S, check=False)
    require(done.returncode == 0, f"`{shlex.join(command)}` failed: {done.stderr}")
    return done.stdout
