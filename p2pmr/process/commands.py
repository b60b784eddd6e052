"""Runs a program from an event loop, with bounded output, and leaves only its daemons behind."""

import asyncio
import contextlib
import hashlib
import os
import signal
import subprocess
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import NamedTuple

from p2pmr.process.pipes import waiting_bytes
from p2pmr.process.process_tree import SEARCH_AFTER_SECONDS, ProcessTree, exit_pipe

_READ_BYTES = 1 << 16
_STREAMS = ("stdout", "stderr")
QUICK_SECONDS = 0.1
"""For this long, a program is taken to be running while its stdout is open. Most need no other watch."""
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
    on_start: Callable[[], object] | None = None,
    on_output: Callable[[str, bytes], object] | None = None,
    drain: Callable[[], Awaitable[object]] | None = None,
) -> Completed:
    """Run the program with no shell, adding `env` to the environment, until it exits.

    Its output is then read until it ends, for `DRAIN_SECONDS` at most, since a daemon may hold it for ever.
    On a timeout or on cancellation, all that it started gets SIGTERM, and after a grace period SIGKILL.
    The call then waits `linger` seconds at most for its last output, and gives the exit code 137.
    With `return_on_cancel`, a cancelled call returns too. If this process dies, all are killed at once.

    `on_start` is called once the program runs, and so not if it cannot be started.
    `on_output` gets "stdout" or "stderr" and each piece of that as it comes, also past `max_output`.
    `drain` is awaited before the next piece is read, so a slow reader slows the program.
    """
    with contextlib.ExitStack() as cleanup:
        outputs = (_Output(max_output, on_output and partial(on_output, name), drain) for name in _STREAMS)
        stdout, stderr = (cleanup.enter_context(contextlib.closing(output)) for output in outputs)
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
            message = os.fsencode(f"{os.fsdecode(error.filename)}: {error.strerror}\n")
            if on_output:
                on_output("stderr", message)
            return Completed(127 if isinstance(error, FileNotFoundError) else 126, b"", message)
        in_time = cancelled = False
        deadline, exit_ = monotonic() + timeout, cleanup.enter_context(contextlib.closing(_Exit(process)))
        try:
            stdout.start()
            stderr.start()
            if source:
                source.start()
            if on_start:
                on_start()
            await _is_set_within(stdout.ended, min(QUICK_SECONDS, timeout))
            in_time = await exit_.within(deadline - monotonic())
        except asyncio.CancelledError:
            if not return_on_cancel:
                raise
            cancelled = True
        finally:
            tree.let_go() if in_time else tree.stop()
            stdout.is_stopped = stderr.is_stopped = not in_time
        if not in_time and (left := min(linger, deadline + linger - monotonic())) > 0:
            await exit_.within(left)
        if in_time and (stdout.is_open or stderr.is_open):
            try:
                await _await_ends((stdout, stderr), deadline)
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


async def _await_ends(outputs: Sequence["_Output"], deadline: float) -> None:
    """Wait until the outputs end, for `DRAIN_SECONDS` at most besides the time that their reader takes."""

    def clock() -> float:
        return monotonic() - sum(output.seconds_paused() for output in outputs)

    until = clock() + DRAIN_SECONDS
    for output in outputs:
        while output.is_open and (left := min(until - clock(), deadline - monotonic())) > 0:
            await _is_set_within(output.ended, left)


class _Exit:
    """Waits for a process to exit. That takes a thread, unless it has exited already."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process, self._loop = process, asyncio.get_running_loop()
        self._exited, self._pipe = asyncio.Event(), -1

    async def within(self, seconds: float) -> bool:
        """Return whether the process has exited and has been reaped, after this long at most."""
        self._watch()
        return self._pipe < 0 or await _is_set_within(self._exited, seconds)

    def close(self) -> None:
        self._watch()  # the thread reaps a process that is still ending
        if self._pipe >= 0:
            self._loop.remove_reader(self._pipe)
            os.close(self._pipe)

    def _watch(self) -> None:
        if self._pipe < 0 and self._process.poll() is None:
            self._pipe = exit_pipe(self._process)
            self._loop.add_reader(self._pipe, self._on_exit)

    def _on_exit(self) -> None:
        self._loop.remove_reader(self._pipe)  # it stays readable, and would keep the loop spinning
        self._exited.set()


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

    def __init__(
        self,
        limit: int,
        on_data: Callable[[bytes], object] | None,
        drain: Callable[[], Awaitable[object]] | None,
    ) -> None:
        self._on_data, self._drain = on_data, drain
        self._pause: asyncio.Future[object] | None = None
        self._paused_at = self._seconds_paused = 0.0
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
        self._loop.add_reader(self._source, self._on_readable)

    def seconds_paused(self) -> float:
        return self._seconds_paused + (monotonic() - self._paused_at if self._pause else 0)

    def close(self) -> None:
        """Take what the program wrote before it exited, without waiting for whoever still has the pipe."""
        self._drain = None
        if self._pause:
            self._pause.cancel()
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

    def _on_readable(self) -> None:
        self._read()
        if self._drain and self.is_open:
            self._loop.remove_reader(self._source)
            self._pause, self._paused_at = asyncio.ensure_future(self._drain()), monotonic()
            self._pause.add_done_callback(self._resume)

    def _resume(self, _: object) -> None:
        self._seconds_paused, self._pause = self.seconds_paused(), None
        if self._drain:  # else it is closed
            self._loop.add_reader(self._source, self._on_readable)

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
        if data and self._on_data:
            self._on_data(data)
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
