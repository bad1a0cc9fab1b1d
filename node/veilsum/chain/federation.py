"""A deployed federation: sending to it, and reading its whole history."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from eth_account.signers.local import LocalAccount

from veilsum.chain import abi
from veilsum.chain.gas import call_gas, deployment_gas
from veilsum.chain.history import EMPTY_HASH, START, BrokenHistoryError, Head, HistoryChangedError, Log, extend_hash
from veilsum.chain.paging import WIDEST_QUERY_BLOCKS, Pager
from veilsum.chain.rpc import CallRevertedError, QueryRefusedError, Rpc, Tag
from veilsum.chain.signatures import Domain
from veilsum.chain.token import Token
from veilsum.errors import InputError, ServiceError
from veilsum_aggregator.model.events import NOBODY, Terms
from veilsum_aggregator.model.messages import BlobRef
from veilsum_aggregator.model.wire import MalformedError, encode

_CATCH_UP_PAUSES_S = (0.1, 0.4, 1.5)
_REMEMBERED_HEADS = 1024


class RevertedError(ServiceError):
    """The contract refused a transaction."""


class Federation:
    def __init__(self, rpc: Rpc, address: str, widest_query_blocks: int = WIDEST_QUERY_BLOCKS) -> None:
        self.rpc = rpc
        self.address = address.lower()
        self.domain = Domain(rpc.chain_id, self.address)
        self._pager = Pager(rpc, self.address, widest_query_blocks)
        self._heads = deque([START], _REMEMBERED_HEADS)  # the last is that of all that `new_logs` has returned
        self._has_existed = False
        self._own_block = 0  # where a transaction of ours left events that we have yet to look for

    @classmethod
    def deploy(
        cls,
        rpc: Rpc,
        founder: LocalAccount,
        terms: Terms,
        validators: Sequence[str],
        charter: tuple[bytes, BlobRef],
        model: tuple[bytes, BlobRef],
    ) -> tuple["Federation", bytes]:
        """Also returns the code that was sent. `charter` and `model` are each a hash and a place on IPFS."""
        code = abi.encode_creation(terms, validators, charter[0], encode(charter[1]), model[0], encode(model[1]))
        gas = deployment_gas(code, len(validators))
        receipt = rpc.send(founder, None, code, gas)
        if not receipt["status"] or not receipt["contractAddress"]:
            raise RevertedError(
                "The contract could not be deployed. "
                f"The chain must support Shanghai or later, and have room for {gas} gas in a block."
            )
        federation = cls(rpc, receipt["contractAddress"])
        federation._has_existed, federation._own_block = True, receipt["blockNumber"]
        return federation, code

    @property
    def history_hash(self) -> bytes:
        """Of all that `new_logs` has returned."""
        return self._heads[-1].history_hash

    def transact(self, account: LocalAccount, function: str, *arguments: object, value_wei: int = 0) -> int:
        """Returns the gas used."""
        data = abi.encode_call(function, *arguments)
        receipt = self.rpc.send(account, self.address, data, call_gas(function, arguments, data), value_wei)
        if not receipt["status"]:
            reason = abi.ERROR_NAMES.get(self.rpc.revert_data(account, self.address, data, value_wei)[:4])
            raise RevertedError(f"The contract refused {function}() from {account.address}: {reason or 'no reason'}.")
        if receipt["logs"]:
            self._own_block = receipt["blockNumber"]
        return receipt["gasUsed"]

    def pay(self, account: LocalAccount, function: str, argument: object, amount_wei: int, token: str) -> int:
        """Call `join`, `fund` or `note` with the money that it takes. `token` is as in the terms."""
        if token == NOBODY:
            return self.transact(account, function, argument, value_wei=amount_wei)
        # An approval in between would make the retry of an interrupted payment a second payment.
        if self.rpc.was_interrupted(account, self.address, abi.encode_call(function, argument)):
            with suppress(RevertedError):
                return self.transact(account, function, argument)
        gas = Token(self.rpc, token).allow(account, self.address, amount_wei)
        try:
            return gas + self.transact(account, function, argument)
        except RevertedError as error:
            if "WrongAmount" not in str(error):
                raise
            raise RevertedError(
                f"{error} The token at {token} keeps a fee on transfers, so it cannot be used."
            ) from error

    def new_logs(self) -> list[Log]:
        """Every event since the last call, proven complete by the contract's own running hash.

        Raises HistoryChangedError until `rewind` is called. After any other error, a later call carries on.
        """
        return list(self.new_stretch())

    def new_stretch(self) -> Iterable[Log]:
        """As `new_logs`, but they take no memory until they are read."""
        known = self._heads[-1]
        for _ in _tries():
            head = self._latest_head()
            if head == known != START:
                return []
            if head.block > known.block and (logs := self._pager.between(known, head)) is not None:
                self._remember(logs)
                return logs
            if known != START and self._was_reorganised(head):
                raise HistoryChangedError(
                    f"The chain was reorganised, and events of {self.address} up to block {known.block} have changed. "
                    "Read its history again."
                )
            if head.block < known.block:
                return []
        raise BrokenHistoryError(
            "The events that the RPC endpoint returned do not add up to the contract's own history hash. "
            "It is behind the chain, or drops events. Try again, or use another endpoint.",
            head.history_hash,
            self._pager.broken_block,
        )

    def has_read(self, head: Head) -> bool:
        """Whether what `new_logs` has lately returned passes through it."""
        return head in reversed(self._heads)

    def rewind(self, to: Head = START) -> None:
        """Make the next `new_logs` return everything after that head."""
        self._heads = deque([to], _REMEMBERED_HEADS)

    def _latest_head(self) -> Head:
        # Whoever missed its own transaction would send it again.
        for _ in _tries():
            if (head := self.head_at("latest")).block >= self._own_block:
                break
        self._own_block = 0
        if head == START and not self._has_existed:
            raise InputError(
                f"There is no federation at {self.address} on chain {self.domain.chain_id}. "
                "Check the address and the RPC URL."
            )
        self._has_existed = True
        return head

    def head_at(self, block: int | Tag) -> Head:
        try:
            return Head(*abi.decode_result("head", self.rpc.call(self.address, abi.encode_call("head"), block)))
        except (MalformedError, CallRevertedError):
            return START

    def _remember(self, logs: Iterable[Log]) -> None:
        for log in logs:
            head = Head(extend_hash(self.history_hash, [log]), log.block)
            if self._heads[-1].block == log.block:
                self._heads.pop()
            self._heads.append(head)

    def _was_reorganised(self, head: Head) -> bool:
        """True only on proof, which a node that is behind or drops events cannot give."""
        known = self._heads[-1]
        if self._heads[0].block < head.block <= known.block and head not in self._heads:
            return True
        with suppress(QueryRefusedError):  # it has yet to reach that block, or has forgotten its state
            if (then := self.head_at(known.block)) != START:
                return then != known
        newest = self.rpc.block("latest").number
        if newest < known.block:
            return False
        with suppress(QueryRefusedError):
            # By number, since the next request may go to a node that is further behind.
            logs = self._pager.between(START, self.head_at(newest))
            if logs is not None:
                return extend_hash(EMPTY_HASH, (log for log in logs if log.block <= known.block)) != known.history_hash
        return False


def _tries() -> Iterator[None]:
    yield
    for pause_s in _CATCH_UP_PAUSES_S:
        time.sleep(pause_s)
        yield
