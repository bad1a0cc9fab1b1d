"""The results of `probe` and `compare`, for people."""

from collections.abc import Iterator
from itertools import groupby

from veilsum.cli.findings import aligned, audit_lines, counted
from veilsum.simulation.comparing.results import FIGURES, Comparison, Spread
from veilsum.simulation.probes.catalogue import ProbeReport

_FORMATS = {
    "gap_to_pooled": "+.3f",
    "gap_to_alone": "+.3f",
    "rounds_to_converge": ".1f",
    "epsilon": ".3g",
    "seconds": ".1f",
}
_IN_MILLIONS = {"bytes": "MB", "gas": "gas, millions"}


def probe_lines(report: ProbeReport) -> Iterator[str]:
    for (probe, measure), leaks in groupby(report.leaks, lambda leak: (leak.probe, leak.measure)):
        yield ""
        yield f"{probe}: {measure}"
        for leak in leaks:
            yield f"  {leak.value:6.3f}  (no leak: {leak.baseline:6.3f})  {leak.evidence:<24}  {', '.join(leak.seats)}"
    if canary := report.canary:
        yield ""
        yield f"canary: a lower bound on epsilon, with 99% confidence. This audit can show up to {canary.ceiling:.2f}."
        verdict = "ABOVE" if canary.lower_bound > canary.stated_epsilon else "within"
        yield f"  {canary.lower_bound:6.2f}  as it ran, {verdict} the stated {canary.stated_epsilon:g}"
        yield f"  {canary.without_noise:6.2f}  had the canary's peer added no noise"
    yield ""
    yield from (f"Skipped {probe}, as {why}." for probe, why in report.skipped.items())
    yield from [] if report.simulation.audit.ok else audit_lines(report.simulation.audit)
    yield "An attack that fails proves nothing about a better one."
    yield from (f"Picture: {picture}" for picture in report.pictures)
    yield f"Record:  {report.simulation.out}"


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    lines = comparison.lines
    shown = [name for name in FIGURES if any(name in line.figures for line in lines)]
    titles = FIGURES | _IN_MILLIONS | {"score": "/".join(dict.fromkeys(line.metric for line in lines if line.metric))}
    rows = [["case", "attack", "runs", *(titles[name] for name in shown)]]
    rows += [[own.case, own.attack, str(own.runs), *(_cell(n, own.figures.get(n)) for n in shown)] for own in lines]
    yield ""
    yield from aligned(rows, texts=2)
    yield ""
    for line in lines:
        for why in dict.fromkeys(line.failures):
            yield f"{line.case}, attack {line.attack}: {counted(line.failures.count(why), 'run')} failed. {why}"
    if comparison.reused_runs:
        yield f"{counted(comparison.reused_runs, 'run')} had been done before."
    yield f"Table: {comparison.csv}"
    yield f"Plot:  {comparison.plot}"


def _cell(name: str, spread: Spread | None) -> str:
    if spread is None:
        return "-"
    unit, form = (1e6, ".1f") if name in _IN_MILLIONS else (1, _FORMATS.get(name, ".3f"))
    deviation = (
        "" if spread.deviation is None else f" ±{spread.deviation / unit:{form.lstrip('+').replace('3g', '2f')}}"
    )
    return f"{spread.mean / unit:{form}}{deviation}"
