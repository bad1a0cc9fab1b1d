"""Using a table's exported model."""

from pathlib import Path

import polars as pl
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from veilsum.errors import InputError
from veilsum.tables.features import cells_of
from veilsum.tables.reading import read_table
from veilsum.trainers.table import schema_in, table_task
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS

_BATCH_ROWS = 4096


@torch.no_grad()
def predict(model: str | Path, data: str | Path) -> pl.DataFrame:
    """Apply an exported model to a CSV or Parquet file, which needs no target column.

    The result has a row for each of the file's: `prediction`, and for each class its probability, as `p(CLASS)`.
    """
    try:
        tensors = load_file(model)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read the model {model}: {error}. Give a file that Veilsum exported.") from error
    arrays = {name: value.numpy() for name, value in tensors.items() if value.dtype in (torch.uint8, torch.float64)}
    schema, means, spreads = schema_in(arrays), arrays[MEANS], arrays[SPREADS]
    with torch.device("meta"):  # so that building it draws nothing from the caller's generator
        network = table_task(f"mlp:{len(tensors['0.bias'])}" if "2.bias" in tensors else "linear", schema).model()
    network.load_state_dict(tensors, assign=True)
    cells = cells_of(read_table(Path(data), [*schema.numbers, *schema.categories]), schema)
    features = torch.from_numpy(cells.features(means, spreads))
    output = torch.cat([network(batch) for batch in torch.split(features, _BATCH_ROWS)]).double()
    if not schema.classes:
        return pl.DataFrame({"prediction": output[:, 0].numpy() * spreads[-1] + means[-1]})
    chances = output.softmax(1).numpy()
    predicted = pl.Series(schema.classes).gather(chances.argmax(1))
    return pl.DataFrame({"prediction": predicted} | {f"p({c})": chances[:, i] for i, c in enumerate(schema.classes)})
