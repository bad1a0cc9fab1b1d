"""Some rows of a data set, in batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import Dataset, Subset, TensorDataset, default_collate


@dataclass(frozen=True)
class Rows:
    source: Dataset[Any]
    indices: torch.Tensor

    def __len__(self) -> int:
        return len(self.indices)

    def take(self, places: Any) -> "Rows":
        return Rows(self.source, self.indices[places])

    def batch(self) -> Any:
        """All of them, as (inputs, targets)."""
        if type(self.source) is TensorDataset:  # many times faster than row by row
            return [tensor.index_select(0, self.indices) for tensor in self.source.tensors]
        return default_collate([self.source[index] for index in self.indices.tolist()])

    def targets(self) -> torch.Tensor:
        if type(self.source) is TensorDataset:
            return self.source.tensors[1][self.indices]
        return torch.stack([torch.as_tensor(self.source[index][1]) for index in self.indices.tolist()])


@dataclass(frozen=True)
class Loader:
    """What `train` and `evaluate` are given. With a generator, each pass has a new order."""

    rows: Rows
    batch_size: int
    generator: torch.Generator | None = None

    @property
    def dataset(self) -> Subset[Any]:
        return Subset(self.rows.source, self.rows.indices.tolist())

    def __len__(self) -> int:
        return len(self._batches(torch.arange(len(self.rows))))

    def __iter__(self) -> Iterator[Any]:
        count = len(self.rows)
        order = torch.randperm(count, generator=self.generator) if self.generator else torch.arange(count)
        return (self.rows.take(places).batch() for places in self._batches(order))

    def _batches(self, order: torch.Tensor) -> list[torch.Tensor]:
        batches = list(order.split(self.batch_size))  # type: ignore[no-untyped-call]
        if len(batches) > 1 and len(batches[-1]) == 1 < self.batch_size:  # BatchNorm refuses a batch of one
            batches[-2:] = [torch.cat(batches[-2:])]
        return batches
