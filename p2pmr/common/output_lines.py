"""Divides what commands print into lines as it comes, for the command line and the dashboard."""

import codecs
import re
from collections import defaultdict

MAX_LINE_BYTES = 1 << 20

Source = tuple[str, str]
"""A peer and one of its streams."""


class LineSplitter:
    """Keeps the unended line of each source. A line of over `most` bytes comes in parts."""

    def __init__(self, *, ends_at_return: bool = True, most: int = MAX_LINE_BYTES) -> None:
        self._ends_at_return, self._most = ends_at_return, most
        self.unended: defaultdict[Source, bytearray] = defaultdict(bytearray)
        self._after_return: set[Source] = set()

    def lines(self, source: Source, data: bytes) -> str | None:
        """Return the lines that the data ends, less the last line end. b"" ends the last line."""
        unended = self.unended[source]
        if not (self._ends_at_return and data and (b"\r" in data or source in self._after_return)):
            return self._ended(unended, data)
        if source in self._after_return:
            if not (data := data.lstrip(b"\r")):
                return None
            data = data.removeprefix(b"\n")
            self._after_return.discard(source)
        data = re.sub(rb"\n\r+", b"\n", data if unended else data.lstrip(b"\r"))
        if data.endswith(b"\r"):
            self._after_return.add(source)
        return self._ended(unended, re.sub(rb"\r+\n?", b"\n", data)) if data else None

    def _ended(self, unended: bytearray, data: bytes) -> str | None:
        head, line_end, rest = data.rpartition(b"\n")
        if line_end or (unended and not data):
            lines, unended[:] = unended + head, rest
            return lines.decode(errors="surrogateescape")
        if len(unended) < self._most:
            unended += data
            return None
        part, size = codecs.utf_8_decode(unended, "surrogateescape", False)  # never half a character
        unended[:] = unended[size:] + data
        return part
