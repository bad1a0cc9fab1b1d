"""A journal that an earlier release wrote must open whole. Never make one here again. Its keys guard nothing.

It is a training validator's, after two rounds with dp.epsilon=3 and rounds=2.
"""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

from veilsum.chain.signatures import Domain
from veilsum.charter.budget import Budget
from veilsum.charter.reading import make_charter
from veilsum.runtime.journal import JournalFile, SqliteJournal
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.messages import Topic
from veilsum_aggregator.veils.pieces import public_key

PEER = "0x040cbe55a424a238dd41a6992b26ec45a92999ef"
DOMAIN = Domain(31337, "0xf987032b5fd8d027a4381a0fa9037ef7f94c19b4")
OPENED_STATES = [
    "2761ec5f695e5e4f575c3a7e0b8336b60a4e1c13f0e17208facb6dab4ed181f2",
    "c8bedc339c4e1b32cb76f5884bcdecbc2bc22e7ea8682ec22aea655923ed4694",
]


@pytest.fixture
def file(tmp_path):
    copy = shutil.copy(Path(__file__).parent / "journal-1.sqlite", tmp_path)
    with closing(JournalFile(Path(copy))) as opened:
        yield opened


def test_a_journal_of_format_1_keeps_its_messages_openings_keys_and_pins(file):
    journal = SqliteJournal(file, PEER)
    said = [journal.said(round_) for round_ in (0, 1)]
    each_round = {Topic.UPDATE, Topic.BOUND, Topic.SET, Topic.SUM, Topic.VOTE}
    assert [set(messages) for messages in said] == [{Topic.DEAL, *each_round}, each_round]
    assert {DOMAIN.signer(message) for messages in said for message in messages.values()} == {PEER}
    assert [journal.outcome(round_).vote() for round_ in (0, 1)] == [messages[Topic.VOTE].body for messages in said]
    opened = {journal.opened_set(bytes.fromhex(state)) for state in OPENED_STATES}
    assert opened == {messages[Topic.SUM].inputs for messages in said}
    assert [len(journal.seat_keys_before(round_)) for round_ in (0, 1)] == [1, 2]
    assert all(public_key(journal.seat_key(public)) == public for public in journal.seat_keys_before(1))
    assert len(file.rows("SELECT cid FROM pins WHERE round < 1")) == 3


def test_its_privacy_budget_goes_on_from_where_it_was(file):
    budget, charter = Budget.recall(SqliteJournal(file, PEER).memory()), make_charter({"dp.epsilon": 3, "rounds": 2})
    assert (budget.rows, budget.rounds, budget.epsilon) == (154, 2, pytest.approx(2.254, abs=1e-3))
    spent = budget.after_round(charter).after_round(charter)
    with pytest.raises(CannotContributeError, match="budget is spent"):
        spent.after_round(charter)
