"""The embedded queue and status store: one SQLite file, for the processes of one host."""

import os
import socket
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from p2pmr.common.atomic import drafting
from p2pmr.common.formats import check_version
from p2pmr.errors import StoreError
from p2pmr.jobs.stores.interfaces import Lease, Queue, Status, StoreFull

FORMAT = 1
LOCK_SECONDS = 30.0
RESERVE_BYTES = 256 << 10
"""Even a delete needs room in SQLite's log, so a file keeps this much for the day that the disk is full."""
_DELETED_AT_ONCE = 16
_NO_INDEX = ("SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_SHMOPEN")
_FULL = ("SQLITE_FULL", "SQLITE_IOERR_WRITE")  # the second is what a quota gives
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
    """One SQLite file. Each transaction is one call of `run` or `run_many`, so none spans other code."""

    def __init__(self, path: Path, lock_seconds: float = LOCK_SECONDS) -> None:
        self._path, self._lock_seconds = path, lock_seconds
        self._lock, self._reserve = threading.Lock(), path.with_name("reserve")
        try:
            if not path.exists():
                _create(path)
            self._connection = self._connect()
        except (sqlite3.Error, OSError) as error:
            raise self._explained(error) from None
        self._is_set_up = False
        ((found, host),) = self.run("SELECT format, host FROM store")
        check_version(path, found, FORMAT, StoreError)
        if host != socket.gethostname():
            raise StoreError(
                f"the job store {path.parent} belongs to the host {host}, and SQLite cannot be shared "
                "between hosts; give another folder as --store"
            )
        self._fill_reserve()

    def run(self, statement: str, *parameters: Any) -> list[Any]:
        return self._use(lambda connection: connection.execute(statement, parameters).fetchall())

    def run_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        def insert(connection: sqlite3.Connection) -> list[Any]:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                return connection.executemany(statement, rows).fetchall()

        self._use(insert)

    def run_even_if_full(self, statement: str, *parameters: Any) -> list[Any]:
        """Run a small write, in the room of the reserve if there is no other."""
        with suppress(StoreFull):
            return self.run(statement, *parameters)
        with suppress(StoreFull), self._reserve_spent():
            return self.run(statement, *parameters)
        return self._run_in_place(statement, *parameters)

    def delete(self, table: str, condition: str, *parameters: Any) -> None:
        """Delete rows. On a full disk, that takes many small transactions."""
        with suppress(StoreFull):
            self.run(f"DELETE FROM {table} WHERE {condition}", *parameters)
            return
        some = f"SELECT rowid FROM {table} WHERE {condition} LIMIT {_DELETED_AT_ONCE}"

        def delete_some(connection: sqlite3.Connection) -> list[Any]:
            connection.execute("PRAGMA secure_delete = FAST")  # or each freed page would go through the log
            return connection.execute(
                f"DELETE FROM {table} WHERE rowid IN ({some}) RETURNING 1", parameters
            ).fetchall()

        with suppress(StoreFull), self._reserve_spent():
            while self._use(delete_some):
                self._empty_log()
            return
        self._run_in_place(f"DELETE FROM {table} WHERE {condition}", *parameters)

    def shrink(self) -> None:
        """Give the file's unused pages back to the disk, as far as there is room to move them."""

        def some_pages(connection: sqlite3.Connection) -> list[Any]:
            connection.executescript("PRAGMA incremental_vacuum(16)")
            return []

        if self.run("PRAGMA auto_vacuum") == [(0,)] or self.run("PRAGMA freelist_count")[0][0] < 256:
            return
        with suppress(StoreFull), self._reserve_spent():
            while self.run("PRAGMA freelist_count")[0][0]:
                try:
                    self._use(some_pages)
                except StoreFull:
                    self._empty_log()
                    self._use(some_pages)

    def _run_in_place(self, statement: str, *parameters: Any) -> list[Any]:
        """Run a write with SQLite's rollback log in memory: a last resort, as a crash would tear it."""
        with self._lock:
            try:
                with self._alone() as alone:
                    alone.execute("PRAGMA busy_timeout = 1000")  # a worker has the store open for good
                    alone.execute("PRAGMA journal_mode = MEMORY").fetchall()
                    try:
                        return alone.execute(statement, parameters).fetchall()
                    finally:
                        alone.execute("PRAGMA journal_mode = WAL").fetchall()
            except sqlite3.Error as error:
                raise StoreFull(
                    f"cannot write to the full job store {self._path}: {error}; make a little room"
                ) from None

    @contextmanager
    def _alone(self) -> Iterator[sqlite3.Connection]:
        """Yields a connection that shuts out all others, and so needs no file for a shared index."""
        self._connection.close()
        self._connection, self._is_set_up = self._connect(), False
        with closing(self._connect()) as alone:
            alone.execute("PRAGMA locking_mode = EXCLUSIVE")
            yield alone

    @contextmanager
    def _reserve_spent(self) -> Iterator[None]:
        with suppress(OSError):
            os.truncate(self._reserve, 0)
        try:
            self._empty_log()
            yield
        finally:
            self._empty_log()
            self._fill_reserve()

    def _empty_log(self) -> None:
        with suppress(StoreFull):
            self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    def _fill_reserve(self) -> None:
        with suppress(OSError), self._reserve.open("ab", buffering=0) as reserve:
            reserve.write(os.urandom(max(0, RESERVE_BYTES - reserve.tell())))  # zeros may take no room

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self._path, timeout=self._lock_seconds, isolation_level=None, check_same_thread=False
        )

    def _use(self, work: Callable[[sqlite3.Connection], list[Any]]) -> list[Any]:
        with self._lock:
            try:
                try:
                    if not self._is_set_up:
                        # A power cut may lose the last commits, whose tasks are then done again.
                        self._connection.execute("PRAGMA synchronous = NORMAL")
                        self._is_set_up = True
                    return work(self._connection)
                except sqlite3.Error as error:
                    if _name(error) not in _NO_INDEX:
                        raise
                with self._alone() as alone:  # there is no room for the index that processes share
                    return work(alone)
            except sqlite3.Error as error:
                raise self._explained(error) from None

    def __del__(self) -> None:
        if hasattr(self, "_connection"):
            self._connection.close()

    def _explained(self, error: Exception) -> StoreError:
        if _name(error) in _FULL:
            return StoreFull(
                f"cannot write to the job store {self._path}: {error}; make room, as with `p2pmr job rm`"
            )
        if _name(error).startswith("SQLITE_BUSY"):
            return StoreError(
                f"{self._path} stayed locked for {self._lock_seconds:g} s; "
                "a stopped process may hold the lock: continue it or end it"
            )
        return StoreError(f"cannot use the job store {self._path}: {error}")


def _name(error: Exception) -> str:
    return getattr(error, "sqlite_errorname", "")


def _create(path: Path) -> None:
    """Create the database. Processes that start together see a whole one or none."""
    with drafting(path, replace=False) as draft:
        with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA auto_vacuum = INCREMENTAL;" + _TABLES)
            connection.execute("INSERT INTO store VALUES (?, ?)", (FORMAT, socket.gethostname()))
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
        with draft.open("rb") as written:
            os.fsync(written.fileno())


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
        self._database.delete("messages", "queue = ?", queue)


_PUT_IF_ABSENT = "INSERT INTO status VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = value RETURNING value"
_IN_RANGE = "name = ? AND key >= ? AND key < ?"


class SqliteStatus(Status):
    def __init__(self, database: Database) -> None:
        self._database = database

    def put_if_absent(self, table: str, key: str, value: bytes) -> bytes:
        return bytes(self._database.run(_PUT_IF_ABSENT, table, key, value)[0][0])

    def put_even_if_full(self, table: str, key: str, value: bytes) -> bytes:
        return bytes(self._database.run_even_if_full(_PUT_IF_ABSENT, table, key, value)[0][0])

    def put(self, table: str, key: str, value: bytes) -> None:
        self._database.run("INSERT OR REPLACE INTO status VALUES (?, ?, ?)", table, key, value)

    def get(self, table: str, key: str) -> bytes | None:
        rows = self._database.run("SELECT value FROM status WHERE name = ? AND key = ?", table, key)
        return rows[0][0] if rows else None

    def keys(self, table: str, prefix: str) -> list[str]:
        return [key for (key,) in self._in_range("key", table, prefix)]

    def scan(self, table: str, prefix: str) -> dict[str, bytes]:
        return dict(self._in_range("key, value", table, prefix))

    def delete(self, table: str, prefix: str) -> None:
        self._database.delete("status", _IN_RANGE, table, prefix, prefix + _AFTER_ANY_KEY)
        if not prefix:
            self._database.shrink()

    def _in_range(self, columns: str, table: str, prefix: str) -> list[Any]:
        statement = f"SELECT {columns} FROM status WHERE {_IN_RANGE} ORDER BY key"
        return self._database.run(statement, table, prefix, prefix + _AFTER_ANY_KEY)
