"""Members that each hold only their own file."""

from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from federations import finished, rounds_of, workload_for
from veilsum.charter.reading import make_charter, read_settings
from veilsum.charter.task_file import task_source
from veilsum.errors import InputError
from veilsum.trainers import own_data
from veilsum.trainers.own_data import founding_state, own_trainer
from veilsum_aggregator.model.interfaces import CannotContributeError

CLINIC = Path(__file__).parents[2] / "examples" / "clinic.csv"
CHARTER = make_charter(read_settings(CLINIC.with_suffix(".toml"), {"seats": 3, "rounds": 2}))
TASK = """
import os, torch
from torch import nn

def model():
    base = nn.Linear(8, 2**16).requires_grad_(False)
    nn.init.constant_(base.weight, float(os.environ["BASE"]))
    head = nn.Linear(2**16, int(os.environ["OUTPUTS"]))
    return nn.Sequential(base, head, *[nn.BatchNorm1d(2)] * int(os.environ["EXTRA"]))

def data(path):
    return [(torch.ones(8), 0)] * int(path)
"""


def test_members_with_differently_saved_tables_learn_together(found, tmp_path):
    frame = pl.read_csv(CLINIC)
    frame[:100].write_csv(tmp_path / "0")
    second = frame[100:250].drop("patient_id").rename(str.upper).with_columns(notes=pl.lit("seen"))
    second.select(reversed(second.columns)).write_csv(tmp_path / "1", separator=";", decimal_comma=True)
    frame[250:].with_columns(pl.col("smoker") == "yes", pl.col("ward").str.to_titlecase()).write_parquet(tmp_path / "2")
    origin = founding_state(CHARTER, str(tmp_path / "0"), None)
    trainers = [own_trainer(CHARTER, str(tmp_path / name), None) for name in "012"]
    assert [trainer.rows for trainer in trainers] == [100, 150, 150]
    trainers[1].rehearse(origin)
    trainers[1].train_once(origin)
    workload = workload_for(data=str(CLINIC), **read_settings(CLINIC.with_suffix(".toml"), {"seats": 3, "rounds": 2}))
    workload.trainers, workload.first_state = trainers, lambda: origin
    assert rounds_of(finished(found(workload=workload, validators=3)))[-1].metrics["auc"] > 0.95


def test_the_first_state_shows_nothing_of_the_founders_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(own_data, "_seed", lambda: 0)
    pl.read_csv(CLINIC)[:50].write_csv(tmp_path / "few.csv")
    assert len({founding_state(CHARTER, str(path), None).hash for path in (CLINIC, tmp_path / "few.csv")}) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("platelets", "plt", "no column 'platelets'"), ("recovered", "well", "'well' .* not one of the federation's")],
)
def test_a_table_that_does_not_fit_is_named(tmp_path, old, new, message):
    (tmp_path / "t.csv").write_text(CLINIC.read_text().replace(old, new))
    origin, trainer = founding_state(CHARTER, str(CLINIC), None), own_trainer(CHARTER, str(tmp_path / "t.csv"), None)
    with pytest.raises(InputError, match=message):
        trainer.rehearse(origin)
    with pytest.raises(CannotContributeError, match=message):
        trainer.contribute(origin, None, None)


def test_stats_need_a_value(tmp_path):
    charter = make_charter({"job": "stats", "column": "age"})
    origin = founding_state(charter, None, None)
    own_trainer(charter, str(CLINIC), None).rehearse(origin)
    (tmp_path / "t.csv").write_text("age,ward\nNA,east\n")
    with pytest.raises(InputError, match="no value in the column"):
        own_trainer(charter, str(tmp_path / "t.csv"), None).rehearse(origin)


@pytest.fixture
def task(tmp_path, monkeypatch):
    for name, value in {"BASE": "0.5", "OUTPUTS": "2", "EXTRA": "0"}.items():
        monkeypatch.setenv(name, value)
    (path := tmp_path / "task.py").write_text(TASK)
    charter = make_charter({"task": task_source(path)[1]})
    return SimpleNamespace(path=path, charter=charter, origin=founding_state(charter, None, path))


def test_only_frozen_tensors_that_every_peer_can_make_are_left_out(task):
    assert set(task.origin.arrays) == {"0.bias", "1.weight", "1.bias"}
    own_trainer(task.charter, "4", task.path).rehearse(task.origin)
    with pytest.raises(InputError, match="no rows"):
        own_trainer(task.charter, "0", task.path)
    with pytest.raises(InputError, match="Give that file with --task"):
        own_trainer(task.charter, "4", None)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("BASE", "0.25", "frozen 0.weight has other values"),
        ("OUTPUTS", "3", r"1.weight has the shape \[3, 65536\], not \[2, 65536\]"),
        ("EXTRA", "1", "extra tensor '2.bias'"),
    ],
)
def test_another_model_is_named(task, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=message):
        own_trainer(task.charter, "4", task.path).rehearse(task.origin)


def test_lazy_layers_take_only_a_shape_from_the_founder(tmp_path):
    (path := tmp_path / "task.py").write_text(
        "import torch\nfrom torch import nn\n"
        "def model(): return nn.Sequential(nn.LazyBatchNorm1d(), nn.LazyLinear(2))\n"
        "def data(path): return [(torch.full((3,), 9.0), 1)] * 4\n"
        "def evaluate(model, loader): return {'n': len([model.train()(x) for x, _ in loader])}\n"
    )
    charter = make_charter({"task": task_source(path)[1]})
    assert founding_state(charter, "any", path).arrays["0.running_mean"].tolist() == [0, 0, 0]
    with pytest.raises(InputError, match="Give --data"):
        founding_state(charter, None, path)
