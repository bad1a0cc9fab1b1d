"""Training a split network, and attacking it from each party's seat."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import cross_val_predict

from veilsum.charter.settings import Charter
from veilsum.vertical import network
from veilsum.vertical.blind_sums import Features
from veilsum.vertical.layers import Examples, Top
from veilsum.vertical.side import design_of
from vertical.parties import replayed, side_of, together

CHARTER = Charter(model="mlp:32", epochs=10, batch_size=256, lr=0.01)


@dataclass
class Run:
    sides: list
    held_out: list
    programs: list
    parts: list
    links: list

    def score(self):
        shares = [network.share(part, side.cells) for part, side in zip(self.parts[1:], self.held_out[1:], strict=True)]
        return score_of(self.held_out[0], network.outputs(self.parts[0], self.held_out[0].cells, shares))

    def embeddings(self):
        """All that the label holder got from party 1."""
        received = [message.arrays for sender, message in self.links[0].received if sender == 1]
        return [arrays["embeddings"].astype(float) for arrays in received if arrays]

    def plain_gradients(self):
        """What party 1 would be sent by a split network with no protection."""
        examples = examples_of(self.parts[0], self.sides[0], self.embeddings()[-1])
        return [Top.of(self.parts[0]).backward(examples)[1]]

    def estimated_gradients(self, monkeypatch):
        """Party 1's least-squares estimate of each row's gradient at each step, from all that it can decrypt."""
        estimates, sums_in = [], Features.sums_in

        def watched(self, message, count):
            estimates.append(np.linalg.pinv(self._features.T) @ (sums := sums_in(self, message, count)))
            return sums

        with monkeypatch.context() as patch:
            patch.setattr(Features, "sums_in", watched)
            replayed(self.programs[1], self.links[1])
        return estimates


def score_of(side, outputs):
    """AUC, accuracy or R squared."""
    if len(side.schema.classes) == 2:
        return roc_auc_score(side.targets, outputs[:, 1] - outputs[:, 0])
    return np.mean(outputs.argmax(1) == side.targets) if side.schema.classes else r2_score(side.targets, outputs[:, 0])


def examples_of(described, side, embeddings):
    classes, targets = len(side.schema.classes), side.targets
    targets = np.eye(classes)[targets.astype(int)] if classes else (targets[:, None] - targets.mean()) / targets.std()
    return Examples(design_of(described, side.cells).clip(-5, 5), embeddings, targets, np.ones(len(side)))


def held_out_and_rest(frame, columns, seed):
    order = np.random.default_rng(seed).permutation(len(frame))
    whole = [side_of(frame[[*columns[0], "y"]], "y"), *(side_of(frame[list(own)]) for own in columns[1:])]
    return ([side.take(rows) for side in whole] for rows in np.split(order, [len(frame) // 5]))


def alone(frame, columns, seed=0):
    """The score of the same network at one party, which has those columns and the labels."""
    ((held_out,), (side,)), draws = held_out_and_rest(frame, [columns], seed), np.random.default_rng(seed)
    seen, unseen = (examples_of(side.described(), own, np.empty((len(own), 0))) for own in (side, held_out))
    found = Top.fresh(draws, seen, 32).fitted(draws, seen, CHARTER).forward(unseen.own, unseen.embeddings)[-1]
    return score_of(held_out, found if side.schema.classes else found * side.targets.std() + side.targets.mean())


def run(frame, columns, charter=CHARTER, seed=0):
    """The target is `y`, and `columns` has each party's. The seed fixes the parties' secrets too."""
    held_out, sides = held_out_and_rest(frame, columns, seed)

    def program(side, link):
        link.keep("seed", lambda: bytes([seed, link.me]))
        return network.train(link, charter, side, side.take(slice(0)))

    programs = [partial(program, side) for side in sides]
    return Run(sides, held_out, programs, *together(programs))


def made_up(rows, columns, target):
    draws = np.random.default_rng(1)
    values = draws.normal(size=(rows, columns))
    return pd.DataFrame(values).add_prefix("x").assign(y=target(values, draws))


def label_attacks(gradients, labels):
    """The AUC of each attack, at its best step or over all of them. It is told which sign means what."""

    def auc(scores):
        return max(found := roc_auc_score(labels, scores), 1 - found)

    def along(rows):
        directions = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)
        return directions @ (directions[labels == 1].mean(0) - directions[labels == 0].mean(0))

    norms, directions = [np.linalg.norm(own, axis=1) for own in gradients], list(map(along, gradients))
    return {
        "norm": max(map(auc, norms)),
        "direction": max(map(auc, directions)),
        "mean norm": auc(np.mean(norms, axis=0)),
        "mean direction": max(auc(np.mean(directions, axis=0)), auc(along(np.hstack(gradients)))),
    }


def rebuilt(views, side, learner=RidgeCV):
    """The share of each column's variance that the label holder finds, if it knows the columns of half the rows."""
    columns = side.cells.numbers
    return r2_score(columns, cross_val_predict(learner(), np.hstack(views), columns, cv=2), multioutput="raw_values")
