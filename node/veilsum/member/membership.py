"""What a home folder holds about one federation, and the services that go with it."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from filelock import FileLock, Timeout

from veilsum.chain.federation import Federation
from veilsum.chain.follower import Follower
from veilsum.chain.rpc import Rpc
from veilsum.charter.settings import Charter
from veilsum.errors import InputError
from veilsum.ipfs.kubo import Kubo
from veilsum.member.home import Home, parse_address, write_private
from veilsum.member.invitation import Invitation
from veilsum.testnet.ipfs_node import own_node
from veilsum.testnet.programs import Progress
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.round.ledger import Ledger

_INVITATION, _RELAY = "invitation.json", "relay-addresses.txt"


@dataclass(frozen=True)
class Membership:
    home: Home
    folder: Path
    invitation: Invitation  # with our own RPC URL, and every viewing key that we know

    @classmethod
    def find(cls, home: Home, federation: str | None) -> "Membership":
        """With no address, the only federation that the home has."""
        known = sorted(path.parent.name for path in home.folder.glob(f"federations/0x{'?' * 40}/{_INVITATION}"))
        if federation is None and len(known) > 1:
            raise InputError(f"{home.folder} has several federations. Choose with --federation: {', '.join(known)}.")
        address = parse_address(federation) if federation else next(iter(known), "")
        if address not in known:
            raise InputError(
                f"{home.folder} has no federation{f' at {address}' if address else ''}. "
                "Run `veilsum join INVITATION` first, or give --home."
            )
        folder = home.folder / "federations" / address
        return cls(home, folder, Invitation.read(folder / _INVITATION))

    @classmethod
    def exists(cls, home: Home, federation: str) -> bool:
        return (home.folder / "federations" / federation / _INVITATION).is_file()

    @classmethod
    def save(cls, home: Home, invitation: Invitation) -> "Membership":
        folder = home.subfolder("federations") / invitation.federation
        if (folder / _INVITATION).exists():
            before = Invitation.read(folder / _INVITATION)
            if before.created_in != invitation.created_in:  # the same address again, as on a testnet made anew
                with cls(home, folder, before).alone("peer"):
                    folder.rename(folder.with_name(f"{folder.name}.replaced-{time.time_ns()}"))
            elif before.swarm_secret != invitation.swarm_secret:
                raise InputError(
                    "This invitation contradicts the one that you joined with. Ask another member for one."
                )
            else:
                invitation = before.joined_with(invitation)
        folder.mkdir(0o700, exist_ok=True)
        invitation.write(folder / _INVITATION, replace=True)
        return cls(home, folder, invitation)

    def follow(self, rpc: str | None) -> Follower:
        return follow(self.home, self.invitation, rpc)

    def charter(self, ledger: Ledger) -> Charter:
        if not self.invitation.viewing_keys:
            raise InputError("This home has only a relay's invitation. Ask a member for a full one, and join with it.")
        return charter_in(self.invitation, ledger)

    def node_folder(self, role: str) -> Path:
        return self.folder / f"{role}-ipfs"

    def relay_addresses(self) -> list[str]:
        """Of a relay that has run from this home, or that `peer` was last given."""
        return (self.folder / _RELAY).read_text().split() if (self.folder / _RELAY).exists() else []

    def keep_relay_addresses(self, addresses: list[str]) -> None:
        write_private(self.folder / _RELAY, "\n".join(addresses).encode(), replace=True)

    def node(
        self, ipfs: str | None, listen: str | None, progress: Progress, role: str = "peer"
    ) -> AbstractContextManager[Kubo]:
        return open_node(ipfs, self.node_folder(role), self.invitation.swarm_secret, listen, progress)

    @contextmanager
    def alone(self, role: str) -> Iterator[None]:
        """Two peers with one key could sign two different things, and lose the stake."""
        lock = FileLock(self.folder / f"{role}.lock", timeout=0)
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(f"A {role} is already running for this federation in {self.home.folder}.") from error
        try:
            yield
        finally:
            lock.release()


@contextmanager
def open_node(
    ipfs: str | None, repo: Path, swarm_secret: bytes, listen: str | None, progress: Progress
) -> Iterator[Kubo]:
    """The Kubo that the user named, or else our own."""
    with (
        nullcontext(ipfs) if ipfs else own_node(repo, swarm_secret, listen, progress) as api,
        closing(Kubo(api)) as kubo,
    ):
        yield kubo


def endpoint_for(home: Home, invitation: Invitation, rpc: str | None) -> Rpc:
    endpoint = Rpc(rpc or invitation.rpc, home.subfolder("locks"))
    if endpoint.chain_id != invitation.chain_id:
        raise InputError(
            f"The RPC URL is for chain {endpoint.chain_id}, but the federation is on chain {invitation.chain_id}. "
            "Give that chain's URL with --rpc."
        )
    return endpoint


def follow(home: Home, invitation: Invitation, rpc: str | None) -> Follower:
    follower = Follower(Federation(endpoint_for(home, invitation, rpc), invitation.federation))
    invitation.require_created_in(follower.created_in)
    return follower


def charter_in(invitation: Invitation, ledger: Ledger) -> Charter:
    try:
        return Charter.decode(invitation.charter.encode(), ledger.created.charter_hash)
    except MalformedError as error:
        raise InputError(f"The invitation does not fit the federation: {error}. Ask for it again.") from error


def everybodys_addresses(ledger: Ledger) -> list[str]:
    """Each member's first, then each one's second, so that nobody can crowd another's out. Relays outlast members."""
    lists = [m.whereabouts.relays for m in ledger.members.values()]
    lists += [m.whereabouts.addresses for m in ledger.members.values() if m.active]
    return [address for rank in zip_longest(*lists) for address in rank if address]
