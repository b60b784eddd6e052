"""How a remote host is told which job to work on, and how it checks that it sees what the submitter sees."""

import os
from collections.abc import Sequence

from msgspec import Struct

from p2pmr.errors import Error, StoreError, UnknownJob
from p2pmr.jobs import inputs
from p2pmr.jobs.lifecycle import compatibility, visibility
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state.job_records import MissingRecord
from p2pmr.jobs.state.records import MapInput, Piece, digest
from p2pmr.jobs.stores import open_stores

CHECKED_INPUTS = 8
_SHARE_STORE = "give a --store that every host reaches, such as redis://HOST:PORT/DB"


class JobReference(Struct, frozen=True, kw_only=True):
    """Names a job and its store. Each has its own `id`, so that sending it twice starts workers once."""

    id: str
    job: str
    store: bytes
    """The store's address with its password, so a reference is never shown or stored."""
    digest: bytes
    """A hash of the job's code, options, inputs and side files."""
    reads_peers: bool = False
    """Whether it reads the peers' own files, and so runs on hosts that have other work."""

    def __repr__(self) -> str:
        return f"JobReference({self.job})"


class CannotWork(StoreError):
    """This host cannot work on the job. The message has the remedy."""


class OutOfReach(CannotWork):
    """This host does not reach the job's store, files, input or output."""


def refer_to(job: StoredJob) -> JobReference | None:
    """Return a new reference to a job, or None if the job is over."""
    if job.phase().state != "running":
        return None
    try:
        expected = _digest(job)
    except MissingRecord:
        if job.phase().state == "running":
            raise
        return None
    job.mark_for_cluster()
    store = os.fsencode(job.stores.address)
    return JobReference(
        id=os.urandom(8).hex(), job=job.id, store=store, digest=expected, reads_peers=bool(job.spec.pool)
    )


def resolve(reference: JobReference) -> StoredJob | None:
    """Return the job with its spec and inputs verified, or None if it is over. Raises CannotWork."""
    job = _found(reference)
    try:
        _check(reference, job)
    except Error as error:
        if job.phase().state == "running":  # or else its marks went with it
            raise error if isinstance(error, CannotWork) else CannotWork(str(error)) from None
    if job.phase().state == "running":
        return job
    job.clean_up()
    return None


def _found(reference: JobReference) -> StoredJob:
    store = os.fsdecode(reference.store)
    if os.path.isabs(store) and not os.path.isdir(store):  # opening it would make one
        raise OutOfReach(f"the store {store} is a folder on another host; {_SHARE_STORE}")
    try:
        job = StoredJob(open_stores(store), reference.job)
        job.phase()
        job.follows_retries = False  # or code could change after it was verified
    except UnknownJob:
        raise OutOfReach(f"the store {job.stores.url} is another one here; {_SHARE_STORE}") from None
    except Error as error:
        raise OutOfReach(f"{error}; {_SHARE_STORE}") from None
    return job


def _check(reference: JobReference, job: StoredJob) -> None:
    if _digest(job) != reference.digest:
        raise CannotWork("the stored job is not what was submitted, or the host has another version of p2pmr")
    if problem := visibility.problem(job):
        raise OutOfReach(problem)
    if problem := compatibility.problem(job.spec, job.phase()):
        raise CannotWork(problem)
    for piece in () if job.phase().stage else _some_files(job.inputs):
        try:
            inputs.check_same(piece)
        except Error as error:
            raise OutOfReach(
                f"its input {piece.file.name} cannot be used ({error}); "
                f"if it is another file here, {visibility.REMEDY}"
            ) from None


def _some_files(tasks: Sequence[MapInput]) -> list[Piece]:
    """Return a sample of the input files, spread over their folders. Each attempt checks its own too."""
    files = {piece.file.real: piece for task in tasks if not task.peer for piece in task.pieces}
    by_folder = {os.path.dirname(path): path for path in files}
    chosen = [
        path
        for paths in (list(by_folder.values()), list(files))
        for path in paths[:: len(paths) // CHECKED_INPUTS + 1]
    ]
    return [files[path] for path in dict.fromkeys(chosen)]


def _digest(job: StoredJob) -> bytes:
    return digest([job.spec, job.inputs])
