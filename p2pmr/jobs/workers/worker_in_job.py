"""What one worker does in one job: it takes tickets, and otherwise opens the next phase or requeues tasks.

The queue is only a hint. What counts is in the status store: an attempt matters only if it wins its
commit, and a task that is neither committed nor being worked on is queued again.
"""

import threading
import time
from enum import IntEnum

from p2pmr import values
from p2pmr.common import logs
from p2pmr.errors import Error, UnknownJob
from p2pmr.jobs.lifecycle import compatibility, visibility
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state import pinning, plan
from p2pmr.jobs.state.job_records import MissingRecord
from p2pmr.jobs.state.progress import Phase, Presence, Ticket
from p2pmr.jobs.state.records import load
from p2pmr.jobs.stores import Lease
from p2pmr.jobs.workers import transitions
from p2pmr.jobs.workers.absent_peers import AbsentPeers
from p2pmr.jobs.workers.attempt_loop import AttemptLoop, Runner, Timing
from p2pmr.jobs.workers.monitor import ByTask, Monitor, others_by_task

RECHECK_SECONDS = 5.0
_CRASHING_TASK = threading.Lock()
"""Held during a task at which many workers have died, so that a crash is blamed on the right task."""


class Turn(IntEnum):
    """What came of one turn at a job."""

    OVER_OR_REFUSED = 0
    WAITED = 1
    WORKED = 2


class WorkerInJob:
    def __init__(
        self,
        job: StoredJob,
        worker: str,
        runner: Runner,
        timing: Timing,
        stop: threading.Event,
        peer: str = "",
    ) -> None:
        self._job, self._worker, self._timing, self._peer = job, worker, timing, peer
        self._attempts = AttemptLoop(job, worker, runner, timing, stop, peer)
        self._monitor = Monitor(job, worker, timing)
        self._absent = AbsentPeers(job)
        self._stage = 0
        self.has_joined = False
        self.refusal = ""
        """Why this host leaves the job to others, if it does."""
        self._refused = float("-inf")
        self._considered: set[tuple[int, int, int]] = set()

    def turn(self) -> Turn:
        """Do the next piece of work for the job, if there is any."""
        job = self._job
        try:
            if not (self.has_joined or self._join()):
                return Turn.OVER_OR_REFUSED
            is_paused = time.monotonic() < self._attempts.paused_until
            lease = None if is_paused else self._receive()
            phase = job.phase()  # read second, so that it is no older than the ticket
            self._stage = phase.stage
            if phase.state != "running":
                self._clean_up(phase)
                return Turn.OVER_OR_REFUSED
            if is_paused or not self.has_joined:  # the latter if it was resumed just now
                return Turn.WAITED
            if lease is None:
                return self._without_ticket(phase)
            # Checked again, since packages may have been upgraded here, or the job resumed elsewhere.
            if problem := compatibility.problem(job.spec, phase):
                job.stores.queue.renew(lease, 0)
                self._leave_and_refuse(problem)
                return Turn.OVER_OR_REFUSED
            self._use_ticket(phase, lease)
        except UnknownJob:
            job.forget()
            self.refusal = ""
            return Turn.OVER_OR_REFUSED
        except MissingRecord:
            transitions.after_missing_record(job)
        return Turn.WORKED

    def leave(self) -> None:
        self._job.leave(self._worker)

    def _receive(self) -> Lease | None:
        """Return a ticket. Those that only this worker's peer can use come first."""
        job, seconds = self._job, self._timing.lease
        has_own = self._peer and self._stage == 0 and job.spec.pool
        own = job.stores.queue.receive(job.queue_of(self._peer), seconds) if has_own else None
        return own or job.stores.queue.receive(job.id, seconds)

    def _may_take(self, phase: Phase, task: int) -> bool:
        return pinning.may_take(self._job.spec, phase.stage, task, self._peer)

    def _join(self) -> bool:
        """Return whether to go on with the job. A host that lacks its data or packages records why not."""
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
            self._leave_and_refuse(problem)
            return False
        return True

    def _leave_and_refuse(self, problem: str) -> None:
        if self.has_joined:
            self.has_joined = False
            self.leave()
        self._set_refusal(problem)
        self._job.note_refusal(self.refusal)

    def _clean_up(self, phase: Phase) -> None:
        if self._attempts.has_attempted:
            self._attempts.has_attempted = False
            logs.info("job ended", job=self._job.id, worker=self._worker, state=phase.state)
        try:
            self._job.clean_up()
        except UnknownJob:
            raise
        except Error as error:  # one job's bucket must not keep a worker from all other jobs
            self._set_refusal(str(error))
        else:
            self.refusal = ""

    def _set_refusal(self, problem: str) -> None:
        self.refusal = values.printable(visibility.refusal(self._job, problem), keep="")
        self._refused = time.monotonic()

    def _use_ticket(self, phase: Phase, lease: Lease) -> None:
        job, ticket = self._job, load(lease.body, Ticket)
        is_current = ticket.phase == phase.number and ticket.task < len(phase.winners[phase.stage])
        if is_current and self._may_take(phase, ticket.task) and not job.is_committed(phase, ticket.task):
            running, vanished = (
                others_by_task(phase, workers, self._worker) for workers in job.live_and_vanished()
            )
            if (urgent := self._urgent_task(phase, running, vanished)) is not None and urgent != ticket.task:
                job.queue_tickets(phase, [ticket.task], second=ticket.is_second)
                ticket = Ticket(phase.number, urgent)
            if len(running[ticket.task]) <= ticket.is_second:
                self._take(phase, ticket.task, lease, len(running), vanished[ticket.task])
        job.stores.queue.finish(lease)

    def _urgent_task(self, phase: Phase, running: ByTask, vanished: ByTask) -> int | None:
        """Return the open task at which the most workers have died, once many have died in the phase.

        It goes first, although its ticket is last in the queue. Otherwise, if every task kills its worker,
        each task would have to come near the limit before the job failed.
        """
        if sum(map(len, vanished.values())) < plan.MAX_VANISHED:
            return None
        for task in sorted(vanished.keys() - running.keys(), key=lambda task: -len(vanished[task])):
            case = phase.number, task, len(vanished[task])
            if case not in self._considered and self._may_take(phase, task):
                self._considered.add(case)
                job = self._job
                if not job.is_committed(phase, task) and job.claim_takeover(phase, *case[1:], self._worker):
                    return task
        return None

    def _take(self, phase: Phase, task: int, lease: Lease, busy_tasks: int, vanished: list[Presence]) -> None:
        """Work on a task, or fail the job if too many workers have died at it."""
        if len(vanished) >= plan.MAX_VANISHED // 2:
            vanished = plan.vanished_in_a_row(vanished, self._job.attempts(f"{phase.number}/"))
        if len(vanished) >= plan.MAX_VANISHED:
            transitions.after_vanishing(self._job, phase, task, vanished)
        elif len(vanished) < plan.MAX_VANISHED // 2:
            self._attempts.run_task(phase, task, lease, busy_tasks)
        elif _CRASHING_TASK.acquire(blocking=False):  # or else a monitor queues it again
            try:
                self._attempts.run_task(phase, task, lease, busy_tasks)
            finally:
                _CRASHING_TASK.release()

    def _without_ticket(self, phase: Phase) -> Turn:
        """Open the next phase if this one is complete, or else look for lost tickets and stragglers."""
        if not (waiting := set(phase.open_tasks) - self._job.committed(phase)):
            transitions.after_completion(self._job, phase)
            return Turn.WORKED
        self._attempts.note_idle()
        self._absent.look(phase)
        waiting = {task for task in waiting if self._may_take(phase, task)}
        return Turn.WORKED if self._monitor.requeue(phase, waiting) else Turn.WAITED
