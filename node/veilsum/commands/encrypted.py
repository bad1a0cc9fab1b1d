"""Encrypted prediction in four steps, which the model's owner and the client take in turn."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from veilsum.commands.outputs import replacing, require_writable
from veilsum.commands.predict import require_other, write_csv
from veilsum.errors import InputError
from veilsum.trainers.encrypted import client
from veilsum.trainers.encrypted.owner import Agreement, Served

if TYPE_CHECKING:
    import polars


def encrypted_form(model: str | Path, table: str | Path | None = None, *, output: str | Path) -> Agreement | None:
    """For the owner: writes what a client needs, which has no weights. A network is first tried on the `table`."""
    require_other(Path(output), model, *filter(None, [table]))
    served = Served.of(Path(model))
    if served.form.kind == "mlp" and not table:
        raise InputError(
            f"Under encryption a polynomial stands in for the ReLU of {model}, and that must be tried first. "
            "Name a table of usual rows after the model. It stays with you."
        )
    form, agreement = served.tried(Path(table)) if table else (served.form, None)
    with replacing(Path(output)) as staged:
        staged.write_bytes(msgspec.json.encode(form))
    return agreement


def encrypted_ask(form: str | Path, table: str | Path, *, key: str | Path, output: str | Path) -> int:
    """For the client: writes a request, and the new `key` that alone reads its answer. Returns the number of rows."""
    require_other(Path(output), form, table)
    require_writable(key := Path(key), "--key")
    if key.exists() or key.resolve() == Path(output).resolve():
        raise InputError(f"{key} is taken, and each request has a key of its own. Give --key a new file.")
    with replacing(Path(output)) as request, replacing(key) as secret:
        return client.ask(client.read_form(Path(form)), Path(table), request, secret)


def encrypted_answer(model: str | Path, request: str | Path, *, output: str | Path) -> int:
    """For the owner: writes the answer, which it cannot read itself. Returns the number of rows."""
    require_other(Path(output), model, request)
    with replacing(Path(output)) as staged:
        return Served.of(Path(model)).answer(Path(request), staged)


def encrypted_read(answer: str | Path, *, key: str | Path, output: str | Path | None = None) -> "polars.DataFrame":
    """For the client: what `predict` gives, and each row's `error`. With `output`, it is also written as CSV."""
    if output:
        require_other(Path(output), answer, key)
    predicted = client.read(Path(answer), Path(key))
    if output:
        write_csv(predicted, Path(output))
    return predicted
