"""`veilsum probe`."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from veilsum.commands.outputs import require_unused
from veilsum.commands.settings import MAX_PEERS
from veilsum.commands.simulate import load, run, set_up
from veilsum.errors import InputError
from veilsum.simulation.attacks import HONEST
from veilsum.simulation.probes.catalogue import PROBES, SEATS, Evidence, ProbeReport, probes_named, seats_named
from veilsum.simulation.results import RoundReport
from veilsum.testnet.local import Chain

if TYPE_CHECKING:
    from veilsum.simulation.workloads import LearningWorkload
    from veilsum_aggregator.model.state import State


def probe(
    charter: str | Path | None = None,
    *,
    seats: Sequence[str] = (),
    probes: Sequence[str] = (),
    rows: int | None = None,
    attribute: int | None = None,
    peers: int = 10,
    validators: int | None = None,
    rounds: int | None = None,
    data: str | Path | None = None,
    task: str | Path | None = None,
    model: str | None = None,
    split: str = "iid",
    attacks: Sequence[str] = (),
    settings: Mapping[str, object] | None = None,
    chain: Chain = "ganache",
    seed: int = 0,
    out: str | Path | None = None,
    on_round: Callable[[RoundReport], None] = lambda report: None,
    progress: Callable[[str], None] = lambda line: None,
) -> ProbeReport:
    """Simulate a federation, and attack its peers' privacy from `seats` with `probes`: by default, all that apply.

    `rows` is the most that each peer keeps, and `attribute` the number of the input that is hidden and guessed.
    The other arguments, and the errors, are those of `simulate`.
    """
    given = {"rounds": rounds, "model": model}
    setup = set_up(charter, peers, validators, data, task, split, attacks, [settings or {}, given], chain, seed)
    chosen_seats, chosen = seats_named(seats, setup.recipe.charter), probes_named(probes)
    if rows is not None and rows < 1:
        raise InputError(f"--rows must be 1 or more, not {rows}.")
    if out:
        require_unused(Path(out))

    from veilsum.simulation.probes.canary import decoys_for
    from veilsum.simulation.probes.lab import Lab, victims_among
    from veilsum.simulation.workloads import learns

    setup = replace(setup, recipe=replace(setup.recipe, most_rows=rows))
    workload, origin = load(setup, progress)
    if not learns(workload):
        raise InputError(
            "The probes attack a model's training, and this run shares none. Use job=train, with no distillation."
        )
    if not (victims := victims_among(workload, setup.roles, origin)):
        raise InputError("No honest peer but the first has rows to attack. Raise --peers, or lower the attackers.")
    skipped = {name: why for name in chosen if (why := _misfit(name, workload, origin, chosen_seats, attribute))}
    if skipped and (probes or len(skipped) == len(chosen)):
        raise InputError("The probe {} cannot run, as {}. Change that, or leave it out.".format(*skipped.popitem()))
    chosen = [name for name in chosen if name not in skipped]
    if "canary" in chosen:
        recipe = replace(setup.recipe, canary=secrets.randbelow(decoys_for(setup.recipe.charter)))
        setup = replace(setup, recipe=recipe, roles=[*setup.roles, HONEST])
        workload, origin = load(setup, progress)
        assert learns(workload)

    lab = Lab(workload, origin, victims, chosen, chosen_seats, attribute)
    simulation = run(setup, workload, origin, out, on_round, progress, on_finalised=lab.see)
    progress("Probing what the seats have seen.")
    leaks = lab.leaks(folder := Path(simulation.out))
    unfed = [name for name in chosen if name != "canary" and all(leak.probe != name for leak in leaks)]
    skipped |= dict.fromkeys(unfed, "the run or the model gave it nothing to work on")
    canary = lab.canary.result() if lab.canary else None
    report = ProbeReport(leaks, canary, skipped, list(map(str, lab.pictures)), simulation)
    (folder / "probe.json").write_bytes(msgspec.json.format(msgspec.json.encode(report)))
    return report


def _misfit(
    name: str, workload: "LearningWorkload", origin: "State", seats: Sequence[str], attribute: int | None
) -> str | None:
    from torch import Tensor

    wanted, held = PROBES[name], {evidence for seat in seats for evidence in SEATS[seat]}
    if name == "canary":
        if workload.recipe.charter.dp_epsilon is None:
            return "the charter has no dp.epsilon"
        if workload.recipe.peers == MAX_PEERS:
            return f"it adds a peer, and {MAX_PEERS} is the most"
    elif not (
        (wanted.on_model and Evidence.MODEL in held)
        or (wanted.on_updates and held - {Evidence.MODEL})
        or (name == "sums" and Evidence.SUM in held)
    ):
        return "no chosen seat holds what it works from"
    if wanted.needs == "updates":
        return None
    batch = workload.test_rows(origin).take(slice(1)).batch()
    if not (isinstance(batch, list | tuple) and all(isinstance(part, Tensor) for part in batch)):
        return "the rows are not pairs of tensors"
    if not batch[0].is_floating_point():
        return "the inputs are not floats"
    if wanted.needs == "classes" and (batch[1].is_floating_point() or batch[1].numel() != 1):
        return "the rows do not have one class each"
    if name == "attribute" and attribute is not None and not 0 <= attribute < batch[0].numel():
        raise InputError(f"--attribute must be from 0 to {batch[0].numel() - 1}, not {attribute}.")
    return None
