"""An audit that can keep up with its record."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property

import msgspec

from veilsum.audit import exchanges, queries, scope
from veilsum.audit.inquiry import Brief, Inquiry
from veilsum.audit.record import Record
from veilsum.audit.referee import BreachError
from veilsum.audit.report import Abandoned, Account, AuditReport, Finding, Withdrawn
from veilsum.audit.workbook import Workbook
from veilsum.chain.history import START, BrokenHistoryError, HistoryChangedError
from veilsum.charter.units import Currency
from veilsum_aggregator.model.wire import MalformedError

_FIRST_RETRY_S = 15.0


class Auditor:
    unreadable: Finding | None  # unlike a breach, it may pass

    def __init__(self, record: Record, workbook: Workbook, brief: Brief) -> None:
        self.record, self.workbook, self._brief = record, workbook, brief
        self._restarts: list[Finding] = []
        self.generation = 0  # it rises whenever rounds that were done are taken back
        self._retry_s, self._tried_at = _FIRST_RETRY_S, time.monotonic()
        self._reset()

    @property
    def is_done(self) -> bool:
        """Nothing that the record gains could change the verdict on its rounds."""
        return bool(self._breach or (self.inquiry and self.inquiry.ledger.ending is not None))

    @cached_property
    def currency(self) -> Currency:
        assert self.inquiry is not None
        return self.record.currency(self.inquiry.ledger.terms.token)

    def catch_up(self) -> bool:
        """Whether there was news. After a ServiceError, it can be called again."""
        before = self.generation, self._checked, self.unreadable
        self._look_again_for_blobs()
        try:
            self._read_history()
            if self._checked != self.workbook.head and not self._breach:
                self._check_news()
            self.unreadable = None
        except BrokenHistoryError as error:
            evidence = {"history_hash": error.history_hash.hex()} | ({"block": str(error.block)} if error.block else {})
            self.unreadable = Finding(str(error), blame=self.record.history_blame, evidence=evidence)
        except MalformedError as error:
            self.unreadable = Finding(f"The record cannot be read: {error}.", blame=self.record.history_blame)
        return before != (self.generation, self._checked, self.unreadable)

    def report(self) -> AuditReport:
        domain, inquiry = self.record.domain, self.inquiry
        report = AuditReport(federation=domain.address, chain_id=domain.chain_id, tie=self._tie)
        findings = self.workbook.findings(withstood=False) if inquiry else []
        stops = [finding for finding in (self._breach, self.unreadable) if finding]
        report.findings = [*(inquiry.founding.findings if inquiry else ()), *findings, *stops, *self._tie_findings]
        report.ok = inquiry is not None and not report.findings
        if inquiry:
            report.outvoted = [*self._restarts, *self.workbook.findings(withstood=True)]
            self._describe(report, inquiry)
        if stops:
            report.unchecked.insert(0, "everything past the point where the history breaks")
        return report

    def accounts(self) -> Iterator[Account]:
        if self.inquiry is None:
            return
        charter = self.inquiry.founding.charter
        epsilons = self.workbook.epsilons() if charter and charter.posts_accounts else {}
        for address, member in self.inquiry.ledger.members.items():
            role = "validator" if member.validator else "trainer"
            money = member.stake_wei, member.earned_wei, member.slashed_wei, member.withdrawn_wei
            unclaimed_wei, epsilon = self.inquiry.referee.treasury.credits_wei[address], epsilons.get(address)
            yield Account(address, member.number, member.name, role, member.active, *money, unclaimed_wei, epsilon)

    def _reset(self) -> None:
        self.generation += 1
        self.inquiry: Inquiry | None = None
        self._checked = START
        self._breach: Finding | None = None
        self.unreadable = None
        self._tie: str | None = None
        self._tie_findings: list[Finding] = []

    def _look_again_for_blobs(self) -> None:
        """Less and less often. A node that was out of reach for a moment must not fail the audit for good."""
        if self.inquiry and time.monotonic() > self._tried_at + self._retry_s:
            findings = *self.inquiry.founding.findings, *self.workbook.findings(withstood=False)
            if any(finding.blame == "storage" for finding in findings):
                self._retry_s *= 2
                self._reset()
            self._tried_at = time.monotonic()

    def _read_history(self) -> None:
        try:
            self.workbook.append(self.record.logs_since(known := self.workbook.head))
        except HistoryChangedError:
            what = "Events that were read before have been taken back or rewritten, so the audit began again."
            evidence = {"block": str(known.block), "earlier_history_hash": known.history_hash.hex()}
            self._restarts.append(Finding(what, blame=self.record.history_blame, evidence=evidence))
            self.workbook.clear()
            self._reset()
            self.workbook.append(self.record.logs_since(START))
        if self.workbook.head == START:
            raise MalformedError("the history is empty")

    def _check_news(self) -> None:
        inquiry = self.inquiry = self.inquiry or Inquiry(self.record, self.workbook, self._brief)
        try:
            inquiry.read_on()
        except BreachError as error:
            self._stop(inquiry, str(error), error.party, error.evidence)
        except MalformedError as error:
            self._stop(inquiry, f"The history cannot be replayed: {error}.", None, {})
        except Exception:
            self.inquiry = None  # it stopped inside a round, so the next one resumes from the workbook
            raise
        else:
            self._tie, self._tie_findings = self.record.tie(self.workbook.head, inquiry.referee.getters)
        self._checked = self.workbook.head

    def _stop(self, inquiry: Inquiry, what: str, party: str | None, evidence: dict[str, str]) -> None:
        """Our contract emits no such event, so whoever gave us the history is to blame, unless it is not ours."""
        is_foreign = inquiry.founding.release is None and not self.record.is_copy
        blame, ledger = "founder" if is_foreign else self.record.history_blame, inquiry.ledger
        number = ledger.round_number if ledger.ceremony else None
        evidence = evidence | {"block": str(inquiry.log.block)}
        self._breach = Finding(what, number, party, inquiry.log.transaction, blame, (), evidence)

    def _describe(self, report: AuditReport, inquiry: Inquiry) -> None:
        ledger, charter, depths = inquiry.ledger, inquiry.founding.charter, Counter[str]()
        for summary in self.workbook.rounds():
            is_right = summary.depth == "rebuilt" and not summary.findings
            report.rounds += is_right and bool(summary.round)
            report.vetoed_rounds += is_right and summary.vetoed
            report.void_rounds += summary.closed == "void"
            report.forgotten_blobs += summary.forgotten_blobs
            report.evaluation = summary.evaluation or report.evaluation
            if summary.epsilon is not None:
                report.epsilon = max(summary.epsilon, report.epsilon or 0)
            if summary.closed == "finalised":
                report.finalised_rounds += 1
                depths[summary.depth] += 1
                depths["thinned"] += summary.depth == "rebuilt" and bool(summary.expired_blobs)
        report.withdrawn = [
            Withdrawn(r.address, r.round, r.transaction, r.erasure.whole, r.erasure.since, r.touched is None)
            for r in ledger.lineage.requests
        ]
        report.abandoned = [
            Abandoned(back.rounds[0], back.rounds[-1], back.model_hash.hex(), back.transaction)
            for back in ledger.lineage.returns
            if back.model_hash
        ]
        report.queries = list(queries.listed(ledger.bureau, inquiry.founding.tariff)) if ledger.bureau else None
        report.vertical = exchanges.described(ledger.exchange, self.record.keyring) if ledger.exchange else None
        report.expired_rounds = depths["expired"]
        report.ending = None if ledger.ending is None else ledger.ending.name.lower()
        report.model_hash, report.history_hash = ledger.model_hash.hex(), self.workbook.head.history_hash.hex()
        report.with_key, report.charter_hash = charter is not None, ledger.created.charter_hash.hex()
        report.charter, report.terms = msgspec.to_builtins(charter), msgspec.structs.asdict(ledger.terms)
        report.currency = self.currency
        report.attested = list(scope.attested(charter)) if charter else []
        report.checked = list(scope.checked(inquiry, depths))
        report.unchecked = list(scope.unchecked(self.record, inquiry, depths, report.forgotten_blobs))
        report.assumptions = list(scope.assumptions(self.record, inquiry, depths))


def audited(record: Record, brief: Brief) -> AuditReport:
    """In one go."""
    with closing(Workbook(None, record.domain)) as workbook:
        auditor = Auditor(record, workbook, brief)
        auditor.catch_up()
        return auditor.report()
