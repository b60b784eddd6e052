"""A lower priority, and one limit on resident memory, for the children of several warm pools."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple

from p2pmr.process import resources
from p2pmr.process.children import Child

NICENESS = 10
DEFAULT_BYTES = 1 << 30
CHECK_SECONDS = (0.05, 0.25)
"""The least and the most time between measurements."""
BYTES_PER_SECOND = 4 << 30
"""How fast a child can grow. Far from the limit, measuring can wait, which spares a host of many peers."""
USUAL_CHILD_BYTES = 64 << 20
"""What a child takes once it has imported Arrow. One that is still starting will soon be this large."""


class _Tracked(NamedTuple):
    is_busy: Callable[[], bool]
    end: Callable[[str], None]
    lasts: Callable[[], bool]


class Budget:
    """Measures the children's memory while any is busy, and ends some when they pass the limit.

    It measures because no portable call limits what is resident. With no `limit` it is DEFAULT_BYTES, or half
    of what the host or container has if that is less. `remedy` ends the message of a call that is ended.
    """

    def __init__(self, limit: int | None, remedy: str, niceness: int = NICENESS) -> None:
        self.limit, self._remedy, self._niceness = limit or _default_limit(), remedy, niceness
        self._children: dict[Child, _Tracked] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._used = 0

    def add(
        self,
        child: Child,
        is_busy: Callable[[], bool],
        end: Callable[[str], None],
        lasts: Callable[[], bool] = bool,
    ) -> None:
        """Lower the child's priority and count its memory. `end` is told why, and must `remove` it.

        No other call waits for the room of one that `lasts`.
        """
        self._children[child] = _Tracked(is_busy, end, lasts)
        if self._niceness:
            with contextlib.suppress(OSError):  # it has died already
                os.setpriority(
                    os.PRIO_PROCESS, child.pid, os.getpriority(os.PRIO_PROCESS, 0) + self._niceness
                )

    def remove(self, child: Child) -> None:
        self._children.pop(child, None)

    def has_room(self, *, urgent: bool) -> bool:
        """Return whether another child may start. If not, calls wait, which is better than failing."""
        busy = (
            child for child, tracked in self._children.items() if tracked.is_busy() and not tracked.lasts()
        )
        used = sum(max(_resident_bytes(child.pid), USUAL_CHILD_BYTES) for child in busy)
        return used + USUAL_CHILD_BYTES <= self.limit if urgent else used < self.limit // 2

    def watch(self) -> None:
        """Start measuring, because a child has become busy."""
        if self._timer is None:
            least, most = CHECK_SECONDS
            seconds = min(max((self.limit - self._used) / BYTES_PER_SECOND, least), most)
            self._timer = asyncio.get_running_loop().call_later(seconds, self._check)

    def _check(self) -> None:
        self._timer = None
        sizes = {child: _resident_bytes(child.pid) for child in self._children}
        why = f"was ended at the peer's memory limit of {self.limit / (1 << 20):,.0f} MiB; {self._remedy}"
        # The idle go first, and then the largest, so that one query's bulk does not fail the small ones.
        for child in sorted(sizes, key=lambda child: (self._children[child].is_busy(), -sizes[child])):
            if sum(sizes.values()) > self.limit and (tracked := self._children.get(child)):
                tracked.end(why)
                del sizes[child]
        self._used = sum(sizes.values())
        if any(tracked.is_busy() for tracked in self._children.values()):
            self.watch()


def _default_limit() -> int:
    of_host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(DEFAULT_BYTES, resources.memory(resources.Memory(of_host, of_host)).total // 2)


def resident_bytes_of_tree(pid: int) -> int:
    """Return the resident memory of a process and its descendants."""
    import psutil

    try:
        below = psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return 0
    return sum(map(_resident_bytes, [pid, *(process.pid for process in below)]))


def _resident_bytes(pid: int) -> int:
    """Return a process's resident memory, less the libraries' pages that all children share."""
    import psutil

    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))
