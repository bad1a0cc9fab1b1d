"""Each algorithm against its paper's statement, and what the charter makes of it."""

import chainless
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils.data import TensorDataset

from federations import SITTING_OUT, final_state, finished, rounds_of, sending, step_until, workload_for
from methods import references
from methods.references import Problem, error_of
from veilsum.api import InputError, audit, simulate
from veilsum.charter.meaning import require_workable
from veilsum.charter.methods import lr_at
from veilsum.charter.reading import make_charter, read_settings
from veilsum.charter.settings import Charter
from veilsum.runtime.joining import box_key
from veilsum.trainers.controls import correction_for
from veilsum.trainers.fitting import fit
from veilsum.trainers.loading import rows_of
from veilsum.trainers.task import Task
from veilsum.trainers.warm_start import warmed
from veilsum_aggregator.encoding.keyring import opened
from veilsum_aggregator.encoding.sealing import OtherKeyError
from veilsum_aggregator.model.messages import Topic
from veilsum_aggregator.model.roll import with_attendance
from veilsum_aggregator.round.holdings import handoff_in

PLAIN = {"model": "linear", "rule": "none", "room": 1000, "rounds": 4, "lr": 0.02, "peers": 4, "batch_size": 50}
UNEQUAL, EQUAL = {"split": "dirichlet:0.5"}, {"split": "shards:2"}
CASES = {
    "fedavg": UNEQUAL,
    "fedsgd": UNEQUAL,
    "fedprox": UNEQUAL | {"prox": 0.5, "epochs": 2},
    "fedsam": UNEQUAL,
    "fednova": UNEQUAL,
    "scaffold": EQUAL,
    "fedsvrg": EQUAL,
    "fedavgm": UNEQUAL,
    "fedadam": UNEQUAL,
    "fedyogi": UNEQUAL,
    "pfedme": UNEQUAL,
}
OWN = """
import torch

def model():
    return torch.nn.Sequential(torch.nn.Linear(64, 10))
"""
MOMENTUM = """
def server(change, memory):
    memory["velocity"] = 0.9 * memory.get("velocity", 0) + change
    return memory["velocity"]
"""


def task_with(tmp_path, source):
    (path := tmp_path / "task.py").write_text(OWN + source)
    return {key: value for key, value in PLAIN.items() if key != "model"} | {"task": path}


@pytest.mark.parametrize("name", CASES)
def test_an_algorithm_matches_its_reference_and_is_not_plain_averaging(name):
    workload = workload_for(**PLAIN | CASES[name], algorithm=name)
    last, problem = chainless.run(workload, workload.trainers)[-1].after, Problem(workload)
    assert error_of(last, problem, getattr(references, name)) < 5e-4
    assert name == "fedavg" or error_of(last, problem, references.fedavg) > 5e-3


@pytest.mark.parametrize("name", ["scaffold", "fedsvrg"])
def test_the_methods_with_state_match_on_chain_and_pass_their_audit(found, name):
    rehearsal = finished(found(validators=3, seats=3, **PLAIN | CASES[name], algorithm=name))
    assert error_of(final_state(rehearsal), Problem(rehearsal.workload), getattr(references, name)) < 5e-4
    report = audit(rehearsal.out)
    assert (report.findings, report.rounds) == ([], 4)


def test_scaffolds_corrections_cancel_although_peers_are_absent_or_rejected(found):
    rounds = iter(range(99))
    once_too_long = sending(
        lambda vectors, plan: vectors | {"weights": vectors["weights"] * (999 if next(rounds) == 1 else 1)}
    )
    rehearsal = found(
        {3: once_too_long, 4: SITTING_OUT}, validators=3, seats=3, **PLAIN | EQUAL | {"peers": 5}, algorithm="scaffold"
    )
    state = final_state(finished(rehearsal))
    assert [list(report.rejected) for report in rounds_of(rehearsal)] == [[], [3], [], []]
    terms = []
    for number, (peer, trainer) in enumerate(zip(rehearsal.participants, rehearsal.workload.trainers, strict=True)):
        memory, rows = with_attendance(peer.journal.memory(), state, number), len(trainer.rows)
        terms.append(rows * correction_for(trainer.charter, state, memory, rows))
    assert np.linalg.norm(sum(terms)) < 0.01 * np.linalg.norm(terms[0])


def test_a_negative_effort_cannot_turn_the_step_round():
    workload = workload_for(**PLAIN | {"rounds": 1}, algorithm="fednova")
    cheat = sending(lambda vectors, plan: vectors | {"effort": np.array([-plan.part("effort").bound])})
    honest, bent = (
        chainless.run(workload, [*workload.trainers[:2], *map(wrap, workload.trainers[2:])])[-1]
        for wrap in (lambda t: t, cheat.wrap)
    )
    steps = [references.weights_of(r.after) - references.weights_of(r.before) for r in (honest, bent)]
    assert np.vdot(*steps) > 0.1 * np.vdot(steps[0], steps[0])


def test_cyclic_training_follows_the_drawn_order_and_averages_the_chains_around_a_gap(found):
    settings = PLAIN | {"algorithm": "cyclic", "show_successor": True, "peers": 5, "rounds": 3}
    rehearsal, chains = found({4: "offline"}, validators=3, seats=3, **settings), {}

    def note(transcript, after):
        order = "".join(str(rehearsal.addresses.index(address)) for address in transcript.order)
        chains[transcript.before.state.facts["steps"]] = [list(map(int, chain)) for chain in order.split("4") if chain]

    rehearsal.recorder.on_finalised = note
    assert error_of(final_state(finished(rehearsal)), Problem(rehearsal.workload), references.cyclic, chains) < 5e-4
    assert audit(rehearsal.out).ok


def test_a_handoff_opens_for_the_successor_alone(found):

    rehearsal, seen = found(validators=3, seats=3, **PLAIN, algorithm="cyclic", show_successor=True), []
    rehearsal.recorder.on_finalised = lambda transcript, after: seen.append(transcript)
    step_until(rehearsal.host, lambda ledger: ledger.round_number == 2)
    first, second, *_ = seen[-1].order
    handoff = handoff_in(seen[-1].said[Topic.UPDATE][first][0], 2**30)
    assert [
        p.account.address.lower() for p in rehearsal.participants if opened(handoff.parcel, box_key(p.account))
    ] == [second]
    with pytest.raises(OtherKeyError):
        list(rehearsal.blobs.read(handoff.blob))


def test_a_schedule_sets_each_rounds_rate():
    workload = workload_for(**PLAIN, schedule="cosine", warmup=1)
    last = chainless.run(workload, workload.trainers)[-1].after
    assert error_of(last, Problem(workload), references.cosine_with_warmup) < 2e-3  # the bound lags a rate that doubles
    rates = {
        s: [lr_at(make_charter({"lr": 1, "rounds": 4, "schedule": s}), n) for n in range(5)] for s in ("linear", "step")
    }
    assert rates == {"linear": [1, 0.75, 0.5, 0.25, 0.25], "step": pytest.approx([1, 1, 0.1, 0.01, 0.01])}


def test_sharpness_aware_steps_count_each_batch_once_in_batch_norm():
    model, rows = (
        nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2)),
        rows_of(TensorDataset(torch.randn(8, 3), torch.arange(8) % 2)),
    )
    fit(Task(lambda: model), Charter(algorithm="fedsam", sam=0.05, batch_size=4), model, rows, seed=0)
    assert model[0].num_batches_tracked == 2


def test_a_tasks_own_algorithm_runs_in_the_validators_and_the_audit(found, tmp_path):
    rehearsal = finished(found(validators=3, seats=3, **task_with(tmp_path, MOMENTUM), algorithm="task"))
    assert error_of(final_state(rehearsal), Problem(rehearsal.workload), references.fedavgm) < 5e-4
    assert audit(rehearsal.out, task=tmp_path / "task.py").rounds == 4
    with pytest.raises(InputError, match="algorithm is a function of its task file"):
        audit(rehearsal.out)


def test_a_tasks_train_keeps_a_memory_and_sees_the_servers(tmp_path):
    source = """
def server(change, memory, round):
    memory["rounds"] = round
    return change

def train(model, memory, shared, round):
    memory["calls"] = memory.get("calls", 0) + 1
    assert memory["calls"] == round == shared.get("rounds", 0) + 1
    model[0].bias.data += round
"""
    workload = workload_for(**task_with(tmp_path, source), algorithm="task")
    first, *_, last = chainless.run(workload, workload.trainers)
    assert len(last.updates) == 4
    assert (last.after.arrays["0.bias"] - first.before.arrays["0.bias"]) == pytest.approx(10, rel=1e-3)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "needs a function server"),
        ("def server(weights): ...", "asks for 'weights'"),
        ("def server(change): return change[1:]", "a number for each"),
        ("def server(change): return change / 0", "NaN or infinity"),
        ("def server(change): return change * torch.rand(1).item()", "two different results"),
        ("def server(change, memory):\n    memory['a'] = 'text'\n    return change", "other than named numbers"),
    ],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_a_faulty_server_is_refused_at_the_start(tmp_path, source, message):
    workload = workload_for(**task_with(tmp_path, source), algorithm="task")
    with pytest.raises(InputError, match=message):
        require_workable(workload.recipe.charter, workload.first_state(), workload.recipe.task)


def test_a_server_that_fails_later_leaves_the_weights_as_they_are(tmp_path):
    workload = workload_for(
        **task_with(tmp_path, "def server(change, round): return change * [1, 1, 1][round]"), algorithm="task"
    )
    rounds = chainless.run(workload, workload.trainers)
    assert [(r.after.arrays["0.bias"] != r.before.arrays["0.bias"]).any() for r in rounds] == [True, True, False, False]


def test_a_warm_start_goes_on_from_a_tables_model_with_its_scaling(tmp_path):
    options = {"data": "examples/clinic.csv", "peers": 3, "model": "mlp:8", "rounds": 1, "chain": "anvil"}
    first = simulate("examples/clinic.toml", **options, out=tmp_path / "a")
    second = simulate(
        "examples/clinic.toml", **options, settings={"lr": 1e-6}, start_from=first.model, out=tmp_path / "b"
    )
    assert (len(first.preparation), len(second.preparation), second.audit.ok) == (2, 1, True)
    torch.testing.assert_close(load_file(second.model), load_file(first.model), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"0.bias": None}, "lacks the tensor"),
        ({"extra": torch.ones(1)}, "extra tensor"),
        ({"0.bias": torch.ones(3)}, "has the shape"),
        ({"0.bias": torch.full([10], torch.nan)}, "holds NaN"),
    ],
)
def test_a_warm_start_from_another_model_is_refused(tmp_path, change, message):
    tensors = {"0.weight": torch.ones(10, 64), "0.bias": torch.ones(10)} | change
    save_file({name: value for name, value in tensors.items() if value is not None}, tmp_path / "m.safetensors")
    with pytest.raises(InputError, match=message):
        warmed(workload_for(**PLAIN).first_state(), tmp_path / "m.safetensors", is_table=False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("algorithm=fedavg momentum=0.9", "Add --set algorithm=fedavgm"),
        ("algorithm=fedsgd epochs=2", "takes no epochs"),
        ("algorithm=cyclic", "Accept that with --set show_successor=true"),
        ("algorithm=cyclic show_successor=true rule=scrutiny", "does not go with rule=scrutiny"),
        ("algorithm=fedsvrg rounds=5", "even number"),
        ("algorithm=fedkt rounds=2", "takes one round"),
        ("algorithm=task", "Give that file with --task"),
        ("algorithm=FedProx prox=20", "overshoots"),
        ("algorithm=scaffold compression=low-rank", "does not go with compression"),
        ("algorithm=scaffold privacy=committee rule=median", "need a true sum"),
        ("algorithm=fed-nova dp.epsilon=3", "has no noise"),
        ("algorithm=fedsam dp.epsilon=3", "DP-SGD has its own steps"),
        ("patience=3 dp.epsilon=3 dp.level=peer", "has no noise"),
        ("patience=3 evaluate=false", "held-out rows"),
        ("personal=head veto=true", "no whole new model"),
        ("staleness=1 dp.epsilon=3", "counted twice"),
        ("warmup=10", "leaves no round"),
        ("group=4", "whole groups of 4"),
        ("group=2 admission=open", "fill a group"),
        ("job=stats column=a evaluate=true", "evaluate has no meaning"),
    ],
)
def test_a_method_that_cannot_work_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        make_charter(read_settings(None, dict(pair.split("=") for pair in settings.split())), 10)


@pytest.mark.parametrize(
    ("source", "name"), [("def train(model): ...", "fedprox"), ("def optimizer(parameters): ...", "scaffold")]
)
def test_a_hook_that_would_replace_an_algorithms_steps_is_refused(tmp_path, source, name):
    with pytest.raises(InputError, match=f"algorithm={name}"):
        workload_for(**task_with(tmp_path, source), algorithm=name).first_state()


def test_sharpness_aware_steps_go_with_privacy_for_whole_peers():
    workload = workload_for(
        peers=8, model="linear", rounds=3, algorithm="fedsam", **{"dp.level": "peer", "dp.epsilon": 50}
    )
    assert workload.metrics(chainless.run(workload, workload.trainers)[-1].after)["accuracy"] > 0.5
