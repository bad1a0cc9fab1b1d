"""The trainer of `job = "kmeans"`."""

import numba
import numpy as np

from veilsum.tables.clusters import Clusters, nearness
from veilsum.trainers.summing.trainer import SummingTrainer
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.clusters import ClustersJob
from veilsum_aggregator.jobs.summing import FARTHEST
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.state import State


class ClustersTrainer(SummingTrainer):
    _job: ClustersJob

    def _sums(self, state: State) -> dict[str, Floats]:
        model, (starts, clusters, width) = Clusters(state.arrays), (centres := self._job.moving(state)).shape
        sums, limit = np.zeros((starts, clusters, 1 + width)), FARTHEST if self._job.noise else np.inf
        for points in model.points(self.examples.cells):
            nearest = nearness(points, centres.reshape(-1, width)).reshape(-1, starts, clusters).argmax(2)
            _add_points(sums, nearest, points.clip(-limit, limit))
        return {"sums": sums}


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _add_points(sums: Floats, nearest: Integers, points: Floats) -> None:
    for row, point in enumerate(points):
        for start, cluster in enumerate(nearest[row]):
            total = sums[start, cluster]
            total[0] += 1
            for place in range(len(point)):
                total[place + 1] += point[place]
