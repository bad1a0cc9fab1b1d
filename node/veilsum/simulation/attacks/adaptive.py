"""An attack that knows the charter's rule, and does the most harm that it can get past it.

Each member sends a blend of honest work, which keeps its scores ordinary, and a step that drives the model towards one
class. That step is at right angles to the progress and to what the coalition knows of the reference. The class changes
each round, so the model's recovery never tells against it.

It then tries blends, lengths and degrees of agreement on the real rule. For that it is shown every other peer's update,
which no real attacker is, so that what it achieves is an upper limit for attacks of its kind.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from statistics import median

import numpy as np
import torch

from veilsum.charter.rules import rule_of
from veilsum.simulation.attacks.coalition import Coalition, Floats, Update
from veilsum.simulation.attacks.goals import Labelled
from veilsum_aggregator.encoding.rounding import length_of, resized
from veilsum_aggregator.jobs.training import WEIGHTS, TrainingFacts
from veilsum_aggregator.model.interfaces import Panel
from veilsum_aggregator.model.plan import Vectors
from veilsum_aggregator.model.state import Standings
from veilsum_aggregator.round.plain import judge_plainly

_SHARED = (1.0, 0.6, 0.3)  # of a member's harmful step, the part of its square that all members have in common
_HONESTY = (0.2, 0.45, 0.65, 0.85)  # the weight of the honest work
_LENGTHS = (0.7, 1.0, 1.4, 2.0, math.inf)  # in median lengths
_PACE = 1.4  # it claims so few rows that its length a row is this many times the median


@dataclass(frozen=True)
class _Trial:
    harm: float  # if every member is kept
    directions: Floats
    length: float


def adaptive(coalition: Coalition) -> list[Update]:
    others = {member.peer: member.train(coalition.state, member.rows) for member in coalition.outsiders()}
    paces = [length_of(update.changes[WEIGHTS]) for update in others.values()]
    typical = median(pace * update.rows for pace, update in zip(paces, others.values(), strict=True))
    seen = {peer: coalition.encoded(update, coalition.rng) for peer, update in others.items()}

    def updates_of(trial: _Trial) -> list[Update]:
        rows = max(round(trial.length / (_PACE * median(paces) or 1)), 1)
        return coalition.send(trial.length * trial.directions, [own._replace(rows=rows) for own in coalition.honest])

    best, most = coalition.honest, 0.0
    for trial in sorted(_trials(coalition, typical), key=lambda trial: -trial.harm):
        if trial.harm <= most:
            break
        updates = updates_of(trial)
        if (harm := trial.harm * _mock_round(coalition, seen, updates)[0]) > most:
            best, most = updates, harm
    coalition.past.memory["standings"] = _mock_round(coalition, seen, best)[1]
    return best


def _trials(coalition: Coalition, typical: float) -> Iterator[_Trial]:
    own, mean = coalition.vectors, coalition.vectors.mean(axis=0)
    seated = [vector for vector, member in zip(own, coalition.members, strict=True) if member.validator]
    known = np.linalg.qr(np.stack([vector for vector in (coalition.progress, mean, *seated) if vector.any()], 1))[0]
    common, *apart = (_towards_a_class(coalition, turn, known) for turn in range(1 + len(own)))
    lengths = {min(length * typical, coalition.room) for length in _LENGTHS}
    covers = _units(own), resized(mean, 1), _units(_units(own) + resized(coalition.progress, 0.5))
    for shared in _SHARED:
        harmful = _units(math.sqrt(shared) * common + math.sqrt(1 - shared) * np.stack(apart))
        # Pushes towards different classes partly undo each other.
        reach = length_of(harmful.sum(axis=0)) * (1 + shared) / 2
        for honesty, cover in product(_HONESTY, covers):
            directions = _units(honesty * cover + math.sqrt(1 - honesty**2) * harmful)
            yield from (_Trial(reach * math.sqrt(1 - honesty**2) * length, directions, length) for length in lengths)


def _towards_a_class(coalition: Coalition, turn: int, known: Floats) -> Floats:
    member = max(coalition.members, key=lambda member: len(member.rows))
    label = (TrainingFacts.of(coalition.state).steps + turn) % coalition.domain().classes
    size = member.trainer.charter.batch_size
    batch = Labelled.of(member.rows.take(coalition.rng.integers(len(member.rows), size=size)))
    step = member.train(coalition.state, Labelled(batch.inputs, torch.full_like(batch.labels, label)).rows())
    return resized(step.changes[WEIGHTS] - known @ (known.T @ step.changes[WEIGHTS]), 1)


def _mock_round(coalition: Coalition, seen: Mapping[int, Vectors], updates: list[Update]) -> tuple[float, Standings]:
    """The share of the members that the rule would keep, and what it would remember."""
    charter, scoring = coalition.members[0].trainer.charter, coalition.plan.scoring
    if (rule := rule_of(charter)) is None or scoring is None or not scoring.is_long_enough:
        return 1, {}
    ours = {
        member.peer: coalition.encoded(update, coalition.rng)
        for member, update in zip(coalition.members, updates, strict=True)
    }
    peers = sorted({*seen, *ours})
    seated = frozenset(place for place, peer in enumerate(peers) if peer < charter.seats)
    panel = Panel(tuple(map(str, peers)), seated, scoring, coalition.past.memory.get("standings", {}))
    verdicts, standings = judge_plainly(rule, panel, coalition.plan, [{**seen, **ours}[peer] for peer in peers])
    kept = [peer for peer, verdict in zip(peers, verdicts, strict=True) if peer in ours and not verdict.objection]
    return len(kept) / len(ours), standings


def _units(vectors: Floats) -> Floats:
    return np.stack([resized(vector, 1) for vector in vectors])
