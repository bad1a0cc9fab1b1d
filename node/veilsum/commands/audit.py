"""`veilsum audit`."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from veilsum.audit.auditor import Auditor
from veilsum.audit.inquiry import EVERY_ROUND, Brief
from veilsum.audit.report import AuditReport, Finding
from veilsum.audit.sheet import write_sheet
from veilsum.audit.statements import provenance_of, statement_of
from veilsum.audit.summaries import RoundSummary
from veilsum.audit.workbook import Workbook
from veilsum.commands.outputs import replacing, require_writable
from veilsum.commands.sources import Access, open_record
from veilsum.dashboard.page import write_report
from veilsum.errors import InputError, ServiceError
from veilsum_aggregator.model.wire import MalformedError

if TYPE_CHECKING:
    from veilsum.commands.model_file import ModelFile

_MOST_BROKEN_LOOKS = 5  # in a row; fewer may be an endpoint that lags
_log = logging.getLogger(__name__)


def audit(
    source: str | Path,
    *,
    task: str | Path | None = None,
    keyless: bool = False,
    rounds: int | str | range | None = None,
    follow: bool = False,
    resume: str | Path | None = None,
    model: str | Path | None = None,
    peer: str | None = None,
    csv: str | Path | None = None,
    html: str | Path | None = None,
    on_round: Callable[[RoundSummary], None] = lambda summary: None,
    **access: Unpack[Access],
) -> AuditReport:
    """Check a federation's record, given a simulation's folder, an archive, or an address.

    An address is one that `home` has joined, or else comes with `rpc`, and perhaps `ipfs` and `viewing_key`. With the
    key, every round is rebuilt; a federation with rule=task then needs `task`, which is run. `rounds` are chain rounds,
    as in "3-7". With `follow`, it returns when the federation ends. `resume` is a file that keeps the work.
    """
    chosen, address = _range_of(rounds), _address_of(peer)
    for option, output in (("--csv", csv), ("--html", html)):
        if output:
            require_writable(Path(output), option)
    if model and (resume or keyless):
        raise InputError("--model rebuilds each model afresh, with the key. Leave out --resume and --no-key.")
    file = _model_file(Path(model), chosen) if model else None
    wanted = Path(task) if task else None, range(chosen.stop) if file else chosen, bool(html)
    brief = Brief(*wanted, file.compare if file else Brief.on_model, on_round)
    try:
        with (
            open_record(source, keyless=keyless, **access) as record,
            closing(Workbook(Path(resume) if resume else None, record.domain)) as workbook,
        ):
            if file:
                record.readable_blobs()
            auditor = Auditor(record, workbook, brief)
            auditor.catch_up()
            if follow:
                _follow(auditor)
            report = auditor.report()
            if auditor.inquiry and report.ok and chosen.start > auditor.inquiry.ledger.round_number:
                latest = auditor.inquiry.ledger.round_number
                raise InputError(f"The latest chain round is {latest}, so --rounds {rounds} has none. Lower it.")
            if file:
                _identify(file, auditor, report)
            if address and auditor.inquiry:
                report.statement = statement_of(auditor, report, address)
            _write(auditor, report, csv, html)
            return report
    except MalformedError as error:
        return AuditReport(findings=[Finding(f"The record cannot be read: {error}", blame="copy")])


def _range_of(rounds: int | str | range | None) -> range:
    if rounds is None:
        return EVERY_ROUND
    if isinstance(rounds, range):
        chosen = rounds
    elif match := re.fullmatch(r"([0-9]{0,9}) *(?:(-|:|\.\.|\u2013) *([0-9]{0,9}))?", str(rounds).strip()):
        first, between, last = match.groups()
        last = last if between else first
        chosen = range(int(first or 0), int(last) + 1 if last else EVERY_ROUND.stop) if first or last else range(0)
    else:
        chosen = range(0)
    if not chosen or chosen.step != 1 or chosen.start < 0:
        raise InputError(f"--rounds must be a chain round or a rising range, like 5, 3-7 or 10-, not {rounds!r}.")
    return chosen


def _address_of(peer: str | None) -> str | None:
    if peer is None:
        return None
    from veilsum.member.home import parse_address  # imports eth-account

    return parse_address(peer)


def _model_file(path: Path, rounds: range) -> "ModelFile":
    from veilsum.commands.model_file import ModelFile

    return ModelFile(path, rounds)


def _follow(auditor: Auditor) -> None:
    """Ctrl-C between two looks ends it with the report so far, unless the last look failed."""
    is_current, broken_looks = True, 0
    while not (auditor.is_done and is_current and not auditor.unreadable) and broken_looks < _MOST_BROKEN_LOOKS:
        if auditor.unreadable:
            _log.warning("%s", auditor.unreadable.what)
        try:
            time.sleep(auditor.record.poll_s)
        except KeyboardInterrupt:
            if is_current:
                return
            raise
        try:
            auditor.catch_up()
            is_current, broken_looks = True, broken_looks + 1 if auditor.unreadable else 0
        except ServiceError as error:
            is_current = False
            _log.warning("%s", error)


def _identify(file: "ModelFile", auditor: Auditor, report: AuditReport) -> None:
    if report.vertical:
        raise InputError(
            "The parts of a vertical model never leave their parties, so no record names one. Omit --model."
        )
    if file.chain_round is not None:
        report.model = provenance_of(auditor, file.chain_round)
        return
    what = "The file is not the model of any round that was asked for"
    rounds = auditor.workbook.rounds()
    unknown = sum(s.closed == "finalised" and s.depth != "rebuilt" and s.chain_round in file.rounds for s in rounds)
    what = f"{what}, but {unknown} could not be rebuilt and compared." if unknown else f"{what}."
    report.findings.append(Finding(what, blame="file", evidence={"sha256": file.sha256}))
    report.ok = False


def _write(auditor: Auditor, report: AuditReport, csv: str | Path | None, html: str | Path | None) -> None:
    # The byte order mark makes Excel read UTF-8.
    for output, write, encoding in ((csv, write_sheet, "utf-8-sig"), (html, write_report, "utf-8")):
        if output:
            with replacing(Path(output)) as staged:
                staged.touch(0o600)  # it shows what only the viewing key does
                with staged.open("w", encoding=encoding, newline="") as file:
                    write(file, auditor, report)
