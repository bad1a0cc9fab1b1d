"""A ledger that keeps up with the chain, through reorganisations too."""

from collections.abc import Callable, Sequence

from veilsum.chain import abi
from veilsum.chain.connection import DroppedError
from veilsum.chain.federation import Federation
from veilsum.chain.history import START, HistoryChangedError, Log
from veilsum.chain.rpc import QueryRefusedError, Tag
from veilsum.chain.witness import Witness
from veilsum.errors import InputError
from veilsum_aggregator.model.events import Created, Entry
from veilsum_aggregator.model.wire import MalformedError
from veilsum_aggregator.round.ledger import Ledger


class Follower:
    """`ledger` is a new object after a reorganisation."""

    ledger: Ledger

    def __init__(
        self,
        federation: Federation,
        on_logs: Callable[[Sequence[Log]], None] = lambda logs: None,
    ) -> None:
        self.federation, self._on_logs = federation, on_logs
        self.latest_at = 0  # the time of the latest event
        self._asks_by_tag = True
        self._witness = Witness(federation.domain)
        self._begin()

    def sync(self, on_entry: Callable[[Entry], None] = lambda entry: None) -> bool:
        """Whether the chain had news. `on_entry` is called once the ledger has taken an entry in."""
        try:
            if self._rewound:
                self._begin()
                return True
            logs = self.federation.new_logs()
        except HistoryChangedError:
            self._begin()
            return True
        self._apply(logs, on_entry)
        return bool(logs)

    def final_block(self, tag: Tag, known: int, sync: Callable[[], object]) -> int:
        """A block up to which the ledger's events are proven to be final, or else `known`.

        What is final now need not be what we read before, so it may call `sync`.
        """
        head = None
        if self._asks_by_tag:
            try:
                head = self.federation.head_at(tag)  # one request, so no two nodes each supply half of the proof
            except (QueryRefusedError, DroppedError):  # it keeps no state as old as that, as is usual on a rollup
                self._asks_by_tag = False
        head = None if head == START else head  # some say so with an empty answer
        if (head and head.block <= known) or (final := self.federation.rpc.block(tag).number) <= known:
            return known
        if head and head.block <= final:  # or else the endpoint may take the tag for "latest" in a call
            if not self.federation.has_read(head):
                sync()
            return head.block if self.federation.has_read(head) else known
        sync()
        return final if self.is_current(final) else known

    def is_current(self, at_least: int) -> bool:
        """Whether the ledger is proven to be the history as of that block or a later one.

        A sync with no news does not prove it: a node that is behind cannot show that our branch was replaced.
        """
        rpc = self.federation.rpc
        block = max(rpc.block("latest").number, at_least)
        try:
            head = rpc.call(self.federation.address, abi.encode_call("head"), block)
            return bool(abi.decode_result("head", head)[0] == self.federation.history_hash)
        except (QueryRefusedError, MalformedError):  # this request went to a node without that block
            return False

    def _begin(self) -> None:
        self._rewound = True  # until the whole history is here again, which a flaky endpoint can put off
        self.federation.rewind()
        logs = self.federation.new_logs()
        if not logs or not isinstance(created := logs[0].entry().event, Created):
            raise InputError(f"The contract at {self.federation.address} is not a federation. Check the address.")
        self.ledger = Ledger(self.federation.domain.chain_id, self.federation.address, created)
        self.ledger.conflicts = self._witness.conflicts
        self.created_in = logs[0].transaction
        self._rewound = False
        self._apply(logs, lambda entry: None)

    def _apply(self, logs: Sequence[Log], on_entry: Callable[[Entry], None]) -> None:
        self._on_logs(logs)
        for entry in map(Log.entry, logs):
            self.ledger.apply(entry)
            self._witness.see(entry)
            self.latest_at = entry.at
            on_entry(entry)
