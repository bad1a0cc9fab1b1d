"""Child processes and a scratch folder that do not outlive the run, however it ends."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from veilsum.errors import ServiceError
from veilsum.testnet import tether

_START_TIMEOUT_S = 60
_STOP_TIMEOUT_S = 10
_POLL_S = 0.005
_LOG_TAIL_CHARACTERS = 2000


def inherited_environment() -> dict[str, str]:
    """What another program may see of ours."""
    return {
        name: value for name, value in os.environ.items() if name not in ("VEILSUM_PASSWORD", "VEILSUM_RPC_HEADERS")
    }


@dataclass(frozen=True)
class Service:
    name: str
    process: subprocess.Popen[bytes]
    log_path: Path

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        """Wait until the log matches `pattern`, and return the match."""
        deadline = time.monotonic() + _START_TIMEOUT_S
        while time.monotonic() < deadline:
            if self.process.poll() is not None:
                raise self._failure(f"exited with status {self.process.returncode} while starting")
            if match := re.search(pattern, self._log(), re.DOTALL):
                return match
            time.sleep(_POLL_S)
        raise self._failure(f"did not start in {_START_TIMEOUT_S} s")

    def wait_for_success(self) -> None:
        try:
            status = self.process.wait(_START_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise self._failure(f"did not finish in {_START_TIMEOUT_S} s") from None
        if status != 0:
            raise self._failure(f"exited with status {status}")

    def check_alive(self) -> None:
        if (status := self.process.poll()) is not None:
            raise ServiceError(f"{self.name} stopped with status {status}. Start it again. {self._log_ending()}")

    def _log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def _log_ending(self) -> str:
        return f"The log ends:\n{self._log()[-_LOG_TAIL_CHARACTERS:].strip() or '(nothing)'}"

    def _failure(self, what_happened: str) -> ServiceError:
        return ServiceError(
            f"{self.name} {what_happened}. Fix what its log reports, or put a working version first on PATH. "
            f"{self._log_ending()}"
        )


class ProcessGroup:
    """Services in a process group of their own, so that Ctrl-C reaches the run first and it can still use them."""

    def __init__(self, inherited: Sequence[int] = ()) -> None:
        self._inherited = inherited  # descriptors that every service holds open
        self.folder = Path(tempfile.mkdtemp(prefix="veilsum-testnet-"))
        self._processes: list[subprocess.Popen[bytes]] = []
        self._tether = subprocess.Popen(
            [sys.executable, "-I", "-S", tether.__file__, str(os.getpid()), str(self.folder)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def start(self, name: str, command: Sequence[str | Path], environment: Mapping[str, str]) -> Service:
        log_path = self.folder / f"{name}.log"
        try:
            with log_path.open("wb") as log:
                process = subprocess.Popen(
                    command,
                    env={**inherited_environment(), "TMPDIR": str(self.folder), "NO_COLOR": "1", **environment},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=self._inherited,
                    process_group=self._tether.pid,
                )
        except OSError as error:
            raise ServiceError(
                f"Cannot run {name}: {error}. Reinstall it, or delete it from Veilsum's cache to fetch it again."
            ) from error
        self._processes.append(process)
        return Service(name, process, log_path)

    def close(self) -> None:
        # State is either thrown away or safe against a kill, so a graceful stop would only be slower.
        for process in self._processes:
            process.kill()
        for process in self._processes:
            _reap(process)
        shutil.rmtree(self.folder, ignore_errors=True)
        # The tether goes last, in case a second Ctrl-C cuts this short. Children of wrapper scripts go with it.
        with suppress(ProcessLookupError, PermissionError):  # macOS reports a group of zombies as forbidden
            os.killpg(self._tether.pid, signal.SIGKILL)
        _reap(self._tether)


def _reap(process: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.wait(_STOP_TIMEOUT_S)
