"""Waiting for the peers whose files are still to be mapped, and ending that wait.

Idle workers do this, and so does whoever waits for the job, since no worker may be left.
"""

import time

from p2pmr import values
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state import pinning
from p2pmr.jobs.state.progress import Phase
from p2pmr.jobs.workers import transitions

NAMED_AFTER_SECONDS = 3.0
"""A peer whose workers have not been seen yet may only be starting them."""


class AbsentPeers:
    def __init__(self, job: StoredJob) -> None:
        self._job, self._phase = job, -1
        self._seen: set[str] = set()
        self._since: dict[str, float] = {}
        """When each peer was first missed, on this observer's timer."""

    def look(self, phase: Phase) -> list[str]:
        """Return a warning for each absent peer. Once only overdue peers have tasks left, end the wait."""
        job, timer, wait = self._job, time.monotonic(), phase.limits.peer_wait
        if not (pool := job.spec.pool) or phase.stage or phase.state != "running":
            return []
        if phase.number != self._phase:
            self._phase, self._seen, self._since = phase.number, set(), {}
        present = {worker.peer for worker in job.workers()}
        awaited = pinning.awaited(job.spec, phase, job.committed(phase))
        self._seen |= present
        self._since = {p: self._since.get(p, timer) for p in awaited.keys() - present - {""}}
        absent = {peer: timer - since for peer, since in self._since.items()}
        overdue = {
            peer: f"it had no worker on the job for {wait:g} s"
            for peer, seconds in absent.items()
            if pinning.is_overdue(seconds, wait, was_seen=peer in self._seen)
        } | pool.unlisted
        if awaited and awaited.keys() <= overdue.keys():
            self._stop_waiting(phase, awaited, {peer: overdue[peer] for peer in awaited})
        then = "goes on without it" if _goes_on(phase) else "fails"
        return [
            values.printable(f"job {job.id} has no worker on {peer}; it waits {wait:g} s, and then {then}")
            for peer, seconds in absent.items()
            if peer not in pool.unlisted and (peer in self._seen or seconds > NAMED_AFTER_SECONDS)
        ]

    def _stop_waiting(self, phase: Phase, awaited: dict[str, list[int]], reasons: dict[str, str]) -> None:
        job = self._job
        if not _goes_on(phase):
            error = (
                f"it lacks files of {pinning.named(reasons)}. Once that is mended, "
                f"`p2pmr job resume {job.id}` does only what is left; with --keep-going it does without them"
            )
            job.end(phase, "failed", values.printable(error))
            return
        for peer, tasks in awaited.items():
            for task in tasks:
                transitions.give_up(job, phase, task, values.printable(f"{peer}: {reasons[peer]}"))
        transitions.after_completion(job, phase)  # since no worker may be left


def _goes_on(phase: Phase) -> bool:
    return phase.limits.keep_going or phase.limits.alive
