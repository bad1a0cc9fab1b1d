"""A federation for queries, on a testnet. One table of loans is dealt out to the peers as their books."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from veilsum.charter.queries import tariff_of
from veilsum.errors import InputError, RunError
from veilsum.runtime import asking
from veilsum.runtime.lending import Lending
from veilsum.simulation.attacks import Attack
from veilsum.simulation.modelless import Modelless
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.rehearsal import Rehearsal
from veilsum.simulation.results import RoundReport
from veilsum.testnet.local import Testnet
from veilsum.trainers.book import book_of, read_loans
from veilsum_aggregator.jobs.query import FIRST_STATE
from veilsum_aggregator.round.bureau import Query
from veilsum_aggregator.veils.lookup import Asker


class LoanWorkload(Modelless):
    def __init__(self, recipe: Recipe) -> None:
        if recipe.data is None:
            raise InputError("job=query takes your own table of loans. Give a CSV or Parquet file with --data.")
        if recipe.split.kind not in ("iid", "sizes"):
            raise InputError(f"Loans have no label for --split {recipe.split.kind} to go by. Use iid or sizes.")
        super().__init__(recipe, FIRST_STATE)
        path = Path(recipe.data)
        loans = read_loans(path, recipe.charter.column, recipe.charter.amount)
        hands = recipe.deal(len(loans), lambda: np.zeros(len(loans)), np.random.default_rng(recipe.seed))
        self.books = [book_of([loans[row] for row in hand], path) for hand in hands]


class Lenders(Rehearsal):
    def __init__(
        self,
        testnet: Testnet,
        workload: LoanWorkload,
        attacks: Sequence[Attack],
        out: Path,
        on_round: Callable[[RoundReport], None],
        *,
        batching: bool = True,
    ) -> None:
        cast, recipe = [(None, attack) for attack in attacks], workload.recipe
        parts = testnet, workload, FIRST_STATE, cast, recipe.validators, out, on_round
        super().__init__(*parts, batching=batching, books=workload.books)

    def ask(self, peer: int, person: str) -> Lending:
        """That peer asks, and all work until its query is settled."""
        self.recorder.restart_clock()
        asker, query = self.put(peer, person)
        while query.settled_in is None:
            if not self.host.step() and query.settled_in is None:
                raise RunError(f"The federation stopped after {self._charter.max_stalls} stalls in a row.")
        if query.state == "lapsed":
            self.recorder.query_settled(query, {})
            raise RunError(asking.why_lapsed(query, self.host.ledger, ", ".join))
        lending = asking.read_answers(query, asker, self.blobs, self._charter.reward_wei)
        self.recorder.query_settled(query, {"lenders": lending.lenders, "total": float(lending.total)})
        return lending

    def put(self, peer: int, person: str) -> tuple[Asker, Query]:
        asker, tariff = Asker.about(person, os.urandom), tariff_of(self._charter)
        assert tariff is not None
        self.recorder.spent(asking.put(self._follower, self.participants[peer].account, asker, tariff))
        self.host.sync()
        query = asking.bureau_of(self.host.ledger).find(self.addresses[peer], asker.salt)
        assert query is not None
        return asker, query
