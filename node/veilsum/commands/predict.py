"""Using an exported model of a table."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars


def predict(model: str | Path, table: str | Path) -> "polars.DataFrame":
    """A row for each of the table's: its `prediction` and, for classes, a probability for each."""
    from veilsum.trainers import prediction  # imports torch

    return prediction.predict(Path(model), Path(table))
