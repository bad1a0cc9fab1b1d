"""What a seat's evidence shows of single peers' updates, and of the rows behind them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from veilsum.simulation.probes.bench import Sample, Subject, concordance
from veilsum.simulation.probes.sight import Direction, Floats, Sight

_FOLLOWED_VALUES = 4096  # of each sum. A fixed sample of them shows as much as all would.


def share_recovered(estimates: Sequence[Floats], truths: Sequence[Floats]) -> float:
    """How much of the peers' differences from their mean the estimates explain, at the best scale for each."""
    shares, our_mean, their_mean = [], np.mean(estimates, axis=0), np.mean(truths, axis=0)
    for estimate, truth in zip(estimates, truths, strict=True):
        ours, theirs = estimate - our_mean, truth - their_mean
        differs = ours @ ours > 1e-12 * (estimate @ estimate) and theirs.any()
        shares.append(float(max(ours @ theirs, 0) ** 2 / (ours @ ours) / (theirs @ theirs)) if differs else 0.0)
    return fmean(shares)


class Disaggregation:
    """Sums over changing sets of peers are equations in each peer's usual update (Lam et al. 2021)."""

    def __init__(self, victims: Sequence[str]) -> None:
        self._victims = victims
        self._means: list[Floats] = []
        self._sets: list[Sequence[str]] = []
        self._truths: defaultdict[str, list[Floats]] = defaultdict(list)

    def see(self, sight: Sight) -> None:
        def followed(vector: Floats) -> Floats:
            flat = torch.cat([change.flatten() for change in sight.direction(vector).values()]).double().numpy()
            places = np.random.default_rng(0).permutation(len(flat))[:_FOLLOWED_VALUES]
            return np.asarray(flat[places] * np.linalg.norm(vector) * sight.part.scale)

        self._means.append(followed(sight.total) / len(sight.summed))
        self._sets.append(sight.summed)
        for victim in set(self._victims) & set(sight.summed):
            self._truths[victim].append(followed(sight.update(victim)))

    def result(self) -> float:
        if len(self._truths) < 2:
            return 0.0
        peers, ages = sorted(set().union(*self._sets)), np.arange(1.0, len(self._sets) + 1)
        shares = np.array([[(peer in summed) / len(summed) for peer in peers] for summed in self._sets])
        # What all peers' updates have in common fades as the model learns.
        trend = np.stack([ages**0, ages**-0.5, ages**-1], axis=1)
        shares -= trend @ np.linalg.lstsq(trend, shares)[0]
        usual = dict(zip(peers, np.linalg.lstsq(shares.round(12), np.array(self._means), rcond=0.1)[0], strict=True))
        truths = [np.mean(updates, axis=0) for updates in self._truths.values()]
        return share_recovered([usual[victim] for victim in self._truths], truths)


class Attribution:
    """A peer's update lowers the loss of its own rows more than others' updates do (Hu et al. 2021)."""

    def __init__(self, owned: Sequence[Sample], unseen: Sample) -> None:
        self.rows = Sample.joined([*owned, unseen])
        sizes = torch.tensor([len(sample.targets) for sample in (*owned, unseen)])
        self._owners = torch.arange(len(sizes)).repeat_interleave(sizes)
        self._gains, self._contrasts = torch.zeros(2, len(owned), len(self._owners))

    def see(self, subject: Subject, losses: Tensor, directions: Mapping[int, Direction]) -> None:
        """By the victims' places."""
        gains = torch.stack([losses - subject.losses(self.rows, direction) for direction in directions.values()])
        self._gains[list(directions)] += gains.nan_to_num_()
        self._contrasts[list(directions)] += gains - gains.mean(0)

    def membership(self, *, by_contrast: bool) -> float:
        """Contrast with the other peers helps only where the updates can be told apart."""
        scores = self._contrasts if by_contrast else self._gains
        unseen, classes = self._owners == len(self._gains), self.rows.classes
        return fmean(
            concordance(gains[own], gains[unseen], classes[own][:, None] == classes[unseen][None, :])
            for gains, own in zip(scores, torch.arange(len(self._gains))[:, None] == self._owners, strict=True)
        )

    def source(self) -> float:
        """Each peer counts the same, however many rows it has."""
        named = self._contrasts.argmax(0)
        return fmean(float((named[self._owners == own] == own).float().mean()) for own in range(len(self._gains)))


def label_leakage(directions: Sequence[Direction], class_shares: Tensor) -> float | None:
    """A class's bias rises with its share of the rows (Wainakh et al. 2022). None if the model has no such bias."""
    classes = class_shares.shape[1]
    name = next((name for name, change in reversed(directions[0].items()) if change.dim() == 1), None)
    if name is None or len(directions[0][name]) not in (classes, 1):
        return None
    rises = torch.stack([direction[name] for direction in directions])
    pairs = zip(rises.T, class_shares.T[classes - rises.shape[1] :], strict=True)
    return fmean(concordance(rise, rise, shares[:, None] > shares[None, :]) for rise, shares in pairs)
