"""The simulated chain's record, for the audit."""

from dataclasses import dataclass

from fault_simulation.chain import Chain
from veilsum.audit.record import Record
from veilsum.audit.report import Finding


@dataclass
class KeptRecord(Record):
    code: bytes
    chain: Chain

    is_copy = False

    def logs_since(self, known):
        return self.chain.history()

    def creation_code(self, first):
        return self.code

    def tie(self, head, getters):
        due = {"head": head.history_hash, **getters}
        wrong = [getter for getter, value in due.items() if self.chain.read(getter)[0] != value]
        return "", [Finding(f"{getter}() is not what the events lead to.") for getter in wrong]
