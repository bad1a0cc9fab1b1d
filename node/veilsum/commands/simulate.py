"""`veilsum simulate`. Options are checked before anything slow is imported, and the job before anything starts."""

import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from veilsum.charter.methods import why_not_retrainable
from veilsum.charter.reading import make_charter, read_settings
from veilsum.commands.outputs import require_unused
from veilsum.commands.settings import MAX_PEERS, MAX_VALIDATORS, charter_settings, require_fitting_models
from veilsum.dashboard.scalars import Scalars, require_tensorboard
from veilsum.errors import InputError
from veilsum.simulation.attacks.roles import assign_roles, attack_of
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.results import RoundReport, Simulation
from veilsum.simulation.splits import MADE_IDS, Split
from veilsum.testnet.local import Chain, local_testnet

if TYPE_CHECKING:
    from veilsum.simulation.rehearsal import Rehearsal
    from veilsum.simulation.workloads import Workload
    from veilsum_aggregator.model.state import State
    from veilsum_aggregator.round.transcript import Transcript

RUNS_FOLDER = Path("veilsum-runs")


def simulate(
    charter: str | Path | None = None,
    *,
    peers: int | None = None,
    validators: int | None = None,
    rounds: int | None = None,
    data: str | Path | None = None,
    task: str | Path | None = None,
    model: str | None = None,
    split: str = "iid",
    attacks: Sequence[str] = (),
    settings: Mapping[str, object] | None = None,
    start_from: str | Path | None = None,
    own_models: Sequence[str] = (),
    forgets: Sequence[str] = (),
    asks: Sequence[str] = (),
    chain: Chain = "ganache",
    batching: bool = True,
    ray: str | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    tensorboard: str | Path | None = None,
    on_round: Callable[[RoundReport], None] = lambda report: None,
    progress: Callable[[str], None] = lambda line: None,
) -> Simulation:
    """Run a federation on a local chain and IPFS node, audit it, and export its model.

    `settings` override the keys of the charter file. With `batching`, a relay posts the peers' messages together.
    `ray` is the address of a Ray cluster, on which the peers then train. `tensorboard` is a folder for the metrics.
    `start_from` is a safetensors file with the first weights, `own_models` are the peers' architectures where they
    distil, and each of `forgets` is "PEER:ROUND". With job=query, `asks` are the people whom peer 0 asks about.
    There are 10 `peers` by default, or 2 if `split` is columns. With align, `data` may list a table for each party.
    Raises InputError before anything has started, ServiceError if the testnet fails, and RunError if the federation
    stops short.
    """
    overrides: list[Mapping[str, object]] = [settings or {}, {"rounds": rounds, "model": model}]
    aligns = read_settings(Path(charter) if charter else None, *overrides).get("align")
    by_columns = Split.parse(split).kind == "columns"
    tables = _tables_of_parties(data, peers, by_columns=by_columns) if aligns else []
    overrides += [{"align": MADE_IDS}] * (by_columns and not aligns)
    if peers is None:
        peers = len(tables) or (2 if by_columns else 10)
    setup = set_up(charter, peers, validators, data, task, split, attacks, overrides, chain, seed)
    require_fitting_models(setup.recipe.charter, start_from, own_models)
    start = Path(start_from).absolute() if start_from else None
    recipe = replace(setup.recipe, start=start, own_models=tuple(map(str, own_models)))
    setup = replace(setup, recipe=recipe, forgets=_leavers(forgets, recipe))
    if ray is not None and not re.fullmatch(r"auto|(ray://)?[\w.:\[\]-]+:\d{1,5}", ray):
        raise InputError(f"--ray must be the HOST:PORT of a running Ray cluster, or auto, not {ray!r}.")
    if out:
        require_unused(Path(out))
    if recipe.charter.align:
        unused = {"attack": attacks, "ask": asks, "ray": ray, "tensorboard": tensorboard}
        for option in (option for option, value in unused.items() if value):
            raise InputError(f"Parties with different columns take no --{option}. Leave it out.")
        if recipe.charter.predict:
            raise InputError("predict takes real parties: `veilsum create`, and `veilsum peer --part FILE`.")
        from veilsum.commands.trial_columns import try_columns

        return try_columns(recipe, tables, chain, partial(_make_folder, out), on_round, progress)
    if recipe.charter.job == "query":
        for option, value in {"attack": attacks, "rounds": rounds, "ray": ray, "tensorboard": tensorboard}.items():
            if value:
                raise InputError(f"job=query takes no --{option}. Leave it out.")
        from veilsum.commands.trial_queries import try_queries

        return try_queries(recipe, asks, chain, partial(_make_folder, out), on_round, progress, batching=batching)
    if asks:
        raise InputError("--ask goes with --set job=query. Add that, or leave --ask out.")
    if tensorboard:
        require_tensorboard(Path(tensorboard))
    workload, origin = load(setup, progress)
    return run(setup, workload, origin, out, on_round, progress, batching=batching, ray=ray, tensorboard=tensorboard)


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    roles: list[str]
    chain: Chain
    forgets: Mapping[int, int] = field(default_factory=dict)  # by peer, after which round


def set_up(
    charter: str | Path | None,
    peers: int,
    validators: int | None,
    data: str | Path | None,
    task: str | Path | None,
    split: str,
    attacks: Sequence[str],
    overrides: Sequence[Mapping[str, object]],
    chain: Chain,
    seed: int,
) -> Setup:
    """Checks all that needs no data."""
    validators = _count_validators(peers, validators)
    given = charter_settings(charter, task, validators, *overrides)
    roles = assign_roles(attacks, peers, validators, Path(task) if task else None)
    if chain not in get_args(Chain):
        raise InputError(f"--chain must be ganache or anvil, not {chain!r}.")
    if not 0 <= seed < 2**63:
        raise InputError(f"--seed must be from 0 to {2**63 - 1}, not {seed}.")
    source, task_file = None if data is None else str(data), Path(task).absolute() if task else None
    recipe = Recipe(make_charter(given, peers), peers, source, task_file, Split.parse(split), seed, validators)
    return Setup(recipe, roles, chain)


def load(setup: Setup, progress: Callable[[str], None]) -> "tuple[Workload, State]":
    """The data and the first state, with the job tried out on them."""
    from veilsum.charter.meaning import require_workable
    from veilsum.simulation.attacks.fit import check_fit
    from veilsum.simulation.workloads import prepare

    workload = prepare(setup.recipe, progress)
    origin = workload.first_state()
    require_workable(setup.recipe.charter, origin, setup.recipe.task)
    check_fit(workload, setup.roles, origin)
    return workload, origin


def run(
    setup: Setup,
    workload: "Workload",
    origin: "State",
    out: str | Path | None,
    on_round: Callable[[RoundReport], None],
    progress: Callable[[str], None],
    *,
    batching: bool = True,
    ray: str | None = None,
    tensorboard: str | Path | None = None,
    on_finalised: "Callable[[Rehearsal, Transcript, State], None] | None" = None,
) -> Simulation:
    from veilsum.charter.meaning import guarantee_of
    from veilsum.simulation.attacks.measuring import Watched
    from veilsum.simulation.workers import pooled_peers

    recipe, roles, chain, peers = setup.recipe, setup.roles, setup.chain, len(setup.roles)
    guarantee = guarantee_of(recipe.charter, origin)
    with (
        pooled_peers(workload, origin, roles, ray) as crew,
        local_testnet(chain, progress, _rehearsal) as testnet,
        _also_to_tensorboard(tensorboard, on_round) as on_round,
    ):
        from veilsum.commands.concluding import conclude, naming_record, personalise  # which takes web3 too

        folder = _make_folder(out)
        cast = [(trainer, attack_of(role)) for trainer, role in zip(crew.trainers, roles, strict=True)]
        watched = Watched(workload, roles)
        parts = testnet, watched, origin, cast, recipe.validators, folder, on_round, crew.judges
        rehearsal = _rehearsal()(
            *parts, batching=batching, trainers_at_once=crew.trainers_at_once, for_seats=crew.for_seats
        )
        with closing(rehearsal):
            address = rehearsal.federation.address
            if on_finalised:
                rehearsal.recorder.on_finalised = partial(on_finalised, rehearsal)
            progress(f"Federation {address} on {chain}: {peers} peers, {recipe.charter.seats} seats. {guarantee}")
            if recipe.charter.token:
                progress("The testnet has no token, so the charter's amounts are paid in its coin.")
            with naming_record(folder):
                rehearsal.run(setup.forgets)
            rehearsal.withdraw_all()
            epsilons = [rehearsal.epsilon_spent(peer) for peer in range(peers)]
            gains = personalise(rehearsal, crew, origin, folder) if recipe.charter.personalises else {}
    return conclude(rehearsal, recipe, roles, epsilons, gains, guarantee, folder)


def _tables_of_parties(data: str | Path | None, peers: int | None, *, by_columns: bool) -> list[Path]:
    """No paths, if one table is to be split."""
    paths = [] if data is None or Path(data).exists() else [Path(name.strip()) for name in str(data).split(",")]
    if len(paths) < 2 and not by_columns:
        raise InputError("With align, add --split columns, or give each party's table as in --data bank.csv,shop.csv.")
    if len(paths) > 1 and peers not in (None, len(paths)):
        raise InputError(f"--data names {len(paths)} tables, one for each party. Leave --peers out.")
    return paths if len(paths) > 1 else []


def _leavers(forgets: Sequence[str], recipe: Recipe) -> dict[int, int]:
    leavers = {}
    for text in forgets:
        found, rounds = re.fullmatch(r"\s*([0-9]{1,6})\s*:\s*([0-9]{1,6})\s*", text), recipe.charter.rounds
        if not (found and int(found[1]) < recipe.peers and 0 < int(found[2]) < rounds):
            raise InputError(
                f"--forget must be PEER:ROUND, with a peer from 0 to {recipe.peers - 1} and a round before the last of "
                f"{rounds}, not {text[:80]!r}."
            )
        if why := why_not_retrainable(recipe.charter):
            raise InputError(f"This federation cannot train again, as {why}. Leave --forget out.")
        leavers[int(found[1])] = int(found[2])
    return leavers


@contextmanager
def _also_to_tensorboard(
    folder: str | Path | None, on_round: Callable[[RoundReport], None]
) -> Iterator[Callable[[RoundReport], None]]:
    def both(report: RoundReport) -> None:
        if scalars and report.round and not report.void:
            counts = map(len, (report.accepted, report.rejected, report.absent))
            scalars.add(report.round, report.metrics, *counts, gas=report.gas, blob_bytes=report.bytes)
        on_round(report)

    with closing(Scalars(Path(folder))) if folder else nullcontext() as scalars:
        yield both


def _rehearsal() -> "type[Rehearsal]":
    """It takes web3, which loads in about the time that a chain needs to start."""
    from veilsum.simulation.rehearsal import Rehearsal

    return Rehearsal


def _count_validators(peers: int, validators: int | None) -> int:
    if not 2 <= peers <= MAX_PEERS:
        raise InputError(f"--peers must be from 2 to {MAX_PEERS}, not {peers}.")
    most = min(peers, MAX_VALIDATORS)
    validators = min(peers, 5) if validators is None else validators
    if not 2 <= validators <= most:
        raise InputError(f"--validators must be from 2 to {most} with {peers} peers, not {validators}.")
    return validators


def _make_folder(out: str | Path | None) -> Path:
    if out:
        Path(out).mkdir(parents=True, exist_ok=True)
        return Path(out).absolute()
    RUNS_FOLDER.mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=RUNS_FOLDER.absolute()))
