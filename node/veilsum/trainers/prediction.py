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
from veilsum.tables.features import Cells, cells_of
from veilsum.tables.reading import read_table
from veilsum.tables.regression import Floats, Regression
from veilsum.tables.schema import SCHEMA, Schema, schema_in
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.model.state import Arrays
from veilsum_aggregator.model.wire import MalformedError

_BATCH_ROWS = 4096
_log = logging.getLogger(__name__)


def predict(model: Path, data: Path, keep: Sequence[str] = ()) -> pl.DataFrame:
    """The file needs no target column."""
    schema = schema_in(arrays := _arrays_in(model))
    table = read_table(data, [*schema.numbers, *schema.categories])
    kept, cells = {table.names[table.place(name)]: table.as_written(name) for name in keep}, cells_of(table, schema)
    with _blaming(model):
        outputs = _by_regression(arrays, cells) if Regression.is_in(arrays) else _by_network(arrays, schema, cells)
    columns = {"prediction": pl.Series(outputs[:, 0])}
    if schema.classes:
        chances = softmax(outputs, axis=1)
        columns = {"prediction": pl.Series(schema.classes).gather(chances.argmax(1))}
        columns |= {f"p({name})": pl.Series(own) for name, own in zip(schema.classes, chances.T, strict=True)}
    for name in kept.keys() & columns.keys():
        raise InputError(f"The result has its own column {name!r}. Rename the table's, or leave it out of --keep.")
    return pl.DataFrame(kept | columns)


@contextmanager
def regression_in(model: Path) -> Iterator[Regression]:
    if not Regression.is_in(arrays := _arrays_in(model)):
        raise InputError(f"{model} is not a regression. Give a model of job=linear or job=logistic.")
    with _blaming(model):
        yield Regression(arrays)


@contextmanager
def _blaming(model: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError, RuntimeError, MalformedError) as error:
        raise InputError(f"The tensors of {model} do not fit together ({str(error)[:80]}). Export it again.") from error


def _arrays_in(model: Path) -> Arrays:
    """None of them, unless it is a table's."""
    try:
        with safe_open(model, "numpy") as file:
            return {name: file.get_tensor(name) for name in names} if SCHEMA in (names := file.keys()) else {}
    except (OSError, SafetensorError, TypeError) as error:
        raise InputError(f"Cannot read the model {model}: {error}. Give a file that Veilsum exported.") from error


def _by_regression(arrays: Arrays, cells: Cells) -> Floats:
    for name, rows in (regression := Regression(arrays)).unknown(cells).items():
        if rows:
            _log.warning("In %d rows, %r has a category that the model lacks. It counts as the commonest.", rows, name)
    return regression.outputs(cells)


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
