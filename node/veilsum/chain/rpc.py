"""A chain, through a JSON-RPC endpoint. Every failure is a ServiceError."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from eth_account.signers.local import LocalAccount

from veilsum.chain import replies
from veilsum.chain.anchor import HISTORY_SLOT, Header, StateProof, header_from, proof_from
from veilsum.chain.endpoint import CallRevertedError, Endpoint, QueryRefusedError
from veilsum.chain.fees import MAX_GAS, Market, Quote
from veilsum.chain.history import Log
from veilsum.chain.replies import Receipt
from veilsum.chain.sending import LowBalanceError, NonceTakenError, Payload, Sender

__all__ = ["MAX_GAS", "Block", "CallRevertedError", "LowBalanceError", "NonceTakenError", "QueryRefusedError", "Rpc"]

Tag = Literal["latest", "safe", "finalized"]


class Block(NamedTuple):
    number: int
    timestamp: int


class Rpc:
    """For one thread. Processes that send with the same key must be given the same folder as `locks`."""

    def __init__(self, url: str, locks: Path | None = None) -> None:
        self._endpoint = Endpoint(url)
        self._market = Market(self._endpoint)
        self._locks = locks
        self._senders: dict[str, Sender] = {}
        self.fees_paid_wei = 0  # for all that `send` has returned a receipt of

    @cached_property
    def chain_id(self) -> int:
        return self._endpoint.ask(replies.quantity, "eth_chainId")

    def block(self, tag: Tag) -> Block:
        """Raises QueryRefusedError if the endpoint does not know the tag."""
        return self._endpoint.ask(_block, "eth_getBlockByNumber", tag, False)

    def gas_price_wei(self) -> int:
        return self._endpoint.ask(replies.quantity, "eth_gasPrice")

    def quote(self) -> Quote:
        return self._market.recent_quote()

    def balance_wei(self, address: str) -> int:
        return self._endpoint.ask(replies.quantity, "eth_getBalance", address, "latest")

    def call(self, address: str, data: bytes, block: int | Tag = "latest") -> bytes:
        call = {"to": address, "data": f"0x{data.hex()}"}
        return self._endpoint.ask(replies.data, "eth_call", call, hex(block) if isinstance(block, int) else block)

    def logs(self, address: str, first_block: int, last_block: int) -> list[Log]:
        query = {"address": address, "fromBlock": hex(first_block), "toBlock": hex(last_block)}
        return self._endpoint.ask(replies.logs, "eth_getLogs", query)

    def creation_code(self, transaction: str) -> bytes:
        """What a transaction deployed. It is empty if that was no deployment."""
        return self._endpoint.ask(_deployed, "eth_getTransactionByHash", transaction)

    def gas_used(self, transaction: str) -> int:
        return self._endpoint.ask(_gas_used, "eth_getTransactionReceipt", transaction)

    def header(self, number: int) -> Header:
        return self._endpoint.ask(header_from, "eth_getBlockByNumber", hex(number), False)

    def state_proof(self, address: str, block: int) -> StateProof:
        """Of the contract's code and history hash. Raises QueryRefusedError if the endpoint gives none."""
        code = self._endpoint.ask(replies.data, "eth_getCode", address, hex(block))
        slots = [f"0x{HISTORY_SLOT.hex()}"]
        return self._endpoint.ask(partial(proof_from, code), "eth_getProof", address, slots, hex(block))

    def send(self, account: LocalAccount, to: str | None, data: bytes, gas: int, value_wei: int = 0) -> Receipt:
        """Sign, send and wait until it is mined. The receipt may show a revert.

        If this fails or is interrupted, sending the same payload next resumes it rather than repeats it.
        """
        cap_wei = self.quote().fees.cap_wei  # now, since a failure after the receipt would have it sent again
        receipt = self._sender(account).send(Payload(to, data, gas, value_wei))
        self.fees_paid_wei += receipt["feeWei"] or receipt["gasUsed"] * cap_wei
        return receipt

    def submit(self, account: LocalAccount, payload: Payload, bonus_wei: int) -> None:
        """Send it once, with that much over the going tip, and do not wait. It is for a local chain."""
        self._sender(account).submit(payload, bonus_wei)

    def was_interrupted(self, account: LocalAccount, to: str, data: bytes) -> bool:
        """Whether the account's last send was this call, with no value, and nobody learnt how it ended."""
        return self._sender(account).was_interrupted(Payload(to, data, 0, 0))

    def revert_data(self, account: LocalAccount, to: str, data: bytes, value_wei: int) -> bytes:
        """Why a call fails now. It is empty if the endpoint will not say."""
        call = {"from": account.address, "to": to, "data": f"0x{data.hex()}", "value": hex(value_wei)}
        try:
            self._endpoint.ask(replies.data, "eth_call", call, "latest")
        except QueryRefusedError as error:
            return error.data if isinstance(error, CallRevertedError) else b""
        return b""

    def _sender(self, account: LocalAccount) -> Sender:
        if account.address not in self._senders:
            self._senders[account.address] = Sender(self._endpoint, self._market, self.chain_id, account, self._locks)
        return self._senders[account.address]


def _block(header: Any) -> Block:
    return Block(replies.quantity(header["number"]), replies.quantity(header["timestamp"]))


def _gas_used(receipt: Any) -> int:
    return replies.quantity(receipt["gasUsed"])


def _deployed(transaction: Any) -> bytes:
    return b"" if transaction.get("to") else replies.data(transaction["input"])
