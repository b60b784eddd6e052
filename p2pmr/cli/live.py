"""Prints the output of `exec --live` line by line, as it comes."""

import codecs
import contextlib
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from p2pmr import values
from p2pmr.cli.items import write

MAX_LINE_BYTES = 1 << 20
"""A line that has not ended after this many bytes is printed in parts, so that it cannot fill the memory."""
SUMMARY_BYTES = 4 << 10
"""The longest output that the summary repeats."""


class LinePrinter:
    """Prints each line after its peer's name and on the stream that it came from, or as a JSON object."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._unended: defaultdict[tuple[str, str], bytearray] = defaultdict(bytearray)
        self._after_return: set[tuple[str, str]] = set()

    def __call__(self, items: Sequence[tuple[str, Any]]) -> None:
        texts = [
            (stream == "stderr" and not self._as_json, self._shown(peer, stream, lines))
            for peer, (stream, data) in items
            if (lines := self._lines((peer, stream), data)) is not None
        ]
        for is_error, some in groupby(texts, key=itemgetter(0)):
            write(sys.stderr if is_error else sys.stdout, "".join(text for _, text in some))

    def finish(self) -> None:
        """Print the last lines of the peers that were cut off in the middle of one."""
        with contextlib.suppress(BrokenPipeError):
            self([(peer, (stream, b"")) for peer, stream in self._unended])

    def _lines(self, source: tuple[str, str], data: bytes) -> str | None:
        """Return the lines that the data ends. Outside JSON, a carriage return after text ends one too."""
        unended = self._unended[source]
        if self._as_json or not (data and (b"\r" in data or source in self._after_return)):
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

    @staticmethod
    def _ended(unended: bytearray, data: bytes) -> str | None:
        """Return the lines that the data ends, less the last line end, and keep the rest. b"" ends all."""
        head, line_end, rest = data.rpartition(b"\n")
        if line_end or (unended and not data):
            lines, unended[:] = unended + head, rest
            return lines.decode(errors="surrogateescape")
        if len(unended) < MAX_LINE_BYTES:
            unended += data
            return None
        part, size = codecs.utf_8_decode(unended, "surrogateescape", False)  # never half a character
        unended[:] = unended[size:] + data
        return part

    def _shown(self, peer: str, stream: str, lines: str) -> str:
        if self._as_json:
            objects = (values.to_json({"peer": peer, "stream": stream, "line": x}) for x in lines.split("\n"))
            return values.printable("\n".join(objects)) + "\n"
        label = f"{values.cell(peer)}: "
        return label + values.printable(lines).replace("\n", "\n" + label) + "\n"
