"""A chain with a pool of waiting transactions, late finality and reorganisations. Anvil executes its blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any

from fault_simulation.anvil import Anvil
from fault_simulation.timeline import EPOCH, Timeline
from veilsum.chain import abi
from veilsum.chain.history import Log
from veilsum_aggregator.model.events import Event

BLOCK_S = 4
_GAS = 2**24


@dataclass(eq=False)
class Transaction:
    sender: str
    to: str | None
    data: bytes
    gas: int = _GAS
    value_wei: int = 0
    due: float = 0  # no earlier block takes it
    insistent: bool = False  # its sender sees to it that it survives a reorganisation
    receipt: dict[str, Any] | None = None


@dataclass(frozen=True)
class Block:
    number: int
    timestamp: int
    final: int  # the newest final block, as a node that has got this far knows it
    head: bytes  # what the contract's head() answers
    transactions: Sequence[Transaction] = ()
    logs: Sequence[Log] = ()
    undo: tuple[str, int] | None = None  # anvil's snapshot and height from before it

    @cached_property
    def events(self) -> list[Event]:
        return [log.entry().event for log in self.logs]


class Chain:
    """`blocks` is a new list after a reorganisation, so a node can stay on the old one."""

    def __init__(self, anvil: Anvil, timeline: Timeline, rng: Random, finality_blocks: int) -> None:
        anvil.reset()
        self.anvil, self._timeline, self._rng, self._finality_blocks = anvil, timeline, rng, finality_blocks
        self.blocks = [Block(0, EPOCH, 0, b"")]
        self.pool: list[Transaction] = []
        self.watchers: list[Callable[[Block], None]] = []
        self.contract = ""
        self.final = 0
        self.jammed_until = 0.0
        self._height = 0  # anvil's own, which is told of empty blocks only when a full one follows

    def history(self) -> list[Log]:
        return [log for block in self.blocks for log in block.logs]

    def read(self, function: str, *arguments: object) -> tuple[Any, ...]:
        return abi.decode_result(function, self._call(function, *arguments))

    def balance_wei(self) -> int:
        return int(self.anvil.ask("eth_getBalance", self.contract, "latest"), 16)

    def execute(self, transactions: Sequence[Transaction]) -> None:
        """In a block of their own, which is final at once."""
        self._timeline.sleep(1)
        self.final = len(self.blocks)
        self._mine(transactions, int(self._timeline.now))

    def keep_mining(self) -> None:
        self._mine(self._take(), int(self._timeline.now))
        self._timeline.after(BLOCK_S, self.keep_mining)

    def reorganise(self, depth: int, survives: Callable[[Transaction], bool]) -> bool:
        """Replace the newest blocks, as far as they are not final. Whether any transaction was in them."""
        kept = max(len(self.blocks) - depth, self.final + 1)
        self.blocks, replaced = self.blocks[:kept], self.blocks[kept:]
        undo = next((block.undo for block in replaced if block.undo), None)
        if undo:
            snapshot, self._height = undo
            self.anvil.ask("evm_revert", snapshot)
        for transaction in (transaction for block in replaced for transaction in block.transactions):
            if transaction.insistent or survives(transaction):
                transaction.due = self._timeline.now + self._rng.choice([0, self._rng.uniform(0, 10 * BLOCK_S)])
                self.pool.append(transaction)
        for block in replaced:
            self._mine(self._take() if self._rng.random() < 0.5 else [], block.timestamp)
        return undo is not None

    def _take(self) -> list[Transaction]:
        now = self._timeline.now
        taken = [transaction for transaction in self.pool if max(transaction.due, self.jammed_until) <= now]
        self.pool = [transaction for transaction in self.pool if transaction not in taken]
        self._rng.shuffle(taken)
        return taken

    def _mine(self, transactions: Sequence[Transaction], timestamp: int) -> None:
        number = len(self.blocks)
        self.final = max(self.final, number - self._finality_blocks)
        if not transactions:
            self.blocks.append(Block(number, timestamp, self.final, self.blocks[-1].head))
            return
        undo = self.anvil.ask("evm_snapshot"), self._height
        if empty := number - 1 - self._height:
            self.anvil.ask("anvil_mine", empty)
        for transaction in transactions:
            self.anvil.ask("eth_sendTransaction", _request(transaction))
        self.anvil.ask("evm_mine", timestamp)
        self._height, logs = number, []
        for transaction, receipt in zip(transactions, self.anvil.ask("eth_getBlockReceipts", hex(number)), strict=True):
            assert receipt["from"] == transaction.sender, "anvil changed the order"
            self.contract = receipt["contractAddress"] or self.contract
            logs += [_log(number, log) for log in receipt["logs"]]
            counts = {key: int(receipt[key], 16) for key in ("status", "gasUsed", "blockNumber")}
            transaction.receipt = receipt | counts
        assert all(log.time == timestamp for log in logs), "anvil changed the time"
        self.blocks.append(Block(number, timestamp, self.final, self._call("head"), transactions, logs, undo))
        for watch in self.watchers:
            watch(self.blocks[-1])

    def _call(self, function: str, *arguments: object) -> bytes:
        call = {"to": self.contract, "data": "0x" + abi.encode_call(function, *arguments).hex()}
        return bytes.fromhex(self.anvil.ask("eth_call", call, "latest")[2:])


def _request(transaction: Transaction) -> dict[str, object]:
    amounts = {"gas": hex(min(transaction.gas, _GAS)), "gasPrice": hex(10**9), "value": hex(transaction.value_wei)}
    return {"from": transaction.sender, "to": transaction.to, "data": "0x" + transaction.data.hex(), **amounts}


def _log(block: int, log: dict[str, Any]) -> Log:
    selector, prior, time = log["topics"]
    data = bytes.fromhex(log["data"][2:])
    return Log(block, log["transactionHash"], bytes.fromhex(selector[2:]), int(prior, 16), int(time, 16), data)
