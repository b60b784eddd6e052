"""Starts a child as the leader of a process group, and ends it with all that it has started."""

import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

from p2pmr.process import ending
from p2pmr.process.watchdog import watchdog

GRACE_SECONDS = 2.0
"""The time between SIGTERM and SIGKILL."""
SEARCH_AFTER_SECONDS = 0.5
STOP_SECONDS = SEARCH_AFTER_SECONDS + GRACE_SECONDS + 0.5
"""The time after which a stopped tree is gone, with some room for the searches."""
MARK_CHARS = 16

_stopping: set["ProcessTree"] = set()


class Process(Protocol):
    """The part of `subprocess.Popen` that every kind of child has."""

    @property
    def pid(self) -> int: ...

    def poll(self) -> int | None: ...

    def wait(self) -> int: ...


class ProcessTree:
    """A child and its descendants. Until it is stopped, killed or let go, it dies when this process does."""

    def __init__(self, leader: int, mark: str) -> None:
        self._leader, self._mark = leader, mark
        self._stopper: threading.Thread | None = None
        self._is_killed = False

    @classmethod
    def start(
        cls, command: Sequence[str], *, session: bool, env: Mapping[str, str] | None = None, **options: Any
    ) -> tuple[Self, "subprocess.Popen[bytes]"]:
        """Start a program, adding `env` to the environment. `options` are those of `Popen`."""
        watchdog.start()
        mark = new_mark()
        added = {
            os.fsencode(name): os.fsencode(text) for name, text in {**(env or {}), ending.MARK: mark}.items()
        }
        process = subprocess.Popen(
            command,
            env=os.environb | added,  # as bytes, which spares decoding and encoding each variable
            start_new_session=session,
            process_group=None if session else 0,
            **options,
        )
        tree = cls(process.pid, mark)
        tree.watch()
        return tree, process

    @property
    def is_stopping(self) -> bool:
        return self._stopper is not None and self._stopper.is_alive()

    def watch(self) -> None:
        """Have the watchdog kill the tree if this process dies."""
        watchdog.watch(self._leader, self._mark)

    def let_go(self) -> None:
        """Let whatever still runs outlive this process."""
        watchdog.forget(self._mark)

    def kill(self) -> None:
        """Kill the process group at once. This is quick, and enough for a child that has started nothing."""
        if not self._is_killed:  # later, the id may be another group's
            ending.signal_groups([self._leader], signal.SIGKILL)
        self._is_killed = True
        if not self._stopper:
            self.let_go()

    def stop(self) -> None:
        """In the background, send SIGTERM to the whole tree, and after the grace period SIGKILL."""
        if self._stopper:
            return
        self.watch()
        self._is_awaited = threading.Event()
        stopper = threading.Thread(target=self._stop, name="p2pmr-stop", daemon=False)
        _stopping.add(self)
        try:
            stopper.start()
        except RuntimeError:  # out of threads, or Python is exiting
            _stopping.discard(self)
            self.kill()
        else:
            self._stopper = stopper

    def await_stop(self) -> None:
        if self._stopper:
            self._is_awaited.set()
            self._stopper.join()

    def _stop(self) -> None:
        try:
            ending.stop(
                self._leader, self._mark, GRACE_SECONDS, lambda: self._is_awaited.wait(SEARCH_AFTER_SECONDS)
            )
        finally:
            self.kill()
            self.let_go()
            _stopping.discard(self)


def new_mark() -> str:
    """Return a random text for a tree's environment, by which its daemons are found later."""
    return os.urandom(MARK_CHARS // 2).hex()


def await_stops() -> None:
    """Wait until all stopping trees are gone. Python does so as it exits, but `os._exit` does not."""
    for tree in list(_stopping):
        tree.await_stop()


def exit_pipe(process: Process) -> int:
    """Return a pipe that ends once `process` has exited and has been reaped."""
    source, sink = os.pipe()

    def wait() -> None:
        process.wait()
        os.close(sink)

    try:
        threading.Thread(target=wait, name="p2pmr-wait", daemon=True).start()
    except RuntimeError:
        os.close(source)
        os.close(sink)
        raise
    return source
