"""Gives the rows of a format of text their times."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress, groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.files.splits import Split
from p2pmr.files.text import codec_name
from p2pmr.tables.formats import TIMESTAMP, Parser, Read, Rows, TextFormat, taken
from p2pmr.tables.times import zone_named
from p2pmr.tables.times.clock import Clock, FileStamps
from p2pmr.tables.times.small_files import read_together
from p2pmr.tables.times.stamps import as_arrow


def time_names(format: TextFormat) -> list[str]:
    """Return the columns that must be parsed to know the rows' times."""
    return [format.source.time] if format.source.time else [*format.time_names]


def stamps_of(format: TextFormat, rows: Rows) -> pa.Array | None:
    """Return the cells that hold the rows' times, or None if those are to be found in whole lines."""
    if not (name := format.source.time):
        return rows.stamps()
    cells = rows.column(name)
    if cells is None and name != format.time_column:
        return pa.nulls(len(rows.starts), pa.string())
    return cells


class SplitClocks:
    """Reads the stamps of one split, in order. Each clock is made on first use, since it reads the file."""

    def __init__(self, format: TextFormat, read: Read, split: Split, parser: Parser, is_whole: bool) -> None:
        self._format, self._read, self._split, self._parser = format, read, split, parser
        self.is_whole = is_whole
        """Whether the split is a whole file, and so small that it is parsed at once."""

    def for_head(self, head: bytes) -> Clock | None:
        """Return the clock of the rows of a file with this head, or None if they can have no time."""
        try:
            rows = self._parser.parse(head[: head.find(b"\n") + 1], time_names(self._format))
            return self.of_lines if stamps_of(self._format, rows) is None else self.of_cells
        except BadInput:  # reading the rows' times raises it again
            return None

    @cached_property
    def of_lines(self) -> Clock:
        return self._clock(in_cells=False)

    @cached_property
    def of_cells(self) -> Clock:
        return self._clock(in_cells=True)

    def _clock(self, *, in_cells: bool) -> Clock:
        source = self._format.source
        can_seek = codec_name(source.encoding) == "utf-8" and not self._format.whole_files
        zone, cells = zone_named(source.zone), self._cells if in_cells else None
        stamps = FileStamps(self._read, self._split.file, zone, source.date_order, cells, can_seek)
        return Clock(stamps, self._split.start)

    def _cells(self, text: bytes) -> pa.Array:
        cells = stamps_of(self._format, self._parser.parse(text, time_names(self._format)))
        return pa.array([], pa.string()) if cells is None else cells


def times_of(
    format: TextFormat, rows: Rows, clocks: Sequence[SplitClocks], line_ends: Sequence[int]
) -> pa.Array:
    """Return each row's time. Each clock reads the lines up to its end, and the last reads the rest."""
    if (cells := stamps_of(format, rows)) is None:
        texts, ends, each_clock = rows.lines, line_ends, [each.of_lines for each in clocks]
    else:
        ends = rows.starts.searchsorted(np.asarray(line_ends)).tolist()
        texts, each_clock = cells, [each.of_cells for each in clocks]
    parts = [
        _Part(clock, start, end, each.is_whole)
        for each, clock, start, end in zip(clocks, each_clock, [0, *ends], [*ends, len(texts)], strict=True)
        if end > start
    ]
    found = [
        times for _, same in groupby(parts, attrgetter("is_whole")) for times in _read(list(same), texts)
    ]
    times = pa.concat_arrays(found) if found else pa.nulls(0, TIMESTAMP)
    return taken(times, rows.starts) if cells is None else times


class _Part(NamedTuple):
    clock: Clock
    start: int
    end: int
    is_whole: bool


def _read(parts: list[_Part], texts: pa.Array) -> Iterator[pa.Array]:
    """Yield the times of consecutive parts. Whole files are read together where that gives the same."""
    done = first = parts[0].start
    alone = parts
    if len(parts) > 1 and parts[0].is_whole:
        edges = np.array([first, *(part.end for part in parts)]) - first
        files = [part.clock.stamps for part in parts]
        times, is_valid, is_alone = read_together(files, texts[first : parts[-1].end], edges)
        together, alone = as_arrow(times, is_valid), list(compress(parts, is_alone))
    for part in alone:
        if done < part.start:
            yield together[done - first : part.start - first]
        yield part.clock.read(texts[part.start : part.end])
        done = part.end
    if done < parts[-1].end:
        yield together[done - first :]
