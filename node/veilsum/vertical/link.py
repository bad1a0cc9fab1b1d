"""How a party talks to the others. Its side of a protocol is a plain function that takes a `Link`.

After a crash the function runs again from its start, and is given what it received before. So it must be
deterministic, but for what it draws from `secret` or keeps with `keep`, and for what it only sends.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from veilsum.trainers.encrypted.seal import normals
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError

HOLDER = 0  # the party that has the labels
MOST_MESSAGE_BYTES = 2**28


class Link(Protocol):
    @property
    def me(self) -> int: ...

    @property
    def parties(self) -> int: ...

    def send(self, to: int, make: Callable[[], State]) -> None:
        """It does not wait. `make` is called at once, unless that message was sent before a restart."""

    def receive(self, sender: int) -> State:
        """That party's next message, which nobody vouches for."""

    def keep(self, name: str, make: Callable[[], bytes]) -> bytes:
        """Made once, and saved before it is returned. It never leaves this party."""

    def secret(self, name: str, size: int) -> bytes:
        """Random bytes that only this party knows. The same name gives the same ones, also after a restart."""


def others(link: Link) -> list[int]:
    return [party for party in range(link.parties) if party != link.me]


def secret_normals(link: Link, name: str, *shape: int) -> Floats:
    return normals(link.secret(name, 8 * math.prod(shape))).reshape(shape)


def array_in(message: State, name: str, dtype: type[np.generic], *shape: int | None) -> NDArray[Any]:
    """Raises MalformedError unless it is there, finite and of that shape, in which None stands for any size."""
    array = message.arrays.get(name)
    fits = array is not None and array.dtype == dtype and array.ndim == len(shape)
    if array is None or not fits or any(own not in (None, size) for own, size in zip(shape, array.shape, strict=True)):
        raise MalformedError(f"its {name} are missing, or have another size than is due")
    if not np.isfinite(array).all():
        raise MalformedError(f"its {name} are not finite")
    return array


def fact_in(message: State, name: str, kind: Any) -> Any:
    try:
        return msgspec.convert(message.facts.get(name), kind)
    except msgspec.ValidationError as error:
        raise MalformedError(f"its {name} is not what is due: {error}") from error
