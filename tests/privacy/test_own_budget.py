"""Real peers train privately, and one of them under a stricter budget than the charter's."""

from contextlib import closing

import pytest

from consortium import found_with, make_members
from veilsum import api
from veilsum.charter.budget import Budget
from veilsum.runtime.journal import JournalFile, SqliteJournal
from veilsum.testnet.local import local_testnet

LISTEN = {"listen": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def net():
    # Not the shared one, whose clock simulations move.
    with local_testnet("anvil", print) as started:
        yield started


def test_it_holds_although_a_later_start_leaves_it_out(net, tmp_path):
    members = make_members(tmp_path, 3, net)
    federation, _ = found_with(net, members, rounds=1, batch_size=100, **{"dp.epsilon": 8})
    careful = members[0]
    for epsilon, words in [(9, "at most the charter's 8"), (float("nan"), "above 0"), (1e-9, "Not even one round")]:
        with pytest.raises(api.InputError, match=words):
            careful.serve(epsilon=epsilon, **LISTEN).result(60)
    careful.serve(epsilon=0.5, check=True, **LISTEN).result(60)  # which binds it to nothing
    with pytest.raises(api.InputError, match="No other member could reach"):
        careful.serve(epsilon=2).result(60)
    with pytest.raises(api.InputError, match="cannot be raised"):
        careful.serve(epsilon=3, **LISTEN).result(60)

    for peer in [member.serve(linger_s=2, **LISTEN) for member in members]:
        peer.result(180)
    budgets = []
    for member in members:
        with closing(JournalFile(member.home / "federations" / federation / "peer.sqlite")) as file:
            budgets.append(Budget.recall(SqliteJournal(file, member.address).memory()))
    assert [budget.rounds for budget in budgets] == [2, 2, 2]
    assert 1.5 < budgets[0].epsilon <= 2 < 6 < budgets[1].epsilon <= 8
    assert budgets[0].noise > 2 * budgets[1].noise
