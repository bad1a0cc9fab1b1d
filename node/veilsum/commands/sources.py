"""Opening a federation's record: from a run's folder or an archive, as one of its members, or as an outsider.

web3 is slow to import, and a run's folder does not need it.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypedDict, Unpack

from veilsum.errors import InputError

if TYPE_CHECKING:
    from veilsum.audit.record import Record
    from veilsum.member.membership import Membership
    from veilsum_aggregator.encoding.keyring import Keyring
    from veilsum_aggregator.round.ledger import Ledger


class Access(TypedDict, total=False):
    rpc: str | None
    ipfs: str | None
    viewing_key: str | Path | None  # a file of keys, or an invitation
    home: str | Path | None


def names_contract(source: str | Path) -> bool:
    return bool(re.fullmatch(r"0x[0-9a-fA-F]{40}", str(source))) and not Path(source).exists()


@contextmanager
def open_record(source: str | Path, *, keyless: bool = False, **access: Unpack[Access]) -> Iterator["Record"]:
    """Raises MalformedError if it is a run or an archive, but a damaged one."""
    if unknown := access.keys() - Access.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if keyless and access.get("viewing_key"):
        raise InputError("--no-key and --viewing-key contradict each other. Leave one out.")
    with ExitStack() as stack:
        opening = _on_chain if names_contract(source) else _in_folder
        yield opening(stack, str(source), _given_keys(access.get("viewing_key"), keyless=keyless), access)


def _given_keys(file: str | Path | None, *, keyless: bool) -> "Keyring | None":
    from veilsum.audit.key_file import read_viewing_keys
    from veilsum_aggregator.encoding.keyring import Keyring

    if not file:
        return Keyring([]) if keyless else None
    try:
        return read_viewing_keys(Path(file))
    except InputError:
        from veilsum.member.invitation import Invitation

        with suppress(InputError):
            if keyring := Invitation.read(Path(file)).keyring:
                return keyring
        raise


def _membership(address: str, access: Access, *, needed: bool) -> "Membership | None":
    from veilsum.member.home import Home
    from veilsum.member.membership import Membership

    home = Home.at(access.get("home"))
    if Membership.exists(home, address):
        return Membership.find(home, address)
    if needed:
        raise InputError(
            f"{home.folder} has no federation at {address}. Give --rpc URL, or run `veilsum join`, or give --home."
        )
    return None


def _in_folder(stack: ExitStack, source: str, keyring: "Keyring | None", access: Access) -> "Record":
    from veilsum.audit import archive
    from veilsum.audit.run_folder import RUN, RunRecord
    from veilsum_aggregator.encoding.keyring import Keyring

    if access.get("rpc") or access.get("ipfs"):
        raise InputError(f"--rpc and --ipfs go with an address (0x and 40 hex digits), and {source} is not one.")
    if ((folder := Path(source)) / RUN).is_file():
        return RunRecord.at(folder, keyring)
    if not (folder / archive.MANIFEST).is_file():
        raise InputError(
            f"{folder} has no {RUN} or {archive.MANIFEST}, so it is not a run or an archive. "
            "Give a simulation's --out folder, an archive's folder, or an address."
        )
    manifest = archive.read_manifest(folder)
    if keyring is None:
        membership = _membership(manifest.federation, access, needed=False)
        keyring = membership.invitation.keyring if membership else Keyring([])
    return stack.enter_context(archive.open_archive(folder, manifest, keyring))


def _on_chain(stack: ExitStack, source: str, keyring: "Keyring | None", access: Access) -> "Record":
    from veilsum.audit.live import QUERY_BLOCKS, LiveRecord
    from veilsum.chain.federation import Federation
    from veilsum.chain.rpc import Rpc
    from veilsum.ipfs.blobs import Blobs
    from veilsum.ipfs.kubo import Kubo
    from veilsum.member.home import parse_address
    from veilsum.member.membership import Membership, endpoint_for, everybodys_addresses
    from veilsum_aggregator.encoding.keyring import Keyring

    address, rpc, ipfs = parse_address(source), access.get("rpc"), access.get("ipfs")
    membership = None if keyring and rpc and ipfs else _membership(address, access, needed=not rpc)
    cache = Path(stack.enter_context(TemporaryDirectory(prefix="veilsum-blobs-")))
    if membership is None:
        if keyring and not ipfs:
            raise InputError("--viewing-key also needs --rpc URL and --ipfs MULTIADDR. Or join with an invitation.")
        federation, keys = Federation(Rpc(rpc or ""), address, QUERY_BLOCKS), keyring or Keyring([])
        blobs = Blobs(cache, keys, stack.enter_context(closing(Kubo(ipfs)))) if ipfs else None
        return LiveRecord(federation.domain, keys, blobs, federation)

    home, invitation = membership.home, membership.invitation
    federation = Federation(endpoint_for(home, invitation, rpc), address, QUERY_BLOCKS)
    keys = invitation.keyring if keyring is None else keyring
    kubo = stack.enter_context(membership.node(ipfs, None, lambda line: None))

    def connect(ledger: "Ledger") -> None:
        kubo.peer_with(everybodys_addresses(ledger))
        for key in Membership.find(home, address).invitation.keyring if keyring is None else ():
            keys.add(key)  # a peer that runs beside us saves each new one

    invited = invitation.keep_rounds, invitation.require_created_in
    return LiveRecord(federation.domain, keys, Blobs(cache, keys, kubo), federation, connect, *invited)
