"""`veilsum simulate --set job=query`."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec

from veilsum.charter.meaning import guarantee_of
from veilsum.commands.concluding import naming_record, without_model, written
from veilsum.errors import InputError
from veilsum.simulation.attacks import Attack
from veilsum.simulation.lenders import Lenders, LoanWorkload
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.results import RoundReport, Simulation
from veilsum.testnet.local import Chain, local_testnet
from veilsum.trainers.book import asked_id


def try_queries(
    recipe: Recipe,
    asks: Sequence[str],
    chain: Chain,
    make_folder: Callable[[], Path],
    on_round: Callable[[RoundReport], None],
    progress: Callable[[str], None],
    *,
    batching: bool,
) -> Simulation:
    """Peer 0 asks about each person in turn, and the federation then ends."""
    people, most = list(map(asked_id, asks)), recipe.charter.daily_queries
    if not 0 < len(people) <= most:
        raise InputError(f"job=query needs somebody to ask about. Give --ask PERSON, up to daily_queries={most} times.")
    recipe = replace(recipe, charter=msgspec.structs.replace(recipe.charter, rounds=len(people)))
    workload, guarantee = LoanWorkload(recipe), guarantee_of(recipe.charter)
    with local_testnet(chain, progress) as testnet:
        folder = make_folder()
        with closing(Lenders(testnet, workload, [Attack()] * recipe.peers, folder, on_round, batching=batching)) as run:
            progress(f"Federation {run.federation.address} on {chain}: {recipe.peers} lenders. {guarantee}")
            progress("Peer 0 asks, so its own loans are not counted.")
            with naming_record(folder):
                answers = [run.ask(0, person) for person in people]
            run.withdraw_all()
    simulation = msgspec.structs.replace(without_model(run, guarantee, folder), answers=answers)
    return written(simulation, folder)
