"""The process in which a worker runs attempts, and the messages between the two."""

import contextlib
import importlib
import os
import re
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn

import msgspec

from p2pmr.common import lazy_pandas
from p2pmr.jobs.state.progress import Assignment, Failure
from p2pmr.jobs.state.records import Commit, HostPeer, Spec
from p2pmr.process import collector, crashes
from p2pmr.process.channel import Channel
from p2pmr.process.children import parent_channel, prepare_for_forking, prepare_for_user_code
from p2pmr.process.fork_server import ForkServer
from p2pmr.process.forked import MAY_RUN_USER_CODE

LOG_NAME = "log"
KEPT_LOG_BYTES = 64 << 10
MAX_LOG_BYTES = 16 << 20
REPORT_SECONDS = 0.2
_OUTER_FRAMES = re.compile(rb'  File "[^\n]*/workers/child\.py", line \d+ in _serve\n(?:  File [^\n]*\n)*')
"""How the child was started, in the report of a crash. It would crowd out the job's own frames."""


class Setup(msgspec.Struct):
    """The first message to the child. Each later one is an `Assignment`."""

    spec: Spec
    scratch: bytes
    peer: HostPeer | None = None


class Report(msgspec.Struct):
    """A message from the child: a sign of progress, or the end of the attempt."""

    activity: str = ""
    commit: Commit | None = None
    failure: Failure | None = None
    is_changed: bool = False
    """Whether the task has changed the program's variables, so that the next one needs a new child."""


def main(parent: Channel) -> None:
    """Import what attempts need, and fork a child for each request. If a fork is not safe, be that child."""
    prepare_for_forking()
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "1000")  # or Arrow gets fresh pages for each buffer
    collector.collect_rarely()
    collector.reuse_memory()
    lazy_pandas.install()
    with contextlib.suppress(Exception):  # a child meets it again, and so fails as a task does
        for module in ("attempts.attempt", "programs.opened_files"):
            importlib.import_module(f"p2pmr.jobs.{module}")
    if MAY_RUN_USER_CODE:
        ForkServer(_run, lambda name: None, parent.socket).serve()
    else:
        _run(parent)


def _run(parent: Channel) -> NoReturn:
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(parent)
    os._exit(0)  # threads that a task left behind must not keep the process


def _serve(parent: Channel) -> None:
    pid = os.getpid()
    prepare_for_user_code()
    from p2pmr.jobs import inputs
    from p2pmr.jobs.attempt_context import Context
    from p2pmr.jobs.attempts import attempt
    from p2pmr.jobs.programs.opened_files import Watcher
    from p2pmr.jobs.programs.program import Program
    from p2pmr.jobs.stores import open_files

    collector.freeze()

    setup = msgspec.msgpack.decode(parent.receive(), type=Setup)
    spec, scratch = setup.spec, Path(os.fsdecode(setup.scratch))
    if setup.peer:
        inputs.serve(setup.peer.name, setup.peer.access)
    log = _print_to(scratch / LOG_NAME)
    files = open_files(os.fsdecode(spec.files_url))
    program, watcher = Program(spec, files, scratch), Watcher(spec, scratch)
    parent.send(msgspec.msgpack.encode(Report("starting")))
    sending = threading.Lock()
    current: list[Context] = []

    def report_progress() -> None:
        last = None
        while True:
            time.sleep(REPORT_SECONDS)
            with sending:
                for context in current:
                    if (mark := context.progress()) != last:
                        last = mark
                        parent.send(msgspec.msgpack.encode(Report(context.activity)))
                if (size := os.fstat(log).st_size) > MAX_LOG_BYTES:
                    tail = os.pread(log, KEPT_LOG_BYTES + 1, size - KEPT_LOG_BYTES - 1)
                    os.ftruncate(log, 0)
                    os.write(log, tail)

    threading.Thread(target=report_progress, daemon=True).start()
    is_first = True
    while True:
        context = Context(spec, msgspec.msgpack.decode(parent.receive(), type=Assignment), files, scratch)
        current.append(context)
        try:
            watcher.begin(context.assignment)
            result = attempt.run(context, *program.prepare())
            result.opened = watcher.end()
        except BaseException as error:
            result = attempt.failure(context, error)  # type: ignore[assignment]
        if os.getpid() != pid:  # the task forked, and this is the copy
            return
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        if isinstance(result, Commit):
            report = Report(
                commit=result, is_changed=context.stage.kind != "publish" and program.is_changed()
            )
        else:
            report = Report(failure=result)
        with sending:
            current.clear()
            parent.send(msgspec.msgpack.encode(report))
        del context
        collector.collect()
        if is_first:  # what the job has imported, which would be walked after every task
            collector.freeze()
            is_first = False


def read_log(scratch: Path | None, most: int) -> bytes:
    """Return the last bytes that a child with this folder has printed."""
    if scratch is None:
        return b""
    try:
        with (scratch / LOG_NAME).open("rb") as log:
            cut = log.seek(max(0, log.seek(0, os.SEEK_END) - most))
            text = log.read(most)
    except OSError:
        return b""
    return b"[cut]\n" + text if cut else text


def take_log(scratch: Path | None) -> bytes:
    """Return the end of what a child has printed, and empty its file."""
    if (log := read_log(scratch, KEPT_LOG_BYTES)) and scratch:
        with contextlib.suppress(OSError):
            os.truncate(scratch / LOG_NAME, 0)
    return _OUTER_FRAMES.sub(b"", log)


def _print_to(path: Path) -> int:
    """Send stdout and stderr to a file, and return its descriptor."""
    log = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    crashes.report_to(2, all_threads=True)
    return log


if __name__ == "__main__":
    main(parent_channel())
