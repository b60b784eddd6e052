"""Running and submitting jobs from Python. The options are those of `p2pmr job run`."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from p2pmr.common import logs
from p2pmr.errors import UnknownJob
from p2pmr.jobs.handle import JobHandle
from p2pmr.jobs.items import listed
from p2pmr.jobs.lifecycle import submit
from p2pmr.jobs.lifecycle.stored_job import job_ids
from p2pmr.jobs.options import Options
from p2pmr.jobs.programs import code
from p2pmr.jobs.stores import Location, open_stores
from p2pmr.jobs.workers.engine import Bundle, Several, choose


def run_job(
    job: code.Named,
    inputs: submit.Paths | None = None,
    output: str | os.PathLike[str] = "",
    *,
    items: Iterable[Any] | None = None,
    workers: int | None = None,
    engine: str = "local",
    address: Several = None,
    on: Several = None,
    bundle: Bundle = None,
    store: Location | None = None,
    **options: Any,
) -> JobHandle:
    """Run a job, or resume it if it was begun before. Raises JobFailed."""
    with choose(engine, workers, address, on, bundle) as chosen:
        chosen.warm()
        handle = _started(job, inputs, items, output, store, Options(**options), attended=True)
        return handle.finish_with(chosen)


def submit_job(
    job: code.Named,
    inputs: submit.Paths | None = None,
    output: str | os.PathLike[str] = "",
    *,
    items: Iterable[Any] | None = None,
    workers: int | None = None,
    engine: str = "local",
    address: Several = None,
    on: Several = None,
    bundle: Bundle = None,
    store: Location | None = None,
    **options: Any,
) -> JobHandle:
    """Store a job for `p2pmr worker` or `JobHandle.resume` to do, or hand it to a cluster, and return."""
    with choose(engine, workers, address, on, bundle) as chosen:
        handle = _started(job, inputs, items, output, store, Options(**options), attended=False)
        if chosen.is_remote:
            chosen.detach(handle.stored_job)
    return handle


def list_jobs(store: Location | None = None) -> list[JobHandle]:
    """All jobs in the store, the oldest first."""
    stores, handles = open_stores(store), []
    for job in job_ids(stores):
        with suppress(UnknownJob):  # removed just now
            handles.append(JobHandle(job, stores))
    return handles


def _started(*arguments: Any, attended: bool) -> JobHandle:
    handle, note = start(*arguments, attended=attended)
    if note:
        logs.warning(note)
    return handle


def start(
    job: code.Named,
    inputs: submit.Paths | None,
    items: Iterable[Any] | None,
    output: str | os.PathLike[str],
    store: Location | None,
    options: Options,
    *,
    attended: bool,
) -> tuple[JobHandle, str]:
    """The job, and anything that the user should be told about it."""
    records = listed(items)
    with code.with_own_modules(job):
        request = submit.Request(*code.capture(job), inputs, records, output, options)
        stores = open_stores(store)
        stored_job, note = submit.submit(stores, request, attended=attended)
    return JobHandle(stored_job.id, stores), note
