"""Made-up rows, each known by its number. A canary is one of them, and an audit has to guess which."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch.utils.data import TensorDataset

from veilsum.trainers.loading import rows_of
from veilsum.trainers.rows import Rows

BATCH = 2048
_SURVEYED_ROWS = 256


@dataclass(frozen=True)
class Decoys:
    """Noise as wide as the real inputs, under real targets."""

    inputs: torch.Tensor
    targets: torch.Tensor

    @classmethod
    def like(cls, rows: Rows) -> "Decoys":
        return cls(*rows.take(slice(_SURVEYED_ROWS)).batch())

    def batches(self, count: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        return map(self._batch, range(count // BATCH))

    def row(self, number: int) -> Rows:
        return rows_of(TensorDataset(*(part[number % BATCH][None].clone() for part in self._batch(number // BATCH))))

    def _batch(self, number: int) -> tuple[torch.Tensor, torch.Tensor]:
        generator = torch.Generator().manual_seed(number)
        inputs = torch.randn(BATCH, *self.inputs.shape[1:], generator=generator) * self.inputs.float().std()
        return inputs.to(self.inputs.dtype), self.targets[
            torch.randint(len(self.targets), (BATCH,), generator=generator)
        ]
