"""A split network: what it learns, and what each party can make of its view."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from veilsum.errors import InputError
from veilsum.trainers.encrypted.ckks import scheme_of
from veilsum.vertical import network
from veilsum.vertical.blind_sums import SIZE, EncryptedFeatures, Features
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError
from vertical.parties import LocalLink, replayed
from vertical.split_networks import CHARTER, alone, label_attacks, made_up, rebuilt, run


def names(first, last):
    return [f"x{place}" for place in range(first, last)]


def bundled(name, cuts):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame.rename(columns={"target": "y"}).head(1000)
    return frame, np.array_split(list(frame)[:-1], cuts)


@pytest.fixture(scope="module")
def diabetes():
    return run(*bundled("diabetes", [2]))


def test_it_beats_the_label_holder_alone_on_real_tables(diabetes):
    fair = sm.datasets.fair.load_pandas().data.head(4000)
    fair = fair.assign(y=fair.pop("affairs") > 0, occupation=fair.occupation.map("job {}".format))
    halves = [["age", "educ", "children"], ["rate_marriage", "religious", "yrs_married", "occupation"]]
    for frame, columns in (bundled("digits", 3), (fair, halves)):
        assert run(frame, columns).score() > alone(frame, columns[0]) + 0.05
    assert diabetes.score() > alone(bundled("diabetes", 2)[0], ["age", "sex"]) + 0.15


def test_it_learns_a_product_of_two_parties_columns():
    frame = made_up(2500, 12, lambda x, _: (x[:, 0] * x[:, 11] > 0) * 1)
    trained, columns = run(frame, [names(0, 4), names(4, 12)]), frame[names(0, 12)]
    assert roc_auc_score(frame.y, LogisticRegression().fit(columns, frame.y).decision_function(columns)) < 0.6
    assert trained.score() > 0.9
    assert sum(len(link.received) for link in trained.links) == 3 + 2 * network.STEPS


@pytest.mark.parametrize("rate", [0.5, 0.05])
def test_no_attack_on_gradients_finds_labels(rate, monkeypatch):
    """The other party's columns tell nothing here, so all above a half would be a leak, or chance."""

    def target(x, draws):
        return ((score := x[:, 0] + draws.normal(size=len(x))) > np.quantile(score, 1 - rate)) * 1

    trained = run(made_up(4000, 8, target), [names(0, 2), names(2, 8)])
    labels, estimates = trained.sides[0].targets, trained.estimated_gradients(monkeypatch)
    unprotected = label_attacks(trained.plain_gradients(), labels)
    assert unprotected["direction"] > 0.7
    assert rate == 0.5 or unprotected["norm"] > 0.8
    assert len(estimates) == network.STEPS
    assert max(label_attacks(estimates, labels).values()) < 0.62


def test_a_party_decrypts_only_the_sum_with_its_noise():
    link, draws = LocalLink(0, 2, {}), np.random.default_rng(0)
    rows, gradients, noise = draws.uniform(-0.3, 0.3, (300, 8)), draws.uniform(-1, 1, (300, 1)), np.ones((8, 1))
    features = Features(link, rows)
    message = EncryptedFeatures(features.encrypted(), 300).sums(link, "step", gradients, noise)
    assert features.sums_in(message, 1) == pytest.approx(rows.T @ gradients + noise, abs=0.05)
    with scheme_of(SIZE) as scheme:
        lanes = scheme.decrypted(link.kept["key of the features"], message.facts["sums"][0]).reshape(256, 8)
    single = (rows * gradients)[44:256]  # these rows have a lane each
    assert abs(np.corrcoef(lanes[44:].ravel(), single.ravel())[0, 1]) < 0.15


def test_the_label_holder_rebuilds_little_of_the_columns():
    trained = run(made_up(2000, 22, lambda x, _: x[:, :12].sum(1)), [names(0, 2), names(2, 22)])
    side, part = trained.sides[1], trained.parts[1]
    asked = [network.share(part, side.cells) for _ in range(3)]
    assert rebuilt(trained.embeddings() + asked, side).mean() < 0.3
    assert np.array_equal(asked[0], asked[2])
    assert np.array_equal(network.share(part, side.cells.take([7])), asked[0][[7]])
    assert len(np.unique(asked[0])) <= network.LEVELS
    wide = network._hidden(side.cells.numbers, part["hidden"])[:, 20:]
    assert rebuilt([wide], side).mean() > 0.6


def test_every_party_ends_the_same_after_a_restart(diabetes):
    for program, link, part in zip(diabetes.programs, diabetes.links, diabetes.parts, strict=True):
        assert State(replayed(program, link)).hash == State(part).hash


def with_facts(**facts):
    return lambda message: State(message.arrays, {**message.facts, **facts})


def with_each(change):
    return lambda message: State({name: change(array) for name, array in message.arrays.items()}, message.facts)


def cut(name):
    return lambda message: with_facts(**{name: [data[:-99] for data in message.facts[name]]})(message)


@pytest.mark.parametrize(
    ("party", "place", "spoil"),
    [
        *((0, 0, with_facts(features=count)) for count in (0, 3, 10**9, "8")),
        *((0, 0, with_facts(blocks=blocks)) for blocks in ([], [b""] * 3, None)),
        (0, 0, with_facts(key=b"key")),
        (0, 0, cut("blocks")),
        (0, 1, with_each(lambda array: array[1:])),
        (0, 1, with_each(lambda array: array[:, :0])),
        (0, 1, with_each(lambda array: array * np.nan)),
        (0, 1, with_each(lambda array: array * 1e30)),
        (0, 2, with_each(lambda array: array[:, :1])),
        (1, 0, with_facts(width=0)),
        (1, 1, lambda message: State()),
        (1, 1, cut("sums")),
        (1, 1, with_each(lambda array: array * 1e200)),
    ],
)
def test_a_malformed_message_is_refused(diabetes, party, place, spoil):
    received = list((link := diabetes.links[party]).received)
    received[place] = received[place][0], spoil(received[place][1])
    with pytest.raises(MalformedError):
        replayed(diabetes.programs[party], replace(link, received=received))


def test_malformed_shares_are_refused(diabetes):
    cells, share = diabetes.sides[0].cells, network.share(diabetes.parts[1], diabetes.sides[1].cells)
    for shares in ([], [share[1:]], [share[:, :1]], [share * np.nan], [share, share]):
        with pytest.raises(MalformedError):
            network.outputs(diabetes.parts[0], cells, shares)


def test_what_cannot_work_is_refused():
    frame, columns = made_up(300, 2, lambda x, _: x[:, 0]), [["x0"], ["x1"]]
    with pytest.raises(InputError, match="needs 200 shared rows"):
        run(frame.head(100), columns)
    with pytest.raises(InputError, match="job=linear"):
        run(frame, columns, msgspec.structs.replace(CHARTER, model="linear"))
    with pytest.raises(InputError, match="would not settle"):
        run(frame, columns, msgspec.structs.replace(CHARTER, lr=10.0))
    with pytest.raises(InputError, match="would show its values"):
        run(frame, columns)
