"""Runs a program as a filter: bytes go in, bytes come out, and no pipe can block another."""

import contextlib
import errno
import fcntl
import itertools
import os
import select
import subprocess
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial

from p2pmr.process.process_tree import exit_pipe

_PIPE_BYTES = 1 << 20
_SMALL_TRANSFER_BYTES = 48 << 10
_PAUSE_SECONDS = 0.002
_TRANSFERS_BEFORE_PAUSING = 8
"""A small input is finished before the first pause."""


class Filter:
    """A running program.

    It stays in this process's tree, so it ends when the `Child` that started it does.
    """

    def __init__(self, command: Sequence[str], env: Mapping[str, str], cwd: str) -> None:
        pipe = subprocess.PIPE
        start = partial(subprocess.Popen, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd)
        try:
            self._process = process = start(command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            self._process = process = start(["/bin/sh", *command])  # as execvp does without a #! line
        assert process.stdin and process.stdout and process.stderr
        self._pipes = process.stdin, process.stdout, process.stderr
        for end in self._pipes:
            os.set_blocking(end.fileno(), False)
        self._pause = 0.0
        # A user has only so much room for pipes, and only Linux can enlarge them.
        with contextlib.suppress(PermissionError, AttributeError):
            for end in self._pipes[:2]:
                fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            self._pause = _PAUSE_SECONDS

    @property
    def status(self) -> int:
        """The exit status, or minus the signal. It is known once `run` has finished."""
        return self._process.wait()

    def run(
        self, chunks: Iterator[bytes], on_stderr: Callable[[bytes], None]
    ) -> Generator[bytes, None, None]:
        """Feed the program `chunks`, and yield its stdout until it exits. It need not read all its input."""
        stdin, stdout, stderr = (end.fileno() for end in self._pipes)
        exited = exit_pipe(self._process)
        events, awaited, unsent = select.poll(), {stdout, exited}, memoryview(b"")
        small_transfers = itertools.count()
        events.register(stdin, select.POLLOUT)
        for source in (stdout, stderr, exited):
            events.register(source, select.POLLIN)
        try:
            while awaited:
                moved = 0
                for ready, _ in events.poll():
                    if ready == stdin:
                        unsent = unsent or memoryview(next(filter(len, chunks), b""))
                        count = _write(stdin, unsent)
                        unsent = unsent[count:]
                    elif count := len(data := b"" if ready == exited else os.read(ready, _PIPE_BYTES)):
                        if ready == stdout:
                            yield data
                        else:
                            on_stderr(data)
                    moved += count
                    if not count:
                        events.unregister(ready)
                        awaited.discard(ready)
                        if ready == stdin:
                            self._pipes[0].close()
                # Waking for each small write of a script would cost about as much as the script.
                if 0 < moved < _SMALL_TRANSFER_BYTES and next(small_transfers) >= _TRANSFERS_BEFORE_PAUSING:
                    time.sleep(self._pause)
            with contextlib.suppress(BlockingIOError):
                on_stderr(os.read(stderr, _PIPE_BYTES))
        finally:
            os.close(exited)
            self._process.kill()
            self._process.wait()
            for end in self._pipes:
                end.close()


def _write(pipe: int, data: memoryview) -> int:
    """Write to the pipe and return the count, which is 0 if there is no data or no reader."""
    try:
        return os.write(pipe, data)
    except BrokenPipeError:
        return 0
