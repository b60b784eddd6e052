"""Takes a scan through a split in blocks, and skips those that an earlier scan found outside its window.

A block is skipped only if reading it again would give the same times:
- The file's inode, size and time of change are as they were. Then nothing is read.
- Or else, as when a log has grown or was renamed, the block's bytes have the same checksum, the lines above
  it leave the clock in the same state, and the same is settled about the file.
"""

import os
import time
import zoneinfo
from collections.abc import Iterator
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc
from isal.isal_zlib import crc32

from p2pmr.files.access import stamp_of
from p2pmr.files.reader import Reader
from p2pmr.files.splits import Split, weight
from p2pmr.files.text import read_range
from p2pmr.tables.times import cache
from p2pmr.tables.times.bounds import Window
from p2pmr.tables.times.cache import Block
from p2pmr.tables.times.clock import Clock, ClockState, FileStamps

BLOCK_BYTES = 1 << 20
MOST_BLOCKS = 8192
SMALLEST_FILE = 1 << 18


def is_worth_caching(split: Split) -> bool:
    """Say whether a file is on a disk, and takes longer to scan than to look up."""
    return bool(split.file.modified) and not split.file.is_object and weight(split.file) >= SMALLEST_FILE


class Part:
    """One block of a split. Unless it is skipped, the scan reads `texts` and gives the times to `add`."""

    def __init__(self, stamps: FileStamps, split: Split, block: Block, clock: Clock | None) -> None:
        self._stamps, self.split, self.block, self.clock = stamps, split, block, clock

    def texts(self) -> Iterator[bytes]:
        for text in self._stamps.read(self.split):
            self.block.checksum = crc32(text, self.block.checksum)
            yield text

    def add(self, times: pa.Array) -> None:
        block = self.block
        block.rows += len(times)
        block.has_untimed |= times.null_count > 0
        if times.null_count < len(times):
            least, greatest = pc.min_max(times.view(pa.int64())).as_py().values()
            block.span = (
                (min(least, block.span[0]), max(greatest, block.span[1])) if block.span else (least, greatest)
            )


def parts(
    reader: Reader,
    stamps: FileStamps,
    split: Split,
    window: Window | None,
    options: object,
    parser: str = "",
    *,
    is_local: bool = True,
) -> Iterator[Part]:
    """Yield the parts of a split. One that is skipped has no clock, and its block tells what it holds.

    The repr of `options` and the text `parser` stand for all else that the rows depend on: the first for what
    the caller asked, and the second for what was settled from this file. `is_local` is False if the rows of a
    block may also depend on the text around it.
    """
    if not is_worth_caching(split):
        yield Part(stamps, split, Block(0, None, ClockState()), Clock(stamps, split.start))
        return
    file = split.file
    path = cache.path_of((file.device, file.inode, file.start, options, _rules(stamps)))
    known, found, version = cache.load(path), {}, _version(split)
    clock = Clock(stamps, split.start)
    for part, is_block in _ranges(split, stamps.can_seek):
        old, end = known.get(part.start), part.end or file.size or 0
        if old and window and (old.end, old.parser) == (end, parser) and _is_outside(old, window):
            is_same = version is not None and old.version == version
            if (
                not is_same
                and (is_local or not stamps.can_seek)
                and _is_same(reader, stamps, part, old, clock)
            ):
                is_same, old.version = True, version
                found |= {part.start: old} if version else {}
            if is_same:
                yield Part(stamps, part, old, None)
                clock.state = old.after
                continue
        block = Block(end, version, clock.state, parser=parser)
        yield Part(stamps, part, block, clock)
        if is_block and not (old and version and (old.version, old.parser) == (version, parser)):
            block.after, block.decisions = clock.state, stamps.decisions()
            if not stamps.can_seek:  # this reads it again, so it must not have changed meanwhile
                block.checksum = (
                    _file_checksum(reader, split) if version and version == _version(split) else None
                )
            found |= {part.start: block} if block != old else {}
    if found:
        cache.store(path, found, file.size or 0)


def _ranges(split: Split, can_seek: bool) -> Iterator[tuple[Split, bool]]:
    """Yield the split in pieces, and whether each is a whole block. Blocks stay in place as a file grows."""
    file = split.file
    if not can_seek:
        yield split, True
        return
    size = file.size or 0
    step = BLOCK_BYTES << (size // (BLOCK_BYTES * MOST_BLOCKS)).bit_length()
    first, last = max(split.start, file.start), split.end or size
    for start, end in pairwise([first, *range(first - first % step + step, last, step), last]):
        yield (
            Split(file, start, end),
            (start == file.start or not start % step) and (end == size or not end % step),
        )


def _is_outside(block: Block, window: Window) -> bool:
    return not block.has_untimed and not (block.span and window.overlaps(*block.span))


def _is_same(reader: Reader, stamps: FileStamps, part: Split, old: Block, clock: Clock) -> bool:
    """Say whether a block of a file that has changed would be read as it was before."""
    if not stamps.can_seek:
        return old.checksum is not None and old.checksum == _file_checksum(reader, part)
    if clock.state != old.before or not stamps.still_holds(old.decisions, old.span):
        return False
    checksum = 0
    for text in stamps.read(part):
        checksum = crc32(text, checksum)
    return checksum == old.checksum


def _file_checksum(reader: Reader, split: Split) -> int | None:
    """Return a checksum of a file's stored bytes, and of the time from which its years are counted."""
    checksum = crc32(repr((split.file.modified, split.file.is_unfinished)).encode())
    try:
        with reader.open(split.file) as stream:
            for chunk in read_range(stream, 0, split.file.size):
                checksum = crc32(chunk, checksum)
    except OSError:
        return None
    return int(checksum)


def _version(split: Split) -> tuple[int, ...] | None:
    """Return a value that is the same only while the listed file is in its place and unchanged."""
    file = split.file
    stamp = stamp_of(os.fsdecode(file.real))
    if stamp is None or (stamp[0], stamp[2]) != (file.inode, file.size):
        return None
    return *stamp, file.modified, int(file.is_unfinished)


def _rules(stamps: FileStamps) -> object:
    """Return a value that changes with the zone, its rules, and the installed code."""
    name = getattr(stamps.zone, "key", None) or os.environ.get("TZ", "").lstrip(":")
    files = [__file__, "/etc/localtime", *(os.path.join(folder, name) for folder in zoneinfo.TZPATH if name)]
    return repr(stamps.zone), name, time.tzname, [stamp_of(each) for each in files]
