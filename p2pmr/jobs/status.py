"""A job's status, summed up from its records for people and for --json."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from msgspec import Struct, to_builtins

from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.programs import code
from p2pmr.jobs.state import partial
from p2pmr.jobs.state.progress import Attempt
from p2pmr.jobs.state.records import Commit, FailedTask, PoolInput, State


class TaskStatus(Struct):
    task: int
    """For a reduce, the partition."""
    records_in: int
    records_out: int
    seconds: float


class PhaseStatus(Struct):
    name: str
    total: int
    done: list[TaskStatus]


class WorkerStatus(Struct):
    name: str
    pid: int
    activity: str
    seconds: float


class PeerStatus(Struct):
    """A peer whose own files are input."""

    name: str
    state: Literal["done", "working", "absent", "not listed", "given up", "left out"]
    tasks: int
    done: int
    why: str = ""


class JobStatus(Struct):
    id: str
    state: State
    job: str
    output: str
    elapsed: float
    error: str
    notes: list[str]
    counters: dict[str, dict[str, int | float]]
    timers: dict[str, float]
    phases: list[PhaseStatus]
    workers: list[WorkerStatus]
    attempts: list[Attempt]
    refusals: list[str]
    """Which hosts leave the job to others, and why."""
    failed: list[FailedTask]
    """The tasks that --keep-going has given up."""
    older_code: str
    """Says which results a retry kept from older code, if any."""
    tables: dict[str, int]
    """The number of parts of each side output by name, and under "" of the output if it has rows."""
    peers: list[PeerStatus] = []
    """Who is in a job over the peers' own files, and who is not."""

    def as_dict(self) -> dict[str, Any]:
        """Return the status as plain dicts and lists, as `p2pmr job status --json` prints it."""
        return dict(to_builtins(self))


def summary(job: StoredJob) -> dict[str, Any]:
    """Return the job's row in `p2pmr job list`."""
    spec = job.spec
    return {
        "id": job.id,
        "state": job.phase().state,
        "job": code.title(spec.code),
        "created": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(spec.created)),
        "output": os.fsdecode(spec.output),
    }


def progress(job: StoredJob) -> list[tuple[str, int, int]]:
    """Return the name, tasks done and tasks in all of each stage so far. It is cheap enough to call often."""
    phase = job.phase()
    done = [sum(winner is not None for winner in winners) for winners in phase.winners]
    done[-1] += len(job.committed(phase))
    return [(stage.title, count, stage.tasks) for stage, count in zip(job.spec.stages, done, strict=False)]


def status(job: StoredJob) -> JobStatus:
    phase, spec, now = job.phase(), job.spec, job.now()
    commits = [job.commits(phase, stage) if stage <= phase.stage else {} for stage in range(len(spec.stages))]
    winners = [commit for stage in commits for commit in stage.values()]
    workers = job.workers() if phase.state == "running" else []
    return JobStatus(
        id=job.id,
        state=phase.state,
        job=code.title(spec.code),
        output=os.fsdecode(spec.output),
        elapsed=max(0.0, (now if phase.state == "running" else phase.began) - spec.created),
        error=phase.error,
        notes=spec.notes,
        counters={
            group: _summed(commit.counters.get(group, {}) for commit in winners)
            for group in sorted({group for commit in winners for group in commit.counters})
        },
        timers=_summed(commit.timers for commit in winners),
        phases=[
            PhaseStatus(
                stage.title, stage.tasks, [_task(*item) for item in done.items() if not item[1].failed]
            )
            for stage, done in zip(spec.stages, commits, strict=True)
        ],
        workers=[WorkerStatus(w.name, w.pid, w.activity, now - w.since if w.since else 0.0) for w in workers],
        attempts=_settled(job.attempts(), winners, {worker.name for worker in workers}),
        refusals=job.refusals(),
        failed=partial.failed_tasks(winners),
        tables={
            table.name: len(table.parts) for commit in commits[-1].values() for table in commit.published
        },
        peers=list(_peers(spec.pool, commits[0], {w.peer for w in workers})) if spec.pool else [],
        older_code=partial.older_code_note(spec.stages, phase),
    )


def _peers(pool: PoolInput, maps: Mapping[int, Commit], present: set[str]) -> Iterator[PeerStatus]:
    totals = Counter(filter(None, pool.peers))
    done = Counter(pool.peers[task] for task, commit in maps.items() if not commit.failures)
    given_up = {pool.peers[task]: each.cause for task, commit in maps.items() for each in commit.failures}
    for name in dict.fromkeys([*pool.folders, *totals]):
        if name in pool.unlisted:
            yield PeerStatus(name, "not listed", 0, 0, pool.unlisted[name])
        elif name in given_up:
            yield PeerStatus(name, "given up", totals[name], done[name], given_up[name])
        elif done[name] == totals[name]:
            yield PeerStatus(name, "done", totals[name], done[name])
        else:
            yield PeerStatus(name, "working" if name in present else "absent", totals[name], done[name])
    yield from (PeerStatus(name, "left out", 0, 0, why) for name, why in pool.left_out.items())


def _task(task: int, commit: Commit) -> TaskStatus:
    return TaskStatus(task, commit.records_in, commit.records_out, commit.seconds)


def _summed(tallies: Iterable[dict[str, Any]]) -> dict[str, Any]:
    total: dict[str, Any] = {}
    for tally in tallies:
        for name, count in tally.items():
            total[name] = total.get(name, 0) + count
    return dict(sorted(total.items()))


def _settled(attempts: list[Attempt], winners: Iterable[Commit], live: set[str]) -> list[Attempt]:
    """Return the attempts with their true outcomes, which a worker that died could not record."""
    won = {commit.attempt for commit in winners}
    for attempt in attempts:
        if attempt.id in won:
            attempt.outcome = "won"
        elif attempt.outcome == "running" and attempt.worker not in live:
            attempt.outcome = "stopped"
    return attempts
