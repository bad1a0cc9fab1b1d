"""One party's features times another's gradients, summed over all rows. Only the first learns it, and only the sum.

The features are encrypted once, under CKKS. A ciphertext has a *lane* for each of a few rows, which holds all of that
row's features. The other party multiplies, adds the ciphertexts up, and masks the lanes so that only their total tells
anything. The mask comes in a fresh ciphertext, which also hides how the result was made.
"""

import numpy as np

from veilsum.trainers.encrypted.ckks import Size, scheme_of
from veilsum.vertical.link import Link, fact_in, secret_normals
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError

MOST_FEATURES = 256
SIZE = Size(4096, (52, 29, 28))  # 109 bits, the most that SEAL allows at 128-bit security
_MOST_CIPHERTEXTS = 1024  # about 50 MB
_MASK = 2.0**23  # its spread. A lane's sum is at most _MOST_CIPHERTEXTS.
_LEAST = 1e-3  # of a gradient, since SEAL refuses a product with what it rounds to zero


def most_rows(features: int) -> int:
    return _MOST_CIPHERTEXTS * (SIZE.slots // features)


class Features:
    """At the party that has them. No row may be longer than 1."""

    def __init__(self, link: Link, features: Floats) -> None:
        self._features, self._width = features, features.shape[1]
        with scheme_of(SIZE) as scheme:
            self._key = link.keep("key of the features", scheme.new_key)

    def encrypted(self) -> State:
        with scheme_of(SIZE) as scheme:
            (key,) = scheme.public_keys(self._key)
            blocks = [scheme.encrypted(block.ravel()) for block in _in_lanes(self._features, self._width)]
        return State(facts={"key": key, "blocks": blocks, "features": self._width})

    def sums_in(self, message: State, count: int) -> Floats:
        """Features by that many sums."""
        with scheme_of(SIZE) as scheme:
            slots = np.array([scheme.decrypted(self._key, data) for data in _ciphertexts_in(message, "sums", count)])
        lanes = slots[:, : SIZE.slots - SIZE.slots % self._width].reshape(count, -1, self._width)
        if not np.abs(sums := lanes.sum(1).T).max() < _MASK:
            raise MalformedError("its sums are larger than any gradients could make them")
        return np.asarray(sums)


class EncryptedFeatures:
    """At the party that has the gradients. Raises MalformedError."""

    def __init__(self, message: State, rows: int) -> None:
        self.width: int = fact_in(message, "features", int)
        if not 0 < self.width <= MOST_FEATURES:
            raise MalformedError(f"it has {self.width} features, and not 1 to {MOST_FEATURES}")
        self.rows, self._lanes = min(rows, most_rows(self.width)), SIZE.slots // self.width
        self._key = fact_in(message, "key", bytes)
        with scheme_of(SIZE) as scheme:
            scheme.take_keys(iter([self._key]))
            self._blocks = list(map(scheme.fresh, _ciphertexts_in(message, "blocks", -(-self.rows // self._lanes))))

    def sums(self, link: Link, name: str, gradients: Floats, noise: Floats) -> State:
        """Of the features times `gradients`, which are at most 1, plus `noise`. The name must be used only once."""
        sums, columns = [], _in_lanes(gradients, self.width).transpose(2, 0, 1)
        columns[:, :, 0] = np.where(np.abs(columns).max(2) < _LEAST, _LEAST, columns[:, :, 0])
        with scheme_of(SIZE) as scheme:
            scheme.take_keys(iter([self._key]))
            for place, (factors, added) in enumerate(zip(columns, noise.T, strict=True)):
                masks = _MASK * secret_normals(link, f"{name}, masks {place}", 2, SIZE.slots)
                lanes = masks[0, : self._lanes * self.width].reshape(self._lanes, self.width)
                lanes += added / self._lanes - lanes.mean(0)  # imaginary parts and spare slots keep their whole masks
                total = scheme.slotwise((own.repeat(self.width) for own in factors), self._blocks)
                sums.append(scheme.with_noise(total, masks[0] + 1j * masks[1]))
        return State(facts={"sums": sums})


def _in_lanes(rows: Floats, features: int) -> Floats:
    """Ciphertexts by lanes by columns."""
    lanes = SIZE.slots // features
    return np.pad(rows, ((0, -len(rows) % lanes), (0, 0))).reshape(-1, lanes, rows.shape[1])


def _ciphertexts_in(message: State, name: str, count: int) -> list[bytes]:
    if len(stored := fact_in(message, name, list[bytes])) != count:
        raise MalformedError(f"it has {len(stored)} {name}, and {count} are due")
    return list(stored)
