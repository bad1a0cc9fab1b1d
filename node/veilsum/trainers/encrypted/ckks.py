"""SEAL's CKKS, through TenSEAL. The parameters are fixed here, and nothing that is received can change them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from veilsum.trainers.encrypted.seal import distrusting, library, loaded, relinearising, saved
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.wire import MalformedError

Ciphertext: TypeAlias = Any


@dataclass(frozen=True)
class Size:
    degree: int
    prime_bits: tuple[int, ...]  # the answer's, one for each multiplication in turn, and one for keys
    noise: float = 0  # the spread of what is added to an answer of at most 1. It is well above the scheme's own error.

    @property
    def slots(self) -> int:
        return self.degree // 2

    @property
    def scale(self) -> float:
        return float(2 ** self.prime_bits[1])

    @property
    def fresh_bytes(self) -> int:
        """About those of a ciphertext that a client sends."""
        return self.degree * sum(self.prime_bits[:-1]) // 6


# At 128-bit security SEAL allows these degrees 109 and 438 bits.
SHALLOW = Size(4096, (44, 35, 30), 1e-6)
DEEP = Size(16384, (37, *[28] * 13, 37), 1e-4)


class Scheme:
    def __init__(self, size: Size) -> None:
        self.size, self._seal = size, (seal := library())
        parameters = seal.EncryptionParameters(seal.SCHEME_TYPE.CKKS)
        parameters.set_poly_modulus_degree(size.degree)
        parameters.set_coeff_modulus(seal.CoeffModulus.Create(size.degree, list(size.prime_bits)))
        self._primes = [prime.value() for prime in parameters.coeff_modulus()]
        self._context = seal.SEALContext(parameters, True, seal.SEC_LEVEL_TYPE.TC128)
        self._encoder, self._evaluator = seal.CKKSEncoder(self._context), seal.Evaluator(self._context)
        self._encryptor = self._relinearising = None

    def new_key(self) -> bytes:
        return saved(self._seal.KeyGenerator(self._context).secret_key())

    def public_keys(self, key: bytes) -> list[bytes]:
        """For the party that computes. From now on it encrypts with that secret key."""
        secret, public = self._loaded("SecretKey", key), [self._seal.PublicKey()]
        (maker := self._seal.KeyGenerator(self._context, secret)).create_public_key(public[0])
        if self.size is DEEP:
            maker.create_relin_keys(keys := self._seal.RelinKeys())
            public += keys.key(2)
        self._encryptor = self._seal.Encryptor(self._context, secret)
        return list(map(saved, public))

    def encrypted(self, values: Floats) -> bytes:
        assert self._encryptor
        plain = self._plain(values.tolist(), self._context.first_parms_id(), self.size.scale)
        return saved(self._encryptor.encrypt_symmetric(plain))

    def decrypted(self, key: bytes, data: bytes) -> Floats:
        decryptor = self._seal.Decryptor(self._context, self._loaded("SecretKey", key))
        decryptor.decrypt(self._ciphertext(data, self._context.last_parms_id()), plain := self._seal.Plaintext())
        return np.array(self._encoder.decode_double(plain))

    def take_keys(self, records: Iterator[bytes]) -> None:
        self._encryptor = self._seal.Encryptor(self._context, self._loaded("PublicKey", next(records)))
        if self.size is DEEP:
            self._relinearising = relinearising(self._context, [next(records) for _ in self._primes[1:]])

    def fresh(self, data: bytes) -> Ciphertext:
        return self._ciphertext(data, self._context.first_parms_id())

    def weighted(self, weights: Floats, inputs: Iterable[Ciphertext]) -> list[Ciphertext]:
        """A sum for each row of the weights. No input may have used up more primes than the first."""
        sums: list[Ciphertext] = []
        for column, own in zip(weights.T.tolist(), inputs, strict=True):
            like = sums[0] if sums else own
            own, scale = self._lowered(own, like), self.size.scale * self._primes[like.coeff_modulus_size() - 1]
            if not sums:
                sums = [self._times(own, weight, scale) for weight in column]
                continue
            for total, weight in zip(sums, column, strict=True):
                self._evaluator.add_inplace(total, self._times(own, weight, scale))
        for total in sums:
            self._evaluator.rescale_to_next_inplace(total)
            total.scale = self.size.scale
        return sums

    def slotwise(self, weights: Iterable[Floats], inputs: Iterable[Ciphertext]) -> Ciphertext:
        """The sum of fresh ciphertexts, each with a weight for each slot. No row of weights may be all but zero."""
        products = []
        for factors, own in zip(weights, inputs, strict=True):
            plain = self._plain(factors.tolist(), own.parms_id(), self._primes[-2])
            self._evaluator.multiply_plain(own, plain, product := self._seal.Ciphertext())
            products.append(product)
        self._evaluator.add_many(products, total := self._seal.Ciphertext())
        self._evaluator.rescale_to_next_inplace(total)
        return total

    def product(self, one: Ciphertext, other: Ciphertext) -> Ciphertext:
        """Only `finished` may be given the result."""
        self._evaluator.multiply(one, other, found := self._seal.Ciphertext())
        self._evaluator.relinearize_inplace(found, self._relinearising)
        return found

    def finished(self, product: Ciphertext, constant: float = 0, plus: tuple[float, Ciphertext] | None = None) -> Any:
        """The product, with a constant and a multiple of an earlier ciphertext added."""
        found = self._seal.Ciphertext()
        self._evaluator.add_plain(product, self._plain(float(constant), product.parms_id(), product.scale), found)
        if plus:
            self._evaluator.add_inplace(found, self._times(self._lowered(plus[1], product), plus[0], product.scale))
        self._evaluator.rescale_to_next_inplace(found)
        return found

    def with_noise(self, result: Ciphertext, noise: NDArray[Any]) -> bytes:
        """The noise comes in a fresh encryption, which hides how the result was made from the client's own."""
        assert self._encryptor
        plain, total = self._plain(noise.tolist(), result.parms_id(), result.scale), self._seal.Ciphertext()
        self._encryptor.encrypt(plain, total)
        self._evaluator.add_inplace(total, result)
        return saved(total)

    def _times(self, own: Ciphertext, weight: float, scale: float) -> Ciphertext:
        found, factor = self._seal.Ciphertext(), scale / own.scale
        weight = float(weight) if abs(weight) * factor > 1 else 1 / factor  # SEAL refuses to multiply by zero
        self._evaluator.multiply_plain(own, self._plain(weight, own.parms_id(), factor), found)
        found.scale = scale
        return found

    def _lowered(self, own: Ciphertext, like: Ciphertext) -> Ciphertext:
        self._evaluator.mod_switch_to(own, like.parms_id(), found := self._seal.Ciphertext())
        return found

    def _plain(self, values: object, level: object, scale: float) -> Any:
        self._encoder.encode(values, level, scale, plain := self._seal.Plaintext())
        return plain

    def _ciphertext(self, data: bytes, level: object) -> Ciphertext:
        own = self._loaded("Ciphertext", data)
        if (own.size(), own.parms_id(), own.scale, own.is_ntt_form()) != (2, level, self.size.scale, True):
            raise MalformedError("a ciphertext has another form than is due")
        return own

    def _loaded(self, kind: str, data: bytes) -> Any:
        return loaded(kind, self._context, data)


@contextmanager
def scheme_of(size: Size) -> Iterator[Scheme]:
    with distrusting():
        yield Scheme(size)
