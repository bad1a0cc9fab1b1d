"""`veilsum export`."""

import os
from pathlib import Path

from veilsum.charter.settings import Charter
from veilsum.commands.sources import open_record
from veilsum.errors import InputError, RunError
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError


def export(
    source: str | Path,
    output: str | Path,
    *,
    rpc: str | None = None,
    ipfs: str | None = None,
    viewing_key: str | Path | None = None,
    home: str | Path | None = None,
) -> str:
    """Write the federation's latest model as safetensors, and return its hash. `source` is as for `audit`."""
    output = Path(output)
    if output.is_dir() or not os.access(output.parent, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {output}. Give -o the name of a file in a folder that exists.")
    try:
        with open_record(source, rpc, ipfs, viewing_key, home) as record:
            ledger = record.empty_ledger()
            for log in record.logs:
                ledger.apply(log.entry())
            charter = record.charter(ledger.created)
            state = record.blobs.load_checkpoint(ledger.checkpoint, ledger.model_hash).state
    except MalformedError as error:
        raise RunError(f"The record cannot be read: {error}. `veilsum audit` says more.") from error
    write_model(output, charter, ledger.created.model_hash, state, record.domain.address)
    return state.hash.hex()


def write_model(output: Path, charter: Charter, origin_hash: bytes, state: State, federation: str) -> None:
    if state.hash == origin_hash or state.facts.get("steps") == 0:
        raise RunError("The federation has finished no round, so it has no model yet. `veilsum audit` says more.")
    staged = output.with_name(f".{output.name}.{os.getpid()}.partial")
    try:
        staged.write_bytes(_safetensors(charter, state, {"federation": federation, "model_hash": state.hash.hex()}))
        staged.replace(output)
    finally:
        staged.unlink(missing_ok=True)


def _safetensors(charter: Charter, state: State, metadata: dict[str, str]) -> bytes:
    # Imported late: only a model needs torch, for dtypes such as bfloat16.
    if charter.job != "train":
        from safetensors import numpy

        return numpy.save(dict(state.arrays), metadata)
    from safetensors import torch

    from veilsum.trainers.tensors import state_dict_of

    return torch.save(state_dict_of(state), metadata | {"format": "pt"})
