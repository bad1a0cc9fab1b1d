"""The side of the model's owner: checking that a model can be served, and answering."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from veilsum.errors import InputError
from veilsum.tables.features import cells_of, width_of
from veilsum.tables.models import model_in
from veilsum.tables.reading import read_table
from veilsum.tables.regression import Regression
from veilsum.tables.schema import schema_in
from veilsum.trainers.encrypted import files
from veilsum.trainers.encrypted.circuit import Circuit
from veilsum.trainers.encrypted.ckks import Size, scheme_of
from veilsum.trainers.encrypted.form import MOST_INPUTS, Form
from veilsum.trainers.encrypted.seal import normals
from veilsum.trainers.prediction import arrays_in, blaming_model
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs.regression import coefficients_in
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.survey import Terms
from veilsum_aggregator.model.state import State

MOST_WIDTH = 256
FEWEST_TRIED, MOST_TRIED = 100, 20_000  # rows
LEAST_AGREEMENT = 0.99
MOST_ERROR = 0.03  # root mean square, as a share of the outputs' spread
_MOST_NOISE = 0.005  # in a usual row's output
_NOISE_REACH = 6  # spreads
_DROWNING = 100.0  # the spread of the noise in all that is no output. The last prime has room for it.


@dataclass(frozen=True)
class Agreement:
    """Of a network's encrypted predictions with its plain ones, on the owner's rows."""

    rows: int
    same_class: float | None  # the share of rows
    error: float  # root mean square, as a share of the outputs' spread


@dataclass(frozen=True)
class Served:
    path: Path
    form: Form  # its error is that of the noise alone
    layers: list[Floats]
    circuit: Circuit

    @classmethod
    def of(cls, path: Path) -> "Served":
        schema = schema_in(arrays := arrays_in(path))
        with blaming_model(path):
            kind: Any
            if isinstance(result := model_in(arrays), Regression):
                own, kind = result.terms, "svm" if result.kind == "svm" else "regression"
                terms: Terms | None = Terms(0, (), own.numbers, own.flags, own.levels, ())
                layers = [np.roll(coefficients_in(arrays), -1, axis=1)]
            elif result is None:
                terms, kind, places = None, *(("mlp", "024") if "2.bias" in arrays else ("linear", "0"))
                layers = [
                    np.column_stack([arrays[f"{at}.weight"], arrays[f"{at}.bias"]]).astype(float) for at in places
                ]
                layers[-1] = layers[-1][1:] - layers[-1][0] if schema.classes else layers[-1]
            else:
                raise InputError(
                    f"{path} is the result of job={result.kind}, which cannot predict under encryption. "
                    "Use job=linear, logistic, svm or train."
                )
            inputs = terms.width if terms else width_of(schema) + 1
            if inputs > MOST_INPUTS or max(map(len, layers)) > MOST_WIDTH:
                raise InputError(
                    f"{path} is too large for encrypted prediction, which takes {MOST_INPUTS:,} inputs, and "
                    f"{MOST_WIDTH} neurons in a layer. Train a narrower model, or one with fewer columns of text."
                )
            if not all(np.abs(layer).max() < 1e9 for layer in layers):
                raise ValueError("a weight is huge, or no number")
            circuit, digest = Circuit.of(layers), State(arrays).hash.hex()
            noise = circuit.unit * circuit.size.noise
            if kind != "mlp" and noise * math.sqrt(inputs) > _MOST_NOISE:  # a network is tried instead
                raise InputError(
                    f"The weights of {path} are so large that the noise of encryption would spoil its answers. "
                    "Train it with a larger ridge, or a smaller lr."
                )
            means, spreads = tuple(arrays[MEANS].tolist()), tuple(arrays[SPREADS].tolist())
            form = Form(1, digest, kind, schema, terms, means, spreads, circuit.unit, _NOISE_REACH * noise)
            if (layers[0].shape[1], len(layers[-1])) != (form.inputs, form.outputs):
                raise ValueError("the weights are not for these columns")
        return cls(path, form, layers, circuit)

    def tried(self, table: Path) -> tuple[Form, Agreement]:
        """Refuses a model that the polynomial changes too much on these rows."""
        schema = self.form.schema
        cells = cells_of(read_table(table, [*schema.numbers, *schema.categories]), schema)
        if (count := len(cells.numbers)) < FEWEST_TRIED:
            raise InputError(f"{table} has {count} rows, and {FEWEST_TRIED} are needed to try the model. Give more.")
        rows, lengths = self.form.rows(cells.take(slice(None, None, -(-count // MOST_TRIED))))
        exact = rows
        for layer in self.layers[:-1]:
            exact = np.column_stack([(exact @ layer.T).clip(0), rows[:, -1]])
        exact, found = exact @ self.layers[-1].T / self.circuit.unit, self.circuit.in_the_clear(rows)
        worst = float(np.abs(found - exact).max()) * self.circuit.unit
        found += np.random.default_rng(0).normal(0, self.circuit.size.noise, found.shape)
        exact, found = (self.form.restored(values, lengths)[0] for values in (exact, found))
        same = float(np.mean(exact.argmax(1) == found.argmax(1)))
        error = math.sqrt(np.mean((found - exact) ** 2) / max(exact.var(0).mean(), 1e-300))
        if same < LEAST_AGREEMENT or error > MOST_ERROR:
            classes = f", and {1 - same:.1%} of rows would get another class" * bool(schema.classes)
            raise InputError(
                f"Under encryption {self.path} would give other answers: on {table} its outputs would be off by "
                f"{error:.1%} of their spread{classes}. The limits are {MOST_ERROR:.0%} and {1 - LEAST_AGREEMENT:.0%}. "
                "Train it further or at another width, or use job=linear or job=logistic, which are exact."
            )
        form = msgspec.structs.replace(self.form, error=self.form.error + worst)
        return form, Agreement(len(rows), same if schema.classes else None, error)

    def answer(self, request: Path, output: Path) -> int:
        size = self.circuit.size

        def results(rows: int) -> Iterator[bytes]:
            scheme.take_keys(records)
            for first in range(0, rows, size.slots):
                for result in self.circuit.encrypted(scheme, map(scheme.fresh, islice(records, self.form.inputs))):
                    yield scheme.with_noise(result, _noise(size, rows - first))

        with files.reading(request, "request") as (heading, records), scheme_of(size) as scheme:
            if heading.model != self.form.model:
                raise InputError(f"{request} is for another model than {self.path}. Give its client this model's form.")
            files.write(output, "answer", heading, results(heading.rows))
        return heading.rows


def _noise(size: Size, rows: int) -> NDArray[np.complex128]:
    """The scheme's own error depends on the weights. Imaginary parts and unused slots could hold further outputs."""
    real, imaginary = normals(os.urandom(16 * size.slots)).reshape(2, -1)
    return np.asarray(real * np.where(np.arange(size.slots) < rows, size.noise, _DROWNING) + 1j * _DROWNING * imaginary)
