"""Prints the output of `exec --live` line by line, as it comes."""

import contextlib
import sys
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from p2pmr import values
from p2pmr.cli.items import write
from p2pmr.common.output_lines import LineSplitter

SUMMARY_BYTES = 4 << 10
"""The longest output that the summary repeats."""


class LinePrinter:
    """Prints each line after its peer's name and on the stream that it came from, or as a JSON object."""

    def __init__(self, as_json: bool) -> None:
        self._as_json, self._splitter = as_json, LineSplitter(ends_at_return=not as_json)

    def __call__(self, items: Sequence[tuple[str, Any]]) -> None:
        texts = [
            (stream == "stderr" and not self._as_json, self._shown(peer, stream, lines))
            for peer, (stream, data) in items
            if (lines := self._splitter.lines((peer, stream), data)) is not None
        ]
        for is_error, some in groupby(texts, key=itemgetter(0)):
            write(sys.stderr if is_error else sys.stdout, "".join(text for _, text in some))

    def finish(self) -> None:
        """Print the last lines of the peers that were cut off in the middle of one."""
        with contextlib.suppress(BrokenPipeError):
            self([(peer, (stream, b"")) for peer, stream in self._splitter.unended])

    def _shown(self, peer: str, stream: str, lines: str) -> str:
        if self._as_json:
            objects = (values.to_json({"peer": peer, "stream": stream, "line": x}) for x in lines.split("\n"))
            return values.printable("\n".join(objects)) + "\n"
        label = f"{values.cell(peer)}: "
        return label + values.printable(lines).replace("\n", "\n" + label) + "\n"
