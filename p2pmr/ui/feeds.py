"""The latest lines of each run. They are numbered, so that a page gets each once, also after a reload."""

from collections import deque
from itertools import islice
from typing import Any, NamedTuple

from p2pmr.common.output_lines import LineSplitter
from p2pmr.ui import showing

MAX_LINES = 2000
MAX_CHARS = 500_000
MAX_FEEDS = 20
"""Older feeds lose their lines."""
MAX_RECORDED_BYTES = 64 << 20
_BYTES_PER_LINE = 200
"""About what Python needs for a line, beside its texts."""


class Line(NamedTuple):
    peer: str
    kind: str
    """"line", "stderr", "context", or one of the dashboard's own: "note", "gap" and "lost"."""
    text: str
    path: str = ""


class Recording:
    """A run's lines at their full length, to download. The oldest make room."""

    def __init__(self, most_bytes: int = MAX_RECORDED_BYTES) -> None:
        self.lines, self.size, self.dropped, self._most = deque[Line](), 0, 0, most_bytes

    def add(self, line: Line) -> None:
        self.lines.append(line)
        self.size += _size(line)
        while self.size > self._most:
            self.size -= _size(self.lines.popleft())
            self.dropped += 1


def _size(line: Line) -> int:
    return _BYTES_PER_LINE + len(line.text) + len(line.path)


class Feed:
    def __init__(self) -> None:
        self._lines, self._chars = deque[Line](), 0
        self.total = 0
        self._notes = 0
        self.recording: Recording | None = None
        self._lost: dict[str, str] = {}
        self._gaps: dict[str, str] = {}

    def add(self, peer: str, kind: str, text: str, path: str = "") -> None:
        if self.recording:
            self.recording.add(Line(peer, kind, text, path))
        self._lines.append(line := Line(peer, kind, text[: showing.MAX_CELL_CHARS + 1], path))
        self.total += 1
        self._notes += kind in ("note", "gap", "lost")
        self._chars += len(line.text)
        while len(self._lines) > MAX_LINES or self._chars > MAX_CHARS:
            self._chars -= len(self._lines.popleft().text)

    def note_gap(self, peer: str, text: str) -> None:
        self._gaps[peer] = text
        self.add(peer, "gap", text)

    def note_presence(self, peer: str, why: str | None) -> None:
        if why is None:
            self._lost.pop(peer, None)
            self.add(peer, "note", "is back")
        else:
            self._lost[peer] = why
            self.add(peer, "lost", f"dropped out: {why}")

    def clear(self) -> None:
        self._lines, self._chars = deque(), 0

    def after(self, seen: int | None) -> dict[str, Any]:
        """Return the lines that follow the first `seen`, or none for None, and what no flood may hide."""
        count = 0 if seen is None else max(0, min(self.total - seen, len(self._lines)))
        fresh = islice(self._lines, len(self._lines) - count, None)
        return {
            "lines": [[showing.cell(part) for part in line] for line in fresh],
            "total": self.total,
            "notes": self._notes,
            "lost": showing.by_reason(self._lost),
            "gaps": showing.by_reason(self._gaps),
        }


class Transcript:
    """Turns the pieces of a command's output into the lines of a feed."""

    def __init__(self, feed: Feed) -> None:
        self.feed, self._splitter = feed, LineSplitter(most=4 * showing.MAX_CELL_CHARS)
        self.seen: dict[str, dict[str, int]] = {}
        """How many bytes of each peer's streams have come."""

    def add(self, peer: str, stream: str, offset: int, data: bytes) -> None:
        seen = self.seen.setdefault(peer, {})
        if missed := offset - seen.get(stream, 0):
            self._split(peer, stream, b"")
            self.feed.note_gap(peer, f"{missed:,} bytes of its {stream} were cut; “max_output” keeps more")
        seen[stream] = offset + len(data)
        self._split(peer, stream, data)

    def finish(self) -> None:
        """Add the last lines of the peers that were cut off in the middle of one."""
        for peer, stream in list(self._splitter.unended):
            self._split(peer, stream, b"")

    def _split(self, peer: str, stream: str, data: bytes) -> None:
        if (text := self._splitter.lines((peer, stream), data)) is None:
            return
        lines = text.rsplit("\n", MAX_LINES)
        if len(lines) > MAX_LINES:  # the earlier ones would be pushed out at once
            self.feed.total += lines.pop(0).count("\n") + 1
            self.feed.clear()
        for line in lines:
            self.feed.add(peer, "stderr" if stream == "stderr" else "line", line)


class Feeds:
    def __init__(self) -> None:
        self._by_id: dict[str, Feed] = {}

    def open(self, id: str) -> Feed:
        self._by_id.pop(id, None)
        for feed in [each for each in self._by_id.values() if each.total][:-MAX_FEEDS]:
            feed.clear()
        return self._by_id.setdefault(id, Feed())

    def close(self, id: str) -> None:
        """End a run's recording, and forget a run that had no line, as most have."""
        if feed := self._by_id.get(id):
            feed.recording = None
            if not feed.total:
                del self._by_id[id]

    def after(self, id: str, seen: int | None) -> dict[str, Any]:
        return self._by_id.get(id, Feed()).after(seen)
