from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from veilsum.errors import InputError
from veilsum.vertical import products, regression
from veilsum.vertical.waves import TURN, Waves, bounded
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError
from vertical.parties import replayed, together
from vertical.real_tables import Run, dealt, held_out, programs_of, sides_of, table


@cache
def trained(name, parties, **keys):
    x, y = table(name)
    sides, (shared, held) = sides_of(dealt(x, parties), y), held_out(len(y))
    run = Run.of(programs_of(regression, sides, shared, **keys))
    shares = [regression.share(part, side.cells.take(held)) for part, side in zip(run.parts, sides, strict=True)]
    return run, regression.outputs(run.parts[0], sides[0].cells.take(held), shares[1:])[:, -1]


def pooled(model, x, y):
    shared, held = held_out(len(y))
    fit = make_pipeline(StandardScaler(), model).fit(x.iloc[shared], y[shared])
    return getattr(fit, "decision_function", fit.predict)(x.iloc[held])


@pytest.mark.parametrize(
    ("name", "parties", "keys"), [("cancer", 2, {}), ("fair", 2, {"balanced": True}), ("anes96", 3, {})]
)
def test_logistic_regression_is_that_of_the_joined_table_and_beats_the_label_holder_alone(name, parties, keys):
    (x, y), (run, scores) = table(name), trained(name, parties, **keys)
    model = LogisticRegression(tol=1e-8, max_iter=1000, class_weight="balanced" if keys else None)
    joined, alone, truth = pooled(model, x, y), pooled(model, dealt(x, parties)[0], y), y[held_out(len(y))[1]]
    assert roc_auc_score(truth, scores) == pytest.approx(roc_auc_score(truth, joined), abs=0.002)
    assert np.abs(scores - joined).mean() < min(0.06 * joined.std(), np.abs(alone - joined).mean() / 2)
    assert name == "cancer" or roc_auc_score(truth, scores) > roc_auc_score(truth, alone)  # half of it is enough
    assert run.parts[0][regression.CONVERGED]


def test_linear_regression_is_that_of_the_joined_table_and_beats_the_label_holder_alone():
    (x, y), predicted = table("diabetes"), trained("diabetes", 3, job="linear")[1]
    truth = y[held_out(len(y))[1]]
    assert r2_score(pooled(Ridge(), x, y), predicted) > 0.998
    assert r2_score(truth, predicted) > r2_score(truth, pooled(Ridge(), dealt(x, 3)[0], y)) + 0.02


def test_a_nearly_exact_fit_survives_rounding_missing_values_and_text():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(400, 6))).assign(kind=rng.choice(list("abc"), 400))
    x.iloc[::9, 0] = np.nan
    y = 1e4 + x.iloc[:, :6].fillna(3).sum(axis=1).to_numpy() + 2 * (x.kind == "b").to_numpy()
    sides = sides_of(dealt(x, 2), y)
    parts = together(programs_of(regression, sides, slice(None), job="linear", ridge=0.0))[0]
    predicted = regression.outputs(parts[0], sides[0].cells, [regression.share(parts[1], sides[1].cells)])
    assert r2_score(y, predicted) > 0.9999


def test_only_a_few_wild_scores_are_cut_off():
    scores = np.append(np.linspace(-1, 1, 999), 1e9)
    assert bounded(scores, is_logistic=True).max() == 64
    assert (bounded(200 * scores, is_logistic=True)[:-1] == 200 * scores[:-1]).all()


@pytest.mark.parametrize("reach", [8, 40, 192])
def test_the_waves_add_up_to_the_residual_wherever_scores_reach(reach):
    waves, (one, other) = Waves(True, reach), np.random.default_rng(0).uniform(-reach / 2, reach / 2, (2, 5000))
    one[:2] = other[:2] = -reach / 2, reach / 2
    labels, ones, mask = (one > 0) * 1.0, np.ones(5000), np.random.default_rng(1).integers(TURN, size=5000)
    holders, partners = (waves.phases(one) + mask) % TURN, (waves.phases(other) - mask) % TURN
    total = sum(waves.of_holder(k, holders, labels, ones) * waves.of_partner(k, partners) for k in range(len(waves)))
    assert np.abs(total.real - expit(one + other) + labels).max() < 1e-3


def test_rows_of_several_ciphertexts_and_messages_give_the_right_totals(monkeypatch):
    def holder(link):
        key = products.KeyHolder(link, len(columns))
        key.send_columns(1, columns)
        key.send_vectors(1, 1, lambda _: vector, products.VECTOR_SCALE)
        key.answer(1, 3)
        return key.own_totals(1, 3)

    def other(link):
        multiplier = products.Multiplier(link, columns)
        holders, (encrypted,) = multiplier.receive_columns(3), multiplier.receive_vectors(0, 1)
        totals = multiplier.own_totals(encrypted)
        multiplier.send_holders_totals(encrypted, holders)
        return totals

    monkeypatch.setattr(products, "_BATCH", 2)
    columns = np.random.default_rng(0).normal(size=(9000, 3)) / 100
    columns[: products.SLOTS, 1] = 0
    vector = columns.sum(1) * 20
    for totals in together([holder, other])[0]:
        assert 1e-5 < np.abs(totals - vector @ columns).max() < 10 * products.NOISE


def test_each_party_comes_to_the_same_part_after_a_restart():
    run = trained("anes96", 3)[0]
    for program, part, link in zip(run.programs, run.parts, run.links, strict=True):
        assert State(replayed(program, link)).hash == State(part).hash


def cut_short(data):
    return data[: len(data) // 2]


@pytest.mark.parametrize(
    ("seat", "name", "spoil"),
    [
        (0, "width", lambda _: 10**9),
        (0, "reach", lambda _: 10**9),
        (0, "seed", cut_short),
        (0, "ciphertexts", lambda own: own * 2),
        (0, "ciphertexts", lambda own: list(map(cut_short, own))),
        (0, "inner products", lambda own: own * 1e300 / own.max()),
        (1, "public key", cut_short),
        (1, "relinearisation keys", lambda _: []),
        (1, "relinearisation keys", lambda own: [own[0], b""]),
        (1, "reach", lambda _: 0),
        (1, "phases", cut_short),
        (1, "totals", lambda own: own + 1e9),
        (2, "coefficients", lambda own: own * np.nan),
        (2, "last", lambda _: None),
    ],
)
def test_a_malformed_message_is_named_so(seat, name, spoil):
    def spoilt(named):
        return {own: spoil(value) if own == name else value for own, value in named.items()}

    run = trained("anes96", 3)[0]
    received = [(sender, State(spoilt(own.arrays), spoilt(own.facts))) for sender, own in run.links[seat].received[:20]]
    with pytest.raises(MalformedError):
        replayed(run.programs[seat], replace(run.links[seat], received=received))


def test_a_ciphertext_of_another_stage_is_malformed():
    run = trained("anes96", 3)[0]
    product = next(own for _, own in run.links[0].received if "ciphertexts" in own.facts).facts["ciphertexts"][:1]
    swapped = State(facts={"ciphertexts": product})
    received = [(sender, swapped if "ciphertexts" in own.facts else own) for sender, own in run.links[2].received]
    with pytest.raises(MalformedError, match="not of the kind"):
        replayed(run.programs[2], replace(run.links[2], received=received))


@pytest.mark.parametrize("share", [np.zeros((1, 1)), np.zeros((944, 2)), np.full((944, 1), np.inf)])
def test_a_malformed_share_is_named_so(share):
    cells = sides_of(dealt(table("anes96")[0], 3), table("anes96")[1])[0].cells
    with pytest.raises(MalformedError):
        regression.outputs(trained("anes96", 3)[0].parts[0], cells, [share])


_X = np.random.default_rng(0).normal(size=(300, 34))
_Y = (_X[:, 0] > 0) * 1


@pytest.mark.parametrize(
    ("theirs", "y", "keys", "words"),
    [
        (_X[:, 3:5], _Y, {}, "2 useful columns"),
        (_X[:, 3:4] * [1, 2, 3], _Y, {}, "1 useful columns"),
        ((_X[:, 3:12] > 0) * 1, _Y, {}, "with 1,000 different rows"),
        (_X[:, 3:6].round().clip(-1, 1), _Y, {}, "with 100 different rows"),
        (_X[:, 3:], _Y, {}, "Bring 310 rows"),
        (_X[:, 3:13], (np.arange(300) < 15) * 1, {}, "Bring 20 such rows"),
        (_X[:, 3:6], (np.arange(300) < 5) * 1, {}, "Only 5 shared rows"),
        (_X[:, 3:6], np.arange(300) % 3, {}, "has 3 classes"),
        (_X[:, 3:6], _X[:, 9], {}, "is a quantity"),
        (_X[:, 3:6], _Y, {"rounds": 201}, "at most 200"),
    ],
)
def test_what_cannot_keep_the_promise_is_refused(theirs, y, keys, words):
    sides = sides_of([pd.DataFrame(_X[:, :3]), pd.DataFrame(theirs)], y)
    with pytest.raises(InputError, match=words):
        together(programs_of(regression, sides, slice(None), **keys))
