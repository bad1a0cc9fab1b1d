"""A job that sums over a table's rows, together with that table, split among the peers."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import torch

from veilsum.charter.declarations import holdout_date
from veilsum.errors import InputError
from veilsum.simulation import datasets
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.sources import hold_out, is_named, name_of, require_three
from veilsum.tables.clusters import Clusters
from veilsum.tables.model import TableModel
from veilsum.tables.models import model_in
from veilsum.tables.reading import Table
from veilsum.tables.tree_loops import Bins
from veilsum.tables.trees import Trees
from veilsum.trainers.fitting import quality_of
from veilsum.trainers.summing.founding import Holding, first_state, schema_of, table_at
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.state import State

_TARGET = "target"  # its name in a data set that has a name


class SummingWorkload:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, rng = recipe, np.random.default_rng(recipe.seed)
        holding, labels = _holding(recipe)
        places, test = np.arange(len(holding.examples)), np.flatnonzero(holding.is_later)
        if holding.examples.schema.target and not recipe.charter.holdout:
            places, test = hold_out(len(places), rng)
        if (holdout := holdout_date(recipe.charter.holdout)) and len(test) in (0, len(places)):
            raise InputError(f"{'Every' if len(test) else 'No'} row is dated {holdout[1]} or later. Change holdout.")
        require_three(len(places))
        self.test = holding.examples.take(test)
        self.trainers = [
            holding.trainer(places[hand]) for hand in recipe.deal(len(places), lambda: labels[places], rng)
        ]
        self._walked: tuple[Bins, int, Floats] | None = None  # the test rows, and the total of so many trees

    def first_state(self) -> State:
        return first_state(self.recipe.charter, self.test.schema, self.recipe.start)

    def metrics(self, state: State) -> dict[str, float]:
        if not state.facts["steps"] or (model := model_in(state.arrays)) is None:
            return {}
        if isinstance(model, Clusters):
            cells = [trainer.examples.cells for trainer in self.trainers if len(trainer.examples)]
            return {"inertia": -sum(float(model.outputs(own).max(1).sum()) for own in cells)}
        if not len(self.test) or (isinstance(model, Trees) and not model.count):
            return {}
        outputs, targets = torch.tensor(self._outputs(model)), torch.tensor(self.test.targets)
        return quality_of(outputs, targets.long() if self.test.schema.classes else targets)

    def clipped(self, state: State) -> int:
        return 0

    def _outputs(self, model: TableModel) -> Floats:
        if not isinstance(model, Trees):
            return model.outputs(self.test.cells)
        if self._walked is None or self._walked[1] >= model.count:
            self._walked = model.binned(self.test.cells), 0, np.zeros(1)
        bins, count, totals = self._walked
        self._walked = bins, model.count, totals + model.added(bins, count)
        return model.finished(self._walked[2])


def _holding(recipe: Recipe) -> tuple[Holding, np.ndarray]:
    """With what a split goes by: the target, or else the first column."""
    charter = recipe.charter
    if recipe.data and not is_named(recipe):
        table = table_at(charter, Path(recipe.data))
        holding = Holding.of(charter, table, schema := schema_of(charter, table))
        cells, targets = holding.examples.cells, holding.examples.targets
        if not schema.target:
            return holding, np.nan_to_num(cells.numbers[:, 0]) if schema.numbers else cells.categories[:, 0]
        return holding, targets.astype(int) if schema.classes else targets
    if name_of(recipe) not in datasets.TABLES:
        raise InputError(
            f"job={charter.job} takes your own table, or one of {', '.join(datasets.TABLES)}. Change --data."
        )
    built_in = datasets.load_table(name_of(recipe))
    columns = [*map(pl.Series, built_in.features.T), pl.Series(built_in.targets)]
    table = Table(Path(name_of(recipe)), [*built_in.columns, _TARGET], columns)
    if charter.job not in ("kmeans", "stats"):
        charter = msgspec.structs.replace(charter, target=charter.target or _TARGET)
    schema = schema_of(charter, table, () if charter.columns else built_in.columns, [_TARGET] * (not charter.columns))
    return replace(Holding.of(charter, table, schema), charter=recipe.charter), built_in.targets
