"""The state or exported file of k-means: its points for some rows, and their nearest centres."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from veilsum.tables.features import Cells, places_among, standardised
from veilsum.tables.model import TableModel
from veilsum.tables.summary import Summary
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.clusters import CENTRES, SETTLED, SIZES
from veilsum_aggregator.jobs.figures import MISSING
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.summing import EPSILON

_BATCH_ROWS = 1024
_FARTHEST = 1e100  # its square is still finite


@dataclass(frozen=True)
class Clusters(TableModel):
    def points(self, cells: Cells) -> Iterator[Floats]:
        """Some rows at a time. A missing number is at the mean, and a category that the model lacks has no mark."""
        numbers = list(self.terms.numbers)
        for first in range(0, len(cells.numbers), _BATCH_ROWS):
            some = cells.take(slice(first, first + _BATCH_ROWS))
            scaled = standardised(some.numbers[:, numbers], self.arrays[MEANS][numbers], self.arrays[SPREADS][numbers])
            texts = zip(some.categories.T, self.terms.levels, strict=True)
            marks = [places_among(codes, own)[:, None] == np.arange(len(own)) for codes, own in texts]
            yield np.column_stack([scaled.clip(-_FARTHEST, _FARTHEST), *marks])

    def outputs(self, cells: Cells) -> Floats:
        """Minus the squared distances."""
        centres = self.arrays[CENTRES]
        return np.concatenate([nearness(own, centres) - np.square(own).sum(1)[:, None] for own in self.points(cells)])

    def estimator(self) -> Any:
        from veilsum.tables.estimators import clustering_of  # imports scikit-learn

        return clustering_of(self.schema, self.terms, self.arrays)

    def summary(self) -> Summary:
        numbers, centres = list(self.terms.numbers), self.arrays[CENTRES].copy()
        centres[:, : len(numbers)] = (
            centres[:, : len(numbers)] * self.arrays[SPREADS][numbers] + self.arrays[MEANS][numbers]
        )
        texts = zip(self.schema.categories, self.terms.levels, strict=True)
        names = [self.schema.numbers[place] for place in numbers]
        names += [f"{column} = {name or MISSING}" for column, levels in texts for _, name in levels]
        labels, sizes = [f"cluster {number}" for number in range(len(centres))], self.arrays[SIZES].astype(int).tolist()
        tables = {
            "clusters": [{"cluster": number, "count": size or None} for number, size in enumerate(sizes)],
            "centres": [
                {"column": name, **dict(zip(labels, own, strict=True))}
                for name, own in zip(names, centres.T.tolist(), strict=True)
            ],
        }
        is_moving = not self.arrays[SETTLED] and EPSILON not in self.arrays
        remarks = ["The centres were still moving. Allow more rounds, or lower clusters."] * is_moving
        remarks += ["A cluster with no count had too few rows, and its centre means little."] * (not all(sizes))
        return self.summarised(tables, remarks + self.losses)


def nearness(points: Floats, centres: Floats) -> Floats:
    """Rows by centres. It is greatest for the nearest."""
    return np.asarray(points @ (2 * centres.T) - np.square(centres).sum(1))
