"""What --overwrite may delete: the files that the output held when the user gave it, as they were then."""

import os

from p2pmr.jobs.publishing import publish, using_output
from p2pmr.jobs.state.job_records import JobRecords
from p2pmr.jobs.state.records import digest, dump, load

_KEY = "overwrites"


def agree(job: JobRecords) -> None:
    """Record all that the output holds now as files that the job may replace."""
    job.stores.status.put(job.id, _KEY, _held(job))


def note_published(job: JobRecords, publication: str) -> None:
    """Record the partial output that the job has just published, which a retry may replace."""
    job.stores.status.put_if_absent(job.id, f"published/{publication}/", _held(job))


def _held(job: JobRecords) -> bytes:
    with using_output(job.spec.output) as output:
        return dump([_identity(name, file) for name, file in output.contents().items()])


def objection(job: JobRecords, overwrite: bool) -> str:
    """Return a message if publishing would delete a file that the user never agreed to lose, or else ""."""
    with using_output(job.spec.output) as output:
        if not (held := output.contents()):
            return ""
        phase = job.phase()
        is_again = phase.publication or phase.state == "partial"
        # Asked second, so that no part of the job's own is taken for another's.
        if output.has_begun(publish.name_of(job.id, phase)):
            held = {name: file for name, file in held.items() if not publish.OF_A_JOB.fullmatch(name)}
        elif not (overwrite or is_again):  # the publisher refuses by itself
            return ""
    records = list(filter(None, [job.stores.status.get(job.id, _KEY)]))
    if is_again:
        records += job.stores.status.scan(job.id, "published/").values()
    if not (records or is_again):
        newer = [name for name, file in held.items() if file.modified > job.spec.created]
    else:
        agreed = {file for record in records for file in load(record, list[bytes])}
        newer = [name for name, file in held.items() if _identity(name, file) not in agreed]
    if not newer:
        return ""
    return (
        f"the output {output.location} holds {min(newer)!r}, which came or changed after the job began; "
        "move it away and resume the job, or run the job again with --overwrite"
    )


def _identity(name: str, file: publish.Held) -> bytes:
    return digest([os.fsencode(name), *file])[:8]
