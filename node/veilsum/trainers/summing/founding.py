"""From a table to such a job's first state, and to a peer's trainer."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from veilsum.charter.declarations import holdout_date, levels_in, scalings_in, weights_in
from veilsum.charter.settings import REGRESSIONS, TREES, Charter
from veilsum.charter.table_jobs import summing_job_of
from veilsum.errors import InputError
from veilsum.tables.features import category_names, cells_of, code_of, targets_of
from veilsum.tables.layout import fold
from veilsum.tables.reading import Table, read_table
from veilsum.tables.schema import SCHEMA, Schema, infer_schema
from veilsum.tables.spelling import label_of
from veilsum.tables.trees import narrowed
from veilsum.trainers.privacy.refusals import require_classes
from veilsum.trainers.summing.clusters import ClustersTrainer
from veilsum.trainers.summing.regression import RegressionTrainer
from veilsum.trainers.summing.sketches import SketchesTrainer, hashes_of
from veilsum.trainers.summing.statistics import ExactStatisticsTrainer, NoisyStatisticsTrainer
from veilsum.trainers.summing.trainer import SummingTrainer
from veilsum.trainers.summing.trees import TreesTrainer
from veilsum.trainers.table import Examples, with_ranges
from veilsum_aggregator.encoding.census import MOST_CATEGORIES
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs import survey
from veilsum_aggregator.jobs.clusters import GIVEN
from veilsum_aggregator.jobs.figures import NAMES, Names
from veilsum_aggregator.jobs.frequency import HASHES
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS, as_scaled
from veilsum_aggregator.jobs.summing import EPSILON, FARTHEST, KIND
from veilsum_aggregator.jobs.trees import TreesJob
from veilsum_aggregator.model.state import Arrays, State

_TRAINERS: dict[str, type[SummingTrainer]] = {
    **dict.fromkeys(TREES, TreesTrainer),
    "kmeans": ClustersTrainer,
    "stats": ExactStatisticsTrainer,
    "frequency": SketchesTrainer,
}


@dataclass(frozen=True)
class Holding:
    """A table's rows as such a job takes them."""

    charter: Charter
    examples: Examples
    is_later: np.ndarray  # for each of them, whether a holdout by date takes it
    names: Sequence[dict[bytes, str]]

    @classmethod
    def of(cls, charter: Charter, table: Table, schema: Schema) -> "Holding":
        examples, is_later = Examples.of(table, schema), np.zeros(len(table), bool)
        is_labelled = ~np.isnan(targets_of(table, schema))
        if holdout := holdout_date(charter.holdout):
            days = table.dates(holdout[0])
            if undated := int((np.isnat(days) & is_labelled).sum()):
                raise InputError(
                    f"{undated:,} rows of {table.path} have no date in {holdout[0]!r}, which the holdout goes by. "
                    "Give each a date, or remove them."
                )
            is_later = days >= np.datetime64(holdout[1])
        return cls(charter, examples, is_later[is_labelled], category_names(table, schema))

    def trainer(self, places: np.ndarray) -> SummingTrainer:
        training, held = (self.examples.take(places[self.is_later[places] == later]) for later in (False, True))
        kind = _TRAINERS.get(self.charter.job, RegressionTrainer)
        kind = NoisyStatisticsTrainer if kind is ExactStatisticsTrainer and self.charter.dp_epsilon else kind
        return kind(self.charter, training, self.names, held)


def table_at(charter: Charter, path: Path) -> Table:
    named = (charter.target, charter.column, *charter.ignore, *charter.columns, *charter.numbers, *charter.categories)
    return read_table(path, [*filter(None, named), *charter.group_by])


def schema_of(charter: Charter, table: Table, numbers: Sequence[str] = (), ignore: Sequence[str] = ()) -> Schema:
    """A key that is about a column also settles its kind. `numbers` and `ignore` are for those that no key names."""
    if charter.job == "frequency":
        return Schema((), (table.names[table.place(charter.column)],), "", ())
    if not charter.target and charter.job not in ("kmeans", "stats"):
        raise InputError(f"job={charter.job} needs a column to predict. Add --set target=COLUMN.")
    kinds = {"ignore": [*charter.ignore], "numbers": [*charter.numbers], "categories": [*charter.categories]}
    implied = [
        ("categories", [*charter.group_by, *(column for column, _ in levels_in(charter))]),
        ("numbers", [name for name, *_ in scalings_in(charter.ranges)]),
        ("ignore", [*(holdout_date(charter.holdout) or ())[:1], *ignore]),
        ("numbers", numbers),
    ]
    for kind, names in implied:
        for name in map(str, names):
            if fold(name) not in {fold(own) for named in ([charter.target], *kinds.values()) for own in named}:
                kinds[kind].append(name)
    schema = infer_schema(table, charter.target, classes=charter.classes, columns=charter.columns, **kinds)
    if charter.dp_epsilon and charter.target:
        require_classes(charter, schema)
    return schema


def first_state(charter: Charter, schema: Schema, start: Path | None = None) -> State:
    """It shows nothing of the founder's rows but the schema."""
    _require_fitting(charter, schema)
    classes = len(schema.classes) if schema.target else 1
    described = {SCHEMA: survey.as_text(schema), KIND: survey.as_text(charter.job), **_given(charter, schema, start)}
    shape = survey.Shape(len(schema.numbers), len(schema.categories), classes, charter.job not in REGRESSIONS)
    origin, job = survey.first_state(shape, described, os.urandom(32)), summing_job_of(charter)
    if isinstance(job, TreesJob) and (why := job.excess(shape)):
        raise InputError(f"With this table, {why}.")
    if not charter.dp_epsilon:
        return as_scaled(origin) if charter.job in (*TREES, "stats") and not schema.has_quantity else origin
    levels = _declared_levels(charter, schema)
    terms = survey.Terms(0, (0,) * classes, tuple(range(shape.numbers)), (), levels, (0,) * shape.texts)
    declared = {survey.TERMS: survey.as_text(terms), EPSILON: np.array(charter.dp_epsilon)}
    origin = with_ranges(State({**origin.arrays, **declared}, origin.facts), charter, schema)
    if isinstance(job, TreesJob):
        steps = np.linspace(-FARTHEST, FARTHEST, job.bins + 1)[1:-1]
        cuts = origin.arrays[MEANS][:, None] + origin.arrays[SPREADS][:, None] * steps
        origin = State(job.with_cuts(origin, list(narrowed(cuts[: shape.numbers]).astype(np.float64))), origin.facts)
    if why := job.obstacle(origin):
        raise InputError(f"job={charter.job} cannot run, since {why}.")
    return origin


def _require_fitting(charter: Charter, schema: Schema) -> None:
    if charter.job in REGRESSIONS and bool(schema.classes) == (charter.job == "linear"):
        raise InputError(
            f"The target {schema.target!r} is {'classes' if schema.classes else 'a quantity'}, which job={charter.job} "
            f"does not fit. Use job={'logistic' if schema.classes else 'linear'}, or change the key classes."
        )
    if (charter.balanced or charter.class_weights) and not schema.classes:
        raise InputError(
            f"The target {schema.target!r} is a quantity, and has no classes to weigh. Leave that key out."
        )
    if len(schema.numbers) > survey.MOST_NUMBERS or len(schema.categories) > survey.MOST_TEXTS:
        raise InputError(
            f"job={charter.job} takes up to {survey.MOST_NUMBERS} columns of numbers and {survey.MOST_TEXTS} of text. "
            "Name some in ignore, or use job=train."
        )


def _given(charter: Charter, schema: Schema, start: Path | None) -> Arrays:
    """The arrays that the charter's keys become, once the columns and classes are known."""
    if charter.class_weights:
        labels, weights = list(map(label_of, schema.classes)), np.ones(len(schema.classes))
        for name, weight in weights_in(charter.class_weights):
            if label_of(name) not in labels:
                raise InputError(
                    f"class_weights names {name!r}. Use one of {', '.join(map(repr, schema.classes[:20]))}."
                )
            weights[labels.index(label_of(name))] = weight
        return {survey.CLASS_WEIGHTS: weights}
    if charter.job == "stats":
        places = tuple(dict.fromkeys(_place_of(name, schema, "group_by") for name in charter.group_by))
        return {NAMES: survey.as_text(Names(schema.numbers, schema.categories, places))}
    if charter.job == "frequency":
        return {HASHES: np.array(hashes_of(charter.sketch), np.int64)}
    return {GIVEN: _centres_in(start, charter, schema)} if start else {}


def _centres_in(path: Path, charter: Charter, schema: Schema) -> Floats:
    centres = cells_of(read_table(path, schema.numbers), Schema(schema.numbers, (), "", ())).numbers
    if len(centres) != charter.clusters or np.isnan(centres).any() or not centres.size:
        raise InputError(
            f"{path} must give each column of numbers for each of {charter.clusters} centres. Fill it, or set clusters."
        )
    return centres


def _declared_levels(charter: Charter, schema: Schema) -> tuple[tuple[tuple[str, str], ...], ...]:
    levels: list[dict[str, str]] = [{} for _ in schema.categories]
    for column, name in levels_in(charter):
        levels[_place_of(column, schema, "levels")][code_of(label_of(name)).hex()] = name
    for name, own in zip(schema.categories, levels, strict=True):
        if charter.job != "frequency" and not 0 < len(own) <= MOST_CATEGORIES:
            raise InputError(
                f"With dp.epsilon, the categories of {name!r} cannot come from the rows. List up to {MOST_CATEGORIES}, "
                f"as in --set 'levels={name}:a,{name}:b', or name the column in ignore."
            )
    return tuple(tuple(own.items()) for own in levels)


def _place_of(name: str, schema: Schema, key: str) -> int:
    if fold(name) not in (texts := list(map(fold, schema.categories))):
        raise InputError(f"{key} takes columns of categories, and another key makes {name!r} something else. Keep one.")
    return texts.index(fold(name))
