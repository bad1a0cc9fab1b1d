"""Each round's figures, for TensorBoard."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from veilsum.errors import InputError


def require_tensorboard(folder: Path) -> None:
    if find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs that package. Run `pip install 'veilsum[tensorboard]'`.")
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {folder}. Give --tensorboard a folder that you may change.")


class Scalars:
    def __init__(self, folder: Path) -> None:
        require_tensorboard(folder)
        from tensorboard.summary import Writer

        self._writer = Writer(str(folder.absolute()))  # which it cannot take for a URL

    def add(
        self, round_: int, metrics: Mapping[str, float | None], *updates: int, gas: int | None, blob_bytes: int
    ) -> None:
        """`updates` are how many were accepted, rejected and absent."""
        counts = zip(("accepted", "rejected", "absent"), updates, strict=True)
        values = {f"metrics/{name}": value for name, value in metrics.items()}
        values |= {f"updates/{fate}": count for fate, count in counts} | {"cost/gas": gas, "cost/bytes": blob_bytes}
        for tag, value in values.items():
            if value is not None:
                self._writer.add_scalar(tag, float(value), step=round_)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
