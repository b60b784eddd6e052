"""What a remote host is told about a job, and how it makes sure that it sees what the submitter sees.

The submitter leaves a mark with the order's random id in the store, among the files and beside the output.
A host that has only a folder of the same name does not find it.
"""

import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from p2pmr.bulk import inputs, publish
from p2pmr.bulk.ledger import Ledger, MissingRecord
from p2pmr.bulk.records import MapInput, Piece, dump
from p2pmr.bulk.stores import open_stores
from p2pmr.errors import BadInput, Error, StoreError, UnknownJob

CHECKED_INPUTS = 16
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_SHARE_STORE = "give a --store that every host reaches, such as redis://HOST:PORT/DB"
_SHARE_FILES = "give --files as s3://BUCKET/PREFIX, or as a folder that every host mounts at that path"
_SHARE = "put it on s3://, or in a folder that every host mounts at that path"


class Order(Struct, frozen=True, kw_only=True):
    id: str
    job: str
    store: bytes
    """With its password, so an order is never shown or stored."""
    digest: bytes
    """Of the job's code, options, inputs and side files."""
    python: str

    def __repr__(self) -> str:
        return f"Order({self.job})"


class Unfit(StoreError):
    """This host cannot work on the job. The text has the remedy."""


def issue(job: Ledger) -> Order | None:
    """None if the job is over."""
    try:
        digest = _digest(job)
    except MissingRecord:
        return None
    order = Order(
        id=os.urandom(8).hex(), job=job.id, store=os.fsencode(job.stores.url), digest=digest, python=_PYTHON
    )
    output = Path(os.fsdecode(job.spec.output))
    folder = next(path for path in (output, *output.parents) if path.exists())
    job.note_mark(order.id, folder)
    job.files.put(_mark_name(order), [order.id.encode()])
    try:
        publish.mark(folder, order.id).touch()
    except OSError as error:
        raise BadInput(f"cannot write to {folder}, for the output {output}: {error.strerror}") from None
    return order


def accept(order: Order) -> Ledger | None:
    """The job, with the spec and inputs that the order is for, or None if it is over. Raises Unfit."""
    job = _found(order)
    try:
        _check(order, job)
    except Error as error:
        if job.phase().state == "running":  # or else its marks went with it
            raise Unfit(str(error)) from None
    if job.phase().state == "running":
        return job
    job.put_away()
    return None


def _found(order: Order) -> Ledger:
    store = os.fsdecode(order.store)
    if os.path.isabs(store) and not os.path.isdir(store):  # opening it would make one
        raise Unfit(f"the store {store} is a folder on another host; {_SHARE_STORE}")
    try:
        job = Ledger(open_stores(store), order.job)
        job.phase()
    except UnknownJob:
        raise Unfit(f"the store {job.stores.url} is another one there; {_SHARE_STORE}") from None
    except Error as error:
        raise Unfit(f"{error}; {_SHARE_STORE}") from None
    return job


def _check(order: Order, job: Ledger) -> None:
    if (folder := job.marked_folder(order.id)) is None:
        raise Unfit(f"the store {job.stores.url} is another one there; {_SHARE_STORE}")
    if _digest(job) != order.digest:
        raise Unfit("the stored job is not what was submitted, or the host has another version of p2pmr")
    if job.spec.code.kind == "pickle" and order.python != _PYTHON:
        raise Unfit(
            f"a class from Python {order.python} does not load in {_PYTHON}; give the job as FILE.py:Class"
        )
    try:
        if job.files.read(_mark_name(order), 0, len(order.id)) != order.id.encode():
            raise Unfit(f"the files in {os.fsdecode(job.spec.files_url)} are not shared with it")
    except Error as error:
        raise Unfit(f"{error}; {_SHARE_FILES}") from None
    for piece in _some_files(job.inputs):
        try:
            inputs.check_same(piece)
        except Error as error:
            why = "it is another file there" if "has changed" in str(error) else str(error)
            raise Unfit(f"the input {piece.file.name} is not shared with it ({why}); {_SHARE}") from None
    output = Path(os.fsdecode(job.spec.output))
    # Publishing clears the output folder, and a mark with it.
    if not (os.path.exists(publish.mark(folder, order.id)) or publish.has_begun(output, job.id)):
        raise Unfit(f"the output {output} is not shared with it; {_SHARE}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise Unfit(f"it may not write to {folder}, for the output; run its workers as a user who may")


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


def _digest(job: Ledger) -> bytes:
    return hashlib.sha256(dump([job.spec, job.inputs])).digest()


def _mark_name(order: Order) -> str:
    return f"{order.job}/marks/{order.id}"
