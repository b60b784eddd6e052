"""One open log, and how far it has been read."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from p2pmr.errors import BadInput
from p2pmr.files import compression, private, text
from p2pmr.files.access import Private
from p2pmr.files.file import File
from p2pmr.files.listing import after_zeros
from p2pmr.files.rotated import rotation
from p2pmr.files.rotated.rotation import END_BYTES


class Mark(NamedTuple):
    """Tells a log's content from any other: its first bytes, and the last that were read."""

    name: str
    """The name that the file had when it was opened."""
    start: int = 0
    """All bytes before `head` are zeros."""
    head: bytes = b""
    offset: int = 0
    last: bytes = b""

    def starts_like(self, head: bytes) -> bool:
        return bool(head and self.head) and (head.startswith(self.head) or self.head.startswith(head))


class Tail:
    """Reads the lines that are added to an open file, whatever becomes of its name."""

    def __init__(self, stream: BinaryIO, path: str, real: str) -> None:
        self.stream, self.path, self.real = stream, path, real
        self.mark = Mark(os.path.basename(real))
        self.seen = (0, 0)
        """Its size and time when it was last looked at."""
        self.size_known = 0
        """The size up to which it was last meant to be read."""
        self.changed_at = time.monotonic()
        self.is_silent = False
        """Its present content is not to be read, since that is old, private or no text."""
        self.watch = -1
        """Its number among the `Wakeups`."""
        self.state: Any = None
        """Whatever the taker of its lines keeps for it."""
        self._unended, self._after_return = bytearray(), False
        self._past_end = 0
        """A line that got no further than this is not new."""

    def status(self) -> os.stat_result:
        return os.fstat(self.stream.fileno())

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.stream.fileno(), size, offset)

    def skip(self, file: File, with_past: bool) -> None:
        """Go to the listed end of the file, or if its last line is unfinished, to the start of that."""
        end = file.size or 0
        self._past_end = 0 if with_past else end
        while file.is_unfinished and end > file.start:
            data = self.read(start := max(file.start, end - (1 << 16)), end - start)
            if length := max(data.rfind(b"\n"), data.rfind(b"\r")) + 1:
                end = start + length
                break
            end = start
        length = min(end - file.start, END_BYTES)
        head, last = self.read(file.start, length), self.read(end - length, length)
        self.mark = self.mark._replace(start=file.start, head=head, offset=end, last=last)
        self.is_silent, self._after_return = bool(file.compression or file.other_format), last.endswith(b"\r")

    def lines_before(self, size: int) -> bytes:
        """Return the whole lines in so many bytes before those still to be read."""
        start = max(self.mark.start, self.mark.offset - size)
        lines = text.line_feeds(self.read(start, self.mark.offset - start))
        return lines[lines.find(b"\n") + 1 if start > self.mark.start else 0 : lines.rfind(b"\n") + 1]

    def is_intact(self) -> bool:
        """Say whether the file still holds what was read of it, and if so learn more of its head."""
        mark = self.mark
        if not mark.head and self.read(0, 4) == bytes(4):
            mark = mark._replace(start=after_zeros(self.stream.fileno(), self.status().st_size))
        head = self.read(mark.start, END_BYTES)
        if (
            not head.startswith(mark.head)
            or self.read(mark.offset - len(mark.last), len(mark.last)) != mark.last
        ):
            return False
        self.mark = mark._replace(head=head)
        return True

    def content_head(self) -> bytes:
        """Return the first bytes of its content, which may be compressed."""
        if kind := compression.detect(self.real, self.mark.head):
            with suppress(OSError):  # too little of it is written yet
                return next(filter(None, rotation.content(self.stream, kind)), b"")[:END_BYTES]
            return b""
        return self.mark.head

    def lines(self, size: int) -> Iterator[bytes]:
        """Yield runs of the lines that end before `size`. This stops early if the file is emptied."""
        self.size_known = size
        while (offset := max(self.mark.offset, self.mark.start)) < size:
            data = self.read(offset, min(size - offset, text.CHUNK_BYTES))
            if offset - self.mark.start < private.SEARCHED_BYTES:
                refuse_key(self.read(self.mark.start, private.SEARCHED_BYTES))
            if not (data and self.is_intact()):
                return
            yield self._ended(data, offset)

    def lines_in(self, copy: BinaryIO) -> Iterator[bytes]:
        """Yield the lines that a copy of the file has after those that were read."""
        offset, head = 0, b""
        for chunk in _content(copy):
            if len(head) < private.SEARCHED_BYTES:
                refuse_key(head := (head + chunk).lstrip(b"\0")[: private.SEARCHED_BYTES])
            start = max(self.mark.offset, self.mark.start, offset)
            if data := chunk[start - offset :]:
                yield self._ended(data, start)
            offset += len(chunk)

    def is_copied_in(self, copy: BinaryIO) -> bool:
        """Say whether a file, compressed or not, has the content that this one had."""
        mark, offset, head, last = self.mark, 0, b"", b""
        for chunk in _content(copy):
            head += chunk[max(mark.start - offset, 0) : max(mark.start + len(mark.head) - offset, 0)]
            last += chunk[max(mark.offset - len(mark.last) - offset, 0) : max(mark.offset - offset, 0)]
            offset += len(chunk)
            if not mark.head.startswith(head) or offset >= max(mark.offset, mark.start + len(mark.head)):
                break
        # More may have been read than was copied before the file was emptied.
        return mark.starts_like(head) and mark.last.startswith(last)

    def last_line(self) -> bytes:
        """Return the line that will never be ended, if there is one."""
        line, self._unended = bytes(self._unended), bytearray()
        return line + b"\n" if line and self.mark.offset > self._past_end else b""

    def start_again(self) -> None:
        self.mark, self.seen, self.is_silent = Mark(self.mark.name), (0, 0), False
        self._past_end = self.size_known = 0

    @property
    def unended_bytes(self) -> int:
        return len(self._unended)

    def go_to(self, mark: Mark, unended_bytes: int) -> None:
        """Go on from where an earlier reader stood, so many bytes into a line."""
        self.start_again()
        self.mark, self._after_return = mark, mark.last.endswith(b"\r")
        length = min(unended_bytes, mark.offset)
        self._unended = bytearray(self.read(mark.offset - length, length))

    def _ended(self, data: bytes, offset: int) -> bytes:
        """Take the next bytes, and return the lines that they end."""
        mark = self.mark
        self.mark = mark._replace(
            offset=offset + len(data), last=(mark.last + data[-END_BYTES:])[-END_BYTES:]
        )
        if offset == mark.start:
            data = text.cleaned_head(data, self.path)
        data, self._after_return = data.removeprefix(b"\n" * self._after_return), data.endswith(b"\r")
        lines, end, rest = text.line_feeds(data).rpartition(b"\n")
        if end:
            lines, self._unended = bytes(self._unended) + lines + end, bytearray()
        self._unended += rest
        if len(self._unended) > text.MAX_LINE_BYTES:
            self._unended.clear()
            raise BadInput(f"it has a line past the limit of {text.MAX_LINE_BYTES >> 20} MiB")
        return lines


def refuse_key(head: bytes) -> None:
    if private.holds_key(head):
        raise Private(private.HOLDS_KEY)


def _content(stream: BinaryIO) -> Iterator[bytes]:
    stream.seek(0)
    kind = compression.detect("", stream.read(END_BYTES))
    stream.seek(0)
    return rotation.content(stream, kind) if kind else iter(lambda: stream.read(text.CHUNK_BYTES), b"")
