"""A check that a peer which has withdrawn some rows does not start again with all of them."""

from veilsum.errors import InputError
from veilsum.runtime.journal import SqliteJournal
from veilsum_aggregator.model.state import State

_ROWS, _HAS_WITHDRAWN = "rows", "has_withdrawn"  # facts of the memory


def note_withdrawal(journal: SqliteJournal) -> None:
    """What was learnt from the rows goes too."""
    journal.remember(State({}, {**journal.memory().facts, _HAS_WITHDRAWN: True}))


def check_rows(journal: SqliteJournal, rows: int, *, for_good: bool) -> None:
    memory = journal.memory()
    if memory.facts.get(_HAS_WITHDRAWN) and rows >= memory.facts.get(_ROWS, rows + 1):
        raise InputError(
            f"This peer has withdrawn some rows, but --data has {rows:,}, and had {memory.facts[_ROWS]:,} "
            "before. Take them out. Any new rows can be added after this start."
        )
    if for_good and (memory.facts.get(_ROWS) != rows or memory.facts.get(_HAS_WITHDRAWN)):
        journal.remember(State(memory.arrays, {**memory.facts, _ROWS: rows, _HAS_WITHDRAWN: False}))
