"""The layers of a split network, in NumPy, which has no generator or thread pool that parties would share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from veilsum.charter.settings import Charter
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.model.state import Arrays

_LAYERS = ("bottom", "top", "output")
_FEWEST_STEPS = 200  # or a small table would be left half learnt
_CHECKS = 40  # of the loss on rows set aside, in one fit
_DECAY = 0.1  # of the weights, for each unit of lr


def biased(inputs: Floats) -> Floats:
    return np.column_stack([inputs, np.ones(len(inputs))])


def drawn(draws: np.random.Generator, inputs: int, outputs: int) -> Floats:
    """A layer's weights, with its biases as the last row."""
    return draws.normal(size=(inputs + 1, outputs)) / math.sqrt(inputs + 1)


@dataclass(frozen=True)
class Examples:
    own: Floats  # the label holder's terms
    embeddings: Floats  # of all other parties, side by side
    targets: Floats  # rows by a mark for each class, or by the standardised quantity
    weights: Floats

    def take(self, places: object) -> "Examples":
        return Examples(*(array[places] for array in vars(self).values()))


@dataclass(frozen=True)
class Top:
    """The label holder's bottom layer, and two layers on top of all parties' embeddings."""

    layers: dict[str, Floats]

    @classmethod
    def fresh(cls, draws: np.random.Generator, examples: Examples, width: int) -> "Top":
        own, theirs, outputs = examples.own.shape[1], examples.embeddings.shape[1], examples.targets.shape[1]
        layers = drawn(draws, own, width), drawn(draws, width + theirs, width), drawn(draws, width, outputs) / 10
        return cls(dict(zip(_LAYERS, layers, strict=True)))

    @classmethod
    def of(cls, part: Arrays) -> "Top":
        return cls({name: part[name] for name in _LAYERS})

    def forward(self, own: Floats, embeddings: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Each layer's inputs, and last the outputs."""
        first = biased(own)
        second = biased(np.hstack([(first @ self.layers["bottom"]).clip(0), embeddings]))
        third = biased((second @ self.layers["top"]).clip(0))
        return first, second, third, third @ self.layers["output"]

    def loss(self, examples: Examples) -> float:
        outputs = self.forward(examples.own, examples.embeddings)[-1]
        classes = outputs.shape[1] > 1
        losses = -examples.targets * log_softmax(outputs, axis=1) if classes else (outputs - examples.targets) ** 2
        return float(examples.weights @ losses.sum(1))

    def backward(self, examples: Examples) -> tuple[list[Floats], Floats]:
        """The gradient of each layer, and each row's by its embeddings."""
        first, second, third, outputs = self.forward(examples.own, examples.embeddings)
        expected = np.exp(log_softmax(outputs, axis=1)) if outputs.shape[1] > 1 else outputs
        at_output = (expected - examples.targets) * examples.weights[:, None]
        at_top = at_output @ self.layers["output"][:-1].T * (third[:, :-1] > 0)
        at_bottom, at_embeddings = np.hsplit(at_top @ self.layers["top"][:-1].T, [at_top.shape[1]])
        at_bottom = at_bottom * (second[:, : at_top.shape[1]] > 0)
        return [first.T @ at_bottom, second.T @ at_top, third.T @ at_output], at_embeddings

    def fitted(self, draws: np.random.Generator, examples: Examples, charter: Charter) -> "Top":
        """As it was when it did best on a seventh of the rows, which it does not learn from."""
        aside = np.arange(len(examples.own)) % 7 == 0
        checked = examples.take(aside)
        return min(self._descent(draws, examples.take(~aside), charter), key=lambda top: top.loss(checked))

    def _descent(self, draws: np.random.Generator, examples: Examples, charter: Charter) -> Iterator["Top"]:
        """AdamW, with a rate that falls to nothing."""
        rows, top = len(examples.own), self
        batch = min(charter.batch_size, rows)
        steps = max(charter.epochs * rows // batch, _FEWEST_STEPS)
        moments = {name: np.zeros((2, *layer.shape)) for name, layer in self.layers.items()}
        for step in range(steps):
            if step % (steps // _CHECKS) == 0:
                yield top
            slopes, layers = top.backward(examples.take(draws.integers(rows, size=batch)))[0], {}
            for (name, (mean, square)), slope in zip(moments.items(), slopes, strict=True):
                mean += (slope - mean) / 10
                square += (slope**2 - square) / 100
                change = mean / (1 - 0.9 ** (step + 1)) / (np.sqrt(square / (1 - 0.99 ** (step + 1))) + 1e-8)
                layers[name] = top.layers[name] - charter.lr * (1 - step / steps) * (change + _DECAY * top.layers[name])
            top = Top(layers)
        yield top
