"""Starts the children of one host's workers, by forking them from a process that has imported Arrow."""

import threading
import time
from contextlib import suppress

from p2pmr.jobs.workers import child
from p2pmr.process.children import Child
from p2pmr.process.fork_server import ForkServerChild
from p2pmr.process.forked import MAY_RUN_USER_CODE, ForkedChild

IDLE_SECONDS = 5.0
"""After this long with no child the server ends, so that a later job gets what has been installed since."""


class ChildFactory:
    """Owns the fork server. Where a fork is not safe, each child is a new interpreter."""

    def __init__(self) -> None:
        self._server: Child | None = None
        self._lock = threading.Lock()
        self._children: set[Child] = set()
        self._last_used = time.monotonic()

    def warm(self, by_fork: bool = False) -> None:
        """Start the server now, so that it imports its libraries while the job is still being planned."""
        if MAY_RUN_USER_CODE and self._server is None:
            self._server = ForkedChild(child.main) if by_fork else Child(child.__name__)

    def start(self) -> Child:
        """Return a new child. Raises OSError if none can be started."""
        if not MAY_RUN_USER_CODE:
            return Child(child.__name__)
        with self._lock:
            with suppress(ConnectionError):  # the server was killed
                return self._fork()
            self.close()
            return self._fork()

    def end(self, ended: Child) -> None:
        """Kill and reap a child."""
        ended.end()
        with self._lock:
            self._children.discard(ended)
            self._last_used = time.monotonic()

    def close_if_idle(self) -> None:
        with self._lock:
            if not self._children and time.monotonic() - self._last_used > IDLE_SECONDS:
                self.close()

    def close(self) -> None:
        if self._server:
            self._server.end()
        self._server = None

    def _fork(self) -> Child:
        self.warm()
        assert self._server
        self._children.add(forked := ForkServerChild(self._server.socket, capture=False))
        return forked
