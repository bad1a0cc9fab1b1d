"""Reading a federation's record from a live chain and IPFS node."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from veilsum.audit.record import Record
from veilsum.chain.federation import Federation
from veilsum.ipfs.blobs import Blobs
from veilsum.ipfs.kubo import Kubo
from veilsum_aggregator.encoding.keyring import Keyring


@contextmanager
def live_record(federation: Federation, kubo: Kubo, keyring: Keyring) -> Iterator[Record]:
    federation.rewind()
    logs = federation.new_logs()
    code = federation.rpc.creation_code(logs[0].transaction) if logs else b""
    with tempfile.TemporaryDirectory(prefix="veilsum-blobs-") as folder:
        blobs = Blobs(Path(folder), keyring, kubo)
        yield Record(federation.domain, code, federation.history_hash, logs, keyring, blobs, never_had=None)
