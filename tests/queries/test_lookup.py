"""The garbled lookup, and what a curious or cheating asker gets from it."""

import os
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from veilsum_aggregator.encoding.sealing import BLOCK_BYTES, in_blocks, sealed_size
from veilsum_aggregator.model.notes import ENQUIRY_BITS
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.veils import lookup, oblivious
from veilsum_aggregator.veils.lookup import Asker
from veilsum_aggregator.veils.pieces import public_key

SECRETS = {f"lender {number}": bytes([number + 1]) * 32 for number in range(4)}
BOOKS = [{"ann": 5, "bob": 7}, {"ann": 11, "cy": 0}, {"dee": 10**27}, {}]


def mask(lender, inputs=b"round", among=SECRETS):
    return lookup.mask_of(lender, SECRETS[lender], {name: public_key(SECRETS[name]) for name in among}, inputs)


def garble(book, asker, masked_by=0, entropy=os.urandom):
    key, blocks = lookup.answer(book, asker.enquiry, masked_by, b"context", entropy)
    return key, b"".join(blocks)


def read(asker, key, data, capacity=1024):
    return asker.read(in_blocks(data), capacity, key, b"context")


def readings(person, books=BOOKS, inputs=b"round"):
    asker = Asker.about(person, os.urandom)
    return [read(asker, *garble(book, asker, mask(name, inputs))) for name, book in zip(SECRETS, books, strict=True)]


def spoilt(sums):
    with pytest.raises(MalformedError, match="do not add up"):
        lookup.exposure_in(sums)


@settings(max_examples=6, derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from("abcd"), st.integers(0, 10**27)), min_size=4, max_size=4))
def test_the_answers_add_up_to_the_count_and_the_total(books):
    lent = [book["a"] for book in books if "a" in book]
    assert lookup.exposure_in(readings("a", books)) == (len(lent), sum(lent))


@pytest.mark.parametrize(("borrowers", "capacity"), [(1024, 1024), (1025, 2048), (9000, 16384)])
def test_a_full_book_finds_its_borrowers_and_no_stranger(borrowers, capacity):
    book, asker = {str(n): n for n in range(borrowers)}, Asker.about("1000", os.urandom)
    key, blocks = lookup.answer(book, asker.enquiry, 0, b"context", os.urandom)
    blocks = list(blocks)
    assert {len(block) for block in blocks[:-1]} == {BLOCK_BYTES}
    assert lookup.capacity_of(sealed_size(sum(map(len, blocks)))) == capacity
    assert lookup.exposure_in([asker.read(blocks, capacity, key, b"context")]) == (1, 1000)
    stranger = Asker.about("stranger", os.urandom)
    assert read(stranger, *garble(book, stranger), capacity) == 0


def test_promise_an_enquiry_fits_every_person_alike():
    """For each choice of bits there is one pair of points, so whoever knew both logarithms could claim any person."""
    asker = Asker.about("ann", os.urandom)
    pairs = oblivious.pairs_in(asker.enquiry.points)
    assert len({first.combine([second]).format() for first, second in pairs}) == 1
    for bit in (0, 1):
        points = b"".join(oblivious.choose([bit], [random.Random(n).randbytes(32)]) for n in range(300))
        bits = np.unpackbits(np.frombuffer(points, np.uint8)).reshape(300, -1)[:, 7:]
        assert np.abs(bits.mean(axis=0) - 0.5).max() < 0.13  # 4.5 standard deviations


def test_promise_the_asker_gets_one_key_of_each_pair():
    bits, secrets = [0, 1, 1, 0], [os.urandom(32) for _ in range(4)]
    sender, keys = oblivious.offer(oblivious.choose(bits, secrets), b"context", os.urandom)
    assert oblivious.receive(bits, secrets, sender, b"context") == [keys[n][bit] for n, bit in enumerate(bits)]
    others = oblivious.receive([1 - bit for bit in bits], secrets, sender, b"context")
    assert not set(others) & {key for pair in keys for key in pair}


def test_promise_one_enquiry_opens_no_second_person():
    asker = Asker.about("ann", os.urandom)
    answer = garble(BOOKS[0], asker)
    assert lookup.exposure_in([read(asker, *answer)]) == (1, 5)
    for other in ("bob", "stranger"):  # a stranger's leaf would give the mask away
        spoilt([read(Asker(other, asker.salt, asker.randomness), *answer)])


def test_promise_no_part_of_the_answers_and_no_mix_of_two_tries_shows_anything():
    first, second = readings("ann"), readings("ann", inputs=b"next round")
    assert lookup.exposure_in(first) == lookup.exposure_in(second) == (2, 16)
    for subset in range(1, 15):
        chosen = [subset >> place & 1 for place in range(4)]
        spoilt([one for one, is_in in zip(first, chosen, strict=True) if is_in])
        spoilt([one if is_in else other for one, other, is_in in zip(first, second, chosen, strict=True)])


def test_promise_a_near_miss_in_any_bit_is_a_stranger_to_small_and_large_books(monkeypatch):
    """Or an asker could aim at the books that use fewer bits."""
    true_path = lookup._path
    for flipped in (0, 1, 9, ENQUIRY_BITS - 1):
        monkeypatch.setattr(lookup, "_path", lambda s, who, f=flipped: true_path(s, "ann") ^ (who == "near") << f)
        asker = Asker.about("near", os.urandom)
        assert read(asker, *garble({"ann": 5}, asker)) == 0


def test_promise_a_salt_that_joins_two_people_does_not_show_who_lent_to_both(monkeypatch):
    """Such a salt can be searched for. An asker that knew Bob's lender would learn whether that one lent to Ann."""
    monkeypatch.setattr(lookup, "_path", lambda salt, person: 1)
    together, apart = [{"ann": 5, "bob": 7}, {}, {}, {}], [{"bob": 7}, {"ann": 5}, {}, {}]
    assert lookup.exposure_in(readings("ann", together)) == lookup.exposure_in(readings("ann", apart)) == (2, 12)


def test_promise_an_answer_looks_the_same_whatever_the_book(monkeypatch):
    asker, places = Asker.about("ann", os.urandom), []
    true_read = lookup._Stream.read
    monkeypatch.setattr(lookup._Stream, "read", lambda *call: places.append(call[1]) or true_read(*call))
    for book in ({}, {"ann": 1}, {str(n): 1 for n in range(1024)}):
        key, data = garble(book, asker, entropy=random.Random(len(book)).randbytes)
        assert len(data) == lookup.answer_bytes(1024)
        counts = np.bincount(np.frombuffer(data, np.uint8))
        assert np.abs(counts / counts.mean() - 1).max() < 0.08  # 6.5 standard deviations
        words = np.frombuffer(data, "<u4")
        assert len(np.unique(words)) > 0.999 * len(words)  # most entries hold the same dead state
        places.clear()
        read(asker, key, data)
        assert len(set(np.diff(places[8:-2]))) > 10  # a dead path wanders like a live one


def test_a_known_entry_does_not_give_its_states_label_away():
    """The asker has the level's key, and knows what most entries hold."""
    key, labels = os.urandom(32), np.frombuffer(os.urandom(16), "<u4").reshape(1, 4)
    backwards = lookup.Cipher(lookup.algorithms.AES(key[:16]), lookup.modes.ECB()).decryptor()
    assert backwards.update(lookup._pads(key, labels)[:, :4].tobytes()) != labels.tobytes()


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.binary(min_size=32, max_size=32), st.sampled_from([0, 1, 10**6]))
def test_a_false_answer_is_refused_and_crashes_nothing(seed, key, missing):
    data = np.random.default_rng(seed).bytes(lookup.answer_bytes(1024) - missing)
    with pytest.raises(MalformedError):
        lookup.exposure_in([read(Asker.about("ann", random.Random(seed).randbytes), key, data)])


def test_unusable_points_and_keys_are_refused():
    first, second = oblivious.pairs_in(oblivious.choose([0], [os.urandom(32)]))[0]
    for points in (first.combine([second]).format(), bytes(33), b"\x02" + b"\xff" * 32):
        with pytest.raises(MalformedError):
            oblivious.pairs_in(points)
    with pytest.raises(MalformedError, match="b has announced no usable key"):
        lookup.mask_of("a", os.urandom(32), {"a": b"", "b": bytes(32)}, b"")
