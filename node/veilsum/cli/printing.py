"""Results, for people."""

from collections.abc import Iterator
from decimal import Decimal

from veilsum.audit.report import AuditReport, Finding
from veilsum.simulation.results import RoundReport, Simulation


def round_lines(report: RoundReport) -> Iterator[str]:
    name = f"round {report.round}" if report.round else "calibration"
    cost = f"{report.gas:>10,} gas  {report.seconds:6.2f} s"
    if report.void:
        yield f"{name:<11}  void: {report.void}"
    else:
        peers = len(report.accepted) + len(report.rejected) + len(report.absent)
        yield f"{name:<11}  {_metrics(report.metrics)}  {len(report.accepted):>3}/{peers} accepted  {cost}"
    for reasons, happened in ((report.rejected, "rejected"), (report.absent, "absent"), (report.cuts, "lost stake")):
        for why in dict.fromkeys(reasons.values()):
            yield f"  {_peers([peer for peer in reasons if reasons[peer] == why])} {happened}: {why}"
    if report.topped_up:
        yield f"  {_peers(report.topped_up)} summed against the rule's verdict, so that the sum covers enough updates"
    if report.clipped:
        yield f"  {report.clipped} clipped to the bound"
    if report.round == 1 and not report.void and not report.scored:
        yield "  no scores are opened (rule=none, or under 1,024 values), so the bound check stands alone"


def simulation_lines(simulation: Simulation) -> Iterator[str]:
    yield ""
    yield f"{'peer':>4}  {'role':<24}  {'earned':>10}  {'for training':>12}  {'slashed':>10}   (in ether)"
    for peer in simulation.peers:
        role = f"{peer.role}, validator" if peer.validator else peer.role
        earned, training, slashed = map(_ether, (peer.earned_wei, peer.training_reward_wei, peer.slashed_wei))
        yield f"{peer.peer:>4}  {role:<24}  {earned:>10}  {training:>12}  {slashed:>10}"
    yield ""
    yield from audit_lines(simulation.audit)
    yield f"Result: {_metrics(simulation.metrics)}"
    yield f"Model:  {simulation.model}"
    yield f"Record: {simulation.out}"


def audit_lines(report: AuditReport) -> Iterator[str]:
    rebuilt = f"{_count(report.rounds, 'round')} rebuilt from the record"
    void = f", {report.void_rounds} void" if report.void_rounds else ""
    verdict = "passed" if report.ok else f"FAILED with {_count(len(report.findings), 'finding')}"
    yield f"Audit {verdict}: {rebuilt}{void}."
    yield from (f"  {_finding(finding)}" for finding in report.findings)
    yield from (f"  Withstood: {_finding(finding)}" for finding in report.outvoted)
    if report.model_hash:
        if report.ending != "completed":
            yield f"The federation did not complete its job: {report.ending or 'the record stops before its end'}."
        yield f"Model hash: {report.model_hash}"


def _finding(finding: Finding) -> str:
    place = "" if finding.chain_round is None else f"chain round {finding.chain_round}: "
    return f"{place}{f'{finding.party}: ' if finding.party else ''}{finding.what}"


def _metrics(metrics: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:{'' if isinstance(value, int) else '#.4g'}}" for name, value in metrics.items())


def _peers(numbers: list[int]) -> str:
    return f"peer{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _ether(wei: int) -> str:
    return f"{Decimal(wei).scaleb(-18):.6f}"
