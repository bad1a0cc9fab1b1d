import pytest

from contracts.harness import (
    MAX_BODY_BYTES,
    STRANGER,
    TERMS,
    TRAINERS,
    VALIDATORS,
    Ending,
    Federation,
    Kind,
    Status,
    Step,
    Topic,
    named,
    names,
    on_both_chains,
    reverts,
)

TRAINER = TRAINERS[0]
YEAR_S = 365 * 24 * 3600


@pytest.mark.parametrize(
    ("kind", "status"), [(Kind.ADMIT_TRAINER, Status.TRAINER), (Kind.ADMIT_VALIDATOR, Status.VALIDATOR)]
)
def test_an_admitted_account_can_join(federation, kind, status):
    assert names(federation.carry(kind, STRANGER)) == ["Carried", "Admitted"]
    federation.join(STRANGER)
    assert federation.member(STRANGER).status == status


def test_promise_8_removal_costs_no_stake(chain, federation):
    for member in (TRAINER, VALIDATORS[0]):
        _, departed = federation.carry(Kind.REMOVE, member)
        assert (departed.member, departed.releaseAt) == (member, departed.time + TERMS.unbonding_s)
    federation.play_round()
    chain.wait(TERMS.unbonding_s)
    assert federation.withdraw(TRAINER) == federation.withdraw(VALIDATORS[0]) == TERMS.stake_wei


def test_removal_revokes_an_admission_for_good(federation):
    federation.carry(Kind.ADMIT_VALIDATOR, STRANGER)
    federation.carry(Kind.REMOVE, STRANGER)
    with reverts("NotAdmitted"):
        federation.join(STRANGER)
    with reverts("AlreadyKnown"):
        federation.carry(Kind.ADMIT_TRAINER, STRANGER)
    with reverts("BadMotion"):
        federation.carry(Kind.REMOVE, STRANGER)


def test_a_grant_only_goes_on_the_record(federation):
    [carried] = federation.carry(Kind.GRANT, STRANGER, data=b"sealed key")
    assert carried.motion[-1] == b"sealed key"
    assert federation.member(STRANGER).status == Status.STRANGER


def test_an_extension_adds_rounds(chain):
    federation = Federation.started(chain, rounds=1)
    federation.carry(Kind.EXTEND, value=1)
    assert not named(federation.play_round(), "Ended")
    assert named(federation.play_round(), "Ended")


@on_both_chains
def test_a_pause_waits_for_the_round_and_ends_by_itself(federation):
    assert names(federation.carry(Kind.PAUSE, value=YEAR_S)) == ["Carried"]
    _, began = federation.play_round()
    assert (began.step, began.deadline) == (Step.PAUSED, began.time + YEAR_S)
    assert federation.post([TRAINER], Topic.UPDATE) == []
    for attempt in (federation.fix, federation.abandon, federation.finalize):
        with reverts("WrongStep"):
            attempt()
    assert federation.time_out()[0].round == 1
    assert named(federation.play_round(), "RoundBegan")


def test_a_pause_can_be_renewed_and_lifted(federation):
    federation.carry(Kind.PAUSE, value=1000)
    assert federation.abandon()[-1].step == Step.PAUSED
    _, began = federation.carry(Kind.PAUSE, value=5000)
    assert began.deadline == began.time + 5000
    assert names(federation.carry(Kind.RESUME)) == ["Carried", "RoundBegan", "StepBegan"]


def test_resuming_cancels_a_pause_that_has_not_begun(federation):
    federation.carry(Kind.PAUSE, value=1000)
    assert names(federation.carry(Kind.RESUME)) == ["Carried"]
    assert named(federation.play_round(), "RoundBegan")


def test_a_motion_ends_the_federation_in_mid_round(federation):
    federation.fix()
    assert federation.carry(Kind.END)[-1].ending == Ending.MOTION
    with reverts("WrongStep"):
        federation.finalize()


@pytest.mark.parametrize(
    ("error", "change"),
    [
        ("StaleMotion", {"number": 1}),
        ("StaleMotion", {"expiresAt": 1}),
        ("TooLarge", {"data": bytes(MAX_BODY_BYTES + 1)}),
        ("BadMotion", {"kind": Kind.PAUSE, "value": 0}),
        ("BadMotion", {"kind": Kind.PAUSE, "value": YEAR_S + 1}),
        ("AlreadyKnown", {"kind": Kind.ADMIT_VALIDATOR, "subject": TRAINER}),
        ("Panic", {"kind": Kind.EXTEND, "value": 2**32 - 1}),
    ],
)
def test_a_bad_motion_is_refused(federation, error, change):
    motion = federation.motion(Kind.GRANT)._replace(**change)
    with reverts(error):
        federation.send("carry", motion, federation.endorsements(motion))


def test_a_motion_is_carried_once_and_only_as_signed(federation):
    motion = federation.motion(Kind.EXTEND, value=1)
    signatures = federation.endorsements(motion)
    for change in [{"kind": Kind.END}, {"subject": STRANGER}, {"value": 2}, {"expiresAt": 2**39}, {"data": b"x"}]:
        with reverts("NoQuorum"):
            federation.send("carry", motion._replace(**change), signatures)
    federation.send("carry", motion, signatures)
    with reverts("StaleMotion"):
        federation.send("carry", motion, signatures)
    with reverts("NoQuorum"):
        federation.send("carry", motion._replace(number=1), signatures)


def test_a_motion_takes_two_thirds_of_all_validators_seated_or_not(chain):
    federation = Federation.started(chain, validators=10)
    federation.send("resign", by=VALIDATORS[0])
    five = VALIDATORS[5:10]
    for error, signers in [
        ("NoQuorum", five),
        ("NoQuorum", [*five, TRAINER]),
        ("NoQuorum", [*five, VALIDATORS[0]]),
        ("UnsortedSignatures", [*five, five[0]]),
    ]:
        with reverts(error):
            federation.carry(Kind.GRANT, signers=signers)
    assert names(federation.carry(Kind.GRANT, signers=[*five, VALIDATORS[1]])) == ["Carried"]


def test_the_last_validators_to_stay_cannot_take_over(federation):
    for validator in VALIDATORS[:2]:
        federation.send("resign", by=validator)
    assert names(federation.carry(Kind.GRANT)) == ["Carried"]
    for validator in VALIDATORS[2:5]:
        federation.send("resign", by=validator)
        with reverts("NoQuorum"):
            federation.carry(Kind.ADMIT_VALIDATOR, STRANGER)
