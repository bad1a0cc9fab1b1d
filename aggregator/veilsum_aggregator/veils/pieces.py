"""How a committee comes to hold its pieces' keys, and what it draws from them.

Each seat deals a candidate key for every piece that it holds. Once a quorum has dealt, each seat
confirms the candidates that reached it, and in the same message forwards them to the other holders.
A piece starts with the first key that all its holders but one vouch for. With five seats two of
those are honest, so every holder has the key, whatever its dealer did.

A key travels as a seed, labelled with its piece, and is the hash of both. Without the label, a seat
could pass off a copy of another's parcel as a different piece, and be forwarded the key of its own.
Without the hash, a dealer could hand out unequal private keys with one public key, as X25519 allows,
and make honest holders' shares disagree.

Seeds are sealed to seat keys, and each deal announces the dealer's seat key for later terms. A
validator that erases an old seat key can no longer open that term's keys from the chain.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from veilsum_aggregator.encoding.sealing import derive
from veilsum_aggregator.model.interfaces import Entropy, Seat
from veilsum_aggregator.model.messages import Record
from veilsum_aggregator.model.wire import Bytes32, MalformedError, digest

QUORUMS = {2: 2, 3: 3, 4: 4, 5: 4}  # by the number of seats
KEY_BYTES = 32
_MAX_KEYS = 20  # five dealers' candidates for the four pieces that a seat holds
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_SEED_BYTES = 1 + KEY_BYTES  # the piece, then its secret
_SEALING_BYTES = 48
_Parcel = Annotated[bytes, msgspec.Meta(max_length=_MAX_KEYS * _SEED_BYTES + _SEALING_BYTES)]


class Handover(Record, frozen=True):
    """The body of a deal or a confirmation."""

    vouched: Annotated[tuple[tuple[int, Bytes32], ...], msgspec.Meta(max_length=_MAX_KEYS)]  # piece, public key
    parcels: Annotated[tuple[_Parcel, ...], msgspec.Meta(max_length=16)]  # by seat: the seeds it may hold
    next_seat_key: Bytes32 | None = None


def public_key(private_key: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw()


def piece_seed(own: X25519PrivateKey, other: bytes, piece: int, ephemeral_key: bytes, context: bytes) -> bytes:
    """What a trainer and a piece's holders share for one update. Either end can work it out."""
    try:
        secret = own.exchange(X25519PublicKey.from_public_bytes(other))
    except ValueError as error:
        raise MalformedError("the key agreement failed") from error
    return derive(secret, "mask", context, piece, ephemeral_key)


class _Candidate(NamedTuple):
    seed: bytes
    private: bytes
    claim: tuple[int, bytes]  # its piece and public key, as they are vouched for


@dataclass(frozen=True)
class Term:
    """One seating of the committee."""

    inputs: bytes
    seats: tuple[str, ...]
    seat_keys: tuple[bytes, ...]

    def deal(self, seat: int, next_seat_key: bytes, entropy: Entropy) -> Handover:
        seeds = [bytes([piece]) + entropy(KEY_BYTES) for piece in range(len(self.seats)) if piece != seat]
        return msgspec.structs.replace(self._hand_over(list(map(self._grow, seeds))), next_seat_key=next_seat_key)

    def confirm(self, seat: int, seat_key: bytes, deals: Mapping[int, Handover]) -> Handover:
        candidates = []
        for dealer, deal in deals.items():
            received = self._open(deal, seat, seat_key)
            for piece, public in dict(deal.vouched).items():
                if piece in range(len(self.seats)) and piece not in (seat, dealer) and (piece, public) in received:
                    candidates.append(received[piece, public])
        return self._hand_over(candidates)

    def unlock(self, seat: int, seat_key: bytes, pieces: Sequence[bytes], handovers: Iterable[Handover]) -> Seat | None:
        """A seat with its piece keys, or None if one of them never reached it."""
        wanted = [(piece, public) for piece, public in enumerate(pieces) if piece != seat]
        received: dict[tuple[int, bytes], _Candidate] = {}
        for handover in handovers:
            received |= self._open(handover, seat, seat_key)
            if all(claim in received for claim in wanted):
                return Seat(seat, {piece: received[piece, public].private for piece, public in wanted})
        return None

    def _grow(self, seed: bytes) -> _Candidate:
        private = derive(seed, "piece key", self.inputs)
        return _Candidate(seed, private, (seed[0], public_key(private)))

    def _hand_over(self, candidates: Sequence[_Candidate]) -> Handover:
        parcels = [
            _seal_parcel(b"".join(seed for seed, _, (piece, _) in candidates if piece != seat), seat_key, self.inputs)
            for seat, seat_key in enumerate(self.seat_keys)
        ]
        return Handover(tuple(candidate.claim for candidate in candidates), tuple(parcels))

    def _open(self, handover: Handover, seat: int, seat_key: bytes) -> dict[tuple[int, bytes], _Candidate]:
        contents = _open_parcel(handover.parcels[seat], seat_key, self.inputs) if seat < len(handover.parcels) else b""
        seeds = (contents[end - _SEED_BYTES : end] for end in range(_SEED_BYTES, len(contents) + 1, _SEED_BYTES))
        return {candidate.claim: candidate for candidate in map(self._grow, seeds)}


def _seal_parcel(contents: bytes, public_key: bytes, purpose: bytes) -> bytes:
    """It is empty if the recipient announced no usable key."""
    with suppress(ValueError):
        return _SUITE.encrypt(contents, X25519PublicKey.from_public_bytes(public_key), purpose)
    return b""


def _open_parcel(parcel: bytes, private_key: bytes, purpose: bytes) -> bytes:
    """It is empty if the parcel was not for us."""
    with suppress(InvalidTag, ValueError):
        return _SUITE.decrypt(parcel, X25519PrivateKey.from_private_bytes(private_key), purpose)
    return b""


class Ceremony:
    """The public side of a term's dealing, fed with handovers in the chain's order."""

    def __init__(self, term: Term, quorum: int) -> None:
        self.term = term
        self.dealers: set[int] = set()
        self.first_deals: dict[int, Handover] = {}  # all seats confirm the same quorum of deals
        self.handovers: list[Handover] = []
        self.pieces: tuple[bytes, ...] | None = None  # each piece's public key
        self._quorum = quorum
        self._vouchers: defaultdict[tuple[int, bytes], set[int]] = defaultdict(set)
        self._started: dict[int, bytes] = {}

    @property
    def can_confirm(self) -> bool:
        return len(self.first_deals) == self._quorum

    def dealt(self, seat: int, deal: Handover) -> None:
        if not self.can_confirm:
            self.first_deals.setdefault(seat, deal)
        self.dealers.add(seat)
        self.vouched(seat, deal)

    def vouched(self, seat: int, handover: Handover) -> None:
        if self.pieces is not None:
            return
        seats = len(self.term.seats)
        self.handovers.append(handover)
        for piece, public in handover.vouched:
            if piece in range(seats) and piece != seat:
                self._vouchers[piece, public].add(seat)
                if len(self._vouchers[piece, public]) >= seats - 2:
                    self._started.setdefault(piece, public)
        if len(self._started) == seats:
            self.pieces = tuple(self._started[piece] for piece in range(seats))


def draw_share(seat: Seat, inputs: bytes) -> dict[int, bytes]:
    return {piece: derive(key, "draw", inputs) for piece, key in seat.piece_keys.items()}


def open_draw(shares: Mapping[int, Mapping[int, bytes]], seats: int) -> bytes | None:
    """A random value that no one validator could foresee or steer: two holders must agree on each piece's part."""
    parts = []
    for piece in range(seats):
        claims = Counter(share[piece] for seat, share in shares.items() if seat != piece and piece in share)
        agreed = [part for part, holders in claims.items() if holders > 1]
        if not agreed:
            return None
        parts.append(agreed[0])
    return digest("draw", parts)
