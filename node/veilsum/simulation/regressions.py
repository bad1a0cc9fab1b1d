"""A regression together with its table, split among the peers."""

from pathlib import Path

import numpy as np
import torch

from veilsum.errors import InputError
from veilsum.simulation import datasets
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.sources import hold_out, is_named, name_of, require_three
from veilsum.tables.features import Cells, category_names
from veilsum.tables.regression import Regression
from veilsum.tables.schema import Schema
from veilsum.trainers.fitting import quality_of
from veilsum.trainers.regression import RegressionTrainer, first_regression
from veilsum.trainers.table import Examples, founding_table
from veilsum_aggregator.model.state import State


class RegressionWorkload:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, rng = recipe, np.random.default_rng(recipe.seed)
        examples, names = _examples(recipe)
        self.train, self.test = map(examples.take, hold_out(len(examples), rng))
        require_three(len(self.train))
        labels = self.train.targets.astype(int) if examples.schema.classes else self.train.targets
        hands = recipe.deal(len(self.train), lambda: labels, rng)
        self.trainers = [RegressionTrainer(recipe.charter, self.train.take(hand), names) for hand in hands]

    def first_state(self) -> State:
        return first_regression(self.recipe.charter, self.test.schema)

    def metrics(self, state: State) -> dict[str, float]:
        if not Regression.is_in(state.arrays):
            return {}
        outputs, targets = (
            torch.tensor(Regression(state.arrays).outputs(self.test.cells)),
            torch.tensor(self.test.targets),
        )
        return quality_of(outputs, targets.long() if self.test.schema.classes else targets)

    def clipped(self, state: State) -> int:
        return 0


def _examples(recipe: Recipe) -> tuple[Examples, list[dict[bytes, str]]]:
    if recipe.charter.target and recipe.data and not is_named(recipe):
        table, schema = founding_table(recipe.charter, Path(recipe.data))
        return Examples.of(table, schema), category_names(table, schema)
    if recipe.charter.target or not is_named(recipe) or name_of(recipe) not in datasets.TABLES:
        raise InputError(
            f"job={recipe.charter.job} takes your own table with --set target=COLUMN, or with no target one of "
            f"{', '.join(datasets.TABLES)}. Change --data or target."
        )
    built_in = datasets.load_table(name_of(recipe))
    classes = () if built_in.targets.dtype.kind == "f" else tuple(map(str, range(built_in.targets.max() + 1)))
    cells = Cells(built_in.features, np.empty((len(built_in.features), 0), np.uint8))
    return Examples(Schema(built_in.columns, (), "target", classes), cells, built_in.targets.astype(np.float64)), []
