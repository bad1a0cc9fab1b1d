"""Models of the peers' own: layers that stay home, fine-tuning, and distillation."""

from dataclasses import replace

import chainless
import numpy as np
import pytest
import torch
from safetensors.torch import load, load_file

from federations import workload_for
from veilsum.api import InputError, simulate
from veilsum.simulation.workloads import prepare
from veilsum.trainers.distilling import Public
from veilsum.trainers.fitting import fit
from veilsum.trainers.model import built
from veilsum.trainers.own_data import founding_state, own_trainer
from veilsum_aggregator.model.state import State

NORMED = """
import os
import torch
from torch import nn
from torch.utils.data import TensorDataset

def model():
    return nn.Sequential(nn.Linear(64, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 10))

def data(path):
    return TensorDataset(torch.randn(40, 64), torch.arange(40) % 10)

def public():
    return torch.full((20, 64), float(os.environ.get("PUBLIC", 0)))
"""


@pytest.fixture
def task(tmp_path):
    (path := tmp_path / "task.py").write_text(NORMED)
    return path


def test_personal_layers_never_travel_and_each_peer_learns_what_it_gained(tmp_path, task):
    settings = {"personal": "BatchNorm, head", "finetune": 1, "epochs": 2}
    options = {"data": "digits", "task": task, "peers": 10, "validators": 3, "rounds": 6, "chain": "anvil"}
    run = simulate(**options, settings=settings, out=tmp_path / "run")
    shared, first, second = map(load_file, [run.model, *(f"{run.personal}/peer-{n}.safetensors" for n in (0, 1))])
    assert (shared["1.num_batches_tracked"], first["1.num_batches_tracked"]) == (0, 13 * 4)
    assert not torch.equal(first["3.weight"], second["3.weight"])
    assert (run.audit.ok, run.metrics) == (True, run.audit.evaluation.metrics)
    assert all(
        peer.gain.rows == 28 and peer.gain.personal["accuracy"] > 0.5 and not peer.gain.shared for peer in run.peers
    )


def test_a_personal_head_matches_training_by_hand():
    workload = workload_for(peers=3, personal=["head"], rule="none", rounds=3, split="shards:3")
    last, origin = chainless.run(workload, workload.trainers)[-1], workload.first_state()
    models = [built(workload.task, 0) for _ in workload.trainers]
    body = {name: torch.tensor(array) for name, array in origin.arrays.items() if not name.startswith("4.")}
    for step in range(3):
        for model, trainer in zip(models, workload.trainers, strict=True):
            model.load_state_dict(body, strict=False)
            fit(workload.task, trainer.charter, model, trainer.rows, trainer.training_seed(step))
        shares = [len(t.rows) / sum(len(t.rows) for t in workload.trainers) for t in workload.trainers]
        body = {name: sum(s * m.state_dict()[name] for s, m in zip(shares, models, strict=True)) for name in body}
    assert last.plan.part("weights").length == sum(value.numel() for value in body.values())
    torch.testing.assert_close({name: torch.tensor(last.after.arrays[name]) for name in body}, body, atol=2e-4, rtol=0)


def test_fine_tuning_beats_both_the_shared_model_and_training_alone():
    workload = workload_for(peers=20, split="dirichlet:0.5", finetune=3, rounds=10, algorithm="fedavgm", model="linear")
    rounds = chainless.run(workload, workload.trainers)
    gains = [trainer.personalise(rounds[0].before, rounds[-1].after, State()).gain for trainer in workload.trainers]
    personal, shared, alone = (
        np.mean([getattr(g, kind)["loss"] for g in gains]) for kind in ("personal", "shared", "alone")
    )
    assert personal < min(shared, alone)


@pytest.mark.parametrize(
    ("names", "message"),
    [(["batchnorm"], "no 'batchnorm'"), (["7"], "a layer: 0, 2, 4"), (["0", "2", "head"], "no weights to share")],
)
def test_personal_layers_that_the_model_lacks_are_refused(names, message):
    with pytest.raises(InputError, match=message):
        workload_for(personal=names).first_state()


def test_peers_with_different_architectures_gain_by_distillation(tmp_path):
    options = {
        "peers": 8,
        "validators": 3,
        "model": "mlp:32",
        "rounds": 3,
        "own_models": ["linear", "mlp:64"],
        "chain": "anvil",
    }
    run = simulate(**options, settings={"algorithm": "feded", "epochs": 8}, out=tmp_path / "run")
    assert [len(load_file(f"{run.personal}/peer-{n}.safetensors")) for n in range(3)] == [2, 6, 2]
    assert np.mean([peer.gain.personal["accuracy"] - peer.gain.alone["accuracy"] for peer in run.peers]) > 0.02
    assert (run.audit.ok, list(load_file(run.model))) == (True, ["labels"])
    assert run.metrics["accuracy"] > 0.75


@pytest.mark.parametrize("name", ["feded", "fedkt"])
def test_the_labels_are_the_plain_mean_of_the_peers_predictions_or_votes(name):
    recipe = workload_for(peers=4, split="sizes:1:2", algorithm=name, rounds=1, rule="none").recipe
    workload = prepare(replace(recipe, own_models=("linear", "mlp:8")), print)
    (only,), expected = chainless.run(workload, workload.trainers), 0
    for trainer in workload.trainers:
        fit(trainer.task, trainer.charter, model := built(trainer.task, trainer.seed), trainer.rows, trainer.seed)
        chances = model(trainer.public.inputs).softmax(1).detach().numpy()
        expected += chances if name == "feded" else np.eye(10)[chances.argmax(1)]
    np.testing.assert_allclose(only.after.arrays["labels"].T, expected / 4, atol=1e-3)


def test_a_real_peer_must_have_the_founders_public_inputs_and_classes(task, tmp_path, monkeypatch):
    charter = workload_for(task=task, algorithm="feded").recipe.charter
    origin, trainer = founding_state(charter, None, task), own_trainer(charter, "any", task, own_model="mlp:4")
    trainer.rehearse(origin)
    trainer.train_once(origin)
    assert load(trainer.personalise(origin, origin, State()).safetensors)["0.weight"].shape == (4, 64)
    (other := tmp_path / "other.py").write_text("import torch\ndef model(): return torch.nn.Linear(64, 11)")
    with pytest.raises(InputError, match="one for each of the classes"):
        own_trainer(charter, "any", task, own_model=str(other)).rehearse(origin)
    monkeypatch.setenv("PUBLIC", "1")
    with pytest.raises(InputError, match="other inputs than it gave the founder"):
        own_trainer(charter, "any", task).rehearse(origin)
    with pytest.raises(InputError, match="Add a function public"):
        Public.of(workload_for().task)
