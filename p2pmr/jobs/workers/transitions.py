"""Builds an attempt's assignment, and writes the phase that `plan` chooses after a success or a failure."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from p2pmr import values
from p2pmr.errors import StoreError
from p2pmr.jobs import edits, inputs
from p2pmr.jobs.lifecycle import overwriting
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.programs import opened_files
from p2pmr.jobs.publishing import publish
from p2pmr.jobs.state import partial, plan
from p2pmr.jobs.state.job_records import MissingRecord
from p2pmr.jobs.state.progress import Assignment, Failure, Phase, Presence, Publication
from p2pmr.jobs.state.records import Commit, FailedTask, MapInput

SHOWN_LOG_BYTES = 2000


def assignment(job: StoredJob, phase: Phase, task: int, attempt: str) -> Assignment:
    kind, side_outputs = job.spec.stages[phase.stage].kind, []
    if phase.stage == 0:
        upstream = []
    elif kind == "map":
        upstream = [job.commit_of(phase, phase.stage - 1, task)]
    else:
        upstream = [_for_readers(commit, kind) for commit in job.commits(phase, phase.stage - 1).values()]
    for stage in range(phase.stage - 1) if kind == "publish" else ():
        side_outputs += [table for commit in job.commits(phase, stage).values() for table in commit.tables]
    return Assignment(
        attempt=attempt,
        stage=phase.stage,
        task=task,
        limits=phase.limits,
        input=job.inputs[task] if phase.stage == 0 else None,
        upstream=upstream,
        side_outputs=side_outputs,
        suspects=_suspects(job, phase, task) if phase.stage == 1 else [],
        ranges=phase.ranges,
        publication=_publication(job, phase),
    )


def _publication(job: StoredJob, phase: Phase) -> Publication:
    failures = ""
    if phase.is_partial and job.spec.stages[phase.stage].kind == "publish":
        failures = values.printable(partial.report(job.id, job.failed_tasks(phase), in_full=True)) + "\n"
    return Publication(publish.name_of(job.id, phase), phase.publication > 0, failures.encode())


def lacks_input(job: StoredJob, assignment: Assignment) -> bool:
    """Return whether this is a later step's map, and the one task that it reads was given up."""
    is_map = job.spec.stages[assignment.stage].kind == "map"
    return is_map and any(commit.failed for commit in assignment.upstream)


def give_up(job: StoredJob, phase: Phase, task: int, error: str) -> None:
    """Commit an error in place of a task's result, so that the job keeps going."""
    upstream = assignment(job, phase, task, "").upstream
    failed = FailedTask(phase.stage, task, _with_log(_described(job, phase, task), b""), error)
    basis = plan.basis(job.spec.stages, phase.stage, upstream, phase.ranges)
    job.commit(phase, task, Commit(attempt=os.urandom(6).hex(), basis=basis, failed=failed))


def _keeps_going(job: StoredJob, phase: Phase) -> bool:
    return phase.limits.keep_going and job.spec.stages[phase.stage].kind != "publish"


def _suspects(job: StoredJob, phase: Phase, task: int) -> list[edits.Suspect]:
    """Return this task's share of the inputs to check for edits, which the second stage divides up."""
    maps, count = job.commits(phase, 0), job.spec.stages[1].tasks
    share = {number: maps[number] for number in range(task, len(maps), count)}
    if all(commit.input_checksum is None for commit in share.values()):
        return []
    try:
        return edits.suspects(job.inputs, share)
    except MissingRecord:  # the job no longer needs its list of inputs to finish
        return []


def _for_readers(commit: Commit, kind: str) -> Commit:
    """Return a commit without what reducers do not need, since every reducer gets every commit."""
    segments = [replace(segment, samples=[]) for segment in commit.segments]
    tables = commit.tables if kind == "publish" else []
    failed = commit.failed and replace(commit.failed, title="", error="")
    return replace(
        commit,
        segments=segments,
        counters={},
        timers={},
        tables=tables,
        failed=failed,
        left_out=[],
        only=None,
    )


def objection_to_publishing(job: StoredJob, phase: Phase) -> Failure | None:
    try:
        objection = overwriting.objection(job, phase.limits.overwrite)
    except StoreError as error:  # one job's bucket must not end the worker
        objection = str(error)
    return Failure(objection) if objection else None


def after_completion(job: StoredJob, phase: Phase) -> None:
    """Check a complete stage, and open the next phase or fail the job."""
    if job.redo_what_is_lost(phase, phase.stage + 1):
        return
    commits = list(job.commits(phase, phase.stage).values())
    if commits and all(commit.failed for commit in commits):  # an empty output would help nobody
        first = job.failed_tasks(phase)[-1]
        error = (
            f"every task of {job.spec.stages[phase.stage].title} failed, as did {first.title}:\n{first.error}"
        )
        job.end(phase, "failed", error)
        return
    if job.spec.stages[phase.stage].kind == "reduce":
        maps = job.commits(phase, phase.stage - 1).values()
        written = sum(segment.rows for commit in maps for segment in commit.segments)
        read = sum(commit.rows_in for commit in commits)
        if read > written or (read < written and not any(commit.failed for commit in commits)):
            job.end(phase, "failed", f"the maps wrote {written:,} rows, but the reducers read {read:,}")
            return
    elif skipped := plan.skipped_if_all(commits):
        error = f"{job.spec.stages[phase.stage].title} skipped every record as bad ({skipped:,} in all)"
        logs = filter(None, map(job.logs().get, (commit.attempt for commit in commits)))
        job.end(phase, "failed", _with_log(error, next(logs, b"")))
        return
    elif job.spec.stages[phase.stage].ranged:
        commits = job.with_samples(commits)
    if phase.stage == len(job.spec.stages) - 2 and (path := opened_files.read_in_two_versions(job.opened())):
        error = f"{path} changed between two reads by the job's code; run the job again"
        job.end(
            phase, "failed", _with_log(f"{error}, with that file as a --side-file if it keeps changing", b"")
        )
        return
    following = plan.after_completion(job.spec.stages, phase, commits, job.now())
    if following.state == "partial":
        following = replace(following, error=partial.report(job.id, job.failed_tasks(phase)))
    job.open_phase(following)


def files_of(task: MapInput) -> list[bytes]:
    return list(dict.fromkeys(piece.file.path for piece in task.pieces))


def may_spare_files(job: StoredJob, phase: Phase, assignment: Assignment, failure: Failure) -> bool:
    """Return whether a task is about to be given up though only some of its files may be bad."""
    task = assignment.input
    if not (task and _keeps_going(job, phase)) or failure.is_fatal or len(files_of(task)) < 2:
        return False
    return _failures(job, phase, assignment.task) >= phase.limits.attempts


def _failures(job: StoredJob, phase: Phase, task: int) -> int:
    return sum(attempt.outcome == "failed" for attempt in job.attempts(f"{phase.number}/{task}/"))


def after_failure(job: StoredJob, phase: Phase, assignment: Assignment, failure: Failure, log: bytes) -> bool:
    """Return whether to try a failed task again. If not, redo what was damaged or fail the job."""
    task = assignment.task
    if failure.outdated:
        old = [maker for maker, commit in job.commits(phase, 0).items() if commit.version == 1]
        job.open_phase(plan.after_lost_commits(phase, job.committed(phase), 0, old, job.now()))
        return False
    for stage in range(phase.stage) if failure.damaged else ():
        for maker, commit in job.commits(phase, stage).items():
            if failure.damaged.startswith(f"{job.id}/{commit.attempt}/"):
                job.open_phase(
                    plan.after_damage(phase, job.committed(phase), stage, maker, failure.message, job.now())
                )
                return False
    if (failures := _failures(job, phase, task)) < phase.limits.attempts:
        return True
    if _keeps_going(job, phase) and not failure.is_fatal:
        give_up(job, phase, task, failure.message)
    elif not job.is_committed(phase, task):
        times = "once" if failures == 1 else f"{failures} times"
        error = f"{_described(job, phase, task)} failed {times}:\n{failure.message}"
        job.end(phase, "failed", _with_log(error, log))
    return False


def after_vanishing(job: StoredJob, phase: Phase, task: int, workers: Sequence[Presence]) -> None:
    """Give up a task that keeps killing its workers, or its job, before it holds up later jobs for ever."""
    error = (
        f"lost its worker {len(workers)} times, as when a task runs a whole "
        f"container out of memory. Give the workers more memory, or the job less --memory, and resume it"
    )
    if _keeps_going(job, phase):
        give_up(job, phase, task, f"it {error}")
    else:
        job.end(phase, "failed", _with_log(f"{_described(job, phase, task)} {error}", b""))


def task_title(job: StoredJob, phase: Phase, task: int) -> str:
    return f"{job.spec.stages[phase.stage].title}, task {task}"


def _described(job: StoredJob, phase: Phase, task: int) -> str:
    return task_title(job, phase, task) if phase.stage else with_input(job, task, job.inputs[task])


def with_input(job: StoredJob, task: int, given: MapInput) -> str:
    """Return the title of one of the first maps, with what it reads."""
    return f"{job.spec.stages[0].title}, task {task} ({inputs.describe(given, job.spec.settings)})"


def _with_log(error: str, log: bytes) -> str:
    if printed := log[-SHOWN_LOG_BYTES:].decode(errors="replace").strip():
        error += f"\nIt last printed:\n{printed}"
    return error.encode(errors="backslashreplace").decode()


def after_missing_record(job: StoredJob) -> None:
    """Redo what the store has lost, or fail the job if the list of its inputs is gone."""
    phase = job.phase()
    if phase.state != "running" or job.redo_what_is_lost(phase, phase.stage):
        return
    if not (phase.stage or job.has_inputs()):
        job.end(phase, "failed", "the store has lost the list of its inputs; remove the job and run it again")
