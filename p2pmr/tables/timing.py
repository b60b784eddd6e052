"""Gives the rows of a format of text their times."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from p2pmr.files.splits import Split
from p2pmr.files.text import codec_name
from p2pmr.tables.formats import TIMESTAMP, Parser, Read, Rows, TextFormat, taken
from p2pmr.tables.times import zone_named
from p2pmr.tables.times.clock import Clock, FileStamps
from p2pmr.tables.times.stamps import as_arrow, in_cells, without_repeats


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

    def __init__(self, format: TextFormat, read: Read, split: Split, parser: Parser) -> None:
        self._format, self._read, self._split, self._parser = format, read, split, parser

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
        texts, ends, each_clock = rows.lines, line_ends, (each.of_lines for each in clocks)
    elif len(clocks) > 1 and (times := _in_any_file(format, cells)) is not None:
        return times
    else:
        ends = rows.starts.searchsorted(np.asarray(line_ends)).tolist()
        texts, each_clock = cells, (each.of_cells for each in clocks)
    parts = zip(each_clock, [0, *ends], [*ends, len(texts)], strict=True)
    found = [clock.read(texts[start:end]) for clock, start, end in parts if end > start]
    times = pa.concat_arrays(found) if found else pa.nulls(0, TIMESTAMP)
    return taken(times, rows.starts) if cells is None else times


def _in_any_file(format: TextFormat, cells: pa.Array) -> pa.Array | None:
    """Return the times of the cells of many small files at once, unless a time depends on its file."""
    cells, runs = without_repeats(cells)
    stamps = in_cells(cells, None)
    if stamps.unordered or stamps.lacks_year.any():
        return None
    times, repeats = stamps.times(zone_named(format.source.zone))
    return None if repeats.any() else as_arrow(times, stamps.is_valid, runs)
