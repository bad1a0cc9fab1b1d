"""Answers about one member, and about one model."""

from collections import Counter

from veilsum.audit.auditor import Auditor
from veilsum.audit.report import AuditReport, Contributor, Provenance, Statement
from veilsum.errors import InputError


def statement_of(auditor: Auditor, report: AuditReport, address: str) -> Statement:
    account = next((account for account in auditor.accounts() if account.address == address), None)
    if account is None:
        raise InputError(f"{address} has never been a member of {report.federation}. Check --peer.")
    findings = [finding for finding in (*report.findings, *report.outvoted) if finding.names(address)]
    return Statement(account, list(auditor.workbook.parts_of(address)), findings)


def provenance_of(auditor: Auditor, chain_round: int) -> Provenance:
    """Whose updates the model of a rebuilt round holds. Those of a vetoed or abandoned round were undone."""
    assert auditor.inquiry is not None
    ledger = auditor.inquiry.ledger
    undone = [back.rounds for back in ledger.lineage.returns if back.rounds.stop <= chain_round]
    counts, earned_wei = Counter[tuple[str, str]](), Counter[str]()
    trained = 0  # a round that only measures has the model of the one before
    for summary in auditor.workbook.rounds():
        trained = summary.round if summary.round and summary.closed == "finalised" else trained
        for part in auditor.workbook.parts_in(summary.chain_round):
            earned_wei[part.address] += part.earned_wei
            counts[part.address, part.fate] += (
                summary.closed == "finalised"
                and summary.round != 0
                and not summary.vetoed
                and not any(summary.chain_round in rounds for rounds in undone)
            )
        if summary.chain_round == chain_round:
            break
    contributors = [
        Contributor(
            a.address, a.name, counts[a.address, "accepted"], counts[a.address, "posted"], earned_wei[a.address]
        )
        for a in auditor.accounts()
        if counts[a.address, "accepted"] or counts[a.address, "posted"]
    ]
    return Provenance(
        trained,
        chain_round,
        summary.model_hash or "",
        summary.transaction,
        contributors,
        ledger.is_abandoned(chain_round),
    )
