"""Oblivious transfer of keys on secp256k1, after Bellare and Micali's non-interactive scheme.

For each bit the receiver publishes a point P, which stands for the pair P and C - P. Nobody knows the logarithm of C,
so it can know that of one of the two at most. P is uniform whichever that is, so the bit is hidden perfectly, and the
same points serve any number of senders.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import count

from coincurve import PrivateKey, PublicKey

from veilsum_aggregator.model.interfaces import Entropy
from veilsum_aggregator.model.wire import MalformedError, digest

POINT_BYTES = 33
SECRET_BYTES = 32  # one in 2**128 is no valid key
_EVEN = b"\x02"


def choose(bits: Sequence[int], secrets: Sequence[bytes]) -> bytes:
    """The points that the receiver publishes."""
    known = (PrivateKey(secret).public_key for secret in secrets)
    pairs = ((point, _other(point)) for point in known)  # both, so that the time shows nothing of the bits
    return b"".join(pair[bit].format() for bit, pair in zip(bits, pairs, strict=True))


def pairs_in(points: bytes) -> list[tuple[PublicKey, PublicKey]]:
    try:
        firsts = [PublicKey(points[at : at + POINT_BYTES]) for at in range(0, len(points), POINT_BYTES)]
        return [(first, _other(first)) for first in firsts]
    except ValueError as error:
        raise MalformedError("a point is not on the curve, or has no counterpart") from error


def offer(points: bytes, context: bytes, entropy: Entropy) -> tuple[bytes, list[list[bytes]]]:
    """The sender's ephemeral public key, and both keys of each bit."""
    while (own := PrivateKey(entropy(SECRET_BYTES))).public_key.format()[:1] != _EVEN:
        pass  # so that its first coordinate says all
    keys = [
        [_key(own, point, context, place, bit) for bit, point in enumerate(pair)]
        for place, pair in enumerate(pairs_in(points))
    ]
    return own.public_key.format()[1:], keys


def receive(bits: Sequence[int], secrets: Sequence[bytes], ephemeral_key: bytes, context: bytes) -> list[bytes]:
    """The key of each bit that was chosen."""
    try:
        sender = PublicKey(_EVEN + ephemeral_key)
    except ValueError as error:
        raise MalformedError("the sender's key is not on the curve") from error
    chosen = enumerate(zip(bits, secrets, strict=True))
    return [_key(PrivateKey(secret), sender, context, place, bit) for place, (bit, secret) in chosen]


def _key(own: PrivateKey, point: PublicKey, context: bytes, place: int, bit: int) -> bytes:
    return digest("transfer", context, place, bit, own.ecdh(point.format()))


def _other(point: PublicKey) -> PublicKey:
    written = point.format()
    return PublicKey.combine_keys([_common_point(), PublicKey(bytes([written[0] ^ 1]) + written[1:])])


@cache
def _common_point() -> PublicKey:
    """C: the first of these hashes that is on the curve."""
    for attempt in count():
        with suppress(ValueError):
            return PublicKey(_EVEN + digest("transfer point", attempt))
    raise AssertionError
