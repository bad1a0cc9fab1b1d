"""`veilsum export`."""

from pathlib import Path
from typing import Unpack

from veilsum.chain.history import BrokenHistoryError
from veilsum.charter.settings import TREES, Charter
from veilsum.charter.table_jobs import summing_job_of
from veilsum.commands.outputs import replacing, require_writable
from veilsum.commands.sources import Access, open_record
from veilsum.errors import InputError, RunError
from veilsum_aggregator.jobs.survey import is_surveyed
from veilsum_aggregator.jobs.trees import VALUES
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError


def export(source: str | Path, output: str | Path, **access: Unpack[Access]) -> str:
    """Write the federation's latest model as safetensors, and return its hash. `source` is as for `audit`.

    Trees are written in XGBoost's format instead if the output's name ends in .json.
    """
    require_writable(output := Path(output), "-o")
    try:
        with open_record(source, **access) as record:
            blobs, ledger = record.readable_blobs(), record.ledger()
            charter = record.charter(ledger.created)
            if charter.job == "query":
                raise InputError("A federation for queries has no model. `veilsum audit` lists its queries.")
            if charter.align:
                raise InputError(
                    "No one file holds a vertical model: each party has its part, in its home or a run's parts/. "
                    "To use them, found a federation with --set predict=ADDRESS."
                )
            state = blobs.load_checkpoint(ledger.checkpoint, ledger.model_hash).state
    except (MalformedError, BrokenHistoryError) as error:
        raise RunError(f"The record cannot be read: {str(error).rstrip('.')}. `veilsum audit` says more.") from error
    write_model(output, charter, ledger.created.model_hash, state, record.domain.address)
    return state.hash.hex()


def write_model(output: Path, charter: Charter, origin_hash: bytes, state: State, federation: str) -> None:
    is_unfitted = charter.sums_rows and is_surveyed(state) and not state.facts["steps"]
    if is_unfitted and (why := summing_job_of(charter).obstacle(state)):
        raise RunError(f"job={charter.job} has no result, since {why}.")
    if state.hash == origin_hash or state.facts.get("steps") == 0:
        raise RunError("The federation has finished no round, so it has no model yet. `veilsum audit` says more.")
    if charter.job in TREES and not len(state.arrays[VALUES]):
        raise RunError("The federation has finished no tree, so it has no model yet. `veilsum audit` says more.")
    if charter.job in TREES and output.suffix.lower() == ".json":
        from veilsum.tables.trees import Trees  # imports polars
        from veilsum.tables.xgboost import as_xgboost

        data = as_xgboost(Trees(state.arrays))
    else:
        data = as_safetensors(charter, state, {"federation": federation, "model_hash": state.hash.hex()})
    with replacing(output) as staged:
        staged.write_bytes(data)


def as_safetensors(charter: Charter, state: State, metadata: dict[str, str]) -> bytes:
    # Imported late: only a model needs torch, for dtypes such as bfloat16.
    if charter.job != "train":
        from safetensors import numpy

        return numpy.save({n: array.copy() for n, array in state.arrays.items() if not n.startswith(".")}, metadata)
    from safetensors import torch

    from veilsum.trainers.tensors import state_dict_of

    return torch.save(state_dict_of(state), metadata | {"format": "pt"})
