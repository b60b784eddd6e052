"""Running a job inside the caller's process, for unit tests and debuggers."""

import math
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from p2pmr.common import logs
from p2pmr.common.python_options import public
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts import attempt, parquet
from p2pmr.jobs.handle import JobHandle
from p2pmr.jobs.items import listed
from p2pmr.jobs.job import Job
from p2pmr.jobs.lifecycle import submit
from p2pmr.jobs.lifecycle.job_request import Paths, Request
from p2pmr.jobs.lifecycle.job_table import as_data_frame
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.options import KINDS, Options
from p2pmr.jobs.programs import code, program, side_files
from p2pmr.jobs.state.progress import Assignment
from p2pmr.jobs.state.records import Code
from p2pmr.jobs.stores import open_stores
from p2pmr.jobs.transfers import Damaged
from p2pmr.jobs.workers.attempt_loop import Outcome, Timing
from p2pmr.jobs.workers.worker import Worker

MAPS = 3
"""A list is spread over this many tasks, so that a job that wrongly counts on seeing it all is found out."""


class _Returned(NamedTuple):
    output: list[Any]
    counters: dict[str, dict[str, int | float]]


class InlineResult(_Returned):
    """A job's pairs, or its rows as dicts, and its counters."""

    side_outputs: dict[str, list[dict[str, Any]]]
    _tables: dict[str, pa.Table]

    def to_arrow(self, side_output: str = "") -> pa.Table:
        """Return the output, or a side output, as an Arrow table."""
        if side_output or "" in self._tables:
            return self._tables.get(side_output, pa.table({}))
        return parquet.pair_table(self.output)

    def to_pandas(self, side_output: str = "") -> Any:
        return as_data_frame(self.to_arrow(side_output))


class InlineRunner:
    """Runs attempts in this process. The job's exceptions are not retried, and keep their frames."""

    def __init__(self, job: type[Job]) -> None:
        self._job = job

    def run(self, job: StoredJob, assignment: Assignment, go_on: Callable[[str], bool]) -> Outcome:
        with tempfile.TemporaryDirectory() as scratch:
            context = Context(job.spec, assignment, job.files, Path(scratch))
            try:
                return Outcome(
                    attempt.run(context, self._job, side_files.fetch(job.spec, job.files, Path(scratch)))
                )
            except Damaged as error:
                return Outcome(attempt.failure(context, error))
            except Exception as error:
                if context.where:
                    error.add_note(f"at {context.where()}")
                raise

    def read_log(self, most: int) -> bytes:
        return b""

    def close(self) -> None:
        pass


@public(Options, also=KINDS)
def run_inline(
    job: code.Named, items: Iterable[Any] | None = None, *, inputs: Paths | None = None, **options: Any
) -> InlineResult:
    """Run a job on `items`, or on the files in `inputs`, and return its pairs or rows, and its counters."""
    records = listed(items)
    with code.with_own_modules(job):
        return _run(job if isinstance(job, type) else code.capture(job)[0], records, inputs, options)


def _run(
    job_class: type[Job], records: list[Any] | None, inputs: Paths | None, options: dict[str, Any]
) -> InlineResult:
    options.setdefault("format", "jsonl")
    if records:
        options.setdefault("lines_per_task", math.ceil(len(records) / MAPS))
    stub = Code(kind="pickle", name=job_class.__name__, path=code.file_of(job_class))
    with tempfile.TemporaryDirectory() as folder:
        stores = open_stores(Path(folder, "store"))
        request = Request(job_class, stub, inputs, records, Path(folder, "out"), Options(**options))
        stored_job = submit.submit(stores, request, attended=True).job
        before = program.fingerprint(job_class, {})
        Worker(stores, InlineRunner(job_class), Timing(), threading.Event()).work(stored_job.id)
        if program.fingerprint(job_class, {}) != before:
            logs.warning(
                f"{job_class.__name__} changed a class attribute or a variable outside it. Its tasks share "
                "those only under run_inline; set what a task collects on `self`, in mapper_init"
            )
        handle = JobHandle(stored_job.id, stores).wait()
        result = InlineResult(list(handle.output()), handle.counters())
        tables = {name: handle.side_output(name) for name in stored_job.tables(stored_job.phase())}
        result.side_outputs = {name: list(table.output()) for name, table in tables.items() if name}
        result._tables = {name: table.to_arrow() for name, table in tables.items()}
        return result
