"""Entries in the Common Log Format and its extensions, with no format string to go by.

Nearly all entries are plain: a few bytes around their quotes show where each field is, which is several times
faster than a pattern. Only the other lines go to `access_patterns`, which define what each field means.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.tables.formats import Mask, Numbers, Rows, mask_of
from p2pmr.tables.logs import access_patterns as patterns
from p2pmr.tables.logs import requests
from p2pmr.tables.logs.byte_text import PADDING, ByteText, Span
from p2pmr.tables.logs.patterns import group
from p2pmr.tables.logs.words import word_of

_SPACE, _LINE_FEED = b" \n"
_TIME_BYTES = len("[01/Mar/2026:12:00:00 +0000] ")
_ADDRESS_BYTES = 40


class CommonRows(Rows):
    def __init__(self, text: bytes, durations: Sequence[str]) -> None:
        """`durations` are the patterns that find a duration after the size."""
        super().__init__(text)
        self._durations, self._bytes = durations, ByteText(text)
        self._has, self._run, self._cut = self._bytes.has, self._bytes.run, self._bytes.cut
        self._codes, self._marks = self._bytes.codes, self._bytes.all_of(b'"\n')
        last = np.flatnonzero(self._codes.take(self._marks) == _LINE_FEED)[: -len(PADDING)]
        first, end = np.concatenate([[0], last + 1])[:-1], self._marks.take(last)
        start = np.concatenate([[0], end + 1])[:-1]
        opening, closing = self._marks.take(first), self._marks.take(first + 1)
        is_plain, size_end = self._plain_entries(start, opening, closing)
        is_plain &= last - first >= 2
        places = [opening - _TIME_BYTES, opening, closing, size_end]
        is_entry = is_plain if is_plain.all() else self._with_odd_entries(is_plain, start, end, places)
        self.starts = np.flatnonzero(is_entry)
        kept = slice(None) if is_entry.all() else self.starts
        self._bracket, self._opening, self._closing, self._size_end = (each[kept] for each in places)
        self._start, self._end, self._first = start[kept], end[kept], first[kept]
        self._quotes = np.where(is_plain, last - first, 0)[kept]

    def _plain_entries(self, start: Numbers, opening: Numbers, closing: Numbers) -> tuple[Mask, Numbers]:
        """Return which lines have `[time] "request" status size` at their first quote, and its end."""
        bracket = np.maximum(opening - _TIME_BYTES, 0)
        is_plain = (opening - _TIME_BYTES >= start) & self._has(bracket, b"[")
        is_plain &= self._has(bracket + _TIME_BYTES - 2, b"] ") & ~self._has(closing - 1, b"\\")
        is_plain &= self._has(closing + 1, b" ") & self._has(closing + 5, b" ")
        for place in (2, 3, 4):
            is_plain &= self._codes.take(closing + place) - np.uint8(48) < 10
        digits = self._run(closing + 6, b"09", 16) + self._has(closing + 6, b"-")
        after = self._codes.take(size_end := closing + 6 + digits)
        return is_plain & (digits > 0) & ((after == _SPACE) | (after == _LINE_FEED)), size_end

    def _with_odd_entries(self, is_plain: Mask, start: Numbers, end: Numbers, places: list[Numbers]) -> Mask:
        """Return which lines are entries. Fills in the `places` of those that are not plain, and `bad`."""
        odd = np.flatnonzero(~is_plain & (end > start))
        lines = self._cut(start[odd], end[odd])
        spans = pc.extract_regex_span(lines, patterns.ENTRY)
        matches = mask_of(spans.is_valid())
        self.bad = odd[~matches & ~mask_of(pc.ascii_is_space(lines))]
        found = odd[matches]
        time, request, size = (
            each.flatten().to_numpy().reshape(-1, 2) for each in spans.drop_null().flatten()
        )
        offsets = [time[:, 0] - 1, request[:, 0] - 1, request.sum(axis=1), size.sum(axis=1)]
        for place, offset in zip(places, offsets, strict=True):
            place[found] = start[found] + offset
        is_entry = is_plain.copy()
        is_entry[found] = True
        return is_entry

    def names(self) -> Sequence[str]:
        return patterns.COLUMNS

    def texts(self, rows: Numbers | None = None) -> pa.Array:
        kept = slice(None) if rows is None else rows
        return self._cut(self._start[kept], self._end[kept])

    def stamps(self) -> pa.Array:
        return self._cut(self._bracket + 1, self._opening - 2)

    def column(self, name: str) -> pa.Array | None:
        head, tail = (self._start, self._bracket), (self._size_end, self._end)
        request = self._opening + 1, self._closing
        match name:
            case "time":
                return self.stamps()
            case "request":
                return self._cut(*request)
            case "status":
                return self._cut(self._closing + 2, self._closing + 5)
            case "bytes":
                sizes = self._cut(self._closing + 6, self._size_end)
                is_dash = self._codes.take(self._closing + 6) == ord("-")
                return pc.if_else(is_dash, "0", sizes) if is_dash.any() else sizes
            case "client" | "user":
                return self._field(name, *self._in_head(name), head, patterns.FROM_HEAD)
            case "method" | "url" | "path":
                return requests.part_at(self._bytes, request, name)
            case "referer" | "agent":
                opening = 2 if name == "referer" else 4
                span = self._quote(opening) + 1, self._quote(opening + 1)
                return self._field(name, self._is_quoted(opening), span, tail, [patterns.FROM_TAIL[name]])
            case "duration":
                return self._field(name, *self._duration(), tail, self._durations)
        return word_of(self, name)

    def _field(self, name: str, is_plain: Mask, span: Span, whole: Span, exact: Sequence[str]) -> pa.Array:
        return self._bytes.field(is_plain, span, whole, partial(group, patterns=exact, name=name))

    def _in_head(self, name: str) -> tuple[Mask, Span]:
        """A plain head is an address and two dashes."""
        end = np.maximum(self._bracket - 5, 0)
        is_plain = self._has(end, b" - - ") & (end > self._start) & ~self._has(end - 1, b":")
        is_plain &= self._start + self._run(self._start, b"-z", _ADDRESS_BYTES) == end
        return is_plain, (self._start, end) if name == "client" else (end + 3, end + 4)

    def _is_quoted(self, opening: int) -> Mask:
        """Return where only quoted fields follow the size, up to the one that this quote opens."""
        is_plain, before = self._quotes > opening + 1, self._size_end
        for number in range(2, opening + 1, 2):
            closing = self._quote(number + 1)
            is_plain &= (self._quote(number) == before + 1) & self._has(before, b" ")
            is_plain &= ~self._has(closing - 1, b"\\")
            before = closing + 1
        return is_plain

    def _duration(self) -> tuple[Mask, Span]:
        """A plain one follows the agent or the next quoted field, and leaves no room for a labelled one."""
        is_plain = (self._quotes == 6) & self._is_quoted(4)
        if (has_third := self._quotes == 8).any():
            is_plain |= has_third & self._is_quoted(6)
        start = self._marks.take(self._first + np.maximum(self._quotes - 1, 0)) + 2
        point = start + self._run(start, b"09", 8)
        end = point + 4
        is_plain &= (
            self._has(start - 1, b" ") & (point > start) & (point - start <= 6) & self._has(point, b".")
        )
        is_plain &= self._run(point + 1, b"09", 8) == 3
        is_first = patterns.SECOND_DURATION not in self._durations
        is_followed = self._has(end, b" ") & (self._end - end < len(" rt=0.000")) & is_first
        return is_plain & ((end == self._end) | is_followed), (start, end)

    def _quote(self, number: int) -> Numbers:
        return np.asarray(self._marks.take(self._first + number))
