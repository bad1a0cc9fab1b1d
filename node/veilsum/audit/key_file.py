"""Viewing keys in a file."""

import re
from pathlib import Path

from veilsum.errors import InputError
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.encoding.sealing import ViewingKey

_KEY_PREFIX = "veilsum-viewing-key-1:"
_MAX_KEY_FILE_BYTES = 2**20


def write_viewing_key(path: Path, key: ViewingKey) -> None:
    path.touch(0o600, exist_ok=False)
    path.write_text(f"{_KEY_PREFIX}{key.secret.hex()}\n")


def read_viewing_keys(path: Path) -> Keyring:
    """One key a line, the founding one first."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = file.read(_MAX_KEY_FILE_BYTES).split()
    except OSError as error:
        raise InputError(
            f"Cannot read the viewing key {path}: {error.strerror}. Name it with --viewing-key."
        ) from error
    except UnicodeDecodeError:
        lines = []
    if not lines or not all(re.fullmatch(f"{_KEY_PREFIX}[0-9a-f]{{64}}", line) for line in lines):
        raise InputError(f"{path} is not a viewing key. That is a line which begins with {_KEY_PREFIX}")
    return Keyring(ViewingKey(bytes.fromhex(line.removeprefix(_KEY_PREFIX))) for line in lines)
