"""Storing a job, or finding that the same job is there to be resumed."""

from typing import NamedTuple

from p2pmr.errors import BadInput, StoreError
from p2pmr.jobs.lifecycle import compatibility, overwriting
from p2pmr.jobs.lifecycle.job_request import PlannedJob, Request, check_and_plan
from p2pmr.jobs.lifecycle.resuming import check_committed
from p2pmr.jobs.lifecycle.stored_job import StoredJob, output_holder
from p2pmr.jobs.programs import opened_files, packages
from p2pmr.jobs.publishing.publish import OutputExists
from p2pmr.jobs.state.records import Limits, Spec
from p2pmr.jobs.stores import Stores


class Submitted(NamedTuple):
    job: StoredJob
    note: str = ""
    """What the user should be told, such as that the job is resumed."""


def submit(stores: Stores, request: Request, *, attended: bool) -> Submitted:
    """Store a job, or find the same job at its output and resume it.

    `attended` says that the caller waits for the job, so that a finished one counts as its result.
    """
    limits = request.options.limits()
    planned, output = check_and_plan(stores, request, attended=attended)
    spec, note = planned.spec, ""
    if earlier := output_holder(stores, spec.output):
        state = earlier.phase().state
        if not (difference := _difference(earlier, planned)):
            if state == "done" and (attended or not limits.overwrite) and earlier.has_output():
                return Submitted(earlier, _with_notes(f"job {earlier.id} had already finished", spec))
            if state != "done":
                _resume(earlier, limits, attended)
                return Submitted(earlier, _with_notes(f"resuming job {earlier.id}", spec))
        elif state == "running" and earlier.workers():
            raise BadInput(
                f"job {earlier.id} is at work on the output {output.location}; wait for it or cancel it"
            )
        elif state == "partial" and not limits.overwrite and earlier.has_output():
            raise OutputExists(
                f"{output.location} holds the partial output of job {earlier.id}, which had {difference}; "
                f"`p2pmr job retry {earlier.id}` runs only its failed tasks, and --overwrite starts afresh"
            )
    output.check_free(limits.overwrite)
    if earlier:
        if state != "done":
            note = f"starting afresh: the unfinished job {earlier.id} had {difference}"
            note += _supersede(earlier, spec.id)
        earlier.release_output()
    job = _create(stores, planned, limits)
    if not job.claim_output():
        job.remove()  # the same output was claimed just now
        return submit(stores, request, attended=attended)
    job.activate()
    return Submitted(job, _with_notes(note, spec))


def _resume(job: StoredJob, limits: Limits, attended: bool) -> None:
    phase = job.phase()
    if phase.publication or phase.state == "partial":  # what the output holds may be the job's own
        if not limits.overwrite and (objection := overwriting.objection(job, False)):
            raise OutputExists(objection)
    elif not job.output.has_begun(job.id):
        job.output.check_free(limits.overwrite)
    if attended:
        job.mark_attended()
    if limits.overwrite:
        overwriting.agree(job)
    job.activate(limits)


def _supersede(job: StoredJob, successor: str) -> str:
    """End an unfinished job for good, and return a remark if its data could not be deleted."""
    try:
        job.hand_output_to(successor)
    except StoreError as error:  # its --files may be what was wrong with it
        if job.phase().state == "running":
            raise
        return f". Its data is left ({error}); `p2pmr job rm {job.id}` deletes it"
    return ""


def _create(stores: Stores, planned: PlannedJob, limits: Limits) -> StoredJob:
    job = StoredJob(stores, planned.spec.id)
    job.create(planned.spec, planned.tasks, limits)
    if limits.overwrite:
        overwriting.agree(job)
    planned.side_files.store(planned.spec.side_files, job.files)
    return job


def _with_notes(note: str, spec: Spec) -> str:
    return ". ".join(filter(None, [note, " ".join(spec.notes)]))


def _difference(earlier: StoredJob, planned: PlannedJob) -> str:
    """Return how an earlier job differs from the planned one, or "" if they are the same."""
    spec, tasks, _, fingerprint = planned
    if earlier.spec.fingerprint != fingerprint(earlier.spec.version) or earlier.successor():
        return "other code, options or inputs"
    try:
        check_committed(earlier, tasks)
    except BadInput:
        return "read an input that has been edited since"
    files, created = earlier.opened(), earlier.spec.created
    if file := opened_files.changed_since(files, created) or opened_files.read_in_two_versions(files):
        return f"read another version of {file}"
    used = earlier.spec.installed, earlier.phase().installed or earlier.spec.installed
    path = compatibility.search_path(spec)
    upgraded = sorted({name for each in used for name in packages.changed(each, spec.code.packages, path)})
    return f"another version of {', '.join(upgraded)}" if upgraded else ""
