"""Runs a program from an event loop, with bounded output, and leaves only its daemons behind."""

import asyncio
import contextlib
import hashlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from time import monotonic
from typing import NamedTuple

from p2pmr.process.pipes import waiting_bytes
from p2pmr.process.process_tree import SEARCH_AFTER_SECONDS, ProcessTree, exit_pipe

_READ_BYTES = 1 << 16
DRAIN_SECONDS = 1.0
"""How long the streams may stay open after the program has exited, as when it writes through a `tee`."""


class Completed(NamedTuple):
    """The exit code and output of a program that `run_command` ran."""

    exit_code: int
    """As in a shell: 128 plus the signal, 127 for no such program, 126 for one that cannot run."""
    stdout: bytes
    stderr: bytes
    truncated: bool = False
    timed_out: bool = False
    cancelled: bool = False
    stdout_sha256: str = ""
    """The digest of the whole stream, if it was cut."""
    stderr_sha256: str = ""
    left_open: bool = False
    """Whether the program exited and left a process that holds its output. What that writes is dropped."""


async def run_command(
    command: Sequence[str],
    *,
    timeout: float,
    max_output: int,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    linger: float = 0,
    return_on_cancel: bool = False,
) -> Completed:
    """Run the program with no shell, adding `env` to the environment, until it exits.

    Its output is then read until it ends, for `DRAIN_SECONDS` at most, since a daemon may hold it for ever.
    On a timeout or on cancellation, all that it started gets SIGTERM, and after a grace period SIGKILL.
    The call then waits `linger` seconds at most for its last output, and gives the exit code 137.
    With `return_on_cancel`, a cancelled call returns too. If this process dies, all are killed at once.
    """
    with contextlib.ExitStack() as cleanup:
        stdout, stderr = (cleanup.enter_context(contextlib.closing(_Output(max_output))) for _ in range(2))
        source = cleanup.enter_context(contextlib.closing(_Input(stdin))) if stdin else None
        try:
            tree, process = ProcessTree.start(
                command,
                session=True,
                env=env,
                cwd=cwd,
                stdin=source.theirs if source else subprocess.DEVNULL,
                stdout=stdout.theirs,
                stderr=stderr.theirs,
            )
        except OSError as error:
            if error.filename is None:
                raise
            message = f"{os.fsdecode(error.filename)}: {error.strerror}\n"
            return Completed(127 if isinstance(error, FileNotFoundError) else 126, b"", os.fsencode(message))
        in_time = cancelled = False
        deadline = monotonic() + timeout
        try:
            stdout.start()
            stderr.start()
            if source:
                source.start()
            exited = cleanup.enter_context(_exit_event(process))
            in_time = await _is_set_within(exited, deadline - monotonic())
        except asyncio.CancelledError:
            if not return_on_cancel:
                raise
            cancelled = True
        finally:
            tree.let_go() if in_time else tree.stop()
            stdout.is_stopped = stderr.is_stopped = not in_time
        if not in_time and (left := min(linger, deadline + linger - monotonic())) > 0:
            await _is_set_within(exited, left)
        if in_time and (stdout.is_open or stderr.is_open):
            try:
                until = min(monotonic() + DRAIN_SECONDS, deadline)
                for stream in (stdout, stderr):
                    await _is_set_within(stream.ended, until - monotonic())
            except asyncio.CancelledError:
                if not return_on_cancel:
                    raise
    status = process.returncode if in_time else -signal.SIGKILL
    return Completed(
        status if status >= 0 else 128 - status,
        bytes(stdout.data),
        bytes(stderr.data),
        truncated=bool(stdout.whole or stderr.whole),
        timed_out=not (in_time or cancelled),
        cancelled=cancelled,
        stdout_sha256=stdout.whole.hexdigest() if stdout.whole else "",
        stderr_sha256=stderr.whole.hexdigest() if stderr.whole else "",
        left_open=in_time and (stdout.is_open or stderr.is_open),
    )


@contextlib.contextmanager
def _exit_event(process: "subprocess.Popen[bytes]") -> Iterator[asyncio.Event]:
    """Yield an event that is set once the process has exited and has been reaped."""
    exited, loop, pipe = asyncio.Event(), asyncio.get_running_loop(), exit_pipe(process)

    def on_exit() -> None:
        loop.remove_reader(pipe)  # it stays readable, and would keep the loop spinning
        exited.set()

    loop.add_reader(pipe, on_exit)
    try:
        yield exited
    finally:
        loop.remove_reader(pipe)
        os.close(pipe)


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


class _Input:
    """Writes the program's input to a pipe, which the program reads at its own pace or not at all."""

    def __init__(self, data: bytes) -> None:
        self.theirs, self._sink = os.pipe()
        self._unsent, self._loop = memoryview(data), asyncio.get_running_loop()

    def start(self) -> None:
        os.close(self.theirs)
        self.theirs = -1
        os.set_blocking(self._sink, False)
        self._loop.add_writer(self._sink, self._write)

    def close(self) -> None:
        if self._sink >= 0:
            self._loop.remove_writer(self._sink)
            os.close(self._sink)
        if self.theirs >= 0:
            os.close(self.theirs)
        self._sink = self.theirs = -1

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._sink, self._unsent) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unsent = memoryview(b"")
        if not self._unsent:
            self.close()


class _Output:
    """Drains one output pipe. What is past the limit counts only for the digest."""

    def __init__(self, limit: int) -> None:
        self._source, self.theirs = os.pipe()
        self._limit, self._loop = limit, asyncio.get_running_loop()
        self.data = bytearray()
        self.whole: hashlib._Hash | None = None
        """The digest of all that was read, once that is past the limit."""
        self.is_open = self.is_stopped = False
        self.ended = asyncio.Event()

    def start(self) -> None:
        os.close(self.theirs)
        self.theirs, self.is_open = -1, True
        os.set_blocking(self._source, False)
        self._loop.add_reader(self._source, self._read)

    def close(self) -> None:
        """Take what the program wrote before it exited, without waiting for whoever still has the pipe."""
        try:
            if self.is_open:
                self._read(waiting_bytes(self._source) + 1)
            if self.is_open:
                self._read()
            if self.is_open:
                self._loop.remove_reader(self._source)
                if self.is_stopped:  # later, so that the query's reply is sent first
                    threading.Timer(SEARCH_AFTER_SECONDS, _discard, [os.dup(self._source)]).start()
                else:
                    _discard(os.dup(self._source))
        finally:
            os.close(self._source)
            if self.theirs >= 0:
                os.close(self.theirs)

    def _read(self, size: int = _READ_BYTES) -> None:
        try:
            data = os.read(self._source, size)
        except BlockingIOError:
            return
        room = self._limit - len(self.data)
        if len(data) > room:
            self.whole = self.whole or hashlib.sha256(self.data)
            self.whole.update(data)
        self.data += data[:room]
        if not data:
            self.is_open = False
            self.ended.set()
            self._loop.remove_reader(self._source)


def _discard(pipe: int) -> None:
    """Hand a pipe to `cat` if anybody still holds it: with no reader, their next write would kill them."""
    quiet = subprocess.DEVNULL
    command = ["/bin/sh", "-c", "exec 3<&0; cat <&3 &"]
    with open(pipe, "rb", buffering=0) as source:
        if source.read(1) != b"":
            os.set_blocking(pipe, True)
            subprocess.call(
                command, stdin=source, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True
            )
