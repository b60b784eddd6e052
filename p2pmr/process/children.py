"""Python children, each with a socket to its parent."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import IO

from p2pmr.process import resources
from p2pmr.process.channel import Channel
from p2pmr.process.process_tree import Process, ProcessTree

_STDERR = 2


class Child:
    """Runs `python -m module`, which dies with its parent. What it prints goes to the parent's stderr.

    With `capture`, it prints to a pipe instead, whose other end is `output`.
    With `shares_stdout`, its stdout is the parent's.
    A child given a `log` is a daemon: it writes there, and outlives its parent.
    """

    channel: Channel
    output: int = -1
    process: Process
    _tree: ProcessTree

    def __init__(
        self,
        module: str,
        *,
        session: bool = False,
        log: IO[bytes] | None = None,
        capture: bool = False,
        shares_stdout: bool = False,
    ) -> None:
        with self._connecting(capture) as (channel, output):
            self._tree, self.process = ProcessTree.start(
                # -P: a user's `random.py` in the current folder must not stand in for a library.
                [sys.executable, "-P", "-m", module, str(channel)],
                session=session,
                stdin=subprocess.DEVNULL,
                stdout=None if shares_stdout else log or output,
                stderr=log or (output if capture else None),
                pass_fds=(channel,),
            )
        if log:
            self._tree.let_go()

    @property
    def socket(self) -> socket.socket:
        return self.channel.socket

    @property
    def pid(self) -> int:
        return self.process.pid

    def has_exited(self) -> bool:
        return self.process.poll() is not None

    def is_gone(self) -> bool:
        """Return whether the child is reaped, and no grace period of its tree is running."""
        return self.has_exited() and not self._tree.is_stopping

    def wait(self) -> int:
        """Wait until `is_gone`, and return the exit status, or minus the signal."""
        self._tree.await_stop()
        return self.process.wait()

    def terminate(self) -> None:
        """Send SIGTERM to the child alone."""
        if not self.has_exited():
            os.kill(self.pid, signal.SIGTERM)

    def kill(self) -> None:
        """Kill the child's group at once. `wait` or `is_gone` then reaps it."""
        self._tree.kill()
        self.channel.close()

    def stop(self) -> None:
        """End the child and all that it started, with a grace period, and without waiting."""
        self._tree.stop()
        self.channel.close()

    def end(self, grace: float = 0) -> str:
        """Kill and reap the child, after SIGTERM if it has any grace, and say how it ended."""
        deadline = time.monotonic() + grace
        if grace:
            self.terminate()
        while time.monotonic() < deadline and not self.has_exited():
            time.sleep(0.002)
        self.kill()
        status = self.process.wait()
        if status >= 0:
            return f"exited with status {status}"
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"

    @contextlib.contextmanager
    def _connecting(self, capture: bool = False) -> Iterator[tuple[int, int]]:
        """Yield the descriptors of the child's socket and output, and close our copies afterwards."""
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            sock, channel = socket.socketpair()
            self.channel = Channel(ours.enter_context(sock))
            theirs.enter_context(channel)
            output = _STDERR
            if capture:
                self.output, output = os.pipe()
                ours.callback(os.close, self.output)
                theirs.callback(os.close, output)
            yield channel.fileno(), output
            ours.pop_all()


def parent_channel() -> Channel:
    """Return a child's socket to its parent. Every child begins with this."""
    resources.allow_open_files()
    sock = socket.socket(fileno=int(sys.argv.pop(1)))
    sock.set_inheritable(False)
    return Channel(sock)


def prepare_for_forking() -> None:
    """Keep NumPy and Arrow from starting threads as they are imported, since a fork wants none."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")


def prepare_for_user_code() -> None:
    """Make this child the first to be killed when memory runs out, and its large allocations cheap."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    # Once glibc has freed so large a block, it reuses smaller ones, and need not fault in each array anew.
    bytes(31 << 20)
