"""The trainer of `job = "kmeans"`."""

import numpy as np

from veilsum.tables.clusters import Clusters, nearness
from veilsum.trainers.summing.trainer import SummingTrainer
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.clusters import ClustersJob
from veilsum_aggregator.jobs.summing import FARTHEST
from veilsum_aggregator.model.state import State


class ClustersTrainer(SummingTrainer):
    _job: ClustersJob

    def _sums(self, state: State) -> dict[str, Floats]:
        model, (starts, clusters, width) = Clusters(state.arrays), (centres := self._job.moving(state)).shape
        sums, limit = np.zeros((starts, clusters, 1 + width)), FARTHEST if self._job.noise else np.inf
        for points in model.points(self.examples.cells):
            counted = np.column_stack([np.ones(len(points)), points.clip(-limit, limit)])
            for own, total in zip(centres, sums, strict=True):
                total += (nearness(points, own).argmax(1) == np.arange(clusters)[:, None]) @ counted
        return {"sums": sums}
