"""`veilsum audit`."""

from pathlib import Path

from veilsum.audit.replay import replay
from veilsum.audit.report import AuditReport, Finding
from veilsum.audit.sources import open_record
from veilsum_aggregator.model.wire import MalformedError


def audit(
    source: str | Path, *, rpc: str | None = None, ipfs: str | None = None, viewing_key: str | Path | None = None
) -> AuditReport:
    """Replay a federation, given a simulation's folder, or an address with `rpc`, `ipfs` and `viewing_key`."""
    try:
        with open_record(source, rpc, ipfs, Path(viewing_key) if viewing_key else None) as record:
            return replay(record)
    except MalformedError as error:
        return AuditReport(findings=[Finding(f"The record cannot be read: {error}")])
