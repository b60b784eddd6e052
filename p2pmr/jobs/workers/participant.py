"""One worker's part in one job. No worker is in charge: each takes tickets, and with none, tends the job.

The queue is only a hint. What counts is in the status store: an attempt matters only if it wins its
commit, and a task that is neither committed nor being worked on is queued again.
"""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from p2pmr import values
from p2pmr.common import logs
from p2pmr.errors import Error, UnknownJob
from p2pmr.jobs import inputs
from p2pmr.jobs.lifecycle import compatibility, visibility
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state import plan
from p2pmr.jobs.state.job_records import MissingRecord, process_space
from p2pmr.jobs.state.records import Assignment, Attempt, Commit, Failure, Phase, Presence, Ticket, load
from p2pmr.jobs.stores import Lease
from p2pmr.jobs.workers import transitions

ByTask = defaultdict[int, list[Presence]]

RECHECK_SECONDS = 5.0
_SUSPECT = threading.Lock()
"""A process runs one task at a time that has lost many workers, so that only the guilty one loses more."""


@dataclass(frozen=True)
class Timing:
    """In seconds."""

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
    """Where attempts run."""

    def run(self, job: StoredJob, assignment: Assignment, go_on: Callable[[str], bool]) -> Outcome:
        """Calls `go_on` often, with what the attempt is doing, and stops the attempt if it says no."""

    def close(self) -> None: ...


class Turn(IntEnum):
    NO_PART = 0
    """The job is over, or is not for this host."""
    WAITED = 1
    WORKED = 2


class Participant:
    def __init__(
        self, job: StoredJob, worker: str, runner: Runner, timing: Timing, stop: threading.Event
    ) -> None:
        self._job, self._worker, self._runner, self._timing, self._stop = job, worker, runner, timing, stop
        self.has_joined = self._has_taken = self._has_succeeded = False
        self._failures_in_a_row = 0
        self.refusal = ""
        """Why this host leaves the job to others, if it does."""
        self._refused = self._noted = self._rests_until = float("-inf")
        self._unattended: dict[tuple[int, int], tuple[float, float]] = {}
        self._considered: set[tuple[int, int, int]] = set()

    def turn(self) -> Turn:
        job = self._job
        try:
            if not (self.has_joined or self._join()):
                return Turn.NO_PART
            rests = time.monotonic() < self._rests_until
            lease = None if rests else job.stores.queue.receive(job.id, self._timing.lease)
            phase = job.phase()  # read second, so that it is no older than the ticket
            if phase.state != "running":
                self._clean_up(phase)
                return Turn.NO_PART
            if rests or not self.has_joined:  # the latter if it was resumed just now
                return Turn.WAITED
            if lease is None:
                return self._tend(phase)
            if problem := compatibility.problem(
                job.spec, phase
            ):  # after an upgrade here, or a resume elsewhere
                job.stores.queue.renew(lease, 0)
                self._step_aside(problem)
                return Turn.NO_PART
            self._serve(phase, lease)
        except UnknownJob:
            job.forget()
            self.refusal = ""
            return Turn.NO_PART
        except MissingRecord:
            transitions.after_missing_record(job)
        return Turn.WORKED

    def leave(self) -> None:
        self._job.leave(self._worker)

    def _join(self) -> bool:
        """A worker that lacks a job's data or packages says so, and leaves the job to those that can."""
        if time.monotonic() - self._refused < RECHECK_SECONDS:
            return False
        phase = self._job.phase()
        if phase.state != "running":
            return True
        if not (problem := visibility.problem(self._job) or compatibility.problem(self._job.spec, phase)):
            if self.refusal:
                self._job.withdraw_refusal(self.refusal)
            self.has_joined, self.refusal = True, ""
        elif self._job.phase().number == phase.number:
            self._step_aside(problem)
            return False
        return True

    def _step_aside(self, problem: str) -> None:
        if self.has_joined:
            self.has_joined = False
            self.leave()
        self._refuse(problem)
        self._job.note_refusal(self.refusal)

    def _clean_up(self, phase: Phase) -> None:
        if self._has_taken:
            self._has_taken = False
            logs.info("job ended", job=self._job.id, worker=self._worker, state=phase.state)
        try:
            self._job.clean_up()
        except UnknownJob:
            raise
        except Error as error:  # one job's bucket must not keep a worker from all other jobs
            self._refuse(str(error))
        else:
            self.refusal = ""

    def _refuse(self, problem: str) -> None:
        self.refusal, self._refused = (
            values.printable(visibility.refusal(self._job, problem), keep=""),
            time.monotonic(),
        )

    def _serve(self, phase: Phase, lease: Lease) -> None:
        job, ticket = self._job, load(lease.body, Ticket)
        is_current = ticket.phase == phase.number and ticket.task < len(phase.winners[phase.stage])
        if is_current and not job.is_committed(phase, ticket.task):
            live, vanished = job.live_and_vanished()
            running, lost = self._by_task(phase, live), self._by_task(phase, vanished)
            if (orphan := self._orphan(phase, running, lost)) is not None and orphan != ticket.task:
                job.send(phase, [ticket.task], second=ticket.is_second)
                ticket = Ticket(phase.number, orphan)
            if len(running[ticket.task]) <= ticket.is_second:
                self._take(phase, ticket.task, lease, len(running), lost[ticket.task])
        job.stores.queue.finish(lease)

    def _orphan(self, phase: Phase, running: ByTask, lost: ByTask) -> int | None:
        """Returns the open task that has lost the most workers, once the phase has lost many.

        Its own ticket is behind all others. If every task is deadly, each would otherwise reach the limit.
        """
        if sum(map(len, lost.values())) < plan.MAX_VANISHED:
            return None
        for task in sorted(lost.keys() - running.keys(), key=lambda task: -len(lost[task])):
            if (case := (phase.number, task, len(lost[task]))) not in self._considered:
                self._considered.add(case)
                job = self._job
                if not job.is_committed(phase, task) and job.claim_takeover(phase, *case[1:], self._worker):
                    return task
        return None

    def _take(self, phase: Phase, task: int, lease: Lease, at_work: int, lost: list[Presence]) -> None:
        if len(lost) >= plan.MAX_VANISHED // 2:
            lost = plan.lost_in_a_row(lost, self._job.attempts(f"{phase.number}/"))
        if len(lost) >= plan.MAX_VANISHED:
            transitions.after_vanishing(self._job, phase, task, lost)
        elif len(lost) < plan.MAX_VANISHED // 2:
            self._work_on(phase, task, lease, at_work)
        elif _SUSPECT.acquire(blocking=False):  # or else `_tend` queues it again
            try:
                self._work_on(phase, task, lease, at_work)
            finally:
                _SUSPECT.release()

    def _work_on(self, phase: Phase, task: int, lease: Lease, at_work: int) -> None:
        """Tries a task until it is settled. In the queue, it would wait for all others to fail first."""
        while self._attempt(phase, task, lease, at_work):
            pause = plan.retry_pause(self._timing.retry, self._failures_in_a_row)
            hands_over = self._stop.is_set() or self._may_be_at_fault(phase)
            go_on = self._keeping(phase, task, lease, self._job.now())
            until = time.monotonic() + (self._timing.retry if hands_over else pause)
            while (is_wanted := go_on("waiting to try again")) and time.monotonic() < until:
                self._stop.wait(0.05)
            if hands_over or not is_wanted:
                self._note()
                self._job.send(phase, [task])
                self._rests_until = time.monotonic() + pause * hands_over
                return
        self._note()

    def _may_be_at_fault(self, phase: Phase) -> bool:
        """Whether nothing has worked in this process, while another is idle or has got somewhere."""
        if self._has_succeeded:
            return False
        others = [w for w in self._job.workers() if (w.host, w.pid) != (process_space(), os.getpid())]
        return any(w.task is None for w in others) or bool(others and self._job.committed(phase))

    def _keeping(self, phase: Phase, task: int, lease: Lease, since: float) -> Callable[[str], bool]:
        """Returns a function that renews the lease, and says whether the task is still wanted."""
        job, renewed = self._job, time.monotonic()
        title = _title(job, phase, task)

        def go_on(activity: str) -> bool:
            nonlocal renewed
            if time.monotonic() - renewed >= self._timing.lease / 10:
                renewed = time.monotonic()
                job.stores.queue.renew(lease, self._timing.lease)
                self._note(phase=phase.number, task=task, since=since, activity=f"{title}: {activity}")
                if job.phase().number != phase.number or job.is_committed(phase, task):
                    return False
            return not self._stop.is_set()

        return go_on

    def _attempt(self, phase: Phase, task: int, lease: Lease, at_work: int) -> bool:
        """Run the task once, and say whether it needs another go."""
        job, stage = self._job, self._job.spec.stages[phase.stage]
        attempt = Attempt(
            id=os.urandom(6).hex(), stage=phase.stage, task=task, worker=self._worker, began=job.now()
        )
        title, began = _title(job, phase, task), time.monotonic()
        go_on = self._keeping(phase, task, lease, attempt.began)

        # What is published must be of one piece, though the store may have fallen back at any time.
        if stage.kind == "publish" and job.redo_what_is_lost(phase, phase.stage):
            return False
        if not self._has_taken:
            self._has_taken = True
            logs.info("job taken", job=job.id, worker=self._worker)
        assignment = transitions.assignment(job, phase, task, attempt.id)
        self._note(phase=phase.number, task=task, since=attempt.began, activity=title)
        job.note_attempt(phase, attempt)
        if phase.stage == 0 and job.spec.settings.input_format != "parquet":
            # Tickets go out in order, so this is most likely the task that this worker takes next.
            for upcoming in job.inputs[task + at_work : task + at_work + 1]:
                inputs.prefetch(upcoming)

        objection = transitions.objection_to_publishing(job, phase) if stage.kind == "publish" else None
        result, log = Outcome(objection) if objection else self._runner.run(job, assignment, go_on)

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
            return transitions.after_failure(job, phase, assignment, result, log)
        return result is None and self._stop.is_set()

    def _tend(self, phase: Phase) -> Turn:
        """Open the next phase if this one is complete. If not, look for lost tickets and for stragglers."""
        job = self._job
        waiting = set(phase.open_tasks) - job.committed(phase)
        now, timer = job.now(), time.monotonic()
        if not waiting:
            transitions.after_completion(job, phase)
            return Turn.WORKED
        if time.monotonic() - self._noted > self._timing.lease / 3:
            self._note()
        running = {
            task: found for task, found in self._by_task(phase, job.workers()).items() if task in waiting
        }

        # A queue may only be slow, so the wait doubles each time.
        known, self._unattended, lost = self._unattended, {}, []
        for task in sorted(waiting - running.keys()):
            due, wait = known.get((phase.number, task), (timer + self._timing.grace, self._timing.grace))
            if timer >= due:
                lost.append(task)
                due, wait = timer + 2 * wait, 2 * wait
            self._unattended[phase.number, task] = due, wait
        job.send(phase, lost)

        if any(now - found[0].since > self._timing.straggler for found in running.values()):
            finished = [commit.seconds for commit in job.commits(phase, phase.stage).values()]
            for task in plan.stragglers(running, finished, self._timing.straggler, now):
                if job.claim_second_attempt(phase, task, self._worker):
                    job.send(phase, [task], second=True)
        return Turn.WORKED if lost else Turn.WAITED

    def _by_task(self, phase: Phase, workers: list[Presence]) -> ByTask:
        found: ByTask = defaultdict(list)
        for worker in workers:
            if worker.phase == phase.number and worker.task is not None and worker.name != self._worker:
                found[worker.task].append(worker)
        return found

    def _note(self, **doing: Any) -> None:
        self._noted, expires = time.monotonic(), self._job.now() + self._timing.lease
        self._job.note_presence(
            Presence(
                name=self._worker,
                host=process_space(),
                pid=os.getpid(),
                expires=expires,
                lease=self._timing.lease,
                **doing,
            )
        )


def _title(job: StoredJob, phase: Phase, task: int) -> str:
    return f"{job.spec.stages[phase.stage].title}, task {task}"


def _log_end(job: StoredJob, title: str, attempt: Attempt) -> None:
    fields = {"job": job.id, "worker": attempt.worker, "task": title, "seconds": round(attempt.seconds, 3)}
    if attempt.outcome != "failed":
        logs.info("task done" if attempt.outcome == "won" else f"task {attempt.outcome}", **fields)
    elif logs.are_wanted():
        logs.warning("task failed", **fields, error=attempt.error)
