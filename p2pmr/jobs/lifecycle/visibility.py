"""Whether a host sees a job's data.

A path may name another folder on each host, and a worker's results would be lost there. So a job in a shared
store leaves a mark among its files and one at its output, and a worker joins only if it finds both.
"""

import os
import socket

from p2pmr.errors import Error, StoreError
from p2pmr.files.urls import scheme_of
from p2pmr.jobs import inputs
from p2pmr.jobs.publishing import publish, using_output
from p2pmr.jobs.state.job_records import JobRecords
from p2pmr.jobs.state.records import Piece

REMEDY = "use a folder that all hosts share, or s3://"


def problem(job: JobRecords) -> str:
    """Return what keeps this host from working on a running job, with the remedy, or "" if nothing does."""
    if not job.may_run_elsewhere:
        return ""
    try:
        if not _sees_files(job):
            return f"its --files {os.fsdecode(job.spec.files_url)} are not here, or were deleted; {REMEDY}"
        with using_output(job.spec.output) as output:
            if not (output.is_marked(job.id) or output.has_begun(publish.name_of(job.id, job.phase()))):
                return f"its output {output.location} is not here; {REMEDY}"
    except Error as error:
        return str(error)
    if not _is_home(job) and not job.phase().stage:
        for piece in (piece for task in (job.inputs[0], job.inputs[-1]) for piece in task.pieces[:1]):
            if not (piece.peer or scheme_of(piece.file.real) or _has_input(piece)):
                return f"its input {piece.file.name} is not here; {REMEDY}"
    return ""


def mark(job: JobRecords) -> None:
    if job.may_run_elsewhere or scheme_of(job.spec.files_url):  # which also tries the bucket out
        job.files.put(f"{job.id}/mark", [b"1"])
    if job.may_run_elsewhere:
        with using_output(job.spec.output) as output:
            output.mark(job.id)


def unmark(job: JobRecords) -> None:
    """Delete the mark at the output. The one among the job's files is deleted with them."""
    if job.may_run_elsewhere:
        with using_output(job.spec.output, tidying=True) as output:
            output.unmark(job.id)


def mark_again(job: JobRecords, *, is_running: bool) -> None:
    """Restore the marks of a resumed job. A host that never saw its data must not mark other folders."""
    if why := problem(job):
        if not _is_home(job) and (is_running or not _sees_files(job)):
            raise StoreError(f"{refusal(job, why)}. To begin again here: p2pmr job rm {job.id}")
        mark(job)


def refusal(job: JobRecords, why: str) -> str:
    return f"{socket.gethostname()} cannot work on job {job.id}: {why}"


def _sees_files(job: JobRecords) -> bool:
    return bool(job.files.read(f"{job.id}/mark", 0, 1))


def _has_input(piece: Piece) -> bool:
    """Return whether an input is here, perhaps rotated. An empty folder counts as one that is not mounted."""
    if os.path.exists(piece.file.real):
        return True
    try:
        inputs.check_same(piece)
        return bool(os.listdir(os.path.dirname(piece.file.real)))
    except (Error, OSError):
        return False


def _is_home(job: JobRecords) -> bool:
    return job.spec.host == socket.gethostname()
