"""Using a table's exported model. Only a network needs torch."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from safetensors import SafetensorError, safe_open
from scipy.special import softmax

from veilsum.errors import InputError
from veilsum.tables.features import Cells, cells_of, require_room
from veilsum.tables.model import TableModel
from veilsum.tables.models import model_in
from veilsum.tables.reading import Table, read_table
from veilsum.tables.regression import Regression
from veilsum.tables.schema import SCHEMA, Schema, schema_in
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.model.state import Arrays
from veilsum_aggregator.model.wire import MalformedError

_BATCH_ROWS = 4096
_log = logging.getLogger(__name__)


def predict(model: Path, data: Path, keep: Sequence[str] = ()) -> pl.DataFrame:
    """The file needs no target column."""
    schema, result = schema_in(arrays := arrays_in(model)), model_in(arrays)
    table = read_table(data, [*schema.numbers, *schema.categories])
    if result is None:
        require_room(table, schema)
    cells = cells_of(table, schema)
    with blaming_model(model):
        outputs = _by_network(arrays, schema, cells) if result is None else _by_sums(result, cells)
    return beside(table, keep, frame_of(schema, outputs, are_odds=not result or result.kind != "svm"))


def frame_of(schema: Schema, outputs: Floats, *, are_odds: bool = True) -> pl.DataFrame:
    if not schema.classes:
        return pl.DataFrame({"prediction": outputs[:, 0] if schema.target else outputs.argmax(1)})
    label, scores = ("p", softmax(outputs, axis=1)) if are_odds else ("score", outputs)
    columns = {f"{label}({name})": own for name, own in zip(schema.classes, scores.T, strict=True)}
    return pl.DataFrame({"prediction": pl.Series(schema.classes).gather(outputs.argmax(1)), **columns})


def beside(table: Table, keep: Sequence[str], predicted: pl.DataFrame) -> pl.DataFrame:
    kept = {table.names[table.place(name)]: table.as_written(name) for name in keep}
    for name in kept.keys() & predicted.columns:
        raise InputError(f"The result has its own column {name!r}. Rename the table's, or leave it out of --keep.")
    return pl.DataFrame(kept | predicted.to_dict())


@contextmanager
def result_in(model: Path) -> Iterator[TableModel]:
    with blaming_model(model):
        if (result := model_in(arrays_in(model))) is None:
            raise InputError(f"{model} is no result of a job that sums over a table's rows, such as job=logistic.")
        yield result


@contextmanager
def blaming_model(model: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError, TypeError, RuntimeError, MalformedError) as error:
        raise InputError(f"The tensors of {model} do not fit together ({str(error)[:80]}). Export it again.") from error


def arrays_in(model: Path) -> Arrays:
    """None of them, unless it is a table's."""
    try:
        with safe_open(model, "numpy") as file:
            return {name: file.get_tensor(name) for name in names} if SCHEMA in (names := file.keys()) else {}
    except (OSError, SafetensorError, TypeError) as error:
        raise InputError(
            f"Cannot read the model {model}: {error}. Give a .safetensors file that Veilsum exported."
        ) from error


def _by_sums(result: TableModel, cells: Cells) -> Floats:
    outputs, instead = result.outputs(cells), "the reference" if isinstance(result, Regression) else "missing"
    for name, rows in result.unknown(cells).items():
        if rows:
            _log.warning("In %d rows, %r has a category that the model lacks. It counts as %s.", rows, name, instead)
    return outputs


def _by_network(arrays: Arrays, schema: Schema, cells: Cells) -> Floats:
    import torch

    from veilsum.trainers.table import table_task

    with torch.device("meta"):  # so that building it draws nothing from the caller's generator
        network = table_task(f"mlp:{len(arrays['0.bias'])}" if "2.bias" in arrays else "linear", schema).model()
    network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()}, assign=True)
    features = torch.from_numpy(cells.features(arrays[MEANS], arrays[SPREADS]))
    with torch.no_grad():
        outputs = torch.cat([network(batch) for batch in torch.split(features, _BATCH_ROWS)]).double().numpy()
    return np.asarray(outputs if schema.classes else outputs * arrays[SPREADS][-1] + arrays[MEANS][-1])
