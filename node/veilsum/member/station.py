"""A member's IPFS node at work: connected to the others, with its blobs and their retention."""

import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from veilsum.errors import InputError, ServiceError
from veilsum.ipfs.addresses import is_dialable
from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.kubo import Kubo
from veilsum.member.membership import Membership, everybodys_addresses
from veilsum.runtime.journal import JournalFile
from veilsum.runtime.retention import Retention
from veilsum.testnet.programs import Progress
from veilsum.threads import alongside
from veilsum_aggregator.encoding.keyring import Keyring
from veilsum_aggregator.round.ledger import Ledger

_REDIAL_S = 2


@dataclass
class Station:
    membership: Membership
    kubo: Kubo
    journal_file: JournalFile
    keyring: Keyring
    blobs: Blobs
    retention: Retention
    cache: Path  # emptied at each start
    relays: Sequence[str] = ()
    _others: Sequence[str] = ()

    def tend(self, ledger: Ledger) -> None:
        """Call it often."""
        if (others := [*self.relays, *everybodys_addresses(ledger)]) != self._others:
            self.kubo.peer_with(others)
            self._others = others
        self.retention.sweep(ledger, self.blobs)
        # New viewing keys are saved for `audit` and `export`, which do not unlock the member's key.
        if any(key.secret not in self.membership.invitation.viewing_keys for key in self.keyring):
            self.membership = Membership.save(self.membership.home, self.membership.invitation.holding(self.keyring))

    @contextmanager
    def staying_connected(self, *, own_node: bool) -> Iterator[None]:
        """In a thread, since the loop may be waiting for a block, or for the very blob that needs the connection."""

        def redial(done: threading.Event) -> None:
            while not done.wait(_REDIAL_S):
                with suppress(ServiceError):  # the loop reports a node that has failed
                    if own_node:  # which is started again whenever it stops
                        self.kubo.stop_if_broken()
                    self.kubo.peer_with(self._others)

        with alongside(redial, "redial"):
            yield

    def addresses(self, announce: str | None) -> list[str]:
        """Where others find this node. One that accepts no connections gives only its id."""
        node = f"/p2p/{self.kubo.peer_id()}"
        if announce is None:
            return sorted(self.kubo.addresses()) or [node]
        host, _, port = announce.rpartition(":")
        kind = "ip6" if ":" in host else "ip4" if host.replace(".", "").isdecimal() else "dns"
        if not is_dialable(address := f"/{kind}/{host.strip('[]')}/tcp/{port}{node}"):
            raise InputError(f"--announce {announce} is not an address that others can dial. Give HOST:PORT.")
        return [address]


@contextmanager
def open_station(
    membership: Membership, role: str, ipfs: str | None, listen: str | None, progress: Progress
) -> Iterator[Station]:
    """`role` is peer or relay. Each has a node and a journal of its own."""
    if ipfs and listen:
        raise InputError("--listen is for the IPFS node that Veilsum starts. Leave out either it or --ipfs.")
    cache, keyring = membership.folder / f"{role}-cache", membership.invitation.keyring
    with (
        membership.alone(role),
        membership.node(ipfs, listen, progress, role) as kubo,
        closing(JournalFile(membership.folder / f"{role}.sqlite")) as journal_file,
    ):
        shutil.rmtree(cache, ignore_errors=True)
        cache.mkdir()
        retention = Retention(journal_file, kubo, membership.invitation.keep_rounds, collects=not ipfs)
        blobs = Blobs(cache, keyring, kubo, retention.pinned)
        station = Station(membership, kubo, journal_file, keyring, blobs, retention, cache)
        with station.staying_connected(own_node=not ipfs):
            yield station
