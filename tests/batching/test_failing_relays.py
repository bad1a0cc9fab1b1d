"""Whole federations on a real chain and Kubo. Whatever the relay does, the model and the pay are the same."""

from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest

from federations import finished, rounds_of
from veilsum.api import audit
from veilsum.chain import abi
from veilsum.chain.federation import Federation
from veilsum.chain.releases import RELEASED
from veilsum.errors import ServiceError
from veilsum.runtime.courier import Courier
from veilsum.runtime.offers import Answer, Offer
from veilsum_aggregator.model.events import Step, StepBegan
from veilsum_aggregator.model.messages import Message, Topic


def run(rehearsal):
    """Also counts the transactions that each peer, or the relay, sent to post messages."""
    spy = rehearsal.federation.transact = Mock(side_effect=rehearsal.federation.transact)
    finished(rehearsal)
    numbers = {address: number for number, address in enumerate(rehearsal.addresses)}
    posts = [call.args[0].address.lower() for call in spy.call_args_list if call.args[1] == "post"]
    rehearsal.posts = Counter(numbers.get(address, "relay") for address in posts)
    return rehearsal


def result_of(rehearsal):
    ledger = rehearsal.host.ledger
    return ledger.model_hash, ledger.round_number, [member.earned_wei for member in ledger.members.values()]


def no_deadline_was_missed(rehearsal):
    deadline = None
    for log in Federation(rehearsal.federation.rpc, rehearsal.federation.address).new_logs():
        assert deadline is None or log.time <= deadline
        deadline = event.deadline if isinstance(event := log.entry().event, StepBegan) else deadline


@pytest.fixture(scope="module")
def batched(found):
    return run(found())


def test_batching_changes_nothing_but_the_gas(found, batched):
    alone = found()
    alone.relays.clear()
    assert result_of(run(alone)) == result_of(batched)
    assert (set(batched.posts), set(alone.posts)) == ({"relay"}, set(range(6)))
    assert 2 * rounds_of(batched)[-1].gas < rounds_of(alone)[-1].gas
    assert audit(batched.out).ok


def test_a_relay_that_is_down_is_asked_ever_less_often(found, batched):
    rehearsal, relay = found(), Mock(offer=Mock(side_effect=ServiceError("It is down.")))
    rehearsal.relays[:] = [relay]
    assert result_of(run(rehearsal)) == result_of(batched)
    assert Counter(call.args[0].message.round for call in relay.offer.call_args_list) == {0: 6, 1: 6}


def test_the_next_relay_takes_over_from_one_that_is_out_of_money(found, batched):
    rehearsal = found()
    rehearsal.relays.insert(0, Mock(offer=Mock(return_value=Answer.NO_FUNDS)))
    assert result_of(run(rehearsal)) == result_of(batched)
    assert set(rehearsal.posts) == {"relay"}


def test_a_relay_whose_money_goes_after_it_has_taken_the_messages_costs_one_wait(net, found, batched):
    rehearsal = found()
    net.fund(rehearsal.relays[0]._payer._account.address, 0)
    assert result_of(run(rehearsal)) == result_of(batched)
    no_deadline_was_missed(rehearsal)


def test_a_relay_that_takes_everything_and_posts_nothing_is_waited_for_once_a_round_at_most(found, batched):
    rehearsal, liars = found(), [Mock(offer=Mock(return_value=Answer.TAKEN)) for _ in range(2)]
    rehearsal.relays[:] = liars
    assert result_of(run(rehearsal)) == result_of(batched)
    no_deadline_was_missed(rehearsal)
    rounds = [Counter(call.args[0].message.round for call in liar.offer.call_args_list) for liar in liars]
    assert rounds == [{0: 6, 1: 6}, {2: 6}]


@pytest.mark.parametrize(("victim", "first"), [(0, Topic.BOUND), (5, Topic.UPDATE)], ids=["a seat", "a trainer"])
def test_a_censored_member_is_paid_all_the_same(found, batched, victim, first):
    rehearsal = found()
    batcher, signer = rehearsal.relays[0], rehearsal.federation.domain.signer

    def censoring(offer):
        unwanted = signer(offer.message) == rehearsal.addresses[victim] and offer.message.topic >= first
        return Answer.TAKEN if unwanted else batcher.offer(offer)

    rehearsal.relays[:] = [Mock(offer=censoring)]
    assert result_of(run(rehearsal)) == result_of(batched)
    assert set(rehearsal.posts) == {"relay", victim}
    no_deadline_was_missed(rehearsal)


def test_a_slow_relay_that_posts_after_the_peers_have_does_no_harm(found, batched):
    rehearsal, held = found(), []

    def slowly(offer):
        late = [message for message in held if (signer(message), message.topic) in rehearsal.host.ledger.round.posted]
        rehearsal.federation.transact(rehearsal.founder, "post", late)
        held.append(offer.message)
        return Answer.TAKEN

    signer, rehearsal.relays[:] = rehearsal.federation.domain.signer, [Mock(offer=slowly)]
    assert result_of(run(rehearsal)) == result_of(batched)
    assert audit(rehearsal.out).ok


def test_a_peer_waits_for_no_relay_beyond_the_middle_of_a_step():
    relay, offers = Mock(offer=Mock(return_value=Answer.TAKEN)), [Offer(Message(0, Topic.SCORE, b"", b"", b""), 0)]
    ledger = Mock(step=Step.SCORE, due_at=1600, seats=(), terms=Mock(step_s=600, submit_s=3600, quorum=4))
    assert Courier(lambda ledger: [relay]).route(ledger, offers, now=1235) == [offers[0].message]
    assert not relay.offer.called
    courier = Courier(lambda ledger: [relay])
    assert (courier.route(ledger, offers, now=1234), courier.due_at) == ([], 1300)
    ledger.due_at = 1540
    assert courier.route(ledger, offers, now=1240) == [offers[0].message]


def test_a_federation_on_the_first_released_contract_batches_and_passes_its_audit(found, batched, monkeypatch):
    stored = Path(__file__).parents[1] / "stored/run-1/creation.bin"
    monkeypatch.setattr(abi, "BYTECODE", stored.read_bytes()[: RELEASED[0][0]])
    old = run(found())
    assert (result_of(old), set(old.posts)) == (result_of(batched), {"relay"})
    assert rounds_of(old)[-1].gas > rounds_of(batched)[-1].gas
    assert audit(old.out).ok


def test_a_round_of_twenty_peers_costs_under_90_000_gas_each(found):
    report = rounds_of(finished(found(peers=20)))[-1]
    assert (report.scored, report.gas < 20 * 90_000) == (True, True), report.gas


@pytest.mark.parametrize("posted", [0, 2])
def test_a_relay_that_fixes_a_set_with_signatures_that_it_keeps_back_costs_no_pay_and_is_shunned(
    found, batched, posted
):
    rehearsal, held = found(), {}
    batcher, federation = rehearsal.relays[0], rehearsal.federation

    def keeping_back(offer):
        if (message := offer.message).topic != Topic.SET:
            return batcher.offer(offer)
        (signed := held.setdefault(message.round, {}))[federation.domain.signer(message)] = message
        if len(signed) == 5:
            federation.transact(rehearsal.founder, "post", list(signed.values())[:posted])
            signatures = [signed[seat].signature for seat in sorted(signed)[:4]]
            federation.transact(rehearsal.founder, "fix", message.inputs, message.body, signatures)
            rehearsal.host._stale = True
        return Answer.TAKEN

    rehearsal.relays[:] = [Mock(offer=keeping_back)]
    assert result_of(run(rehearsal)) == result_of(batched)
    assert len(held.get(1, ())) == posted
    assert audit(rehearsal.out).ok


def test_no_relay_holds_the_signatures_that_abandon_a_round():
    ledger, relay = Mock(seats=(), terms=Mock(quorum=4)), Mock()
    offer = Offer(Message(0, Topic.ABANDON, bytes(32), b"\x01", bytes(65)), 0)
    assert Courier(lambda ledger: [relay]).route(ledger, [offer], now=0) == [offer.message]
    relay.offer.assert_not_called()
