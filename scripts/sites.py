"""Members for the long trials, each driven through the real commands."""

import json
import random
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_COMMAND_TIMEOUT_S = 300
_UNSIGNED = ("join", "status", "relay", "audit", "testnet")


@dataclass
class Site:
    folder: Path
    cleanup: ExitStack  # ends what the site has started
    prefix: Sequence[str] = ()  # goes before each command

    def __post_init__(self) -> None:
        self.folder.mkdir()
        (self.folder / "password").write_text("correct horse\n")
        rng = random.Random(self.folder.name)
        rows = [[round(rng.gauss(), 3) for _ in range(4)] for _ in range(200)]
        lines = [",".join(map(str, [*row, "yes" if row[0] + row[1] > 0 else "no"])) for row in rows]
        self.data.write_text("\n".join(["a,b,c,d,label", *lines]) + "\n")

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def data(self) -> Path:
        return self.folder / "rows.csv"

    def run(self, name: str, *arguments: object) -> str:
        command = self._command(name, arguments)
        done = subprocess.run(command, capture_output=True, text=True, timeout=_COMMAND_TIMEOUT_S, check=False)
        require(done.returncode == 0, f"`veilsum {name}` failed at {self.folder.name}: {done.stdout}{done.stderr}")
        return done.stdout.strip()

    def ask(self, name: str, *arguments: object) -> Any:
        return json.loads(self.run(name, *arguments, "--json"))

    def launch(self, name: str, *arguments: object) -> subprocess.Popen[bytes]:
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(self._command(name, arguments), stdout=log, stderr=log)
        self.cleanup.callback(kill, process)
        return process

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def rounds_closed(self) -> int:
        """As far as its peer has reported."""
        return max((int(number) + 1 for number in re.findall(r"Round (\d+)\b", self.log("peer"))), default=0)

    def model_hash(self) -> str | None:
        """That of the model which its peer wrote at the end."""
        found = re.search(r"The model, with hash (\w+)", self.log("peer"))
        return found[1] if found else None

    def _command(self, name: str, arguments: Sequence[object]) -> list[str]:
        password = [] if name in _UNSIGNED else ["--password-file", self.folder / "password"]
        words = [*self.prefix, sys.executable, "-m", "veilsum", name, *arguments, "--home", self.home, *password]
        return list(map(str, words))


def found(founder: Site, rpc: str, validators: Sequence[str], **settings: object) -> Path:
    """Returns the invitation."""
    invitation = founder.folder / "invitation.json"
    options = [f"--set={key}={value}" for key, value in {"target": "label", **settings}.items()]
    options += [f"--validator={address}" for address in validators]
    founder.run("create", "--rpc", rpc, "--data", founder.data, *options, "-o", invitation, "--yes")
    return invitation


def kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait(_COMMAND_TIMEOUT_S)


def require(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {failure}")


def wait_until(condition: Callable[[], object], what: str, timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        require(time.monotonic() < deadline, f"timed out waiting until {what}")
        time.sleep(0.5)
