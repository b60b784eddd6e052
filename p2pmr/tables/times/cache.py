"""Keeps the least and greatest time of each block of a file, in the peer's home.

The cache only saves work. What is missing, damaged or of another version is read as empty, and what cannot be
written is dropped.
"""

import hashlib
import os
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from p2pmr.common import home
from p2pmr.common.atomic import drafting
from p2pmr.errors import BadInput
from p2pmr.tables.account import Account
from p2pmr.tables.times.bounds import Window
from p2pmr.tables.times.clock import ClockState

FORMAT = 1
MAX_FILES = 2000
MAX_BYTES = 32 << 20
_SMALL_BYTES = 4096
_START = ClockState()


class Block(msgspec.Struct, array_like=True):
    """What a scan found in the lines that begin in one range of a file, and what that depended on."""

    end: int = 0
    version: tuple[int, ...] | None = None
    """Equal only while the file has not changed at all. None if that could not be told."""
    parser: int = 0
    before: ClockState = _START
    after: ClockState = _START
    checksum: int | None = 0
    decisions: dict[str, int] = {}
    """Checksums of what had been settled about the file's stamps."""
    span: tuple[int, int] | None = None
    """The least and the greatest time."""
    rows: int = 0
    others: Account = msgspec.field(default_factory=Account)
    """The lines that are no rows."""
    is_needed: bool = False
    """It is read whatever the window, as when a row has no time."""

    def is_outside(self, window: Window) -> bool:
        return not self.is_needed and not (self.span and window.overlaps(*self.span))


Blocks = dict[int, Block]
"""By where each starts."""


def path_of(key: object) -> Path:
    return home.folder() / "cache" / "times" / hashlib.sha256(ascii((FORMAT, key)).encode()).hexdigest()[:32]


def load(path: Path) -> Blocks:
    try:
        blocks = msgspec.msgpack.decode(
            zlib.decompress(path.read_bytes()), type=Blocks
        )  # zlib has a checksum
    except (OSError, zlib.error, msgspec.DecodeError):
        return {}
    with suppress(OSError):
        os.utime(path)
    return blocks


def store(path: Path, blocks: Blocks, size: int) -> None:
    """Add blocks to those of a file of `size` bytes. If two peers do so at one moment, those of one stay."""
    kept = {start: block for start, block in (load(path) | blocks).items() if start < size}
    data = zlib.compress(msgspec.msgpack.encode(kept), 1)
    with suppress(OSError, BadInput):
        home.make_private(path.parent)
        with drafting(path) as draft:
            draft.write_bytes(data)
        if len(data) > _SMALL_BYTES or len(os.listdir(path.parent)) > MAX_FILES:
            _trim(path.parent)


def _trim(folder: Path) -> None:
    """If the cache is too large, remove the files that were used longest ago, with room to spare."""
    files = sorted(
        (entry.stat().st_mtime_ns, entry.stat().st_size, entry.path) for entry in os.scandir(folder)
    )
    count, size = len(files), sum(length for _, length, _ in files)
    most_bytes = MAX_BYTES - MAX_FILES * _SMALL_BYTES  # small files come without this check
    if count > MAX_FILES or size > most_bytes:
        for _, length, path in files:
            if count <= MAX_FILES * 0.9 and size <= most_bytes * 0.9:
                break
            os.unlink(path)
            count, size = count - 1, size - length
