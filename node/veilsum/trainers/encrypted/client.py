"""The side of the client: encrypting rows under a new key, and reading the answer."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from veilsum.errors import InputError
from veilsum.tables.features import cells_of
from veilsum.tables.reading import read_table
from veilsum.tables.regression import Regression
from veilsum.trainers.encrypted import files
from veilsum.trainers.encrypted.ckks import scheme_of
from veilsum.trainers.encrypted.form import Form
from veilsum.trainers.prediction import frame_of
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.wire import MalformedError

MOST_FORM_BYTES = 2**20
LONGEST_ROW = 1000  # in standard deviations. The error grows with it.
_log = logging.getLogger(__name__)


def read_form(path: Path) -> Form:
    try:
        with path.open("rb") as file:
            return msgspec.json.decode(file.read(MOST_FORM_BYTES), type=Form)
    except OSError as error:
        raise InputError(f"Cannot read the form {path}: {error.strerror}. Check its name.") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is no form that this release reads: {str(error)[:200]}. Ask the model's owner for another."
        ) from error


def ask(form: Form, data: Path, request: Path, key: Path) -> int:
    schema, slots = form.schema, form.size.slots
    cells = cells_of(read_table(data, [*schema.numbers, *schema.categories]), schema)
    batches = files.MOST_FILE_BYTES * 7 // 8 // (form.inputs * form.size.fresh_bytes)
    if not 0 < (count := len(cells.numbers)) <= (most := min(batches * slots, files.MOST_ROWS)):
        raise InputError(f"{data} has {count:,} rows, and a request to this model takes 1 to {most:,}. Split it.")
    parts = [cells.take(slice(first, first + slots)) for first in range(0, count, slots)]
    lengths = np.concatenate([form.rows(part)[1] for part in parts])
    if len(wild := np.flatnonzero(~(lengths <= LONGEST_ROW))):
        raise InputError(
            f"Row {wild[0] + 1:,} of {data} is over {LONGEST_ROW:,} standard deviations from the rows that the model "
            "was trained on, so its answer would be imprecise. Correct it, or leave it out."
        )
    for name, rows in Regression(form.described).unknown(cells).items() if form.terms else ():
        if rows:
            _log.warning("In %d rows, %r has a category that the model lacks. It counts as the reference.", rows, name)

    def records() -> Iterator[bytes]:
        yield from public
        for part in parts:
            yield from map(scheme.encrypted, form.rows(part)[0].T)

    with scheme_of(form.size) as scheme:
        public = scheme.public_keys(secret := scheme.new_key())
        heading = files.Heading(os.urandom(16), form.model, count)
        files.write(key, "key", heading, [msgspec.json.encode(form), lengths.astype("<f8").tobytes(), secret])
        files.write(request, "request", heading, records())
    return count


def read(answer: Path, key: Path) -> pl.DataFrame:
    with files.reading(key, "key") as (asked, records):
        form, stored, secret = msgspec.json.decode(next(records), type=Form), next(records), next(records)
        if len(stored) != 8 * asked.rows or not (np.abs(lengths := np.frombuffer(stored, "<f8")) <= LONGEST_ROW).all():
            raise MalformedError("its lengths do not fit its rows")
    with files.reading(answer, "answer") as (heading, records), scheme_of(form.size) as scheme:
        if heading != asked:
            raise InputError(f"{answer} answers another request than {key} was made for. Give the key of that one.")
        batches = range(0, asked.rows, form.size.slots)
        found = np.hstack([[scheme.decrypted(secret, next(records)) for _ in range(form.outputs)] for _ in batches])
        if not np.abs(values := found.T[: asked.rows]).max() < 1.1:
            raise MalformedError("it has values that no model can give")
    return _predictions(form, *form.restored(values, lengths))


def _predictions(form: Form, outputs: Floats, errors: Floats) -> pl.DataFrame:
    if form.schema.classes:
        second, best = np.sort(outputs, axis=1)[:, -2:].T
        if close := int((best - second < errors).sum()):
            _log.warning("In %d rows, the two best classes are closer than the error, and may be swapped.", close)
    return frame_of(form.schema, outputs, are_odds=form.kind != "svm").with_columns(error=errors)
