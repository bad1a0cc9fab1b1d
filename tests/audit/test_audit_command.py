"""What an auditor can ask for: ranges, following, resuming, statements, models and tables."""

import csv
import json
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import Mock

import msgspec
import pytest
from safetensors.torch import load_file, save_file

from audit.forging import Forger, logs_in, rewrite_history
from chain.provider import error
from consortium import eventually
from federations import finished, rounds_of, step_until, veilsum
from veilsum.api import InputError, audit, export
from veilsum.audit.auditor import Auditor
from veilsum.audit.inquiry import Brief
from veilsum.audit.key_file import write_viewing_key
from veilsum.audit.live import LiveRecord
from veilsum.audit.run_folder import RunRecord
from veilsum.audit.workbook import Workbook
from veilsum.commands.sources import open_record
from veilsum.ipfs.kubo import BlobUnavailableError, Kubo
from veilsum.runtime.joining import new_card
from veilsum_aggregator.encoding.sealing import ViewingKey
from veilsum_aggregator.model.events import Finalized

NAMES = ['=HYPERLINK("http://example.invalid")', " +1", "-2+3", "@SUM(A1)", 'a";=1+1\r\n=2', "\x1b[31mSankt Göran"]


def test_the_chain_gives_the_same_audit_and_model_as_the_folder_through_ten_blocks_a_query(
    honest, on_chain, provider, tmp_path
):
    def capped(params, forward):
        wide = int(params[0]["toBlock"], 16) - int(params[0]["fromBlock"], 16) >= 10
        return error(-32602, "the range is too wide") if wide else forward(params)

    provider.faults["eth_getLogs"], live = capped, on_chain(honest) | {"rpc": provider.url}
    report, copied = audit(honest.federation.address, **live), audit(honest.out)
    assert (report.ok, report.rounds, report.ending, report.unchecked) == (True, 3, "completed", [])
    assert msgspec.structs.replace(report, tie=copied.tie, assumptions=copied.assumptions) == copied
    assert "compared with the rest of its state" in report.tie
    assert export(honest.federation.address, tmp_path / "model", **live) == report.model_hash
    with pytest.raises(InputError, match="There is no federation at"):
        audit(honest.addresses[0], **live)


def test_an_outsider_with_only_an_rpc_url_is_told_what_was_not_checked(honest, net):
    done = veilsum("audit", honest.federation.address, "--rpc", net.rpc_url)
    checked, unchecked = done.stdout.split("Not checked:")
    assert (done.returncode, "Audit passed: 4 finalised rounds checked without a key." in checked) == (0, True)
    assert ("each committee" in checked, "the blobs, since" in unchecked, "take the viewing key" in unchecked) == (
        True,
    ) * 3


def test_a_finding_is_printed_with_its_blame_evidence_and_transaction(copy):
    forger = Forger(copy, 2, None)
    (place,) = forger.places(Finalized)
    forger.file_of(forger.events[place]).unlink()
    done = veilsum("audit", copy)
    assert (done.returncode, done.stdout.splitlines()[0]) == (
        1,
        "Audit FAILED with 1 finding: 2 rounds rebuilt from the record.",
    )
    for words in ("chain round 2: The checkpoint", "blame: this copy", "cid: baf", forger.logs[place].transaction):
        assert words in done.stdout


@pytest.mark.parametrize(("rounds", "rebuilt"), [("2", [2]), ("1-2", [1, 2]), ("2-", [2, 3]), ("-1", [0, 1]), (3, [3])])
def test_a_range_reads_only_its_rounds(honest, rounds, rebuilt):
    seen = []
    report = audit(honest.out, rounds=rounds, on_round=seen.append)
    assert [summary.chain_round for summary in seen if summary.depth == "rebuilt"] == rebuilt
    assert (report.ok, report.finalised_rounds, "outside the range" in report.unchecked[0]) == (True, 4, True)


def test_a_resumed_audit_does_only_new_rounds_and_those_whose_blobs_were_missing(copy, tmp_path):
    whole, logs, papers = audit(copy), logs_in(copy), tmp_path / "papers"

    def resumed(**options):
        seen = []
        return audit(copy, resume=papers, on_round=seen.append, **options), [summary.chain_round for summary in seen]

    def interrupt(summary):
        if summary.chain_round == 1:
            raise KeyboardInterrupt

    forger = Forger(copy, 2, None)
    (closing_place,) = forger.places(Finalized)
    rewrite_history(copy, [log for log in logs if log.block <= logs[closing_place].block + 2])
    with pytest.raises(KeyboardInterrupt):
        audit(copy, resume=papers, on_round=interrupt)
    checkpoint = forger.file_of(forger.events[closing_place]).rename(tmp_path / "aside")
    report, seen = resumed()
    assert (report.ok, seen) == (False, [2])
    checkpoint.rename(forger.file_of(forger.events[closing_place]))
    rewrite_history(copy, logs)
    report, seen = resumed()
    assert (msgspec.structs.replace(report, assumptions=report.assumptions[:-1]), seen) == (whole, [2, 3])
    assert (resumed()[1], papers.stat().st_mode & 0o777) == ([], 0o600)
    assert resumed(keyless=True)[1] == resumed()[1] == [0, 1, 2, 3]  # a shallow audit never stands in for a deep one

    rewrite_history(copy, [log for log in logs if log.block <= logs[closing_place].block])
    report, seen = resumed()
    assert ("taken back or rewritten" in report.outvoted[0].what, seen) == (True, [0, 1, 2])


def test_a_file_that_is_not_this_audits_is_refused_and_left_alone(honest, tmp_path, request):
    audit(request.path.parents[1] / "stored/run-1", resume=tmp_path / "other")
    (tmp_path / "text").write_text("an essay " * 100)
    with closing(sqlite3.connect(tmp_path / "ledger")) as database:
        database.execute("CREATE TABLE sales (amount)")
    for name, words in [("other", "is an audit of"), ("text", "not a database"), ("ledger", "another program's")]:
        before = (tmp_path / name).read_bytes()
        with pytest.raises(InputError, match=words):
            audit(honest.out, resume=tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def test_following_keeps_up_with_a_run_through_a_failing_endpoint(found, on_chain, provider, monkeypatch):
    monkeypatch.setattr(LiveRecord, "poll_s", 0.05)
    rehearsal, by_address, by_folder = found(rounds=3), [], []
    live = on_chain(rehearsal) | {"rpc": provider.url, "on_round": by_address.append}
    with ThreadPoolExecutor() as pool:
        following = [
            pool.submit(audit, rehearsal.federation.address, follow=True, **live),
            pool.submit(audit, rehearsal.out, follow=True, on_round=by_folder.append),
        ]
        try:
            step_until(rehearsal.host, lambda ledger: ledger.round_number == 2)
            eventually(lambda: len(by_address) == len(by_folder) == 2, "both have seen two rounds", 30)
            provider.script("eth_call", *[error(-32000, "no such block")] * 3)
        finally:
            finished(rehearsal)
    assert [(future.result().findings, future.result().rounds) for future in following] == [([], 3)] * 2
    assert (
        [summary.chain_round for summary in by_address]
        == [summary.chain_round for summary in by_folder]
        == [0, 1, 2, 3]
    )


def test_following_a_broken_history_ends_with_its_finding(copy, monkeypatch):
    monkeypatch.setattr(RunRecord, "poll_s", 0)
    rewrite_history(copy, logs_in(copy)[1:], cover_up=False)
    assert "history hash" in audit(copy, follow=True).findings[0].what


def test_a_blob_that_was_out_of_reach_is_looked_for_again(honest, on_chain, monkeypatch):
    monkeypatch.setattr("veilsum.audit.auditor._FIRST_RETRY_S", 0)
    with (
        open_record(honest.federation.address, **on_chain(honest)) as record,
        closing(Workbook(None, record.domain)) as book,
    ):
        auditor = Auditor(record, book, Brief())
        with monkeypatch.context() as patch:
            patch.setattr(Kubo, "download", Mock(side_effect=BlobUnavailableError("nobody answered")))
            auditor.catch_up()
        assert (auditor.report().ok, auditor.report().with_key) == (False, False)
        assert (auditor.catch_up(), auditor.report().findings, auditor.report().rounds) == (True, [], 3)


def test_keys_in_the_wrong_order_blame_nobody(copy, tmp_path):
    write_viewing_key(keys := tmp_path / "keys", ViewingKey(os.urandom(32)))
    keys.write_text(keys.read_text() + (copy / "viewing.key").read_text())
    with pytest.raises(InputError, match="that one first"):
        audit(copy, viewing_key=keys)


@pytest.fixture(scope="module")
def mixed(found):
    """Its members have hostile names, and one of them cheats. Its first model is kept beside its last."""
    names = iter([*NAMES, "plain"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "veilsum.simulation.rehearsal.new_card", lambda *given, **_: new_card(*given, trains=True, name=next(names))
        )
        rehearsal = found({5: "oversize", 6: "offline"}, peers=7)
    step_until(rehearsal.host, lambda ledger: ledger.round_number == 2)
    export(rehearsal.out, rehearsal.out / "first.safetensors")
    export(finished(rehearsal).out, rehearsal.out / "last.safetensors")
    return rehearsal


def test_a_statement_adds_up_to_what_the_contract_holds(mixed, net):
    for number, (address, member) in enumerate(mixed.host.ledger.members.items()):
        statement = audit(mixed.out, peer=address.upper().replace("X", "x")).statement
        account, parts = statement.account, statement.rounds
        assert (
            sum(part.earned_wei for part in parts) == account.earned_wei == account.unclaimed_wei == member.earned_wei
        )
        assert sum(part.slashed_wei for part in parts) == account.slashed_wei == 10**18 - account.stake_wei
        for part, report in zip(parts[1:], rounds_of(mixed), strict=True):
            assert part.fate == ("accepted" if number in report.accepted else "rejected" if number == 5 else "absent")
        assert (bool(statement.findings), account.slashed_wei > 0) == (number == 5, number == 5)
    printed = veilsum("audit", mixed.out, "--peer", mixed.addresses[5]).stdout
    assert ("it is over the bound" in printed, "Sankt Göran" in printed, "\x1b" in printed) == (True, True, False)


def test_a_file_is_matched_by_its_tensors_to_its_round_and_contributors(mixed, tmp_path):
    first, last = (audit(mixed.out, model=mixed.out / f"{name}.safetensors").model for name in ("first", "last"))
    assert [(model.round, model.chain_round) for model in (first, last)] == [(1, 1), (2, 2)]
    assert [(who.address, who.updates) for who in last.contributors] == [(a, 2) for a in mixed.addresses[:5]]
    assert {who.updates for who in first.contributors} == {1}
    assert audit(mixed.out, model=mixed.out / "last.safetensors", rounds=2).model == last
    assert not audit(mixed.out, model=mixed.out / "first.safetensors", rounds=2).ok

    tensors = load_file(mixed.out / "last.safetensors")
    save_file(tensors, tmp_path / "resaved")
    assert audit(mixed.out, model=tmp_path / "resaved").model == last
    tensors["0.bias"][0] += 1e-6
    save_file(tensors, tmp_path / "changed", {"model_hash": last.model_hash})
    done = veilsum("audit", mixed.out, "--model", tmp_path / "changed", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["model"], [finding["blame"] for finding in report["findings"]]) == (
        1,
        None,
        ["file"],
    )


def test_names_stay_text_in_the_table(mixed, tmp_path):
    audit(mixed.out, csv=tmp_path / "audit.csv")
    with (tmp_path / "audit.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    members = [row for row in rows if row["kind"] == "member"]
    assert (rows[0]["what"], len(members)) == ("passed", 3 * 7)
    assert (tmp_path / "audit.csv").stat().st_mode & 0o777 == 0o600
    assert sum(int(row["earned_wei"]) for row in members) == sum(
        m.earned_wei for m in mixed.host.ledger.members.values()
    )
    names = [row["name"] for row in members[:6]]
    assert names == [*(f"'{name}" for name in NAMES[:4]), 'a";=1+1  =2', " [31mSankt Göran"]


def test_a_folder_without_its_key_is_audited_as_by_an_outsider(copy, tmp_path):
    (copy / "viewing.key").unlink()
    report = audit(copy)
    assert (report.ok, report.with_key, report.rounds, report.charter) == (True, False, 0, None)
    with pytest.raises(InputError, match="needs the viewing key"):
        export(copy, tmp_path / "model")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"viewing_key": "other.key"}, "another viewing key"),
        ({"viewing_key": "run/run.json"}, "is not a viewing key"),
        ({"viewing_key": "other.key", "keyless": True}, "contradict"),
        *(({"rounds": rounds}, "like 5, 3-7 or 10-") for rounds in ("7-3", "-", "", "one", "1-2-3", range(0, 9, 2))),
        ({"rounds": "40-"}, "The latest chain round is 3"),
        ({"rounds": "40-", "follow": True}, "The latest chain round is 3"),
        ({"peer": "0x" + "ab" * 20}, "has never been a member"),
        ({"peer": "5"}, "is not an address"),
        ({"model": "run/run.json"}, "is not a safetensors file"),
        ({"model": "nowhere"}, "Cannot read"),
        ({"model": "nowhere", "resume": "papers"}, "Leave out --resume"),
        ({"csv": "nowhere/audit.csv"}, "Give --csv"),
        ({"html": "run"}, "Give --html"),
        ({"resume": "nowhere/papers"}, "Give --resume"),
    ],
)
def test_a_mistake_of_the_users_is_no_finding(copy, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    write_viewing_key(tmp_path / "other.key", ViewingKey(os.urandom(32)))
    with pytest.raises(InputError, match=words):
        audit(copy, **options)


def test_a_later_format_is_refused_by_its_version(copy):
    (copy / "run.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="has format 2"):
        audit(copy)
