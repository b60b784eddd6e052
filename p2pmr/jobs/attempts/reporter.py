"""Parses Hadoop's `reporter:` lines, by which a program reports counters and its status on stderr."""

import re
from collections.abc import Callable
from typing import BinaryIO

from p2pmr.jobs.attempt_context import Context

PREFIX = b"reporter:"
_MAX_REPORT_BYTES = 4096
_COUNTER = re.compile(rb"counter:([^,]*),([^,]*),\s*([+-]?\d{1,18})")


class Reporter:
    """Takes counters and status out of what it is fed, and passes the rest to `log`."""

    def __init__(
        self, context: Context, log: BinaryIO, count: Callable[[str, str, int], None], prefix: bytes = PREFIX
    ) -> None:
        self._context, self._log, self._count, self._prefix = context, log, count, prefix
        self._partial_line = b""
        self._status = ""
        self.has_logged = False

    def feed(self, data: bytes) -> None:
        self._context.tick()
        text = self._partial_line + data
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        if len(text) - end > _MAX_REPORT_BYTES:
            end = len(text)
        text, self._partial_line = text[:end], text[end:]
        if self._prefix in text:
            text = b"".join(map(self._handle_line, text.splitlines(keepends=True)))
        if text:
            self.has_logged = True
            self._log.write(text)
            self._log.flush()

    def finish(self) -> None:
        if self._partial_line:
            self.feed(b"\n")
        if self._status:
            self._log.write(f"last status: {self._status}\n".encode())
            self._log.flush()

    def _handle_line(self, line: bytes) -> bytes:
        """Act on a line if it is a report, and return what of it belongs in the log."""
        if not line.startswith(self._prefix):
            return line
        report = line[len(self._prefix) :].strip()
        if report.startswith(b"status:"):
            status = report[len(b"status:") : _MAX_REPORT_BYTES].strip()
            self._context.activity = self._status = status.decode(errors="replace")
            return b""
        if len(report) > _MAX_REPORT_BYTES or not (match := _COUNTER.fullmatch(report)):
            return b"warning: neither a counter nor a status: " + line
        self._count(match[1].decode(errors="replace"), match[2].decode(errors="replace"), int(match[3]))
        return b""
