"""The worker loop. It chooses among the jobs of a store, and has a `Participant` for each."""

import os
import socket
import threading

from p2pmr.common import logs
from p2pmr.jobs.lifecycle.stored_job import StoredJob, job_ids
from p2pmr.jobs.stores import Stores
from p2pmr.jobs.workers.attempt_loop import Runner, Timing
from p2pmr.jobs.workers.participant import Participant, Turn


class Worker:
    def __init__(self, stores: Stores, runner: Runner, timing: Timing, stop: threading.Event) -> None:
        self.name = f"{socket.gethostname()}-{os.getpid()}-{os.urandom(2).hex()}"
        self._stores, self._runner, self._timing, self._stop = stores, runner, timing, stop
        self._participants: dict[str, Participant] = {}

    def work(self, job: str | None = None, *, until_idle: bool = True) -> list[str]:
        """Work on one job until it ends, or else on all jobs, the oldest first.

        Returns the reasons why this host cannot work on the jobs that are left, if any are.
        """
        pause, least = 0.0, self._stores.least_pause
        try:
            while not self._stop.wait(pause):
                turn = self._first_turn(job)
                if turn is Turn.NO_PART:
                    self._runner.close()
                    if until_idle:
                        break
                longer = min(max(self._timing.idle, 10 * least), pause * 1.2 + max(0.001, least))
                pause = 0.0 if turn is Turn.WORKED else longer
            refusals = [
                participant.refusal for participant in self._participants.values() if participant.refusal
            ]
            while self._participants:
                self._participants.popitem()[1].leave()
            return refusals
        finally:
            self._runner.close()

    def _first_turn(self, only: str | None) -> Turn:
        """Do one thing for the oldest job that has anything to do."""
        active = [only] if only else job_ids(self._stores, "active")
        for gone in self._participants.keys() - active:
            participant = self._participants.pop(gone)
            if participant.has_joined:  # only those who know its files can tidy up after a lost job
                participant.turn()
            participant.leave()
        best = Turn.NO_PART
        for job in active:
            if job not in self._participants:
                stored_job = StoredJob(self._stores, job)
                self._participants[job] = Participant(
                    stored_job, self.name, self._runner, self._timing, self._stop
                )
            participant, told = self._participants[job], self._participants[job].refusal
            best = max(best, participant.turn())
            if participant.refusal not in ("", told) and not only:
                logs.warning(participant.refusal, job=job)
            if best is Turn.WORKED:
                break
        return best
