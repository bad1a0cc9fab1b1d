"""The Python API: one function for each command, with its results and errors."""

from veilsum.audit.archiving import Archived
from veilsum.audit.report import (
    Abandoned,
    Account,
    Asked,
    AuditReport,
    Contributor,
    Finding,
    Part,
    Provenance,
    Statement,
    Withdrawn,
)
from veilsum.audit.summaries import RoundSummary
from veilsum.charter.units import Currency
from veilsum.commands.archive import archive
from veilsum.commands.audit import audit
from veilsum.commands.compare import compare
from veilsum.commands.create import Founded, Quote, create
from veilsum.commands.dashboard import dashboard
from veilsum.commands.encrypted import encrypted_answer, encrypted_ask, encrypted_form, encrypted_read
from veilsum.commands.export import export
from veilsum.commands.forget import Forgetting, forget
from veilsum.commands.governing import Deposit, Withdrawal, fund, leave, start, status, vote, withdraw
from veilsum.commands.join import Joined, invite, join
from veilsum.commands.keys import address, auditor_code, make_key
from veilsum.commands.peer import PeerResult, peer
from veilsum.commands.predict import coefficients, estimator, predict, predict_smoothed, summary
from veilsum.commands.probe import probe
from veilsum.commands.query import query
from veilsum.commands.services import relay, run_testnet
from veilsum.commands.simulate import simulate
from veilsum.errors import InputError, RunError, ServiceError, VeilsumError
from veilsum.member.status import Status
from veilsum.runtime.lending import Lending
from veilsum.runtime.motions import Tally
from veilsum.simulation.comparing.results import Comparison, Line, Spread
from veilsum.simulation.probes.catalogue import CanaryAudit, Leak, ProbeReport
from veilsum.simulation.results import PeerReport, RoundReport, Simulation
from veilsum.tables.fit import Coefficient, Fit
from veilsum.tables.summary import Summary
from veilsum.trainers.encrypted.owner import Agreement
from veilsum.trainers.gain import Gain
from veilsum_aggregator.jobs.evaluation import Evaluation

__all__ = [
    "Abandoned",
    "Account",
    "Agreement",
    "Archived",
    "Asked",
    "AuditReport",
    "CanaryAudit",
    "Coefficient",
    "Comparison",
    "Contributor",
    "Currency",
    "Deposit",
    "Evaluation",
    "Finding",
    "Fit",
    "Forgetting",
    "Founded",
    "Gain",
    "InputError",
    "Joined",
    "Leak",
    "Lending",
    "Line",
    "Part",
    "PeerReport",
    "PeerResult",
    "ProbeReport",
    "Provenance",
    "Quote",
    "RoundReport",
    "RoundSummary",
    "RunError",
    "ServiceError",
    "Simulation",
    "Spread",
    "Statement",
    "Status",
    "Summary",
    "Tally",
    "VeilsumError",
    "Withdrawal",
    "Withdrawn",
    "address",
    "archive",
    "audit",
    "auditor_code",
    "coefficients",
    "compare",
    "create",
    "dashboard",
    "encrypted_answer",
    "encrypted_ask",
    "encrypted_form",
    "encrypted_read",
    "estimator",
    "export",
    "forget",
    "fund",
    "invite",
    "join",
    "leave",
    "make_key",
    "peer",
    "predict",
    "predict_smoothed",
    "probe",
    "query",
    "relay",
    "run_testnet",
    "simulate",
    "start",
    "status",
    "summary",
    "vote",
    "withdraw",
]
