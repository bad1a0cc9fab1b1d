"""`veilsum probe`, on real runs."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from federations import veilsum
from veilsum.api import InputError, probe
from veilsum.simulation.probes.bench import concordance
from veilsum.simulation.probes.on_updates import share_recovered
from veilsum.simulation.rehearsal import Rehearsal

FEW_SEATS = {"chain": "anvil", "validators": 3}


def values(report, name):
    return {leak.evidence: leak.value for leak in report.leaks if leak.probe == name}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Peers with four rows each, which is as bad as it gets."""
    return probe(peers=12, rows=4, rounds=2, model="mlp:64", out=tmp_path_factory.mktemp("lab") / "run", **FEW_SEATS)


def test_a_readable_update_shows_its_rows_and_one_seats_view_shows_nothing(small):
    recognised = values(small, "gradient-inversion")
    assert recognised["readable update"] >= 0.75
    assert recognised["sum"] <= 0.5
    assert recognised["one seat's view"] <= 0.25  # a guess of noise is nearest to one of the four now and then
    recovered = values(small, "update")
    assert recovered["readable update"] == pytest.approx(1)
    assert max(recovered[blind] for blind in ("ciphertext", "masked update", "one seat's view", "sum")) < 0.002
    assert [Path(picture).read_bytes()[:4] for picture in small.pictures] == [b"\x89PNG"] * 2


def test_the_scores_give_away_something_and_far_less_than_the_update(small):
    recovered = values(small, "update")
    assert 0.01 < recovered["sum and scores"] < recovered["sum and a seat's scores"] < 0.4
    for name, chance in (("labels", 0.5), ("source", 1 / 8), ("membership", 0.5)):
        assert values(small, name)["readable update"] > chance + 0.2
    assert (values(small, "labels")["sum"], values(small, "source")["sum"]) == (0.5, 1 / 8)
    assert small.skipped == {"canary": "the charter has no dp.epsilon"}
    assert json.loads(Path(small.simulation.out, "probe.json").read_text())["leaks"][0]["seats"] == ["outsider"]


def test_the_lab_would_see_a_seat_that_could_take_its_own_mask_off(monkeypatch, tmp_path):
    honest = Rehearsal.seats_in

    def with_every_key(rehearsal, transcript):
        first, *others = honest(rehearsal, transcript)
        return [type(first)(first.index, {**first.piece_keys, **others[0].piece_keys}), *others]

    monkeypatch.setattr(Rehearsal, "seats_in", with_every_key)
    report = probe(seats=["Validator"], probes=["update"], peers=4, rounds=1, out=tmp_path / "run", **FEW_SEATS)
    assert values(report, "update")["one seat's view"] == pytest.approx(1)


def test_the_command_reads_compressed_updates_from_a_committees_seat_and_takes_sampled_sums_apart(tmp_path):
    options = "--chain anvil --validators 3 --peers 8 --rounds 14 --split shards:1 --model mlp:16 --json"
    settings = "--set privacy=committee --set compression=quantise --set sample=3 --set rule=none --set lr=0.01"
    probes = "--seat reader --probe update,sums --probe model_inversion --probe extraction --probe attribute"
    result = veilsum("probe", *f"{options} {settings} {probes} --out".split(), tmp_path / "run")
    assert result.returncode == 0, result.stderr
    leaks = {(leak["probe"], leak["evidence"]): leak["value"] for leak in json.loads(result.stdout)["leaks"]}
    assert leaks["update", "readable update"] == pytest.approx(1)
    assert leaks["sums", "sum"] > 0.3
    assert {name for name, _ in leaks} == {"update", "sums", "model-inversion", "extraction", "attribute"}


NOISE_OF = {
    "record": ("veilsum.trainers.privacy.dp_sgd.gaussian", torch.zeros),
    "local": ("veilsum.trainers.privacy.by_peer.gaussian", torch.zeros),
    "peer": ("veilsum.trainers.privacy.by_peer.discrete_gaussian", lambda count, _: torch.zeros(count).long()),
}


@pytest.mark.parametrize("level", NOISE_OF)
def test_a_canary_stays_under_the_stated_epsilon_and_passes_it_once_the_noise_is_gone(level, monkeypatch, tmp_path):
    def audited(name):
        settings = {"dp.epsilon": 3, "dp.level": level, "batch_size": 2000}
        options = {"peers": 3, "rounds": 1, "model": "linear", "settings": settings, "out": tmp_path / name}
        return probe(probes=["canary"], **options, **FEW_SEATS).canary

    # Even true noise lets the bound pass now and then: under once in a hundred.
    honest = next(found for name in "abc" if (found := audited(name)).lower_bound <= 3 or name == "c")
    assert honest.lower_bound <= honest.stated_epsilon == 3 < honest.without_noise <= honest.ceiling
    monkeypatch.setattr(*NOISE_OF[level])
    assert audited("bare").lower_bound > 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seats": ["spy"]}, "--seat must be one of outsider"),
        ({"seats": ["reader"]}, "is for privacy=committee"),
        ({"probes": ["mind-reading"]}, "--probe must be one of"),
        ({"probes": ["canary"]}, "the charter has no dp.epsilon"),
        ({"probes": ["labels"], "data": "diabetes"}, "one class each"),
        ({"probes": ["extraction"], "seats": ["outsider"]}, "no chosen seat holds"),
        ({"rows": 0}, "--rows must be 1 or more"),
        ({"attribute": 64}, "--attribute must be from 0 to 63"),
        ({"settings": {"job": "stats", "column": 0}}, "shares none"),
    ],
)
def test_what_cannot_be_probed_is_refused_before_anything_starts(options, message, monkeypatch):
    monkeypatch.setattr("veilsum.commands.simulate.local_testnet", lambda *_: pytest.fail("the testnet was started"))
    with pytest.raises(InputError, match=message):
        probe(**options)


def test_the_measures_agree_with_their_definitions():
    rng = np.random.default_rng(0)
    higher, lower = rng.integers(1, 9, 50).astype(float), rng.integers(0, 7, 70).astype(float)
    expected = roc_auc_score([1] * 50 + [0] * 70, [*higher, *lower])
    assert concordance(torch.tensor(higher), torch.tensor(lower)) == pytest.approx(expected)
    truths = rng.standard_normal((6, 20_000))
    assert share_recovered(list(truths + math.sqrt(3) * rng.standard_normal(truths.shape)), list(truths)) == (
        pytest.approx(0.25, abs=0.01)
    )
    assert share_recovered(list(-truths), list(truths)) == 0
