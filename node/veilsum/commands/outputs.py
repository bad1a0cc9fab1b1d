"""Files that a command writes for its user."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from veilsum.errors import InputError


def require_writable(output: Path, option: str) -> None:
    if output.is_dir() or not output.parent.is_dir() or not os.access(output.parent, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {output}. Give {option} the name of a file in a folder that exists.")


def require_folder(out: Path, option: str = "--out") -> None:
    """One that is there, or can be made."""
    existing = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.R_OK | os.W_OK | os.X_OK):
        raise InputError(
            f"Cannot write to {out}: {existing} is not a folder that you may change. Give another {option}."
        )


def require_unused(out: Path) -> None:
    require_folder(out)
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty, and a run would mix with what is there. Give a new --out.")


@contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """Yields a path to write, which then takes the output's place. After a failure, the old file is still there."""
    staged = output.with_name(f".{output.name}.{os.getpid()}.partial")
    try:
        yield staged
        staged.replace(output)
    finally:
        staged.unlink(missing_ok=True)
