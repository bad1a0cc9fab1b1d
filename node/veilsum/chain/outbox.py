"""Each account's turn to send, and its last transaction, shared by the processes that use one folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from veilsum.chain.fees import Fees
from veilsum.errors import ServiceError

_TURN_TIMEOUT_S = 600  # longer than one send can take


class Sent(msgspec.Struct):
    """One payload under one nonce. It has a hash for each offer of fees, and at most one of them is ever mined."""

    payload_hash: bytes
    nonce: int
    fees: Fees
    hashes: list[str] = []
    signed_at: float = 0
    reported: bool = False  # whether a caller was given its receipt


class Outbox:
    """With no folder, it lasts as long as the process and keeps nobody else out."""

    def __init__(self, folder: Path | None, name: str) -> None:
        self._path = folder and folder / f"{name}.json"
        self.last: Sent | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._path:
                with self._translating_errors(self._path):
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(FileLock(self._path.with_suffix(".lock"), _TURN_TIMEOUT_S))
                    self.last = _read(self._path)
            yield

    def save(self, sent: Sent) -> None:
        self.last = sent
        if self._path:
            with self._translating_errors(self._path):
                draft = self._path.with_suffix(".new")
                draft.write_bytes(msgspec.json.encode(sent))
                draft.replace(self._path)

    @staticmethod
    @contextmanager
    def _translating_errors(path: Path) -> Iterator[None]:
        try:
            yield
        except Timeout as error:
            raise ServiceError(
                f"Another Veilsum process has been sending with this key for {_TURN_TIMEOUT_S} s, and holds "
                f"{error.lock_file}. Let it finish or stop it, then try again."
            ) from error
        except OSError as error:
            raise ServiceError(
                f"Cannot keep track of transactions in {path.parent}: {error.strerror}. "
                "Make it a writable folder with some free space."
            ) from error


def _read(path: Path) -> Sent | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Sent)
    except (FileNotFoundError, msgspec.DecodeError):  # a power cut can leave it empty, and the chain knows the nonce
        return None
