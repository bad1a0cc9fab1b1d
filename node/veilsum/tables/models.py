"""Which kind of result a state or an exported file holds."""

from veilsum.tables.clusters import Clusters
from veilsum.tables.model import Statistics, TableModel
from veilsum.tables.regression import Regression
from veilsum.tables.sketches import Sketches
from veilsum.tables.trees import Trees
from veilsum_aggregator.jobs.regression import COEFFICIENTS
from veilsum_aggregator.jobs.summing import kind_of
from veilsum_aggregator.model.state import Arrays

_KINDS = {"boosting": Trees, "forest": Trees, "kmeans": Clusters, "stats": Statistics, "frequency": Sketches}


def model_in(arrays: Arrays) -> TableModel | None:
    """None for a network, and for a regression that has taken no step."""
    if kind := _KINDS.get(kind_of(arrays)):
        return kind(arrays)
    return Regression(arrays) if COEFFICIENTS in arrays else None
