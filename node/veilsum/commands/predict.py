"""Using an exported model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from veilsum.commands.outputs import replacing, require_folder, require_writable
from veilsum.errors import InputError
from veilsum.tables.fit import Fit
from veilsum.tables.summary import Summary

if TYPE_CHECKING:
    import polars
    import torch


def predict(
    model: str | Path, table: str | Path, *, keep: Sequence[str] = (), output: str | Path | None = None
) -> "polars.DataFrame":
    """A row for each of the table's: the columns in `keep`, its `prediction` and, for classes, a probability for each.

    With `output`, it is also written as CSV.
    """
    from veilsum.trainers import prediction
    from veilsum.vertical.part import Part

    if output:
        require_other(Path(output), model, table)
    if Part.is_in(Path(model)):
        predicted = Part.read(Path(model)).predict_alone(Path(table), keep)
    else:
        predicted = prediction.predict(Path(model), Path(table), keep)
    if output:
        write_csv(predicted, Path(output))
    return predicted


def coefficients(model: str | Path, *, output: str | Path | None = None) -> Fit:
    """Of an exported regression, with standard errors and p-values. With `output`, they are also written as CSV."""
    import polars

    from veilsum.tables.regression import Regression
    from veilsum.trainers.prediction import result_in

    if output:
        require_other(Path(output), model)
    with result_in(Path(model)) as result:
        if not isinstance(result, Regression):
            raise InputError(f"{model} is not a regression. `veilsum summary` shows what job={result.kind} found.")
        fit = result.fit()
    if output:
        write_csv(polars.DataFrame(msgspec.to_builtins(fit.coefficients), infer_schema_length=None), Path(output))
    return fit


def summary(model: str | Path, *, output: str | Path | None = None) -> Summary:
    """What a job on a table's rows has found, from its exported file. `output` is a folder for each table as CSV."""
    import polars

    from veilsum.trainers.prediction import result_in

    if output:
        require_folder(Path(output), "-o")
    with result_in(Path(model)) as result:
        found = result.summary()
    for name, rows in found.tables.items() if output else ():
        if not name.isalpha():
            raise InputError(f"{model} has a table named {name[:40]!r}, which no job gives. Export it again.")
        (folder := Path(output or "")).mkdir(parents=True, exist_ok=True)
        write_csv(polars.DataFrame(rows, infer_schema_length=None), folder / f"{name}.csv")
    return found


def estimator(model: str | Path) -> Any:
    """An exported regression, SVM or k-means as a scikit-learn pipeline, for data frames of the table's columns."""
    from veilsum.trainers.prediction import result_in

    with result_in(Path(model)) as result:
        return result.estimator()


def predict_smoothed(
    model: "torch.nn.Module", inputs: Any, noise: float, *, copies: int = 100, seed: int = 0
) -> "torch.Tensor":
    """For each row and class, its share of the votes of noisy copies of the model. `noise` is usually crfl.noise."""
    from veilsum.trainers.smoothing import smoothed_votes  # imports torch

    return smoothed_votes(model, inputs, noise, copies, seed)


def require_other(output: Path, *inputs: str | Path) -> None:
    require_writable(output, "-o")
    if output.exists() and any(Path(path).exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is what this command reads. Give -o another file.")


def write_csv(frame: "polars.DataFrame", output: Path) -> None:
    import polars

    from veilsum.audit.sheet import inert

    def harmless(column: polars.Series) -> polars.Series:
        if column.dtype != polars.String:
            return column
        texts = column.drop_nulls().unique()
        formulas = texts.filter(texts.cast(polars.Float64, strict=False).is_null())  # -1 may be a class
        changed = {text: safe for text in formulas if (safe := inert(text)) != text}
        return column.replace(changed) if changed else column

    with replacing(output) as staged:
        polars.DataFrame({inert(column.name): harmless(column) for column in frame}).write_csv(
            staged, quote_style="non_numeric"
        )
