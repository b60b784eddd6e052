"""Takes a scan through a split in blocks, and skips those that an earlier scan found outside its window.

A block is skipped only if reading it again would give the same times:
- The file's inode, size and time of change are as they were. Then nothing is read.
- Or else, as when a log has grown or was renamed, the block's bytes have the same checksum, the lines above
  it leave the clock in the same state, and the same is settled about the file.
"""

import os
import time
import zoneinfo
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import chain, pairwise
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from isal.isal_zlib import crc32
from msgspec.structs import replace

from p2pmr.files.access import stamp_of
from p2pmr.files.reader import Reader
from p2pmr.files.splits import Split, weight
from p2pmr.files.text import read_range, stored_lines
from p2pmr.tables.times import cache
from p2pmr.tables.times.bounds import Window
from p2pmr.tables.times.cache import Block
from p2pmr.tables.times.clock import Clock, FileStamps, Read

BLOCK_BYTES = 1 << 20
MOST_BLOCKS = 8192
SMALLEST_FILE = 1 << 18


def is_worth_caching(split: Split) -> bool:
    """Say whether a file is on a disk, and takes longer to scan than to look up."""
    return bool(split.file.modified) and not split.file.is_object and weight(split.file) >= SMALLEST_FILE


class Part(NamedTuple):
    """Some lines of a split. Unless it is skipped, the scan reads `texts`, and gives their times to `add`."""

    block: Block
    texts: Iterator[bytes]
    is_skipped: bool = False

    def add(self, times: pa.Array) -> None:
        block = self.block
        block.rows += len(times)
        block.is_needed |= times.null_count > 0
        if times.null_count < len(times):
            ends = [*pc.min_max(times.view(pa.int64())).as_py().values(), *(block.span or ())]
            block.span = min(ends), max(ends)


class BlockScan:
    """One scan of one split.

    `records` gives the text that is parsed for any range of the file. The reprs of `options` and `parser`
    stand for all else that the rows depend on: what the caller asked for, and what this file settled.
    If a record `spans_lines`, that text depends on the lines around the range too.
    """

    def __init__(
        self,
        reader: Reader,
        clock: Clock,
        split: Split,
        records: Read,
        options: object,
        parser: object = None,
        spans_lines: bool = False,
    ) -> None:
        self._reader, self._clock, self._split, self._records = reader, clock, split, records
        self._stamps, self._options, self._parser = clock.stamps, options, crc32(ascii(parser).encode())
        self._spans_lines = spans_lines

    def parts(self, window: Window | None) -> Iterator[Part]:
        """Yield the parts of the split, and at the end store what was learned of them."""
        if not is_worth_caching(self._split):
            yield Part(Block(), iter(self._records(self._split)))
            return
        with self._reader.open(self._split.file) as stream:
            yield from self._blocks(window, stream)

    def _blocks(self, window: Window | None, stream: BinaryIO) -> Iterator[Part]:
        file, clock = self._split.file, self._clock
        path = cache.path_of((file.device, file.inode, file.start, self._options, _rules(self._stamps)))
        known, learned, version = cache.load(path), {}, file.version()
        for piece, is_block in _ranges(self._split, self._stamps.can_seek):
            start, end = max(piece.start, file.start), piece.end or file.size or 0
            old = known.get(start)
            old = old if old and (old.end, old.parser) == (end, self._parser) else None
            is_current = bool(old and version and old.version == version)
            if (
                old
                and window
                and old.is_outside(window)
                and (is_current or self._is_same(piece, old, stream))
            ):
                yield Part(old, self._texts(piece, Block()), is_skipped=True)
                clock.state = old.after
                if version and not is_current:
                    learned[start] = replace(old, version=version)
                continue
            block = Block(end, version, self._parser, clock.state)
            if self._stamps.can_seek:
                yield Part(block, self._texts(piece, block))
            else:
                block.checksum = None if is_current else self._stored_checksum(stream)
                yield Part(block, iter(self._records(piece)))
            if is_block and not is_current:
                block.after, block.decisions = clock.state, self._stamps.decisions()
                learned |= {start: block} if block != old else {}
        if learned:
            cache.store(path, learned, file.size or 0)

    def _texts(self, piece: Split, block: Block) -> Iterator[bytes]:
        for text in self._records(piece):
            block.checksum = crc32(text, block.checksum or 0)
            yield text

    def _is_same(self, piece: Split, old: Block, stream: BinaryIO) -> bool:
        """Say whether a block of a file that has changed would be read as it was before."""
        if not self._stamps.can_seek:
            return old.checksum is not None and old.checksum == self._stored_checksum(stream)
        if self._clock.state != old.before or not self._stamps.still_holds(old.decisions, old.span):
            return False
        with suppress(OSError):  # reading the text meets it again
            # Most logs' text is their stored bytes, and then it need not be cleaned to be compared.
            if not self._spans_lines and _checksum(stored_lines(stream, piece)) == old.checksum:
                return True
        return _checksum(self._records(piece)) == old.checksum

    def _stored_checksum(self, stream: BinaryIO) -> int | None:
        """Return a checksum of the file's stored bytes, and of the time from which its years are counted."""
        file = self._split.file
        written = repr((file.modified, file.is_unfinished)).encode()
        try:
            return _checksum(chain([written], read_range(stream, 0, file.size)))
        except OSError:
            return None


def _checksum(chunks: Iterable[bytes]) -> int:
    return reduce(lambda total, chunk: int(crc32(chunk, total)), chunks, 0)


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


def _rules(stamps: FileStamps) -> object:
    """Return a value that changes with the zone, its rules, and the installed code."""
    name = getattr(stamps.zone, "key", None) or os.environ.get("TZ", "").lstrip(":")
    files = [__file__, "/etc/localtime", *(os.path.join(folder, name) for folder in zoneinfo.TZPATH if name)]
    return repr(stamps.zone), name, time.tzname, [stamp_of(each) for each in files]
