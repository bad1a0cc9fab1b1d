"""What a model's owner hands out: how to turn a table into the model's inputs, and its outputs into predictions."""

from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta

from veilsum.tables.features import Cells, width_of
from veilsum.tables.regression import Regression
from veilsum.tables.schema import SCHEMA, Schema
from veilsum.trainers.encrypted.ckks import DEEP, SHALLOW, Size
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.survey import TERMS, Terms, as_text
from veilsum_aggregator.model.state import Arrays

MOST_INPUTS = 2048
_Amount = Annotated[float, Meta(ge=0, le=1e12)]


class Form(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    model: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]  # a hash of the weights
    kind: Literal["regression", "svm", "linear", "mlp"]
    schema: Schema
    terms: Terms | None  # a regression's or an SVM's, without the counts of rows
    means: tuple[float, ...]
    spreads: tuple[float, ...]
    unit: _Amount  # of the outputs
    error: _Amount  # the most that is expected in an output, for a row of length 1

    def __post_init__(self) -> None:
        schema, terms = self.schema, self.terms
        fits = bool(schema.target) and len(schema.classes) != 1 and len(schema.classes) <= MOST_INPUTS
        fits &= len(self.means) == len(self.spreads) == len(schema.scaled)
        fits &= bool(np.isfinite([*self.means, *self.spreads]).all())
        fits &= (terms is None) == (self.kind in ("linear", "mlp")) and 1 < self.inputs <= MOST_INPUTS
        if terms:
            fits &= all(0 <= place < len(schema.numbers) for place in (*terms.numbers, *terms.flags))
            fits &= len(terms.levels) == len(schema.categories)
            fits &= all(0 <= int(code, 16) < 2**64 for levels in terms.levels for code, _ in levels)
        if not fits:
            raise ValueError("its parts do not fit together")

    @property
    def size(self) -> Size:
        return DEEP if self.kind == "mlp" else SHALLOW

    @property
    def inputs(self) -> int:
        return self.terms.width if self.terms else width_of(self.schema) + 1

    @property
    def outputs(self) -> int:
        """Probabilities need only how far each class is from the first."""
        classes = len(self.schema.classes)
        return classes if self.kind == "svm" and classes > 2 else max(classes - 1, 1)

    @property
    def described(self) -> Arrays:
        scaling = {MEANS: np.array(self.means), SPREADS: np.array(self.spreads)}
        return {SCHEMA: as_text(self.schema), TERMS: as_text(self.terms), **scaling}

    def rows(self, cells: Cells) -> tuple[Floats, Floats]:
        """The inputs, which end in a 1, with each row divided by its length; and those lengths."""
        if self.terms:
            rows = np.roll(np.vstack([own for _, own in Regression(self.described).designs(cells)]), -1, axis=1)
        else:
            features = cells.features(np.array(self.means), np.array(self.spreads))
            rows = np.column_stack([features, np.ones(len(features))])
        with np.errstate(all="ignore"):
            lengths = np.linalg.norm(rows, axis=1)
            return rows / lengths[:, None], lengths

    def restored(self, values: Floats, lengths: Floats) -> tuple[Floats, Floats]:
        """From the circuit's outputs: rows by a score for each class or by the quantity, and each row's error."""
        found, errors = values * self.unit * lengths[:, None], self.error * lengths
        if not self.schema.classes:
            return found * self.spreads[-1] + self.means[-1], errors * self.spreads[-1]
        return np.pad(found, ((0, 0), (len(self.schema.classes) - self.outputs, 0))), errors
