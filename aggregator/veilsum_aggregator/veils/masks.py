"""An update's words, and the masks on them: put on by its trainer, and turned into a share by a seat.

The words are the values of each part, and then the padding of each part. shares.py has the algebra.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from veilsum_aggregator.encoding.sealing import BLOCK_BYTES
from veilsum_aggregator.model.interfaces import Hidden, Seat
from veilsum_aggregator.model.plan import WORD, Integers, Part, Plan, Vectors
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.veils.answering import within
from veilsum_aggregator.veils.kernels import add_masks, exact_dot, rows_of
from veilsum_aggregator.veils.opening import POINTS, SCALE
from veilsum_aggregator.veils.pieces import piece_seed

PADDING = 12  # taking the largest square this many times uses up any slack under 2**64
BLOCK = BLOCK_BYTES // WORD.itemsize
_ZEROS = memoryview(bytes(BLOCK_BYTES))


def word_count(plan: Plan) -> int:
    return plan.length + PADDING * len(plan.parts)


def word_spans(plan: Plan) -> list[range]:
    """Where each part's values lie among the words, and then where each part's padding does."""
    return plan.spans() + [range(start, start + PADDING) for start in range(plan.length, word_count(plan), PADDING)]


def blocks_of(words: int) -> Iterator[tuple[int, int]]:
    """The place of each block's first word, and its length."""
    return ((start, min(BLOCK, words - start)) for start in range(0, words, BLOCK))


def masked(vectors: Vectors, plan: Plan, seeds: Sequence[bytes]) -> Iterator[bytes]:
    masks = _Masks(seeds, POINTS[: len(seeds)], rows_of(len(seeds), BLOCK))
    values = [vectors[part.name] for part in plan.parts]
    runs = list(zip([*values, *map(_padding, values, plan.parts)], word_spans(plan), strict=True))
    words, block = rows_of(2, BLOCK)
    for start, length in blocks_of(word_count(plan)):
        for run, span in runs:
            columns, where = within(start, length, span)
            words[columns] = run[where]
        masks.add(block[:length], words[:length], SCALE)
        yield block[:length].tobytes()


class Unmasking:
    """One seat's shares of some updates, each read a block at a time."""

    def __init__(self, updates: Sequence[Hidden], plan: Plan, seat: Seat, point: int | None = None) -> None:
        keys = {piece: X25519PrivateKey.from_private_bytes(key) for piece, key in seat.piece_keys.items()}
        self._factors = tuple((POINTS[seat.index] if point is None else point) - POINTS[piece] for piece in keys)
        self._keystreams, self._words = rows_of(len(keys), BLOCK), word_count(plan)
        self._readers = [self._read(update, keys) for update in updates]

    def next_share(self, place: int, out: Integers) -> None:
        """Raises MalformedError, after which that update must not be asked for again."""
        masks, words = next(self._readers[place])
        if not masks.add(out, words, 1):
            raise MalformedError("a hidden value is out of range")

    def _read(self, update: Hidden, keys: Mapping[int, X25519PrivateKey]) -> Iterator[tuple["_Masks", Integers]]:
        theirs = update.ephemeral_key
        seeds = [piece_seed(own, theirs, piece, theirs, update.context) for piece, own in keys.items()]
        masks, blocks = _Masks(seeds, self._factors, self._keystreams), iter(update.blocks())

        def next_words(start: int, length: int) -> Integers:
            data = next(blocks, b"")
            if len(data) != WORD.itemsize * length or (start + length == self._words and any(True for _ in blocks)):
                raise MalformedError("the update does not have the plan's length")
            return np.frombuffer(data, WORD)

        for block in blocks_of(self._words):
            yield masks, next_words(*block)


def stripped(update: Hidden, plan: Plan, piece_keys: Mapping[int, bytes]) -> NDArray[np.float64]:
    """Its values under the masks of the other pieces alone. That is all that the holders of these can learn."""
    unmasking, words = Unmasking([update], plan, Seat(0, piece_keys), point=0), np.empty(word_count(plan), WORD)
    for start, length in blocks_of(len(words)):
        unmasking.next_share(0, words[start : start + length])
    return words / SCALE


class _Masks:
    """The pieces' masks for one update: AES-CTR streams, which either end of the key agreements can make."""

    def __init__(self, seeds: Sequence[bytes], factors: tuple[int, ...], keystreams: Integers) -> None:
        self._factors, self._keystreams = factors, keystreams
        self._streams = [
            (Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor(), keystream.data.cast("B"))
            for seed, keystream in zip(seeds, keystreams, strict=True)
        ]

    def add(self, out: Integers, words: Integers, unit: int) -> bool:
        if not len(out) == len(words) <= BLOCK:  # the compiled loop would run past the shortest
            raise ValueError("the blocks differ in length")
        zeros = _ZEROS[: out.nbytes]
        for stream, keystream in self._streams:
            stream.update_into(zeros, keystream)
        return bool(add_masks(out, words, unit, self._keystreams, self._factors))


def _padding(values: Integers, part: Part) -> Integers:
    """What brings the squared length to exactly the bound's, so that the check opens a constant."""
    # A rehearsed cheat's values can be so large that their square comes out negative.
    slack, padding = max(part.bound**2 - abs(exact_dot(values, values)), 0), np.zeros(PADDING, np.int64)
    for place in range(PADDING):
        padding[place] = root = math.isqrt(slack)
        slack -= root**2
    return padding
