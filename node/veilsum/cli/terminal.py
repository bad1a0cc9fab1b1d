"""Talking to the person at the terminal: lines, logs, passwords and questions."""

import getpass
import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from veilsum.errors import InputError

_CONTROLS = re.compile(r"[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # which JSON allows, and terminals obey


def harmless(line: str) -> str:
    """Text from a task, a file or a peer must not drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def say(lines: Iterable[str], stream: TextIO | None = None) -> None:
    for line in lines:
        print(harmless(line), file=stream or sys.stdout, flush=True)


def report(result: object, lines: Iterable[str], *, as_json: bool) -> None:
    import msgspec

    if as_json:
        print(_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", msgspec.json.encode(result).decode()))
    else:
        say(lines)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keeps standard output for the JSON alone, whatever a task or its libraries print."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


class _ForPeople(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        warning = "warning: " * (record.levelno >= logging.WARNING)
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {warning}{harmless(record.getMessage())}"


class _AsJson(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": record.created, "level": record.levelname.lower(), "message": record.getMessage()}
        return json.dumps(line | getattr(record, "facts", {}))


def start_logging(*, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_AsJson() if as_json else _ForPeople())
    logger = logging.getLogger("veilsum")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


def password(file: str | None, *, is_new: bool = False) -> str:
    """Never from an argument, which other users of the machine can see."""
    # Taken out, so that no task or child process inherits it.
    from_environment = os.environ.pop("VEILSUM_PASSWORD", None)
    if file:
        try:
            return Path(file).read_text("utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"Cannot read the password in {file}: {error}. Check --password-file.") from error
    if from_environment is not None:
        return from_environment
    if not sys.stdin.isatty():
        raise InputError("The key's password is needed. Give --password-file FILE, or set VEILSUM_PASSWORD.")
    typed = getpass.getpass("A password for the new key: " if is_new else "The key's password: ")
    if is_new and getpass.getpass("Again: ") != typed:
        raise InputError("The two passwords differ. Nothing was saved; try again.")
    return typed


def agrees(question: str) -> bool:
    if not sys.stdin.isatty():
        raise InputError("There is no terminal to ask at, so nothing was spent. Add --yes to go ahead.")
    return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
