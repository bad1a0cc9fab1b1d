"""What a relay takes, when it posts it and what it spends, against the real contract."""

import os
from unittest.mock import Mock

import pytest
from eth_account import Account
from msgspec.structs import replace

from chain.deployed import deploy
from veilsum.chain import gas
from veilsum.chain.follower import Follower
from veilsum.chain.rpc import Rpc
from veilsum.errors import InputError
from veilsum.runtime import purse
from veilsum.runtime.batcher import Batcher
from veilsum.runtime.offers import MAX_BODY_BYTES, MAX_UPDATE_BYTES, Answer, Offer, linger_s
from veilsum.runtime.purse import Purse
from veilsum_aggregator.model.events import NOBODY, Motion, MotionKind, Outcome, Posted
from veilsum_aggregator.model.messages import Card, Topic
from veilsum_aggregator.model.wire import encode

PLENTY_WEI = 10**20
SET_HASH = bytes([7]) * 32


class Rig:
    """Five seats and three more trainers, in their first round."""

    def __init__(self, net):
        self.net, self.payer, *self.members = net, *(Account.create() for _ in range(9))
        self.seats, self.trainers = self.members[:5], self.members[5:]
        for account in (self.payer, *self.members):
            net.fund(account.address, PLENTY_WEI)
        federation = self.federation = deploy(Rpc(net.rpc_url), self.seats[0], [seat.address for seat in self.seats])
        federation.transact(self.seats[0], "invite", [trainer.address for trainer in self.trainers])
        for member in self.members:
            federation.transact(member, "join", encode(Card(True, bytes(32), bytes(32))), value_wei=1000)
        federation.transact(self.seats[0], "start")
        self.follower = Follower(federation)
        self.linger_s = linger_s(self.follower.ledger.terms, Topic.BOUND)
        self.start()

    def start(self, daily_wei=PLENTY_WEI, path=None):
        self.purse = Purse(self.federation, self.payer, daily_wei, path)
        self.batcher = Batcher(self.follower, self.purse)

    def sign(self, sender, topic, body=b"body", round_=0, inputs=SET_HASH):
        return self.federation.domain.sign(sender, round_, topic, inputs, body)

    def offer(self, senders, topic, body=b"body", cohort=8, outcome=None, **fields):
        return {self.batcher.offer(Offer(self.sign(s, topic, body, **fields), cohort, outcome)) for s in senders}

    def tick(self, now=0):
        """What each transaction recorded: a topic for a message, and a name for any other event."""
        self.follower.sync()
        self.batcher.post_due(now)
        mined = {}
        self.follower.sync(lambda entry: mined.setdefault(entry.transaction, []).append(entry.event))
        return [[e.message.topic if isinstance(e, Posted) else type(e).__name__ for e in tx] for tx in mined.values()]


@pytest.fixture
def rig(net):
    return Rig(net)


def test_a_batch_leaves_once_the_cohort_has_spoken_by_whatever_way(rig):
    rig.offer(rig.members[:5], Topic.UPDATE, cohort=7)
    assert rig.offer(rig.members[5:6], Topic.UPDATE, cohort=1) == {Answer.TAKEN}
    assert rig.tick() == []
    rig.federation.transact(rig.members[6], "post", [rig.sign(rig.members[6], Topic.UPDATE)])
    assert rig.tick() == [[Topic.UPDATE] * 6]
    assert rig.batcher.due_at() is None


def test_a_silent_seat_is_waited_for_once_and_again_after_it_is_back(rig):
    rig.offer(rig.seats[:4], Topic.DRAW)
    assert rig.tick(50) == rig.tick(49 + rig.linger_s) == []
    assert rig.tick(rig.batcher.due_at()) == [[Topic.DRAW] * 4]
    rig.offer(rig.seats[:4], Topic.SCORE)
    assert rig.tick() == [[Topic.SCORE] * 4]
    rig.offer(rig.seats[1:], Topic.LOSSES)
    assert rig.tick() == []


def test_earlier_topics_go_first(rig):
    rig.offer(rig.seats, Topic.SCORE)
    rig.offer(rig.seats[:1], Topic.BOUND)
    assert rig.tick() == [[Topic.BOUND] + [Topic.SCORE] * 5]


def test_what_the_contract_would_not_record_is_refused_and_sinks_nothing(rig):
    seat, trainer, gone = rig.seats[0], *rig.trainers[:2]
    rig.federation.transact(gone, "resign")
    rig.follower.sync()
    good = rig.sign(seat, Topic.DRAW)
    assert rig.offer(rig.seats, Topic.DRAW) == rig.offer([seat], Topic.DRAW) == {Answer.TAKEN}
    refusals = {
        rig.sign(seat, 16): Answer.MALFORMED,
        replace(good, topic=2**300): Answer.MALFORMED,
        replace(good, inputs=b"short"): Answer.MALFORMED,
        rig.sign(seat, Topic.SCORE, bytes(MAX_BODY_BYTES + 1)): Answer.TOO_LARGE,
        rig.sign(trainer, Topic.UPDATE, bytes(MAX_UPDATE_BYTES + 1)): Answer.TOO_LARGE,
        rig.sign(seat, Topic.BOUND, round_=2): Answer.OTHER_ROUND,
        replace(good, round=-1): Answer.OTHER_ROUND,
        replace(good, signature=bytes(65)): Answer.NOT_ITS_TO_SAY,
        replace(good, body=b"forged"): Answer.NOT_ITS_TO_SAY,
        rig.sign(Account.create(), Topic.UPDATE): Answer.NOT_ITS_TO_SAY,
        rig.sign(gone, Topic.UPDATE): Answer.NOT_ITS_TO_SAY,
        rig.sign(trainer, Topic.BOUND): Answer.NOT_ITS_TO_SAY,
        rig.sign(trainer, Topic.BOUND, round_=1): Answer.NOT_ITS_TO_SAY,
        rig.sign(seat, Topic.DRAW, b"another"): Answer.SAID_OTHERWISE,
    }
    assert {message: rig.batcher.offer(Offer(message, 0)) for message in refusals} == refusals
    assert rig.tick() == [[Topic.DRAW] * 5]
    spent_wei = rig.federation.rpc.fees_paid_wei
    assert rig.offer(rig.seats, Topic.DRAW) == {Answer.TAKEN}
    rig.tick(), rig.tick(10**6)
    assert rig.federation.rpc.fees_paid_wei == spent_wei


def test_a_message_that_reverts_after_all_loses_only_itself(rig):
    stranger = Account.create()
    rig.follower.ledger.members[stranger.address.lower()] = Mock()  # as if a reorganisation had undone its joining
    rig.offer([*rig.members[:3], stranger, *rig.members[3:7]], Topic.UPDATE)
    assert sum(rig.tick(), []) == [Topic.UPDATE] * 7  # noqa: RUF017


def test_what_is_held_is_let_go_after_a_reorganisation(rig):
    rig.offer(rig.seats[:4], Topic.DRAW)
    rig.follower._begin()
    assert rig.tick() == rig.tick(10**6) == []
    rig.offer(rig.seats, Topic.DRAW)
    assert rig.tick() == [[Topic.DRAW] * 5]


def test_nothing_is_held_or_taken_for_a_round_that_is_over(rig):
    rig.offer(rig.seats[:1], Topic.DRAW)
    assert (rig.tick(), rig.batcher.due_at()) == ([], rig.linger_s)
    end = Motion(0, MotionKind.END, NOBODY, 0, 2**39, b"")
    signers = sorted(rig.seats, key=lambda seat: seat.address.lower())
    rig.federation.transact(rig.payer, "carry", end, [rig.federation.domain.signature(seat, end) for seat in signers])
    assert (rig.tick(), rig.batcher.due_at()) == ([], None)
    assert rig.offer(rig.seats, Topic.BOUND) == {Answer.NOT_ITS_TO_SAY}


def test_batches_are_split_by_size_and_by_the_chains_gas_limit(rig):
    rig.offer(rig.seats[:3], Topic.SCORE, os.urandom(30_000))
    assert rig.tick() == [[Topic.SCORE] * 2]
    rig.offer(rig.seats[3:], Topic.SCORE, os.urandom(30_000))
    assert rig.tick() == [[Topic.SCORE] * 2, [Topic.SCORE]]
    rig.purse.refresh, rig.purse.most_gas = Mock(), gas.batch_gas([rig.sign(rig.seats[0], Topic.UPDATE)] * 3)
    rig.offer(rig.members, Topic.UPDATE)
    assert list(map(len, rig.tick())) == [3, 3, 2]


@pytest.mark.parametrize("flaw", [None, "dissent", "another outcome", "no addresses"])
def test_votes_finalise_the_round_only_if_all_are_for_the_outcome_given(rig, flaw):
    rig.offer(rig.seats, Topic.SET, SET_HASH)
    assert "SetFixed" in rig.tick()[0]
    outcome = Outcome(SET_HASH, b"", (), (), (), last=False)
    given = {"another outcome": replace(outcome, last=True), "no addresses": replace(outcome, payees=("me",))}
    rig.offer(rig.seats[:4], Topic.VOTE, outcome.vote(), outcome=given.get(flaw, outcome))
    rig.offer(rig.seats[4:], Topic.VOTE, bytes(32) if flaw == "dissent" else outcome.vote())
    rig.offer(rig.members, Topic.UPDATE, round_=1)
    [recorded] = rig.tick()
    assert recorded == [Topic.VOTE] * 5 if flaw else recorded[0] == "Finalized"
    assert rig.tick() == ([] if flaw else [[Topic.UPDATE] * 8])


def test_members_cannot_make_it_spend_more_than_its_daily_amount_even_across_restarts(rig, tmp_path, monkeypatch):
    daily_wei, path = 1_000_000 * rig.federation.rpc.quote().fees.cap_wei, tmp_path / "spending.json"
    answers = []
    for topic in range(Topic.BOUND, Topic.CLOSE_VETO):
        rig.start(daily_wei, path)
        answers.append(rig.offer(rig.seats, topic, os.urandom(1500)))
        rig.tick(), rig.tick(10**6)
    assert answers[0] == {Answer.TAKEN}
    assert Answer.NO_FUNDS in answers[-1]
    assert daily_wei / 2 < PLENTY_WEI - rig.federation.rpc.balance_wei(rig.payer.address) <= daily_wei
    monkeypatch.setattr(purse, "_DAY_S", 0)
    rig.start(daily_wei, path)
    assert rig.offer(rig.seats, Topic.DEAL, os.urandom(1500)) == {Answer.TAKEN}


@pytest.mark.parametrize(("stored", "remedy"), [(b"", "Delete it"), (b'{"format": 2}', "Upgrade")])
def test_an_unreadable_account_of_spending_is_not_taken_for_a_new_day(tmp_path, stored, remedy):
    (path := tmp_path / "spending.json").write_bytes(stored)
    with pytest.raises(InputError, match=remedy):
        Purse(Mock(), Mock(), 1, path)
