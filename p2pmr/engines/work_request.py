"""What a remote host is told about a job, and how it makes sure that it sees what the submitter sees."""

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


class Order(Struct, frozen=True, kw_only=True):
    id: str
    job: str
    store: bytes
    """With its password, so an order is never shown or stored."""
    digest: bytes
    """Of the job's code, options, inputs and side files."""

    def __repr__(self) -> str:
        return f"Order({self.job})"


class Unfit(StoreError):
    """This host cannot work on the job. The text has the remedy."""


def issue(job: StoredJob) -> Order | None:
    """None if the job is over."""
    if job.phase().state != "running":
        return None
    try:
        expected = _digest(job)
    except MissingRecord:
        if job.phase().state == "running":
            raise
        return None
    job.spread()
    store = os.fsencode(job.stores.address)
    return Order(id=os.urandom(8).hex(), job=job.id, store=store, digest=expected)


def accept(order: Order) -> StoredJob | None:
    """The job, with the spec and inputs that the order is for, or None if it is over. Raises Unfit."""
    job = _found(order)
    try:
        _check(order, job)
    except Error as error:
        if job.phase().state == "running":  # or else its marks went with it
            raise Unfit(str(error)) from None
    if job.phase().state == "running":
        return job
    job.clean_up()
    return None


def _found(order: Order) -> StoredJob:
    store = os.fsdecode(order.store)
    if os.path.isabs(store) and not os.path.isdir(store):  # opening it would make one
        raise Unfit(f"the store {store} is a folder on another host; {_SHARE_STORE}")
    try:
        job = StoredJob(open_stores(store), order.job)
        job.phase()
    except UnknownJob:
        raise Unfit(f"the store {job.stores.url} is another one here; {_SHARE_STORE}") from None
    except Error as error:
        raise Unfit(f"{error}; {_SHARE_STORE}") from None
    return job


def _check(order: Order, job: StoredJob) -> None:
    if _digest(job) != order.digest:
        raise Unfit("the stored job is not what was submitted, or the host has another version of p2pmr")
    if problem := visibility.problem(job) or compatibility.problem(job.spec, job.phase()):
        raise Unfit(problem)
    for piece in () if job.phase().stage else _some_files(job.inputs):
        try:
            inputs.check_same(piece)
        except Error as error:
            raise Unfit(
                f"its input {piece.file.name} cannot be used ({error}); "
                f"if it is another file here, {visibility.REMEDY}"
            ) from None


def _some_files(tasks: Sequence[MapInput]) -> list[Piece]:
    """Evenly spread over the folders, and over the files. Each attempt checks its own input again."""
    files = {piece.file.real: piece for task in tasks for piece in task.pieces}
    by_folder = {os.path.dirname(path): path for path in files}
    chosen = [
        path
        for paths in (list(by_folder.values()), list(files))
        for path in paths[:: len(paths) // CHECKED_INPUTS + 1]
    ]
    return [files[path] for path in dict.fromkeys(chosen)]


def _digest(job: StoredJob) -> bytes:
    return digest([job.spec, job.inputs])
