"""An audit as one table, for a spreadsheet."""

import csv
from collections.abc import Iterator
from typing import TextIO

from veilsum.audit.auditor import Auditor
from veilsum.audit.report import AuditReport, Finding

_SCORES = ("reference", "progress", "crowd", "length")
COLUMNS = (
    *("kind", "chain_round", "party", "name", "what", "reason", "blame", "signers", "evidence", "transaction", "cid"),
    *("earned_wei", "slashed_wei", "worth", *_SCORES, "epsilon"),
)
_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def write_sheet(file: TextIO, auditor: Auditor, report: AuditReport) -> None:
    """With a statement in the report, only that member's rows follow the verdict."""
    names = {account.address: account.name for account in auditor.accounts()}
    # Quoted, since a spreadsheet may split at semicolons too.
    writer = csv.DictWriter(file, COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for row in _rows(auditor, report):
        row["name"] = names.get(str(row.get("party")), "")
        writer.writerow({column: inert(cell) if isinstance(cell, str) else cell for column, cell in row.items()})


def _rows(auditor: Auditor, report: AuditReport) -> Iterator[dict[str, object]]:
    only = report.statement.account.address if report.statement else None
    hashes = {"federation": report.federation, "history_hash": report.history_hash, "model_hash": report.model_hash}
    yield {"kind": "verdict", "what": "passed" if report.ok else "failed", "evidence": _listed(hashes)}
    yield from (_finding("finding", finding) for finding in report.findings)
    yield from (_finding("withstood", f) for f in report.outvoted if only is None or f.names(only))
    for request in report.withdrawn:
        row = {"kind": "withdrawn", "chain_round": request.chain_round, "party": request.address}
        yield row | {"what": "forgotten" if request.is_met else "not forgotten", "transaction": request.transaction}
    for old in report.abandoned:
        row = {"kind": "abandoned", "chain_round": old.first_round, "what": f"up to chain round {old.last_round}"}
        yield row | {"evidence": _listed({"model_hash": old.model_hash}), "transaction": old.transaction}
    for asked in (asked for asked in report.queries or () if only in (None, asked.asker)):
        row = {"kind": "query", "chain_round": asked.settled_in, "party": asked.asker, "what": asked.standing}
        yield row | {"reason": f"{asked.answers} of {asked.answerers} answered", "transaction": asked.transaction}
    lists = {"checked": report.checked, "unchecked": report.unchecked, "attested": report.attested}
    for kind, lines in (lists | {"assumption": report.assumptions}).items():
        for line in lines:
            yield {"kind": kind, "what": line}
    workbook = auditor.workbook
    everybody = (part for summary in workbook.rounds() for part in workbook.parts_in(summary.chain_round))
    for part in report.statement.rounds if report.statement else everybody if auditor.inquiry else ():
        row = {"kind": "member", "party": part.address, "what": part.fate or "no update", **part.scores}
        shared = "chain_round", "reason", "transaction", "cid", "earned_wei", "slashed_wei", "worth", "epsilon"
        yield row | {column: getattr(part, column) for column in shared}


def _finding(kind: str, finding: Finding) -> dict[str, object]:
    row = {column: getattr(finding, column) for column in ("chain_round", "party", "what", "blame", "transaction")}
    return row | {"kind": kind, "signers": " ".join(finding.signers), "evidence": _listed(finding.evidence)}


def _listed(evidence: dict[str, str | None] | dict[str, str]) -> str:
    return " | ".join(f"{name}: {value}" for name, value in evidence.items())


def inert(text: str) -> str:
    """Text that no spreadsheet takes for a formula, and no terminal for a command."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text
