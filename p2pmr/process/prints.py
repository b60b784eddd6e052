"""Reads what a warm child prints, as lines of bounded length and number."""

import asyncio
import os
from collections.abc import Callable

from p2pmr.process.pipes import waiting_bytes

MAX_CALL_BYTES = 64 << 10
"""What is kept of the prints of one call."""
MAX_LINE_BYTES = 4 << 10
"""A longer line is split."""
LINE_COST = 64
"""What a line counts for besides its text, since a log adds fields to each."""
UNENDED_SECONDS = 0.5
"""How long the start of a line waits for its end."""
DROPPED = f"[the rest is dropped: a call may print {MAX_CALL_BYTES >> 10} KiB]"
_READ_BYTES = 64 << 10

Printed = Callable[[str, str], None]
"""Gets the label of a call, and one line that it printed."""


class Prints:
    """Drains one child's pipe, so that the child never blocks on it. Each read comes after `catch_up`."""

    def __init__(self, pipe: int, printed: Printed, catch_up: Callable[[], None]) -> None:
        self._pipe, self._printed, self._catch_up = pipe, printed, catch_up
        self._label, self._room, self._unended = "", MAX_CALL_BYTES, b""
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        os.set_blocking(pipe, False)
        self._loop.add_reader(pipe, self._on_readable)

    def begin_call(self, label: str, has_started: bool) -> None:
        """Label what is read from now on. If the call has started, what waits in the pipe is its own."""
        if has_started:
            self._end_line()
        elif self._unended or self._room != MAX_CALL_BYTES:
            self.flush()
        self._label, self._room = label, MAX_CALL_BYTES

    def flush(self) -> None:
        """Pass on all that has been printed so far, also a line with no end."""
        if self._pipe >= 0 and (size := waiting_bytes(self._pipe)):
            self._read(size)
        self._end_line()

    def _end_line(self) -> None:
        if self._unended:
            self._take(b"\n")
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def close(self) -> None:
        self.flush()
        if self._pipe >= 0:
            self._loop.remove_reader(self._pipe)
            os.close(self._pipe)
        self._pipe = -1

    def _on_readable(self) -> None:
        self._catch_up()
        if self._pipe >= 0:
            self._read()

    def _read(self, size: int = _READ_BYTES) -> None:
        try:
            data = os.read(self._pipe, size)
        except BlockingIOError:
            return
        if not data:
            self.close()
        elif self._room >= 0:
            self._take(data)
            if self._unended and not self._timer:
                self._timer = self._loop.call_later(UNENDED_SECONDS, self.flush)

    def _take(self, data: bytes) -> None:
        *lines, rest = (self._unended + data).split(b"\n")
        if len(rest) > MAX_LINE_BYTES:
            lines, rest = [*lines, rest], b""
        self._unended = rest
        for line in lines:
            for start in range(0, len(line), MAX_LINE_BYTES):
                piece = line[start : start + MAX_LINE_BYTES]
                self._room -= len(piece) + LINE_COST
                if self._room < 0:
                    self._unended = b""
                    self._printed(self._label, DROPPED)
                    return
                self._printed(self._label, piece.decode(errors="backslashreplace"))
