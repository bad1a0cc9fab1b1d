"""Whole vertical federations in one process, with honest parties and with forgers."""

import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest

from veilsum import api
from veilsum.audit.run_folder import RunRecord
from veilsum.cli.main import main
from veilsum.errors import InputError, RunError
from veilsum.runtime import desk
from veilsum.runtime.correspondence import Office
from veilsum.simulation import datasets
from veilsum.tables.features import Cells
from veilsum.vertical import course, regression, worth
from veilsum.vertical.part import About, Part
from veilsum_aggregator.model.state import State
from veilsum_aggregator.round import billing
from veilsum_aggregator.round.exchange import Exchange
from vertical.customers import SETTINGS, tables
from vertical.parties import side_of

REWARD_WEI = 10**17


@pytest.fixture
def paths(tmp_path):
    for number, frame in enumerate(tables()):
        frame.write_csv(tmp_path / f"{number}.csv")
    return [str(tmp_path / f"{number}.csv") for number in range(3)]


@pytest.fixture
def simulate(paths, tmp_path, monkeypatch):
    """Two parties that align and then exchange one message, since the record is what is tested."""

    def finish(self, link, places):
        link.send(1 - link.me, State)
        link.receive(1 - link.me)
        return course.Result([] if link.me else [400])

    monkeypatch.setattr(course.Training, "finish", finish)
    return lambda: api.simulate(data=",".join(paths[:2]), settings=SETTINGS, chain="anvil", out=tmp_path / "run")


def test_three_parties_beat_the_label_holder_and_noise_earns_nothing(paths, tmp_path, capsys):
    settings, out = [f"--set={key}={value}" for key, value in SETTINGS.items()], tmp_path / "run"
    options = ["--data", ",".join(paths), "--rounds=6", "--chain=anvil", f"--out={out}"]
    assert main(["simulate", *settings, *options]) == 0
    assert "Worth of party 2" in capsys.readouterr().out
    result = json.loads((out / "result.json").read_text())
    assert result["metrics"]["auc"] > 0.95 > 0.8 > result["vertical"]["alone"]["auc"]
    bank, shop, noise = (peer["earned_wei"] / REWARD_WEI for peer in result["peers"])
    assert (bank, shop > 0.5, noise < 0.01) == (0, True, True)
    assert "the label holder's word" in " ".join(result["audit"]["assumptions"])
    assert [Part.read(path).about.party for path in sorted((out / "parts").glob("*.safetensors"))] == [0, 1, 2]
    assert api.audit(out, keyless=True).ok
    with pytest.raises(InputError, match="only together with the others"):
        api.predict(out / "parts" / "party-0.safetensors", paths[0])

    known = {blob.sha256.hex() for blob in RunRecord.at(out, None).ledger().exchange.indexes}
    message = max(
        (path for path in (out / "blobs").iterdir() if path.name not in known), key=lambda p: p.stat().st_size
    )
    shutil.copy(out / "run.json", message)
    assert [finding.what[:26] for finding in api.audit(out).findings] == ["A message is not available"]


def test_a_split_table_gives_the_party_without_labels_a_model_of_its_own(tmp_path):
    options = {"split": "columns", "data": "breast-cancer", "chain": "anvil", "out": tmp_path / "run"}
    simulation = api.simulate(settings={"job": "transfer"}, **options)
    assert (simulation.audit.ok, len(simulation.peers), simulation.vertical.shared_rows) == (True, 2, 100)
    assert simulation.transferred["auc"] > 0.9
    part = Path(simulation.parts, "party-1.safetensors")
    built_in = datasets.load_table("breast-cancer")
    pl.DataFrame(built_in.features, built_in.columns).write_csv(tmp_path / "rows.csv")
    predicted = api.predict(part, tmp_path / "rows.csv")["prediction"].cast(int).to_numpy()
    assert (predicted == built_in.targets).mean() > 0.85


def test_the_audit_finds_pay_that_does_not_follow_from_the_worths(simulate, monkeypatch):
    with monkeypatch.context() as forged:
        forged.setattr(billing, "pay_by_worth", lambda budget_wei, percent, worths: dict.fromkeys(worths, budget_wei))
        simulation = simulate()
    [finding] = api.audit(simulation.out).findings
    assert (finding.blame, list(finding.evidence.values())) == ("quorum", [f"paid {REWARD_WEI} wei, due {4 * 10**16}"])


@pytest.mark.parametrize(
    ("forge", "fault"),
    [
        (lambda letters: letters[:-1], "do not lead to the hashes"),
        (
            lambda letters: (*letters[:-1], msgspec.structs.replace(letters[-1], signature=letters[0].signature)),
            "signed",
        ),
    ],
)
def test_the_audit_finds_a_forged_index(simulate, monkeypatch, forge, fault):
    index = desk.Index
    monkeypatch.setattr(desk, "Index", lambda version, letters: index(version, forge(letters)))
    findings = simulate().audit.findings
    assert findings
    assert all(finding.blame == "member" and fault in finding.what for finding in findings)


def test_parties_whose_transcripts_differ_are_not_paid(simulate, monkeypatch, tmp_path):
    head_of = desk.head_of
    monkeypatch.setattr(desk, "head_of", lambda letters, *way: head_of(letters[:-1], *way))
    with pytest.raises(RunError, match="different transcripts"):
        simulate()
    report = api.audit(tmp_path / "run")
    assert (report.ok, report.finalised_rounds, report.void_rounds) == (True, 0, 1)


def test_the_audit_finds_seats_that_pay_for_transcripts_that_differ(simulate, monkeypatch):
    head_of = desk.head_of
    with monkeypatch.context() as forged:
        forged.setattr(desk, "head_of", lambda letters, *way: head_of(letters[:-1], *way))
        forged.setattr(Exchange, "_disagreement", lambda exchange: None)
        simulation = simulate()
    [finding] = api.audit(simulation.out).findings
    assert (finding.blame, "different transcripts" in finding.evidence["halted"]) == ("quorum", True)


def test_a_message_is_sealed_to_its_addressee_and_a_malformed_one_stops_all(simulate, monkeypatch):
    secret = Office._secret

    def with_another_key(self, purpose, sender, addressee, about):
        return secret(self, purpose, sender, addressee, about + 1 if (purpose, self.me) == ("letter key", 1) else about)

    monkeypatch.setattr(Office, "_secret", with_another_key)
    with pytest.raises(RunError, match=r"party 1 has stopped: Another party's message is unusable: it is sealed"):
        simulate()


def test_a_person_always_gets_the_same_share(tmp_path, monkeypatch):
    monkeypatch.setattr(regression, "share", lambda arrays, cells: cells.numbers + np.random.default_rng().random())
    part, cells = Part(About(1, "0x1", "linear", 1, 2), {}, tmp_path / "part"), Cells(np.eye(2), np.empty((2, 0)))
    _, bob = part.share(["ann", "bob"], cells)
    again, cy = part.share(["bob", "cy"], cells)
    assert (again == bob).all()
    assert (cy != bob).all()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"settings": {"job": "transfer"}, "split": "iid"}, "--set align=COLUMN"),
        ({"settings": {"job": "kmeans"}}, "job is one of"),
        ({"settings": {"admission": "open"}}, "any stranger"),
        ({"settings": {"dp.epsilon": 1}}, "takes no dp.epsilon"),
        ({"settings": {"rule": "median"}}, "takes no rule"),
        ({"settings": {"job": "logistic", "trees": 3}}, "takes no trees"),
        ({"settings": {"job": "logistic"}, "data": "wine"}, "3 classes"),
        ({"settings": {"job": "logistic"}, "data": "diabetes"}, "is a quantity"),
        ({"data": "iris", "peers": 5}, "4 columns"),
        ({"settings": {"job": "transfer"}, "peers": 3}, "for two members"),
        ({"settings": {"job": "boosting"}}, "show_order=true"),
        ({"peers": 17}, "up to 16"),
        ({"attacks": ["ipm:1"], "peers": 6}, "no --attack"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(options, complaint):
    with pytest.raises(InputError, match=complaint):
        api.simulate(**{"split": "columns", **options})


def test_a_copy_of_the_label_holders_columns_is_worth_nothing():
    scores = (rng := np.random.default_rng(0)).normal(size=(3000, 1))
    held = side_of(pd.DataFrame({"x": scores[:, 0], "y": scores[:, 0] + rng.normal(size=3000) / 2}), "y")
    for own, alone, wanted in ((scores / 2, scores, 0), (scores / 2, scores / 2, 250)):
        (found,) = worth.worths(lambda shares, own=own: own + shares[0], [scores / 2], alone, held, 0)
        assert found == pytest.approx(wanted, abs=30)
