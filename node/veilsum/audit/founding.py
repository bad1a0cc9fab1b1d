"""What a federation began with: its bytecode, its charter and its first model."""

from pathlib import Path

from veilsum.audit.custody import problems_with
from veilsum.audit.record import Record
from veilsum.audit.report import Blame, Finding
from veilsum.chain import abi
from veilsum.chain.history import Log
from veilsum.chain.releases import RELEASED, release_of
from veilsum.charter.meaning import scheme_of, terms_of
from veilsum.charter.queries import tariff_of
from veilsum.charter.settings import Charter
from veilsum.charter.task_file import pinned_source
from veilsum.ipfs.blobs import Blobs
from veilsum_aggregator.model.events import Created
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.round.billing import Tariff
from veilsum_aggregator.round.holdings import named_blob
from veilsum_aggregator.round.scheme import Scheme
from veilsum_aggregator.veils.pieces import QUORUMS


class Founding:
    """The charter and the scheme are None if they cannot be read, and then the audit goes on as with no key."""

    def __init__(self, record: Record, first: Log, created: Created, task: Path | None) -> None:
        self._record, self._created, self._transaction = record, created, first.transaction
        self.findings: list[Finding] = []
        self.charter: Charter | None = None
        self.scheme: Scheme | None = None
        self.release = release_of(code := record.creation_code(first))
        if self.release is None:
            # Nobody signs a copy's bytecode, so it says nothing against the founder.
            what, evidence = "The contract was not deployed from Veilsum's bytecode.", {"bytes": str(len(code))}
            self._find(what, "copy" if record.is_copy else "founder", **evidence, begins=code[:32].hex())
        elif abi.created_by(created.founder, code[RELEASED[self.release][0] :]) != created:
            what = "The first event does not hold the terms, charter and model that the contract was deployed with."
            self._find(what, record.history_blame, charter_hash=created.charter_hash.hex())
            return
        if QUORUMS.get(created.terms.seats) != created.terms.quorum:
            evidence = {"seats": str(created.terms.seats), "quorum": str(created.terms.quorum)}
            self._find("No charter gives that committee and quorum.", "founder", **evidence)
        try:
            if record.blobs and self._has_blobs(record.blobs) and record.keyring:
                self._read(record.blobs, task)
        except MalformedError as error:
            self._find(f"The charter or the first model is unusable: {error}.", "founder")

    @property
    def tariff(self) -> Tariff | None:
        return tariff_of(self.charter) if self.charter else None

    def _has_blobs(self, blobs: Blobs) -> bool:
        names = {named_blob(self._created.charter): "charter", named_blob(self._created.checkpoint): "first model"}
        problems = problems_with(blobs, names)
        for blob, why in problems.items():
            evidence = {"cid": blob.cid, "sha256": blob.sha256.hex()}
            self._find(f"The {names[blob]} is not available: {why}", self._record.blob_blame, **evidence)
        return not problems

    def _read(self, blobs: Blobs, task: Path | None) -> None:
        created = self._created
        charter = self._record.charter(created)
        origin = blobs.load_checkpoint(created.checkpoint, created.model_hash).state
        if task:
            pinned_source(task, charter.task)
        self.scheme, self.charter = scheme_of(charter, origin, self._record.keyring, task), charter
        if (due := terms_of(charter, origin)) != created.terms:
            pairs = {name: (getattr(created.terms, name), getattr(due, name)) for name in due.__struct_fields__}
            evidence = {
                name: f"{found} on chain, {own} by the charter" for name, (found, own) in pairs.items() if found != own
            }
            self._find("The contract's terms are not those of the charter.", "founder", **evidence)

    def _find(self, what: str, blame: Blame, **evidence: str) -> None:
        party = self._created.founder if blame == "founder" else None
        self.findings.append(Finding(what, None, party, self._transaction, blame, (), evidence))
