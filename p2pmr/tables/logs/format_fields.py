"""Finds the fields of lines that a format string describes.

In a plain line each field ends at the first byte of the text that follows it in the format. Only the other
lines go to the format's pattern, which defines what each field means.
"""

from collections.abc import Collection
from functools import partial

import numpy as np
import pyarrow as pa

from p2pmr.tables.formats import Mask, Numbers, Rows, taken
from p2pmr.tables.logs import log_format
from p2pmr.tables.logs.access_patterns import PREFIX
from p2pmr.tables.logs.byte_text import PADDING, ByteText, Span
from p2pmr.tables.logs.log_format import Field, LogFormat
from p2pmr.tables.logs.patterns import extract

_TIME_BYTES = len("01/Mar/2026:12:00:00 +0000")
_SHORT_BYTES = 16


class FieldRows(Rows):
    """The lines in a format, perhaps behind a prefix such as syslog's."""

    def __init__(self, text: bytes, format: LogFormat, names: Collection[str] | None) -> None:
        super().__init__(text)
        self._bytes = ByteText(text)
        ends = self._bytes.all_of(b"\n")[: -len(PADDING)]
        self._whole = np.concatenate([[0], ends + 1])[:-1], ends
        self._is_plain, self._spans = _plain_fields(self._bytes, self._whole, format)
        is_row, odd = self._is_plain.copy(), np.flatnonzero(~self._is_plain)
        lines = self._bytes.cut(*(each[odd] for each in self._whole))
        is_row[odd], self._odd_fields = extract(
            lines, [f"^{format.pattern}", f"^{PREFIX}{format.pattern}"], names
        )
        filled = self.filled() if len(odd) else is_row
        self.starts, self.bad = np.flatnonzero(is_row & filled), np.flatnonzero(~is_row & filled)

    def field(self, name: str) -> pa.Array:
        exact = partial(self._of_odd_lines, name)
        cells = self._bytes.field(self._is_plain, self._spans.get(name, self._whole), self._whole, exact)
        return taken(cells, self.starts)

    def _of_odd_lines(self, name: str, lines: pa.Array) -> pa.Array:
        return self._odd_fields.get(name, pa.nulls(len(lines), pa.string()))


def _plain_fields(text: ByteText, lines: Span, format: LogFormat) -> tuple[Mask, dict[str, Span]]:
    """Return which lines are plain, and where each field is in those."""
    place, line_end = lines
    is_plain, spans = np.full(len(place), bool(format.parts)), dict[str, Span]()
    for part, following in zip(format.parts, [*format.parts[1:], " "], strict=False):
        if not is_plain.any():
            break
        if isinstance(part, str):
            is_plain &= text.has(place, part.encode())
            end = place + len(part.encode())
        else:
            fits, end = _plain_field(text, place, part, str(following).encode()[:1])
            is_plain &= fits
            end = np.minimum(end, line_end)
            spans.setdefault(part.name, (place, end))
        place = np.minimum(end, line_end)
    return is_plain & (place == line_end) & (line_end > lines[0]), spans


def _plain_field(text: ByteText, start: Numbers, field: Field, stop: bytes) -> tuple[Mask, Numbers]:
    """Return where a field has its plainest shape, and its end."""
    if field.name == "time_local":
        fits = text.has(start + 6, b"/") & text.has(start + 11, b":") & text.has(start + 20, b" ")
        return fits & (text.run(start + 22, b"09", 8) == 4), start + _TIME_BYTES
    if field.name in log_format.NUMBERS:
        digits = text.run(start, b"09", _SHORT_BYTES)
        end = start + digits
        if field.name in ("status", "upstream_status"):
            is_dash = text.has(start, b"-") & (field.name != "status")
            return (digits == 3) | is_dash, end + is_dash
        if field.name not in log_format.INTEGERS:
            decimals = text.run(end + 1, b"09", 8) * (text.has(end, b".") & (digits > 0))
            return digits <= 12, end + decimals + (decimals > 0) + text.has(start, b"-")
        return np.ones(len(start), bool), end + text.has(start, b"-")
    end = start + text.run(start, b"#z", _SHORT_BYTES)
    if stop not in b' "' or not text.has(end, stop).all():
        end = text.next_of(stop + b'"' * (field.is_quoted and stop != b'"'), start)
    # After these the pattern would go on, past an escaped quote or through a list.
    return ~(text.has(end - 1, b"\\") | text.has(end - 1, b",") | text.has(end, b" : ")), end
