"""The audit passes an honest record, and names what is wrong with a forged one."""

import json
import os
import random
import shutil
from dataclasses import replace

import msgspec
import pytest

from federations import finished, forging, history, posted, veilsum
from veilsum.api import InputError, RunError, audit, export
from veilsum.audit.record import write_viewing_key
from veilsum.chain.history import EMPTY_HASH, Log, extend_hash
from veilsum.peer.actions import Draft
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model.events import Finalized, Posted
from veilsum_aggregator.model.messages import Submission, Topic
from veilsum_aggregator.model.state import Checkpoint, State
from veilsum_aggregator.model.wire import decode, encode


@pytest.fixture(scope="module")
def honest(found):
    return finished(found())


@pytest.fixture
def copy(honest, tmp_path):
    return shutil.copytree(honest.out, tmp_path / "run")


def complaints(report):
    assert not report.ok
    return " ".join(finding.what for finding in report.findings)


def rewrite_history(folder, change, *, cover_up):
    logs = change(msgspec.json.Decoder(Log).decode_lines((folder / "history.jsonl").read_bytes()))
    (folder / "history.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(logs))
    if cover_up:
        run = json.loads((folder / "run.json").read_text()) | {"history_hash": extend_hash(EMPTY_HASH, logs).hex()}
        (folder / "run.json").write_text(json.dumps(run))


def test_the_live_chain_and_ipfs_give_the_same_audit_and_model_as_the_folder(net, honest, tmp_path):
    live = {"rpc": net.rpc_url, "ipfs": net.ipfs_api, "viewing_key": honest.out / "viewing.key"}
    report = audit(honest.federation.address, **live)
    assert (report.ok, report.rounds, report.ending) == (True, 2, "completed")
    assert report == audit(honest.out)
    assert export(honest.federation.address, tmp_path / "model", **live) == report.model_hash
    with pytest.raises(InputError, match="There is no federation at"):
        audit(honest.addresses[0], **live)


def test_any_blob_that_is_changed_or_missing_is_noticed(copy):
    for number, blob in enumerate(sorted((copy / "blobs").iterdir())):
        whole = blob.read_bytes()
        blob.unlink() if number % 2 else blob.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
        assert blob.name in complaints(audit(copy))
        blob.write_bytes(whole)
    assert audit(copy).ok


def test_a_missing_update_is_laid_at_its_round_and_sender(net, honest, copy):
    update = posted(history(net, honest), Topic.UPDATE, 2)[0]
    (copy / "blobs" / decode(update.message.body, Submission).blob.sha256.hex()).unlink()
    result = veilsum("audit", copy, "--json")
    (finding,) = json.loads(result.stdout)["findings"]
    assert (result.returncode, finding["chain_round"], finding["party"]) == (1, 2, update.sender)


def test_a_dropped_event_is_noticed(copy, tmp_path):
    rewrite_history(copy, lambda logs: logs[:40] + logs[41:], cover_up=False)
    assert "history hash" in complaints(audit(copy))
    with pytest.raises(RunError, match="history hash"):
        export(copy, tmp_path / "model")


def test_a_changed_message_is_noticed_although_the_hash_is_redone(copy):
    def change(logs):
        place = next(i for i, log in enumerate(logs) if isinstance(log.entry().event, Posted))
        body = logs[place].entry().event.message.body
        logs[place] = msgspec.structs.replace(logs[place], data=logs[place].data.replace(body, body[::-1]))
        return logs

    rewrite_history(copy, change, cover_up=True)
    assert "signature" in complaints(audit(copy))


def test_a_changed_outcome_is_noticed_although_the_hash_is_redone(honest, copy):
    def change(logs):
        place = max(i for i, log in enumerate(logs) if isinstance(log.entry().event, Finalized))
        payee = bytes.fromhex(honest.addresses[5][2:])
        logs[place] = msgspec.structs.replace(logs[place], data=logs[place].data.replace(payee, bytes(range(20))))
        return logs

    rewrite_history(copy, change, cover_up=True)
    assert "without a quorum's signatures" in complaints(audit(copy))


def test_a_record_cut_short_cannot_pass_for_a_complete_one(copy):
    def change(logs):
        finals = [i for i, log in enumerate(logs) if isinstance(log.entry().event, Finalized)]
        return [*logs[: finals[1] + 1], logs[-1]]

    rewrite_history(copy, change, cover_up=True)
    assert "rounds are missing" in complaints(audit(copy))


def test_damage_anywhere_in_the_history_never_crashes_the_audit(copy):
    rng, original = random.Random(1), (copy / "history.jsonl").read_bytes()

    def damage(logs):
        place = rng.randrange(len(logs))
        data = bytearray(logs[place].data)
        data[rng.randrange(len(data)) | 31] ^= 1 << rng.randrange(8)
        variants = [[], [logs[place]] * 2, [msgspec.structs.replace(logs[place], data=bytes(data))]]
        return logs[:place] + rng.choice(variants) + logs[place + 1 :]

    verdicts = []
    for _ in range(150):
        (copy / "history.jsonl").write_bytes(original)
        rewrite_history(copy, damage, cover_up=True)
        verdicts.append(audit(copy).ok)
    assert verdicts.count(False) > 40


def test_other_bytecode_is_noticed(copy):
    (copy / "creation.bin").write_bytes(b"\x00" + (copy / "creation.bin").read_bytes())
    assert "bytecode" in complaints(audit(copy))


def test_another_viewing_key_is_the_users_mistake(copy, tmp_path):
    write_viewing_key(tmp_path / "other.key", ViewingKey(os.urandom(32)))
    with pytest.raises(InputError, match="another viewing key"):
        audit(copy, viewing_key=tmp_path / "other.key")
    with pytest.raises(InputError, match="is not a viewing key"):
        audit(copy, viewing_key=copy / "run.json")


def test_a_later_format_is_refused_by_its_version(copy):
    (copy / "run.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="has format 2"):
        audit(copy)


def other_model(outcome, blobs):
    real = blobs.load_checkpoint(outcome.checkpoint, outcome.model_hash)
    state = State({name: array * 2 for name, array in real.state.arrays.items()}, real.state.facts)
    return {"model_hash": state.hash, "checkpoint": encode(blobs.store(replace(real, state=state).encode()))}


def other_standings(outcome, blobs):
    real = blobs.load_checkpoint(outcome.checkpoint, outcome.model_hash)
    return {"checkpoint": encode(blobs.store(Checkpoint(real.state, {}).encode()))}


@pytest.mark.parametrize(
    ("forge", "complaint"),
    [
        (other_model, "The model that was signed is not"),
        (other_standings, "The checkpoint on IPFS is not"),
        (lambda outcome, blobs: {"payees": outcome.payees[:1], "amounts_wei": (10**17,)}, "The payouts are not"),
        (lambda outcome, blobs: {"cuts": outcome.payees[:1]}, "The stakes that were cut are not"),
        (lambda outcome, blobs: {"last": True}, "whether the job is finished"),
    ],
    ids=["model", "standings", "payouts", "cuts", "ending"],
)
def test_a_quorum_that_signs_a_wrong_outcome_is_caught(found, forge, complaint):
    def vote(view, draft, blobs):
        if view.transcript.round.number != 1:
            return draft
        outcome = msgspec.structs.replace(draft.outcome, **forge(draft.outcome, blobs))
        return Draft(outcome.vote(), outcome=outcome)

    report = audit(finished(found(dict.fromkeys(range(5), forging(Topic.VOTE, vote)))).out)
    assert complaint in complaints(report)
    assert [finding.chain_round for finding in report.findings] == [1]
