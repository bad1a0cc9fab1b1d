"""Who attacks, what is refused, and what a coalition shares."""

import itertools
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from chainless import rounds

from attacks.unruled import trained
from federations import workload_for
from veilsum.errors import InputError
from veilsum.simulation.attacks import HONEST, assign_roles
from veilsum.simulation.attacks.casting import cast_trainers
from veilsum.simulation.attacks.coalition import Member
from veilsum_aggregator.model.state import State


@pytest.fixture
def task(tmp_path):
    def task(source):
        head = "import torch\nfrom torch.utils.data import TensorDataset\ndef model(): return torch.nn.Linear(64, 10)\n"
        (tmp_path / "task.py").write_text(head + textwrap.dedent(source))
        return tmp_path / "task.py"

    return task


@pytest.mark.parametrize(
    ("attacks", "validators", "expected"),
    [
        (["ipm:3"], 5, {"ipm": [17, 18, 19]}),
        (["ipm:3:1"], 5, {"ipm": [0, 18, 19]}),
        (["ipm:6:6"], 20, {"ipm": [0, 3, 6, 10, 13, 16]}),
        (["lie:2:2", "Min_Max:3:2", "fang"], 6, {"lie": [0, 1], "min-max": [2, 4, 19], "fang": [18]}),
        (["ipm:0"], 5, {}),
    ],
)
def test_roles(attacks, validators, expected):
    roles = assign_roles(attacks, 20, validators)
    assert {role: [n for n in range(20) if roles[n] == role] for role in set(roles) - {HONEST}} == expected


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ("honest:1", "is not an attack"),
        ("ipm:2:3", "Lower the last number"),
        ("ipm:6:6", "raise --validators"),
        ("ipm:7:1", "raise --peers"),
        ("ipm:2:", "Write it like ipm:2"),
        ("ipm:2:-1", "Write it like ipm:2"),
        ("ipm:2:1:1", "Write it like ipm:2"),
        ("equivocate:2:1", "Write equivocate:2"),
    ],
)
def test_a_bad_option_is_refused(attack, message):
    with pytest.raises(InputError, match=message):
        assign_roles([attack], 10, 5)


def test_options_are_checked_without_torch_even_with_a_task(task):
    script = """
        import sys
        from veilsum.cli.main import main
        status = main(["simulate", "--task", sys.argv[1], "--attack", "mine:2", "--attack", "mien:1"])
        print(status, "torch" in sys.modules)
    """
    command = [sys.executable, "-c", textwrap.dedent(script), task("def attack_mine(): pass")]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == "2 False\n"
    assert "'mien' is not an attack" in result.stderr
    assert ", mine; or define" in result.stderr


@pytest.mark.parametrize(
    ("attack", "options", "message"),
    [
        ("ipm", {"job": "stats", "column": "0"}, "this federation shares none"),
        ("label-flip", {"data": "diabetes"}, "not one class a row"),
        ("backdoor", {"data": "diabetes"}, "not one class a row"),
    ],
)
def test_an_attack_that_does_not_fit_the_job_is_refused(attack, options, message):
    with pytest.raises(InputError, match=message):
        cast_trainers(workload_for(3, **options), [HONEST, HONEST, attack])


@pytest.mark.parametrize(
    ("attack", "source", "message"),
    [
        (
            "label-flip",
            "def data(path): return [{'input': torch.zeros(64), 'label': n % 2} for n in range(20)]",
            "not two tensors",
        ),
        (
            "backdoor",
            """
            def model(): return torch.nn.EmbeddingBag(5, 2)
            def data(path): return TensorDataset(torch.zeros(20, 3).long(), torch.arange(20) % 2)
            """,
            "are not floats",
        ),
        (
            "class-flip",
            """
            def rows(classes): return TensorDataset(torch.zeros(20, 64), torch.arange(20) % classes)
            def data(path): return rows(5), rows(2)
            """,
            "of class 4, and there are none",
        ),
    ],
)
def test_an_attack_that_does_not_fit_a_tasks_data_is_refused(task, attack, source, message):
    with pytest.raises(InputError, match=message):
        cast_trainers(workload_for(3, data=None, task=task(source)), [HONEST, HONEST, attack])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def attack_mine(gradients): pass", "asks for 'gradients'.*from these: vectors"),
        ("def attack_mine(): pass\ndef attack_min_max(): pass", "name of the built-in min-max"),
        ("def attack_mine(): return 1 / 0", r"attack_mine\(\) failed with ZeroDivisionError.*line 4 of task.py"),
        ("def attack_mine(): pass", r"shape \(2, 650\), or \(650,\)"),
        ("def attack_mine(vectors): return vectors[:, 1:]", r"shape \(2, 650\)"),
        ("def attack_mine(coalition): return coalition.honest[:1]", "each of its 2 peers"),
        ("def attack_mine(memory, step):\n    memory[0] = lambda: 0\n    return step", "pickle"),
    ],
)
def test_a_faulty_attack_in_a_task_file_is_named(task, source, message):
    with pytest.raises(InputError, match=message):
        trained("mine:2", steps=1, peers=4, task=task(source))


def test_a_task_file_that_cannot_be_parsed_is_refused(task):
    with pytest.raises(InputError, match=r"is not Python.*line 4"):
        assign_roles(["mine"], 10, 5, task("def attack_mine(:"))


def test_a_task_files_attack_can_lie_about_rows(task):
    path = task("def attack_half_rows(coalition): return [u._replace(rows=u.rows // 2) for u in coalition.honest]")
    workload = workload_for(3, task=path)
    trainers = cast_trainers(workload, assign_roles(["half-rows"], 3, 2, path))
    updates = next(itertools.islice(rounds(workload, trainers), 1, 2)).updates
    assert updates[2]["rows"] / updates[0]["rows"] == pytest.approx(0.5, abs=0.01)


def test_a_coalition_whose_attack_gives_nan_sits_out(task):
    path = task("def attack_mine(step): return step * float('nan')")
    workload = workload_for(5, task=path)
    _, first = itertools.islice(rounds(workload, cast_trainers(workload, assign_roles(["mine:2"], 5, 2, path))), 2)
    assert list(first.updates) == [0, 1, 2]


def test_a_coalition_trains_once_a_round_whoever_asks_first(monkeypatch):
    workload, roles = workload_for(), [HONEST] * 3 + ["fang"] * 3
    _, first = itertools.islice(rounds(workload, cast_trainers(workload, roles)), 2)
    state, plan, forwards = first.before, first.plan, first.updates
    trainings, train = [], Member.train
    monkeypatch.setattr(Member, "train", lambda member, *given: trainings.append(member.peer) or train(member, *given))
    trainers = cast_trainers(workload, roles)
    for peer in (5, 4, 3, 5):
        assert np.array_equal(trainers[peer].contribute(state, plan, State())[0]["weights"], forwards[peer]["weights"])
    assert trainings == [3, 4, 5]
    assert trainers[:3] == workload.trainers[:3]


@pytest.mark.parametrize("role", ["offline", "withhold"])
def test_a_silent_peer_gives_no_update_in_process(role):
    workload = workload_for(3)
    assert list(next(rounds(workload, cast_trainers(workload, [role, HONEST, HONEST]))).updates) == [1, 2]
