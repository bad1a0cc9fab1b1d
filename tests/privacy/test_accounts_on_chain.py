"""What each peer says that it has spent, and what the audit makes of it."""

import csv
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import pytest

from federations import finished, history, posted, workload_for
from veilsum.api import audit
from veilsum.charter.budget import Budget
from veilsum.simulation.attacks import Attack
from veilsum_aggregator.model.messages import Submission, Topic
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import decode

LOCAL = {"dp.level": "local", "dp.epsilon": 5, "seats": 3, "model": "linear", "data": "iris", "rounds": 2}


def remembering(change):
    """A peer that trains honestly, and then posts `change` of its account."""

    def wrap(honest):
        memories = [State()]

        def contribute(state, plan, memory):
            vectors, memories[0] = honest.contribute(state, plan, memories[0])
            return vectors, change(Budget.recall(memories[0]))

        return SimpleNamespace(contribute=contribute)

    return Attack(wrap=wrap)


def claiming(**fields):
    return remembering(lambda budget: msgspec.structs.replace(budget, **fields).kept_in(State()))


@pytest.fixture(scope="module")
def mixed(found):
    attacks = {
        1: claiming(rounds=0, epsilon=0.0),
        2: claiming(noise=1.0, epsilon=4.9),
        3: remembering(lambda budget: State()),
        4: claiming(noise=1e-300),
    }
    return finished(found(attacks, validators=3, peers=5, **LOCAL))


def test_an_honest_account_is_recomputed_and_stands_in_each_report(mixed, tmp_path):
    honest, spent = mixed.addresses[0], mixed.epsilon_spent(0)
    report = audit(mixed.out, peer=honest, csv=tmp_path / "audit.csv")
    assert 3 < spent == pytest.approx(report.statement.account.epsilon)
    assert [part.epsilon > 0 for part in report.statement.rounds] == [False, True, True]
    assert not report.statement.findings
    with (tmp_path / "audit.csv").open() as file:
        assert float(list(csv.DictReader(file))[-1]["epsilon"]) == pytest.approx(spent)
    assert audit(mixed.out, keyless=True).epsilon is None


def test_false_accounts_are_named_but_no_trainer_can_fail_the_audit(mixed):
    report = audit(mixed.out)
    assert report.ok
    assert {(mixed.addresses.index(f.party), f.what) for f in report.outvoted} >= {
        (2, "Its updates have cost more than dp.epsilon=5."),
        (1, "Its privacy account shows less than its updates have cost."),
        (3, "It sent an update with no privacy account."),
        (4, "It sent an update with no privacy account."),
    }
    assert report.epsilon > 5
    assert audit(mixed.out, peer=mixed.addresses[1]).statement.account.epsilon == pytest.approx(mixed.epsilon_spent(0))


def test_steps_are_counted_from_the_claimed_rows_and_not_taken_on_trust(found):
    settings = LOCAL | {"dp.level": "record", "rounds": 1}
    rehearsal = finished(found({1: claiming(round_steps=0, epsilon=0.25)}, validators=3, peers=3, **settings))
    statement = audit(rehearsal.out, peer=rehearsal.addresses[1]).statement
    assert statement.account.epsilon > 3
    assert {f.what for f in statement.findings} == {"Its privacy account shows less than its updates have cost."}


def test_recomputing_imports_no_torch(mixed):
    script = "import sys, veilsum.api as v; assert v.audit(sys.argv[1]).epsilon and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, mixed.out], check=True, timeout=200)


def test_a_federation_of_an_earlier_charter_posts_its_updates_as_it_always_did(found, net):
    workload = workload_for(peers=3, **{"dp.epsilon": 5, "seats": 3, "model": "linear", "data": "iris", "rounds": 1})
    charter = msgspec.structs.replace(workload.recipe.charter, version=2)
    object.__setattr__(workload.recipe, "charter", charter)
    rehearsal = finished(found(validators=3, workload=workload))
    assert len([decode(event.message.body, Submission) for event in posted(history(net, rehearsal), Topic.UPDATE)]) == 6
    report = audit(rehearsal.out)
    assert (report.ok, report.epsilon, report.outvoted) == (True, None, [])
    assert any("in its journal alone" in line for line in report.unchecked)
