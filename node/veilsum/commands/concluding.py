"""The end of a simulation: the peers' own models, the audit, the export and the result."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from veilsum.charter.settings import REGRESSIONS, TREES
from veilsum.commands.audit import audit
from veilsum.commands.export import export
from veilsum.commands.predict import coefficients, summary
from veilsum.errors import RunError
from veilsum.simulation.attacks import HONEST
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.rehearsal import Rehearsal
from veilsum.simulation.results import PeerReport, Simulation
from veilsum.simulation.workers import Crew
from veilsum.trainers.gain import Gain
from veilsum_aggregator.model.state import State

_PERSONAL = "personal"


@contextmanager
def naming_record(folder: Path) -> Iterator[None]:
    """A run that fails says where its record is."""
    try:
        yield
    except RunError as error:
        raise RunError(f"{error} The record so far is in {folder}.") from error


def personalise(rehearsal: Rehearsal, crew: Crew, origin: State, folder: Path) -> dict[int, Gain | None]:
    (folder / _PERSONAL).mkdir()
    gains, state = {}, rehearsal.last_state()
    for peer, personal in crew.personal_models(origin, state, rehearsal.memories(state)):
        if personal:
            (folder / _PERSONAL / f"peer-{peer}.safetensors").write_bytes(personal.safetensors)
            gains[peer] = personal.gain
    return gains


def conclude(
    rehearsal: Rehearsal,
    recipe: Recipe,
    roles: Sequence[str],
    epsilons: Sequence[float | None],
    gains: Mapping[int, Gain | None],
    guarantee: str,
    folder: Path,
) -> Simulation:
    closed, model = rehearsal.recorder.closed, folder / "model.safetensors"
    is_abandoned = rehearsal.host.ledger.is_abandoned
    kept = [report for report in closed if not report.void and not is_abandoned(report.chain_round)]
    job, xgboost = recipe.charter.job, folder / "xgboost.json"
    if job in TREES:
        export(folder, xgboost)
    simulation = Simulation(
        federation=rehearsal.federation.address,
        model_hash=export(folder, model),
        metrics=kept[-1].metrics,
        rounds=[report for report in kept if report.round],
        preparation=[report for report in kept if not report.round],
        void_rounds=[report for report in closed if report.void],
        peers=_peer_reports(rehearsal, roles, epsilons, gains),
        guarantee=guarantee,
        audit=audit(folder, task=recipe.task if recipe.charter.runs_task else None),
        out=str(folder),
        model=str(model),
        fit=coefficients(model) if job in REGRESSIONS else None,
        summary=summary(model) if recipe.charter.sums_rows and job not in REGRESSIONS else None,
        xgboost=str(xgboost) if job in TREES else None,
        abandoned_rounds=[report for report in closed if not report.void and is_abandoned(report.chain_round)],
        personal=str(folder / _PERSONAL) if gains else None,
    )
    return written(simulation, folder)


def without_model(run: Rehearsal, guarantee: str, folder: Path) -> Simulation:
    """What the results of queries and of a vertical federation have in common. It audits the record."""
    peers, report = len(run.addresses), audit(folder)
    return Simulation(
        federation=run.federation.address,
        model_hash=run.host.ledger.model_hash.hex(),
        metrics=run.recorder.closed[-1].metrics,
        rounds=run.recorder.closed,
        preparation=[],
        void_rounds=[],
        peers=_peer_reports(run, [HONEST] * peers, [None] * peers, {}),
        guarantee=guarantee,
        audit=report,
        out=str(folder),
        model="",
        vertical=report.vertical,
    )


def _peer_reports(
    rehearsal: Rehearsal, roles: Sequence[str], epsilons: Sequence[float | None], gains: Mapping[int, Gain | None]
) -> list[PeerReport]:
    return [
        PeerReport(
            peer=member.number,
            address=address,
            role=roles[member.number],
            validator=member.validator,
            earned_wei=member.earned_wei,
            training_reward_wei=rehearsal.recorder.training_reward_wei[address],
            slashed_wei=member.slashed_wei,
            withdrawn_wei=member.withdrawn_wei,
            epsilon=epsilons[member.number],
            gain=gains.get(member.number),
        )
        for address, member in rehearsal.host.ledger.members.items()
    ]


def written(simulation: Simulation, folder: Path) -> Simulation:
    (folder / "result.json").write_bytes(msgspec.json.format(msgspec.json.encode(simulation)))
    return simulation
