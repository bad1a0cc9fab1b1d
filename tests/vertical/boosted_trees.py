"""Boosting trees on parties' columns, and attacking that from each party's seat."""

from dataclasses import dataclass
from functools import cached_property, partial
from unittest import mock

import msgspec
import numpy as np
import xgboost
from scipy.stats import rankdata
from sklearn.metrics import r2_score, roc_auc_score

from veilsum.charter.settings import Charter
from veilsum.tables.trees import Trees
from veilsum.vertical import padded_sums, questions, trees
from vertical.parties import replayed, side_of, together

CHARTER = Charter(job="boosting", trees=50, depth=4, bins=32, lr=0.3, ridge=1.0)


def run(frame, parties=2, seed=0, secrets="", **keys):
    """The label holder has `y` and every third column. `secrets` makes the parties' draws the same each time."""
    names = [name for name in frame if name != "y"]
    rest = [name for name in names if name not in names[::3]]
    sides = [side_of(frame[[*names[::3], "y"]], "y")]
    sides += [side_of(frame[rest[party :: parties - 1]]) for party in range(parties - 1)]
    held_out, kept = np.split(np.random.default_rng(seed).permutation(len(frame)), [len(frame) // 5])
    charter = msgspec.structs.replace(CHARTER, **keys)

    def program(side, link):
        if secrets:
            link.keep("seed", f"{secrets} {link.me}".encode)
        return trees.train(link, charter, side.take(kept), side.take([]))

    programs = [partial(program, side) for side in sides]
    return Run(frame, charter, sides, kept, held_out, programs, *together(programs))


def main_direction(values):
    return np.linalg.svd(values - values.mean(0), full_matrices=False)[0][:, 0]


@dataclass
class Run:
    frame: object
    charter: Charter
    sides: list
    kept: np.ndarray
    held_out: np.ndarray
    programs: list
    parts: list
    links: list

    def shares(self, rows):
        others = zip(self.parts[1:], self.sides[1:], strict=True)
        return [trees.share(part, side.cells.take(rows)) for part, side in others]

    def outputs(self):
        return trees.outputs(self.parts[0], self.sides[0].cells.take(self.held_out), self.shares(self.held_out))

    def score(self, outputs=None):
        """AUC, R² or accuracy."""
        targets, outputs = self.sides[0].targets[self.held_out], self.outputs() if outputs is None else outputs
        if outputs.shape[1] > 2:
            return (outputs.argmax(1) == targets).mean()
        return (roc_auc_score if outputs.shape[1] == 2 else r2_score)(targets, outputs[:, -1])

    def pooled(self, *, alone=False, bins=32):
        """XGBoost's score on the joined table, or on the label holder's columns."""
        inputs, targets = self.frame.drop(columns="y").iloc[:, :: 3 if alone else 1], self.sides[0].targets
        inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category"))
        classes = len(self.sides[0].schema.classes)
        keys = {"n_estimators": self.charter.trees, "max_depth": self.charter.depth, "max_bin": bins, "n_jobs": 1}
        keys |= {"min_child_weight": 5 if classes > 2 else 2.5 if classes else 10, "enable_categorical": True}
        model = (xgboost.XGBClassifier if classes else xgboost.XGBRegressor)(**keys)
        model.fit(inputs.iloc[self.kept], targets[self.kept])
        found = (model.predict_proba if classes else model.predict)(inputs.iloc[self.held_out])
        return self.score(found.reshape(len(found), -1))

    def received(self, party, name):
        """From the label holder, or by it from party 1."""
        messages = (own.arrays for sender, own in self.links[party].received if sender == (party == 0))
        return [arrays[name] for arrays in messages if name in arrays]

    @cached_property
    def surveys(self):
        """Rows by vectors and bins by vectors: all that the holder can work out from what it has received and kept."""
        found, totals = [], padded_sums.Asker.totals

        def recorded(asker, values):
            found.append((values, (own := totals(asker, values))[1]))
            return own

        with mock.patch.object(padded_sums.Asker, "totals", recorded):
            replayed(self.programs[0], self.links[0])
        return tuple(map(np.hstack, zip(*found, strict=True)))

    @cached_property
    def shown_bins(self):
        """The truth, for marking attacks: party 1's bins as the holder numbers them."""
        with mock.patch.object(questions, "Adder", wraps=padded_sums.Adder) as adder:
            replayed(self.programs[1], self.links[1])
        return adder.call_args.args[1]

    def answers(self):
        """Rows by questions, as the holder received them."""
        counts = [len(own) for own in self.received(1, "questions") if len(own)]
        words = zip(self.received(0, "answers"), counts, strict=True)
        return np.hstack([own[:, None] >> np.arange(count) & 1 for own, count in words])

    def chances(self):
        """For each of party 1's columns its bins, and rows by the chance of each, given the answers."""
        widths, counts, answers = self.received(0, "widths")[0], self.received(0, "counts")[0], self.answers()
        asked = np.vstack(self.received(1, "questions"))
        for column, bins in enumerate(np.split(np.arange(len(counts)), widths.cumsum()[:-1])):
            about = asked[:, 0] == column
            fitting = (answers[:, about, None] == asked[about, 1 : 1 + len(bins)]).all(1) * counts[bins]
            yield bins, fitting / fitting.sum(1, keepdims=True)

    def bins_found(self):
        """The share of cells whose bin the holder guesses: from answers, and with the best linear use of surveys."""
        (values, totals), found = self.surveys, []
        values, totals = values[:, values.any(0)], totals[:, values.any(0)]
        noise = np.eye(values.shape[1]) * (questions.noise_for(len(self.received(0, "totals"))) ** 2 + 0.01)
        for (bins, before), truth in zip(self.chances(), self.shown_bins.T, strict=True):
            after = before.copy()
            for chance, total in zip(after.T, totals[bins], strict=True):
                weighted = values * (chance * (1 - chance))[:, None]
                possible = chance > 0
                covariance = weighted[possible].T @ values[possible] + noise
                chance += weighted @ np.linalg.solve(covariance, total - chance @ values)
            found.append([(bins[own.argmax(1)] == truth).mean() for own in (before, after)])
        return np.mean(found, axis=0)

    def orders_found(self):
        """For each column, the rank correlation of its bins with the holder's guess from answers, up to its sign."""
        for (bins, chances), truth in zip(self.chances(), self.shown_bins.T, strict=True):
            guess = (chances @ bins).round(6)
            yield abs(np.corrcoef(rankdata(guess), rankdata(truth))[0, 1]) if np.ptp(guess) else 0.0

    def labels_found(self, scores):
        """The AUC of those scores for the trained rows, in the better direction."""
        found = roc_auc_score(self.sides[0].targets[self.kept], scores)
        return max(found, 1 - found)

    def padded(self):
        """Rows by vectors, as party 1 received them, read as signed numbers."""
        words = np.hstack([own.view("<u4") for own in self.received(1, "slopes")]).astype(np.int64)
        return (words + 2**23) % 2**24 - 2**23

    def guess_from_questions(self):
        """Party 1's scores for the labels: the main direction of its answers to the first survey that asked any."""
        first = next(len(own) for own in self.received(1, "questions") if len(own))
        return main_direction(self.shares(self.kept)[0][:, :first])

    def own_bins(self):
        return Trees(self.parts[1]).binned(self.sides[1].cells.take(self.kept))
