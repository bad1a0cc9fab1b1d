"""What one run of a sweep leaves on disk, and what a comparison returns. This imports nothing slow."""

from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Literal

import msgspec

from veilsum.simulation.attacks import HONEST
from veilsum.simulation.results import Simulation

_NEAR_BEST = 0.01  # of the best value, within which a run has converged
_LOWER_IS_BETTER = ("rmse", "loss")
FIGURES = {
    "score": "score",
    "gap_to_pooled": "vs pooled",
    "gap_to_alone": "vs alone",
    "rounds_to_converge": "rounds",
    "epsilon": "epsilon",
    "attack_success": "attack success",
    "attack_summed": "attacks summed",
    "bytes": "bytes",
    "gas": "gas",
    "seconds": "seconds",
}


class Baselines(msgspec.Struct, frozen=True):
    """The metrics of the same model, trained with no federation and no noise."""

    pooled: dict[str, float | None]
    alone: dict[str, float | None]
    version: Literal[1] = 1


class Run(msgspec.Struct, frozen=True):
    metric: str = ""
    curve: list[float | None] = []  # by round
    figures: dict[str, float | None] = {}
    failure: str | None = None
    version: Literal[1] = 1

    @classmethod
    def of(cls, simulation: Simulation, baselines: Baselines) -> "Run":
        metric = metric_of(simulation.metrics)
        curve = [report.metrics.get(metric) for report in simulation.rounds]
        closed = [*simulation.preparation, *simulation.rounds, *simulation.void_rounds]
        attackers = {peer.peer for peer in simulation.peers if peer.role != HONEST}
        summed = sum(len(attackers.intersection(report.accepted)) for report in simulation.rounds)
        sent = summed + sum(len(attackers.intersection(report.rejected)) for report in simulation.rounds)
        score = simulation.metrics.get(metric)
        pooled, alone = baselines.pooled.get(metric), baselines.alone.get(metric)
        figures = {
            "score": score,
            "gap_to_pooled": None if score is None or pooled is None else score - pooled,
            "gap_to_alone": None if score is None or alone is None else score - alone,
            "rounds_to_converge": _converged(curve, sign_of(metric)),
            "epsilon": simulation.audit.epsilon,
            "attack_success": simulation.metrics.get("backdoor_success"),
            "attack_summed": summed / sent if sent else None,
            **{cost: sum(getattr(report, cost) for report in closed) for cost in ("bytes", "gas", "seconds")},
        }
        return cls(metric, curve, figures, None if simulation.audit.ok else "its audit failed")


class Spread(msgspec.Struct, frozen=True):
    mean: float
    deviation: float | None  # the sample's standard deviation; None of one value

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread | None":
        known = [value for value in values if value is not None]
        return cls(fmean(known), stdev(known) if known[1:] else None) if known else None


class Line(msgspec.Struct, frozen=True):
    """One charter under one attack, over all the seeds."""

    case: str
    attack: str
    metric: str  # what the score is
    runs: int  # that finished
    failures: list[str]
    figures: dict[str, Spread]
    curve: list[Spread | None]

    @classmethod
    def of(cls, case: str, attack: str, runs: Sequence[Run]) -> "Line":
        done = [run for run in runs if not run.failure]
        figures = {name: own for name in FIGURES if (own := Spread.of(run.figures.get(name) for run in done))}
        curve = list(map(Spread.of, zip(*(run.curve for run in done), strict=False)))
        failures = [run.failure for run in runs if run.failure]
        return cls(case, attack, done[0].metric if done else "", len(done), failures, figures, curve)


class Comparison(msgspec.Struct, frozen=True):
    lines: list[Line]
    reused_runs: int  # from an earlier call with the same `out`
    csv: str
    plot: str


def metric_of(metrics: Iterable[str]) -> str:
    names = list(metrics)
    return next((name for name in ("accuracy", "rmse") if name in names), names[0] if names else "")


def sign_of(metric: str) -> int:
    return -1 if metric in _LOWER_IS_BETTER else 1


def _converged(curve: Sequence[float | None], sign: int) -> int | None:
    known = {number: sign * value for number, value in enumerate(curve, 1) if value is not None and value == value}
    best = max(known.values(), default=0)
    return next((number for number, value in known.items() if value >= best - _NEAR_BEST * abs(best)), None)
