"""Running and submitting jobs from Python. The options are those of `p2pmr job run`."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from p2pmr.common import logs
from p2pmr.common.python_options import public
from p2pmr.errors import UnknownJob
from p2pmr.jobs import launch
from p2pmr.jobs.handle import JobHandle
from p2pmr.jobs.items import listed
from p2pmr.jobs.lifecycle import submit
from p2pmr.jobs.lifecycle.job_request import Paths, Request, as_list
from p2pmr.jobs.lifecycle.stored_job import job_ids
from p2pmr.jobs.options import KINDS, Options
from p2pmr.jobs.programs import code
from p2pmr.jobs.stores import Location, open_stores
from p2pmr.jobs.workers.engine import Bundle, OneOrMore, Placement


@public(Options, also=KINDS)
def run_job(
    job: code.Named,
    inputs: Paths | None = None,
    output: str | os.PathLike[str] = "",
    *,
    items: Iterable[Any] | None = None,
    workers: int | None = None,
    engine: str | None = None,
    address: OneOrMore = None,
    on: OneOrMore = None,
    bundle: Bundle = None,
    store: Location | None = None,
    **options: Any,
) -> JobHandle:
    """Run a job, or resume it if it was begun before.

    The options are those of `p2pmr job run --help`, with underscores. Raises JobFailed, or with `keep_going`
    JobPartial, whose `job` is the handle.
    """
    inputs = None if inputs is None else as_list(inputs)
    return launch.run(
        Placement(engine, workers, address, on, bundle).reading(inputs or ()),
        lambda: store_job(job, inputs, items, output, store, Options(**options), attended=True),
    )


@public(Options, also=KINDS)
def submit_job(
    job: code.Named,
    inputs: Paths | None = None,
    output: str | os.PathLike[str] = "",
    *,
    items: Iterable[Any] | None = None,
    workers: int | None = None,
    engine: str | None = None,
    address: OneOrMore = None,
    on: OneOrMore = None,
    bundle: Bundle = None,
    store: Location | None = None,
    **options: Any,
) -> JobHandle:
    """Store a job for `p2pmr worker` or `JobHandle.resume` to do, or hand it to a cluster, and return."""
    inputs = None if inputs is None else as_list(inputs)
    return launch.start(
        Placement(engine, workers, address, on, bundle).reading(inputs or ()),
        lambda: store_job(job, inputs, items, output, store, Options(**options), attended=False),
    )


@public()
def list_jobs(store: Location | None = None) -> list[JobHandle]:
    """Return all jobs in the store, the oldest first."""
    stores, handles = open_stores(store), []
    for job in job_ids(stores):
        with suppress(UnknownJob):  # removed just now
            handles.append(JobHandle(job, stores))
    return handles


def store_job(
    job: code.Named,
    inputs: Paths | None,
    items: Iterable[Any] | None,
    output: str | os.PathLike[str],
    store: Location | None,
    options: Options,
    *,
    attended: bool,
    tell: Callable[[str], object] = logs.warning,
) -> JobHandle:
    """Store a job, or find it stored, and pass `tell` anything that the user should know."""
    records = listed(items)
    with code.with_own_modules(job):
        request = Request(*code.capture(job), inputs, records, output, options)
        stores = open_stores(store)
        stored_job, note = submit.submit(stores, request, attended=attended)
    if note:
        tell(note)
    return JobHandle(stored_job.id, stores)
