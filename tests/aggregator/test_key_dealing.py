import random
from itertools import permutations

import pytest
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from hypothesis import given
from hypothesis import strategies as st

from aggregator.committee_rig import Committee, examples, plan_of
from veilsum_aggregator.model.wire import decode, encode
from veilsum_aggregator.veils.pieces import Ceremony, Handover, Term, draw_share, open_draw, public_key
from veilsum_aggregator.veils.shares import QUORUMS

SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
LIARS = pytest.mark.parametrize("liar", range(5))


class Dealing:
    def __init__(self, size=5, seed=0, announced=()):
        self.rng, self.seats = random.Random(seed), range(size)
        self.keys = [self.rng.randbytes(32) for _ in self.seats]
        public = dict(enumerate(map(public_key, self.keys))) | dict(announced)
        self.term = Term(b"term", tuple("abcde"[:size]), tuple(public.values()))
        self.ceremony = Ceremony(self.term, QUORUMS[size])
        self.posted = []

    def honest_deal(self, seat):
        return self.term.deal(seat, bytes(32), self.rng.randbytes)

    def honest_confirmation(self, seat):
        return self.term.confirm(seat, self.keys[seat], self.ceremony.first_deals)

    def post(self, hear, seat, handover):
        if handover is not None:
            self.posted.append(handover)
            hear(seat, decode(encode(handover), Handover))

    def run(self, dealers, confirmers=None, liar=None, deal=None, confirm=None):
        for seat in dealers:
            self.post(self.ceremony.dealt, seat, deal() if seat == liar else self.honest_deal(seat))
        assert self.ceremony.can_confirm
        for seat in confirmers or dealers:
            lies = seat == liar and confirm
            self.post(self.ceremony.vouched, seat, confirm() if lies else self.honest_confirmation(seat))

    def read(self, handover, seat):
        private = X25519PrivateKey.from_private_bytes(self.keys[seat])
        return SUITE.decrypt(handover.parcels[seat], private, self.term.inputs)

    def parcel(self, seat, contents):
        return SUITE.encrypt(contents, X25519PublicKey.from_public_bytes(self.term.seat_keys[seat]), self.term.inputs)

    def unlock(self, seat):
        return self.term.unlock(seat, self.keys[seat], self.ceremony.pieces, self.ceremony.handovers)

    def assert_keys_are_shared(self, seats):
        held = {}
        for seat in seats:
            piece_keys = self.unlock(seat).piece_keys
            assert piece_keys.keys() == set(self.seats) - {seat}
            for piece, key in piece_keys.items():
                assert public_key(key) == self.ceremony.pieces[piece]
                assert held.setdefault(piece, key) == key  # blinding and the draw use its very bytes

    def can_reach(self, seat, piece):
        """Whether anything that was ever sealed to the seat gives the piece's key, under any label."""
        contents = [self.read(handover, seat) for handover in self.posted]
        secrets = {data[end - 32 : end] for data in contents for end in range(33, len(data) + 1, 33)}
        deals = (self.term.deal((piece + 1) % 3, bytes(32), lambda _, secret=secret: secret) for secret in secrets)
        return any((piece, self.ceremony.pieces[piece]) in deal.vouched for deal in deals)


def others(liar):
    return [seat for seat in range(5) if seat != liar]


@pytest.mark.parametrize("size", [3, 4, 5])
def test_each_seat_gets_every_piece_but_its_own(size):
    dealing = Dealing(size)
    dealing.run(dealing.seats)
    dealing.assert_keys_are_shared(dealing.seats)
    assert len(set(dealing.ceremony.pieces)) == size
    for seat in dealing.seats:
        assert not dealing.can_reach(seat, seat)
        assert dealing.can_reach(seat, (seat + 1) % size)


def test_dealt_keys_open_a_sum():
    dealing, committee, plan = Dealing(), Committee(), plan_of(2)
    dealing.run(range(5))
    committee.pieces, committee.seats = dealing.ceremony.pieces, list(map(dealing.unlock, range(5)))
    update = committee.hide({"a": [3, -4]}, plan)
    assert committee.passes(update, plan)
    assert committee.veil.open_sum(committee.sum_shares([update], plan), plan).value["a"].tolist() == [3, -4]


@LIARS
def test_a_silent_seat_stops_nothing_and_can_catch_up(liar):
    dealing = Dealing()
    dealing.run(others(liar))
    dealing.assert_keys_are_shared(range(5))


@pytest.mark.parametrize("key", [b"", bytes(32), (1).to_bytes(32, "little")])
def test_an_unusable_seat_key_harms_only_its_seat(key):
    dealing = Dealing(announced={0: key})
    dealing.run(range(5))
    dealing.assert_keys_are_shared(range(1, 5))
    assert dealing.unlock(0) is None


@pytest.mark.parametrize(("liar", "victim"), list(permutations(range(5), 2)))
def test_a_holder_that_was_dealt_rubbish_is_forwarded_the_key(liar, victim):
    dealing = Dealing()
    honest = dealing.honest_deal(liar)
    parcels = tuple(b"rubbish" if seat == victim else parcel for seat, parcel in enumerate(honest.parcels))
    dealing.run([liar, *others(liar)], None, liar, lambda: Handover(honest.vouched, parcels), lambda: None)
    assert set(honest.vouched) & set(enumerate(dealing.ceremony.pieces))  # its keys did start
    dealing.assert_keys_are_shared(others(liar))


@examples(60)
@given(st.integers(0, 4), st.permutations(range(5)), st.permutations(range(5)), st.integers(0, 2**32))
def test_no_mixture_of_false_copied_and_missing_keys_starves_a_holder(liar, dealers, confirmers, seed):
    dealing = Dealing(seed=seed)
    rng = dealing.rng

    def mangled(honest):
        source = rng.choice([honest, honest, *dealing.posted[-1:]])
        claims = [claim for claim in source.vouched if rng.random() < 0.8]
        claims += [(rng.randint(-1, 5), rng.choice([rng.randbytes(32), *dict(source.vouched).values()])) for _ in "ab"]
        parcels = [
            rng.choice([parcel, parcel, parcel, b"", rng.randbytes(99), dealing.parcel(seat, rng.randbytes(70))])
            for seat, parcel in enumerate(source.parcels)
        ]
        return rng.choice([None, *(Handover(tuple(claims), tuple(parcels[:count])) for count in (2, 5, 5, 5))])

    def deal():
        return mangled(dealing.honest_deal(liar))

    dealing.run(dealers, confirmers, liar, deal, lambda: mangled(dealing.honest_confirmation(liar)))
    dealing.assert_keys_are_shared(others(liar))


@LIARS
def test_a_seat_cannot_deal_its_own_piece(liar):
    dealing = Dealing()
    deal = dealing.honest_deal(others(liar)[0])  # as a dealer that holds the liar's piece would make it
    dealing.run([liar, *others(liar)], None, liar, lambda: deal, lambda: deal)
    claim = liar, dict(deal.vouched)[liar]
    assert claim not in enumerate(dealing.ceremony.pieces)
    assert not any(claim in dealing.honest_confirmation(seat).vouched for seat in others(liar))


@LIARS
def test_a_copied_parcel_does_not_get_a_seat_its_own_piece(liar):
    """The liar passes off the first dealer's key for the liar's piece as its own key for another piece."""
    dealing = Dealing()
    first, *rest = others(liar)

    def copy():
        return Handover(((first, dict(dealing.posted[0].vouched)[liar]),), dealing.posted[0].parcels)

    dealing.run([first, liar, *rest], [*rest, first], liar, copy)
    assert dealing.ceremony.pieces[liar] == dict(dealing.posted[0].vouched)[liar]
    assert not dealing.can_reach(liar, liar)


@LIARS
@pytest.mark.parametrize(("place", "bit"), [(-32, 1), (-1, 128)])
def test_secrets_that_differ_in_bits_x25519_ignores_do_not_split_the_holders(liar, place, bit):
    dealing = Dealing()
    honest, victim = dealing.honest_deal(liar), others(liar)[0]
    contents = bytearray(dealing.read(honest, victim))
    contents[place] ^= bit
    parcels = tuple(dealing.parcel(s, bytes(contents)) if s == victim else p for s, p in enumerate(honest.parcels))
    dealing.run([liar, *others(liar)], None, liar, lambda: Handover(honest.vouched, parcels), lambda: None)
    dealing.assert_keys_are_shared(others(liar))


def test_another_terms_deal_is_not_confirmed():
    dealing = Dealing()
    deals = {0: dealing.honest_deal(0)}
    assert dealing.term.confirm(1, dealing.keys[1], deals).vouched
    assert not Term(b"next", dealing.term.seats, dealing.term.seat_keys).confirm(1, dealing.keys[1], deals).vouched


def test_a_piece_starts_only_on_the_word_of_three_different_holders():
    ceremony, everything = Dealing().ceremony, Handover(tuple((piece, bytes(32)) for piece in range(5)), ())
    for seat in (0, 1, 2) * 2:
        ceremony.vouched(seat, everything)
    assert ceremony.pieces is None
    ceremony.vouched(3, everything)
    assert ceremony.pieces is not None


@pytest.mark.parametrize(("size", "liar"), [(size, liar) for size in (4, 5) for liar in range(size)])
def test_the_draw_is_the_same_whichever_seat_lies_or_is_absent(size, liar):
    shares = {seat.index: draw_share(seat, b"round") for seat in Committee(size).seats}
    draw, honest = open_draw(shares, size), {seat: share for seat, share in shares.items() if seat != liar}
    lies = [{}, dict.fromkeys(range(-1, 7), bytes(32)), dict.fromkeys(range(size), shares[liar][(liar + 1) % size])]
    assert len(draw) == 32
    assert open_draw(honest, size) == draw
    for lie in lies:
        for order in permutations((honest | {liar: lie}).items()):
            assert open_draw(dict(order), size) == draw
            assert open_draw(dict(order[:3]), size) in (None, draw)


@LIARS
def test_the_draw_depends_on_the_piece_that_a_seat_lacks_and_on_the_round(liar):
    def draw(inputs, changed=None):
        seats = Committee().seats
        for seat in seats:
            if changed in seat.piece_keys:
                seat.piece_keys[changed] = bytes(32)
        return open_draw({seat.index: draw_share(seat, inputs) for seat in seats}, 5)

    assert len({draw(b"round 1"), draw(b"round 2"), draw(b"round 1", changed=liar)}) == 3
