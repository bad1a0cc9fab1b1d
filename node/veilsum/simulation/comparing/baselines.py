"""What the peers would reach by pooling their rows, and each by itself."""

import math
from statistics import fmean

import msgspec

from veilsum.charter.methods import plain_training
from veilsum.charter.settings import Charter
from veilsum.charter.task_file import blaming_task
from veilsum.simulation.comparing.results import Baselines, metric_of, sign_of
from veilsum.simulation.workloads import LearningWorkload
from veilsum.trainers.fitting import fit
from veilsum.trainers.model import model_at, untrained
from veilsum.trainers.rows import Rows
from veilsum.trainers.tensors import state_of
from veilsum_aggregator.jobs.training import TrainingFacts
from veilsum_aggregator.model.state import State

_PEERS_ALONE = 5


def baselines_of(workload: LearningWorkload, origin: State, last: State) -> Baselines:
    """From the same first weights, for as many passes. `last` gives a table's scaling."""
    charter, seed, usual = plain_training(workload.recipe.charter), workload.recipe.seed, Charter()
    trained = [t.name for t in TrainingFacts.of(origin).tensors if t.group != "frozen"]
    start, ways = untrained(origin, last), {charter}
    if charter.dp_epsilon:  # steps that suit clipped gradients can be far too long without
        ways.add(msgspec.structs.replace(charter, lr=usual.lr, batch_size=usual.batch_size))

    def reached(rows: Rows, way: Charter) -> dict[str, float]:
        model = model_at(workload.task, start)
        with blaming_task("Training a baseline"):
            for passes in range(way.rounds if way.dp_method == "sgd" else usual.rounds):
                fit(workload.task, way, model, rows, seed + passes)
        arrays = state_of(model).arrays
        return workload.metrics(State({**start.arrays, **{name: arrays[name] for name in trained}}, start.facts))

    def best(rows: Rows) -> dict[str, float]:
        return max((reached(rows, way) for way in ways), key=_merit)

    owned = [rows for peer in range(workload.recipe.peers) if len(rows := workload.model_trainer(peer, last).rows)]
    alone = [best(rows) for rows in owned[:: math.ceil(len(owned) / _PEERS_ALONE)]]
    means = {name: fmean(own[name] for own in alone) for name in set.intersection(*map(set, alone))}
    return Baselines({**best(workload.pooled_rows(last))}, {**means})


def _merit(metrics: dict[str, float]) -> float:
    value = metrics.get(metric := metric_of(metrics), math.nan)
    return -math.inf if math.isnan(value) else sign_of(metric) * value
