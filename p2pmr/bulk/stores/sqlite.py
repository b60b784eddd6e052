"""The embedded queue and status store: one SQLite file, for the processes of one host."""

import os
import socket
import sqlite3
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from p2pmr.bulk.stores.interfaces import Lease, Queue, Status
from p2pmr.errors import StoreError

FORMAT = 1
LOCK_SECONDS = 30.0
_AFTER_ANY_KEY = "\U0010ffff"
_TABLES = """
CREATE TABLE store (format INTEGER NOT NULL, host TEXT NOT NULL);
CREATE TABLE status (name TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (name, key));
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, queue TEXT, due REAL, deliveries INTEGER, body BLOB
);
CREATE INDEX messages_by_due ON messages (queue, due, id);
"""


class Database:
    """Each transaction is one call of `run` or `run_many`, so none spans anybody's code."""

    def __init__(self, path: Path, lock_seconds: float = LOCK_SECONDS) -> None:
        self._path, self._lock_seconds = path, lock_seconds
        self._lock = threading.Lock()
        try:
            if not path.exists():
                _create(path)
            self._connection = sqlite3.connect(
                path, timeout=lock_seconds, isolation_level=None, check_same_thread=False
            )
        except (sqlite3.Error, OSError) as error:
            raise self._explained(error) from None
        # A power cut may lose the last commits, whose tasks are then done again.
        self.run("PRAGMA synchronous = NORMAL")
        ((found, host),) = self.run("SELECT format, host FROM store")
        if found != FORMAT:
            raise StoreError(
                f"{path} has format {found}, and this p2pmr reads format {FORMAT}; upgrade p2pmr"
            )
        if host != socket.gethostname():
            raise StoreError(
                f"the job store {path.parent} belongs to the host {host}, and SQLite cannot be shared "
                "between hosts; give another folder as --store"
            )

    def run(self, statement: str, *parameters: Any) -> list[Any]:
        with self._lock:
            try:
                return self._connection.execute(statement, parameters).fetchall()
            except sqlite3.Error as error:
                raise self._explained(error) from None

    def run_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        with self._lock:
            try:
                with self._connection:
                    self._connection.execute("BEGIN IMMEDIATE")
                    self._connection.executemany(statement, rows)
            except sqlite3.Error as error:
                raise self._explained(error) from None

    def __del__(self) -> None:
        if hasattr(self, "_connection"):
            self._connection.close()

    def _explained(self, error: Exception) -> StoreError:
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            return StoreError(
                f"{self._path} stayed locked for {self._lock_seconds:g} s; "
                "a stopped process may hold the lock: continue it or end it"
            )
        return StoreError(f"cannot use the job store {self._path}: {error}")


def _create(path: Path) -> None:
    """Aside and then linked, so that processes that start together see a whole database or none."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    connection = sqlite3.connect(draft, isolation_level=None)
    try:
        connection.executescript("PRAGMA synchronous = OFF;" + _TABLES)
        connection.execute("INSERT INTO store VALUES (?, ?)", (FORMAT, socket.gethostname()))
        connection.execute("PRAGMA journal_mode = WAL").fetchall()
        connection.close()
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        os.link(draft, path)
    except FileExistsError:
        pass
    finally:
        connection.close()
        draft.unlink()


class SqliteQueue(Queue):
    def __init__(self, database: Database) -> None:
        self._database = database

    def send(self, queue: str, bodies: Sequence[bytes]) -> None:
        rows = [(queue, body) for body in bodies]
        self._database.run_many("INSERT INTO messages VALUES (NULL, ?, 0, 0, ?)", rows)

    def receive(self, queue: str, seconds: float) -> Lease | None:
        first = "SELECT id FROM messages WHERE queue = ? AND due <= ? ORDER BY due, id LIMIT 1"
        now = time.time()
        if not self._database.run(first, queue, now):  # an idle worker takes no write lock
            return None
        take = f"UPDATE messages SET due = ?, deliveries = deliveries + 1 WHERE id = ({first})"
        for number, deliveries, body in self._database.run(
            take + " RETURNING id, deliveries, body", now + seconds, queue, now
        ):
            return Lease(queue, f"{number}/{deliveries}", body)
        return None

    def renew(self, lease: Lease, seconds: float) -> None:
        statement = "UPDATE messages SET due = ? WHERE id = ? AND deliveries = ?"
        self._database.run(statement, time.time() + seconds, *lease.receipt.split("/"))

    def finish(self, lease: Lease) -> None:
        self._database.run("DELETE FROM messages WHERE id = ? AND deliveries = ?", *lease.receipt.split("/"))

    def drop(self, queue: str) -> None:
        self._database.run("DELETE FROM messages WHERE queue = ?", queue)


class SqliteStatus(Status):
    def __init__(self, database: Database) -> None:
        self._database = database

    def put_if_absent(self, table: str, key: str, value: bytes) -> bytes:
        statement = (
            "INSERT INTO status VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = value RETURNING value"
        )
        return bytes(self._database.run(statement, table, key, value)[0][0])

    def put(self, table: str, key: str, value: bytes) -> None:
        self._database.run("INSERT OR REPLACE INTO status VALUES (?, ?, ?)", table, key, value)

    def get(self, table: str, key: str) -> bytes | None:
        rows = self._database.run("SELECT value FROM status WHERE name = ? AND key = ?", table, key)
        return rows[0][0] if rows else None

    def keys(self, table: str, prefix: str) -> list[str]:
        return [key for (key,) in self._in_range("SELECT key", table, prefix, "ORDER BY key")]

    def scan(self, table: str, prefix: str) -> dict[str, bytes]:
        return dict(self._in_range("SELECT key, value", table, prefix, "ORDER BY key"))

    def delete(self, table: str, prefix: str) -> None:
        self._in_range("DELETE", table, prefix)

    def _in_range(self, verb: str, table: str, prefix: str, order: str = "") -> list[Any]:
        statement = f"{verb} FROM status WHERE name = ? AND key >= ? AND key < ? {order}"
        return self._database.run(statement, table, prefix, prefix + _AFTER_ANY_KEY)
