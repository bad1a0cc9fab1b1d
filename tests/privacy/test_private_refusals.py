"""What cannot keep the promise is refused before anything starts."""

import numpy as np
import pytest
import torch
from torch import nn

from federations import final_state, finished, rounds_of, workload_for
from veilsum.api import InputError
from veilsum.charter.budget import Budget
from veilsum.charter.jobs import job_of
from veilsum.charter.reading import make_charter
from veilsum.trainers.loading import rows_of
from veilsum.trainers.model import ModelTrainer, first_model
from veilsum.trainers.own_data import founding_state, own_trainer
from veilsum.trainers.task import Task
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.state import State

CHARTER = make_charter({"dp.epsilon": 3})
ROWS = rows_of([(torch.randn(4), torch.tensor(place % 2)) for place in range(8)])
DECLARED = {"target": "outcome", "classes": ["well", "ill"], "categories": ["ward", "age"], "batch_size": 1000}


class Centred(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.register_buffer("centre", torch.zeros(4))

    def forward(self, x):
        self.centre = 0.9 * self.centre + 0.1 * x.mean(dim=0)
        return super().forward(x - self.centre)


def with_norm(norm):
    return Task(lambda: nn.Sequential(norm(), nn.Linear(4, 2)))


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (with_norm(lambda: nn.BatchNorm1d(4)), "layer '0' is a BatchNorm.*Use GroupNorm"),
        (with_norm(lambda: nn.BatchNorm1d(4, affine=False)), "is a BatchNorm"),
        (with_norm(nn.LazyBatchNorm1d), "is a BatchNorm"),
        (Task(Centred), "changes its centre"),
        (Task(lambda: nn.Linear(4, 2), hooks={"train": lambda model: None}), r"cannot run the task's train\(\)"),
        (Task(lambda: nn.Linear(4, 2), loss=lambda output, target: output[1, 0]), "batch of one.*IndexError"),
    ],
)
def test_a_task_is_refused_by_the_founder_and_by_each_peer(task, message):
    with pytest.raises(InputError, match=message):
        first_model(task, CHARTER, ROWS, seed=0)
    with pytest.raises(InputError, match=message):
        ModelTrainer(task, CHARTER, ROWS, seed=0).rehearse(first_model(task, make_charter({}), ROWS, seed=0))


def test_a_founder_with_no_data_is_refused_too():
    with pytest.raises(InputError, match="is a BatchNorm"):
        first_model(with_norm(lambda: nn.BatchNorm1d(4)), CHARTER, None, seed=0)
    with pytest.raises(InputError, match=r"Raise dp\.epsilon"):
        first_model(Task(lambda: nn.Linear(4, 2)), make_charter({"dp.epsilon": 1e-4}), None, seed=0)


@pytest.fixture
def table(tmp_path):
    lines = [f"{'abc'[row % 3]},{30 + row % 5},{['well', 'ill'][row % 2]}" for row in range(20)]
    (path := tmp_path / "ward.csv").write_text("\n".join(["ward,age,outcome", *lines]))
    return str(path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"categories": ["ward"]}, "'age' holds numbers"),
        ({"categories": ["ward"], "ranges": ["age:9:1"]}, "lower number first"),
        ({"categories": ["ward"], "ranges": ["age:nan:1"]}, "lower number first"),
        ({"categories": [], "ranges": ["ward:0:1"]}, "ward"),
        ({"categories": ["ward"], "ranges": ["age:0:9", "outcome:0:1"]}, "a target that has classes"),
        ({"classes": []}, "classes of 'outcome' cannot come from the founder's rows"),
        ({"categories": ["age"]}, "Add --set 'categories=age,ward'"),
    ],
)
def test_a_table_whose_scaling_or_schema_would_show_rows_is_refused(table, settings, message):
    with pytest.raises(InputError, match=message):
        founding_state(make_charter(DECLARED | {"dp.epsilon": 3} | settings), table, None)


def test_a_peer_sends_no_exact_sums_whatever_the_founder_did(table):
    settings = DECLARED | {"categories": ["ward"]}
    origin = founding_state(make_charter(settings), table, None)
    with pytest.raises(InputError, match="'age' holds numbers"):
        own_trainer(make_charter(settings | {"dp.epsilon": 3}), table, None).rehearse(origin)


def test_numbers_with_declared_ranges_train_privately_with_no_scaling_round(found, tmp_path):
    rng = np.random.default_rng(0)
    ages, debts = rng.uniform(18, 90, 3000), rng.uniform(0, 1e6, 3000)
    lines = (f"{age},{debt},{int(age / 90 + debt / 1e6 > 1.1)}\n" for age, debt in zip(ages, debts, strict=True))
    (table := tmp_path / "t.csv").write_text("Age,debt,y\n" + "".join(lines))
    settings = {"target": "y", "classes": ["0", "1"], "dp.epsilon": 5, "model": "linear", "batch_size": 200, "lr": 2}
    with pytest.raises(InputError, match="Add 'debt' to it"):
        workload_for(data=str(table), **settings, ranges=["age:18:90"]).first_state()
    rehearsal = found(validators=3, peers=3, seats=3, data=str(table), **settings, ranges=["age:18:90", "debt:0:1e6"])
    assert rounds_of(finished(rehearsal))[-1].metrics["accuracy"] > 0.9
    assert (len(rehearsal.recorder.closed), final_state(rehearsal).arrays["means"].tolist()) == (3, [54, 5e5])

    unscaled = workload_for(data=str(table), target="y", model="linear").first_state()  # as a founder could forge it
    with pytest.raises(CannotContributeError, match="exact sums"):
        rehearsal.workload.trainers[0].contribute(unscaled, None, State())


def test_a_table_of_declared_categories_trains_privately_and_a_check_costs_nothing(table):
    charter = make_charter(DECLARED | {"dp.epsilon": 3})
    origin, trainer = founding_state(charter, table, None), own_trainer(charter, table, None)
    trainer.rehearse(origin)
    trainer.train_once(origin)
    vectors, memory = trainer.contribute(origin, job_of(charter, origin).plan(origin), State())
    assert Budget.recall(memory).rounds == 1
    assert np.flatnonzero(vectors["weights.lengths"]) > 0
