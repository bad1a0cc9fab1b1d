"""An archive audits with no chain and no IPFS, and any change to it shows."""

import hashlib
import io
import json
import random
import shutil
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import requests

from audit.forging import edit_json, logs_in, reseal, rewrite_history
from federations import finished, veilsum, workload_for
from veilsum.api import InputError, archive, audit, export
from veilsum.chain.anchor import Header
from veilsum.chain.releases import RELEASED
from veilsum.ipfs.car import CarReader, CarWriter
from veilsum.ipfs.kubo import Kubo
from veilsum.simulation.attacks import ATTACKS, HONEST
from veilsum.simulation.rehearsal import Rehearsal
from veilsum.testnet.local import local_testnet
from veilsum_aggregator.model.messages import BlobRef


@pytest.fixture(scope="module")
def made(honest, net, tmp_path_factory):
    """By somebody with no key."""
    folder = tmp_path_factory.mktemp("archives") / "made"
    archive(honest.federation.address, folder, rpc=net.rpc_url, ipfs=net.ipfs_api)
    return folder


@pytest.fixture
def kept(made, tmp_path):
    return shutil.copytree(made, tmp_path / "kept")


def test_it_gives_the_same_audit_and_model_and_names_its_block(honest, made, provider, tmp_path):
    key = honest.out / "viewing.key"
    report, original = audit(made, viewing_key=key), audit(honest.out)
    assert report == msgspec.structs.replace(original, tie=report.tie, assumptions=report.assumptions)
    block = provider.chain(
        "eth_getBlockByNumber", hex(json.loads((made / "archive.json").read_text())["anchor"]["number"]), False
    )
    assert ("A Merkle proof ties" in report.tie, block["hash"] in report.tie) == (True, True)
    assert export(made, tmp_path / "model", viewing_key=key) == original.model_hash
    assert not any(honest.viewing_key.secret.hex().encode() in file.read_bytes() for file in made.iterdir())
    assert (audit(made).ok, audit(made).with_key) == (True, False)


def test_a_runs_folder_is_archived_by_the_command_and_says_that_it_has_no_chain(honest, tmp_path):
    done = veilsum("archive", honest.out, "-o", tmp_path / "archive", "--json")
    assert json.loads(done.stdout)["blobs"] == len(list((honest.out / "blobs").iterdir()))
    assert audit(tmp_path / "archive", viewing_key=honest.out / "viewing.key") == audit(honest.out)
    assert b"accuracy" not in (tmp_path / "archive/measures.jsonl").read_bytes()
    with pytest.raises(InputError, match="exists"):
        archive(honest.out, tmp_path / "archive")


def test_an_endpoint_with_no_proofs_gives_an_archive_that_says_so(honest, net, provider, tmp_path):
    provider.always("eth_getProof", {"jsonrpc": "2.0", "id": 1, "error": {"code": -32601, "message": "no such method"}})
    archive(honest.federation.address, tmp_path / "archive", rpc=provider.url, ipfs=net.ipfs_api)
    report = audit(tmp_path / "archive")
    assert (report.ok, "has no proof" in report.tie) == (True, True)


def test_ganache_proves_an_archive_too(tmp_path):
    workload = workload_for(peers=3, seats=3, rounds=1)
    cast = [(trainer, ATTACKS[HONEST]) for trainer in workload.trainers]
    with (
        local_testnet("ganache", print) as net,
        closing(Rehearsal(net, workload, workload.first_state(), cast, 3, tmp_path, print)) as rehearsal,
    ):
        archive(finished(rehearsal).federation.address, tmp_path / "archive", rpc=net.rpc_url, ipfs=net.ipfs_api)
    report = audit(tmp_path / "archive", viewing_key=tmp_path / "viewing.key")
    assert (report.findings, report.rounds, "A Merkle proof ties" in report.tie) == ([], 1, True)


def changed_blob(kept):
    data = bytearray((kept / "blobs.car").read_bytes())
    data[json.loads((kept / "blobs.jsonl").read_text().splitlines()[20])["offset"] + 100] ^= 1
    (kept / "blobs.car").write_bytes(data)
    return "does not match the hash"


def latest_update_left_out(kept):
    lines = (kept / "blobs.jsonl").read_text().splitlines(True)
    (kept / "blobs.jsonl").write_text("".join(lines[:-6] + lines[-5:]))  # five shares follow it
    return "An update is not available"


def last_rounds_cut_off(kept):
    logs = logs_in(kept)
    rewrite_history(kept, [log for log in logs if log.block <= logs[len(logs) // 2].block])
    return "the contract had another history"


def redated_header(kept):
    headers = msgspec.json.Decoder(Header).decode_lines((kept / "headers.jsonl").read_bytes())
    headers[5] = msgspec.structs.replace(headers[5], time=headers[5].time - 1)
    (kept / "headers.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(headers))
    return "does not have its hash, number and time"


def another_anchor(kept):
    first = json.loads((kept / "headers.jsonl").read_text().splitlines()[0])
    edit_json(kept / "archive.json", lambda old: {"anchor": old["anchor"] | {"hash": first["hash"]}})
    return "tie to the chain does not hold"


def broken_proof(kept):
    edit_json(kept / "archive.json", lambda old: {"proof": old["proof"] | {"storage": old["proof"]["storage"][:-1]}})
    return "the proof does not lead to the state"


def the_other_releases_bytecode(kept):
    older = (Path(__file__).parents[1] / "stored/run-1/creation.bin").read_bytes()[: RELEASED[0][0]]
    (kept / "creation.bin").write_bytes(older + (kept / "creation.bin").read_bytes()[RELEASED[-1][0] :])
    return "the contract had other bytecode"


@pytest.mark.parametrize(
    "forgery",
    [
        changed_blob,
        latest_update_left_out,
        last_rounds_cut_off,
        redated_header,
        another_anchor,
        broken_proof,
        the_other_releases_bytecode,
    ],
)
def test_a_forgery_shows_although_the_checksums_are_redone(honest, kept, forgery):
    words = forgery(kept)
    reseal(kept)
    for key in (None, honest.out / "viewing.key"):
        (finding,) = audit(kept, viewing_key=key).findings
        assert (words in finding.what, finding.blame) == (True, "copy")


def test_damage_to_any_file_shows_and_never_crashes_the_audit(honest, kept):
    rng = random.Random(2)
    for file in sorted(kept.iterdir()) * 6:
        whole, place = file.read_bytes(), rng.randrange(file.stat().st_size)
        file.write_bytes(rng.choice([whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]]))
        if file.name != "archive.json" and rng.random() < 0.2:
            file.unlink()
        report = audit(kept, viewing_key=honest.out / "viewing.key")
        # Nothing vouches for the manifest's spaces, or for its currency.
        assert file.name == "archive.json" or {finding.blame for finding in report.findings} == {"copy"}
        file.write_bytes(whole)


def test_one_that_has_lost_its_anchor_says_that_it_may_be_cut_short(kept):
    edit_json(kept / "archive.json", lambda old: {"anchor": None, "proof": None})
    report = audit(kept)
    assert ("nothing ties to a chain" in report.tie, "neither cut short" in report.assumptions[0]) == (True, True)
    edit_json(kept / "archive.json", lambda old: {"currency": old["currency"] | {"decimals": 10**9}})
    assert "decimals" in audit(kept).findings[0].what


def test_a_later_format_is_refused_by_its_version(kept):
    (kept / "archive.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="has format 2"):
        audit(kept)


def test_kubo_imports_the_car_file_with_the_same_cids(net, tmp_path):
    contents = [random.Random(size).randbytes(size) for size in (1, 127, 2**20, 2**20 + 1, 3 * 2**20 + 5)]
    with closing(Kubo(net.ipfs_api)) as kubo:
        blobs = [BlobRef(kubo.add([data]), hashlib.sha256(data).digest(), len(data)) for data in contents]
        kubo.unpin(blob.cid for blob in blobs)
        kubo.collect_garbage()
        assert not any(kubo.has(blob, 0) for blob in blobs)
        with (tmp_path / "blobs.car").open("wb") as file:
            writer = CarWriter(file, blobs[-1].cid)
            index = [writer.add(blob, io.BytesIO(data)) for blob, data in zip(blobs, contents, strict=True)]
        with requests.Session() as session:
            session.trust_env, url = False, f"http://127.0.0.1:{net.ipfs_api.rpartition('/')[2]}/api/v0/dag/import"
            session.post(url, files={"file": (tmp_path / "blobs.car").read_bytes()}, timeout=60).raise_for_status()
        with closing(CarReader(tmp_path / "blobs.car", index)) as reader:
            for source in (kubo, reader):
                for blob, data in zip(blobs, contents, strict=True):
                    source.download(blob.cid, blob.size, blob.sha256, copied := io.BytesIO(), 30)
                    assert copied.getvalue() == data
