import pytest

from contracts.harness import (
    CHARTER_HASH,
    FIRST_MODEL,
    FOUNDER,
    FUNDER,
    INPUTS,
    MAX_BODY_BYTES,
    NOBODY,
    SET_HASH,
    STRANGER,
    TERMS,
    TRAINERS,
    VALIDATORS,
    Federation,
    Kind,
    Status,
    Step,
    decode_event,
    names,
    on_both_chains,
    outcome,
    reverts,
)

TRAINER = TRAINERS[0]


@pytest.fixture
def forming(chain):
    return Federation(chain, VALIDATORS[:5])


@pytest.mark.parametrize(
    "change",
    [
        {"quorum": 6},
        {"seats": 4, "quorum": 2},
        {"seats": 0, "quorum": 0},
        {"seats": 6},
        *(
            {name: 0}
            for name in ["stake_wei", "rounds", "term_rounds", "max_stalls", "forming_s", "submit_s", "step_s"]
        ),
    ],
    ids=str,
)
def test_bad_terms_are_refused(chain, change):
    with reverts("BadTerms"):
        Federation(chain, VALIDATORS[:5], **change)


@pytest.mark.parametrize(
    ("validators", "error"),
    [(VALIDATORS, "BadTerms"), (VALIDATORS[:4] * 2, "AlreadyKnown"), ([*VALIDATORS[:4], NOBODY], "AlreadyKnown")],
)
def test_a_bad_list_of_validators_is_refused(chain, validators, error):
    with reverts(error):
        Federation(chain, validators)


def test_deployment_records_the_charter_and_admits_the_validators(forming):
    created, admitted, began = map(decode_event, forming.logs())
    assert created.terms == forming.read("terms") == tuple(vars(TERMS).values())
    assert created.founder == forming.read("FOUNDER") == FOUNDER
    assert created.charterHash == forming.read("CHARTER_HASH") == CHARTER_HASH
    assert created.modelHash == forming.read("modelHash") == FIRST_MODEL
    assert (created.charter, created.checkpoint) == (b"charter", b"first")
    assert (list(admitted.members), admitted.validators) == (VALIDATORS[:5], True)
    assert (began.step, began.deadline) == (Step.FORMING, began.time + TERMS.forming_s)


def test_joining_takes_the_stake_and_records_the_card(forming):
    forming.send("invite", [TRAINER], by=FOUNDER)
    for address, status in [(VALIDATORS[0], Status.VALIDATOR), (TRAINER, Status.TRAINER)]:
        [joined] = forming.join(address, bytes(4096))
        assert (joined.member, joined.validator, joined.card) == (address, status == Status.VALIDATOR, bytes(4096))
        assert (forming.member(address).status, forming.member(address).stake_wei) == (status, TERMS.stake_wei)
    assert forming.balance() == 2 * TERMS.stake_wei


def test_a_stranger_joins_an_open_federation_as_a_trainer_and_only_once(chain):
    federation = Federation(chain, VALIDATORS[:5], open=True)
    federation.join(STRANGER)
    assert federation.member(STRANGER).status == Status.TRAINER
    with reverts("NotAdmitted"):
        federation.join(STRANGER)
    federation.send("resign", by=STRANGER)
    with reverts("NotAdmitted"):
        federation.join(STRANGER)


@pytest.mark.parametrize(
    ("error", "function", "arguments", "by", "value"),
    [
        ("NotAdmitted", "join", [b""], STRANGER, TERMS.stake_wei),
        ("TooLarge", "join", [bytes(4097)], VALIDATORS[0], TERMS.stake_wei),
        ("WrongAmount", "join", [b""], VALIDATORS[0], TERMS.stake_wei - 1),
        ("WrongAmount", "join", [b""], VALIDATORS[0], TERMS.stake_wei + 1),
        ("WrongAmount", "fund", [5], FUNDER, 4),
        ("NotMember", "resign", [], VALIDATORS[0], 0),
        ("NotMember", "note", [b""], VALIDATORS[0], TERMS.note_fee_wei),
        ("NothingToWithdraw", "withdraw", [], STRANGER, 0),
        ("NotFounder", "invite", [[TRAINER]], VALIDATORS[0], 0),
        ("NotFounder", "start", [], VALIDATORS[0], 0),
        ("AlreadyKnown", "invite", [[VALIDATORS[0]]], FOUNDER, 0),
        ("TooFewValidators", "start", [], FOUNDER, 0),
        ("TooSoon", "moveOn", [], FOUNDER, 0),
        ("WrongStep", "fix", [INPUTS, SET_HASH, []], FOUNDER, 0),
        ("WrongStep", "abandon", [INPUTS, 1, []], FOUNDER, 0),
        ("WrongStep", "finalize", [outcome(), []], FOUNDER, 0),
        ("WrongStep", "carry", [(0, Kind.END, NOBODY, 0, 2**39, b""), []], FOUNDER, 0),
    ],
)
def test_refusals_while_forming(forming, error, function, arguments, by, value):
    with reverts(error):
        forming.send(function, *arguments, by=by, value=value)


@pytest.mark.parametrize(
    ("error", "function", "arguments", "by", "value"),
    [
        ("AlreadyEnded", "join", [b""], VALIDATORS[1], TERMS.stake_wei),
        ("AlreadyEnded", "fund", [5], FUNDER, 5),
        ("AlreadyEnded", "note", [b""], VALIDATORS[0], TERMS.note_fee_wei),
        ("AlreadyEnded", "moveOn", [], STRANGER, 0),
        ("AlreadyEnded", "carry", [(0, Kind.RESUME, NOBODY, 0, 2**39, b""), []], STRANGER, 0),
        ("WrongStep", "start", [], FOUNDER, 0),
        ("WrongStep", "fix", [INPUTS, SET_HASH, []], STRANGER, 0),
        ("WrongStep", "abandon", [INPUTS, 1, []], STRANGER, 0),
        ("WrongStep", "finalize", [outcome(), []], STRANGER, 0),
    ],
)
def test_refusals_after_the_end(forming, error, function, arguments, by, value):
    forming.join(VALIDATORS[0])
    forming.time_out()
    with reverts(error):
        forming.send(function, *arguments, by=by, value=value)


@pytest.mark.parametrize(("function", "arguments"), [("invite", [[STRANGER]]), ("start", [])])
def test_the_founder_has_no_power_after_the_start(federation, function, arguments):
    with reverts("WrongStep"):
        federation.send(function, *arguments, by=FOUNDER)


def test_anyone_starts_a_formed_federation_after_the_deadline(forming):
    for validator in VALIDATORS[:5]:
        forming.join(validator)
    assert names(forming.time_out()) == ["Seated", "RoundBegan", "StepBegan"]
    assert forming.read("step") == Step.SUBMIT


def test_the_longest_list_of_validators_takes_no_more_and_still_moves_on(chain):
    federation = Federation.started(chain, validators=64, seats=9, quorum=7)
    federation.carry(Kind.ADMIT_VALIDATOR, VALIDATORS[64])
    with reverts("TooManyValidators"):
        federation.join(VALIDATORS[64])
    federation.send("resign", by=VALIDATORS[0])
    federation.join(VALIDATORS[64])
    federation.time_out_round()
    assert federation.seats == VALIDATORS[9:18]
    assert federation.receipt["gasUsed"] < 1_000_000


@on_both_chains
def test_a_note_pays_its_fee_to_the_pool_and_must_wait_for_the_next(federation):
    pool_wei = federation.read("poolWei")
    [noted] = federation.note(TRAINER, b"forget me")
    assert (noted.sender, noted.body) == (TRAINER, b"forget me")
    with reverts("TooSoon"):
        federation.note(TRAINER)
    federation.note(VALIDATORS[0])
    federation.chain.wait(TERMS.note_gap_s)
    federation.note(TRAINER)
    assert federation.read("poolWei") == pool_wei + 3 * TERMS.note_fee_wei


@pytest.mark.parametrize(
    ("error", "size", "value"), [("TooLarge", MAX_BODY_BYTES + 1, TERMS.note_fee_wei), ("WrongAmount", 1, 0)]
)
def test_a_bad_note_is_refused(forming, error, size, value):
    forming.join(VALIDATORS[0])
    with reverts(error):
        forming.send("note", bytes(size), by=VALIDATORS[0], value=value)
