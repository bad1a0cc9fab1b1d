"""`privacy = "shares"`: replicated secret sharing over the integers, with pseudorandom pieces.

There is one piece for each seat, held by all the other seats. With x the update, m[k] the mask of
piece k and p[k] the point of seat k, a trainer publishes

    hidden = SCALE * x + sum(p[k] * m[k])

and seat j, which lacks only m[j], turns it into its point on a line through SCALE * x:

    hidden - sum((p[k] - p[j]) * m[k]) = SCALE * x + p[j] * sum(m[k])

Nothing wraps around, so products of shares are shares of the true products. The construction is
after Cramer, Damgård and Ishai (2005), and Damgård and Thorbek (2007).
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from numpy.typing import NDArray

from veilsum_aggregator.encoding.sealing import derive
from veilsum_aggregator.model.interfaces import Entropy, Hidden, Opened, Seat, Workroom
from veilsum_aggregator.model.plan import WORD, Integers, Plan, Vectors
from veilsum_aggregator.model.questions import Survey
from veilsum_aggregator.model.wire import MalformedError, digest
from veilsum_aggregator.veils.answering import unpack
from veilsum_aggregator.veils.kernels import MASK_BITS, exact_dots
from veilsum_aggregator.veils.masks import BLOCK, PADDING, Unmasking, blocks_of, masked, word_count
from veilsum_aggregator.veils.noising import with_noise
from veilsum_aggregator.veils.opening import NUMBER_BYTES, POINTS, PRIME, SCALE, open_line, open_parabola
from veilsum_aggregator.veils.pieces import QUORUMS, piece_seed
from veilsum_aggregator.veils.tally import Tally

MAX_LEAK = 2.0**-24  # the statistical distance between any two updates, as one validator sees them
_SKETCHES = 4  # a false one-hot vector passes each with a chance of 2**-30


def leak(plan: Plan) -> float:
    """The most that one update's masks give away, as a statistical distance."""
    return sum(2 * SCALE * part.bound * math.sqrt(part.length + PADDING) for part in plan.parts) / (1 << MASK_BITS)


def exposure_for(distance: float) -> float:
    """The bound times the root of the length, at which a part gives away that much."""
    return distance * (1 << MASK_BITS) / (2 * SCALE)


@dataclass(frozen=True)
class SharesVeil:
    seats: int
    tally: Tally | None = field(default=None, repr=False)  # answers whatever it has covered
    sum_quorum = 3  # two of any three are honest, and fix the line
    min_updates = 3  # in a sum of two, each sender could read the other's

    @property
    def quorum(self) -> int:
        return QUORUMS[self.seats]

    def update_bytes(self, plan: Plan) -> int:
        return WORD.itemsize * word_count(plan)

    def sum_bytes(self, plan: Plan) -> int:
        return WORD.itemsize * plan.summed.length

    def hide(
        self, vectors: Vectors, plan: Plan, pieces: Sequence[bytes], context: bytes, entropy: Entropy
    ) -> tuple[bytes, Iterator[bytes]]:
        if leak(plan) > MAX_LEAK:
            raise ValueError("the plan's bounds are too wide for the masks to hide; split its values into limbs")
        if any(vectors[part.name].shape != (part.length,) for part in plan.parts):
            raise ValueError("the vectors do not have the plan's lengths")
        ephemeral = X25519PrivateKey.from_private_bytes(entropy(32))
        public = ephemeral.public_key().public_bytes_raw()
        seeds = [piece_seed(ephemeral, piece_key, piece, public, context) for piece, piece_key in enumerate(pieces)]
        return public, masked(vectors, plan, seeds)

    def having_read(
        self, updates: Sequence[Hidden], survey: Survey | None, plan: Plan, seat: Seat, room: Workroom | None
    ) -> "SharesVeil":
        tally = self._tally_for(plan, seat)
        if tally and (list(tally.places), tally.survey) == ([update.identity for update in updates], survey):
            return self
        return replace(self, tally=Tally(updates, survey, plan, seat, room))

    def check(self, update: Hidden, plan: Plan, seat: Seat, inputs: bytes) -> bytes:
        """One share for all parts: their excesses are mixed by weights that the trainer could not foresee."""
        tally = self._tally_for(plan, seat)
        if tally is None or update.identity not in tally.places:
            tally = Tally([update], None, plan, seat)
        place, found = tally.places[update.identity], tally.findings
        if place in found.faults:
            raise MalformedError(found.faults[place])
        squares = zip(found.squares[place], plan.parts, strict=True)
        excess = [square - (SCALE * part.bound) ** 2 for square, part in squares]
        for number, shares in found.marks.items():
            excess += _sketches(shares[place], digest("sketch", inputs, update.sha256, number))
        weights = (int.from_bytes(digest("part weight", inputs, update.sha256, n)) for n in range(len(excess)))
        mixed = sum(weight * amount for weight, amount in zip(weights, excess, strict=True))
        return _blind(mixed, seat, "bound", inputs, update)

    def score(
        self, updates: Sequence[Hidden], survey: Survey, plan: Plan, seat: Seat, inputs: bytes
    ) -> list[list[bytes]]:
        tally = self.having_read(updates, survey, plan, seat, None).tally
        assert tally is not None
        for fault in tally.findings.faults.values():
            raise MalformedError(fault)
        return [
            [_blind(packed, seat, name, inputs, update) for name, packed in row]
            for update, row in zip(updates, tally.findings.answers, strict=True)
        ]

    def add(self, updates: Iterable[Hidden], plan: Plan, seat: Seat) -> Iterator[bytes]:
        chosen = list(updates)
        totals = self._totals(chosen, plan, seat)
        return with_noise(totals, chosen, plan, seat) if plan.noise else totals

    def _totals(self, chosen: Sequence[Hidden], plan: Plan, seat: Seat) -> Iterator[bytes]:
        """From the tally's total, if fewer updates are to be taken off that than to be added up."""
        tally = self._tally_for(plan, seat)
        if tally and tally.total and not tally.findings.faults:
            wanted = {update.identity for update in chosen}
            others = [update for update in tally.updates if update.identity not in wanted]
            if wanted <= tally.places.keys() and len(tally.updates) - len(others) == len(chosen) > len(others):
                return _combined(tally.total.read(), np.subtract, others, plan, seat)
        zeros = (bytes(WORD.itemsize * length) for _, length in blocks_of(plan.length))
        return _combined(zeros, np.add, chosen, plan, seat)

    def open_numbers(self, shares: Mapping[int, bytes], count: int) -> Opened[list[int]] | None:
        opened = open_parabola({seat: int.from_bytes(share) for seat, share in shares.items()}, self.quorum)
        if opened is None:
            return None
        # Rounded away from zero, so that no excess is taken for none.
        numbers = unpack(opened.value, count)
        return Opened(
            [-(-number // SCALE**2) if number > 0 else number // SCALE**2 for number in numbers], opened.liars
        )

    def open_sum(self, shares: Mapping[int, Iterable[bytes]], plan: Plan) -> Opened[Vectors] | None:
        """A seat that is found out in one block has no say in the later ones."""
        readers, plan = {seat: iter(blocks) for seat, blocks in shares.items()}, plan.summed
        total: NDArray[Any] = np.empty(plan.length, np.int32)  # half the memory, for as long as the values fit
        for start, length in blocks_of(plan.length):
            words = {
                seat: block
                for seat, reader in readers.items()
                if (block := _next_words(reader, length, start + length == plan.length)) is not None
            }
            if (opened := open_line(words)) is None:
                return None
            readers = {seat: readers[seat] for seat in words.keys() - opened.liars}
            # A cheat's words need not be multiples of SCALE. Rounding adds at most half a step to each.
            values = (opened.value + SCALE // 2) // SCALE
            if values.min() < -(2**31) or values.max() >= 2**31:
                total = total.astype(np.int64, copy=False)
            total[start : start + length] = values
        return Opened(plan.cut(total), frozenset(shares.keys() - readers.keys()))

    def _tally_for(self, plan: Plan, seat: Seat) -> Tally | None:
        return self.tally if self.tally and self.tally.plan is plan and self.tally.seat == seat else None


def _combined(
    totals: Iterable[bytes], operation: np.ufunc, updates: Sequence[Hidden], plan: Plan, seat: Seat
) -> Iterator[bytes]:
    unmasking, share = Unmasking(updates, plan, seat), np.empty(BLOCK, WORD)
    for data, (_, length) in zip(totals, blocks_of(word_count(plan)), strict=False):
        total = np.frombuffer(data, WORD).copy()
        for place in range(len(updates)):
            unmasking.next_share(place, share[:length])
            operation(total, share[: len(total)], out=total)  # padding never enters a sum
        yield total.tobytes()


def _next_words(blocks: Iterator[bytes], length: int, last: bool) -> Integers | None:
    try:
        data = next(blocks, b"")
        fits = len(data) == WORD.itemsize * length and not (last and any(True for _ in blocks))
    except MalformedError:
        return None
    return np.frombuffer(data, WORD) if fits else None


def _blind(product: int, seat: Seat, question: str, inputs: bytes, update: Hidden) -> bytes:
    """Add a share of zero, so that the parabola tells nothing but its value.

    It comes from the piece keys, since a trainer knows its own seeds and could strip those off.
    `inputs` covers the round and the hashes of both operands.
    """
    point = POINTS[seat.index]
    for piece, key in seat.piece_keys.items():
        noise = int.from_bytes(derive(key, "blind", question, inputs, update.context, update.sha256, length=48))
        product += (POINTS[piece] - point) * point * noise
    return (product % PRIME).to_bytes(NUMBER_BYTES)


def _sketches(share: Integers, challenge: bytes) -> list[int]:
    """Shares of numbers that are all zero only if the words are 0, but for at most one SCALE.

    A bound of 1 is not enough: words need not be multiples of SCALE, and three cheats could round
    their way to 36 marks. For such words w, and no others, <r, w>**2 = SCALE * <r**2, w> for every r.
    """
    stream = hashlib.shake_256(challenge).digest(_SKETCHES * 4 * len(share))
    table = np.empty((1 + 2 * _SKETCHES, len(share)), np.int64)
    table[0], table[1::2] = share, np.frombuffer(stream, "<u4").reshape(_SKETCHES, -1) >> 1
    np.square(table[1::2], out=table[2::2])
    products = exact_dots(table)
    return [plain**2 - SCALE * squared for plain, squared in zip(products[::2], products[1::2], strict=True)]
