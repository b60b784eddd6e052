"""Records the files that a job's code opens or runs, so that no result mixes two versions of one.

Python's audit events show what `open`, `sqlite3` and `subprocess` are given, and Arrow is made to show its
paths. What another compiled library or program opens is seen only if an argument of the job names it.
"""

import glob
import math
import os
import shutil
import socket
import stat
import sys
import time
import zlib
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from p2pmr import values
from p2pmr.common import PACKAGE_FOLDER
from p2pmr.jobs.state.progress import Assignment
from p2pmr.jobs.state.records import Opened, Spec

MAX_FILES = 10_000
"""The most files that are recorded for one attempt."""
CHECKED_BYTES = 16 << 20
"""A larger file is compared by its size and times, and not by a checksum."""
_TICK_NS = 10_000_000
"""The most by which a file's time may lag behind the clock."""
_EVENTS = frozenset({"open", "os.rename", "sqlite3.connect", "subprocess.Popen", "os.system"})
_PYTHON = tuple(os.path.join(os.path.realpath(root), "") for root in (sys.prefix, sys.base_prefix))
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/run/", "/etc/ssl/", "/bin/", "/usr/bin/", "/usr/lib/", "/System/")

_State = tuple[int, int, int]


def changed_since(files: Collection[Opened], began: float) -> str:
    """Return a file that is no longer as the job read it, if there is one."""
    host, now = socket.gethostname(), {}
    for file in _only_read(files):
        if file.path not in now:
            now[file.path] = (state := _state(file.path)), state and _stamp(file.path, state)
        state, stamp = now[file.path]
        # Another host may have read a file of its own by that name.
        if state and stamp != file.stamp and (file.host == host or state[2] > began * 1e9):
            return os.fsdecode(file.path)
    return ""


def read_in_two_versions(files: Collection[Opened]) -> str:
    """Return a file that changed between two reads on one host, if there is one."""
    first: dict[tuple[str, bytes], str] = {}
    for file in _only_read(files):
        if first.setdefault((file.host, file.path), file.stamp) != file.stamp:
            return os.fsdecode(file.path)
    return ""


def _only_read(files: Collection[Opened]) -> list[Opened]:
    written = {file.path for file in files if not file.stamp}
    return [file for file in files if file.path not in written]


class Watcher:
    """Notes the files that a job opens in a worker's child. Each version of a file is reported once."""

    def __init__(self, spec: Spec, scratch: Path) -> None:
        self._spec = spec
        # The home's dot files are logins and caches, which change by themselves.
        self._ignored = (*_SYSTEM, *_PYTHON, f"{scratch.resolve()}/", os.path.expanduser("~/."))
        self._package = spec.code.name.partition(":")[0].partition(".")[0] * (spec.code.kind == "installed")
        self._inputs: set[bytes] = set()
        self._seen: dict[bytes, object] = {}
        self._found: list[tuple[bytes, str]] = []
        self._named: dict[bytes, _State | None] = {}
        """Files that something else may read or write, as they were before it did."""
        self._began = math.inf
        self._ran_since = math.inf
        """When this attempt first ran a program. A file that is newer counts as that program's output."""

        def on_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _EVENTS:
                with suppress(OSError, TypeError, ValueError):  # the call itself will say what is wrong
                    self._on_event(event, arguments, sys._getframe(1))

        sys.addaudithook(on_event)
        self._sees_arrow = False

    @property
    def has_news(self) -> bool:
        """Whether `end` has anything to look at."""
        return bool(self._found or self._named)

    def begin(self, assignment: Assignment | None = None) -> None:
        if not self._sees_arrow and "pyarrow.lib" in sys.modules:  # a `p2pmr.map` may do without it
            self._sees_arrow = True
            _report_arrow_paths(self._on_arrow_path)
        self._began, self._ran_since = time.time_ns() - _TICK_NS, math.inf
        task = assignment.input if assignment else None
        self._inputs = {piece.file.real for piece in task.pieces} if task else set()
        if self._spec.code.name != "streaming":  # whose arguments name what was copied
            for value in values.decode(self._spec.settings.args).values():
                with suppress(OSError, TypeError, ValueError):
                    if os.path.basename(name := os.fsencode(value)) not in self._spec.side_files:
                        self._note_named([os.path.join(self._spec.cwd, name)])

    def end(self) -> list[Opened]:
        """Return the files that were opened since the last attempt ended."""
        found, named, self._found, self._named = self._found, self._named, [], {}
        found += ((path, "") for path, before in named.items() if _state(path) != before)
        host = socket.gethostname()
        return [Opened(host, path, stamp) for path, stamp in found if os.path.isfile(path)]

    def _on_event(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> None:
        if event == "os.system":
            self._note_command([os.fsencode(arguments[0])], b"")
        elif event == "subprocess.Popen":
            program, words, folder, _ = arguments
            found = shutil.which(os.fsencode(program)) or b""
            self._note_command([found, *map(os.fsencode, words)], os.fsencode(folder or ""))
        elif not self._is_the_jobs(caller):
            return
        elif event == "sqlite3.connect":
            self._note_named([os.fsencode(arguments[0]).removeprefix(b"file:").partition(b"?")[0]])
        elif path := self._watched(arguments[event == "os.rename"]):
            flags = os.O_WRONLY if event == "os.rename" else arguments[2] & (os.O_ACCMODE | os.O_TRUNC)
            if flags == os.O_RDWR:
                self._note_named([path])
            else:
                self._note(path, is_written=flags != os.O_RDONLY)

    def _on_arrow_path(self, name: str, caller: FrameType) -> None:
        if self._is_the_jobs(caller):
            path = os.fsencode(name)
            self._note_named([path, *glob.glob(os.path.join(glob.escape(path), b"*.parquet"))])

    def _note_command(self, words: list[bytes], folder: bytes) -> None:
        of_a_shell = [part.strip(b"'\";<>") for word in words for part in word.split()]
        self._note_named(os.path.join(folder, word) for word in {*words, *of_a_shell})
        self._ran_since = min(self._ran_since, time.time_ns() - _TICK_NS)

    def _is_the_jobs(self, frame: FrameType | None) -> bool:
        """Say whether the job's code made the call, perhaps through a library, and not p2pmr or an import."""
        while frame:
            file, module = frame.f_code.co_filename, frame.f_globals.get("__name__") or ""
            if file.startswith((PACKAGE_FOLDER, "<frozen importlib")) or module == "linecache":
                return False
            is_library = file.startswith((*_PYTHON, "<frozen")) or "-packages/" in file
            if not is_library or module.partition(".")[0] == self._package:
                return True
            frame = frame.f_back
        return False

    def _watched(self, name: Any) -> bytes:
        """Return the path as named, since a link may be pointed elsewhere. Empty if it does not count."""
        path = os.path.abspath(os.fsencode(name))
        if path not in self._seen:
            text = os.fsdecode(real := os.path.realpath(path))
            if real in self._inputs or text.startswith(self._ignored) or "-packages/" in text:
                return b""
        return path if len(self._found) + len(self._named) < MAX_FILES else b""

    def _note_named(self, names: Iterable[bytes]) -> None:
        """Note files that a library or a program may read or write without an audit event."""
        for path in filter(None, map(self._watched, names)):
            self._named.setdefault(path, _state(path))
            self._note(path, is_written=False)

    def _note(self, path: bytes, *, is_written: bool) -> None:
        state = None if is_written else _state(path)
        # A file that was made during the attempt that first reads it comes from some library of the job's.
        if state and state[2] >= (self._ran_since if path in self._seen else self._began):
            is_written, state = True, None
        if (is_written or state) and self._seen.get(path, ()) not in (state, None):
            self._seen[path] = state
            self._found.append((path, _stamp(path, state) if state else ""))


def _report_arrow_paths(on_event: Callable[[str, FrameType], None]) -> None:
    """Make Arrow report each path that it is given, by wrapping a private function of it.

    Arrow opens files with no audit event and has no public hook. This runs only in a worker's child.
    """
    from pyarrow import util

    name = "_stringify_path"  # all its readers and writers call this, and pandas' Parquet goes through them
    original: Any = getattr(util, name, None)

    def stringify(path: Any) -> Any:
        text = original(path)
        with suppress(OSError, TypeError, ValueError):
            on_event(text, sys._getframe(1))
        return text

    for title, module in list(sys.modules.items()) if original else ():
        if title.startswith("pyarrow.") and getattr(module, name, None) is original:
            setattr(module, name, stringify)


def _state(path: bytes) -> _State | None:
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def _stamp(path: bytes, state: _State) -> str:
    if state[0] <= CHECKED_BYTES:
        with suppress(OSError), open(path, "rb") as file:
            return f"{state[0]} {zlib.crc32(file.read(CHECKED_BYTES))}"
    return " ".join(map(str, state))
