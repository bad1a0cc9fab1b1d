"""Recovered inputs, beside the real ones."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

_LEAST_SIDE, _MOST_SHOWN = 8, 16
_INCHES_EACH, _INCHES_FOR_TITLES = 0.7, 2.0


def draw(lines: Mapping[str, Tensor], path: Path) -> bool:
    """The first line sets the scale. False if the inputs are not images."""
    first = next(iter(lines.values()))[:_MOST_SHOWN]
    if _as_image(first[0]) is None:
        return False
    width, low, span = _INCHES_FOR_TITLES + _INCHES_EACH * len(first), first.min(), first.max() - first.min()
    figure = Figure((width, _INCHES_EACH * len(lines)))
    spacing = {
        "left": _INCHES_FOR_TITLES / width,
        "right": 0.99,
        "top": 0.99,
        "bottom": 0.01,
        "wspace": 0.05,
        "hspace": 0.05,
    }
    grid = figure.subplots(len(lines), len(first), squeeze=False, gridspec_kw=spacing)
    for cells, (title, inputs) in zip(grid, lines.items(), strict=True):
        for cell, shown in zip(cells, inputs, strict=False):
            cell.imshow(_as_image(((shown - low) / span).nan_to_num().clamp(0, 1)), cmap="gray", vmin=0, vmax=1)
            cell.set(xticks=[], yticks=[])
        cells[0].set_ylabel(title, rotation=0, ha="right", va="center")
    figure.savefig(path, dpi=110)
    return True


def _as_image(tensor: Tensor) -> NDArray[Any] | None:
    row, side = tensor.squeeze().numpy(), math.isqrt(tensor.numel())
    if row.ndim == 1:
        return row.reshape(side, side) if side >= _LEAST_SIDE and side * side == len(row) else None
    if row.ndim == 3 and 3 in (row.shape[0], row.shape[2]):
        return row.transpose(1, 2, 0) if row.shape[0] == 3 else row
    return row if row.ndim == 2 else None
