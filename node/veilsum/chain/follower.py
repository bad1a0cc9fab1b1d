"""A ledger that keeps up with the chain, through reorganisations too."""

from collections.abc import Callable, Sequence

from veilsum.chain.federation import Federation, HistoryChangedError
from veilsum.chain.history import Log
from veilsum.errors import InputError
from veilsum_aggregator.model.events import Created, Entry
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

    def _begin(self) -> None:
        self._rewound = True  # until the whole history is here again, which a flaky endpoint can put off
        self.federation.rewind()
        logs = self.federation.new_logs()
        if not logs or not isinstance(created := logs[0].entry().event, Created):
            raise InputError(f"The contract at {self.federation.address} is not a federation. Check the address.")
        self.ledger = Ledger(self.federation.domain.chain_id, self.federation.address, created)
        self.created_in = logs[0].transaction
        self._rewound = False
        self._apply(logs, lambda entry: None)

    def _apply(self, logs: Sequence[Log], on_entry: Callable[[Entry], None]) -> None:
        self._on_logs(logs)
        for entry in map(Log.entry, logs):
            self.ledger.apply(entry)
            self.latest_at = entry.at
            on_entry(entry)
