"""One party's features times another's gradients, summed over all rows. Only the first learns it, and only the sum.

The features are encrypted once, under CKKS. A ciphertext has a *lane* for each of a few rows, which holds all of that
row's features. The other party multiplies, adds the ciphertexts up, and masks the lanes so that only their total tells
anything. The mask comes in a fresh ciphertext, which also hides how the result was made.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.special import ndtri

from veilsum.errors import InputError
from veilsum.vertical.link import Link, fact_in
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError

MOST_FEATURES = 256
_DEGREE, _PRIME_BITS = 4096, [42, 42, 25]  # 109 bits, the most that SEAL allows at 128-bit security
_SLOTS = _DEGREE // 2
_MOST_CIPHERTEXTS = 1024  # about 100 MB
_SCALE = 2.0**26
_MASK = 2.0**26  # its spread. A lane's sum is at most _MOST_CIPHERTEXTS.


def most_rows(features: int) -> int:
    return _MOST_CIPHERTEXTS * (_SLOTS // features)


def secret_normals(link: Link, name: str, rows: int, columns: int) -> Floats:
    words = np.frombuffer(link.secret(name, 8 * rows * columns), "<u8") >> 12
    return np.asarray(ndtri((words + 0.5) / 2**52)).reshape(rows, columns)


class Features:
    """At the party that has them. No row may be longer than 1."""

    def __init__(self, link: Link, features: Floats) -> None:
        self._features = features
        self._context = _tenseal().context_from(link.keep("key of the features", _new_key), n_threads=1)

    def encrypted(self) -> State:
        blocks = [_tenseal().ckks_vector(self._context, block.ravel().tolist()) for block in self._blocks()]
        facts = {"key": _serialised(self._context, secret=False), "blocks": [block.serialize() for block in blocks]}
        return State(facts={**facts, "features": self._features.shape[1]})

    def sums_in(self, message: State, count: int) -> Floats:
        """Features by that many sums."""
        with _distrusting():
            vectors = _vectors_in(message, "sums", self._context, count, self._blocks()[0].size)
            lanes = np.array([vector.decrypt() for vector in vectors]).reshape(count, -1, self._features.shape[1])
        if not np.abs(sums := lanes.sum(1).T).max() < _MASK:
            raise MalformedError("its sums are larger than any gradients could make them")
        return np.asarray(sums)

    def _blocks(self) -> Floats:
        return _in_lanes(self._features, self._features.shape[1])


class EncryptedFeatures:
    """At the party that has the gradients. Raises MalformedError."""

    def __init__(self, message: State, rows: int) -> None:
        self.width: int = fact_in(message, "features", int)
        if not 0 < self.width <= MOST_FEATURES:
            raise MalformedError(f"it has {self.width} features, and not 1 to {MOST_FEATURES}")
        self.rows, self._lanes = min(rows, most_rows(self.width)), _SLOTS // self.width
        with _distrusting():
            self._context = _tenseal().context_from(fact_in(message, "key", bytes), n_threads=1)
            if _parameters(self._context) != _parameters(_new_context()) or not self._context.has_public_key():
                raise MalformedError("its key is not of the kind that is due")
            self._context.auto_rescale = self._context.auto_relin = False
            count = -(-self.rows // self._lanes)
            self._blocks = _vectors_in(message, "blocks", self._context, count, self._lanes * self.width)

    def sums(self, link: Link, name: str, gradients: Floats, noise: Floats) -> State:
        """Of the features times `gradients`, which are at most 1, plus `noise`. The name must be used only once."""
        sums = []
        for column, (factors, added) in enumerate(zip(_in_lanes(gradients, self.width).T, noise.T, strict=True)):
            mask = _MASK * secret_normals(link, f"{name}, mask {column}", self._lanes, self.width)
            mask += added / self._lanes - mask.mean(0)
            with _distrusting():
                total = _tenseal().ckks_vector(self._context, mask.ravel().tolist(), scale=_SCALE**2)
                for block, own in zip(self._blocks, factors.T, strict=True):
                    if np.abs(own).max() > 1e-3:  # SEAL refuses a product with what it rounds to zero
                        total += block * own.repeat(self.width).tolist()
            sums.append(total.serialize())
        return State(facts={"sums": sums})


def _in_lanes(rows: Floats, features: int) -> Floats:
    """Ciphertexts by lanes by columns."""
    lanes = _SLOTS // features
    return np.pad(rows, ((0, -len(rows) % lanes), (0, 0))).reshape(-1, lanes, rows.shape[1])


def _vectors_in(message: State, name: str, context: Any, count: int, size: int) -> list[Any]:
    if len(stored := fact_in(message, name, list[bytes])) == count:
        vectors = [_tenseal().ckks_vector_from(context, data) for data in stored]
        if all([own.size() for own in vector.ciphertext()] == [2] and vector.size() == size for vector in vectors):
            return vectors
    raise MalformedError(f"its {name} have another size than is due")


@contextmanager
def _distrusting() -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, IndexError, TypeError) as error:
        raise MalformedError(f"its ciphertexts cannot be used: {error}") from error


def _new_context() -> Any:
    scheme = _tenseal().SCHEME_TYPE.CKKS
    context = _tenseal().context(scheme, _DEGREE, coeff_mod_bit_sizes=_PRIME_BITS, n_threads=1)
    context.global_scale = _SCALE
    return context


def _new_key() -> bytes:
    return _serialised(_new_context(), secret=True)


def _serialised(context: Any, *, secret: bool) -> bytes:
    return bytes(context.serialize(save_secret_key=secret, save_galois_keys=False, save_relin_keys=False))


def _parameters(context: Any) -> object:
    return context.seal_context().data.key_parms_id()


def _tenseal() -> Any:
    try:
        import tenseal
        import tenseal.sealapi  # registers the types of ciphertexts and parameters
    except ImportError as error:
        raise InputError("A split network needs TenSEAL. Run: pip install 'veilsum[vertical]'") from error
    return tenseal
