"""The Python API: `from veilsum.api import simulate, audit, export`."""

from veilsum.audit.report import AuditReport, Finding
from veilsum.commands.audit import audit
from veilsum.commands.export import export
from veilsum.commands.simulate import simulate
from veilsum.errors import InputError, RunError, ServiceError, VeilsumError
from veilsum.simulation.results import PeerReport, RoundReport, Simulation

__all__ = [
    "AuditReport",
    "Finding",
    "InputError",
    "PeerReport",
    "RoundReport",
    "RunError",
    "ServiceError",
    "Simulation",
    "VeilsumError",
    "audit",
    "export",
    "simulate",
]
