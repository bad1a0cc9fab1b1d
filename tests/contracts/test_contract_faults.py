import pytest

from contracts.harness import (
    SET_HASH,
    STRANGER,
    TERMS,
    TRAINERS,
    VALIDATORS,
    Ending,
    Federation,
    Topic,
    named,
    names,
    on_both_chains,
    outcome,
    reverts,
    vote_for,
)

TRAINER = TRAINERS[0]


@on_both_chains
def test_two_bodies_for_the_same_inputs_cost_the_whole_stake_once(federation):
    pool_wei = federation.read("poolWei")
    assert names(federation.convict(VALIDATORS[0])) == ["Convicted", "Slashed", "Departed"]
    assert federation.member(VALIDATORS[0]).stake_wei == 0
    assert federation.withdraw(STRANGER) == 100
    assert federation.read("poolWei") == pool_wei + 900
    with reverts("NothingAtStake"):
        federation.convict(VALIDATORS[0])
    federation.play_round()
    assert VALIDATORS[0] not in federation.seats


def test_resigning_does_not_escape_conviction(chain, federation):
    federation.send("resign", by=TRAINER)
    assert names(federation.convict(TRAINER)) == ["Convicted", "Slashed"]
    chain.wait(TERMS.unbonding_s)
    with reverts("NothingToWithdraw"):
        federation.withdraw(TRAINER)


def test_a_seat_keeps_its_stake_at_risk_until_the_round_is_over(chain, federation):
    federation.send("resign", by=VALIDATORS[0])
    chain.wait(TERMS.unbonding_s)
    with reverts("NothingToWithdraw"):
        federation.withdraw(VALIDATORS[0])
    federation.play_round(cuts=[VALIDATORS[0]])
    assert federation.withdraw(VALIDATORS[0]) == TERMS.stake_wei - TERMS.cut_wei


def test_cuts_go_to_the_pool_and_expel_a_member_left_with_nothing(federation):
    pool_wei = federation.read("poolWei")
    rounds = [federation.play_round(cuts=[TRAINER]) for _ in range(4)]
    assert [named(events, "Slashed")[0].amountWei for events in rounds] == [400, 400, 200, 0]
    assert [bool(named(events, "Departed")) for events in rounds] == [False, False, True, False]
    assert federation.read("poolWei") == pool_wei + TERMS.stake_wei


@pytest.mark.parametrize(
    "change",
    [{"body": b"body"}, {"sender": VALIDATORS[0]}, {"round_": 1}, {"topic": Topic.SCORE}, {"inputs": bytes(32)}],
    ids=["same body", "other signer", "other round", "other topic", "other inputs"],
)
def test_promise_8_honest_messages_convict_nobody(federation, change):
    first = {"sender": TRAINER, "topic": Topic.UPDATE}
    with reverts("NoConflict"):
        federation.send("convict", federation.message(**first), federation.message(**first | {"body": b"x"} | change))


def test_promise_8_an_altered_or_foreign_message_convicts_nobody(federation):
    honest = federation.message(TRAINER, Topic.UPDATE)
    federation.domain["verifyingContract"] = STRANGER
    for second in (honest._replace(body=b"forged"), federation.message(TRAINER, Topic.UPDATE, b"elsewhere")):
        with reverts("NoConflict"):
            federation.send("convict", honest, second)


@on_both_chains
def test_promise_8_being_offline_until_the_federation_stalls_out_costs_nothing(chain):
    federation = Federation.started(chain, validators=6)
    federation.time_out_round()
    federation.fix()
    assert federation.time_out_round()[-1].ending == Ending.STALLED
    chain.wait(TERMS.unbonding_s)
    assert [federation.withdraw(member) for member in [*VALIDATORS[:6], TRAINER]] == [TERMS.stake_wei] * 7


def test_promise_8_a_cut_needs_five_seats(chain):
    federation = Federation.started(chain, seats=4)
    with reverts("BadOutcome"):
        federation.play_round(cuts=[TRAINER])


def test_promise_8_a_cut_needs_a_quorum_that_signed_it(federation):
    federation.fix()
    with reverts("NoQuorum"):
        federation.finalize(outcome(cuts=[TRAINER]), signers=VALIDATORS[:3])
    with reverts("NoQuorum"):
        federation.send(
            "finalize", outcome(cuts=[TRAINER]), federation.signatures(Topic.VOTE, SET_HASH, vote_for(outcome()))
        )


@pytest.mark.parametrize(
    "cuts", [[TRAINER, TRAINER], sorted(VALIDATORS[:2], reverse=True)], ids=["repeated", "unsorted"]
)
def test_promise_8_nobody_is_cut_twice_in_a_round(federation, cuts):
    with reverts("BadOutcome"):
        federation.play_round(cuts=cuts)
