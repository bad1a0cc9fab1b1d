"""A party's letters, and what its protocol keeps, in SQLite. Each is committed here before it is used."""

from pathlib import Path

from veilsum.runtime.journal import Database
from veilsum_aggregator.model.letters import Letter
from veilsum_aggregator.model.wire import decode, encode

FORMAT_VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE letters (
    sender INTEGER, addressee INTEGER, number INTEGER, letter BLOB NOT NULL, delivered INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (sender, addressee, number)
);
CREATE TABLE kept (name TEXT PRIMARY KEY, data BLOB NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_PAIR = "sender = ? AND addressee = ?"


class Letterbox(Database):
    def __init__(self, path: Path, *, durable: bool = True) -> None:
        remedy = "If the file is damaged, this party cannot resume: `veilsum leave`, and found another federation."
        super().__init__(path, _SCHEMA, FORMAT_VERSION, remedy, durable=durable)

    def letter(self, sender: int, addressee: int, number: int) -> Letter | None:
        return self._first(f"{_PAIR} AND number = ?", sender, addressee, number)

    def undelivered(self, sender: int, addressee: int) -> Letter | None:
        return self._first(f"{_PAIR} AND NOT delivered", sender, addressee)

    def add(self, letter: Letter) -> None:
        row = letter.sender, letter.addressee, letter.number, encode(letter)
        self.commit([("INSERT INTO letters VALUES (?, ?, ?, ?, 0)", row)])

    def note_delivery(self, letter: Letter) -> None:
        which = letter.sender, letter.addressee, letter.number
        self.commit([(f"UPDATE letters SET delivered = 1 WHERE {_PAIR} AND number = ?", which)])

    def kept(self, name: str) -> bytes | None:
        return next((bytes(data) for (data,) in self.rows("SELECT data FROM kept WHERE name = ?", name)), None)

    def keep(self, name: str, data: bytes) -> None:
        self.commit([("INSERT INTO kept VALUES (?, ?)", (name, data))])

    def erase_kept(self) -> None:
        self.commit([("DELETE FROM kept", ())])
        self.rows("PRAGMA wal_checkpoint(TRUNCATE)")  # the write-ahead log still holds the old pages

    def _first(self, condition: str, *values: int) -> Letter | None:
        rows = self.rows(f"SELECT letter FROM letters WHERE {condition} ORDER BY number LIMIT 1", *values)
        return decode(rows[0][0], Letter) if rows else None
