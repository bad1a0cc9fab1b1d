"""What the states and exported files of all jobs that sum over rows have in common."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from veilsum.errors import InputError
from veilsum.tables.features import Cells, places_among
from veilsum.tables.schema import Schema, schema_in
from veilsum.tables.summary import Summary
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.evaluation import EVALUATION, Evaluation
from veilsum_aggregator.jobs.figures import FIGURES
from veilsum_aggregator.jobs.summing import EPSILON, kind_of
from veilsum_aggregator.jobs.survey import Terms, text_in
from veilsum_aggregator.model.state import Arrays


@dataclass(frozen=True)
class TableModel:
    arrays: Arrays

    @property
    def kind(self) -> str:
        return kind_of(self.arrays) or ("logistic" if self.schema.classes else "linear")

    @cached_property
    def schema(self) -> Schema:
        return schema_in(self.arrays)

    @cached_property
    def terms(self) -> Terms:
        return Terms.of(self.arrays)

    def outputs(self, cells: Cells) -> Floats:
        """Rows by a score for each class or cluster, or by the one quantity."""
        raise InputError(f"The result of job={self.kind} predicts nothing. `veilsum summary` shows it.")

    def estimator(self) -> Any:
        instead = "`veilsum export -o FILE.json` writes trees for XGBoost, and `veilsum summary` shows any result"
        raise InputError(f"The result of job={self.kind} is no estimator of scikit-learn's. {instead}.")

    def summary(self) -> Summary:
        raise NotImplementedError

    def unknown(self, cells: Cells) -> dict[str, int]:
        """By column of text, how many rows have a category that the model does not."""
        columns = zip(self.schema.categories, cells.categories.T, self.terms.levels, strict=True)
        return {name: int((places_among(column, levels) < 0).sum()) for name, column, levels in columns if levels}

    @property
    def basis(self) -> str:
        if EPSILON in self.arrays:
            return f"It has noise, which keeps each row private with epsilon {float(self.arrays[EPSILON]):g}."
        return f"Fitted on {self.terms.rows:,} rows."

    @property
    def losses(self) -> list[str]:
        """Remarks on the categories that the survey could not keep."""
        columns = zip(self.schema.categories, self.terms.merged, strict=True)
        return [
            f"Up to {rows:,} rows of {name!r} have categories that are too rare or too many to keep."
            for name, rows in columns
            if rows
        ]

    def summarised(self, tables: Mapping[str, list[dict[str, Any]]], remarks: Iterable[str]) -> Summary:
        if EVALUATION in self.arrays:
            found = msgspec.json.decode(text_in(self.arrays[EVALUATION]), type=Evaluation)
            tables = {**tables, "holdout": [{"rows": found.rows, **found.metrics}]}
        return Summary(dict(tables), list(dict.fromkeys([self.basis, *remarks])))


@dataclass(frozen=True)
class Statistics(TableModel):
    def summary(self) -> Summary:
        tables = msgspec.json.decode(text_in(self.arrays[FIGURES]))
        withheld = "A figure that would rest on too few rows is left empty, and small groups and bins are merged."
        remarks = [self.basis] * (EPSILON in self.arrays) + [withheld]
        remarks += ["No group stands out of the noise. Bring more rows, or raise dp.epsilon."] * (not tables)
        return msgspec.convert({"tables": tables, "remarks": remarks}, Summary)
