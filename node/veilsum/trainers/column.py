"""The trainer of `job = "stats"`."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from veilsum.errors import InputError
from veilsum_aggregator.jobs.stats import encode_column
from veilsum_aggregator.model.interfaces import CannotContributeError
from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import State


@dataclass(frozen=True)
class ColumnTrainer:
    values: NDArray[np.float64]  # NaN where one is missing

    def contribute(self, state: State, plan: Plan, memory: State) -> tuple[Vectors, State]:
        return self._vectors(), memory

    def rehearse(self, origin: State) -> None:
        try:
            self._vectors()
        except CannotContributeError as reason:
            raise InputError(f"This peer cannot take part: {reason}. Check the file in --data.") from reason

    train_once = rehearse

    def _vectors(self) -> Vectors:
        present = self.values[~np.isnan(self.values)]
        if not len(present):
            raise CannotContributeError("it has no value in the column")
        try:
            return encode_column(len(present), math.fsum(present))
        except (OverflowError, ValueError) as error:
            raise CannotContributeError("its column holds an infinity, or adds up to more than 1e36") from error
