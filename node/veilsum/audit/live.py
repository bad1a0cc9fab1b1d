"""A federation's record on a live chain and IPFS node."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from veilsum.audit.record import Measures, Record
from veilsum.audit.report import Finding
from veilsum.chain import abi
from veilsum.chain.federation import Federation
from veilsum.chain.history import START, Head, Log
from veilsum.chain.rpc import QueryRefusedError
from veilsum.chain.token import currency_of
from veilsum.charter.units import Currency
from veilsum.errors import InputError
from veilsum_aggregator.round.ledger import Ledger

QUERY_BLOCKS = 256  # which bounds a reply, and so the memory
_TIE = "It was read from the RPC endpoint, and its events add up to the contract's running hash."


@dataclass
class LiveRecord(Record):
    federation: Federation
    connect: Callable[[Ledger], None] = lambda ledger: None
    invited_keep_rounds: int | None = None
    check_creation: Callable[[str], None] = lambda transaction: None

    is_copy = False
    poll_s = 2.0

    def logs_since(self, known: Head) -> Iterable[Log]:
        if known.history_hash != self.federation.history_hash:
            self.federation.rewind(known)
        logs = self.federation.new_stretch()
        if known == START:
            self.check_creation(next(iter(logs)).transaction)
        return logs

    def creation_code(self, first: Log) -> bytes:
        return self.federation.rpc.creation_code(first.transaction)

    def tie(self, head: Head, getters: Mapping[str, object]) -> tuple[str, list[Finding]]:
        """An endpoint that hides the latest events would have to keep up a false state too."""
        block, findings = self.federation.rpc.block("latest").number, []
        with suppress(QueryRefusedError):  # the request went to a node that lacks the block
            answers = {getter: self._ask(getter, block) for getter in getters}
            if self.federation.head_at(block) == head:
                for getter in (getter for getter in getters if answers[getter] != getters[getter]):
                    evidence = {"block": str(block), "state": _shown(answers[getter]), "due": _shown(getters[getter])}
                    what = f"The contract's {getter}() is not what its events lead to, so some are hidden or changed."
                    findings.append(Finding(what, blame="endpoint", evidence=evidence))
                return f"{_TIE} They were also compared with the rest of its state in block {block}.", findings
        return _TIE, findings

    @property
    def keep_rounds(self) -> int | None:
        return self.invited_keep_rounds

    def latest_round(self) -> int:
        return int(str(self._ask("round")))

    def reach(self, ledger: Ledger) -> None:
        self.connect(ledger)

    def measures(self, chain_round: int, transactions: Sequence[str]) -> Measures:
        with suppress(QueryRefusedError):  # many nodes forget old transactions
            return Measures(chain_round, sum(map(self.federation.rpc.gas_used, transactions)))
        return Measures(chain_round)

    def currency(self, token: str) -> Currency:
        with suppress(InputError):
            return currency_of(self.federation.rpc, token)
        return Currency("units", 0, token)

    def _ask(self, getter: str, block: int | None = None) -> object:
        answer = self.federation.rpc.call(self.domain.address, abi.encode_call(getter), block or "latest")
        return abi.decode_result(getter, answer)[0]


def _shown(value: object) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)
