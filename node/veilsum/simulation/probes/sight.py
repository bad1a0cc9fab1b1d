"""One finalised round as each seat can see it, from the real blobs and the seats' real keys."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from veilsum.ipfs.blobs import Blobs
from veilsum.peer.work import hidden
from veilsum.simulation.probes.catalogue import Evidence
from veilsum_aggregator.encoding.rounding import length_of, resized
from veilsum_aggregator.jobs.training import WEIGHTS, TrainingFacts
from veilsum_aggregator.model.interfaces import Job, Seat
from veilsum_aggregator.model.plan import WORD, Vectors
from veilsum_aggregator.model.questions import Along, Among, Square
from veilsum_aggregator.round.transcript import Transcript
from veilsum_aggregator.veils.committee import CommitteeVeil
from veilsum_aggregator.veils.masks import stripped

Floats: TypeAlias = NDArray[np.float64]
Direction: TypeAlias = dict[str, torch.Tensor]  # a change to each tensor of weights, of length 1 in all or else 0


class Sight:
    """The attacker is the first seat's holder, and its accomplice the next. A vector is in an update's own steps."""

    def __init__(self, transcript: Transcript, blobs: Blobs, seats: Sequence[Seat], plain_job: Job) -> None:
        assert transcript.selection is not None
        self.transcript, self.before, self.summed = transcript, transcript.before.state, transcript.selection.chosen
        self._blobs, self._seats, self._job = blobs.under(transcript.viewing_key), seats, plain_job
        self.part, self.attacker = transcript.plan.parts[0], transcript.round.seats[seats[0].index]
        self._updates: dict[str, Floats] = {}

    def estimate(self, evidence: Evidence, sender: str) -> Floats | None:
        """The best guess at that update. None if the evidence has no bearing on it."""
        if sender not in self.transcript.passed:
            return None
        match evidence:
            case Evidence.CIPHERTEXT:
                with self._blobs.sealed(self.transcript.submissions[sender].blob) as file:
                    return self._as_words([file.read()])
            case Evidence.MASKED:
                return self._as_words(hidden(self.transcript, sender, self._blobs).blocks())
            case Evidence.SHARE:
                return self._stripped(sender, self._seats[0].piece_keys)
            case Evidence.SUM:
                return self._mean_of_others if sender in self.summed else None
            case Evidence.SCORES | Evidence.SEAT_SCORES:
                return self._fitted_to_scores(sender, is_seated=evidence == Evidence.SEAT_SCORES)
        return self.update(sender)

    def update(self, sender: str) -> Floats:
        if sender not in self._updates:
            self._updates[sender] = self.read(sender)
        return self._updates[sender]

    def read(self, sender: str) -> Floats:
        veil, (first, second, *_) = self.transcript.scheme.veil, self._seats
        if isinstance(veil, CommitteeVeil):
            update = hidden(self.transcript, sender, self._blobs)
            return veil.read(update, self.transcript.plan, first)[WEIGHTS].astype(np.float64)
        return self._stripped(sender, {**first.piece_keys, **second.piece_keys})

    @cached_property
    def total(self) -> Floats:
        return self._opened[WEIGHTS].astype(np.float64)

    def direction(self, vector: Floats) -> Direction:
        """Where it would move the model. The job undoes any compression."""
        total = {**self._opened, WEIGHTS: resized(vector, length_of(self.total) or self.part.bound)}
        after = self._job.advance(self.before, self.transcript.plan, total).arrays  # type: ignore[arg-type]
        names = [tensor.name for tensor in TrainingFacts.of(self.before).groups(self.before.arrays)[WEIGHTS]]
        return unit({name: torch.as_tensor(after[name] - self.before.arrays[name]) for name in names})

    @cached_property
    def _opened(self) -> Vectors:
        shares = {
            seat: self._blobs.read(blob)
            for seat, blob in self.transcript.sum_shares.items()
            if self._blobs.is_at_hand(blob)
        }
        opened = self.transcript.scheme.veil.open_sum(shares, self.transcript.plan)
        assert opened is not None
        return opened.value

    @cached_property
    def _mean_of_others(self) -> Floats:
        if self.attacker in self.summed:
            return (self.total - self.update(self.attacker)) / (len(self.summed) - 1)
        return self.total / len(self.summed)

    def _fitted_to_scores(self, sender: str, *, is_seated: bool) -> Floats | None:
        """The vector nearest to the mean that gives every opened score whose other operand the attacker knows."""
        transcript, passed = self.transcript, self.transcript.passed
        if transcript.survey is None:
            return None
        questions, answers = transcript.survey.rows[place := passed.index(sender)], transcript.answers[place]
        square = next((answers[question.name] for question in questions if isinstance(question, Square)), None)
        known: list[tuple[Floats, int]] = []
        for question in questions:
            others = {passed[other] for other in question.places - {place}} if isinstance(question, Among) else set()
            if isinstance(question, Along) and question.vector is not None:
                known.append((question.vector[0 : self.part.length].astype(np.float64), answers[question.name]))
            elif is_seated and others == {self.attacker}:
                known.append((self.update(self.attacker), answers[question.name]))
            elif square is not None and others | {sender} == set(self.summed):
                known.append((self.total, answers[question.name] + square))
        if not known:
            return self._mean_of_others
        operands, products = np.stack([vector for vector, _ in known]), np.array([float(p) for _, p in known])
        unexplained = products - operands @ self._mean_of_others
        return np.asarray(self._mean_of_others + np.linalg.lstsq(operands, unexplained)[0])

    def _stripped(self, sender: str, piece_keys: Mapping[int, bytes]) -> Floats:
        return stripped(hidden(self.transcript, sender, self._blobs), self.transcript.plan, piece_keys)[
            : self.part.length
        ]

    def _as_words(self, blocks: Iterable[bytes]) -> Floats:
        data = b"".join(blocks)
        return np.resize(np.frombuffer(data, WORD, len(data) // WORD.itemsize), self.part.length).astype(np.float64)


def unit(change: Direction) -> Direction:
    length = float(sum(tensor.double().square().sum() for tensor in change.values())) ** 0.5
    return {name: (tensor / (length or 1)).float() for name, tensor in change.items()}
