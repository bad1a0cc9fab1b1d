"""An audit's report, for people."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from veilsum.audit.report import Asked, AuditReport, Finding, Joint, Provenance, Statement
from veilsum.charter.units import Currency

if TYPE_CHECKING:
    from veilsum.audit.summaries import RoundSummary

_BLAMED = {
    "member": "that member",
    "quorum": "the seats that signed it",
    "founder": "the founder",
    "storage": "those who keep the blobs",
    "endpoint": "the RPC endpoint",
    "copy": "this copy of the record",
    "file": "the file",
}
_DEPTHS = {
    "rebuilt": "rebuilt and right",
    "public": "its signatures and blobs are right",
    "expired": "its signatures are right, and its blobs have expired",
    "abandoned": "its signatures are right, and it was abandoned",
    "skipped": "its signatures are right",
}


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def aligned(rows: Sequence[Sequence[str]], texts: int) -> Iterator[str]:
    """The first `texts` columns go to the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(f"{cell:{'<' if n < texts else '>'}{widths[n]}}" for n, cell in enumerate(row))


def audit_lines(report: AuditReport) -> Iterator[str]:
    """The verdict and the findings."""
    rebuilt = f"{counted(report.rounds, 'round')} rebuilt from the record"
    done = (
        rebuilt if report.with_key else f"{counted(report.finalised_rounds, 'finalised round')} checked without a key"
    )
    if report.queries is not None:
        done = _queries(report.queries) + ", checked without a key" * (not report.with_key)
    if report.vertical:
        done = f"{len(report.vertical.parties)} parties" + ", with their transcripts and pay" * bool(report.rounds)
        done += ", checked without a key" * (not report.with_key)
    done += f", {report.void_rounds} void" if report.void_rounds else ""
    done += f", {report.expired_rounds} too old to have blobs" if report.expired_rounds else ""
    done += f", {report.vetoed_rounds} vetoed" if report.vetoed_rounds else ""
    yield f"Audit {'passed' if report.ok else 'FAILED with ' + counted(len(report.findings), 'finding')}: {done}."
    for finding in report.findings:
        yield f"  {_finding(finding)}"
        signers = {"signers": ", ".join(finding.signers)} if finding.signers else {}
        transaction = {"transaction": finding.transaction} if finding.transaction else {}
        details = {"blame": _BLAMED[finding.blame], **signers, **finding.evidence, **transaction}
        yield from (f"    {name}: {value}" for name, value in details.items())
    yield from (f"  Withstood: {_finding(finding)}" for finding in report.outvoted)
    yield from (f"  Attested by the seats, not recomputed: {what}." for what in report.attested)
    if report.epsilon is not None:
        yield f"  Privacy, recomputed: the most that any member has spent is epsilon {report.epsilon:.3g}."
    if report.evaluation:
        yield f"  {report.evaluation}"
    for old in report.abandoned:
        yield f"  Abandoned: chain rounds {old.first_round} to {old.last_round}, and their model {old.model_hash}."
    for request in report.withdrawn:
        data = f"{'the data' if request.whole else 'some rows'} of {request.address}"
        verdict = "Forgotten: the model's lineage is free of" if request.is_met else "NOT FORGOTTEN: the model holds"
        yield f"  {verdict} {data}, withdrawn in chain round {request.chain_round}."
    if report.model_hash and report.queries is None:
        if report.ending != "completed":
            yield f"The federation did not complete its job: {report.ending or 'the record stops before its end'}."
        yield from _joint_lines(report.vertical) if report.vertical else [f"Model hash: {report.model_hash}"]


def report_lines(report: AuditReport) -> Iterator[str]:
    yield from audit_lines(report)
    if report.history_hash:
        yield f"History hash: {report.history_hash}"
    if report.tie:
        yield f"The record: {report.tie}"
    for title, lines in (
        ("Checked", report.checked),
        ("Not checked", report.unchecked),
        ("Assumed", report.assumptions),
    ):
        yield from [f"{title}:"] * bool(lines)
        yield from (f"  - {line}" for line in lines)
    if report.model:
        yield from _provenance_lines(report.model, report.currency)
    if report.statement:
        yield from _statement_lines(report.statement, report.currency)


def round_line(summary: "RoundSummary") -> str:
    fine = _DEPTHS[summary.depth] if summary.closed == "finalised" else f"{summary.closed}, as {summary.why}"
    return f"chain round {summary.chain_round}: {counted(summary.findings, 'FINDING') if summary.findings else fine}"


def metrics_text(metrics: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:{'' if isinstance(value, int) else '#.4g'}}" for name, value in metrics.items())


def _joint_lines(joint: Joint) -> Iterator[str]:
    yield from [f"The parties could not go on, since {joint.halted}"] * bool(joint.halted)
    yield from ["On the label holder's word:"] * bool(joint.shared_rows or joint.worths)
    yield from [f"  Shared rows: {joint.shared_rows:,}"] * bool(joint.shared_rows)
    yield from [f"  Together:    {metrics_text(joint.metrics)}"] * bool(joint.metrics)
    yield from [f"  It alone:    {metrics_text(joint.alone)}"] * bool(joint.alone)
    for party, worth in joint.worths.items():
        yield f"  Worth of party {joint.parties.index(party)}, {party}: {worth:.3f}"


def _queries(queries: Sequence[Asked]) -> str:
    standings = ", ".join(f"{count} {standing}" for standing, count in Counter(q.standing for q in queries).items())
    return f"{len(queries)} {'query' if len(queries) == 1 else 'queries'}{f' ({standings})' * bool(queries)}"


def _finding(finding: Finding) -> str:
    place = "" if finding.chain_round is None else f"chain round {finding.chain_round}: "
    return f"{place}{f'{finding.party}: ' if finding.party else ''}{finding.what}"


def _provenance_lines(model: Provenance, currency: Currency) -> Iterator[str]:
    yield ""
    yield f"The file is the model of round {model.round} (chain round {model.chain_round})."
    yield f"It was finalised in transaction {model.transaction}."
    yield from ["It was ABANDONED, since it holds data that were withdrawn."] * model.abandoned
    yield f"{'contributor':<42}  {'updates':>7}  {'unchecked':>9}  {'earned, ' + currency.symbol:>22}  name"
    for who in model.contributors:
        counts = f"{who.updates:>7}  {who.unchecked_updates:>9}"
        yield f"{who.address}  {counts}  {currency.digits(who.earned_wei):>22}  {who.name}"


def _statement_lines(statement: Statement, currency: Currency) -> Iterator[str]:
    account, show = statement.account, currency.show
    role = account.role if account.active else f"former {account.role}"
    yield ""
    yield f"Statement of {account.address}, a {role}  {account.name}"
    yield f"{'chain round':>11}  {'update':<8}  {'seat':<4}  {'earned':>20}  {'slashed':>10}  reason"
    for part in statement.rounds:
        money = f"{currency.digits(part.earned_wei):>20}  {currency.digits(part.slashed_wei):>10}"
        yield f"{part.chain_round:>11}  {part.fate or '-':<8}  {'yes' * part.seated:<4}  {money}  {part.reason}"
    yield f"Earned {show(account.earned_wei)}, with any bounties, of which {show(account.unclaimed_wei)} is unclaimed."
    yield f"Slashed {show(account.slashed_wei)}. Stake still held {show(account.stake_wei)}."
    yield f"Withdrawn {show(account.withdrawn_wei)}."
    if account.epsilon is not None:
        yield f"It has spent epsilon {account.epsilon:.3g}."
    yield f"It is named in {counted(len(statement.findings), 'finding')}, counting those that were withstood."
