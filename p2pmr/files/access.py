"""Which files a peer may read."""

import os
import time

import msgspec


class Access(msgspec.Struct, frozen=True):
    """The folders that a peer serves. Paths are absolute, and bytes so that any name survives msgpack."""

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


Stamp = tuple[int, int, int] | None


def stamp_of(path: str | int) -> Stamp:
    """Return a value that changes with a file's bytes or a folder's names.

    It is None if they changed too lately for the next change to be sure of another time.
    """
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return 0, 0, 0
    tick = 20_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    is_recent = abs(time.time_ns() - status.st_ctime_ns) < tick
    return None if is_recent else (status.st_ino, status.st_ctime_ns, status.st_size)
