"""Some rows of a data set, in batches."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import Dataset, Subset, TensorDataset, default_collate

from veilsum.errors import InputError

TARGET_KEYS = ("target", "labels", "label")


@dataclass(frozen=True)
class Rows:
    source: Dataset[Any]
    indices: torch.Tensor

    def __len__(self) -> int:
        return len(self.indices)

    def take(self, places: Any) -> "Rows":
        return Rows(self.source, self.indices[places])

    def batch(self) -> Any:
        """All of them, stacked in the form that one row has."""
        if type(self.source) is TensorDataset:  # many times faster than row by row
            return [tensor.index_select(0, self.indices) for tensor in self.source.tensors]
        return default_collate([self.source[index] for index in self.indices.tolist()])

    def targets(self) -> torch.Tensor:
        if type(self.source) is TensorDataset:
            return self.source.tensors[1][self.indices]
        return torch.stack([torch.as_tensor(pair_of(self.source[index])[1]) for index in self.indices.tolist()])


@dataclass(frozen=True)
class Loader:
    """What `train` and `evaluate` are given. With a generator, each pass has a new order."""

    rows: Rows
    batch_size: int
    place: Callable[[torch.Tensor], torch.Tensor]  # puts a tensor where the model is
    generator: torch.Generator | None = None

    @property
    def dataset(self) -> Subset[Any]:
        return Subset(self.rows.source, self.rows.indices.tolist())

    def __len__(self) -> int:
        return len(self.sizes())

    def sizes(self) -> list[int]:
        return list(map(len, self._batches(torch.arange(len(self.rows)))))

    def __iter__(self) -> Iterator[Any]:
        count = len(self.rows)
        order = torch.randperm(count, generator=self.generator) if self.generator else torch.arange(count)
        return (map_tensors(self.place, self.rows.take(places).batch()) for places in self._batches(order))

    def _batches(self, order: torch.Tensor) -> list[torch.Tensor]:
        batches = list(order.split(self.batch_size))  # type: ignore[no-untyped-call]
        if len(batches) > 1 and len(batches[-1]) == 1 < self.batch_size:  # BatchNorm refuses a batch of one
            batches[-2:] = [torch.cat(batches[-2:])]
        return batches


def pair_of(row: Any) -> tuple[Any, Any]:
    """The input and target of a row or a batch.

    A dictionary with no key for the target is both: the model and the loss each take what they need from it.
    """
    if isinstance(row, Mapping):
        key = next((key for key in TARGET_KEYS if key in row), None)
        return ({name: value for name, value in row.items() if name != key}, row[key]) if key else (row, row)
    if not isinstance(row, tuple | list) or len(row) != 2:
        raise InputError("The rows that data() gave are not pairs. Make each row (input, target), or a dictionary.")
    return row[0], row[1]


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], batch: Any) -> Any:
    if isinstance(batch, torch.Tensor):
        return change(batch)
    if isinstance(batch, Mapping):
        return {name: map_tensors(change, value) for name, value in batch.items()}
    if isinstance(batch, tuple | list):
        parts = [map_tensors(change, value) for value in batch]
        return batch._make(parts) if hasattr(batch, "_make") else type(batch)(parts)
    return batch
