"""BFGS for somebody who sees no gradient, but only the gradients' inner products.

Every point that BFGS tries is a combination of the gradients so far, so here a vector is the coefficients of one.
The loss must be convex, and its value is never known.
"""

import numpy as np

from veilsum_aggregator.encoding.wide import Floats

_OVERSHOT = 0.5  # the slope at a step's end, as a share of the descent at its start, from which it is taken back


class Descent:
    def __init__(self, most_steps: int, first_stride: float) -> None:
        self._products, self._stride = np.zeros((most_steps, most_steps)), first_stride
        self._pairs: list[tuple[Floats, Floats, float]] = []  # a step, what it did to the gradient, and their product
        self._gradients = np.eye(most_steps)
        self._slope = self._gradients[0]  # at the best point
        self.best, self.trial = np.zeros(most_steps), np.zeros(most_steps)

    @property
    def steepness(self) -> float:
        """The squared length of the gradient at the best point."""
        return self._dot(self._slope, self._slope)

    @property
    def fall(self) -> float:
        """From the start to the best point. It is exact for a quadratic loss."""
        return -self._dot(self.best, self._gradients[0] + self._slope) / 2

    def advance(self, products: Floats) -> None:
        """Given those of the gradient at `trial` with each so far, ending with itself."""
        last = len(products) - 1
        self._products[last, : last + 1] = self._products[: last + 1, last] = products
        step, slope = self.trial - self.best, self._gradients[last]
        before, after = self._dot(step, self._slope), self._dot(step, slope)
        if after > before and (square := self._dot(slope - self._slope, slope - self._slope)) > 0:
            self._pairs.append((step, slope - self._slope, after - before))
            self._stride = (after - before) / square
        if after > -_OVERSHOT * before > 0:
            self.trial = self.best + step * before / (before - after)
        else:
            self.best, self._slope = self.trial, slope
            self.trial = self.best - self._inverse_times(slope)

    def _inverse_times(self, vector: Floats) -> Floats:
        """Of the curvature, by the two-loop recursion."""
        shares = []
        for step, change, bend in reversed(self._pairs):
            shares.append(self._dot(step, vector) / bend)
            vector = vector - shares[-1] * change
        vector = self._stride * vector
        for step, change, bend in self._pairs:
            vector = vector + (shares.pop() - self._dot(change, vector) / bend) * step
        return vector

    def _dot(self, one: Floats, other: Floats) -> float:
        return float(one @ self._products @ other)
