"""Finding tasks whose tickets were lost, and tasks that straggle. Every idle worker does this."""

import time
from collections import defaultdict
from collections.abc import Iterable

from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state import plan
from p2pmr.jobs.state.progress import Phase, Presence
from p2pmr.jobs.workers.attempt_loop import Timing

ByTask = defaultdict[int, list[Presence]]


def others_by_task(phase: Phase, workers: Iterable[Presence], me: str) -> ByTask:
    """Return the workers other than `me` that hold each task of the phase."""
    found: ByTask = defaultdict(list)
    for worker in workers:
        if worker.phase == phase.number and worker.task is not None and worker.name != me:
            found[worker.task].append(worker)
    return found


class Monitor:
    def __init__(self, job: StoredJob, worker: str, timing: Timing) -> None:
        self._job, self._worker, self._timing = job, worker, timing
        self._unheld: dict[tuple[int, int], tuple[float, float]] = {}
        """For each phase and task that no worker holds: when its ticket counts as lost, and the last wait."""

    def requeue(self, phase: Phase, waiting: set[int]) -> bool:
        """Queue the `waiting` tasks that are lost or straggle, and return whether any was lost."""
        job = self._job
        now, timer = job.now(), time.monotonic()
        held = others_by_task(phase, job.workers(), self._worker)
        running = {task: workers for task, workers in held.items() if task in waiting}
        lost = self._lost(phase, waiting - running.keys(), timer)
        job.queue_tickets(phase, lost)
        is_slow = any(now - workers[0].since > self._timing.straggler for workers in running.values())
        if is_slow and phase.limits.second_attempts:
            finished = [commit.seconds for commit in job.commits(phase, phase.stage).values()]
            for task in plan.stragglers(running, finished, self._timing.straggler, now):
                if job.claim_second_attempt(phase, task, self._worker):
                    job.queue_tickets(phase, [task], second=True)
        return bool(lost)

    def _lost(self, phase: Phase, unheld: set[int], timer: float) -> list[int]:
        """Return the tasks that nobody has held for too long. The wait doubles, as queues can be slow."""
        known, self._unheld, lost = self._unheld, {}, []
        for task in sorted(unheld):
            due, wait = known.get((phase.number, task), (timer + self._timing.grace, self._timing.grace))
            if timer >= due:
                lost.append(task)
                due, wait = timer + 2 * wait, 2 * wait
            self._unheld[phase.number, task] = due, wait
        return lost
