"""`veilsum dashboard`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Unpack

from veilsum.audit.auditor import Auditor
from veilsum.audit.inquiry import Brief
from veilsum.audit.summaries import RoundSummary
from veilsum.audit.workbook import Workbook
from veilsum.charter.settings import Charter
from veilsum.commands.sources import Access, open_record
from veilsum.dashboard.scalars import Scalars
from veilsum.dashboard.server import serving
from veilsum.dashboard.watch import Watch
from veilsum.errors import InputError, RunError
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import MalformedError


@contextmanager
def dashboard(
    source: str | Path,
    *,
    port: int = 0,
    data: str | Path | None = None,
    task: str | Path | None = None,
    tensorboard: str | Path | None = None,
    keyless: bool = False,
    **access: Unpack[Access],
) -> Iterator[Watch]:
    """Serve a read-only page on loopback, at the `url` of what it yields, and audit the record as it grows.

    `source` is as for `audit`. With `data`, each round's model is tried on those rows, for the learning curve.
    """
    if not 0 <= port < 2**16:
        raise InputError(f"--port must be from 0 to 65535, not {port}.")
    task_file = Path(task) if task else None

    @cache
    def evaluator(charter: Charter) -> Callable[[State], dict[str, float]]:
        from veilsum.trainers.own_data import own_evaluator  # imports torch

        return own_evaluator(charter, str(data), task_file)

    def evaluate(charter: Charter, chain_round: int, state: State) -> dict[str, float] | None:
        return None if data is None else evaluator(charter)(state)

    with ExitStack() as stack:
        try:
            record = stack.enter_context(open_record(source, keyless=keyless, **access))
        except MalformedError as error:
            raise RunError(f"The record cannot be read: {error}. Restore it from a backup.") from error
        if data is not None:
            record.readable_blobs()
        scalars = stack.enter_context(closing(Scalars(Path(tensorboard)))) if tensorboard else None

        def on_round(summary: RoundSummary) -> None:
            watch.note_progress()
            if scalars and summary.round and summary.closed == "finalised":
                counts = summary.fates.count("a"), summary.fates.count("r"), summary.fates.count("x")
                scalars.add(summary.round, summary.metrics, *counts, gas=summary.gas, blob_bytes=summary.bytes)

        workbook = stack.enter_context(closing(Workbook(None, record.domain)))
        watch = Watch(Auditor(record, workbook, Brief(task_file, measured=True, on_model=evaluate, on_round=on_round)))
        watch.url = stack.enter_context(serving(watch, port))
        with watch.running():
            yield watch
