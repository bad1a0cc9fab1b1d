"""Finding the round whose model a file holds."""

import hashlib
from pathlib import Path

import safetensors

from veilsum.charter.settings import Charter
from veilsum.commands.export import as_safetensors
from veilsum.errors import InputError
from veilsum_aggregator.model.state import MAX_CHECKPOINT_BYTES, State


class ModelFile:
    """Only its tensors count: their names, types, shapes and bytes. What it says of itself does not."""

    def __init__(self, path: Path, rounds: range) -> None:
        self.chain_round: int | None = None  # the first that gave it
        self.rounds = rounds
        try:
            if path.stat().st_size > MAX_CHECKPOINT_BYTES:
                raise InputError(f"{path} is larger than any model can be. Check --model.")
            data = path.read_bytes()
            self.sha256, self._tensors = hashlib.sha256(data).hexdigest(), _tensors(data)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check --model.") from error
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is not a safetensors file: {error}. `veilsum export` writes one.") from error

    def compare(self, charter: Charter, chain_round: int, state: State) -> None:
        wanted = self.chain_round is None and chain_round in self.rounds
        if wanted and _tensors(as_safetensors(charter, state, {"for": "comparison"})) == self._tensors:
            self.chain_round = chain_round


def _tensors(data: bytes) -> dict[str, object]:
    return dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
