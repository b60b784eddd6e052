"""One peer's search for `grep`: the matching lines, their times, and the lines around them."""

import heapq
import sys
from collections import deque
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from p2pmr.builtin import ere
from p2pmr.builtin.matches import NO_TIME, Match, first
from p2pmr.builtin.matching import count_matching, matching_lines, matching_rows
from p2pmr.files.arrow import split_lines
from p2pmr.files.reader import Block, Reader
from p2pmr.files.splits import Split
from p2pmr.files.text import codec_name
from p2pmr.tables.times import Window, zone_named
from p2pmr.tables.times.clock import Clock, FileStamps
from p2pmr.tables.times.skipping import BlockScan, is_worth_caching
from p2pmr.tables.times.stamps import Integers

Fields = list[Any]
"""Those of a `Match`, which are quicker to make."""


class _Run:
    """Whole lines of one file. Those of a skipped block are read only if they are a match's context."""

    def __init__(self, text: bytes | Iterator[bytes], times: pa.Array | None = None, count: int = 0) -> None:
        self._text, self.times = text, times
        self.count = count or (text.count(b"\n") if isinstance(text, bytes) else 0)
        self.searched = text if isinstance(text, bytes) else b""

    @cached_property
    def text(self) -> bytes:
        return self._text if isinstance(self._text, bytes) else b"".join(self._text)

    @cached_property
    def lines(self) -> pa.Array:
        return split_lines(self.text)


def _with_neighbours(runs: Iterator[_Run], lines: int) -> Iterator[tuple[list[_Run], _Run, list[_Run]]]:
    """Yield each run with enough of those before and after it to hold as many `lines`."""
    before, after = deque[_Run](), deque(islice(runs, 1))
    while after:
        run = after.popleft()
        while sum(each.count for each in after) < max(lines, 1) and (later := next(runs, None)):
            after.append(later)
        yield list(before), run, list(after)
        before.append(run)
        while before and sum(each.count for each in before) - before[0].count >= lines:
            before.popleft()


class Search:
    """Finds and counts the lines that match, as `Grep.Args` ask."""

    def __init__(
        self, reader: Reader, args: Any, pattern: ere.Pattern, peer: str, window: Window | None
    ) -> None:
        self._reader, self._args, self._pattern, self._peer, self._window = (
            reader,
            args,
            pattern,
            peer,
            window,
        )
        self.count = 0
        self.no_time = 0
        """The matching lines that the window leaves out because they have no time."""
        self._room = args.most()
        self._latest = NO_TIME
        """A later match can no longer be among the first."""

    def matches(self) -> list[Fields]:
        """Return the first matches, and count all unless only one is wanted."""
        args, kept = self._args, list[Fields]()
        if not (self._window or args.by_time or args.context):
            blocks = self._reader.blocks(args.paths, args.encoding, exclude=args.exclude)
            kept = first((match for block in blocks for match in self._in_block(block)), args.most())
            if not args.first:
                self.count += sum(count_matching(block.text, self._pattern) for block in blocks)
            return kept
        found = (match for split in self._splits() for match in self._in_split(split))
        if not args.by_time:
            kept, self._room = first(found, args.most()), 0
            if not args.first:
                deque(found, maxlen=0)
            return kept
        while more := first(found, max(len(kept), 1000)):
            kept = first(heapq.merge(kept, sorted(more)), args.most())
            if kept and len(kept) == args.most():
                self._latest = Match(*kept[-1]).time
        return kept

    def runs_of(self, split: Split) -> Iterator[tuple[bytes, list[int]]]:
        """Yield runs of lines with the rows of their matches. All are kept if context is asked for."""
        self._room = sys.maxsize
        for run in self._reader.noting(self._runs(split)):
            if len(rows := self._chosen(run)[0]) or self._args.context:
                yield run.text, rows.tolist()

    def _in_block(self, block: Block) -> Iterator[Fields]:
        owners, lines = matching_lines(block, self._pattern)
        if not len(lines):
            return
        rank, self.count = self.count, self.count + len(lines)
        texts = lines[: self._room].to_numpy(zero_copy_only=False).tolist()
        places = [(split.file.name, split.start) for split, _ in block.parts]
        for number, (owner, text) in enumerate(zip(owners.tolist(), texts, strict=False), rank):
            yield [0, *places[owner], self._peer, number, text]

    def _splits(self) -> list[Split]:
        # Lines are numbered for context, which takes the whole file.
        cut = codec_name(self._args.encoding) == "utf-8" and not self._args.context
        return self._reader.splits(self._args.paths, self._args.exclude, cut=cut)

    def _in_split(self, split: Split) -> Iterator[Fields]:
        context, number = self._args.context, 1
        for before, run, after in _with_neighbours(self._reader.noting(self._runs(split)), context):
            rows, times = self._chosen(run)
            if len(rows):
                lines = pa.chunked_array(
                    [each.lines for each in (*before, run, *after) if context or each is run]
                )
                above = sum(each.count for each in before)
                for row, time in zip(rows.tolist(), times.tolist(), strict=True):
                    start, place = max(0, above + row - context), above + row
                    texts = lines[start : place + context + 1].to_pylist()
                    around = texts[place - start], texts[: place - start], texts[place - start + 1 :]
                    yield [time, split.file.name, split.start, self._peer, number + row, *around]
            number += run.count

    def _chosen(self, run: _Run) -> tuple[Integers, Integers]:
        """Count a run's matches, and return the rows and the sorting times of those that may be returned."""
        rows = matching_rows(run.searched, self._pattern)
        times = np.zeros(len(rows), np.int64)
        if run.times is not None:
            times = run.times.view(pa.int64()).take(rows).fill_null(NO_TIME).to_numpy()
        if window := self._window:
            self.no_time += int(np.count_nonzero(times == NO_TIME))
            inside = (times != NO_TIME) & window.overlaps(times, times)
            rows, times = rows[inside], times[inside]
        self.count += len(rows)
        times = times if self._args.by_time else times * 0
        order = np.argsort(times, kind="stable")[: self._room]
        order = order[times[order] <= self._latest]
        return rows[order], times[order]

    def _runs(self, split: Split) -> Iterator[_Run]:
        args = self._args
        codec = codec_name(args.encoding)
        read = partial(self._reader.read, codec=codec)
        if not (self._window or args.by_time):
            yield from map(_Run, read(split))
            return
        if not is_worth_caching(split) and not any(
            count_matching(text, self._pattern) for text in read(split)
        ):
            return
        stamps = FileStamps(
            read, split.file, zone_named(args.zone), args.date_order, can_seek=codec == "utf-8"
        )
        clock = Clock(stamps, split.start)
        scan = BlockScan(self._reader, clock, split, read, ("grep", codec, args.date_order))
        for part in scan.parts(self._window):
            if part.is_skipped:
                yield _Run(part.texts, count=part.block.rows)
                continue
            for text in part.texts:
                part.add(times := clock.read(stamps.texts(text)))
                yield _Run(text, times, len(times))
