"""What --overwrite may delete: the files that the output held when the user gave it, as they were then."""

import os

from p2pmr.jobs.publishing import publish, using_output
from p2pmr.jobs.state.job_records import JobRecords
from p2pmr.jobs.state.records import digest, dump, load

_KEY = "overwrites"


def agree(job: JobRecords) -> None:
    """Record all that the output holds now as files that the job may replace."""
    with using_output(job.spec.output) as output:
        held = [_identity(name, file) for name, file in output.contents().items()]
    job.stores.status.put(job.id, _KEY, dump(held))


def objection(job: JobRecords, overwrite: bool) -> str:
    """Return a message if publishing would delete a file that the user never agreed to lose, or else ""."""
    with using_output(job.spec.output) as output:
        if not (held := output.contents()):
            return ""
        if output.has_begun(job.id):  # asked second, so that no part of the job's own is taken for another's
            held = {name: file for name, file in held.items() if not publish.OF_A_JOB.fullmatch(name)}
        elif not overwrite:  # the publisher refuses by itself
            return ""
    if (record := job.stores.status.get(job.id, _KEY)) is None:
        newer = [name for name, file in held.items() if file.modified > job.spec.created]
    else:
        agreed = load(record, set[bytes])
        newer = [name for name, file in held.items() if _identity(name, file) not in agreed]
    if not newer:
        return ""
    return (
        f"the output {output.location} holds {min(newer)!r}, which came or changed after the job began; "
        "move it away and resume the job, or run the job again with --overwrite"
    )


def _identity(name: str, file: publish.Held) -> bytes:
    return digest([os.fsencode(name), *file])[:8]
