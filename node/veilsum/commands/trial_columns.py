"""`veilsum simulate --split columns`."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from veilsum.charter.meaning import guarantee_of
from veilsum.commands.concluding import naming_record, without_model, written
from veilsum.simulation.columns import dealt
from veilsum.simulation.parties import PARTS, ColumnsWorkload, Parties
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.results import RoundReport, Simulation
from veilsum.testnet.local import Chain, local_testnet


def try_columns(
    recipe: Recipe,
    paths: Sequence[Path],
    chain: Chain,
    make_folder: Callable[[], Path],
    on_round: Callable[[RoundReport], None],
    progress: Callable[[str], None],
) -> Simulation:
    """Peer 0 has the labels."""
    recipe, tables, test = dealt(recipe, paths)
    workload, guarantee = ColumnsWorkload(recipe, tables), guarantee_of(recipe.charter)
    with local_testnet(chain, progress) as testnet:
        folder = make_folder()
        with closing(Parties(testnet, workload, folder, on_round)) as run:
            progress(f"Federation {run.federation.address} on {chain}: {recipe.peers} parties. {guarantee}")
            for number, people in enumerate(workload.people):
                columns, labels = people.side.schema.numbers + people.side.schema.categories, ", and the labels"
                progress(
                    f"Party {number} has {len(people.ids):,} rows of {len(columns)} columns{labels * (not number)}."
                )
            with naming_record(folder):
                run.train()
            run.withdraw_all()
    simulation = msgspec.structs.replace(
        without_model(run, guarantee, folder),
        parts=str(folder / PARTS),
        transferred={} if test is None else run.tested_alone(1, test),
    )
    return written(simulation, folder)
