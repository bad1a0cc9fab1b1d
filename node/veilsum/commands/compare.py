"""`veilsum compare`."""

import math
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import TypeVar

import msgspec

from veilsum.commands.outputs import replacing, require_folder
from veilsum.commands.simulate import RUNS_FOLDER, Setup, load, run, set_up
from veilsum.errors import InputError, RunError
from veilsum.simulation.comparing.results import Baselines, Comparison, Line, Run
from veilsum.simulation.comparing.store import data_facts, data_stamps, name_of
from veilsum.testnet.local import Chain

T = TypeVar("T", Run, Baselines)
MAX_RUNS = 10_000
_NONE = "none"
_BASELINE_KEYS = (
    "task",
    "model",
    "rounds",
    "epochs",
    "lr",
    "batch_size",
    "dp_method",
    "holds_out",
    "measures",
    "target",
    "classes",
    "ignore",
    "numbers",
    "categories",
    "ranges",
)


def compare(
    charters: Sequence[str | Path] = (),
    *,
    vary: Mapping[str, Sequence[object]] | None = None,
    attacks: Sequence[str] = (),
    seeds: int = 3,
    peers: int = 10,
    validators: int | None = None,
    rounds: int | None = None,
    data: str | Path | None = None,
    task: str | Path | None = None,
    model: str | None = None,
    split: str = "iid",
    settings: Mapping[str, object] | None = None,
    chain: Chain = "ganache",
    out: str | Path | None = None,
    progress: Callable[[str], None] = lambda line: None,
) -> Comparison:
    """Simulate each charter with each combination of `vary`'s values, under each attack, with seeds from 0.

    `vary` takes the charter's keys, "peers" and "split".
    An attack is as for `simulate`, or "none", or several joined by "+". Each finished run is kept in `out`, so the
    same call goes on where an interrupted one stopped. A federation that stops short is counted as a failed run,
    and tried again by the next call.
    """
    vary, attacks = vary or {}, list(dict.fromkeys(attacks)) or [_NONE]
    charters = [charters] if isinstance(charters, str | Path) else list(dict.fromkeys(charters))
    count = seeds * max(len(charters), 1) * len(attacks) * math.prod(map(len, vary.values()))
    if not 0 < count <= MAX_RUNS or seeds < 1:
        raise InputError(f"That makes {count:,} runs, and 1 to {MAX_RUNS:,} are allowed. Change --seeds or --vary.")
    shared, setups = [settings or {}, {"rounds": rounds, "model": model}], {}
    for charter, values, attack in product(charters or [None], product(*vary.values()), attacks):
        varied = dict(zip(vary, values, strict=True))
        case = " ".join([*[str(charter)] * bool(charter), *(f"{k}={v}" for k, v in varied.items())]) or "defaults"
        cast = [] if attack.strip().lower() == _NONE else attack.split("+")
        try:
            members, dealt = _whole("peers", varied.pop("peers", peers)), str(varied.pop("split", split))
            given = charter, members, validators, data, task, dealt, cast, [*shared, varied], chain
            setups[case, attack] = [set_up(*given, seed) for seed in range(seeds)]
        except InputError as error:
            raise InputError(f"In the case {case}: {error}") from error
    require_folder(folder := Path(out or RUNS_FOLDER / "compare"))

    store, lines, reused, done = folder / "runs", [], 0, 0
    stamps = name_of(data_stamps(next(iter(setups.values()))[0].recipe, folder))
    for (case, _), (setup, *_) in setups.items():
        if _stored(store / _name(setup, stamps), Run) is None:
            _try_out(case, setup, progress)
    store.mkdir(parents=True, exist_ok=True)
    for (case, attack), seeded in setups.items():
        runs = []
        for setup in seeded:
            done += 1
            kept = _stored(path := store / _name(setup, stamps), Run)
            if kept and not kept.failure:
                reused += 1
            else:
                progress(f"Run {done} of {count}: {case}, attack {attack}, seed {setup.recipe.seed}")
                kept = _keep(path, _measured(setup, store, stamps))
            runs.append(kept)
        lines.append(Line.of(case, attack, runs))

    from veilsum.simulation.comparing.showing import write_csv, write_plot

    table, plot = folder.absolute() / "comparison.csv", folder.absolute() / "comparison.png"
    for write, path in ((write_csv, table), (write_plot, plot)):
        with replacing(path) as staged:
            write(lines, staged)
    return Comparison(lines, reused, str(table), str(plot))


def _whole(option: str, value: object) -> int:
    if not (text := str(value)).isdecimal() or len(text) > 9:
        raise InputError(f"{option} must be a whole number, not {text[:80]!r}.")
    return int(text)


def _try_out(case: str, setup: Setup, progress: Callable[[str], None]) -> None:
    """So that a case that cannot run is found before hours have gone into the others."""
    try:
        if setup.recipe.charter.job in ("stats", "frequency"):
            raise InputError("This job trains no model to compare. Use job=train.")
        load(setup, progress)
    except InputError as error:
        raise InputError(f"In the case {case}: {error}") from error


def _measured(setup: Setup, store: Path, stamps: str) -> Run:
    from veilsum.simulation.comparing.baselines import baselines_of
    from veilsum.simulation.workloads import learns

    workload, origin = load(setup, lambda line: None)
    last = deque([origin], maxlen=1)
    with tempfile.TemporaryDirectory(prefix="veilsum-compare-") as scratch:
        try:
            quietly = scratch, lambda report: None, lambda line: None
            simulation = run(setup, workload, origin, *quietly, on_finalised=lambda _, __, state: last.append(state))
        except RunError as error:
            return Run(failure=str(error).partition(" The record so far")[0])
    charter = setup.recipe.charter
    if not learns(workload) or charter.personal:  # it has no one model to set beside them
        return Run.of(simulation, Baselines({}, {}))
    keys = [bool(charter.dp_epsilon), *(getattr(charter, key) for key in _BASELINE_KEYS)]
    path = store / name_of(stamps, data_facts(setup.recipe), keys)
    return Run.of(simulation, _stored(path, Baselines) or _keep(path, baselines_of(workload, origin, last[-1])))


def _name(setup: Setup, stamps: str) -> str:
    return name_of(stamps, data_facts(setup.recipe), setup.recipe.charter.hash, setup.roles, setup.chain)


def _stored(path: Path, kind: type[T]) -> T | None:
    """What is missing or damaged is worked out again."""
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(path.read_bytes(), type=kind)
    return None


def _keep(path: Path, result: T) -> T:
    """As it reads back, where a number that is not finite has become None."""
    with replacing(path) as staged:
        staged.write_bytes(data := msgspec.json.encode(result))
    return msgspec.json.decode(data, type=type(result))
