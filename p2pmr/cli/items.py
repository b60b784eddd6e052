"""Prints the items of a running query as they come."""

import errno
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TextIO

from p2pmr import values

Show = Callable[[Sequence[tuple[str, Any]]], None]
"""A function that prints items, each given after its peer's name."""


class Printer:
    """Prints each item on a line: after its peer's name, or as a JSON object."""

    def __init__(self, as_json: bool) -> None:
        self._as_json, self.has_printed = as_json, False

    def __call__(self, items: Sequence[tuple[str, Any]]) -> None:
        self.has_printed |= bool(items)
        if self._as_json:
            lines = [values.printable(values.to_json({"peer": peer, "item": item})) for peer, item in items]
        else:
            lines = [f"{values.cell(peer)}: {values.cell(item)}" for peer, item in items]
        write(sys.stdout, "\n".join([*lines, ""]))


def show_presence(peer: str, why: str | None) -> None:
    news = "is back" if why is None else f"dropped out: {why}"
    write(sys.stderr, values.cell(f"p2pmr: {peer} {news}") + "\n")


def write(stream: TextIO, text: str) -> None:
    """Write text now, and leave none in a buffer. A terminal that has hung up gets nothing."""
    encoding = stream.encoding or "utf-8"  # while a progress bar is shown, the stream is a proxy with none
    data = memoryview(text.encode(encoding, "backslashreplace"))
    try:
        while data:
            data = data[os.write(stream.fileno(), data) :]
    except OSError as error:
        if error.errno != errno.EIO:
            raise
