"""Metrics on the peers' held-out rows, through the hidden sum, and stopping by them."""

import chainless
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from federations import final_state, finished, rounds_of, sending, workload_for
from veilsum.api import audit
from veilsum.simulation.attacks.casting import cast_trainers
from veilsum.trainers.model import model_at
from veilsum_aggregator.encoding.scorecard import Scorecard
from veilsum_aggregator.jobs.evaluation import Evaluation
from veilsum_aggregator.jobs.training import shared_tensors
from veilsum_aggregator.model.state import State


def pooled(workload, state):
    """The model's outputs and the targets, of all the held-out rows."""
    batches = [workload.model_trainer(peer, state).held.batch() for peer in range(len(workload.trainers))]
    inputs, targets = map(torch.cat, zip(*batches, strict=True))
    return model_at(workload.task, state)(inputs).detach().double(), targets.numpy()


@pytest.mark.parametrize(
    ("data", "more"), [("digits", {}), ("breast-cancer", {"privacy": "committee", "rule": "median"})]
)
def test_the_last_models_metrics_are_those_of_the_pooled_rows(found, data, more):
    rehearsal = finished(found(data=data, split="dirichlet:1", evaluate=True, model="mlp:32", **more))
    outputs, truth = pooled(rehearsal.workload, final_state(rehearsal))
    chances, guess, average = outputs.softmax(1).numpy(), outputs.argmax(1), "macro" if data == "digits" else "binary"
    precision, recall, f1, _ = sk.precision_recall_fscore_support(truth, guess, average=average, zero_division=0)
    exact = {"accuracy": sk.accuracy_score(truth, guess), "precision": precision, "recall": recall, "f1": f1}
    auc = sk.roc_auc_score(truth, chances if data == "digits" else chances[:, 1], multi_class="ovr")
    report = audit(rehearsal.out)
    assert (report.ok, report.rounds, report.evaluation.round, report.evaluation.rows) == (True, 2, 2, len(truth))
    assert report.evaluation.metrics.pop("auc") == pytest.approx(auc, abs=0.003)
    if data != "digits":
        precise = sk.average_precision_score(truth, chances[:, 1])
        assert report.evaluation.metrics.pop("pr_auc") == pytest.approx(precise, abs=0.003)
    assert report.evaluation.metrics == pytest.approx(exact | {"loss": sk.log_loss(truth, chances)}, rel=1e-5)
    assert [set(r.evaluation.metrics) for r in rounds_of(rehearsal)] == [
        {"accuracy", "loss"}
    ] * 2  # no class is counted twice


def test_a_tables_rmse_is_in_the_targets_unit(tmp_path):
    rng = np.random.default_rng(0)
    (table := tmp_path / "t.csv").write_text(
        "x,y\n" + "".join(f"{x},{1e6 * x + rng.normal(0, 1e5)}\n" for x in rng.normal(size=400))
    )
    workload = workload_for(data=str(table), target="y", evaluate=True)
    *_, closing = (r for _, r in zip(range(5), chainless.rounds(workload, workload.trainers), strict=False))
    outputs, truth = pooled(workload, closing.after)
    rmse = sk.root_mean_squared_error(truth, outputs[:, 0]) * closing.after.arrays["spreads"][-1]
    assert 1e5 < Evaluation.of(closing.after).metrics["rmse"] == pytest.approx(rmse, rel=1e-5)


def test_it_stops_early_at_the_best_model_and_one_liar_cannot_bring_that_about(found):
    lies = {"held_out.counts": np.array([0, 1000]), "held_out.verdict": np.array([0, 1])}
    liar = sending(lambda vectors, plan: vectors | {name: lie for name, lie in lies.items() if name in vectors})
    rehearsal, states = (
        found({4: liar}, validators=3, seats=3, peers=5, data="diabetes", epochs=5, rounds=60, patience=2),
        [],
    )
    rehearsal.recorder.on_finalised = lambda transcript, after: states.append(after)
    rounds, report = len(rounds_of(finished(rehearsal))), audit(rehearsal.out)
    best = report.evaluation.round
    assert best > 0
    assert (rounds, report.ok, report.ending) == (best + 3, True, "completed")
    assert State(shared_tensors(states[-1])).hash == State(shared_tensors(states[best])).hash
    assert report.evaluation.metrics["rmse"] < 0.9


def test_promise_classes_are_counted_once_although_the_federation_goes_back_in_its_closing_round(found):
    rehearsal = found(validators=3, seats=3, peers=5, model="linear", evaluate=True)
    rehearsal.run({4: 2})
    closings = [
        report.evaluation for report in rehearsal.recorder.closed if report.evaluation and report.evaluation.final
    ]
    assert ["recall" in evaluation.metrics for evaluation in closings] == [True, False]


def test_fedsvrg_measures_each_model_once():
    workload = workload_for(algorithm="fedsvrg", rounds=4, patience=1)
    rounds = chainless.run(workload, workload.trainers)
    assert [any(part.tallied for part in round_.plan.parts) for round_ in rounds] == [True, False, True, False]


def test_an_attacker_that_crafts_its_update_counts_no_rows():
    workload = workload_for(evaluate=True, rule="none", algorithm="fednova")
    last = chainless.run(workload, cast_trainers(workload, ["honest"] * 5 + ["noise"]))[-1]
    assert Evaluation.of(last.after).rows == sum(len(trainer.held) for trainer in workload.trainers[:5])


@settings(max_examples=50, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([Scorecard(2), Scorecard(5), Scorecard(regression=True)]))
def test_any_totals_give_finite_metrics(seed, card):
    rng = np.random.default_rng(seed)
    total = {part.name: rng.integers(-part.bound, part.bound, part.length) for part in card.parts(by_class=True)}
    metrics = card.read(total)[1]
    assert np.isfinite(list(metrics.values())).all()
    assert all(0 <= value <= 1 for name, value in metrics.items() if name not in ("loss", "rmse"))
