import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregator.committee_rig import dot, examples
from veilsum_aggregator.encoding import limbs
from veilsum_aggregator.encoding.gauge import HEADROOM, MAX_STEP, Gauge, Histogram, mark
from veilsum_aggregator.encoding.rounding import quantise
from veilsum_aggregator.model.plan import Part

ROOM = 16
BIN = math.sqrt(2) * (1 + 1e-12)  # the ratio of a bin's edges
LENGTHS = st.floats(1e-12, 1e12)
CLAIMS = st.floats(0, math.inf) | st.sampled_from([0.0, 1e-19, math.inf])


def histogram(lengths):
    return Histogram(sum(mark(length, False) for length in lengths))


def test_rounding_is_unbiased():
    values, rng = np.array([0, 0.01, -0.01, 0.25, -0.5, 0.99, -7.3, 100.7, 5]), np.random.default_rng(0)
    repeats = 40_000
    integers, clipped = quantise(np.tile(values, repeats) / 4, Part("a", len(values) * repeats, 2**18, 1 / 4), rng)
    errors, fraction = integers.reshape(repeats, -1) - values, values % 1
    assert not clipped
    assert np.abs(errors).max() < 1
    assert (np.abs(errors.mean(axis=0)) <= 5 * np.sqrt(fraction * (1 - fraction) / repeats)).all()


@examples(150)
@given(
    st.sampled_from([1, 2, 100, 5000]),
    st.sampled_from([8, 18, 24]),
    LENGTHS,
    st.sampled_from([0, 1e-9, 0.5, 0.9999, 1, 1.0001, 3, 1e30]),
    st.booleans(),
)
def test_rounding_stays_within_the_bound_and_keeps_the_direction(length, bits, limit, share_of_bound, flat):
    part, rng = Gauge(limit).part("a", length, bits), np.random.default_rng(length)
    direction = np.ones(length) if flat else rng.normal(size=length)
    direction /= np.linalg.norm(direction)
    integers, clipped = quantise(direction * share_of_bound * part.bound * part.scale, part, rng)
    assert dot(integers, integers) <= part.bound**2
    assert np.abs(integers - direction * min(share_of_bound, 1) * part.bound).max() < 6
    assert clipped if share_of_bound >= 1 else not clipped or share_of_bound > 0.5


def test_rounding_that_lengthens_too_much_is_done_again():
    rounds_up = SimpleNamespace(bit_generator=SimpleNamespace(random_raw=lambda n: np.full(n, 2**64 - 1, np.uint64)))
    integers, _ = quantise(np.full(10_000, 10.5), Part("a", 10_000, 1060), rounds_up)
    assert integers.tolist() == [10] * 10_000


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_rounding_refuses_what_is_not_finite(value):
    with pytest.raises(ValueError, match="NaN"):
        quantise(np.array([1.0, value]), Part("a", 2, 1000), np.random.default_rng(0))


@examples(200)
@given(st.integers(1, 10), st.data())
def test_limbs_stay_within_their_bound_and_add_up_exactly(count, data):
    largest = 2 ** (limbs.LIMB_BITS * count) - 1
    values = data.draw(st.lists(st.integers(-largest, largest) | st.sampled_from([largest, -largest]), min_size=1))
    split = [limbs.split(value, count) for value in values]
    assert list(map(limbs.join, split)) == values
    assert max(dot(row, row) for row in split) <= limbs.limb_bound(count) ** 2
    assert limbs.join(np.array(split).sum(axis=0)) == sum(values)


@pytest.mark.parametrize("value", [2**48, -(2**48)])
def test_a_value_too_wide_for_its_limbs_is_refused(value):
    with pytest.raises(OverflowError):
        limbs.split(value, 2)


@examples(100)
@given(LENGTHS, st.booleans())
def test_a_mark_falls_in_the_bin_around_its_length(length, clipped):
    counts = Histogram(mark(length, clipped))
    [(lower, upper)] = counts.ranges
    assert lower < length <= upper <= BIN * lower
    assert counts.clipped == clipped


@examples(100)
@given(LENGTHS, st.lists(st.floats(1, ROOM), min_size=1, max_size=20), st.integers(1, 2**27))
def test_the_bound_covers_the_longest_honest_update(shortest, ratios, values):
    lengths = [shortest * ratio for ratio in ratios]
    gauge = Gauge().follow(histogram(lengths), ROOM)
    part = gauge.part("a", values, 18)
    assert max(lengths) <= gauge.limit <= HEADROOM * BIN * max(lengths)
    assert (part.bound - 1) * part.scale < gauge.limit <= part.bound * part.scale
    assert math.frexp(part.scale)[0] == 0.5


@examples(200)
@given(st.lists(LENGTHS | st.just(0.0), min_size=2, max_size=9), st.lists(CLAIMS, min_size=1, max_size=8))
def test_a_minority_cannot_take_the_limit_beyond_its_room(honest, claims):
    gauge = Gauge().follow(histogram(honest + claims[: len(honest) - 1]), ROOM)
    assert min(honest) <= gauge.limit <= ROOM * BIN * max(honest)


def test_one_cheat_cannot_open_a_part_that_nobody_else_changes():
    assert Gauge().follow(histogram([0, 0, 1e18]), ROOM) == Gauge()
    assert Gauge(2, 1).follow(histogram([0, 0, 0]), ROOM) == Gauge(2, 1)
    assert Gauge().follow(histogram([0, 0, 1, 1]), ROOM) == Gauge(HEADROOM, 1)


@examples(100)
@given(LENGTHS, st.lists(CLAIMS, min_size=1, max_size=5))
def test_the_limit_moves_by_limited_steps(limit, claims):
    assert limit / MAX_STEP <= Gauge(limit, limit).follow(histogram(claims), ROOM).limit <= limit * MAX_STEP


def test_a_limit_that_starts_far_too_low_catches_up():
    gauge = Gauge(1 / 25, 1 / 25)
    for _ in range(3):
        gauge = gauge.follow(histogram([1, 1, 1]), ROOM)
    assert gauge == Gauge(HEADROOM, 1)


def test_a_negative_mark_at_most_cancels_another():
    total = 2 * mark(1, False) - mark(1, False) - mark(1000, False) - mark(5, True)
    assert (Histogram(total).ranges, Histogram(total).clipped) == (histogram([1]).ranges, 0)
