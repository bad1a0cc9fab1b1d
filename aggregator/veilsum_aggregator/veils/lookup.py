"""Looking one person up in several loan books, so that the asker learns only the sum and the lenders learn nothing.

An answer is a garbled automaton, as in Mohassel and others' oblivious DFA evaluation: a trie over the two-bit digits
of the borrowers' hashes, in which every other path leads to a dead state. Each level is padded and shuffled. A
state's entry for a digit holds the next state's label and place, under a pad that takes both the state's label and
the digit's key. Oblivious transfer gives the asker one key a level, so it can follow one path, and cannot tell a
live state from a dead one. The path ends in the lender's figures plus its mask, and masks cancel only over all lenders.

Every book uses all the bits. If a small one used fewer, an asker could spoil the rest and hear from that book alone.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from veilsum_aggregator.encoding.sealing import derive, reblocked, sealed_size
from veilsum_aggregator.model.interfaces import Entropy
from veilsum_aggregator.model.notes import ENQUIRY_BITS, Enquiry
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.veils import oblivious

Book: TypeAlias = Mapping[str, int]  # what was lent to each person in all, in millionths
_Words: TypeAlias = NDArray[np.uint32]

AMOUNT_DECIMALS = 6
MOST_BORROWERS = 1 << (ENQUIRY_BITS - 30)  # so a stranger is taken for one of them once in 2**30 answers at most
CAPACITIES = tuple(1 << bits for bits in range(10, MOST_BORROWERS.bit_length()))
RANDOMNESS_BYTES = oblivious.SECRET_BYTES * ENQUIRY_BITS
_DIGITS, _LEVELS = 4, ENQUIRY_BITS // 2
_WORD = np.dtype("<u4")
_LABEL_WORDS, _LINK_WORDS, _LEAF_WORDS = 4, 5, 8  # a link is a label and a place
_LEAF_BYTES = _LEAF_WORDS * _WORD.itemsize
_MODULUS = 1 << 8 * _LEAF_BYTES
_ONE_LENDER = 2**112  # a leaf has the amount below this, and zeros above the count, which show a spoilt sum
_STATES_AT_ONCE = 2**13


class Exposure(NamedTuple):
    lenders: int
    millionths: int


@dataclass(frozen=True)
class Asker:
    """One query's secrets."""

    person: str = field(repr=False)
    salt: bytes
    randomness: bytes = field(repr=False)

    @classmethod
    def about(cls, person: str, entropy: Entropy) -> "Asker":
        return cls(person, entropy(32), entropy(RANDOMNESS_BYTES))

    @cached_property
    def enquiry(self) -> Enquiry:
        return Enquiry(1, self.salt, oblivious.choose(self._bits, self._secrets))

    def read(self, blocks: Iterable[bytes], capacity: int, ephemeral_key: bytes, context: bytes) -> int:
        """One lender's masked figures. A false answer gives noise, and no sign of where it went wrong."""
        bits, stream = self._bits, _Stream(blocks)
        keys = oblivious.receive(bits, self._secrets, ephemeral_key, context)
        entry, start = np.zeros(_LINK_WORDS, _WORD), 0
        for level, (states, words) in enumerate(_shapes(capacity)):
            place = _DIGITS * (int(entry[_LABEL_WORDS]) % states) + 2 * bits[2 * level] + bits[2 * level + 1]
            sealed = np.frombuffer(stream.read(start + place * words * _WORD.itemsize, words * _WORD.itemsize), _WORD)
            entry = sealed ^ _pads(_digit_key(*keys[2 * level : 2 * level + 2]), entry[None, :_LABEL_WORDS])[0, :words]
            start += _DIGITS * states * words * _WORD.itemsize
        stream.read(start - 1, 1)  # so that damage shows whichever path we took
        return int.from_bytes(entry.tobytes(), "little")

    @property
    def _bits(self) -> list[int]:
        return [int(bit) for bit in f"{_path(self.salt, self.person):0{ENQUIRY_BITS}b}"]

    @property
    def _secrets(self) -> list[bytes]:
        size = oblivious.SECRET_BYTES
        return [self.randomness[at : at + size] for at in range(0, len(self.randomness), size)]


def capacity_for(borrowers: int) -> int:
    return next(capacity for capacity in CAPACITIES if borrowers <= capacity)


def answer_bytes(capacity: int) -> int:
    return sum(_DIGITS * states * words * _WORD.itemsize for states, words in _shapes(capacity))


def capacity_of(sealed_bytes: int) -> int | None:
    """None if no answer has that size."""
    return next((capacity for capacity in CAPACITIES if sealed_size(answer_bytes(capacity)) == sealed_bytes), None)


def mask_of(lender: str, box_key: bytes, lenders: Mapping[str, bytes], inputs: bytes) -> int:
    """`lenders` gives each one's public box key. `inputs` must never serve two different answers of one lender."""
    own, mask = X25519PrivateKey.from_private_bytes(box_key), 0
    for other in lenders.keys() - {lender}:
        try:
            shared = own.exchange(X25519PublicKey.from_public_bytes(lenders[other]))
        except ValueError as error:
            raise MalformedError(f"{other} has announced no usable key") from error
        piece = int.from_bytes(derive(shared, "query mask", inputs, sorted((lender, other)), length=_LEAF_BYTES))
        mask += piece if lender < other else -piece
    return mask % _MODULUS


def answer(book: Book, enquiry: Enquiry, mask: int, context: bytes, entropy: Entropy) -> tuple[bytes, Iterator[bytes]]:
    """The ephemeral public key, and the answer's blocks."""
    ephemeral_key, keys = oblivious.offer(enquiry.points, context, entropy)
    # An asker can search for a salt that gives two people one path. Each counts, or it would see who lent to both.
    lent: dict[int, int] = {}
    for person, millionths in book.items():
        path = _path(enquiry.salt, person)
        lent[path] = lent.get(path, 0) + _ONE_LENDER + millionths
    paths = sorted(lent)
    figures = [*(lent[path] for path in paths), 0]
    leaves = b"".join(((figure + mask) % _MODULUS).to_bytes(_LEAF_BYTES, "little") for figure in figures)
    levels = _garbled(np.array(paths, np.int64), _rows(leaves, _LEAF_WORDS), capacity_for(len(book)), keys, entropy)
    return ephemeral_key, map(bytes, reblocked(levels))


def exposure_in(readings: Sequence[int]) -> Exposure:
    """From every lender's answer."""
    lenders, millionths = divmod(sum(readings) % _MODULUS, _ONE_LENDER)
    if lenders > len(readings) or (millionths and not lenders):
        raise MalformedError("the answers do not add up")
    return Exposure(lenders, millionths)


def _garbled(
    paths: NDArray[np.int64], leaves: _Words, capacity: int, keys: Sequence[Sequence[bytes]], entropy: Entropy
) -> Iterator[bytes]:
    """A level's live states are the paths' prefixes, in order, and the next is its dead one. The rest are padding."""
    shapes, prefixes = _shapes(capacity), np.zeros(min(len(paths), 1), np.int64)
    links = np.zeros((1, _LINK_WORDS), _WORD)  # to each state of this level. The first state's is public.
    for level, (states, words) in enumerate(shapes):
        longer = np.unique(paths >> 2 * (_LEVELS - level - 1))
        onward = leaves if level == _LEVELS - 1 else _fresh_links(shapes[level + 1][0], entropy)
        children = np.full((states, _DIGITS), len(longer))
        children[np.searchsorted(prefixes, longer // _DIGITS), longer % _DIGITS] = np.arange(len(longer))
        digit_keys = [_digit_key(high, low) for high in keys[2 * level] for low in keys[2 * level + 1]]
        by_place = np.argsort(links[:, _LABEL_WORDS])
        for first in range(0, states, _STATES_AT_ONCE):
            some = by_place[first : first + _STATES_AT_ONCE]
            entries, labels = onward[children[some]], links[some, :_LABEL_WORDS]
            for digit, key in enumerate(digit_keys):
                entries[:, digit] ^= _pads(key, labels)[:, :words]
            yield entries.tobytes()
        prefixes, links = longer, onward


def _fresh_links(states: int, entropy: Entropy) -> _Words:
    places = np.argsort(np.frombuffer(entropy(8 * states), "<u8")).astype(_WORD)
    return np.column_stack([_rows(entropy(_LABEL_WORDS * _WORD.itemsize * states), _LABEL_WORDS), places])


def _pads(key: bytes, labels: _Words) -> _Words:
    """Two blocks of AES(label) xor label. Plain AES could be run backwards from an entry whose contents are known."""
    ciphers = (Cipher(algorithms.AES(half), modes.ECB()).encryptor() for half in (key[:16], key[16:]))
    return np.hstack([_rows(cipher.update(labels.tobytes()), _LABEL_WORDS) ^ labels for cipher in ciphers])


def _digit_key(high: bytes, low: bytes) -> bytes:
    return derive(high + low, "digit key")


def _path(salt: bytes, person: str) -> int:
    return int.from_bytes(hashlib.sha256(b"veilsum/1/person" + salt + person.encode()).digest()[: ENQUIRY_BITS // 8])


def _shapes(capacity: int) -> list[tuple[int, int]]:
    """For each level, its states and the words of an entry."""
    states = [1, *(min(_DIGITS**level, capacity) + 1 for level in range(1, _LEVELS))]
    return list(zip(states, [*[_LINK_WORDS] * (_LEVELS - 1), _LEAF_WORDS], strict=True))


def _rows(data: bytes, words: int) -> _Words:
    return np.frombuffer(data, _WORD).reshape(-1, words)


class _Stream:
    """Blocks, read at rising places."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks, self._held, self._end = iter(blocks), b"", 0

    def read(self, start: int, length: int) -> bytes:
        while self._end < start + length:
            if not (block := next(self._blocks, b"")):
                raise MalformedError("the answer is too short")
            self._held, self._end = self._held[-_LEAF_BYTES:] + block, self._end + len(block)
        return self._held[len(self._held) - (self._end - start) :][:length]
