"""What peers must not forget, in SQLite. Each message is committed here before it is sent."""

import sqlite3
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from veilsum.errors import InputError, ServiceError
from veilsum.peer.actions import Draft
from veilsum_aggregator.model.events import Outcome
from veilsum_aggregator.model.messages import Message
from veilsum_aggregator.model.state import State
from veilsum_aggregator.model.wire import decode, encode
from veilsum_aggregator.veils.pieces import public_key

FORMAT_VERSION = 1
_BEFORE_ANY_ROUND = -1
# Large pages, since a trainer's memory can be as large as the model. An existing file keeps its own.
_SETTINGS = "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;"
_REMEMBER = "INSERT INTO memories VALUES (?, ?) ON CONFLICT (peer) DO UPDATE SET memory = excluded.memory"  # in place
_SCHEMA = f"""
BEGIN;
CREATE TABLE messages (
    peer TEXT, round INTEGER, topic INTEGER, message BLOB NOT NULL, outcome BLOB, PRIMARY KEY (peer, round, topic)
);
CREATE TABLE openings (peer TEXT, state_hash BLOB, set_hash BLOB NOT NULL, PRIMARY KEY (peer, state_hash));
CREATE TABLE seat_keys (peer TEXT, public BLOB, private BLOB NOT NULL, round INTEGER, PRIMARY KEY (peer, public));
CREATE TABLE memories (peer TEXT PRIMARY KEY, memory BLOB NOT NULL);
CREATE TABLE pins (cid TEXT PRIMARY KEY, round INTEGER NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Database:
    """A private file with a format version. Threads may share it.

    One that is not `durable` may not outlast a power cut, and is only for a chain that would not either.
    """

    def __init__(self, path: Path, schema: str, known_version: int, remedy: str, *, durable: bool) -> None:
        path.touch(0o600)
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, check_same_thread=False)
        try:
            self._db.executescript(f"{_SETTINGS} PRAGMA synchronous = {'FULL' if durable else 'OFF'};")
            if (version := self.rows("PRAGMA user_version")[0][0]) == 0:
                self._db.executescript(schema)
        except sqlite3.Error as error:
            self.close()
            raise ServiceError(
                f"Cannot use the journal {path}: {error}. If the disk is full, free some. {remedy}"
            ) from error
        if version not in (0, known_version):
            self.close()
            raise InputError(f"{path} has format version {version}, from a later release. Upgrade Veilsum.")

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    def commit(self, statements: list[tuple[str, tuple[object, ...]]]) -> None:
        with self._lock, self._db:
            for statement, values in statements:
                self._db.execute(statement, values)

    def close(self) -> None:
        with self._lock:
            self._db.close()


class JournalFile(Database):
    """The journals of the peers on one host, for one federation."""

    def __init__(self, path: Path, *, durable: bool = True) -> None:
        remedy = (
            "If the file is damaged, wait until the round in progress is over, and then move it away. With dp.epsilon, "
            "leave the federation instead: only the journal knows how much privacy is spent."
        )
        super().__init__(path, _SCHEMA, FORMAT_VERSION, remedy, durable=durable)


class SqliteJournal:
    def __init__(self, file: JournalFile, peer: str) -> None:
        self._file, self._peer = file, peer

    def said(self, round_: int) -> dict[int, Message]:
        rows = self._file.rows("SELECT topic, message FROM messages WHERE peer = ? AND round = ?", self._peer, round_)
        return {topic: decode(message, Message) for topic, message in rows}

    def outcome(self, round_: int) -> Outcome | None:
        stored = self._one("SELECT outcome FROM messages WHERE peer = ? AND round = ? AND outcome NOT NULL", round_)
        return msgspec.json.decode(stored, type=Outcome) if stored else None

    def opened_set(self, state_hash: bytes) -> bytes | None:
        return self._one("SELECT set_hash FROM openings WHERE peer = ? AND state_hash = ?", state_hash)

    def seat_key(self, public_key: bytes) -> bytes | None:
        return self._one("SELECT private FROM seat_keys WHERE peer = ? AND public = ?", public_key)

    def seat_keys_before(self, round_: int) -> set[bytes]:
        rows = self._file.rows("SELECT public FROM seat_keys WHERE peer = ? AND round < ?", self._peer, round_)
        return {public for (public,) in rows}

    def memory(self) -> State:
        stored = self._one("SELECT memory FROM memories WHERE peer = ?")
        return State.decode(stored) if stored else State()

    def save(self, message: Message, draft: Draft) -> None:
        """All or nothing. The primary keys refuse a second message on a topic, and a second set from a state."""
        outcome = msgspec.json.encode(draft.outcome) if draft.outcome else None  # wei outgrow MessagePack's integers
        row = (self._peer, message.round, message.topic, encode(message), outcome)
        statements: list[tuple[str, tuple[object, ...]]] = [("INSERT INTO messages VALUES (?, ?, ?, ?, ?)", row)]
        if draft.opens:
            statements.append(("INSERT INTO openings VALUES (?, ?, ?)", (self._peer, draft.opens, message.inputs)))
        if draft.seat_key:
            statements.append(self._keeping(draft.seat_key, message.round))
        if draft.memory:
            statements.append((_REMEMBER, (self._peer, draft.memory.encode())))
        self._file.commit(statements)

    def remember(self, memory: State) -> None:
        self._file.commit([(_REMEMBER, (self._peer, memory.encode()))])

    def keep_first_seat_key(self, private_key: bytes) -> None:
        self._file.commit([self._keeping(private_key, _BEFORE_ANY_ROUND)])

    def erase(self, seat_keys: Iterable[bytes]) -> None:
        self._file.commit([("DELETE FROM seat_keys WHERE peer = ? AND public = ?", (self._peer, k)) for k in seat_keys])
        self._file.rows("PRAGMA wal_checkpoint(TRUNCATE)")  # the write-ahead log still holds the old pages

    def _keeping(self, private_key: bytes, round_: int) -> tuple[str, tuple[object, ...]]:
        return "INSERT INTO seat_keys VALUES (?, ?, ?, ?)", (self._peer, public_key(private_key), private_key, round_)

    def _one(self, query: str, *values: object) -> bytes | None:
        rows = self._file.rows(query, self._peer, *values)
        return bytes(rows[0][0]) if rows else None
