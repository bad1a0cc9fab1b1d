"""A model as sums and products, which is all that can be done under encryption.

A polynomial follows ReLU only within a range, and explodes outside it. But scaling a row, together with the 1 that
the biases multiply, scales every value in the network alike. So the client sends rows of length 1, and scales the
answer back. Each neuron is divided by the most that any such row can give it, and so no row can leave the range.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Chebyshev

from veilsum.trainers.encrypted.ckks import DEEP, SHALLOW, Ciphertext, Scheme, Size
from veilsum_aggregator.encoding.wide import Floats

_FACTORS = 8  # each is of degree 4, and the whole takes 5 multiplications in turn
_REACH = 2 / 1.001  # of a neuron. Within 2 the factors stay near 1, and the rest is room for the scheme's error.


def _half_absolute() -> Chebyshev:
    """|z| / 2 from -2 to 2, in z squared less 2. It is closest near zero, where most values are."""
    z = 2 * np.cos(np.linspace(0, np.pi / 2, 2000))
    return Chebyshev.fit(z**2 - 2, z / 2, 2 * _FACTORS, domain=[-2, 2], w=0.1 + np.exp(-3 * z**2))


_CURVE = _half_absolute()
_PAIRS = np.reshape(sorted(_CURVE.roots(), key=lambda root: (root.imag != 0, root.real)), (_FACTORS, 2))
_QUADRATICS = np.column_stack([-_PAIRS.sum(1), _PAIRS.prod(1)]).real  # the curve's factors, after their y squared
_LEADING = float(_CURVE(0.0) / _QUADRATICS[:, 1].prod())


def relu(z: Floats) -> Floats:
    return np.asarray(z / 2 + _CURVE(z**2 - 2))


_MISS = float(np.abs(relu(_grid := np.linspace(-2, 2, 4001)) - _grid.clip(0)).max())


@dataclass(frozen=True)
class Circuit:
    layers: tuple[Floats, ...]  # one or three, each with its biases as the last column
    unit: float  # of the outputs, none of which is then above 1

    @classmethod
    def of(cls, layers: Sequence[Floats]) -> "Circuit":
        *hidden, last = layers
        reaches = np.linalg.norm(last, axis=1)
        if hidden:
            first, second = _within(hidden[0], hidden[1], np.linalg.norm(hidden[0], axis=1))
            second, last = _within(second, last, _reaches(second, first))
            hidden, reaches = [first, second], 2 * np.abs(last[:, :-1]).sum(1) + np.abs(last[:, -1])
        unit = 2.0 ** math.ceil(math.log2(max(reaches.max(), 1e-9)))  # rounded, as the client is told it
        return cls((*hidden, last / unit), unit)

    @property
    def size(self) -> Size:
        return DEEP if len(self.layers) > 1 else SHALLOW

    def in_the_clear(self, rows: Floats) -> Floats:
        values = rows
        for layer in self.layers[:-1]:
            values = np.column_stack([relu(values @ layer.T), rows[:, -1]])
        return values @ self.layers[-1].T

    def encrypted(self, scheme: Scheme, columns: Iterable[Ciphertext]) -> list[Ciphertext]:
        """It holds one column at a time. The last of them is kept, for the biases."""
        last: list[Ciphertext] = []

        def noted(column: Ciphertext) -> Ciphertext:
            last[:] = [column]
            return column

        values = scheme.weighted(self.layers[0], map(noted, columns))
        for layer in self.layers[1:]:
            weights = np.column_stack([layer[:, :-1] * _LEADING, layer[:, -1]])
            values = scheme.weighted(weights, [*(_encrypted_relu(scheme, z) for z in values), *last])
        return values


def _encrypted_relu(scheme: Scheme, z: Ciphertext) -> Ciphertext:
    """Divided by _LEADING, which the next layer makes up for."""
    y = scheme.finished(scheme.product(z, z), -2)
    square = scheme.product(y, y)
    factors = [scheme.finished(square, constant, (slope, y)) for slope, constant in _QUADRATICS]
    while half := len(factors) // 2:  # roots far apart go together, so that no product is very small
        plus = (0.5 / _LEADING, z) if half == 1 else None
        factors = [scheme.finished(scheme.product(*factors[at::half]), plus=plus) for at in range(half)]
    return factors[0]


def _within(layer: Floats, following: Floats, reaches: Floats) -> tuple[Floats, Floats]:
    """The same function, with each neuron of that layer brought within _REACH."""
    sizes = reaches.clip(1e-12) / _REACH
    return layer / sizes[:, None], following * np.append(sizes, 1)


def _reaches(second: Floats, first: Floats) -> Floats:
    """No row of length 1 gives a neuron of the second layer more. ReLU is half a value and half its size."""
    weights, linear = second[:, :-1], second[:, :-1] @ first / 2
    linear[:, -1] += second[:, -1]
    products = first @ first.T

    def sizes(own: Floats) -> float:
        """A bound on the sum of `own` times the first layer's sizes, by the Cauchy-Schwarz inequality."""
        roots = np.sqrt(own.clip(0))
        return math.sqrt(max((roots**2).sum() * np.linalg.eigvalsh(products * np.outer(roots, roots))[-1], 0))

    bent = np.array([max(sizes(own), sizes(-own)) for own in weights]) / 2
    return np.asarray(np.linalg.norm(linear, axis=1) + bent + _MISS * np.abs(weights).sum(1))
