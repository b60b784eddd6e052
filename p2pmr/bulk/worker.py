"""The one worker loop. No worker is in charge: each takes tickets, and when it has none, tends the job.

The queue is only a hint. What counts is in the status store: an attempt matters only if it wins its
commit, and a task that is neither committed nor being worked on is queued again.
"""

import os
import socket
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from p2pmr.bulk import inputs, plan, reach
from p2pmr.bulk.ledger import Ledger, MissingRecord, job_ids, process_space
from p2pmr.bulk.records import Assignment, Attempt, Commit, Failure, Phase, Presence, Ticket, load
from p2pmr.bulk.stores import Lease, Stores
from p2pmr.errors import Error, StoreError, UnknownJob
from p2pmr.values import printable

SHOWN_LOG_BYTES = 2000
RECHECK_SECONDS = 5.0


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    lease: float = 10.0
    """After this long without a word from a worker, others take its task. It renews every tenth of it."""
    grace: float = 1.0
    """How long a task may be in nobody's hands before its ticket counts as lost."""
    straggler: float = 5.0
    """No task gets a second attempt sooner."""
    idle: float = 0.25
    """The longest pause between two looks for work."""


class Outcome(NamedTuple):
    result: Commit | Failure | None
    """None if the attempt was stopped."""
    log: bytes = b""


class Runner(Protocol):
    """Where attempts run."""

    def run(self, job: Ledger, assignment: Assignment, go_on: Callable[[str], bool]) -> Outcome:
        """Calls `go_on` often, with what the attempt is doing, and stops the attempt if it says no."""

    def close(self) -> None: ...


class Worker:
    def __init__(self, stores: Stores, runner: Runner, timing: Timing, stop: threading.Event) -> None:
        self.name = f"{socket.gethostname()}-{os.getpid()}-{os.urandom(2).hex()}"
        self._stores, self._runner, self._timing, self._stop = stores, runner, timing, stop
        self._jobs: dict[str, Ledger] = {}
        self._joined: set[str] = set()
        self._declined: dict[str, tuple[float, str]] = {}
        self._noted: dict[str, float] = {}
        self._unattended: dict[str, dict[tuple[int, int], tuple[float, float]]] = {}

    def work(self, job: str | None = None, *, until_idle: bool = True) -> None:
        """Work on one job until it ends, or else on all jobs, the oldest first."""
        pause = 0.0
        try:
            while not self._stop.wait(pause):
                active = [job] if job else job_ids(self._stores, "active")
                for gone in self._jobs.keys() - active:
                    if gone in self._joined:  # only those who know its files can tidy up after a lost job
                        self._turn(gone, is_only=False)
                    self._drop(gone)
                running = False
                for each in active:
                    worked = self._turn(each, is_only=bool(job))
                    running = running or worked is not None
                    if worked:
                        pause = 0.0
                        break
                else:
                    if not running:
                        self._runner.close()
                        if until_idle:
                            break
                    least = self._stores.least_pause
                    pause = min(max(self._timing.idle, 10 * least), pause * 1.2 + max(0.001, least))
            for each in list(self._jobs):
                self._drop(each)
        finally:
            self._runner.close()

    def _drop(self, job: str) -> None:
        self._jobs.pop(job).leave(self.name)
        self._joined.discard(job)
        self._declined.pop(job, None)
        self._noted.pop(job, None)
        self._unattended.pop(job, None)

    def _turn(self, job_id: str, *, is_only: bool) -> bool | None:
        """Whether there was anything to do, or None if the job is over or is not for this host."""
        job = self._jobs.setdefault(job_id, Ledger(self._stores, job_id))
        try:
            if job.id not in self._joined and not self._join(job, is_only):
                return None
            lease = self._stores.queue.receive(job.id, self._timing.lease)
            phase = job.phase()  # read second, so that it is no older than the ticket
            if phase.state != "running":
                self._put_away(job, is_only)
                return None
            if job.id not in self._joined:  # resumed just now
                return False
            if lease is None:
                return self._tend(job, phase)
            self._serve(job, phase, lease)
        except UnknownJob:
            job.forget()
            return None
        except MissingRecord:
            phase = job.phase()
            if phase.state == "running" and not job.redo_what_is_lost(phase, phase.stage):
                job.check_inputs()
        return True

    def _join(self, job: Ledger, is_only: bool) -> bool:
        """A worker that cannot reach a job's data says so, and leaves the job to those that can."""
        if time.monotonic() - self._declined.get(job.id, (float("-inf"), ""))[0] < RECHECK_SECONDS:
            return False
        phase = job.phase()
        if phase.state != "running":
            return True
        if not (problem := reach.problem(job)):
            self._joined.add(job.id)
        elif job.phase().number == phase.number:
            self._decline(job, problem, is_only)
            return False
        return True

    def _put_away(self, job: Ledger, is_only: bool) -> None:
        try:
            job.put_away()
        except UnknownJob:
            raise
        except Error as error:  # one job's bucket must not keep a worker from all other jobs
            self._decline(job, str(error), is_only)

    def _decline(self, job: Ledger, problem: str, is_only: bool) -> None:
        if is_only:
            raise StoreError(reach.refusal(job, problem))
        if problem != self._declined.get(job.id, (0, ""))[1]:
            print(f"p2pmr: {printable(reach.refusal(job, problem))}", file=sys.stderr)
        self._declined[job.id] = time.monotonic(), problem

    def _serve(self, job: Ledger, phase: Phase, lease: Lease) -> None:
        ticket = load(lease.body, Ticket)
        is_current = ticket.phase == phase.number and ticket.task < len(phase.winners[phase.stage])
        if is_current and not job.is_committed(phase, ticket.task):
            running = self._running(job, phase)
            is_wanted = len(running[ticket.task]) <= ticket.is_second
            if is_wanted and self._attempt(job, phase, ticket.task, lease, len(running)):
                job.send(phase, [ticket.task])
        self._stores.queue.finish(lease)

    def _attempt(self, job: Ledger, phase: Phase, task: int, lease: Lease, at_work: int) -> bool:
        """Run the task once, and say whether it needs another go."""
        attempt = Attempt(
            id=os.urandom(6).hex(), stage=phase.stage, task=task, worker=self.name, began=job.now()
        )
        title = f"{job.spec.stages[phase.stage].title}, task {task}"
        renewed = began = time.monotonic()

        def go_on(activity: str) -> bool:
            nonlocal renewed
            if time.monotonic() - renewed >= self._timing.lease / 10:
                renewed = time.monotonic()
                self._stores.queue.renew(lease, self._timing.lease)
                self._note(
                    job, phase=phase.number, task=task, since=attempt.began, activity=f"{title}: {activity}"
                )
                if job.phase().number != phase.number or job.is_committed(phase, task):
                    return False
            return not self._stop.is_set()

        # What is published must be of one piece, though the store may have fallen back at any time.
        if job.spec.stages[phase.stage].kind == "publish" and job.redo_what_is_lost(phase, phase.stage):
            return False
        assignment = _assignment(job, phase, task, attempt.id)
        self._note(job, phase=phase.number, task=task, since=attempt.began, activity=title)
        job.note_attempt(phase, attempt)
        if phase.stage == 0 and job.spec.settings.input_format != "parquet":
            # Tickets go out in order, so this is most likely the task that this worker takes next.
            for upcoming in job.inputs[task + at_work :][:1]:
                inputs.prefetch(upcoming)
        result, log = self._runner.run(job, assignment, go_on)
        attempt.seconds = time.monotonic() - began
        if isinstance(result, Commit):
            result.basis = plan.basis(job.spec.stages, phase.stage, assignment.upstream, phase.ranges)
            attempt.outcome = "won" if job.commit(phase, task, result) else "lost"
        elif result is None or job.phase().number != phase.number:
            attempt.outcome = "stopped"
        else:
            attempt.outcome, attempt.error = "failed", result.message
        if attempt.outcome != "won":
            job.files.delete(f"{job.id}/{attempt.id}")
        job.note_attempt(phase, attempt, log)
        self._note(job)
        if isinstance(result, Failure) and attempt.outcome == "failed":
            return _after_failure(job, phase, assignment, result, log)
        return result is None and self._stop.is_set()

    def _tend(self, job: Ledger, phase: Phase) -> bool:
        """Open the next phase if this one is complete. If not, look for lost tickets and for stragglers."""
        waiting = set(phase.open_tasks) - job.committed(phase)
        now = job.now()
        if not waiting:
            _complete(job, phase)
            return True
        if time.monotonic() - self._noted.get(job.id, float("-inf")) > self._timing.lease / 3:
            self._note(job)
        running = {task: found for task, found in self._running(job, phase).items() if task in waiting}

        # A queue may only be slow, so the wait doubles each time.
        known, grace = self._unattended.get(job.id, {}), self._timing.grace
        unattended = self._unattended[job.id] = {}
        lost = []
        for task in sorted(waiting - running.keys()):
            due, wait = known.get((phase.number, task), (now + grace, grace))
            if now >= due:
                lost.append(task)
                due, wait = now + 2 * wait, 2 * wait
            unattended[phase.number, task] = due, wait
        job.send(phase, lost)

        if any(now - found[0].since > self._timing.straggler for found in running.values()):
            finished = [commit.seconds for commit in job.commits(phase, phase.stage).values()]
            for task in plan.stragglers(running, finished, self._timing.straggler, now):
                if job.claim_second_attempt(phase, task, self.name):
                    job.send(phase, [task], second=True)
        return bool(lost)

    def _running(self, job: Ledger, phase: Phase) -> defaultdict[int, list[Presence]]:
        running = defaultdict(list)
        for worker in job.workers():
            if worker.phase == phase.number and worker.task is not None and worker.name != self.name:
                running[worker.task].append(worker)
        return running

    def _note(
        self,
        job: Ledger,
        *,
        phase: int = -1,
        task: int | None = None,
        since: float = 0.0,
        activity: str = "idle",
    ) -> None:
        self._noted[job.id] = time.monotonic()
        presence = Presence(
            name=self.name,
            host=process_space(),
            pid=os.getpid(),
            expires=job.now() + self._timing.lease,
            phase=phase,
            task=task,
            since=since,
            activity=activity,
        )
        job.note_presence(presence)


def _assignment(job: Ledger, phase: Phase, task: int, attempt: str) -> Assignment:
    if phase.stage == 0:
        upstream = []
    elif job.spec.stages[phase.stage].kind == "map":
        upstream = [job.commit_of(phase, phase.stage - 1, task)]
    else:
        commits = job.commits(phase, phase.stage - 1).values()
        upstream = [
            Commit(attempt=c.attempt, segments=c.segments, part=c.part, schema=c.schema) for c in commits
        ]
    return Assignment(
        attempt=attempt,
        stage=phase.stage,
        task=task,
        limits=phase.limits,
        input=job.inputs[task] if phase.stage == 0 else None,
        upstream=upstream,
        ranges=phase.ranges,
    )


def _complete(job: Ledger, phase: Phase) -> None:
    if job.redo_what_is_lost(phase, phase.stage + 1):
        return
    commits = list(job.commits(phase, phase.stage).values())
    if job.spec.stages[phase.stage].kind == "reduce":
        maps = job.commits(phase, phase.stage - 1).values()
        written = sum(segment.rows for commit in maps for segment in commit.segments)
        if written != (read := sum(commit.rows_in for commit in commits)):
            job.end(phase, "failed", f"the maps wrote {written:,} rows, but the reducers read {read:,}")
            return
    job.open(plan.after_completion(job.spec.stages, phase, commits, job.now()))


def _after_failure(job: Ledger, phase: Phase, assignment: Assignment, failure: Failure, log: bytes) -> bool:
    """Redo what was damaged, or end the job, or say that the task should be tried again."""
    task = assignment.task
    if failure.damaged and phase.stage:
        for maker, commit in job.commits(phase, phase.stage - 1).items():
            if failure.damaged.startswith(f"{job.id}/{commit.attempt}/"):
                job.open(plan.after_damage(phase, job.committed(phase), maker, failure.message, job.now()))
                return False
    failures = sum(attempt.outcome == "failed" for attempt in job.attempts(f"{phase.number}/{task}/"))
    if failures < phase.limits.attempts:
        return True
    if not job.is_committed(phase, task):
        what = f"{job.spec.stages[phase.stage].title}, task {task}"
        if assignment.input:
            what += f" ({inputs.describe(assignment.input, job.spec.settings)})"
        error = f"{what} failed {'once' if failures == 1 else f'{failures} times'}:\n{failure.message}"
        if printed := log[-SHOWN_LOG_BYTES:].decode(errors="replace").strip():
            error += f"\nIt last printed:\n{printed}"
        job.end(phase, "failed", error.encode(errors="backslashreplace").decode())
    return False
