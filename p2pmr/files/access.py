"""Which files a peer may read, and what it reads them through."""

import os
import time
from typing import Any, Protocol

import msgspec


class Access(msgspec.Struct, frozen=True):
    """Paths are absolute, and bytes so that any name survives msgpack."""

    roots: tuple[bytes, ...] = ()
    """The --data-dir folders."""
    anywhere: bool = False
    """Files outside the roots are served too."""
    cwd: bytes = b""
    """Where a relative pattern is tried if no root has a match."""
    shared: tuple[tuple[bytes, bytes], ...] = ()
    """The name and the path of each --shared-dir."""

    @property
    def tops(self) -> tuple[bytes, ...]:
        """Return the folders that hold all that may be read."""
        return (b"/",) if self.anywhere else self.roots


class Outside(PermissionError):
    """A path leads out of the roots. Nothing is known of what is there."""


class Private(PermissionError):
    """A path leads into a p2pmr home, or to something else that no peer serves."""


Stamp = tuple[int, int] | None


def stamp_of(folder: str) -> Stamp:
    """A value that changes with the names in a folder. None if they changed too lately to be sure."""
    try:
        status = os.stat(folder)
    except (OSError, ValueError):
        return 0, 0
    tick = 20_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    return None if abs(time.time_ns() - status.st_ctime_ns) < tick else (status.st_ino, status.st_ctime_ns)


class Filesystem(Protocol):
    """Three calls in the manner of fsspec, whose import would take longer than most small queries.

    An entry has a `name` and a `type`: file, directory, other, or for a link, outside, broken or unknown.
    On a disk it also has an `inode` and, behind a link, a `destination`.
    """

    def info(self, path: str) -> dict[str, Any]: ...

    def ls(self, path: str) -> list[dict[str, Any]]: ...

    def open(self, path: str) -> Any: ...
