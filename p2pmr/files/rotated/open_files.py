"""Tells whether a file is still being written."""

import fcntl
import os
import signal
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

RECENT_SECONDS = 60


class Writers:
    """Finds the writers of the files of one listing, with at most one scan of the processes."""

    def is_at_work(self, descriptor: int, status: os.stat_result) -> bool:
        """Say whether a writer is seen, or is likely: the file is another user's and changed just now."""
        if abs(time.time() - status.st_mtime) < RECENT_SECONDS and status.st_uid != os.geteuid():
            return True
        is_held = _kernel_sees_writer(descriptor, status)
        return (status.st_dev, status.st_ino) in self._written if is_held is None else is_held

    def is_copying(self, source: tuple[int, int], target: tuple[int, int]) -> bool:
        """Say whether one process reads `source` and writes `target`. Each is a device and an inode."""
        return any(pid in self._read.get(source, ()) for pid in self._written.get(target, ()))

    @cached_property
    def _written(self) -> dict[tuple[int, int], list[int]]:
        return _holders(writing=True)

    @cached_property
    def _read(self) -> dict[tuple[int, int], list[int]]:
        return _holders(writing=False)


def _kernel_sees_writer(descriptor: int, status: os.stat_result) -> bool | None:
    """Say whether the file is open for writing on this host, or return None if unsure.

    Linux refuses a read lease on such a file.
    """
    if not (hasattr(fcntl, "F_SETLEASE") and hasattr(fcntl, "F_SETSIG")):  # not every Python has them
        return None
    try:
        # A writer that opens the file in this instant causes a signal, and this one is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True if os.major(status.st_dev) else None  # a network filesystem refuses for other reasons too
    except OSError:
        return None
    return False


def _holders(*, writing: bool) -> dict[tuple[int, int], list[int]]:
    """Return the ids of the processes that write, or else read, each file, by device and inode."""
    holders: dict[tuple[int, int], list[int]] = {}
    for pid, path in _open_in_proc(writing) if os.path.isdir("/proc/self/fd") else _open_anywhere():
        with suppress(OSError):
            status = os.stat(path)
            holders.setdefault((status.st_dev, status.st_ino), []).append(pid)
    return holders


def _open_in_proc(writing: bool) -> Iterator[tuple[int, str]]:
    """Yield each process's id with its open files. This is several times faster than psutil."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            for number in os.listdir(folder := f"/proc/{pid}/fd/"):
                with suppress(OSError):
                    link = folder + number
                    mode = stat.S_IWUSR if writing else stat.S_IRUSR
                    if os.readlink(link).startswith("/") and os.lstat(link).st_mode & mode:
                        yield int(pid), link


def _open_anywhere() -> Iterator[tuple[int, str]]:
    """Yield each process's id with its open files that changed just now, where there is no /proc.

    Such systems do not tell a reader from a writer.
    """
    import psutil

    for process in psutil.process_iter(["open_files"]):
        if process.pid == os.getpid():  # it holds the file to list it
            continue
        for file in process.info["open_files"] or ():
            with suppress(OSError):
                if time.time() - os.path.getmtime(file.path) < RECENT_SECONDS:
                    yield process.pid, file.path
