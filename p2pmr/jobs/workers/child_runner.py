"""Running attempts in a child process, so that code that crashes or hangs does not end the worker."""

import os
import select
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from p2pmr.common import home
from p2pmr.errors import StoreError
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state.progress import Assignment, Failure
from p2pmr.jobs.state.records import Commit, HostPeer, Limits, Spec
from p2pmr.jobs.workers.attempt_loop import Outcome, Runner
from p2pmr.jobs.workers.child import Report, Setup, read_log, take_log
from p2pmr.jobs.workers.child_factory import ChildFactory
from p2pmr.process.children import Child

_POLL_SECONDS = 0.05
_MEASURE_SECONDS = 0.25
_INTERPRETER_BYTES = 256 << 20
"""What a task on a peer's own files may take beyond --memory, for Python and its libraries."""
_START_SECONDS = 60.0
"""A new child's imports, which are slow on a busy host, do not count against a shorter --task-timeout."""


class ChildRunner:
    """Sends attempts to a child, which it replaces after a failure and for each new job.

    So the modules of two jobs never meet in one process. It also replaces a child in which a task has
    changed the program's variables, so that no task sees what another has left.
    """

    def __init__(self, children: ChildFactory, peer: HostPeer | None = None) -> None:
        self._children, self._peer = children, peer
        self._child: Child | None = None
        self._job = ""
        self._scratch: Path | None = None
        self._has_started = self._is_changed = False
        self._calls: Runner | None = None
        self.pinned: StoredJob | None = None
        """The job as it was verified. What the store later says of its code and inputs is ignored."""

    def run(self, job: StoredJob, assignment: Assignment, go_on: Callable[[str], bool]) -> Outcome:
        if self.pinned:
            if job.spec.revision != self.pinned.spec.revision:
                raise StoreError(f"job {job.id} was retried with code that these workers were not given")
            job = self.pinned
            if assignment.stage == 0:
                verified = job.inputs[assignment.task].only(assignment.only)
                assignment = msgspec.structs.replace(assignment, input=verified)
        identity = job.id + job.spec.revision
        if self._job not in ("", identity) or (self._child and self._child.has_exited()):
            self.close()
        if job.spec.is_map:  # which has a child of another kind
            from p2pmr.jobs.workers.call_runner import CallRunner, ChildCalls

            if not self._calls:
                self.close()
                self._job, self._calls = identity, CallRunner(job, ChildCalls())
            return self._calls.run(job, assignment, go_on)
        try:
            self._child = child = self._child or self._children.start()
            if not self._job:
                self._scratch = Path(tempfile.mkdtemp(dir=home.make_private(job.scratch)))
        except OSError as error:
            raise StoreError(f"cannot start a task: {error}") from None
        with suppress(ConnectionError):  # `_watch` finds it dead
            if not self._job:
                self._job = identity
                child.channel.send(
                    msgspec.msgpack.encode(Setup(job.spec, os.fsencode(self._scratch or ""), self._peer))
                )
            child.channel.send(msgspec.msgpack.encode(assignment))
        result = self._watch(child, job.spec, assignment.limits, go_on)
        log = take_log(self._scratch)
        if not isinstance(result, Commit):
            child.stop()  # with all that the attempt started
            child.wait()
            self.close()
        elif self._is_changed:
            self.close()
        return Outcome(result, log)

    def read_log(self, most: int) -> bytes:
        return self._calls.read_log(most) if self._calls else read_log(self._scratch, most)

    def close(self) -> None:
        if self._calls:
            self._calls.close()
        if self._child:
            self._children.end(self._child)
        self._children.close_if_idle()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
        self._child, self._job, self._scratch, self._calls = None, "", None, None
        self._has_started = False

    def _watch(
        self, child: Child, spec: Spec, limits: Limits, go_on: Callable[[str], bool]
    ) -> Commit | Failure | None:
        """Wait for the attempt's result. Return None if `go_on` stopped it."""
        activity, silence, timeout, measured = "starting", 0.0, limits.task_timeout, time.monotonic()
        readable = select.poll()
        readable.register(child.socket, select.POLLIN)
        while go_on(activity):
            began = time.monotonic()
            if readable.poll(_POLL_SECONDS * 1000):
                try:
                    messages = child.channel.receive_ready()
                except EOFError:
                    break
                for message in messages:
                    report = msgspec.msgpack.decode(message, type=Report)
                    if result := report.commit or report.failure:
                        self._is_changed = report.is_changed
                        return result
                    activity, silence = report.activity, 0.0
                    self._has_started = True
            elif child.has_exited():  # something that it forked holds the socket open
                break
            if self._peer and child.pid and began - measured > _MEASURE_SECONDS:
                measured = began
                if failure := _over_memory(child, limits.memory):
                    return failure
            # Time for which this process was itself stopped does not count against the task.
            silence += min(time.monotonic() - began, 1.0)
            if timeout and silence > (timeout if self._has_started else max(timeout, _START_SECONDS)):
                option = "mapreduce.task.timeout" if spec.is_low_level else "--task-timeout"
                return Failure(f"it made no progress for {timeout:g} s ({activity}); see {option}")
        else:
            return None
        return Failure(f"its process {child.end()}")


def _over_memory(child: Child, memory: int) -> Failure | None:
    """Return a failure if the child and its scripts hold more than a peer's host is asked to spare."""
    from p2pmr.process.budget import resident_bytes_of_tree

    if (used := resident_bytes_of_tree(child.pid)) <= memory + _INTERPRETER_BYTES:
        return None
    return Failure(
        f"it took {used >> 20:,} MiB, and a task on a peer may take {_INTERPRETER_BYTES >> 20} MiB more than "
        f"--memory, which is {memory >> 20:,} MiB; hold less in memory, or raise that"
    )
