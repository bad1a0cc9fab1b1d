"""Each forgery of a run's folder is caught, with or without the key, and laid at the right door."""

import random
import shutil

import msgspec
import pytest

from audit.forging import Forger, logs_in, rewrite_history
from veilsum.api import RunError, audit, export
from veilsum_aggregator.model import events
from veilsum_aggregator.model.events import Step
from veilsum_aggregator.model.messages import Topic
from veilsum_aggregator.round.holdings import named_blob

STRANGER = "0x" + "ab" * 20
replace = msgspec.structs.replace

# Each returns words of the first finding, the place of its transaction, and its party.


def missing_update(forger):
    place, posted = forger.message(Topic.UPDATE)
    forger.file_of(posted).unlink()
    return "An update is not available", place, posted.sender


def swapped_update(forger):
    places = forger.places(events.Posted, lambda event: event.message.topic == Topic.UPDATE)
    place, other = forger.rng.sample(places, 2)
    shutil.copy(forger.file_of(forger.events[other]), forger.file_of(forger.events[place]))
    return "does not match the hash", place, forger.events[place].sender


def missing_share(forger):
    place, posted = forger.message(Topic.SUM)
    forger.file_of(posted).unlink()
    return "A share of the sum is not available", place, posted.sender


def older_checkpoint(forger):
    place, finalized = forger.pick(events.Finalized)
    shutil.copy(
        forger.folder / "blobs" / named_blob(forger.events[0].checkpoint).sha256.hex(), forger.file_of(finalized)
    )
    return "The checkpoint is not available", place, None


def changed_message(forger):
    place, posted = forger.pick(events.Posted)
    forger.change(place, message=replace(posted.message, body=posted.message.body + b"!"))
    return "does not bear its sender's signature", place, posted.sender


def repeated_message(forger):
    place, posted = forger.message(Topic.UPDATE)
    forger.splice(place, 0, posted)
    return "posted twice", place, posted.sender


def message_of_another_round(forger):
    (place, _), (_, early) = forger.message(Topic.UPDATE), Forger(forger.folder, 0, forger.rng).message(Topic.UPDATE)
    forger.splice(place, 1, early)
    return "outside its round", place, early.sender


def diverted_payout(forger):
    place, finalized = forger.pick(events.Finalized)
    forger.change(place, outcome=replace(finalized.outcome, payees=(STRANGER, *finalized.outcome.payees[1:])))
    return "The round was finalised without a quorum's signatures", place, None


def one_signature_used_twice(forger):
    place, fixed = forger.pick(events.SetFixed)
    forger.change(place, signatures=(fixed.signatures[1], *fixed.signatures[1:]))
    return "The set was fixed without a quorum's signatures", place, None


def vote_before_the_set(forger):
    (place, _), (_, finalized) = forger.pick(events.SetFixed), forger.pick(events.Finalized)
    forger.splice(place, 0, finalized)
    return "A round was finalised out of order", place, None


def longer_deadline(forger):
    place, began = forger.pick(events.StepBegan)
    forger.change(place, deadline=began.deadline + 1)
    return "The step or its deadline is not", place, None


def submissions_closed_early(forger):
    place, _ = forger.message(Topic.UPDATE)
    forger.splice(place, 0, events.StepBegan(Step.BOUND, forger.logs[place].time + forger.events[0].terms.step_s))
    return "moved on before its deadline", place, None


def invented_slash(forger):
    place, posted = forger.message(Topic.UPDATE)
    forger.splice(place, 0, events.Slashed(posted.sender, 5))
    return "slashed with no signed outcome", place, posted.sender


def uninvited_member(forger):
    place, _ = forger.message(Topic.UPDATE)
    forger.splice(place, 0, events.Joined(STRANGER, False, b""))
    return "joined who was not admitted", place, STRANGER


def motion_that_nobody_signed(forger):
    place, posted = forger.message(Topic.UPDATE)
    motion = events.Motion(0, events.MotionKind.REMOVE, posted.sender, 0, 2**39, b"")
    forger.splice(place, 0, events.Carried(motion, ()))
    return "without two thirds", place, None


def conviction_with_no_conflict(forger):
    place, posted = forger.message(Topic.UPDATE)
    forger.splice(place, 0, events.Convicted(STRANGER, posted.message, posted.message))
    return "without two conflicting signatures", place, None


def early_end(forger):
    place, _ = forger.pick(events.Finalized)
    forger.splice(place, len(forger.logs), forger.events[place], events.Ended(events.Ending.COMPLETED))
    return "is not what the contract's rules give", place, None


def another_committee(forger):
    place, seated = forger.pick(events.Seated, anywhere=True)
    spare = next(e.member for e in forger.events if isinstance(e, events.Joined) and e.member not in seated.seats)
    forger.change(place, seats=(spare, *seated.seats[1:]))
    return "The committee is not", place, None


def larger_budget(forger):
    place, began = forger.pick(events.RoundBegan)
    forger.change(place, budget_wei=began.budget_wei + 1)
    return "The round or its budget is not", place, None


def larger_withdrawal(forger):
    place, withdrawn = forger.pick(events.Withdrawn, anywhere=True)
    forger.change(place, amount_wei=withdrawn.amount_wei + 1)
    return "The withdrawal is not", place, withdrawn.member


def other_terms(forger):
    forger.change(0, terms=replace(forger.events[0].terms, note_fee_wei=0))
    return "does not hold the terms", 0, None


def missing_charter(forger):
    (forger.folder / "blobs" / named_blob(forger.events[0].charter).sha256.hex()).unlink()
    return "The charter is not available", 0, None


def other_bytecode(forger):
    code = bytearray((forger.folder / "creation.bin").read_bytes())
    code[forger.rng.randrange(20_000)] ^= 1
    (forger.folder / "creation.bin").write_bytes(code)
    return "not deployed from Veilsum's bytecode", 0, None


IN_A_ROUND = [
    *(missing_update, swapped_update, missing_share, older_checkpoint, changed_message, repeated_message),
    *(message_of_another_round, diverted_payout, one_signature_used_twice, vote_before_the_set, longer_deadline),
    *(submissions_closed_early, invented_slash, uninvited_member, motion_that_nobody_signed),
    *(conviction_with_no_conflict, early_end),
]
ELSEWHERE = [another_committee, larger_budget, larger_withdrawal, other_terms, missing_charter, other_bytecode]


@pytest.mark.parametrize("forgery", IN_A_ROUND + ELSEWHERE)
def test_a_forgery_gives_one_finding_with_its_round_party_and_transaction(honest, tmp_path, forgery):
    for seed, (number, keyless) in enumerate([(1, False), (1, True), (2, False), (2, True)]):
        forger = Forger(shutil.copytree(honest.out, tmp_path / str(seed)), number, random.Random(seed))
        words, place, party = forgery(forger)
        report = audit(forger.folder, keyless=keyless)
        (finding,) = report.findings
        assert (report.ok, words in finding.what, finding.blame, finding.party) == (False, True, "copy", party)
        assert (finding.transaction, bool(finding.evidence)) == (forger.logs[place].transaction, True)
        assert forgery in ELSEWHERE or finding.chain_round == number


@pytest.mark.parametrize("keyless", [False, True])
def test_any_blob_that_is_changed_or_missing_is_noticed(copy, keyless):
    for number, blob in enumerate(sorted((copy / "blobs").iterdir())[keyless::2]):
        whole = blob.read_bytes()
        blob.unlink() if number % 2 else blob.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
        (finding,) = audit(copy, keyless=keyless).findings
        assert (finding.blame, finding.evidence["sha256"]) == ("copy", blob.name)
        blob.write_bytes(whole)
    assert audit(copy, keyless=keyless).ok


def test_any_dropped_event_is_noticed(copy, tmp_path):
    logs = logs_in(copy)
    for place in range(0, len(logs), 7):
        rewrite_history(copy, logs[:place] + logs[place + 1 :], cover_up=False)
        (finding,) = audit(copy).findings
        assert ("history hash" in finding.what, finding.blame) == (True, "copy")
    with pytest.raises(RunError, match="history hash"):
        export(copy, tmp_path / "model")


def test_damage_anywhere_in_the_history_never_crashes_the_audit(copy):
    rng, logs, verdicts = random.Random(1), logs_in(copy), []
    for _ in range(60):
        place = rng.randrange(len(logs))
        data = bytearray(logs[place].data)
        data[rng.randrange(len(data)) | 31] ^= 1 << rng.randrange(8)
        variants = [[], [logs[place]] * 2, [replace(logs[place], data=bytes(data))]]
        rewrite_history(copy, logs[:place] + rng.choice(variants) + logs[place + 1 :])
        verdicts.append(audit(copy, keyless=rng.random() < 0.3).ok)
    assert verdicts.count(False) > 40
