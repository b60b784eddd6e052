"""The child's side of a warm pool: it answers one call at a time, and retires when too much has leaked."""

import contextlib
import os
import resource
import signal
import struct
import sys
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic

from p2pmr.common.system import IS_MACOS
from p2pmr.process.channel import Channel
from p2pmr.process.children import prepare_for_user_code
from p2pmr.process.pipes import waiting_bytes

BATCH = struct.Struct("!Id")
"""The message before each batch of calls: their number, and the time after which only the first may start."""
STAYS, HAS_PRINTED, HAS_FORKED, RETIRES = b"s", b"o", b"f", b"r"
"""The first byte of a reply. All but STAYS end the batch. A child that has forked may have left a daemon."""
HALTS = b"h"
"""The message that the rest of a batch is dropped, since its time has passed."""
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
            count, start_by = BATCH.unpack(parent.receive())
            calls = deque([parent.receive() for _ in range(count)])
            while True:
                reply = answer(calls.popleft(), parts := Parts(parent))
                if os.getpid() != pid:  # the call forked, and this is the copy
                    os._exit(0)
                parts.close()
                parent.send(state := _state_after(parts, limit, count > 1), reply)
                del reply  # or it stays while the child is idle, and during its next call
                if state != STAYS or not calls:
                    break
                if monotonic() >= start_by:  # read after the reply has left, as the parent relies on that
                    parent.send(HALTS)
                    break
    os._exit(0)  # threads that a call left behind must not keep the process


def _state_after(parts: Parts, peak_limit: int, in_batch: bool) -> bytes:
    """Tidy up after a call, and return the first byte of its reply."""
    has_printed = False
    try:
        sys.stdout.flush()
        has_printed = in_batch and waiting_bytes(1) > 0  # unread, it would be taken for the next call's
    except (OSError, ValueError):
        pass
    signal.alarm(0)
    if parts.is_owed_answer or _peak_kib() > peak_limit or _many_files_open() or _has_children():
        return RETIRES
    return HAS_FORKED if _has_reaped() else HAS_PRINTED if has_printed else STAYS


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
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (10 if IS_MACOS else 0)  # a Mac counts bytes
