"""The three stores that a job needs. Any thread may call them, and calls may raise StoreError."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from p2pmr.errors import StoreError

_COPY_BYTES = 16 << 20


class StoreFull(StoreError):
    """The queue or the status store has no room for a write."""


class Lease(NamedTuple):
    queue: str
    receipt: str
    body: bytes


class Queue(ABC):
    """Named queues. A message may come late, out of order, more than once, or even never."""

    @abstractmethod
    def send(self, queue: str, bodies: Sequence[bytes]) -> None: ...

    @abstractmethod
    def receive(self, queue: str, seconds: float) -> Lease | None:
        """Return a message, and hide it from others for `seconds`. None does not prove the queue empty."""

    @abstractmethod
    def renew(self, lease: Lease, seconds: float) -> None:
        """Hide the message for `seconds` from now."""

    @abstractmethod
    def finish(self, lease: Lease) -> None: ...

    @abstractmethod
    def drop(self, queue: str) -> None: ...


class Status(ABC):
    """Small records by table and key. A read sees every write that has returned.

    Reads and deletes work in a full store.
    """

    @abstractmethod
    def put_if_absent(self, table: str, key: str, value: bytes) -> bytes:
        """Store `value` unless the key has one. Return the key's value, which shows who won."""

    def put_even_if_full(self, table: str, key: str, value: bytes) -> bytes:
        """Do as `put_if_absent`, also in a full store. It is for the record that ends a job."""
        return self.put_if_absent(table, key, value)

    @abstractmethod
    def put(self, table: str, key: str, value: bytes) -> None: ...

    @abstractmethod
    def get(self, table: str, key: str) -> bytes | None: ...

    @abstractmethod
    def keys(self, table: str, prefix: str) -> list[str]:
        """Return the keys that start with `prefix`, in order."""

    @abstractmethod
    def scan(self, table: str, prefix: str) -> dict[str, bytes]:
        """Return the records whose keys start with `prefix`, in order of key."""

    @abstractmethod
    def delete(self, table: str, prefix: str) -> None: ...

    def check_keeps_records(self) -> None:
        """Raise if the store is set to drop records by itself."""
        return

    def now(self) -> float:
        """Return the store's time, which all records use so that the hosts' clocks need not agree."""
        return time.time()


class Files(ABC):
    """Files by names with slashes. Each is written once and whole, and is read by range."""

    @abstractmethod
    def put(self, name: str, chunks: Iterable[bytes | memoryview]) -> None:
        """Write a file. No reader sees part of it, not even if `chunks` raises."""

    @abstractmethod
    def read(self, name: str, start: int, size: int) -> bytes:
        """Return a range of a file: fewer bytes if the file ends early, and none if it does not exist."""

    @abstractmethod
    def delete(self, folder: str) -> None:
        """Remove every file whose name starts with `folder` and a slash."""

    def read_on(self, name: str, start: int, sizes: Sequence[int]) -> Iterator[bytes]:
        """Yield consecutive ranges of these sizes from `start`. They may stop where the file does."""
        for size in sizes:
            yield self.read(name, start, size)
            start += size

    def delete_wholly(self, folder: str) -> None:
        """Delete as `delete` does, and raise StoreError if anything cannot be deleted."""
        self.delete(folder)

    def prepare_export(self, name: str) -> None:
        """Begin any work that makes a later `export` of this file, and a sync of the result, quicker."""
        return

    def export(self, name: str, path: Path, moved: Callable[[int], None] = lambda _: None) -> None:
        """Make a new local file with the same content. `moved` is told how many bytes it has so far."""
        with path.open("xb") as copy:
            while copy.write(self.read(name, copy.tell(), _COPY_BYTES)) == _COPY_BYTES:
                moved(copy.tell())
