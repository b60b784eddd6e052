"""Running and submitting jobs from Python. The options are those of `p2pmr job run`."""

import os
from collections.abc import Iterable
from typing import Any

from p2pmr.bulk import code, submit
from p2pmr.bulk.handle import JobHandle
from p2pmr.bulk.local import LocalWorkers
from p2pmr.bulk.options import Options
from p2pmr.bulk.stores import Location, open_stores


def run_job(
    job: code.Named,
    inputs: submit.Paths | None = None,
    output: str | os.PathLike[str] = "",
    *,
    items: Iterable[Any] | None = None,
    workers: int | None = None,
    store: Location | None = None,
    **options: Any,
) -> JobHandle:
    """Run a job on this machine, or resume it if it was begun before. Raises JobFailed."""
    with LocalWorkers(workers) as local:
        local.warm()
        return start(job, inputs, items, output, store, Options(**options), attended=True)[0].finish_with(
            local
        )


def submit_job(
    job: code.Named,
    inputs: submit.Paths | None = None,
    output: str | os.PathLike[str] = "",
    *,
    items: Iterable[Any] | None = None,
    store: Location | None = None,
    **options: Any,
) -> JobHandle:
    """Store a job for `p2pmr worker` or `JobHandle.resume` to do."""
    return start(job, inputs, items, output, store, Options(**options), attended=False)[0]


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
    request = submit.Request(
        *code.capture(job), inputs, None if items is None else list(items), output, options
    )
    stores = open_stores(store)
    ledger, note = submit.submit(stores, request, attended=attended)
    return JobHandle(ledger.id, stores), note
