"""What these trainers share: the survey, the holdout, and either unchanged rows or noise in every sum."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, logit

from veilsum.charter.budget import Budget
from veilsum.charter.settings import Charter
from veilsum.charter.table_jobs import FEWEST_LISTED, holdout_job_of, summing_job_of
from veilsum.errors import InputError
from veilsum.tables.models import model_in
from veilsum.trainers.privacy.account import own_epsilon
from veilsum.trainers.privacy.randomness import gaussian
from veilsum.trainers.table import Examples
from veilsum_aggregator.encoding.census import CODE_BYTES, Category, Census
from veilsum_aggregator.encoding.wide import Floats
from veilsum_aggregator.jobs import survey
from veilsum_aggregator.jobs.holdout import card_of, tallies_of
from veilsum_aggregator.jobs.scaling import needs_scaling
from veilsum_aggregator.jobs.summing import NOISE, SummingJob, spreads_of
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.plan import Integers, Plan, Vectors
from veilsum_aggregator.model.state import State

_ROWS, _SENT_FOR = "surveyed_rows", "sent_for"  # facts of the memory: the rows' hash, and a state's
_SENT = "sent."  # its arrays
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class SummingTrainer(ABC):
    charter: Charter
    examples: Examples
    names: Sequence[Mapping[bytes, str]]  # of each column's categories, by code
    held: Examples  # the rows of a holdout by date

    @abstractmethod
    def _sums(self, state: State) -> Mapping[str, NDArray[Any]]:
        """Those that the job asks for. Under privacy, no row may move one by more than its reach."""

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        if not len(self.examples):
            raise CannotContributeError("it has no rows of data")
        if self.charter.dp_epsilon:
            return self._privately(state, memory)
        if not survey.is_surveyed(state):
            return self._surveyed(survey.shape_of(state)), State(memory.arrays, {**memory.facts, _ROWS: self._hash})
        if memory.facts.get(_ROWS, self._hash) != self._hash:
            raise CannotContributeError("its rows have changed, and a second sum would show how; start it with the old")
        if needs_scaling(state):
            return self.examples.moments(self._unscaled(survey.Terms.of(state.arrays))), memory
        if (holdout := holdout_job_of(self.charter)) and holdout.is_due(state):
            return self._measured(state), memory
        return self._encoded(state, 0), memory

    def rehearse(self, origin: State) -> None:
        if not len(self.examples):
            raise InputError(f"holdout={self.charter.holdout} holds out all of this peer's rows. Bring earlier ones.")
        self._surveyed(survey.shape_of(origin))

    train_once = rehearse

    @cached_property
    def _job(self) -> SummingJob:
        return summing_job_of(self.charter)

    @property
    def _surveyed_numbers(self) -> Floats:
        return self.examples.scaled

    def _unscaled(self, terms: survey.Terms) -> list[int]:
        return [place for place in range(len(self.examples.schema.numbers)) if place not in terms.numbers]

    def _encoded(self, state: State, noise: float) -> Vectors:
        sums, values = self._job.sums(state), dict(self._sums(state))
        for name, spread in spreads_of(sums, noise).items() if noise else ():
            values[name] = values[name] + spread * gaussian(values[name].size).numpy().reshape(values[name].shape)
        try:
            vectors = {own.name: own.encode(values[own.name]) for own in sums}
        except OverflowError as error:
            raise CannotContributeError("a value of its table is too far from the other peers'") from error
        return vectors | ({NOISE.name: NOISE.encode(np.array([noise * noise]))} if noise else {})

    def _privately(self, state: State, memory: State) -> tuple[Vectors, State]:
        """A round that is repeated gets the same update, which costs nothing more."""
        if not survey.is_surveyed(state) or needs_scaling(state) or self._job.prepares(state):
            raise CannotContributeError("the model asks for exact sums of its columns, against the charter")
        if memory.facts.get(_SENT_FOR) != state.hash:
            own = own_epsilon(memory)
            budget = (Budget.recall(memory) or Budget.for_count(self.charter, 1, own)).after_round(self.charter, own)
            vectors = self._encoded(state, budget.noise if self._job.noise else 0)
            memory = budget.kept_in(State(memory.arrays, {**memory.facts, _SENT_FOR: state.hash})).holding(
                _SENT, vectors
            )
        return memory.under(_SENT), memory

    @cached_property
    def _row_hashes(self) -> NDArray[np.uint64]:
        cells = self.examples.cells
        columns = [*map(mixed, cells.numbers.T), *cells.categories.T, mixed(self.examples.targets)]
        return np.asarray(reduce(lambda so_far, own: mixed(so_far ^ own), columns))

    @cached_property
    def _hash(self) -> bytes:
        """It does not depend on the order of the rows."""
        return hashlib.sha256(np.sort(self._row_hashes).tobytes()).digest()

    def _surveyed(self, shape: survey.Shape) -> Vectors:
        examples, counts = self.examples, np.zeros((1 + survey.HASH_BITS, shape.scaled))
        classes = np.bincount(examples.targets.astype(int), minlength=shape.classes) if shape.classes else np.zeros(0)
        bits = np.arange(256) >> np.arange(8)[:, None] & 1
        for place, column in enumerate(self._surveyed_numbers.T):
            hashes = mixed(column[~np.isnan(column)]).view(np.uint8)
            by_bit = (bits @ np.bincount(hashes[byte::8], minlength=256) for byte in range(survey.HASH_BITS // 8))
            counts[:, place] = np.concatenate([[len(column) - len(hashes) // 8], *by_bit])
        vectors = {shape.tally.name: shape.tally.encode(np.concatenate([[len(examples)], classes, *counts]))}
        if shape.texts:
            vectors[survey.CENSUS] = np.concatenate(
                list(map(partial(_listed, shape.census), examples.cells.categories.T, self.names))
            )
        return vectors

    def _measured(self, state: State) -> Vectors:
        card, targets, model = card_of(state), self.held.targets, model_in(state.arrays)
        if model is None or not len(targets):
            return {tally.name: np.zeros(tally.part.length, np.int64) for tally in tallies_of(card)}
        outputs, truth = model.outputs(self.held.cells), targets[: len(targets) * bool(card.classes)].astype(np.int64)
        if card.classes:
            logs = log_softmax(np.nan_to_num(outputs).clip(-1e6, 1e6), axis=1)
            filled = card.filled(len(truth), -logs[np.arange(len(truth)), truth].sum(), 0, logit(np.exp(logs)), truth)
        else:
            squares = float(np.nan_to_num(np.square(outputs[:, 0] - targets).sum()))
            filled = card.filled(len(targets), squares, squares, np.zeros((0, 0)), truth)
        return {tally.name: tally.encode(filled[tally.name]) for tally in tallies_of(card)}


def mixed(values: NDArray[Any]) -> NDArray[np.uint64]:
    """A quick hash of each value, which need not be secret."""
    words = (values + 0).view(np.uint64)  # -0.0 becomes 0.0
    for _ in range(2):
        words = (words ^ words >> np.uint64(32)) * _GOLDEN
    return np.asarray(words ^ words >> np.uint64(32))


def _listed(census: Census, column: NDArray[np.uint64], names: Mapping[bytes, str]) -> Integers:
    codes, counts = np.unique(column, return_counts=True)
    common = [place for place in np.argsort(-counts, kind="stable") if counts[place] >= FEWEST_LISTED]
    listed = {int(codes[place]).to_bytes(CODE_BYTES): int(counts[place]) for place in common[: census.listed]}
    return census.encode({Category(code, names[code]): count for code, count in listed.items()})
