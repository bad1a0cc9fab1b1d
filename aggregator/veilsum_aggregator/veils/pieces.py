"""How a committee comes to hold its pieces' keys, and what it draws from them.

Each seat deals a candidate key for every piece that it holds. Once a quorum has dealt, each seat
confirms the candidates that reached it, and in the same message forwards them to the other holders.
A piece starts with the first key that all its holders but one vouch for. With five seats two of
those are honest, so every holder has the key, whatever its dealer did.

Keys travel sealed to seat keys, and each deal announces the dealer's seat key for later terms. A
validator that erases an old seat key can no longer open that term's keys from the chain.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from veilsum_aggregator.encoding.sealing import derive
from veilsum_aggregator.model.interfaces import Entropy, Seat
from veilsum_aggregator.model.messages import Record
from veilsum_aggregator.model.wire import Bytes32, digest

KEY_BYTES = 32
_MAX_KEYS = 20  # five dealers' candidates for the four pieces that a seat holds
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_Parcel = Annotated[bytes, msgspec.Meta(max_length=(_MAX_KEYS + 2) * KEY_BYTES)]


class Handover(Record, frozen=True):
    """The body of a deal or a confirmation."""

    vouched: Annotated[tuple[tuple[int, Bytes32], ...], msgspec.Meta(max_length=_MAX_KEYS)]  # piece, public key
    parcels: Annotated[tuple[_Parcel, ...], msgspec.Meta(max_length=16)]  # by seat: the private keys it may hold
    next_seat_key: Bytes32 | None = None


def public_key(private_key: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw()


@dataclass(frozen=True)
class Term:
    """One seating of the committee."""

    inputs: bytes
    seats: tuple[str, ...]
    seat_keys: tuple[bytes, ...]

    def deal(self, seat: int, next_seat_key: bytes, entropy: Entropy) -> Handover:
        keys = [(piece, entropy(KEY_BYTES)) for piece in range(len(self.seats)) if piece != seat]
        return msgspec.structs.replace(self._hand_over(keys), next_seat_key=next_seat_key)

    def confirm(self, seat: int, seat_key: bytes, deals: Mapping[int, Handover]) -> Handover:
        keys = []
        for dealer, deal in deals.items():
            received = dict(self._open(deal, seat, seat_key))
            for piece, public in dict(deal.vouched).items():
                if piece in range(len(self.seats)) and piece not in (seat, dealer) and public in received:
                    keys.append((piece, received[public]))
        return self._hand_over(keys)

    def unlock(self, seat: int, seat_key: bytes, pieces: Sequence[bytes], handovers: Iterable[Handover]) -> Seat | None:
        """A seat with its piece keys, or None if one of them never reached it."""
        wanted = {piece: public for piece, public in enumerate(pieces) if piece != seat}
        received: dict[bytes, bytes] = {}
        for handover in handovers:
            received.update(self._open(handover, seat, seat_key))
            if all(public in received for public in wanted.values()):
                return Seat(seat, {piece: received[public] for piece, public in wanted.items()})
        return None

    def _hand_over(self, keys: Sequence[tuple[int, bytes]]) -> Handover:
        parcels = [b""] * len(self.seats)
        for seat, seat_key in enumerate(self.seat_keys):
            contents = b"".join(key for piece, key in keys if piece != seat)
            with suppress(ValueError):  # an empty seat, or a validator that announced no usable key
                parcels[seat] = _SUITE.encrypt(contents, X25519PublicKey.from_public_bytes(seat_key), self.inputs)
        return Handover(tuple((piece, public_key(key)) for piece, key in keys), tuple(parcels))

    def _open(self, handover: Handover, seat: int, seat_key: bytes) -> Iterator[tuple[bytes, bytes]]:
        try:
            contents = _SUITE.decrypt(
                handover.parcels[seat], X25519PrivateKey.from_private_bytes(seat_key), self.inputs
            )
        except (IndexError, InvalidTag, ValueError):
            return
        for end in range(KEY_BYTES, len(contents) + 1, KEY_BYTES):
            key = contents[end - KEY_BYTES : end]
            yield public_key(key), key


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
