"""All that a newcomer needs to find a federation and read it. It holds keys, so it is a secret."""

import os
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import msgspec

from veilsum.errors import InputError
from veilsum.member.home import write_private
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model.wire import Bytes32

FORMAT_VERSION = 1
_MAX_BYTES = 64 * 1024


class _Versioned(msgspec.Struct, frozen=True):
    veilsum_invitation: int


class Invitation(_Versioned, frozen=True):
    federation: Annotated[str, msgspec.Meta(pattern=r"\A0x[0-9a-f]{40}\Z")]
    chain_id: int
    created_in: str  # the transaction
    rpc: str
    swarm_secret: Bytes32
    keep_rounds: Annotated[int, msgspec.Meta(ge=2)]
    # A relay's invitation has neither.
    charter: str = ""
    viewing_keys: tuple[Bytes32, ...] = ()

    @property
    def keyring(self) -> Keyring:
        return Keyring(map(ViewingKey, self.viewing_keys))

    def shareable(self, *, for_relay: bool) -> "Invitation":
        """Without our RPC URL if that may hold a secret."""
        url = urlsplit(self.rpc)
        private = url.path.strip("/") or url.query or "@" in url.netloc
        shared = msgspec.structs.replace(self, rpc="" if private else self.rpc)
        return msgspec.structs.replace(shared, charter="", viewing_keys=()) if for_relay else shared

    def holding(self, keyring: Keyring) -> "Invitation":
        return msgspec.structs.replace(self, viewing_keys=tuple(key.secret for key in keyring))

    def joined_with(self, later: "Invitation") -> "Invitation":
        """The later one, but no key is ever dropped."""
        keys = tuple(dict.fromkeys((*later.viewing_keys, *self.viewing_keys)))
        return msgspec.structs.replace(later, viewing_keys=keys, charter=later.charter or self.charter)

    def write(self, path: Path, *, replace: bool) -> None:
        write_private(path, msgspec.json.format(msgspec.json.encode(self)) + b"\n", replace=replace)

    def require_created_in(self, transaction: str) -> None:
        if transaction != self.created_in:
            raise InputError(f"The contract at {self.federation} is not the one invited to. Ask for a new invitation.")

    @classmethod
    def read(cls, path: Path) -> "Invitation":
        try:
            with path.open("rb") as file:
                return cls.parse(file.read(_MAX_BYTES), str(path))
        except OSError as error:
            raise InputError(f"Cannot read the invitation {path}: {error.strerror}. Check the path.") from error

    @classmethod
    def parse(cls, data: bytes, name: str) -> "Invitation":
        try:
            text = data.decode("utf-8-sig")
            if text.count("[") + text.count("{") > 1000:  # the decoder recurses
                raise ValueError("it is nested too deeply")
            if (version := msgspec.json.decode(text, type=_Versioned).veilsum_invitation) != FORMAT_VERSION:
                raise InputError(f"{name} has format {version}, from a later release. Upgrade Veilsum.")
            return msgspec.json.decode(text, type=cls)
        except (ValueError, msgspec.DecodeError) as error:
            raise InputError(f"{name} is not a whole invitation ({error}). Ask for it again.") from error


def require_new_file(path: Path) -> None:
    if path.exists() or not os.access(path.absolute().parent, os.W_OK | os.X_OK):
        raise InputError(
            f"Cannot write the invitation to {path}. Give -o a new file in a folder that you may write to."
        )
