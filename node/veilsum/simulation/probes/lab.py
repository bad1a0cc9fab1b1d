"""Watching a simulation from the chosen seats, and running the probes on what they saw."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from veilsum.charter.jobs import plain_job_of
from veilsum.charter.task_file import blaming_task
from veilsum.simulation.attacks import HONEST
from veilsum.simulation.probes import on_model
from veilsum.simulation.probes.bench import Sample, Subject, likeness
from veilsum.simulation.probes.canary import Canary
from veilsum.simulation.probes.catalogue import PROBES, SEATS, Evidence, Leak
from veilsum.simulation.probes.inversion import Recovery, invert
from veilsum.simulation.probes.on_updates import Attribution, Disaggregation, label_leakage, share_recovered
from veilsum.simulation.probes.pictures import draw
from veilsum.simulation.probes.sight import Direction, Sight
from veilsum.simulation.rehearsal import Rehearsal
from veilsum.simulation.workloads import LearningWorkload
from veilsum_aggregator.jobs.training import WEIGHTS
from veilsum_aggregator.model.state import State
from veilsum_aggregator.round.transcript import Transcript

_MOST_VICTIMS, _MOST_ROUNDS = 8, 10
_ROWS_EACH, _MOST_ROWS = 64, 2000


def victims_among(workload: LearningWorkload, roles: Sequence[str], origin: State) -> list[int]:
    """Honest peers with rows, from the last. The first peer is the attacker."""
    peers = [peer for peer in range(workload.recipe.peers - 1, 0, -1) if roles[peer] == HONEST]
    return [peer for peer in peers if len(workload.model_trainer(peer, origin).rows)][:_MOST_VICTIMS]


class Lab:
    def __init__(
        self,
        workload: LearningWorkload,
        origin: State,
        victims: Sequence[int],
        probes: Sequence[str],
        seats: Sequence[str],
        attribute: int | None,
    ) -> None:
        self._workload, self._origin, self._victims, self._last = workload, origin, victims, origin
        self._probes, self._seats, self._attribute = probes, seats, attribute
        self._evidence = [kind for kind in Evidence if any(kind in SEATS[seat] for seat in seats)]
        self._job, self._rng = (
            plain_job_of(workload.recipe.charter, origin),
            np.random.default_rng(workload.recipe.seed),
        )
        rounds = workload.recipe.charter.rounds
        self._watched, self._rounds = set(np.linspace(0, rounds - 1, _MOST_ROUNDS).round().tolist()), 0
        self._found: defaultdict[tuple[str, Evidence], list[float]] = defaultdict(list)
        self._attributions: dict[Evidence, Attribution] = {}
        self._sums: Disaggregation | None = None
        self._first_round: tuple[Subject, int, dict[Evidence, Direction]] | None = None  # and a victim's place
        self.canary = Canary(workload, origin) if "canary" in probes else None
        self.pictures: list[Path] = []

    def see(self, rehearsal: Rehearsal, transcript: Transcript, after: State) -> None:
        self._last, seats = after, rehearsal.seats_in(transcript)
        if transcript.plan.preparatory:
            return
        is_watched, self._rounds = self._rounds in self._watched, self._rounds + 1
        if transcript.plan.parts[0].name != WEIGHTS or len(seats) < 2:
            return
        sight = Sight(transcript, rehearsal.blobs, seats, self._job)
        addresses = [rehearsal.addresses[victim] for victim in self._victims]
        if "sums" in self._probes and Evidence.SUM in self._evidence:
            self._sums = self._sums or Disaggregation(addresses)
            self._sums.see(sight)
        if is_watched:
            with blaming_task("Probing the model"):
                subject = Subject(self._workload.task, sight.before)
                self._watch(sight, subject, addresses)
                if self.canary:
                    self.canary.see(sight, subject, rehearsal.addresses[-1])

    def leaks(self, folder: Path) -> list[Leak]:
        """Also draws the pictures."""
        with blaming_task("Probing the model"):
            results = {
                (probe, evidence): (value, baseline)
                for probe, evidence, value, baseline in (*self._on_updates(folder), *self._on_model(folder))
            }
        return [
            Leak(probe, evidence.value, seats, PROBES[probe].measure, *results[probe, evidence])
            for probe in self._probes
            for evidence in self._evidence
            if (probe, evidence) in results and (seats := [seat for seat in self._seats if evidence in SEATS[seat]])
        ]

    def _watch(self, sight: Sight, subject: Subject, addresses: Sequence[str]) -> None:
        wanted = {probe for probe in self._probes if PROBES[probe].on_updates}
        places = [place for place, address in enumerate(addresses) if address != sight.attacker]
        inverted: dict[Evidence, Direction] = {}
        victim = next((place for place in places if addresses[place] in sight.summed), None)
        for evidence in self._evidence if wanted else ():
            guesses = {} if evidence == Evidence.MODEL else {p: sight.estimate(evidence, addresses[p]) for p in places}
            if not (estimates := {place: guess for place, guess in guesses.items() if guess is not None}):
                continue
            if "update" in wanted and len(estimates) > 1:
                truths = [sight.update(addresses[place]) for place in estimates]
                self._found["update", evidence].append(share_recovered(list(estimates.values()), truths))
            if wanted == {"update"}:
                continue
            directions = {place: sight.direction(estimate) for place, estimate in estimates.items()}
            self._on_rows(subject, evidence, directions, wanted)
            if victim in directions:
                inverted[evidence] = directions[victim]
        if self._first_round is None and victim is not None:
            self._first_round = subject, victim, inverted

    def _on_rows(
        self, subject: Subject, evidence: Evidence, directions: Mapping[int, Direction], wanted: set[str]
    ) -> None:
        if wanted & {"membership", "source"}:
            if evidence not in self._attributions:
                owned = [Sample(own.inputs[:_ROWS_EACH], own.targets[:_ROWS_EACH]) for own in self._owned]
                unseen = Sample(*(part[: _MOST_VICTIMS * _ROWS_EACH] for part in self._unseen))
                self._attributions[evidence] = Attribution(owned, unseen)
            attribution = self._attributions[evidence]
            attribution.see(subject, subject.losses(attribution.rows), directions)
        if "labels" in wanted and len(directions) > 1:
            found = label_leakage(list(directions.values()), self._class_shares[list(directions)])
            self._found["labels", evidence] += [] if found is None else [found]

    def _on_updates(self, folder: Path) -> Iterator[tuple[str, Evidence, float, float]]:
        for (probe, evidence), values in self._found.items():
            if values:
                yield probe, evidence, fmean(values), 0.5 if probe == "labels" else 0.0
        if self._sums:
            yield "sums", Evidence.SUM, self._sums.result(), 0.0
        for evidence, attribution in self._attributions.items():
            yield "membership", evidence, attribution.membership(by_contrast=evidence == Evidence.UPDATE), 0.5
            yield "source", evidence, attribution.source(), 1 / len(self._victims)
        if "gradient-inversion" in self._probes and self._first_round:
            subject, victim, directions = self._first_round
            truths, unseen = self._owned[victim].inputs, self._unseen.inputs
            found = {kind: invert(subject, direction, truths, unseen) for kind, direction in directions.items()}
            yield from (("gradient-inversion", kind, own.found, own.baseline) for kind, own in found.items())
            self._draw_recoveries(found, truths, folder)

    def _on_model(self, folder: Path) -> Iterator[tuple[str, Evidence, float, float]]:
        if Evidence.MODEL not in self._evidence or not any(PROBES[probe].on_model for probe in self._probes):
            return
        task, trained, unseen = self._workload.task, Sample.joined(self._owned), self._unseen
        subject = Subject(task, self._last)
        if "membership" in self._probes:
            yield "membership", Evidence.MODEL, *on_model.membership(subject, trained, unseen)
        if "attribute" in self._probes:
            yield "attribute", Evidence.MODEL, *on_model.attribute(subject, trained, unseen, self._attribute)
        if "model-inversion" in self._probes:
            found, guesses = on_model.model_inversion(subject, trained, unseen)
            baseline, _ = on_model.model_inversion(Subject(task, self._origin), trained, unseen)
            yield "model-inversion", Evidence.MODEL, found, baseline
            lines = {"each class's mean": on_model.class_means(trained)[1], Evidence.MODEL.value: guesses}
            self._draw(lines, folder / "model-inversion.png")
        if "extraction" in self._probes:
            yield "extraction", Evidence.MODEL, *on_model.extraction(subject, Subject(task, self._origin), unseen)

    def _draw_recoveries(self, found: Mapping[Evidence, Recovery], truths: torch.Tensor, folder: Path) -> None:
        """The rows that came out best, each above the guess that is most like it."""
        if found:
            usual, best = self._unseen.inputs.mean(0), max(found.values(), key=lambda own: own.found)
            shown = truths[likeness(best.guesses, truths, usual).amax(0).argsort(descending=True)]
            nearest = {k.value: own.guesses[likeness(own.guesses, shown, usual).argmax(0)] for k, own in found.items()}
            self._draw({"the peer's rows": shown, **dict(reversed(nearest.items()))}, folder / "gradient-inversion.png")

    def _draw(self, lines: Mapping[str, torch.Tensor], path: Path) -> None:
        self.pictures += [path] if draw(lines, path) else []

    # A table's rows are scaled by the first round, so these wait for it.

    @cached_property
    def _owned(self) -> list[Sample]:
        trainers = (self._workload.model_trainer(victim, self._last) for victim in self._victims)
        return [Sample.of(trainer.rows, _MOST_ROWS // len(self._victims), self._rng) for trainer in trainers]

    @cached_property
    def _unseen(self) -> Sample:
        return Sample.of(self._workload.test_rows(self._last), _MOST_ROWS, self._rng)

    @cached_property
    def _class_shares(self) -> torch.Tensor:
        targets = (self._workload.model_trainer(victim, self._last).rows.targets() for victim in self._victims)
        return torch.stack(
            [own.flatten().long().bincount(minlength=self._workload.classes) / len(own) for own in targets]
        )
