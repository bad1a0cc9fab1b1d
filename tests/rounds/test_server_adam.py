"""Without `debias`, `algorithm = "fedadam"` moves the weights as the paper does, and only averages the buffers."""

import math

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from federations import final_state, finished, rounds_of
from veilsum.api import audit, export
from veilsum.trainers.fitting import fit
from veilsum.trainers.model import model_at
from veilsum.trainers.tensors import state_dict_of
from veilsum_aggregator.jobs.servers import ServerAdam

SERVER_LR = 0.03
# The last input has a variance of 1e-4, which the running variance nears from 1 in the first round.
TASK = """
import torch
from torch import nn

def model():
    return nn.Sequential(nn.BatchNorm1d(3, momentum=0.9), nn.Linear(3, 2))

def data(path):
    y = torch.arange(500) % 2
    x = torch.randn(500, 3) * torch.tensor([1, 1, 0.01])
    x[:, 0] += 4 * y
    return torch.utils.data.TensorDataset(x, y)
"""


@pytest.fixture(scope="module")
def rehearsal(found, tmp_path_factory):
    task = tmp_path_factory.mktemp("adam") / "task.py"
    task.write_text(TASK)
    settings = {"algorithm": "fedadam", "server_lr": SERVER_LR, "rounds": 3, "batch_size": 10, "seats": 3}
    settings["debias"] = False
    return finished(found(validators=3, peers=3, split="sizes:1:2:7", task=task, data=None, **settings))


def float_fedadam(workload):
    """Algorithm 2 of Reddi et al. It shares only local training with Veilsum."""
    charter, origin = workload.recipe.charter, workload.first_state()
    shared = {name: value.double() for name, value in state_dict_of(origin).items()}
    weights = dict(workload.task.model().named_parameters())
    m, v = dict.fromkeys(weights, 0), dict.fromkeys(weights, 1e-6)
    for step in range(charter.rounds):
        delta = dict.fromkeys(shared, 0)
        for trainer in workload.trainers:
            local = model_at(workload.task, origin)
            local.load_state_dict(shared)
            fit(workload.task, charter, local, trainer.rows, trainer.training_seed(step))
            for name, value in local.state_dict().items():
                delta[name] += (value - shared[name]) * len(trainer.rows) / len(workload.train)
        for name in weights:
            m[name], v[name] = 0.9 * m[name] + 0.1 * delta[name], 0.99 * v[name] + 0.01 * delta[name] ** 2
            delta[name] = SERVER_LR * m[name] / (v[name].sqrt() + 1e-3)
        shared = {name: value + delta[name] for name, value in shared.items()}
    return shared


def test_the_model_is_that_of_float_fedadam(rehearsal):
    ours, plain = state_dict_of(final_state(rehearsal)), float_fedadam(rehearsal.workload)
    for name in ("0.weight", "0.bias", "1.weight", "1.bias", "0.running_mean", "0.running_var"):
        torch.testing.assert_close(ours[name].double(), plain[name], atol=2e-4, rtol=0)


def test_a_running_variance_near_1e_4_stays_positive(rehearsal):
    assert 3e-5 < final_state(rehearsal).arrays["0.running_var"][2] < 3e-4
    assert all(math.isfinite(report.metrics["loss"]) for report in rounds_of(rehearsal))


def test_the_audit_replays_it_and_the_export_holds_no_moments(rehearsal, tmp_path):
    assert audit(rehearsal.out).findings == []
    export(rehearsal.out, tmp_path / "model.safetensors")
    rehearsal.workload.task.model().load_state_dict(load_file(tmp_path / "model.safetensors"), strict=True)


def test_no_change_however_large_spoils_the_moments():
    moments = {}
    for change in ([1e60, -1e25, 1e-60, 0.0], [-1.0, 1.0, 0.0, 0.0]):
        step, moments = ServerAdam(lr=1).step(np.array(change), moments)
        assert (np.abs(step) <= 1.001).all()
        assert all(np.isfinite(moment).all() for moment in moments.values())
