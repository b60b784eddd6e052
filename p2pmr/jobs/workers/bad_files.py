"""Finds the files that make a map task of several files fail, so that --keep-going loses only those."""

import os
from collections.abc import Callable

from msgspec.structs import replace

from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state.progress import Assignment, Failure
from p2pmr.jobs.state.records import Commit, FailedTask, MapInput, Opened
from p2pmr.jobs.workers import transitions

Result = Commit | Failure | None


def map_without(job: StoredJob, assignment: Assignment, run: Callable[[Assignment], Result]) -> Result:
    """Map the good files of a task that has failed, and return a commit that names the others.

    The files are halved until each part works or is one file. Those results are dropped, since a task has one
    commit. Returns a failure if no file is good, and None if `run` was stopped.
    """
    task, opened = assignment.input, list[Opened]()
    assert task is not None
    paths, bad = transitions.files_of(task), dict[bytes, Failure]()
    waiting = _halves(paths)
    while waiting:
        some, attempt = waiting.pop(0), os.urandom(6).hex()
        result = run(replace(_only(assignment, task, some), attempt=attempt))
        job.files.delete(f"{job.id}/{attempt}")
        if isinstance(result, Commit):
            opened += result.opened  # a worker reports each file once
        elif result is None or result.is_fatal:
            return result
        elif len(some) > 1:
            waiting[:0] = _halves(some)
        else:
            bad[some[0]] = result
    if not (good := [path for path in paths if path not in bad]):
        return bad[paths[0]]
    result = run(_only(assignment, task, good))
    if isinstance(result, Commit):
        result.opened += opened
        result.only = frozenset(good) if bad else None
        for path, failure in bad.items():
            title = transitions.with_input(job, assignment.task, task.only(frozenset([path])))
            result.left_out.append(FailedTask(0, assignment.task, title, failure.message, is_file=True))
    return result


def _halves(paths: list[bytes]) -> list[list[bytes]]:
    return [paths[: len(paths) // 2], paths[len(paths) // 2 :]]


def _only(assignment: Assignment, task: MapInput, paths: list[bytes]) -> Assignment:
    return replace(assignment, input=task.only(chosen := frozenset(paths)), only=chosen)
