"""A folder that outlasts the services that use it: one owner at a time, and files that a crash cannot tear."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from io import FileIO
from pathlib import Path
from weakref import WeakSet

from veilsum.errors import InputError, ServiceError
from veilsum.testnet.processes import ProcessGroup

_LEFTOVER_TIMEOUT_S = 30
_POLL_S = 0.02

_lock_files: WeakSet[FileIO] = WeakSet()


def _forget_locks() -> None:
    for file in _lock_files:
        file.close()


# A forked worker may outlive its parent, and must not keep the folder from the next owner.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_locks)


@contextmanager
def claim(folder: Path) -> Iterator[ProcessGroup | None]:
    """Yield a group in which to run the folder's services, or None if another caller has the folder."""
    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.chmod(0o700)
            owner, services = (
                stack.enter_context(FileIO(folder / f"{role}.lock", "a")) for role in ("owner", "services")
            )
        except OSError as error:
            raise InputError(f"Cannot use {folder}: {error}. Choose a folder of your own.") from error
        _lock_files.update((owner, services))
        if not _try_lock(owner):
            yield None
            return
        # Services inherit this lock, and hold it for the moment by which they outlive a killed owner.
        deadline = time.monotonic() + _LEFTOVER_TIMEOUT_S
        while not _try_lock(services):
            if time.monotonic() > deadline:
                raise ServiceError(
                    f"A service of an earlier run still uses {folder}. Stop the process that has {services.name} open."
                )
            time.sleep(_POLL_S)
        yield stack.enter_context(closing(ProcessGroup(inherited=[services.fileno()])))


def replace_file(path: Path, content: bytes) -> None:
    """Leave either the old content or the new, whenever the process or the power goes."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            partial.chmod(0o600)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise ServiceError(f"Cannot write {path}: {error}. Check that its disk is writable and has space.") from error


def _try_lock(file: FileIO) -> bool:
    import fcntl  # Windows has none, and should still be able to import the commands.

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
