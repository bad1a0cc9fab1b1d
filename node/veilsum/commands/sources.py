"""Opening a federation's record: from a run's folder, as one of its members, or with a key that one gave us."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from veilsum.audit.record import Record, read_viewing_keys
from veilsum.audit.run_folder import read_run
from veilsum.errors import InputError


@contextmanager
def open_record(
    source: str | Path, rpc: str | None, ipfs: str | None, viewing_key: str | Path | None, home: str | Path | None
) -> Iterator[Record]:
    if not re.fullmatch(r"0x[0-9a-fA-F]{40}", str(source)) or Path(source).is_dir():
        if rpc or ipfs:
            raise InputError(f"--rpc and --ipfs go with an address (0x and 40 hex digits), and {source} is not one.")
        yield read_run(Path(source), Path(viewing_key) if viewing_key else None)
        return
    # web3 is slow to import, and a folder does not need it.
    from veilsum.audit.live import live_record
    from veilsum.chain.federation import Federation
    from veilsum.chain.rpc import Rpc
    from veilsum.ipfs.kubo import Kubo
    from veilsum.member.home import Home
    from veilsum.member.membership import Membership, everybodys_addresses

    if viewing_key:
        if not (rpc and ipfs):
            raise InputError("--viewing-key also needs --rpc URL and --ipfs MULTIADDR. Or join with an invitation.")
        keyring = read_viewing_keys(Path(viewing_key))
        with closing(Kubo(ipfs)) as kubo, live_record(Federation(Rpc(rpc), str(source)), kubo, keyring) as record:
            yield record
        return
    membership = Membership.find(Home.at(home), str(source))
    follower = membership.follow(rpc)
    membership.charter(follower.ledger)
    with membership.node(ipfs, None, lambda line: None) as kubo:
        kubo.peer_with(everybodys_addresses(follower.ledger))
        with live_record(follower.federation, kubo, membership.invitation.keyring) as record:
            yield record
