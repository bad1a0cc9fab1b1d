"""Totals, over all rows, of some columns times a vector that is encrypted under the label holder's CKKS key.

A ciphertext holds a *chunk* of the rows. Where the rows are few it holds them several times, in *lanes*, and each lane
serves another column. A product is masked so that only each lane's total tells anything, so nothing is rotated. Every
total gets a little noise that its reader does not know, which keeps the totals from being solved as exact equations.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilsum.trainers.encrypted.seal import distrusting, library, loaded, normals, relinearising, saved
from veilsum.vertical.link import HOLDER, Link, array_in, fact_in, others, secret_normals
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError

NOISE = 0.002  # of a total. No column may be longer than 1.
SLOTS = 4096
_PRIME_BITS = [60, 60, 60]  # 128-bit security allows 218 in all. The last serves only the keys.
WAVE_SCALE, _FACTOR_SCALE, _COLUMN_SCALE = 2.0**29, 2.0**26, 2.0**30
VECTOR_SCALE = WAVE_SCALE * _FACTOR_SCALE
_PRODUCT_SCALE = VECTOR_SCALE * _COLUMN_SCALE  # which leaves 35 of the 120 bits for the mask
_MASK = 2.0**31
_DUST = 2.0**-40
_LARGEST_TOTAL = 1e6
_BATCH = 512  # ciphertexts in a message, of at most 263 kB each


class _Scheme:
    def __init__(self, link: Link, rows: int) -> None:
        self._link, self._seal = link, library()
        self._height = min(1 << (rows - 1).bit_length(), SLOTS)  # of a lane
        self._lanes, self._chunks = SLOTS // self._height, -(-rows // SLOTS)
        self._context = self._new_context()
        self._encoder = self._seal.CKKSEncoder(self._context)

    def _new_context(self, seed: bytes = b"") -> Any:
        parameters = self._seal.EncryptionParameters(self._seal.SCHEME_TYPE.CKKS)
        parameters.set_poly_modulus_degree(2 * SLOTS)
        parameters.set_coeff_modulus(self._seal.CoeffModulus.Create(2 * SLOTS, _PRIME_BITS))
        if seed:
            parameters.set_random_generator(self._seal.Blake2xbPRNGFactory(np.frombuffer(seed, "<u8").tolist()))
        return self._seal.SEALContext(parameters, False, self._seal.SEC_LEVEL_TYPE.TC128)

    def _groups(self, columns: int) -> int:
        return -(-columns // self._lanes)

    def _repeated(self, vector: NDArray[Any], chunk: int) -> NDArray[Any]:
        """That chunk, in every lane."""
        some = vector[chunk * SLOTS :][:SLOTS]
        return np.tile(np.pad(some, (0, self._height - len(some))), self._lanes)

    def _packed(self, columns: Floats) -> Floats:
        """By group of columns, and then by chunk, the slots."""
        padded = np.pad(columns, ((0, -len(columns) % self._height), (0, -columns.shape[1] % self._lanes)))
        return padded.reshape(self._chunks, self._height, -1, self._lanes).transpose(2, 0, 3, 1).reshape(-1, SLOTS)

    def _encoded(self, slots: NDArray[Any], scale: float) -> Any:
        self._encoder.encode(slots.tolist(), scale, plain := self._seal.Plaintext())
        return plain

    def _send(self, to: int, count: int, make: Callable[[int], Any]) -> None:
        def batch(first: int) -> State:
            return State(facts={"ciphertexts": [saved(make(place)) for place in range(first, count)[:_BATCH]]})

        for first in range(0, count, _BATCH):
            self._link.send(to, partial(batch, first))

    def _receive(self, sender: int, count: int, scale: float) -> Iterator[Any]:
        for first in range(0, count, _BATCH):
            batch = fact_in(self._link.receive(sender), "ciphertexts", list[bytes])
            if len(batch) != min(count - first, _BATCH):
                raise MalformedError("it has another number of ciphertexts than is due")
            for data in batch:
                cipher = loaded("Ciphertext", self._context, data)
                if (cipher.size(), cipher.scale, cipher.is_ntt_form()) != (2, scale, True) or cipher.is_transparent():
                    raise MalformedError("one of its ciphertexts is not of the kind that is due")
                yield cipher


class KeyHolder(_Scheme):
    """The label holder's end. It begins by sending everybody its public keys."""

    def __init__(self, link: Link, rows: int) -> None:
        super().__init__(link, rows)
        # The seeded context draws the same numbers each time, so it makes the secret key and nothing else.
        key = self._seal.KeyGenerator(self._new_context(link.secret("key of the products", 64))).secret_key()
        self._encryptor = self._seal.Encryptor(self._context, key)
        self._decryptor = self._seal.Decryptor(self._context, key)

        def public_keys() -> State:
            generator = self._seal.KeyGenerator(self._context, key)
            generator.create_public_key(public := self._seal.PublicKey())
            generator.create_relin_keys(shortening := self._seal.RelinKeys())
            return State(
                facts={"public key": saved(public), "relinearisation keys": list(map(saved, shortening.key(2)))}
            )

        for party in others(link):
            link.send(party, public_keys)

    def send_columns(self, to: int, columns: Floats) -> None:
        packed = self._packed(columns)
        self._send(to, len(packed), lambda place: self._encrypted(packed[place], _COLUMN_SCALE))

    def send_vectors(self, to: int, count: int, vector: Callable[[int], NDArray[Any]], scale: float) -> None:
        """`vector` is asked for each in turn, so that they need not all be in memory."""
        vector = lru_cache(1)(vector)

        def encrypted(place: int) -> Any:
            which, chunk = divmod(place, self._chunks)
            return self._encrypted(self._repeated(vector(which), chunk), scale)

        self._send(to, count * self._chunks, encrypted)

    def answer(self, party: int, columns: int) -> None:
        """The other end of `Multiplier.own_totals`."""
        masked = self._totals(party, columns)
        self._link.send(party, lambda: State({"totals": masked + NOISE * fresh_normals(columns)}))

    def own_totals(self, party: int, columns: int) -> Floats:
        """The other end of `Multiplier.send_holders_totals`."""
        return _plausible(self._totals(party, columns))

    def _totals(self, party: int, columns: int) -> Floats:
        slots = []
        for cipher in self._receive(party, self._groups(columns), _PRODUCT_SCALE):
            self._decryptor.decrypt(cipher, plain := self._seal.Plaintext())
            slots.append(self._encoder.decode_double(plain))
        return np.asarray(np.reshape(slots, (-1, self._height)).sum(1)[:columns])

    def _encrypted(self, slots: NDArray[Any], scale: float) -> Any:
        return self._encryptor.encrypt_symmetric(self._encoded(slots, scale))


class Multiplier(_Scheme):
    """Another party's end. An encrypted vector is a list with a ciphertext for each chunk."""

    def __init__(self, link: Link, columns: Floats) -> None:
        super().__init__(link, len(columns))
        keys = link.receive(HOLDER)
        public = loaded("PublicKey", self._context, fact_in(keys, "public key", bytes))
        self._shortening = relinearising(self._context, fact_in(keys, "relinearisation keys", tuple[bytes, bytes]))
        self._encryptor = self._seal.Encryptor(self._context, public)
        self._evaluator = self._seal.Evaluator(self._context)
        self._columns = [self._encoded(slots, _COLUMN_SCALE) for slots in self._packed(columns)]
        self._width, self._asked = columns.shape[1], 0

    def receive_columns(self, columns: int) -> list[Any]:
        return list(self._receive(HOLDER, self._groups(columns) * self._chunks, _COLUMN_SCALE))

    def receive_vectors(self, sender: int, count: int) -> list[list[Any]]:
        ciphers = list(self._receive(sender, count * self._chunks, VECTOR_SCALE))
        return [ciphers[first : first + self._chunks] for first in range(0, len(ciphers), self._chunks)]

    def pass_on(self, to: int, vector: Sequence[Any]) -> None:
        self._send(to, self._chunks, vector.__getitem__)

    def combined(self, count: int, factors: Callable[[int], NDArray[Any]]) -> list[Any]:
        """The sum of that many vectors from the label holder, each times its factors, none of which may be zero."""
        sums: dict[int, Any] = {}
        for place, cipher in enumerate(self._receive(HOLDER, count * self._chunks, WAVE_SCALE)):
            which, chunk = divmod(place, self._chunks)
            if not chunk:
                own = factors(which)
            with distrusting():
                self._evaluator.multiply_plain_inplace(cipher, self._encoded(self._repeated(own, chunk), _FACTOR_SCALE))
                if sums.setdefault(chunk, cipher) is not cipher:
                    self._evaluator.add_inplace(sums[chunk], cipher)
        return list(sums.values())

    def own_totals(self, vector: Sequence[Any]) -> Floats:
        """Of the vector's real part times each of this party's columns. The label holder sees only masked ones."""
        self._asked += 1
        lanes = self._groups(self._width) * self._lanes
        offsets = _MASK * secret_normals(self._link, f"offsets of totals {self._asked}", lanes)
        self._send_products(vector, self._columns, offsets.reshape(-1, self._lanes))
        masked = array_in(self._link.receive(HOLDER), "totals", np.float64, self._width)
        return _plausible(masked - offsets[: self._width])

    def send_holders_totals(self, vector: Sequence[Any], columns: Sequence[Any]) -> None:
        self._send_products(vector, columns, np.zeros((len(columns) // self._chunks, self._lanes)))

    def _send_products(self, vector: Sequence[Any], columns: Sequence[Any], offsets: Floats) -> None:
        def product(group: int) -> Any:
            with distrusting():
                total, term = self._mask(offsets[group]), self._seal.Ciphertext()
                for cipher, column in zip(vector, columns[group * self._chunks :], strict=False):
                    if isinstance(column, self._seal.Ciphertext):
                        self._evaluator.multiply(cipher, column, term)
                    elif column.is_zero():  # SEAL refuses that product
                        continue
                    else:
                        self._evaluator.multiply_plain(cipher, column, term)
                    self._evaluator.add_inplace(total, term)
                self._evaluator.relinearize_inplace(total, self._shortening)
            return total

        self._send(HOLDER, len(offsets), product)

    def _mask(self, totals: Floats) -> Any:
        """A fresh ciphertext, which also hides how the product was made. Its lanes add up to `totals`, and noise.

        A float has 53 bits, so one large mask would leave the low bits of the product bare. The noise covers the bits
        below the mask's, and the dust those below the noise's.
        """
        large, noise, dust = fresh_normals(3 * 2 * SLOTS).view(complex).reshape(3, self._lanes, -1)
        large = _MASK * large
        large += totals[:, None] / self._height - large.real.mean(1, keepdims=True)
        self._encryptor.encrypt(self._encoded(large.ravel(), _PRODUCT_SCALE), mask := self._seal.Ciphertext())
        for layer in (noise, dust * _DUST):
            slots = layer.ravel() * NOISE / self._height**0.5
            self._evaluator.add_plain_inplace(mask, self._encoded(slots, _PRODUCT_SCALE))
        return mask


def fresh_normals(count: int) -> Floats:
    return normals(os.urandom(8 * count))


def _plausible(totals: Floats) -> Floats:
    if not np.abs(totals).max() < _LARGEST_TOTAL:
        raise MalformedError("its totals are larger than any rows could make them")
    return totals
