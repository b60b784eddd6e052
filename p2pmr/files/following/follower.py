"""Follows the files that some patterns match, and gives each new line once, however they are rotated.

Each file is held open, so a rename or a deletion loses nothing. A file that is emptied goes on in its copy,
and a new file is read from its start unless it is such a copy. Files are polled, since a network filesystem
tells of no changes; `wakeups` only ends a pause early.
"""

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from p2pmr.errors import BadInput
from p2pmr.files import compression
from p2pmr.files.access import Private, Stamp, stamp_of
from p2pmr.files.disk import Disk
from p2pmr.files.file import File
from p2pmr.files.following.tail import Mark, Tail
from p2pmr.files.following.wakeups import Wakeups
from p2pmr.files.patterns import Entry, Matches, NoMatch, expand, unreadable
from p2pmr.files.reader import Key, Reader
from p2pmr.files.rotated import rotation
from p2pmr.files.rotated.open_files import RECENT_SECONDS, Writers
from p2pmr.files.search import family

PAUSE_SECONDS = (0.003, 0.1)
"""The least time between polls, so that a flood of lines travels in runs, and the most."""
QUIET_SECONDS = 3.0
"""A file that has not changed for so long is looked at less often, if there are many."""
IDLE_SHARE = 0.005
"""Of a core, for each of the two searches: through the quiet files, and for files in unknown folders."""
DELETED_SECONDS, MOVED_SECONDS = 5.0, 600.0
"""How long a quiet file with no writer is held, once it is deleted, or no longer matches."""
_MARKS_KEPT = 10_000
_ROTATED_ENDING = re.compile(r"[._-](?:\d[\d_-]*|old|bak)$")
_ROTATED_MIDDLE = re.compile(r"[._-]\d[\d_-]*(?=\.[^.]+$)")


class Notice(NamedTuple):
    text: str
    is_gap: bool = False
    """Whether lines may be lost."""


Event = tuple[Tail, bytes] | Notice
Choose = Callable[[list[str]], list[str]]
"""A function that is given resolved paths, and returns those that are this peer's to follow."""


class Follower:
    def __init__(self, reader: Reader, key: Key, choose: Choose) -> None:
        self._reader, self._key, self._choose = reader, key, choose
        self._fs = Disk(reader.access)
        self._tails: dict[tuple[int, int], Tail] = {}
        self._busy: set[Tail] = set()
        self._wakeups, self._watched = Wakeups(), dict[int, Tail]()
        self._wanted: set[Tail] = set()
        self._paths: dict[str, str] = {}
        """The path of each file that has matched, by its resolved path, while its folder has its family."""
        self._marks = deque[tuple[Mark, bytes]](maxlen=_MARKS_KEPT)
        """Of the contents that are gone, each with its head, since a copy may yet appear."""
        self._stamps: dict[str, Stamp] = {}
        self._notices: list[Notice] = []
        self._said: set[str] = set()
        self._look_at = self._may_look_at = self._sweep_at = 0.0

    def start(self, with_past: bool) -> list[tuple[File, Tail]]:
        """Open the files at their ends, and return them as they are, the oldest first."""
        started = []
        try:
            files = (listing := self._reader.listing(*self._key)).files
            self._notices += map(Notice, listing.notes)
        except NoMatch as error:
            if not str(error).endswith(("no such file", "holds no files to read")):
                raise
            files = []
            self._say(f"{error}; waiting for it")
        own = set(self._choose([os.fsdecode(file.real) for file in files]))
        for file in sorted(files, key=lambda file: file.modified):
            if file.size is None:
                self._say(f"cannot follow {file.name}: the kernel makes it up on each read", is_gap=True)
            elif os.fsdecode(file.real) in own:
                try:
                    place = rotation.find(self._fs, file)
                except OSError as error:
                    self._say_once(str(unreadable(file.name, error)), is_gap=True)
                    continue
                is_recent = time.time() - file.modified / 1e9 < RECENT_SECONDS
                if (is_recent or not with_past) and not file.compression:
                    file = replace(file, is_unfinished=True)  # its writer may open it for each part of a line
                tail = Tail(place.stream, file.name, place.real)
                tail.skip(file, with_past)
                self._hold(tail, place.status)
                started.append((file, tail))
        self._look(is_first=True)
        return started

    @property
    def tails(self) -> list[Tail]:
        return list(self._tails.values())

    def poll(self) -> Iterator[Event]:
        """Yield what has happened since the last poll."""
        now = time.monotonic()
        if now >= self._may_look_at and (now >= self._look_at or self._has_other_names()):
            self._look()
        tails = [tail for tail in self._tails.values() if tail in self._busy] if self._busy else []
        if is_sweep := now >= self._sweep_at:
            tails = list(self._tails.values())
        began = time.thread_time()
        # The newest first, so that a line in a new file is never read before an earlier one in the old.
        statuses = [(tail, tail.status()) for tail in reversed(tails)][::-1]
        changed = [(tail, s) for tail, s in statuses if (s.st_size, s.st_mtime_ns) != tail.seen]
        if is_sweep:
            self._sweep_at = now + min((time.thread_time() - began) / IDLE_SHARE, 2.0)
        if changed and not is_sweep and any(not tail.mark.offset for tail, _ in changed):
            self._sweep_at = 0.0  # a file begins, so the one that it replaces must be read first
            yield from self.poll()
            return
        yield from self._read(changed)
        self._busy = {tail for tail in tails if now - tail.changed_at < QUIET_SECONDS}
        if is_sweep:
            yield from self._close_finished(now)
        yield from self._notices
        self._notices.clear()

    def pause(self) -> None:
        """Wait until it is time for the next poll."""
        least, most = PAUSE_SECONDS
        if self._busy:
            time.sleep(least * (1 + len(self._busy) / 100))
        self._busy.update(filter(None, map(self._watched.get, self._wakeups.wait(most))))

    def close(self) -> None:
        self._wakeups.close()
        for tail in self._tails.values():
            tail.stream.close()

    def _read(self, changed: list[tuple[Tail, os.stat_result]]) -> Iterator[Event]:
        emptied = {tail for tail, _ in changed if not tail.is_intact()}
        begun = [each for each in changed if each[0].mark.offset or each[0] in emptied]
        new = [each for each in changed if not (each[0].mark.offset or each[0] in emptied)]
        new.sort(key=lambda each: (each[1].st_mtime_ns, -len(each[0].real), -_number_in(each[0].real)))
        # What an emptied file holds now is new too, so all that is new waits for the next poll.
        for tail, status in begun if emptied else begun + new:
            tail.changed_at = time.monotonic()
            try:
                if tail in emptied:
                    yield from self._after_emptying(tail)
                    continue
                if not tail.is_silent and self._is_served(tail, status) and self._is_original(tail, status):
                    if not tail.mark.offset:
                        key = status.st_dev, status.st_ino
                        self._tails[key] = self._tails.pop(key)  # it is now the newest
                    yield from ((tail, lines) for lines in tail.lines(status.st_size) if lines)
                if tail.is_silent or tail.is_intact():
                    tail.seen = status.st_size, status.st_mtime_ns
            except (OSError, BadInput) as error:
                tail.is_silent = tail not in emptied
                self._say(str(unreadable(tail.path, error)), is_gap=not isinstance(error, Private))

    def _after_emptying(self, tail: Tail) -> Iterator[Event]:
        """Yield the lines that only the file's copy still has, and go back to its start."""
        try:
            if not tail.is_silent and (tail.mark.offset or not self.origins(tail)):
                yield from self._rest_in_copy(tail)
        finally:
            self._marks.append((tail.mark, tail.mark.head))
            tail.start_again()
            self._look_at = self._may_look_at = self._sweep_at = 0.0

    def _rest_in_copy(self, tail: Tail) -> Iterator[Event]:
        for path in self._nearby(tail, inode=0):
            if tail.mark.name in _originals(path):
                with suppress(FileNotFoundError), self._fs.open(path) as copy:
                    if tail.is_copied_in(copy):
                        yield from ((tail, lines) for lines in tail.lines_in(copy) if lines)
                        return
        if line := tail.last_line():
            yield tail, line
        if not self.origins(tail):
            is_gap = bool(tail.mark.head) and tail.size_known > tail.mark.offset
            rest = "before all of it was read" if is_gap else "and is followed from its start"
            self._say(f"{tail.path} was truncated {rest}", is_gap)

    def _is_served(self, tail: Tail, status: os.stat_result) -> bool:
        """Say whether the file's new bytes were written where the peer serves it."""
        if not status.st_nlink:
            return True
        for path in chain([tail.real], self._nearby(tail, status.st_ino)):
            with suppress(OSError):
                if os.path.samestat(os.stat(path), status) and self._fs.info(path)["type"] == "file":
                    tail.real = path
                    return True
        self._look()
        if tail in self._wanted or status.st_mtime_ns < status.st_ctime_ns or not tail.status().st_nlink:
            return True
        tail.is_silent = True
        self._say(f"{tail.path} is still written, but was moved where it cannot be followed", is_gap=True)
        return False

    def _is_original(self, tail: Tail, status: os.stat_result) -> bool:
        """Say whether the file is text, and no copy of lines that are read elsewhere."""
        if tail.mark.offset:
            return True
        if not (head := tail.content_head()):
            return False
        kin = family(tail.real)
        if compression.detect(tail.real, tail.mark.head):
            others = (each for each in self._tails.values() if each is not tail and family(each.real) == kin)
            heads = chain((head for _, head in self._marks), (each.content_head() for each in others))
            if not any(map(Mark("", head=head).starts_like, heads)):
                self._say(f"{tail.path} is new and compressed, so it is not read", bool(self.origins(tail)))
            tail.is_silent = True
            return False
        if kind := compression.other_format(head):
            raise compression.not_text(kind)
        if not (names := _originals(tail.real)):
            return True
        end = max(status.st_size - rotation.END_BYTES, 0)
        for other in self._tails.values():
            if other.mark.name in names and other is not tail and other.mark.starts_like(head):
                is_alike = other.read(end, status.st_size - end) == tail.read(end, status.st_size - end)
                if is_alike or not other.is_intact():
                    return False
        return not any(
            mark.name in names
            and mark.starts_like(head)
            and mark.last.startswith(tail.read(mark.offset - len(mark.last), len(mark.last)))
            for mark, _ in self._marks
        )

    def origins(self, tail: Tail) -> set[str]:
        """Return the followed files in its folder of which this one is named like a rotation."""
        folder = os.path.dirname(tail.real)
        return {name for name in _originals(tail.real) if os.path.join(folder, name) in self._paths}

    def _nearby(self, tail: Tail, inode: int) -> Iterator[str]:
        real = os.fsencode(tail.real)
        return self._fs.search.candidates(self._fs.ls, File(real, real, 0, "", inode, 0))

    def _has_other_names(self) -> bool:
        return any(stamp is None or stamp != stamp_of(folder) for folder, stamp in self._stamps.items())

    def _look(self, is_first: bool = False) -> None:
        """Open the files that are new: those that match, and those that a rotation made of them."""
        began, self._fs = time.thread_time(), Disk(self._reader.access)  # a folder may have become private
        folders = {os.path.dirname(real) for real in self._paths}
        stamps = {folder: stamp_of(folder) for folder in (*self._reader.bases(), *folders)}
        try:
            found = expand(self._fs, self._key[0], self._reader.base_groups(), self._key[1], False)
        except NoMatch:
            found = Matches()
        self._stamps = found.stamps | stamps
        for message in found.unreadable.values():
            self._say_once(message, is_gap=True)
        for why in found.unmatched.values() if is_first else ():
            self._say(f"{why}; waiting for it")
        entries = {real: found.files[real] for real in self._choose(list(found.files))}
        self._paths |= {real: entry.path for real, entry in entries.items()}
        rotated = [entry for entry in self._rotations() if entry.real not in found.files]
        held = {(tail.real, key[1]): tail for key, tail in self._tails.items()}
        self._wanted = set()
        for entry in (*entries.values(), *rotated):
            is_old = is_first and entry.real not in entries
            if tail := held.get((entry.real, entry.inode)) or self._opened(entry, is_old):
                self._wanted.add(tail)
        cost, now = time.thread_time() - began, time.monotonic()
        self._may_look_at, self._look_at = now + 4 * cost, now + max(0.5, cost / IDLE_SHARE)

    def _rotations(self) -> Iterator[Entry]:
        """Yield the files whose names are those of followed files with a number or a date added."""
        kept = {}
        for folder in {os.path.dirname(real) for real in self._paths}:
            for inode, real in self._fs.search.names(self._fs.ls, folder).by_inode.items():
                origin = _ROTATED_ENDING.sub("", compression.without_suffix(real))
                if real in self._paths:
                    kept[real] = self._paths[real]
                if origin != real and (path := self._paths.get(origin)):
                    kept[origin] = path
                    yield Entry(path + real[len(origin) :], real, "file", inode)
        self._paths = kept

    def _opened(self, entry: Entry, is_old: bool) -> Tail | None:
        try:
            stream = self._fs.open(entry.real)
        except FileNotFoundError:
            self._stamps[os.path.dirname(entry.real)] = None
            return None
        except OSError as error:
            if entry.real in self._paths:
                self._say_once(str(unreadable(entry.path, error)), is_gap=not isinstance(error, Private))
            return None
        status = os.fstat(stream.fileno())
        if tail := self._tails.get((status.st_dev, status.st_ino)):
            stream.close()
            tail.real = entry.real
            return tail
        self._hold(tail := Tail(stream, entry.path, entry.real), status)
        tail.is_silent, self._sweep_at = is_old and status.st_size > 0, 0.0
        tail.is_intact()
        return tail

    def _hold(self, tail: Tail, status: os.stat_result) -> None:
        self._tails[status.st_dev, status.st_ino] = tail
        tail.watch = self._wakeups.watch(tail.stream.fileno())
        if tail.watch >= 0:
            self._watched[tail.watch] = tail

    def _close_finished(self, now: float) -> Iterator[Event]:
        """Close the files that nobody will add to, so that a deleted one frees its space."""
        for key, tail in [each for each in self._tails.items() if each[1] not in self._wanted]:
            status = tail.status()
            if now - tail.changed_at < (MOVED_SECONDS if status.st_nlink else DELETED_SECONDS):
                continue
            if not tail.is_silent and Writers().is_at_work(tail.stream.fileno(), status):
                tail.changed_at = now - QUIET_SECONDS
            elif tail.is_silent or ((status := tail.status()).st_size, status.st_mtime_ns) == tail.seen:
                if line := tail.last_line():
                    yield tail, line
                self._marks.append((tail.mark, tail.content_head()))
                self._busy.discard(tail)
                self._watched.pop(tail.watch, None)
                self._wakeups.unwatch(tail.watch)
                self._tails.pop(key).stream.close()

    def _say(self, text: str, is_gap: bool = False) -> None:
        self._notices.append(Notice(text, is_gap))

    def _say_once(self, text: str, is_gap: bool = False) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text, is_gap)


def _originals(path: str) -> set[str]:
    """Return the names of which this file's may be a rotation, as app.log.1 and app-1.log are of app.log."""
    name = os.path.basename(path)
    stem = compression.without_suffix(name)
    return {stem, _ROTATED_ENDING.sub("", stem), _ROTATED_MIDDLE.sub("", stem)} - {name}


def _number_in(path: str) -> int:
    """Return the 2 of app.log.2, which is older than app.log.1."""
    ending = path.rpartition(".")[2]
    return int(ending) if ending.isdecimal() and len(ending) < 4 else 0
