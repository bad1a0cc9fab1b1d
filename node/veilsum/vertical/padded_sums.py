"""Totals of the label holder's numbers over another party's bins, with neither shown to the other.

The other party's bins are a 0/1 matrix M, and the holder wants M v for many v. First, and once, it encrypts one-time
pads R under BFV. The other party adds them up by bin, and returns M R + S for masks S of its own. From then on nothing
is encrypted: the holder sends v + R, gets M (v + R) + S and some noise, and takes away what it decrypted.
"""

import struct
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from veilsum.trainers.encrypted.seal import library, loaded, saved, uniforms
from veilsum.vertical.link import HOLDER, Link, array_in, fact_in, secret_normals
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.plan import Integers
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError

TURNS, WIDTH = 32, 8  # there are pads for so many turns, each with so many numbers for a row
MOST_ROWS, MOST_BINS = 200_000, 2**14
_VERSION = 1
_DEGREE, _MODULUS_BITS = 2048, 54  # the largest modulus that SEAL allows this degree at 128 bits
_RANGE, _UNIT = 2**24, 32  # MOST_ROWS of 1 add up to under half the range
_PADS = TURNS * WIDTH
_PACKED = _DEGREE // _PADS  # rows in a ciphertext
_BATCH = 2048  # ciphertexts in a message
Words = NDArray[np.uint32]  # they wrap round at a multiple of the range


class Asker:
    """The label holder's end. All parties get the same pads and padded numbers, so comparing them shows nothing."""

    def __init__(self, link: Link, rows: int, bins: Mapping[int, int]) -> None:
        self._link, self._turn = link, 0
        blocks = -(-rows // _PACKED)
        pads = np.frombuffer(link.secret("pads", 4 * blocks * _DEGREE), "<u4").reshape(blocks, _DEGREE) % _RANGE
        self._pads = pads.reshape(-1, TURNS, WIDTH)[:rows]
        scheme = _Scheme()
        key = scheme.loaded("SecretKey", link.keep("pads' key", scheme.new_key))
        batches = (partial(scheme.encrypted, key, pads[at : at + _BATCH]) for at in range(0, blocks, _BATCH))
        for make in map(cache, (partial(scheme.public_key, key), *batches)):
            for party in bins:
                link.send(party, make)
        self._masked = {party: scheme.decrypted(key, _received(link, party, own)) for party, own in bins.items()}

    def totals(self, values: Floats) -> dict[int, Floats]:
        """From rows by WIDTH, each from -1 to 1, to each party's bins by WIDTH."""
        turn, self._turn = self._turn, self._turn + 1
        padded = ((np.rint(values * _UNIT).astype(np.int64) + self._pads[:, turn]) % _RANGE).astype("<u4")
        for party in self._masked:
            self._link.send(party, lambda: State({"slopes": padded.view("<i8")}))
        found = {}
        for party, masked in self._masked.items():
            totals = array_in(self._link.receive(party), "totals", np.int64, len(masked), WIDTH) - masked[:, turn]
            found[party] = ((totals + _RANGE // 2) % _RANGE - _RANGE // 2) / _UNIT
        return found


class Adder:
    """Another party's end. `places` is rows by columns, and no two columns have a bin in common."""

    def __init__(self, link: Link, places: Integers, bins: int) -> None:
        self._link, self._places, self._turn = link, places, 0
        opening = link.receive(HOLDER)
        fact_in(opening, "version", Annotated[int, Meta(ge=_VERSION, le=_VERSION)])
        key, pads = fact_in(opening, "key", bytes), list(_received(link, HOLDER, -(-len(places) // _PACKED)))
        scheme = _Scheme()
        # A mask covers the whole of a coefficient, as the holder could solve for M from a total's own noise.
        masks = uniforms(link.secret("masks", 8 * bins * _DEGREE)).reshape(bins, _DEGREE)
        self._masks = np.rint(masks[:, -_PADS:] * _RANGE).astype(np.int64).reshape(bins, TURNS, WIDTH)
        added = cache(lambda: scheme.added(key, pads, places, masks))
        for at in range(0, bins, _BATCH):
            link.send(HOLDER, partial(lambda at: State(facts={"ciphertexts": added()[at : at + _BATCH]}), at))

    def answer(self, noise: float) -> None:
        """Each total gets Gaussian noise with that standard deviation."""
        turn, self._turn = self._turn, self._turn + 1
        padded = array_in(self._link.receive(HOLDER), "slopes", np.int64, len(self._places), WIDTH // 2).view("<u4")
        draws = secret_normals(self._link, f"noise {turn}", len(self._masks), WIDTH)
        totals = self._masks[:, turn] + np.rint(draws * noise * _UNIT).astype(np.int64)
        for own, values in zip(totals.T, padded.T.astype(float), strict=True):  # these sums are exact
            for column in self._places.T:
                own += np.bincount(column, values, len(own)).astype(np.int64)
        self._link.send(HOLDER, lambda: State({"totals": totals % _RANGE}))


def _received(link: Link, sender: int, count: int) -> Iterator[bytes]:
    for at in range(0, count, _BATCH):
        size = min(count - at, _BATCH)
        due = Annotated[list[bytes], Meta(min_length=size, max_length=size)]
        yield from fact_in(link.receive(sender), "ciphertexts", due)


class _Scheme:
    """SEAL's BFV with a number in each coefficient."""

    def __init__(self) -> None:
        self._seal = seal = library()
        parameters = seal.EncryptionParameters(seal.SCHEME_TYPE.BFV)
        parameters.set_poly_modulus_degree(_DEGREE)
        parameters.set_coeff_modulus(primes := seal.CoeffModulus.Create(_DEGREE, [_MODULUS_BITS]))
        parameters.set_plain_modulus(_RANGE)
        self._modulus, self._context = primes[0].value(), seal.SEALContext(parameters, False, seal.SEC_LEVEL_TYPE.TC128)
        self._mark = saved(seal.Plaintext())[:5]  # SEAL's magic number and version

    def new_key(self) -> bytes:
        return saved(self._seal.KeyGenerator(self._context).secret_key())

    def public_key(self, key: Any) -> State:
        self._seal.KeyGenerator(self._context, key).create_public_key(public := self._seal.PublicKey())
        return State(facts={"version": _VERSION, "key": saved(public)})

    def encrypted(self, key: Any, blocks: Words) -> State:
        encryptor, head = self._seal.Encryptor(self._context, key), struct.pack("<32xQd", _DEGREE, 1)
        plain = (self.loaded("Plaintext", self._stored(head, block)) for block in blocks)
        return State(facts={"ciphertexts": [saved(encryptor.encrypt_symmetric(own)) for own in plain]})

    def added(self, key: bytes, pads: list[bytes], places: Integers, masks: Floats) -> list[bytes]:
        """Each total starts as a fresh encryption, which hides what is added to it. It ends in the last _PADS."""
        seal, evaluator = self._seal, self._seal.Evaluator(self._context)
        encryptor = seal.Encryptor(self._context, self.loaded("PublicKey", key))
        head = struct.pack("<4Q?3QdQ", *self._context.first_parms_id(), False, 2, _DEGREE, 1, 1, 1)
        totals, moved = [seal.Ciphertext() for _ in masks], seal.Ciphertext()
        for total, mask in zip(totals, masks, strict=True):
            encryptor.encrypt_zero(total)
            words = np.pad((mask * self._modulus).astype(np.int64) % self._modulus, (0, _DEGREE))
            evaluator.add_inplace(total, self.loaded("Ciphertext", self._stored(head, words)))
        shifts = [seal.Plaintext(f"1x^{power}") for power in range(_DEGREE - _PADS, -1, -_PADS)]
        for at, data in zip(range(0, len(places), _PACKED), pads, strict=True):
            block = self._ciphertext(data)
            for shift, own in zip(shifts, places[at : at + _PACKED].tolist(), strict=False):
                evaluator.multiply_plain(block, shift, moved)
                for place in own:
                    evaluator.add_inplace(totals[place], moved)
        return list(map(saved, totals))

    def decrypted(self, key: Any, totals: Iterator[bytes]) -> Integers:
        decryptor, plain, found = self._seal.Decryptor(self._context, key), self._seal.Plaintext(), []
        for data in totals:
            decryptor.decrypt(self._ciphertext(data), plain)
            plain.resize(_DEGREE)
            found.append(list(map(plain.data, range(_DEGREE - _PADS, _DEGREE))))
        return np.array(found, np.int64).reshape(-1, TURNS, WIDTH)

    def loaded(self, kind: str, data: bytes) -> Any:
        return loaded(kind, self._context, data)

    def _ciphertext(self, data: bytes) -> Any:
        found = self.loaded("Ciphertext", data)
        if found.size() != 2 or found.is_ntt_form() or found.is_transparent():
            raise MalformedError("its Ciphertext has another form than is due")
        return found

    def _stored(self, head: bytes, words: NDArray[Any]) -> bytes:
        """SEAL's uncompressed form of an object, which is the binding's only way to set its coefficients."""

        def framed(body: bytes) -> bytes:
            return self._mark + struct.pack("<3xQ", 16 + len(body)) + body

        return framed(head + framed(struct.pack("<Q", len(words)) + words.astype("<u8").tobytes()))
