"""A comparison as a spreadsheet and as a plot."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from veilsum.audit.sheet import inert
from veilsum.simulation.comparing.results import FIGURES, Line, Spread

_DASHES = ("-", "--", ":", "-.")
_COLOURS = 10


def write_csv(lines: Sequence[Line], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        columns = [f"{name}_{part}" for name in FIGURES for part in ("mean", "sd")]
        writer.writerow(["case", "attack", "metric", "runs", "failed_runs", *columns])
        for line in lines:
            spreads = map(line.figures.get, FIGURES)
            numbers = [value for own in spreads for value in ((own.mean, own.deviation) if own else (None, None))]
            writer.writerow(
                [*map(inert, (line.case, line.attack, line.metric)), line.runs, len(line.failures), *numbers]
            )


@rc_context({"text.parse_math": False})  # a charter's name is not a formula
def write_plot(lines: Sequence[Line], path: Path) -> None:
    """Learning curves, and beside them each last score between the two baselines."""
    done = [line for line in lines if "score" in line.figures]
    figure = Figure((12, max(4.0, 1.5 + 0.3 * len(done))), layout="constrained")
    curves, ends = figure.subplots(1, 2)
    metric = ", ".join(dict.fromkeys(line.metric for line in done))
    for place, line in enumerate(done):
        colour, dashes = f"C{place % _COLOURS}", _DASHES[place // _COLOURS % len(_DASHES)]
        means, deviations = np.array([_pair(spread) for spread in line.curve]).T
        rounds = np.arange(1, len(means) + 1)
        curves.plot(rounds, means, dashes, color=colour, marker="o" if len(rounds) == 1 else "")
        curves.fill_between(rounds, means - deviations, means + deviations, color=colour, alpha=0.15, linewidth=0)
        ends.errorbar(means[-1], place, xerr=deviations[-1], fmt="o", color=colour, capsize=3)
    for gap, marker, label in (("gap_to_pooled", "|", "pooled rows"), ("gap_to_alone", "x", "one peer alone")):
        scores = [line.figures["score"].mean - _pair(line.figures.get(gap))[0] for line in done]
        ends.plot(scores, range(len(done)), marker, color="grey", markersize=9, label=label)
    curves.set(xlabel="round", ylabel=metric, title="Mean over the seeds, and one standard deviation")
    curves.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    names = [line.case + (f", {line.attack}" if line.attack != "none" else "") for line in done]
    ends.set_yticks(range(len(done)), [name if len(name) <= 60 else f"{name[:59]}…" for name in names])
    ends.set(xlabel=metric, title="After the last round", ylim=(len(done) - 0.5, -1))
    figure.legend(loc="outside lower right", ncols=2, frameon=False)
    figure.savefig(path, format="png", dpi=110)


def _pair(spread: Spread | None) -> tuple[float, float]:
    return (spread.mean, spread.deviation or 0.0) if spread else (np.nan, 0.0)
