"""A member's home folder, and the key in it."""

import json
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from eth_account import Account
from eth_account.signers.local import LocalAccount
from eth_utils.address import is_checksum_address

from veilsum.errors import InputError

MIN_PASSWORD_LENGTH = 8
_MAX_KEY_FILE_BYTES = 16 * 1024


def write_private(path: Path, data: bytes, *, replace: bool) -> None:
    """Whole or not at all, on the disk, and readable by its owner alone. Without `replace`, FileExistsError."""
    descriptor, staged = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(staged, path)
    finally:
        Path(staged).unlink(missing_ok=True)


def parse_address(text: str) -> str:
    address = text.strip()
    if not re.fullmatch(r"0x[0-9a-fA-F]{40}", address) or not int(address, 16):
        raise InputError(f"{text[:80]!r} is not an address. One is 0x and 40 hex digits, as `veilsum keys` prints.")
    if address[2:] not in (address[2:].lower(), address[2:].upper()) and not is_checksum_address(address):
        raise InputError(f"{address} fails its checksum, so it has a typing mistake. Copy it again.")
    return address.lower()


@dataclass(frozen=True)
class Home:
    folder: Path

    @classmethod
    def at(cls, folder: str | Path | None) -> "Home":
        chosen = folder or os.environ.get("VEILSUM_HOME") or platformdirs.user_data_dir("veilsum")
        return cls(Path(chosen).expanduser().absolute())

    @property
    def keystore(self) -> Path:
        return self.folder / "keystore.json"

    def subfolder(self, name: str) -> Path:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        (self.folder / name).mkdir(0o700, exist_ok=True)
        return self.folder / name

    def address(self) -> str:
        return f"0x{self._stored_key()['address']}".lower()

    def unlock(self, password: str) -> LocalAccount:
        return _decrypt(self._stored_key(), password, self.keystore)

    def keep_key(self, password: str, imported: Path | None) -> None:
        """Never over an existing one."""
        if len(password) < MIN_PASSWORD_LENGTH:
            raise InputError(f"The password has fewer than {MIN_PASSWORD_LENGTH} characters. Choose a longer one.")
        account: LocalAccount = _read_key(imported, password) if imported else Account.create()
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        try:
            write_private(self.keystore, json.dumps(Account.encrypt(account.key, password)).encode(), replace=False)
        except FileExistsError as error:
            raise InputError(f"{self.keystore} holds a key already. For a second one, use another --home.") from error

    def _stored_key(self) -> dict[str, object]:
        try:
            stored = json.loads(self.keystore.read_bytes())
        except FileNotFoundError as error:
            raise InputError(f"There is no key in {self.folder}. Run `veilsum keys`, or give --home.") from error
        except ValueError:
            stored = None
        if not isinstance(stored, dict) or "address" not in stored:
            raise InputError(f"{self.keystore} is damaged. Put your backup of it in its place.")
        return stored


def _decrypt(keystore: dict[str, object], password: str, path: Path) -> LocalAccount:
    try:
        account: LocalAccount = Account.from_key(Account.decrypt(keystore, password))
    except (ValueError, KeyError, TypeError, NotImplementedError) as error:
        raise InputError(f"The password does not open {path}. Try again; a lost one cannot be recovered.") from error
    return account


def _read_key(path: Path, password: str) -> LocalAccount:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_KEY_FILE_BYTES).strip()
        if text.startswith("{"):
            return _decrypt(json.loads(text), password, path)
        if re.fullmatch(r"(0x)?[0-9a-fA-F]{64}", text):
            account: LocalAccount = Account.from_key(text)
            return account
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except ValueError:
        pass
    raise InputError(f"{path} holds no key. Give a keystore file, or a file with the key as 64 hex digits.")
