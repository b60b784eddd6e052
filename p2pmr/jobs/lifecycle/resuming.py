"""Resuming a stored job by its id."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from p2pmr.common import logs
from p2pmr.errors import BadInput
from p2pmr.jobs import edits, inputs
from p2pmr.jobs.lifecycle import compatibility, overwriting
from p2pmr.jobs.lifecycle.stored_job import StoredJob, output_holder
from p2pmr.jobs.options import changed_limits
from p2pmr.jobs.programs import opened_files, packages
from p2pmr.jobs.state.job_records import MissingRecord
from p2pmr.jobs.state.progress import Phase
from p2pmr.jobs.state.records import MapInput


def resume(job: StoredJob, changes: Mapping[str, Any] | None = None) -> None:
    """Let workers go on with a job, using its stored code. Raises BadInput if its inputs have changed.

    `changes` has the options that are to change.
    """
    phase = job.phase()
    if phase.state == "done":
        return
    check_output(job)
    check_inputs(job, job.inputs)
    if file := opened_files.changed_since(job.opened(), job.spec.created):
        raise BadInput(f"{file} has changed since the job's code read it; run the job again")
    installed = _packages_to_adopt(job, phase)
    limits, revision = changed_limits(phase.limits, changes or {}), None
    if job.spec.pool:
        from p2pmr.jobs.lifecycle import late_peers  # which imports all that plans a job

        revision = late_peers.added(job, limits)
    job.claim_output()
    job.activate(limits, installed, revision)


def check_output(job: StoredJob) -> None:
    """Raise BadInput if a job's output is no longer its own."""
    if successor := job.successor():
        raise BadInput(f"job {successor} has taken over the output of job {job.id}")
    if objection := overwriting.objection(job, job.phase().limits.overwrite):
        raise BadInput(objection)
    if (holder := output_holder(job.stores, job.spec.output)) and holder.id != job.id:
        raise BadInput(f"job {holder.id} has taken over the output of job {job.id}")


def check_inputs(job: StoredJob, tasks: Sequence[MapInput]) -> None:
    """Raise BadInput if the files of these tasks have changed."""
    for piece in {(piece.peer, piece.file.real): piece for task in tasks for piece in task.pieces}.values():
        inputs.check_same(piece)
    check_committed(job, tasks)


def _packages_to_adopt(job: StoredJob, phase: Phase) -> list[str] | None:
    """Return this host's packages if they differ from the job's, and warn of those that were upgraded."""
    path, installed = compatibility.search_path(job.spec), None
    current, imported = phase.installed or job.spec.installed, job.spec.code.packages
    if packages.changed(current, imported, path):
        installed = packages.adopted(current, path)
    here = packages.versions(packages.installed(path)) if imported else {}
    if upgraded := [name for name in packages.changed(job.spec.installed, imported, path) if name in here]:
        logs.warning(
            f"job {job.id} began with another version of {', '.join(upgraded)}, and keeps the tasks "
            "that were done with it; run the job again to start afresh"
        )
    return installed


def check_committed(job: StoredJob, tasks: Sequence[MapInput]) -> None:
    """Raises BadInput if the input of a committed map task has been edited since."""
    with suppress(MissingRecord):  # workers redo what the store has lost, and check again
        kept = {task: commit for task, commit in job.commits(job.phase(), 0).items() if not commit.failures}
        edits.check(edits.suspects(tasks, kept), job.spec.settings)
