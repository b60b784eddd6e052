"""The child's side of a warm pool: it answers one call at a time, and retires when too much has leaked."""

import contextlib
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable

from p2pmr.process.channel import Channel
from p2pmr.process.children import prepare_for_user_code

STAYS, HAS_FORKED, RETIRES = b"s", b"f", b"r"
"""The first byte of a reply. A child that has forked stays too, but may have left a daemon behind."""
PART = b"p"
"""The first byte of what a call sends before its reply."""
QUESTION = b"q"
"""The first byte of what a call sends to get one message back."""
MAX_PEAK_KIB = 2 << 20
MAX_OPEN_FILES = 256


class Parts:
    """Sends what one call gives before its reply, from any of its threads."""

    def __init__(self, parent: Channel) -> None:
        self._parent: Channel | None = parent
        self._lock, self._pid = threading.Lock(), os.getpid()
        self.is_owed_answer = False
        """Whether a question was interrupted, so that its answer could be taken for the next message."""

    def write(self, data: bytes) -> None:
        """Send a part. This blocks while the parent takes none."""
        if os.getpid() != self._pid:
            raise RuntimeError("a process that the map started cannot emit; return the items to the map")
        with self._lock:
            if self._parent is None:
                raise RuntimeError("the map has ended, so it can emit no more")
            self._parent.send(PART, data)

    def ask(self, question: bytes) -> bytes:
        """Send a question, and wait for the parent's answer."""
        if os.getpid() != self._pid:
            raise RuntimeError("a process that the map started cannot read the payload")
        with self._lock:
            if self._parent is None or self.is_owed_answer:
                raise RuntimeError("the map has ended or was interrupted, so it can read no more payload")
            self.is_owed_answer = True
            self._parent.send(QUESTION, question)
            answer = self._parent.receive()
            self.is_owed_answer = False
            return answer

    async def drain(self) -> None:
        """Return at once, since `write` has waited."""

    def close(self) -> None:
        with self._lock:
            self._parent = None


def serve(parent: Channel, prepare: Callable[[bytes], Callable[[bytes, Parts], bytes]]) -> None:
    """Answer the parent's calls until it is gone.

    `prepare` turns its greeting into the function that answers.
    """
    pid = os.getpid()
    limit = max(MAX_PEAK_KIB, _peak_kib())  # a new process inherits its parent's peak
    prepare_for_user_code()
    # Line-buffered, so that what a call prints before it hangs reaches the log.
    sys.stdout = open(1, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
    with contextlib.suppress(EOFError, ConnectionError):
        answer = prepare(parent.receive())
        parent.send(STAYS)
        while True:
            reply = answer(parent.receive(), parts := Parts(parent))
            if os.getpid() != pid:  # the call forked, and this is the copy
                break
            parts.close()
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
            signal.alarm(0)
            leaked = parts.is_owed_answer or _peak_kib() > limit or _many_files_open() or _has_children()
            parent.send(RETIRES if leaked else HAS_FORKED if _has_reaped() else STAYS, reply)
            del reply  # or it stays while the child is idle, and during its next call
    os._exit(0)  # threads that a call left behind must not keep the process


def _many_files_open() -> bool:
    try:
        lowest_free = os.open(os.devnull, os.O_RDONLY)
    except OSError:
        return True
    os.close(lowest_free)
    return lowest_free > MAX_OPEN_FILES


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)  # it may reap one, which is harmless in a process that now retires
    except ChildProcessError:
        return False
    return True


def _has_reaped() -> bool:
    """Return whether this process has ever waited for a child, which may have left a daemon."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss > 0


def _peak_kib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
