"""Opening a federation's record, from a run's folder or from a live chain and IPFS node."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from veilsum.audit.record import Record, read_viewing_key
from veilsum.audit.run_folder import read_run
from veilsum.errors import InputError
from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.kubo import Kubo


@contextmanager
def open_record(source: str | Path, rpc: str | None, ipfs: str | None, viewing_key: Path | None) -> Iterator[Record]:
    if not re.fullmatch(r"0x[0-9a-fA-F]{40}", str(source)) or Path(source).is_dir():
        if rpc or ipfs:
            raise InputError(f"--rpc and --ipfs go with an address (0x and 40 hex digits), and {source} is not one.")
        yield read_run(Path(source), viewing_key)
        return
    if not (rpc and ipfs and viewing_key):
        raise InputError("An address needs --rpc URL, --ipfs MULTIADDR and --viewing-key FILE. Or give a run's folder.")
    if not rpc.startswith(("http://", "https://")):
        raise InputError("--rpc must be a URL that begins with http:// or https://.")
    # web3 is slow to import, and a folder does not need it.
    from veilsum.chain.federation import Federation
    from veilsum.chain.rpc import Rpc

    key = read_viewing_key(viewing_key)
    with closing(Kubo(ipfs)) as kubo, tempfile.TemporaryDirectory(prefix="veilsum-blobs-") as folder:
        federation = Federation(Rpc(rpc), str(source))
        logs = federation.new_logs()
        code = federation.rpc.creation_code(logs[0].transaction) if logs else b""
        yield Record(federation.domain, code, federation.history_hash, logs, key, Blobs(Path(folder), key, kubo))
