"""Runs the attempts at one task and commits the result, while renewing the lease on its ticket."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from p2pmr.common import logs
from p2pmr.jobs import inputs
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state import pinning, plan
from p2pmr.jobs.state.job_records import process_space
from p2pmr.jobs.state.progress import Assignment, Attempt, Failure, Phase, Presence
from p2pmr.jobs.state.records import Commit
from p2pmr.jobs.stores import Lease
from p2pmr.jobs.workers import bad_files, transitions
from p2pmr.jobs.workers.live_log import LiveLog


@dataclass(frozen=True)
class Timing:
    """A worker's intervals, in seconds."""

    lease: float = 10.0
    """After this long without a word from a worker, others take its task. It renews every tenth of it."""
    grace: float = 1.0
    """How long a task may be in nobody's hands before its ticket counts as lost."""
    straggler: float = 5.0
    """No task gets a second attempt sooner."""
    retry: float = 0.5
    """The pause after a failed attempt. It doubles with each failure in a row."""
    idle: float = 0.25
    """The longest pause between two looks for work."""


class Outcome(NamedTuple):
    result: Commit | Failure | None
    """None if the attempt was stopped."""
    log: bytes = b""


class Runner(Protocol):
    """A place where attempts run: `ChildRunner` uses a child process, and `InlineRunner` this one."""

    def run(self, job: StoredJob, assignment: Assignment, go_on: Callable[[str], bool]) -> Outcome:
        """Run one attempt. It calls `go_on` often with its activity, and stops if that returns False."""

    def read_log(self, most: int) -> bytes:
        """Return the last bytes that the running attempt has printed."""

    def close(self) -> None: ...


class AttemptLoop:
    """Runs one worker's attempts in one job, and tells the other workers what it is doing."""

    def __init__(
        self,
        job: StoredJob,
        worker: str,
        runner: Runner,
        timing: Timing,
        stop: threading.Event,
        peer: str = "",
    ) -> None:
        self._peer = peer
        self._job, self._worker, self._runner, self._timing, self._stop = job, worker, runner, timing, stop
        self.has_attempted = self._has_succeeded = False
        self._failures_in_a_row = 0
        self._noted = self.paused_until = float("-inf")

    def run_task(self, phase: Phase, task: int, lease: Lease, busy_tasks: int) -> None:
        """Try a task until it commits, fails the job or is handed back.

        A retry stays here, because in the queue it would wait for all other tasks to fail first.
        """
        while self._attempt(phase, task, lease, busy_tasks):
            pause = plan.retry_pause(self._timing.retry, self._failures_in_a_row)
            hands_over = self._stop.is_set() or self._may_be_at_fault(phase, task)
            go_on = self._renewer(phase, task, lease, self._job.now())
            until = time.monotonic() + (self._timing.retry if hands_over else pause)
            while (is_wanted := go_on("waiting to try again")) and time.monotonic() < until:
                self._stop.wait(0.05)
            if hands_over or not is_wanted:
                self._note()
                self._job.queue_tickets(phase, [task])
                self.paused_until = time.monotonic() + pause * hands_over
                return
        self._note()

    def _may_be_at_fault(self, phase: Phase, task: int) -> bool:
        """Return whether nothing has succeeded in this process, while another is idle or has committed."""
        if self._has_succeeded or pinning.peer_of(self._job.spec, phase.stage, task):  # no other can do it
            return False
        others = [w for w in self._job.workers() if (w.host, w.pid) != (process_space(), os.getpid())]
        return any(w.task is None for w in others) or bool(others and self._job.committed(phase))

    def _renewer(
        self, phase: Phase, task: int, lease: Lease, since: float, live: LiveLog | None = None
    ) -> Callable[[str], bool]:
        """Return a function that renews the lease, saves the log, and says whether the task is wanted."""
        job, renewed = self._job, time.monotonic()
        title = transitions.task_title(job, phase, task)

        def go_on(activity: str) -> bool:
            nonlocal renewed
            if time.monotonic() - renewed >= self._timing.lease / 10:
                renewed = time.monotonic()
                job.stores.queue.renew(lease, self._timing.lease)
                self._note(phase=phase.number, task=task, since=since, activity=f"{title}: {activity}")
                if job.phase().number != phase.number or job.is_committed(phase, task):
                    return False
                if live:
                    live.save_if_due()
            return not self._stop.is_set()

        return go_on

    def _attempt(
        self, phase: Phase, task: int, lease: Lease, busy_tasks: int, *, sparing: bool = False
    ) -> bool:
        """Run the task once, with `sparing` without its bad files. Return whether it must be tried again."""
        job, stage = self._job, self._job.spec.stages[phase.stage]
        attempt = Attempt(
            id=os.urandom(6).hex(), stage=phase.stage, task=task, worker=self._worker, began=job.now()
        )
        title, began = transitions.task_title(job, phase, task), time.monotonic()
        live = LiveLog(self._runner.read_log, partial(job.note_log, attempt))
        go_on = self._renewer(phase, task, lease, attempt.began, live)

        # The store may have fallen back to a snapshot, and the output must not mix results of two runs.
        if stage.kind == "publish" and job.redo_what_is_lost(phase, phase.stage):
            return False
        if not self.has_attempted:
            self.has_attempted = True
            logs.info("job taken", job=job.id, worker=self._worker)
        assignment = transitions.assignment(job, phase, task, attempt.id)
        if transitions.lacks_input(job, assignment):
            transitions.give_up(job, phase, task, "")
            return False
        self._note(phase=phase.number, task=task, since=attempt.began, activity=title)
        job.note_attempt(phase, attempt)
        if phase.stage == 0:
            # Tickets go out in order, so this is most likely the task that this worker takes next.
            for upcoming in job.inputs[task + busy_tasks : task + busy_tasks + 1]:
                inputs.prefetch(upcoming, job.spec.settings)

        objection = transitions.objection_to_publishing(job, phase) if stage.kind == "publish" else None
        run = self._run_without_bad_files if sparing else self._runner.run
        result, log = Outcome(objection) if objection else run(job, assignment, go_on)

        attempt.seconds = time.monotonic() - began
        if isinstance(result, Commit):
            result.basis = plan.basis(job.spec.stages, phase.stage, assignment.upstream, phase.ranges)
            attempt.outcome = "won" if job.commit(phase, task, result) else "lost"
            self._has_succeeded, self._failures_in_a_row = True, 0
        elif result is None or job.phase().number != phase.number:
            attempt.outcome = "stopped"
        else:
            attempt.outcome, attempt.error = "failed", result.message
        if attempt.outcome != "won":
            job.files.delete(f"{job.id}/{attempt.id}")
        job.note_attempt(phase, attempt, log)
        _log_end(job, title, attempt)
        if isinstance(result, Failure) and attempt.outcome == "failed":
            self._failures_in_a_row += 1
            if not sparing and transitions.may_spare_files(job, phase, assignment, result):
                return self._attempt(phase, task, lease, busy_tasks, sparing=True)
            return transitions.after_failure(job, phase, assignment, result, log)
        return result is None and self._stop.is_set()

    def _run_without_bad_files(
        self, job: StoredJob, whole: Assignment, go_on: Callable[[str], bool]
    ) -> Outcome:
        last = Outcome(None)

        def run(part: Assignment) -> Commit | Failure | None:
            nonlocal last
            last = self._runner.run(job, part, go_on) if go_on("looking for its bad files") else Outcome(None)
            return last.result

        result = bad_files.map_without(job, whole, run)
        return Outcome(result, last.log)

    def note_idle(self) -> None:
        """Renew the record that shows this worker as alive, if that is due."""
        if time.monotonic() - self._noted > self._timing.lease / 3:
            self._note()

    def _note(self, **doing: Any) -> None:
        self._noted, expires = time.monotonic(), self._job.now() + self._timing.lease
        self._job.note_presence(
            Presence(
                name=self._worker,
                host=process_space(),
                pid=os.getpid(),
                expires=expires,
                lease=self._timing.lease,
                peer=self._peer,
                **doing,
            )
        )


def _log_end(job: StoredJob, title: str, attempt: Attempt) -> None:
    fields = {"job": job.id, "worker": attempt.worker, "task": title, "seconds": round(attempt.seconds, 3)}
    if attempt.outcome != "failed":
        logs.info("task done" if attempt.outcome == "won" else f"task {attempt.outcome}", **fields)
    elif logs.are_wanted():
        logs.warning("task failed", **fields, error=attempt.error)
