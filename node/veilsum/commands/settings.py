"""A charter's settings, from the options that `simulate` and `create` share."""

from collections.abc import Mapping
from pathlib import Path

from veilsum.charter.reading import read_settings
from veilsum.charter.settings import DISTILLING, Charter
from veilsum.charter.task_file import task_source
from veilsum.errors import InputError

MAX_PEERS = 1000  # a round's payouts must fit one transaction
MAX_VALIDATORS = 64
_USUAL_SEATS = 5


def require_fitting_models(charter: Charter, start_from: object, own_model: object) -> None:
    distils = charter.algorithm in DISTILLING
    if start_from and (distils or charter.align or charter.job not in ("train", "kmeans")):
        raise InputError("--start-from gives the first weights, and this federation shares none. Leave it out.")
    if own_model and not distils:
        raise InputError("--own-model is for algorithm=feded or fedkt, where peers share no weights. Leave it out.")


def charter_settings(
    charter: str | Path | None, task: str | Path | None, validators: int, *overrides: Mapping[str, object]
) -> dict[str, object]:
    given = read_settings(Path(charter) if charter else None, *overrides)
    if task:
        given.setdefault("task", task_source(Path(task))[1])
    elif given.get("task"):
        raise InputError("The charter pins a task file. Give that file with --task.")
    seats = given.setdefault("seats", min(validators, _USUAL_SEATS))
    if isinstance(seats, int) and seats > validators:
        raise InputError(f"{seats} seats need as many validators, not {validators}. Lower seats, or add validators.")
    if seats == 2 and given.get("sample", 1) != 1:
        raise InputError("Two seats cannot draw a sample that neither can steer. Leave sample out, or add a validator.")
    return given
