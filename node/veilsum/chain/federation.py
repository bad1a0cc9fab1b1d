"""A deployed federation: sending to it, and reading its whole history."""

from collections.abc import Sequence

from eth_account.signers.local import LocalAccount

from veilsum.chain import abi
from veilsum.chain.history import EMPTY_HASH, Log, extend_hash
from veilsum.chain.rpc import MAX_GAS, QueryRefusedError, Rpc
from veilsum.chain.signatures import Domain
from veilsum.errors import InputError, ServiceError
from veilsum_aggregator.model.events import Terms
from veilsum_aggregator.model.messages import BlobRef
from veilsum_aggregator.model.wire import MalformedError, encode

# Limits are generous rather than estimated, since a rival's transaction can make an estimate too low.
_BASE_GAS = 1_000_000  # covers seating a committee from the longest list of validators
_GAS_PER_BYTE = 1_000  # covers a new storage slot for each address in the call
_WIDEST_QUERY_BLOCKS = 4096


class RevertedError(ServiceError):
    """The contract refused a transaction."""


class HistoryChangedError(ServiceError):
    """A reorganisation took back events that were already read. `Federation.rewind` starts again."""


class Federation:
    def __init__(self, rpc: Rpc, address: str) -> None:
        self.rpc = rpc
        self.address = address.lower()
        self.domain = Domain(rpc.chain_id, self.address)
        self.history_hash = EMPTY_HASH  # of all that `new_logs` has returned
        self._last_block = 0
        self._query_blocks = _WIDEST_QUERY_BLOCKS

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
        receipt = rpc.send(founder, None, code, MAX_GAS)
        if not receipt["status"] or not receipt["contractAddress"]:
            raise RevertedError("The contract could not be deployed. The chain must support Shanghai or later.")
        return cls(rpc, receipt["contractAddress"]), code

    def transact(self, account: LocalAccount, function: str, *arguments: object, value_wei: int = 0) -> int:
        """Returns the gas used."""
        data = abi.encode_call(function, *arguments)
        receipt = self.rpc.send(account, self.address, data, _BASE_GAS + _GAS_PER_BYTE * len(data), value_wei)
        if not receipt["status"]:
            reason = abi.ERROR_NAMES.get(self.rpc.revert_data(account, self.address, data, value_wei)[:4])
            raise RevertedError(f"The contract refused {function}() from {account.address}: {reason or 'no reason'}.")
        return receipt["gasUsed"]

    def new_logs(self) -> list[Log]:
        """Every event since the last call, proven complete by the contract's own running hash."""
        try:
            history_hash, block = abi.decode_result("head", self.rpc.call(self.address, abi.encode_call("head")))
        except (MalformedError, QueryRefusedError) as error:
            raise InputError(
                f"There is no federation at {self.address} on chain {self.domain.chain_id}. "
                "Check the address and the RPC URL."
            ) from error
        pages: list[list[Log]] = []
        last_block = block
        # Backwards, since each event names the block of the one before: quiet stretches cost nothing.
        while block > self._last_block and (page := self._page_ending_at(block)) and page[0].prior < block:
            pages.append(page)
            block = page[0].prior
        logs = [log for page in reversed(pages) for log in page]
        if extend_hash(self.history_hash, logs) != history_hash:
            raise ServiceError(
                "The events that the RPC endpoint returned do not add up to the contract's own history hash. "
                "It drops events, or the chain was reorganised. Try again, or use another endpoint."
            )
        self.history_hash, self._last_block = history_hash, last_block
        return logs

    def rewind(self) -> None:
        """Make the next `new_logs` return everything from the start."""
        self.history_hash, self._last_block = EMPTY_HASH, 0

    def _page_ending_at(self, block: int) -> list[Log]:
        while True:
            try:
                return self.rpc.logs(self.address, max(block - self._query_blocks, self._last_block) + 1, block)
            except QueryRefusedError:
                # Endpoints cap the range of a query, and have no common way to say so.
                if self._query_blocks == 1:
                    raise
                self._query_blocks //= 2
