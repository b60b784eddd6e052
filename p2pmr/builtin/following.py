"""One peer's part in `grep --follow`.

Each item is a map: the places at which it `started`, with what came of resuming; `lines`, with their `path`
and the `place` after them; all `places`; a `note` or a `gap`; or `relies_on`, the peer to which it leaves a
shared file. `queries.client.following` is the other end.
"""

import contextlib
import time
from collections import deque
from collections.abc import Sequence

import msgspec

import p2pmr
from p2pmr.builtin import ere
from p2pmr.files.file import File
from p2pmr.files.following.follower import Follower, Notice
from p2pmr.files.following.places import Places, places_of, resume
from p2pmr.files.following.tail import Tail
from p2pmr.files.reader import key_of
from p2pmr.files.splits import Split
from p2pmr.files.text import CHUNK_BYTES, codec_name
from p2pmr.process import resources

LAST_SECONDS = 0.3
"""The map ends so long before its deadline, so that its last lines still arrive."""
PLACES_SECONDS = 2.0
"""How often the caller is told the places of files in which nothing matched."""
LINES_BYTES = 256 << 10
LONGEST_LINE_BYTES = 15 << 20
MATCH, CONTEXT, BREAK = ":", "-", "--"

Marked = list[tuple[str, bytes]]
"""Lines, each after MATCH or CONTEXT. A BREAK with no text stands for lines that are left out."""


class Rejoining(msgspec.Struct):
    """The `reduce_arg` of a query that adds peers to those that follow already."""

    starting: list[str]
    """The first of these that sees a shared file takes it, if nobody follows it."""
    following: list[str]
    """The peers that follow all the shared files that they see, or leave them to one that does."""
    places: dict[str, Places] = {}
    sharers: dict[str, list[str]] = {}
    """For a starting peer, those whose shared files it may have to take over."""


class Surroundings:
    """Adds the lines around one file's matches, as `grep -C` does, while that file comes in runs."""

    def __init__(self, context: int) -> None:
        self._context, self._before = context, deque[bytes](maxlen=context)
        self._owed, self._left_out, self._has_shown = 0, 0, False
        self.has_lines = False

    def marked(self, text: bytes, rows: Sequence[int]) -> Marked:
        lines, self.has_lines = text.split(b"\n")[:-1], True
        if not self._context:
            return [(MATCH, lines[row]) for row in rows]
        marked: Marked = []
        start = 0
        for row in (*rows, len(lines)):
            after = lines[start : min(start + self._owed, row)]
            marked += [(CONTEXT, line) for line in after]
            self._owed -= len(after)
            self._left_out += row - start - len(after)
            self._before.extend(lines[start + len(after) : row])
            if row < len(lines):
                marked += [(BREAK, b"")] * (self._has_shown and self._left_out > self._context)
                marked += [*((CONTEXT, line) for line in self._before), (MATCH, lines[row])]
                self._before.clear()
                self._owed, self._left_out, self._has_shown = self._context, 0, True
            start = row + 1
        return marked


def follow(ctx: p2pmr.Context, pattern: ere.Pattern) -> int:
    """Emit the matching lines until the time is up, and return how many they were."""
    rejoining = msgspec.convert(ctx.reduce_arg, Rejoining | None)
    if rejoining and ctx.peer.name not in rejoining.starting:
        return 0
    resources.allow_most_open_files()
    return _Following(ctx, pattern, rejoining).run()


class _Following:
    def __init__(self, ctx: p2pmr.Context, pattern: ere.Pattern, rejoining: Rejoining | None) -> None:
        self._ctx, self._args, self._pattern, self._rejoining = ctx, ctx.map_arg, pattern, rejoining
        self._key = key_of(self._args.paths, self._args.exclude)
        self._codec = codec_name(self._args.encoding)
        self._relied_on = {ctx.peer.name}
        self._count = 0

    def run(self) -> int:
        ctx, with_past = self._ctx, self._args.since is not None and not self._rejoining
        with contextlib.closing(Follower(ctx.reader, self._key, self._own)) as follower:
            started = follower.start(with_past)
            is_whole, used = self._resume(follower)
            # Only now, since lines that come while Arrow loads should count as new.
            from p2pmr.builtin.matching import matching_rows

            matching_rows(b"\n", self._pattern)
            # With the places, so that another can take over as soon as the caller has said "following".
            told = None if with_past else places_of(follower.tails)
            ctx.emit({"started": told, "is_whole": is_whole, "used": used})
            for file, tail in started:
                tail.state = Surroundings(self._args.context)
                if with_past:
                    self._past(file, tail)
                if self._args.context and not (tail.is_silent or tail.state.has_lines):
                    tail.state.marked(self._as_utf8(tail.lines_before(CHUNK_BYTES)), ())
            tell_at = 0.0
            while True:
                if time.monotonic() >= tell_at:
                    tell_at = time.monotonic() + PLACES_SECONDS * (1 + len(follower.tails) / 100)
                    if (places := places_of(follower.tails)) != told:
                        ctx.emit({"places": (told := places)})
                is_last = ctx.time_left < LAST_SECONDS
                for event in follower.poll():
                    if isinstance(event, Notice):
                        ctx.emit({"gap" if event.is_gap else "note": event.text})
                        continue
                    tail, text = event[0], self._as_utf8(event[1])
                    self._emit(tail, text, matching_rows(text, self._pattern).tolist(), is_new=True)
                if is_last:
                    return self._count
                follower.pause()

    def _resume(self, follower: Follower) -> tuple[bool, list[tuple[str, str]]]:
        own, rejoining = self._ctx.peer.name, self._rejoining
        if not rejoining or own not in rejoining.places:
            return False, []
        known = {name: rejoining.places.get(name, {}) for name in (own, *rejoining.sharers.get(own, ()))}
        return resume(follower.tails, known, own, follower.origins)

    def _own(self, reals: list[str]) -> list[str]:
        """Return the files that are this peer's. A shared folder goes whole, so no rotation leaves it."""
        groups = self._ctx.reader.readers_of(self._key, reals)
        owners = {readers: self._owner(readers) for readers in set(groups)}
        for other in set(owners.values()) - self._relied_on:
            self._relied_on.add(other)
            self._ctx.emit({"relies_on": other})
        return [real for real, each in zip(reals, groups, strict=True) if owners[each] == self._ctx.peer.name]

    def _owner(self, readers: Sequence[str]) -> str:
        if rejoining := self._rejoining:
            able = set(readers)
            first = [name for name in rejoining.starting if name in able][:1]
            readers = [*(able.intersection(rejoining.following) or first)]
        return min(readers, default=self._ctx.peer.name)

    def _past(self, file: File, tail: Tail) -> None:
        from p2pmr.builtin.searching import Search

        reader = self._ctx.reader
        search = Search(reader, self._args, self._pattern, self._ctx.peer.name, self._args.window())
        for text, rows in search.runs_of(Split(file)):
            self._emit(tail, text, rows)
        while reader.unreadable:
            self._ctx.emit({"gap": reader.unreadable.pop()})
        if search.no_time:
            why = "with no readable stamp on or above the line"
            self._ctx.emit({"gap": f"--since left out {search.no_time:,} in {file.name} {why}"})

    def _as_utf8(self, text: bytes) -> bytes:
        if self._codec == "utf-8":
            return text
        return text.decode(self._codec, "surrogateescape").encode(errors="surrogateescape")

    def _emit(self, tail: Tail, text: bytes, rows: list[int], is_new: bool = False) -> None:
        if not (rows or self._args.context):
            return
        tail.state = tail.state or Surroundings(self._args.context)
        self._count += len(rows)
        batch: Marked = []
        size = 0
        for mark, line in tail.state.marked(text, rows):
            if len(line) > LONGEST_LINE_BYTES:
                self._ctx.emit({"gap": f"{tail.path} has a line of over {LONGEST_LINE_BYTES >> 20} MiB"})
                continue
            if size > LINES_BYTES:
                self._ctx.emit({"path": tail.path, "lines": batch})
                batch, size = [], 0
            batch.append((mark, line))
            size += len(line) + 8
        if batch:
            place = places_of([tail]) if is_new else None
            self._ctx.emit({"path": tail.path, "lines": batch, "place": place})
