"""Finds a CSV file's delimiter and header from its first lines. Where they are in doubt, it asks."""

import csv
import re
import string
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from p2pmr.errors import BadInput
from p2pmr.files.text import MAX_LINE_BYTES
from p2pmr.tables import strays
from p2pmr.tables.source import Source

DELIMITERS = ",\t;|"
HEADER_WITHIN_ROWS = 20
_SAMPLE_ROWS = 20
_SAMPLE_BYTES = 1 << 16
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_NUMBER = re.compile(r"\s*[-+]?\d[\d.,:/-]*\s*")


class Dialect(NamedTuple):
    delimiter: str
    is_padded: bool
    """A space follows each delimiter, and is no part of the cell."""
    header: tuple[str, ...]
    """Empty if there is none."""
    width: int
    header_lines: int
    """The number of lines above the first row of data."""

    def places(self, name: str) -> list[int]:
        """Return the places of the columns with this name, in its exact case or else in any."""
        exact = [place for place, title in enumerate(self.header) if title == name]
        return exact or [at for at, title in enumerate(self.header) if title.casefold() == name.casefold()]


class _Row(NamedTuple):
    start: int
    end: int
    cells: list[str]
    width: int
    """Without the empty cells at the end: spreadsheets add columns that once had a format."""


class _Reading(NamedTuple):
    """The first rows as one delimiter divides them, with one of them on top of the table."""

    delimiter: str
    above: list[_Row]
    top: _Row
    below: list[_Row]

    def is_even(self) -> bool:
        fits = [row.width <= self.top.width <= len(row.cells) for row in self.below]
        return all(fits[:1]) and 2 * sum(fits) >= len(fits)

    def wider_rows(self) -> set[int]:
        """Return the widths of the rows that are wider than the top one, if most are."""
        wider = [row.width for row in self.below if row.width > self.top.width]
        return set(wider) if len(wider) > max(1, len(self.below) / 2) else set()

    def numbers_on_top(self) -> set[bool]:
        """Return, for the columns of numbers, whether the top cell is a number too."""
        rows = (row.cells for row in self.below if len(row.cells) >= self.top.width)
        return {
            bool(_NUMBER.fullmatch(top))
            for top, *cells in zip(self.top.cells, *rows, strict=False)
            if any(cells) and all(map(_NUMBER.fullmatch, filter(None, cells)))
        }

    def is_under_notes(self) -> bool:
        """Say whether it is plain to see that the top row is the header, and those above it are notes."""
        width, widest = self.top.width, max(row.width for row in self.above)
        are_comments = all(row.cells[0].startswith("# ") for row in self.above)
        if width < 2 or not self.below or not (widest < width or are_comments) or not self.is_even():
            return False
        has_no_number = not any(map(_NUMBER.fullmatch, self.top.cells))
        is_set_off = self.above[-1].end < self.top.start and self.top.end == self.below[0].start
        is_narrow = 2 * widest <= width and (width > 2 or len(self.above[0].cells) >= width)
        if has_no_number and self.numbers_on_top():
            return True
        return widest < width and (is_set_off or (has_no_number and (is_narrow or are_comments)))


def dialect_of(path: str, head: bytes, source: Source) -> Dialect:
    """Return the dialect of the file that starts with `head`. It has no width if the file has no rows."""
    csv.field_size_limit(MAX_LINE_BYTES)
    lines, given = _Lines(head), source.delimiter
    if declared := _SEP_LINE.fullmatch(lines.get(0)):
        lines.known[0], given = "\n", given or declared[1]
    nothing = f'{string.whitespace}"{given or DELIMITERS}'
    if not any(line.strip(nothing) for line in lines.since(0)):
        return Dialect(",", False, (), 0, len(lines.known))
    choices = given or [each for each in DELIMITERS if each == "," or each.encode() in head[:_SAMPLE_BYTES]]
    tables = [found for each in choices if (found := _readings(lines, each, nothing))]
    if not tables:
        raise BadInput(f"{path}: its first row is not CSV, or leaves a quote open; see --delimiter")
    named = (source.header is not False and source.named) or ()
    try:
        dialect = _dialect(lines, _best(path, tables, source), source)
    except BadInput:
        if not named:
            raise
        dialect = None
    if named and not (dialect and all(map(dialect.places, named))):
        readings = sorted(chain.from_iterable(tables), key=lambda each: (each.top.start, -each.top.width))
        dialects = [_dialect(lines, each, source) for each in readings]
        dialect = next((each for each in dialects if all(map(each.places, named))), dialect or dialects[0])
    assert dialect
    _check_names(path, dialect, named)
    if dialect.width == 1 and given and not named and source.header is not False:
        for other in DELIMITERS:
            if any(row.width > 1 for row in islice(_rows(lines, other), 1)):
                raise BadInput(f"{path}: its header is one field; try --delimiter {other!r}")
    return dialect


def _best(path: str, tables: list[list[_Reading]], source: Source) -> _Reading:
    """Return the reading with even rows that starts first, and of those the widest."""
    headers = [each[0] if source.header is False else _header(each) for each in tables]
    divided = [each for each in headers if each.top.width > 1]
    even = sorted(filter(_Reading.is_even, divided), key=lambda each: (each.top.start, -each.top.width))
    ties = [
        each for each in even if (each.top.start, each.top.width) == (even[0].top.start, even[0].top.width)
    ]
    best, *others = ties or [each for each in divided if each.delimiter == ","] or divided or headers[:1]
    if others:
        raise BadInput(f"{path} could be divided in several ways: give --delimiter")
    # Under a title every record is bad, and skipping them all would pass for a success.
    if best.wider_rows() or (not divided and any(len(each.wider_rows()) == 1 for each in headers)):
        raise BadInput(
            f"{path}: most rows have more fields than the first; remove what is above the header, "
            "or give --delimiter (for a single column, a character that it lacks)"
        )
    if source.header is None and source.named is None and best.numbers_on_top() == {True} and not best.above:
        raise BadInput(f"{path}: its first row may be a header or data; give header := true or false")
    return best


def _header(readings: list[_Reading]) -> _Reading:
    first = readings[0]
    if first.top.width > 1 and first.is_even() and not first.top.cells[0].startswith("# "):
        return first
    return next(filter(_Reading.is_under_notes, readings[1:]), first)


def _dialect(lines: "_Lines", reading: _Reading, source: Source) -> Dialect:
    top, delimiter = reading.top, reading.delimiter
    is_padded = [top] != list(islice(_rows(lines, delimiter, top.start, is_padded=False), 1))
    if source.header is False:
        return Dialect(delimiter, is_padded, (), len(top.cells), top.start)
    return Dialect(delimiter, is_padded, tuple(map(str.strip, top.cells[: top.width])), top.width, top.end)


def _check_names(path: str, dialect: Dialect, names: Sequence[str]) -> None:
    listed = ", ".join(dialect.header)
    for name in names:
        if len(places := dialect.places(name)) > 1:
            raise BadInput(f"several columns are named {name!r}: give the number of one")
        if not places and strays.unescape(listed) != listed:
            raise BadInput(f"{path} has no column {name!r}, and its header is not UTF-8: give --encoding")
        if not places:
            raise BadInput(
                f"{path} has no column {name!r}; read as CSV, it starts with: {listed[:200]}. "
                "For other files give --delimiter, --format access or --format json"
            )


class _Lines:
    """The lines of a file's head, decoded as far as they are asked for."""

    def __init__(self, head: bytes) -> None:
        self.known: list[str] = []
        self._rest = re.finditer(rb".*\n", head)

    def get(self, number: int) -> str:
        if number == len(self.known) and (line := next(self._rest, None)):
            self.known.append(line[0].decode(errors="surrogateescape"))
        return self.known[number] if number < len(self.known) else ""

    def since(self, number: int) -> Iterator[str]:
        while line := self.get(number):
            yield line
            number += 1


def _rows(lines: _Lines, delimiter: str, first: int = 0, *, is_padded: bool = True) -> Iterator[_Row]:
    """Yield the rows that are not empty, up to the first with broken quotes."""
    reader = csv.reader(lines.since(first), delimiter=delimiter, skipinitialspace=is_padded, strict=True)
    start = first
    try:
        for cells in reader:
            width = len(cells)
            while width and not cells[width - 1].strip(string.whitespace):
                width -= 1
            if width:
                yield _Row(start, first + reader.line_num, cells, width)
            start = first + reader.line_num
    except csv.Error:
        return


def _readings(lines: _Lines, delimiter: str, nothing: str) -> list[_Reading]:
    """Return a reading for each row that may be the header. A line of only `nothing` is no row."""
    first = next(number for number, line in enumerate(lines.since(0)) if line.strip(nothing))
    rows = list(islice(_rows(lines, delimiter, first), HEADER_WITHIN_ROWS + _SAMPLE_ROWS))
    return [
        _Reading(delimiter, rows[:at], row, rows[at + 1 : at + 1 + _SAMPLE_ROWS])
        for at, row in enumerate(rows[:HEADER_WITHIN_ROWS])
    ]
