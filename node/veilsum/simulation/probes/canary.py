"""An audit of epsilon in one run.

One more peer holds a single row, drawn in secret from many decoys. Had it held none, no output could depend on which,
and its rank among the decoys would be uniform. So with (epsilon, delta)-privacy, the chance that it ranks in the top
share s is at most exp(epsilon) * s + delta. A high rank is therefore a lower bound on epsilon.
"""

import math
from dataclasses import replace

import msgspec
import torch

from veilsum.charter.settings import Charter
from veilsum.simulation.decoys import BATCH, Decoys
from veilsum.simulation.probes.bench import Sample, Subject
from veilsum.simulation.probes.catalogue import CanaryAudit
from veilsum.simulation.probes.sight import Direction, Sight, unit
from veilsum.simulation.workloads import LearningWorkload
from veilsum_aggregator.jobs.training import WEIGHTS, TrainingFacts
from veilsum_aggregator.model.state import State

_DOUBT = 0.01
_MOST_DECOYS = 2**17


def decoys_for(charter: Charter) -> int:
    """Enough to show one more than the stated epsilon, if that takes no more than a minute or so."""
    wanted = math.exp(min((charter.dp_epsilon or 0) + 1, 50)) / _DOUBT
    return min(math.ceil(wanted / BATCH) * BATCH, _MOST_DECOYS)


class Canary:
    """The attacker is the strongest that the level allows for. It knows all the other peers' updates."""

    def __init__(self, workload: LearningWorkload, origin: State) -> None:
        self._workload, self._charter = workload, workload.recipe.charter
        self._decoys = Decoys.like(workload.test_rows(origin))
        self._gains = torch.zeros(2, decoys_for(self._charter))  # with the noise, and without

    def see(self, sight: Sight, subject: Subject, address: str) -> None:
        if address not in (sight.summed if self._charter.noises_sum else sight.transcript.passed):
            return
        seen = sight.update(address)
        if self._charter.noises_sum:
            seen = sight.total - sum(sight.read(other) for other in sight.summed if other != address)
        directions = sight.direction(seen), self._noiseless(sight.before)
        for number, batch in enumerate(self._decoys.batches(self._gains.shape[1])):
            losses = subject.losses(decoys := Sample(batch[0].float(), batch[1]))
            gains = torch.stack([losses - subject.losses(decoys, direction) for direction in directions])
            self._gains[:, number * BATCH : (number + 1) * BATCH] += gains.nan_to_num()

    def result(self) -> CanaryAudit:
        ranks = (self._gains >= self._gains[:, self._workload.recipe.canary, None]).sum(1).tolist()
        return CanaryAudit(self._charter.dp_epsilon or 0, *map(self._bound, [*ranks, 1]))

    def _bound(self, rank: int) -> float:
        chance = _DOUBT - self._charter.dp_delta
        return math.log(max(chance * self._gains.shape[1] / rank, 1))

    def _noiseless(self, state: State) -> Direction:
        trainer = self._workload.model_trainer(self._workload.recipe.peers, state)
        plain = replace(trainer, charter=msgspec.structs.replace(self._charter, dp_epsilon=None))
        arrays = {t.name: state.arrays[t.name] for t in TrainingFacts.of(state).groups(state.arrays)[WEIGHTS]}
        changes = torch.split(torch.as_tensor(plain.changes(state)[WEIGHTS]), [own.size for own in arrays.values()])
        return unit({name: flat.reshape(arrays[name].shape) for name, flat in zip(arrays, changes, strict=True)})
