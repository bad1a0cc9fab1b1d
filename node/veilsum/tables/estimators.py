"""Results as pipelines of scikit-learn's own parts, which pickle and run without Veilsum."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from veilsum.tables.schema import Schema
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.clusters import CENTRES, START
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.survey import Terms
from veilsum_aggregator.model.state import Arrays

_MODELS = {"linear": LinearRegression, "logistic": LogisticRegression, "svm": LinearSVC}


def pipeline_of(schema: Schema, terms: Terms, means: Floats, values: Floats, kind: str) -> Pipeline:
    """`values` has a row for each output: the intercept, and then each term's coefficient in its column's unit."""
    columns, model = _columns(schema, terms, means, SimpleImputer(), terms.flags, "first"), _MODELS[kind]()
    if len(schema.classes) > max(len(values), 2):
        values = np.vstack([np.zeros(terms.width), values])
    model.coef_, model.intercept_ = (values[:, 1:], values[:, 0]) if schema.classes else (values[0, 1:], values[0, 0])
    model.n_features_in_ = terms.width - 1
    if schema.classes:
        model.classes_ = np.array(schema.classes)
    return Pipeline([("columns", columns), ("model", model)])


def clustering_of(schema: Schema, terms: Terms, arrays: Arrays) -> Pipeline:
    """Its `init` is the start that led to the centres."""
    columns = _columns(schema, terms, arrays[MEANS], make_pipeline(SimpleImputer(), StandardScaler()), (), None)
    if terms.numbers:
        scaler = columns.named_transformers_["numbers"][-1]
        scaler.var_ = np.square(spreads := arrays[SPREADS][list(terms.numbers)])
        scaler.scale_ = np.where(spreads > 0, spreads, np.inf)
    model = KMeans(len(centres := arrays[CENTRES]), init=centres, n_init=1, max_iter=1).fit(centres)
    model.set_params(init=arrays[START], max_iter=KMeans().max_iter).cluster_centers_ = centres.copy()
    return Pipeline([("columns", columns), ("model", model)])


def _columns(
    schema: Schema, terms: Terms, means: Floats, numbers: Any, flags: Sequence[int], drop: str | None
) -> ColumnTransformer:
    levels = zip(schema.categories, terms.levels, strict=True)
    texts = {column: [name for _, name in own] for column, own in levels if own[bool(drop) :]}
    # An unknown category is refused, since another spelling of a known one would silently count as the reference.
    steps = [
        ("numbers", numbers, [schema.numbers[place] for place in terms.numbers]),
        ("missing", MissingIndicator(features="all"), [schema.numbers[place] for place in flags]),
        ("categories", OneHotEncoder(categories=list(texts.values()), drop=drop, sparse_output=False), list(texts)),
    ]
    usual = {name: [float(mean)] for name, mean in zip(schema.numbers, means, strict=False)}
    return ColumnTransformer(steps).fit(pl.DataFrame(usual | {name: own[:1] for name, own in texts.items()}))
