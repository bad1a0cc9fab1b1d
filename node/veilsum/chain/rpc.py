"""A JSON-RPC endpoint, through web3. Its failures become ServiceError here."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import requests
from eth_account.signers.local import LocalAccount
from eth_typing import HexStr
from web3 import HTTPProvider, Web3
from web3.exceptions import ContractLogicError, Web3Exception, Web3RPCError
from web3.types import LogReceipt, TxParams, TxReceipt

from veilsum.chain.history import Log
from veilsum.errors import ServiceError

MAX_GAS = 2**24  # the cap on one transaction
_REQUEST_TIMEOUT_S = 60
_RECEIPT_TIMEOUT_S = 300
_RECEIPT_POLL_S = 0.002


class QueryRefusedError(ServiceError):
    """The endpoint answered with an error."""


class LowBalanceError(ServiceError):
    """An account cannot pay for a transaction."""


class Block(NamedTuple):
    number: int
    timestamp: int


class Rpc:
    """For one thread. It counts its accounts' nonces, so they must send through nothing else meanwhile."""

    def __init__(self, url: str, locks: Path | None = None) -> None:
        self._host = urlsplit(url).netloc.rpartition("@")[2]  # the rest of a URL often holds a secret
        session = requests.Session()
        session.trust_env = urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1")
        # A retried send can report a nonce error although it worked, and a CCIP read lets a contract pick a URL.
        provider = HTTPProvider(url, {"timeout": _REQUEST_TIMEOUT_S}, session, exception_retry_configuration=None)
        provider.global_ccip_read_enabled = False
        self._eth = Web3(provider, middleware=[]).eth
        self._nonces: dict[str, int] = {}

    @cached_property
    def chain_id(self) -> int:
        with self._translating_errors():
            return self._eth.chain_id

    def block(self, tag: Literal["latest", "safe", "finalized"]) -> Block:
        with self._translating_errors():
            block = self._eth.get_block(tag)
        return Block(block["number"], block["timestamp"])

    def gas_price_wei(self) -> int:
        with self._translating_errors():
            return self._eth.gas_price

    def balance_wei(self, address: str) -> int:
        with self._translating_errors():
            return self._eth.get_balance(Web3.to_checksum_address(address))

    def call(self, address: str, data: bytes) -> bytes:
        with self._translating_errors():
            return bytes(self._eth.call({"to": Web3.to_checksum_address(address), "data": data}))

    def logs(self, address: str, first_block: int, last_block: int) -> list[Log]:
        with self._translating_errors():
            found = self._eth.get_logs(
                {"address": Web3.to_checksum_address(address), "fromBlock": first_block, "toBlock": last_block}
            )
        return [_log(log) for log in found if len(log["topics"]) == 3]

    def creation_code(self, transaction: str) -> bytes:
        """What a transaction deployed. It is empty if that was no deployment."""
        with self._translating_errors():
            sent = self._eth.get_transaction(HexStr(transaction))
        return b"" if sent.get("to") else bytes(sent["input"])

    def send(self, account: LocalAccount, to: str | None, data: bytes, gas: int, value_wei: int = 0) -> TxReceipt:
        """Sign, send and wait until it is mined. The receipt may show a revert."""
        with self._translating_errors():
            if account.address not in self._nonces:
                self._nonces[account.address] = self._eth.get_transaction_count(account.address)
            transaction = {
                "chainId": self.chain_id,
                "nonce": self._nonces[account.address],
                "data": data,
                "value": value_wei,
                "gas": min(gas, MAX_GAS),
                "maxFeePerGas": 2 * self._eth.gas_price + self._tip_wei,  # room for the base fee to rise
                "maxPriorityFeePerGas": self._tip_wei,
            } | ({"to": Web3.to_checksum_address(to)} if to else {})
            sent = self._eth.send_raw_transaction(account.sign_transaction(transaction).raw_transaction)  # type: ignore[arg-type]
            self._nonces[account.address] += 1
            return self._eth.wait_for_transaction_receipt(sent, _RECEIPT_TIMEOUT_S, _RECEIPT_POLL_S)

    def revert_data(self, account: LocalAccount, to: str, data: bytes, value_wei: int) -> bytes:
        """Why a call fails now. It is empty if the endpoint will not say."""
        call: TxParams = {"from": account.address, "to": Web3.to_checksum_address(to), "data": data}
        with self._translating_errors():
            try:
                self._eth.call(call | {"value": Web3.to_wei(value_wei, "wei")})
            except ContractLogicError as error:
                if isinstance(error.data, str) and error.data.startswith("0x"):
                    return bytes.fromhex(error.data[2:])
        return b""

    @cached_property
    def _tip_wei(self) -> int:
        return self._eth.max_priority_fee

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (Web3RPCError, ContractLogicError) as error:
            raise QueryRefusedError(f"The chain at {self._host} refused a request: {error}") from error
        except (Web3Exception, requests.RequestException) as error:
            raise ServiceError(
                f"Cannot use the chain at {self._host} ({type(error).__name__}). "
                "Check that it is running and that its URL is right."
            ) from error


def _log(log: LogReceipt) -> Log:
    selector, prior, time = map(bytes, log["topics"])
    transaction = log["transactionHash"].to_0x_hex()
    return Log(
        log["blockNumber"], transaction, selector, int.from_bytes(prior), int.from_bytes(time), bytes(log["data"])
    )
