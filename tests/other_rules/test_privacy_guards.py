"""What keeps a private run within its budget, and shows what it spent."""

from contextlib import closing
from unittest.mock import Mock

import pytest

from veilsum.api import InputError, simulate, vote
from veilsum.chain.follower import Follower
from veilsum.charter.reading import make_charter
from veilsum.charter.units import COIN
from veilsum.cli.printing import simulation_lines
from veilsum.member.serving import Service
from veilsum.runtime.journal import JournalFile

PRIVATE = {"dp.epsilon": 3, "model": "linear", "batch_size": 512}


def test_a_peer_that_has_lost_its_journal_refuses_to_train(found, tmp_path):
    rehearsal = found(peers=3, validators=3, seats=3, **PRIVATE)

    def check(journal):
        with closing(JournalFile(journal)) as file:
            account, charter = rehearsal.participants[0].account, rehearsal.workload.recipe.charter
            service = Service(account, Follower(rehearsal.federation), charter, Mock(journal_file=file), COIN)
            service.check_standing(has_data=True)

    check(tmp_path / "new.sqlite")
    while not rehearsal.recorder.closed:
        rehearsal.host.step()
    check(rehearsal.journal_path)
    with pytest.raises(InputError, match="no account of the privacy"):
        check(tmp_path / "new.sqlite")


def test_a_private_run_cannot_be_extended(monkeypatch):
    membership = Mock(charter=lambda ledger: make_charter(PRIVATE))
    membership.follow().ledger.exchange = None
    monkeypatch.setattr("veilsum.commands.governing.membership_in", lambda where: membership)
    with pytest.raises(InputError, match="sized to the charter's rounds"):
        vote("extend", 5, password="")


def test_a_simulation_gives_each_peers_epsilon(tmp_path):
    run = simulate(peers=3, rounds=1, settings=PRIVATE, chain="anvil", out=tmp_path)
    assert all(1 < peer.epsilon < 3 for peer in run.peers)
    assert f"Epsilon spent: {run.peers[0].epsilon:.3g} by peer" in "".join(simulation_lines(run))
