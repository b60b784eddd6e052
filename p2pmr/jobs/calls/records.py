"""The records of a `p2pmr.map`. They are written by `state.records.dump`, and so begin with its version."""

import hashlib

from msgspec import Struct

from p2pmr.errors import StoreError
from p2pmr.jobs.state.records import Blob
from p2pmr.jobs.stores import Files

Versions = dict[str, bytes]
"""A hash of each piece of the user's code: the function, under "", and what the items refer to."""


class Part(Struct, frozen=True, array_like=True):
    """A range of the job's file of pickles. A hash of the job covers it through its SHA-256."""

    start: int
    size: int
    digest: bytes

    def read(self, files: Files, job: str) -> bytes:
        data = files.read(pickles_name(job), self.start, self.size)
        if hashlib.sha256(data).digest() != self.digest:
            raise StoreError("the stored function or items are damaged or missing; make the call again")
        return data


def pickles_name(job: str) -> str:
    return f"{job}/pickles"


class Call(Struct, frozen=True, kw_only=True):
    """What to call and how. It is the body of the job's code."""

    function: Part
    code: Versions
    retries: int
    timeout: float | None
    results: str
    """The table and the folder for the results."""
    batches: int
    """How many of the tasks have items."""


class Batch(Struct, frozen=True, array_like=True):
    """The input of one task."""

    items: Part
    keys: list[bytes]


class Entry(Struct, frozen=True):
    """Lists one name, or one unfinished call that has none, in the store."""

    name: str
    results: str
    """The table and the folder of its results."""
    files_url: bytes
    installed: list[str]
    """The packages when it was made, if the code imports any."""


class Saved(Struct, frozen=True, kw_only=True):
    """One file of results, which holds the answer of `calls.child` for each key."""

    job: str
    files_url: bytes
    file: Blob
    code: Versions
    succeeded: int
    failed: int
    time: float


class Caller(Struct, frozen=True):
    """The process that waits for a job."""

    host: str
    pid: int
    expires: float
