"""The worker loop. It chooses among the jobs of a store, and has a `WorkerInJob` for each."""

import os
import socket
import threading

from p2pmr.common import logs
from p2pmr.jobs.lifecycle.stored_job import StoredJob, job_ids
from p2pmr.jobs.stores import Stores
from p2pmr.jobs.workers.attempt_loop import Runner, Timing
from p2pmr.jobs.workers.worker_in_job import Turn, WorkerInJob


class Worker:
    def __init__(
        self, stores: Stores, runner: Runner, timing: Timing, stop: threading.Event, peer: str = ""
    ) -> None:
        self._peer = peer
        self.name = f"{socket.gethostname()}-{os.getpid()}-{os.urandom(2).hex()}"
        self._stores, self._runner, self._timing, self._stop = stores, runner, timing, stop
        self._jobs: dict[str, WorkerInJob] = {}

    def work(self, job: str | None = None, *, until_idle: bool = True) -> list[str]:
        """Work on one job until it ends, or else on all jobs, the oldest first.

        Returns the reasons why this host cannot work on the jobs that are left, if any are.
        """
        pause, least = 0.0, self._stores.least_pause
        try:
            while not self._stop.wait(pause):
                turn = self._next_turn(job)
                if turn is Turn.OVER_OR_REFUSED:
                    self._runner.close()
                    if until_idle:
                        break
                longer = min(max(self._timing.idle, 10 * least), pause * 1.2 + max(0.001, least))
                pause = 0.0 if turn is Turn.WORKED else longer
            refusals = [in_job.refusal for in_job in self._jobs.values() if in_job.refusal]
            while self._jobs:
                self._jobs.popitem()[1].leave()
            return refusals
        finally:
            self._runner.close()

    def _next_turn(self, only: str | None) -> Turn:
        """Do one thing for the oldest job that has anything to do."""
        active = [only] if only else job_ids(self._stores, "active")
        for gone in self._jobs.keys() - active:
            in_job = self._jobs.pop(gone)
            if in_job.has_joined:  # only those who know its files can tidy up after a lost job
                in_job.turn()
            in_job.leave()
        best = Turn.OVER_OR_REFUSED
        for job in active:
            if job not in self._jobs:
                stored_job = StoredJob(self._stores, job)
                self._jobs[job] = WorkerInJob(
                    stored_job, self.name, self._runner, self._timing, self._stop, self._peer
                )
            in_job, told = self._jobs[job], self._jobs[job].refusal
            best = max(best, in_job.turn())
            if in_job.refusal not in ("", told) and not only:
                logs.warning(in_job.refusal, job=job)
            if best is Turn.WORKED:
                break
        return best
