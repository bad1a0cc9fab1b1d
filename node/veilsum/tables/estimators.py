"""A regression as a pipeline of scikit-learn's own parts, which pickles and runs without Veilsum."""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

from veilsum.tables.schema import Schema
from veilsum_aggregator.jobs.survey import Terms


def pipeline_of(schema: Schema, terms: Terms, means: NDArray[np.float64], values: NDArray[np.float64]) -> Pipeline:
    """`values` has a row for each output: the intercept, and then each term's coefficient in its column's unit."""
    texts = {c: [name for _, name in own] for c, own in zip(schema.categories, terms.levels, strict=True) if own[1:]}
    # An unknown category is refused, since another spelling of a known one would silently count as the reference.
    steps = [
        ("numbers", SimpleImputer(), [schema.numbers[place] for place in terms.numbers]),
        ("missing", MissingIndicator(features="all"), [schema.numbers[place] for place in terms.flags]),
        ("categories", OneHotEncoder(categories=list(texts.values()), drop="first", sparse_output=False), list(texts)),
    ]
    usual = {name: [float(mean)] for name, mean in zip(schema.numbers, means, strict=False)}
    columns = ColumnTransformer(steps).fit(pl.DataFrame(usual | {name: own[:1] for name, own in texts.items()}))
    model = LogisticRegression() if schema.classes else LinearRegression()
    if len(schema.classes) > 2:
        values = np.vstack([np.zeros(terms.width), values])
    model.coef_, model.intercept_ = (values[:, 1:], values[:, 0]) if schema.classes else (values[0, 1:], values[0, 0])
    model.n_features_in_ = terms.width - 1
    if schema.classes:
        model.classes_ = np.array(schema.classes)
    return Pipeline([("columns", columns), ("model", model)])
