"""Ends a pause as soon as an open file is written, where the kernel has inotify."""

import ctypes
import os
import select
import struct
from contextlib import suppress

_MODIFIED = 0x2
_EVENT = struct.Struct("iIII")
"""That of a file, which has no name after it."""


class Wakeups:
    """Only a hint: a file on a network, or one past the user's limit of watches, wakes nobody."""

    def __init__(self) -> None:
        self._libc, self._poll = ctypes.CDLL(None), select.poll()
        has_inotify = hasattr(self._libc, "inotify_init1")
        self._events = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if has_inotify else -1
        if self._events >= 0:
            self._poll.register(self._events, select.POLLIN)

    def watch(self, descriptor: int) -> int:
        """Return the number by which `wait` names the file, or -1."""
        if self._events < 0:
            return -1
        return int(self._libc.inotify_add_watch(self._events, b"/proc/self/fd/%d" % descriptor, _MODIFIED))

    def unwatch(self, number: int) -> None:
        if number >= 0:
            self._libc.inotify_rm_watch(self._events, number)

    def wait(self, seconds: float) -> set[int]:
        """Return the numbers of the files that were written, once there are any or the time is up."""
        with suppress(BlockingIOError):
            if self._poll.poll(seconds * 1000):
                return {event[0] for event in _EVENT.iter_unpack(os.read(self._events, 1 << 16))}
        return set()

    def close(self) -> None:
        if self._events >= 0:
            os.close(self._events)
