"""Children that are copies of this process, and so have its imports already."""

import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from p2pmr.common.system import IS_MACOS
from p2pmr.process.channel import Channel
from p2pmr.process.children import Child
from p2pmr.process.ending import MARK
from p2pmr.process.process_tree import ProcessTree, new_mark
from p2pmr.process.watchdog import watchdog

Main = Callable[[Channel], None]
MAY_RUN_USER_CODE = not IS_MACOS
"""The system libraries of macOS crash in a fork, as when `urllib` asks them for the proxies."""


class ForkedChild(Child):
    """A Child that is forked.

    The parent must have started no thread, opened nothing and run no user's code.
    """

    def __init__(self, main: Main) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignored, it would leave no child to wait for
        watchdog.start()
        mark = new_mark()
        with self._connecting() as (channel, output):
            self.process = _Fork(fork_leader(partial(self._run_child, main), mark, channel, output))
        self._tree = ProcessTree(self.pid, mark)
        self._tree.watch()

    def _run_child(self, main: Main, parent: Channel) -> None:
        self.channel.close()
        _close_all_but(0, 1, 2, parent.socket.fileno())
        del sys.argv[1:]
        if not sys.flags.safe_path:
            del sys.path[0]
        main(parent)


class Forks:
    """Copies of this process, which share its memory and its group, and die with it.

    This process must lead its group, and have started no thread, no event loop and nothing of gRPC.
    """

    def __init__(self) -> None:
        self.channels: dict[int, Channel] = {}
        self._tree = ProcessTree(os.getpid(), new_mark())

    def start(self, main: Main) -> Channel:
        if not self.channels:
            self._tree.watch()
        ours, theirs = map(Channel, socket.socketpair())

        def run_child() -> None:
            for other in (ours, *self.channels.values()):
                other.close()
            main(theirs)

        self.channels[_fork(run_child)] = ours
        theirs.close()
        return ours

    def signal(self, *numbers: int) -> None:
        for pid in self.channels:
            for number in numbers:
                os.kill(pid, number)

    def reap(self) -> None:
        for pid in [pid for pid in self.channels if os.waitpid(pid, os.WNOHANG)[0]]:
            self.channels.pop(pid).close()
        if not self.channels:
            self._tree.let_go()


def fork_leader(main: Main, mark: str, channel: int, output: int) -> int:
    """Fork a copy that leads a process tree and runs `main`, and return its id.

    It is made to look like any other Child, or a task's result could depend on which kind ran it.
    """

    def run_child() -> None:
        os.setpgid(0, 0)
        os.environ[MARK] = mark
        os.set_inheritable(channel, False)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(output, 1)
        if output != 2:
            os.dup2(output, 2)
            os.close(output)
        main(Channel(socket.socket(fileno=channel)))

    pid = _fork(run_child)
    with suppress(OSError):  # both do so, since either may run first
        os.setpgid(pid, pid)
    return pid


def _fork(main: Callable[[], None]) -> int:
    """Fork a copy of this process that runs `main` and exits, and return its id."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        main()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _close_all_but(*kept: int) -> None:
    """Close the other descriptors, so that a task's programs do not inherit the caller's, such as a lock."""
    listed = map(int, os.listdir("/dev/fd")) if os.path.isdir("/dev/fd") else range(1024)
    for number in set(listed).difference(kept):
        with suppress(OSError):  # the listing's own
            os.close(number)


class _Fork:
    """The `Process` of a fork."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._status: int | None = None

    def poll(self, flags: int = os.WNOHANG) -> int | None:
        if self._status is None and (ended := os.waitpid(self.pid, flags))[0]:
            self._status = os.waitstatus_to_exitcode(ended[1])
        return self._status

    def wait(self) -> int:
        return self.poll(0) or 0
