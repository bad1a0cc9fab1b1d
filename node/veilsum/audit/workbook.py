"""An audit's working papers, in SQLite: they keep its memory flat, and let it resume."""

import sqlite3
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from veilsum.audit.report import Finding, Part
from veilsum.audit.summaries import RoundPapers, RoundSummary
from veilsum.chain.history import START, Head, Log, extend_hash
from veilsum.chain.signatures import Domain
from veilsum.errors import InputError, ServiceError

T = TypeVar("T")
FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"VSAW")
_ROWS_AT_ONCE = 200
# `place` is an event's number in the history, from 1. What was found at an event has its place.
_SCHEMA = f"""
BEGIN;
CREATE TABLE logs (place INTEGER PRIMARY KEY, selector BLOB, block INTEGER, history_hash BLOB, data BLOB);
CREATE TABLE rounds (number INTEGER PRIMARY KEY, place INTEGER, data BLOB, papers BLOB);
CREATE TABLE parts (place INTEGER, round INTEGER, address TEXT, data BLOB);
CREATE INDEX parts_by_round ON parts (round);
CREATE INDEX parts_by_address ON parts (address);
CREATE TABLE findings (place INTEGER, round INTEGER, withstood INTEGER, blame TEXT, data BLOB);
CREATE TABLE progress (federation TEXT, scope TEXT, place INTEGER);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Workbook:
    """With no path, it goes when it is closed. One thread writes, and any may read."""

    def __init__(self, path: Path | None, domain: Domain) -> None:
        self._lock, self._name = threading.RLock(), path or "a temporary file"
        self.is_kept = path is not None
        try:
            if path and not path.exists():
                path.touch(0o600)
            self._db = sqlite3.connect(path or "", timeout=0, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"Cannot write {path}: {error}. Give --resume a file in a folder that exists.") from error
        try:
            self._open(f"{domain.address} on chain {domain.chain_id}")
        except BaseException:
            self._db.close()
            raise

    def close(self) -> None:
        """What was not committed is dropped."""
        with self._lock:
            self._db.close()

    @property
    def head(self) -> Head:
        rows = self._run("SELECT history_hash, block FROM logs ORDER BY place DESC LIMIT 1")
        return Head(*rows[0]) if rows else START

    def append(self, logs: Iterable[Log]) -> None:
        """All or none."""
        history_hash = self.head.history_hash
        with self._lock, self._db:
            for log in logs:
                history_hash = extend_hash(history_hash, [log])
                row = log.selector, log.block, history_hash, msgspec.msgpack.encode(log)
                self._run("INSERT INTO logs VALUES (NULL, ?, ?, ?, ?)", *row)

    def logs(self, after: int, selectors: Collection[bytes] = ()) -> Iterator[tuple[int, Log]]:
        """With their places."""
        only = f"selector IN ({', '.join('?' * len(selectors))})" if selectors else "1"
        for place, data in self._paged("logs", only, *selectors, after=after):
            yield place, msgspec.msgpack.decode(data, type=Log)

    def resume(self, scope: str) -> int:
        """The place up to which an audit of that scope is done. Blobs that were missing are looked for again."""
        ((earlier, place),) = self._run("SELECT scope, place FROM progress")
        ((missed,),) = self._run("SELECT min(place) FROM findings WHERE blame IN ('storage', 'copy') AND NOT withstood")
        place = 0 if earlier != scope else min(place, missed - 1) if missed else place
        for table in ("rounds", "parts", "findings"):
            self._run(f"DELETE FROM {table} WHERE place > ?", place)
        self._run("UPDATE progress SET scope = ?", scope)
        self.commit(place)
        return int(place)

    def clear(self) -> None:
        self._run("DELETE FROM logs")
        self.resume("")

    def add_findings(self, place: int, findings: Iterable[Finding], *, withstood: bool) -> None:
        for finding in findings:
            row = place, finding.chain_round, withstood, finding.blame, msgspec.json.encode(finding)
            self._run("INSERT INTO findings VALUES (?, ?, ?, ?, ?)", *row)

    def add_round(self, place: int, summary: RoundSummary, papers: RoundPapers, parts: Sequence[Part]) -> None:
        encode, number = msgspec.json.encode, summary.chain_round
        for part in parts:
            self._run("INSERT INTO parts VALUES (?, ?, ?, ?)", place, number, part.address, encode(part))
        self._run("INSERT INTO rounds VALUES (?, ?, ?, ?)", number, place, encode(summary), encode(papers))

    def commit(self, place: int) -> None:
        self._run("UPDATE progress SET place = ?", place)
        self._run("COMMIT")

    def rounds(self, first: int = 0) -> Iterator[RoundSummary]:
        return self._decoded(RoundSummary, "rounds", "1", after=first - 1)

    def papers(self, number: int) -> RoundPapers | None:
        rows = self._run("SELECT papers FROM rounds WHERE number = ?", number)
        return msgspec.json.decode(rows[0][0], type=RoundPapers) if rows else None

    def parts_in(self, number: int) -> Iterator[Part]:
        return self._decoded(Part, "parts", "round = ?", number)

    def parts_of(self, address: str) -> Iterator[Part]:
        return self._decoded(Part, "parts", "address = ?", address)

    def epsilons(self) -> dict[str, float]:
        """What each member has spent."""
        spent = "max(json_extract(CAST(data AS TEXT), '$.epsilon'))"
        return dict(self._run(f"SELECT address, {spent} AS spent FROM parts GROUP BY address HAVING spent NOT NULL"))

    def findings(self, *, withstood: bool) -> list[Finding]:
        return list(self._decoded(Finding, "findings", "withstood = ?", withstood))

    def _open(self, federation: str) -> None:
        try:
            self._db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            if not self._db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                self._db.executescript(_SCHEMA)
            marks = [self._db.execute(f"PRAGMA {mark}").fetchone()[0] for mark in ("application_id", "user_version")]
        except sqlite3.Error as error:
            raise InputError(f"Cannot use {self._name}: {error}. Give --resume a file for this audit alone.") from error
        if marks[0] != _APPLICATION:
            raise InputError(f"{self._name} is another program's database. Give --resume a new file.")
        if marks[1] != FORMAT_VERSION:
            raise InputError(f"{self._name} has format {marks[1]}, from a later release. Upgrade Veilsum.")
        if not (rows := self._run("SELECT federation FROM progress")):
            self._run("INSERT INTO progress VALUES (?, '', 0)", federation)
            self.commit(0)
        elif rows[0][0] != federation:
            raise InputError(f"{self._name} is an audit of {rows[0][0]}. Give --resume a new file.")

    def _run(self, statement: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._db.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            remedy = "If the disk is full, free some. If the file is damaged, delete it."
            raise ServiceError(f"The audit cannot keep its papers in {self._name}: {error}. {remedy}") from error

    def _paged(self, table: str, condition: str, *values: object, after: int = -1) -> Iterator[tuple[int, bytes]]:
        """No cursor stays open, so that writing can go on meanwhile."""
        query = f"SELECT rowid, data FROM {table} WHERE {condition} AND rowid > ? ORDER BY rowid LIMIT {_ROWS_AT_ONCE}"
        while rows := self._run(query, *values, after):
            yield from rows
            after = rows[-1][0]

    def _decoded(self, kind: type[T], table: str, condition: str, *values: object, after: int = -1) -> Iterator[T]:
        rows = self._paged(table, condition, *values, after=after)
        return (msgspec.json.decode(data, type=kind) for _, data in rows)
