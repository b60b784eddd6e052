"""Running any program from an event loop, with bounded output and nothing left behind but its daemons."""

import asyncio
import contextlib
import fcntl
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from p2pmr.process.children import kill_group_on_close

_READ_BYTES = 1 << 16


class Completed(NamedTuple):
    exit_code: int
    """As a shell gives it: 128 and the signal, 127 for no such program, 126 for one that cannot run."""
    stdout: bytes
    stderr: bytes
    truncated: bool = False
    timed_out: bool = False


async def run_command(
    command: Sequence[str],
    *,
    timeout: float,
    max_output: int,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
) -> Completed:
    """Run the program with no shell, adding `env` to the environment, until it exits.

    On a timeout, on cancellation, or if this process dies, its whole process group is killed.
    """
    with contextlib.ExitStack() as cleanup:
        stdout, stderr = (cleanup.enter_context(contextlib.closing(_Capture(max_output))) for _ in range(2))
        try:
            process = _spawn(command, stdin, stdout, stderr, {**os.environ, **(env or {})}, cwd)
        except OSError as error:
            if error.filename is None:
                raise
            message = f"{os.fsdecode(error.filename)}: {error.strerror}\n"
            return Completed(127 if isinstance(error, FileNotFoundError) else 126, b"", os.fsencode(message))
        timed_out = not await _exits(process, timeout)
        for capture in (stdout, stderr):
            capture.finish(outlive=not timed_out)
    status = -signal.SIGKILL if timed_out else process.returncode
    status = status if status >= 0 else 128 - status
    return Completed(status, bytes(stdout.data), bytes(stderr.data), stdout.cut or stderr.cut, timed_out)


def _spawn(
    command: Sequence[str],
    stdin: bytes,
    stdout: "_Capture",
    stderr: "_Capture",
    env: dict[str, str],
    cwd: str | None,
) -> subprocess.Popen[bytes]:
    # A file in memory: the program reads at its own pace, or not at all, and nobody has to feed it.
    with open(os.memfd_create("stdin") if stdin else os.devnull, "r+b") as source:
        source.write(stdin)
        source.seek(0)
        process = subprocess.Popen(
            command,
            stdin=source,
            stdout=stdout.sink,
            stderr=stderr.sink,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
    stdout.start()
    stderr.start()
    return process


async def _exits(process: subprocess.Popen[bytes], timeout: float) -> bool:
    """Whether it exited in time. Either way it is reaped."""
    loop, exited = asyncio.get_running_loop(), asyncio.Event()
    watch = -1
    lifeline: tuple[int, ...] = ()
    try:
        lifeline = os.pipe()
        for end in lifeline:  # whichever end closes first when this process dies sets off the other
            kill_group_on_close(end, process.pid)
        watch = os.pidfd_open(process.pid)
        loop.add_reader(watch, exited.set)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await exited.wait()
        return exited.is_set()
    finally:
        if not exited.is_set():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        for end in lifeline:
            fcntl.fcntl(end, fcntl.F_SETFL, 0)
        for end in lifeline:
            os.close(end)
        if watch >= 0:
            loop.remove_reader(watch)
            os.close(watch)
        _reap(process)


def _reap(process: subprocess.Popen[bytes]) -> None:
    """A killed program can be slow to go, as on a hung disk, and the loop must not wait for it."""
    if process.poll() is None:
        asyncio.get_running_loop().call_later(0.05, _reap, process)


class _Capture:
    """One output pipe. It is always drained, and what is past the limit is dropped."""

    def __init__(self, limit: int) -> None:
        self._source, self.sink = os.pipe()
        self._limit, self._loop = limit, asyncio.get_running_loop()
        self.data = bytearray()
        self.cut = self._ended = False

    def start(self) -> None:
        os.close(self.sink)
        self.sink = -1
        os.set_blocking(self._source, False)
        self._loop.add_reader(self._source, self._read)

    def finish(self, outlive: bool) -> None:
        """Take what the program wrote before it exited, without waiting for whoever still has the pipe."""
        for _ in range(fcntl.fcntl(self._source, fcntl.F_GETPIPE_SZ) // _READ_BYTES + 2):
            self._read()
        if outlive and not self._ended:
            # A daemon has it. With no reader its next write would kill it, so `cat` reads while it lives.
            os.set_blocking(self._source, True)
            keep_reading = ["/bin/sh", "-c", "exec 3<&0; cat <&3 &"]
            quiet = subprocess.DEVNULL
            _reap(
                subprocess.Popen(
                    keep_reading,
                    stdin=self._source,
                    stdout=quiet,
                    stderr=quiet,
                    cwd="/",
                    start_new_session=True,
                )
            )

    def close(self) -> None:
        self._loop.remove_reader(self._source)
        os.close(self._source)
        if self.sink >= 0:
            os.close(self.sink)

    def _read(self) -> None:
        if self._ended:
            return
        try:
            data = os.read(self._source, _READ_BYTES)
        except BlockingIOError:
            return
        room = self._limit - len(self.data)
        self.data += data[:room]
        self.cut |= len(data) > room
        if not data:
            self._ended = True
            self._loop.remove_reader(self._source)
