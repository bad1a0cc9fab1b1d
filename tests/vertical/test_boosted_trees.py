import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import softmax
from scipy.stats import kstest
from sklearn import datasets

from veilsum.errors import InputError
from veilsum.vertical import padded_sums, questions, trees
from veilsum.vertical.padded_sums import TURNS, WIDTH, Adder, Asker
from veilsum_aggregator.jobs.survey import FEWEST_ROWS
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError
from vertical.boosted_trees import CHARTER, run
from vertical.parties import replayed, side_of, together

run = partial(run, secrets="fixed")


def bundled(name):
    return getattr(datasets, f"load_{name}")(as_frame=True).frame.rename(columns={"target": "y"})


def messy(rows):
    """The label holder's `a` says nothing. The label needs a category, and whether a number is missing."""
    rng = np.random.default_rng(0)
    kinds, gaps = rng.integers(6, size=rows), rng.random(rows) < 0.4
    frame = pd.DataFrame({"a": rng.normal(size=rows), "secret town": [f"town {'uvwxyz'[own]}" for own in kinds]})
    frame["secret debt"] = np.where(gaps, np.nan, rng.normal(size=rows))
    return frame.assign(y=(np.isin(kinds, (1, 4)) | gaps) * 1)


@pytest.fixture(scope="module")
def cancer():
    return run(bundled("breast_cancer").filter(regex="worst|^y$"))


@pytest.fixture(scope="module")
def small():
    return run(messy(400), trees=3, bins=4)


@pytest.mark.parametrize("parties", [2, 3])
def test_it_matches_xgboost_on_the_joined_table_and_beats_the_holder_alone(parties):
    frame = sm.datasets.fair.load_pandas().data
    found = run(frame.assign(y=(frame.pop("affairs") > 0) * 1), parties)
    assert found.score() > found.pooled() - 0.005 > found.pooled(alone=True)


def test_it_matches_xgboost_on_a_small_table(cancer):
    assert cancer.score() > cancer.pooled() - 0.005


def test_it_predicts_a_quantity():
    runs = [run(bundled("diabetes"), seed=seed, trees=10, bins=8) for seed in range(3)]
    ours, pooled, alone = np.mean([(own.score(), own.pooled(bins=8), own.pooled(alone=True)) for own in runs], axis=0)
    assert ours > pooled - 0.04 > alone


def test_it_tells_three_classes_apart():
    found = run(bundled("iris").iloc[:, 1:], trees=10)
    assert found.score() > 0.85


def test_it_splits_on_categories_and_missing_values(small):
    assert small.score() == 1


def test_balanced_classes_weigh_the_same():
    frame = messy(300).assign(y=(np.arange(300) % 10 == 0) * 1)
    plain, balanced = (softmax(run(frame, trees=1, bins=2, balanced=own).outputs(), 1) for own in (False, True))
    assert plain[:, 1].mean() < 0.15 < 0.4 < balanced[:, 1].mean()


def test_surveys_find_the_columns_that_matter():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 60)) > 0).astype(int).add_prefix("x")
    assert run(frame.assign(y=frame.x31 & frame.x47), trees=2).score() == 1


def test_a_party_with_nothing_to_split_on_is_asked_nothing():
    found = run(messy(100).assign(**{"secret town": 1, "secret debt": 1, "a": 1}), trees=2)
    assert found.shares([0])[0].shape == (1, 0)
    assert found.score() == 0.5


def test_a_restart_gives_the_same_parts_and_they_can_be_stored(small):
    for program, link, part in zip(small.programs, small.links, small.parts, strict=True):
        assert State(replayed(program, link)).encode() == State.decode(State(part).encode()).encode()


def summed(bins, values, noise=0.0, turns=1):
    def ask(link):
        asker = Asker(link, len(bins), {1: int(bins.max()) + 1})
        return sum(asker.totals(values)[1] for _ in range(turns))

    def add(link):
        link.keep("seed", lambda: b"fixed")
        adder = Adder(link, bins, bins.max() + 1)
        for _ in range(turns):
            adder.answer(noise)

    (totals, _), (link, _) = together([ask, add])
    return totals, link


def test_padded_totals_are_right_over_several_messages(monkeypatch):
    monkeypatch.setattr(padded_sums, "_BATCH", 4)
    rng = np.random.default_rng(0)
    bins, values = rng.integers(3, size=(101, 2)) + np.array([0, 3]), rng.integers(-32, 33, (101, WIDTH)) / 32
    wanted = [values[(bins == own).any(1)].sum(0) for own in range(6)]
    assert np.abs(summed(bins, values)[0] - wanted).max() <= 1 / 32  # a mask is rounded, very seldom the other way


def test_the_slopes_that_a_party_gets_show_no_labels_and_no_nodes(cancer):
    padded, plain = cancer.padded(), cancer.surveys[0]
    assert cancer.labels_found(plain[:, :WIDTH].sum(1)) > 0.95
    assert cancer.labels_found(padded[:, :WIDTH].sum(1)) < 0.6
    # A row's slope is zero outside its node, and a pad that served twice would cancel.
    assert (plain == 0).mean() >= 1 - 1 / WIDTH
    for own in (padded, np.diff(padded, axis=0), np.diff(padded), padded[:, WIDTH:] - padded[:, :-WIDTH]):
        assert kstest(own.ravel() % 2**24 / 2**24, "uniform").statistic < 0.01


def test_the_questions_are_the_same_if_the_labels_are_swapped(monkeypatch):
    monkeypatch.setattr(questions, "noise_for", lambda _: 0.0)
    frame = messy(300)
    one, other = (run(own, trees=1, bins=4).received(1, "questions")[0] for own in (frame, frame.assign(y=1 - frame.y)))
    assert len(one)
    assert np.array_equal(one, other)


def test_questions_show_labels_only_as_far_as_a_partys_own_columns_predict_them(small):
    assert small.labels_found(small.guess_from_questions()) > 0.7  # the leak that the manual states
    unrelated = run(small.frame.assign(y=(small.frame.a > 0.1) * 1), trees=3, bins=4)
    assert unrelated.labels_found(unrelated.guess_from_questions()) < 0.6


def test_the_summed_pads_confirm_no_guess_at_bins_and_show_no_noise(monkeypatch):
    bins = np.arange(40)[:, None] % 4

    def found():
        _, link = summed(bins, np.zeros((len(bins), WIDTH)))
        asker = replayed(lambda link: Asker(link, len(bins), {1: 4}), link)
        right = [asker._pads[bins[:, 0] == own].sum(0) % 2**24 for own in range(4)]
        scheme = padded_sums._Scheme()
        decryptor = scheme._seal.Decryptor(scheme._context, scheme.loaded("SecretKey", link.kept["pads' key"]))
        totals = map(scheme._ciphertext, link.received[0][1].facts["ciphertexts"])
        return (asker._masked[1] == right).mean(), max(map(decryptor.invariant_noise_budget, totals))

    confirmed, quiet_bits = found()
    assert (confirmed < 0.01, quiet_bits) == (True, 0)
    monkeypatch.setattr(padded_sums, "uniforms", lambda random: np.full(len(random) // 8, 2.0**-50))
    confirmed, quiet_bits = found()
    assert (confirmed, quiet_bits > 10) == (1, True)


def test_a_node_of_one_row_does_not_show_its_bin():
    bins, values = np.arange(64)[:, None] % 32, np.eye(64, WIDTH)
    exact, noisy = (summed(bins, values, noise, TURNS)[0].argmax(0) for noise in (0, questions.noise_for(TURNS)))
    assert (exact == bins[:WIDTH, 0]).all()
    assert (noisy == bins[:WIDTH, 0]).mean() <= 0.25


def test_surveys_add_little_to_what_answers_show_of_bins(cancer, monkeypatch):
    by_answers, with_surveys = cancer.bins_found()
    assert with_surveys < by_answers + 0.08
    assert np.abs(cancer.surveys[0].reshape(-1, TURNS, WIDTH)).sum(2).max() <= 1
    monkeypatch.setattr(questions, "noise_for", lambda _: 0.0)
    by_answers, with_surveys = run(cancer.frame).bins_found()
    assert with_surveys > by_answers + 0.25


def test_answers_order_people_by_a_column_but_hide_which_and_in_what_direction(cancer):
    assert min(cancer.orders_found()) > 0.9  # the leak that the manual states
    count = len(cancer.shown_bins.T)
    matches = np.corrcoef(cancer.shown_bins.T, cancer.own_bins().T)[:count, count:]
    columns = np.abs(matches).argmax(1)
    assert sorted(columns) == list(range(count)) != columns.tolist()
    assert set(matches[np.arange(count), columns].round(6)) == {-1, 1}


def test_no_value_or_name_reaches_the_holder(small):
    frame = small.frame.rename(columns={"secret debt": "other"})
    other = run(frame.assign(other=np.exp(frame.other)), trees=3, bins=4)
    for name in ("widths", "counts", "totals", "answers"):
        assert np.array_equal(small.received(0, name), other.received(0, name))
    seen = b"".join(message.encode() for _, message in small.links[0].received) + State(small.parts[0]).encode()
    assert b"secret" not in seen
    assert b"town " not in seen


def test_no_answer_singles_out_a_few_rows():
    frame = messy(200).assign(**{"secret debt": np.r_[[np.nan] * 3, np.linspace(0, 1, 197)], "y": np.arange(200) % 2})
    frame.loc[:3, "secret town"] = "rare"
    found = run(frame, trees=1, bins=255)
    assert np.bincount(found.own_bins()[:, 0])[0] in range(1, FEWEST_ROWS)
    assert np.unique(found.shown_bins, return_counts=True)[1].min() >= FEWEST_ROWS


def test_repeated_predictions_show_no_more_than_one(cancer):
    cells, part = cancer.sides[1].cells.take(np.zeros(200, int)), cancer.parts[1]
    assert np.array_equal(trees.share(part, cells), cancer.shares([0])[0].repeat(200, 0))
    # Nor would a person whose values drift be tracked more finely than by bins.
    steps = replace(cells, numbers=cells.numbers * np.linspace(0.999, 1.001, 200)[:, None])
    assert len(np.unique(trees.share(part, steps), axis=0)) <= 1 + cells.numbers.shape[1]


def spoilt(value):
    if isinstance(value, np.ndarray):
        return [value[None], value.astype(float), np.concatenate([value] * 20)]
    if isinstance(value, list):
        return [value[1:], *([own, *value[1:]] for own in spoilt(value[0]))]
    return [b"", value[:-9], value[:16] + bytes(len(value) - 16)] if isinstance(value, bytes) else [-1, 99, "1"]


@pytest.mark.parametrize("party", [0, 1])
def test_a_malformed_message_is_refused(party):
    found = run(messy(100), trees=1, bins=2)
    link, tried = found.links[party], set()
    for place, (sender, message) in enumerate(link.received):
        for name, value in {**message.arrays, **message.facts}.items():
            wild = [value - 1000, value + 2**62] if name in ("widths", "counts", "questions") else []
            for own in (None, *spoilt(value), *wild):
                arrays, facts = (
                    {**kind, name: own} if name in kind else kind for kind in (message.arrays, message.facts)
                )
                changed = State({key: array for key, array in arrays.items() if array is not None}, facts)
                received = [*link.received[:place], (sender, changed), *link.received[place + 1 :]]
                with pytest.raises(MalformedError):
                    found.programs[party](Listener(link, received))
            tried.add(name)
    assert len(tried) == 6


class Listener:
    """A link that gives those messages, and makes what is sent."""

    def __init__(self, link, received):
        self.me, self.parties, self.keep, self.secret = link.me, link.parties, link.keep, link.secret
        self._received = iter(received)

    def send(self, to, make):
        make()

    def receive(self, sender):
        return next(self._received)[1]


def test_malformed_shares_are_refused(small):
    cells, (share,) = small.sides[0].cells.take([0, 1]), small.shares([0, 1])
    for shares in ([], [share, share], [share[:1]], [share[:, 1:]], [share + 0.5], [share * np.nan]):
        with pytest.raises(MalformedError):
            trees.outputs(small.parts[0], cells, shares)
    assert trees.outputs(small.parts[0], cells.take([]), [share[:0]]).shape == (0, 2)
    with pytest.raises(InputError, match="Train again"):
        trees.share({**small.parts[1], "version": np.array(2)}, cells)


def test_what_cannot_be_done_is_refused(monkeypatch):
    frame = messy(100)
    with pytest.raises(InputError, match="Bring more"):
        run(frame[:20])
    with pytest.raises(InputError, match="Bring fewer"):
        trees.train(None, CHARTER, (side := side_of(frame)).take(np.zeros(padded_sums.MOST_ROWS + 1, int)), side)
    with pytest.raises(InputError, match="differ from the rest"):
        run(frame.assign(y=(np.arange(100) < 3) * 1))
    with pytest.raises(InputError, match="Lower trees or depth"):
        run(frame, trees=5000, depth=12)
    monkeypatch.setitem(sys.modules, "tenseal", None)
    with pytest.raises(InputError, match=r"veilsum\[vertical\]"):
        run(frame)
    monkeypatch.setattr(questions, "MOST_BINS", 5)
    with pytest.raises(InputError, match="Lower bins"):
        run(frame)
