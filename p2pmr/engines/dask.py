"""--engine dask: each worker is one long Dask task, which the scheduler runs again if its host is lost."""

import contextlib
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle, islice
from typing import Any, Self

import dask.config
import distributed

from p2pmr.engines.job_reference import JobReference
from p2pmr.engines.remote import CHECK_SECONDS, SILENT, RemoteEngine, host_function
from p2pmr.errors import BadInput, Refused, Unreachable
from p2pmr.jobs.lifecycle.compatibility import PYTHON
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.workers.engine import most_workers

CONNECT_SECONDS = 3


class DaskEngine(RemoteEngine):
    host = "Dask worker"

    def __init__(self, workers: int | None, addresses: Sequence[str]) -> None:
        self._workers = workers
        self._address: str | None = addresses[0] if addresses else None
        self._own = contextlib.ExitStack()
        self._client: Any = None

    def __enter__(self) -> Self:
        try:
            with warnings.catch_warnings(record=True) as tables, self._reaching():
                self._connect()
                self._with_another_python()
        except BaseException:
            self._own.close()
            raise
        for table in tables:  # Dask's own, of versions that differ, which a refusal makes needless
            warnings.warn(table.message, stacklevel=1)
        return self

    def _connect(self) -> None:
        if not self._address:
            with contextlib.suppress(ValueError):
                self._client = distributed.default_client()
                return
            self._address = dask.config.get("scheduler-address", None)
        if not self._address:  # Dask would start a cluster of its own
            raise BadInput("--engine dask needs a scheduler: give --address or set DASK_SCHEDULER_ADDRESS")
        try:
            self._client = distributed.Client(self._address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (ValueError, TypeError) as error:
            raise BadInput(f"cannot use {self._address!r} as a Dask scheduler: {error}") from None
        self._own.callback(self._client.close)

    def _with_another_python(self) -> dict[str, str]:
        """Returns the workers that a pickled function would crash, and why. Raises if no worker is left."""
        versions = self._client.get_versions()
        if problem := _other_python(versions["scheduler"]):
            raise Refused(f"the Dask scheduler {problem}")
        problems = {host: _other_python(found) for host, found in versions["workers"].items()}
        if problems and all(problems.values()):
            raise Refused(f"each Dask worker {min(problems.values())}")
        return {host: f"it {problem}" for host, problem in problems.items() if problem}

    def __exit__(self, *_: object) -> None:
        self._own.close()

    def size(self) -> int:
        with self._reaching():
            return self._workers or sum(self._client.nthreads().values())

    def start(self, job: StoredJob, reference: JobReference) -> Mapping[str, str]:
        with self._reaching():
            threads, unlike = self._client.nthreads(), self._with_another_python()
            check = _off_the_loop(host_function("problem_with", reference))
            alike = list(threads.keys() - unlike)
            answers = self._client.run(check, workers=alike, on_error="return") if alike else {}
            problems = unlike | {host: a if isinstance(a, str) else repr(a) for host, a in answers.items()}
            able = [host for host, problem in problems.items() if not problem and host in threads]
            if problems and not able:
                return problems
            turns = range(max(threads.values(), default=0))
            places = [[host] for turn in turns for host in able if turn < threads[host]]
            count = min(self._workers or len(places) or 1, most_workers(job))
            work = _until_closed(host_function("serve", reference))
            for number, place in enumerate(islice(cycle(places or [[]]), count)):
                task = self._client.submit(
                    work,
                    key=f"p2pmr_{job.id.replace('-', '_')}-{reference.id}{number:04x}",
                    workers=able if unlike else place or None,
                    allow_other_workers=bool(place) and not unlike,
                )
                distributed.fire_and_forget(task)
        return problems

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (OSError, distributed.client.ClosedClientError):
            where = f" at {self._address}" if self._address else ""
            raise Unreachable(f"cannot reach the Dask scheduler{where}") from None


def _other_python(versions: Mapping[str, Any]) -> str:
    theirs = ".".join(versions["host"]["python"].split(".")[:2])
    return f"has Python {theirs}, and this is {PYTHON}; submit with the same minor version" * (
        theirs != PYTHON
    )


# These two make closures for the same reason as `host_function`.


def _off_the_loop(check: Callable[[], str]) -> Callable[[], Any]:
    async def p2pmr_check() -> str:
        import asyncio

        try:
            return await asyncio.wait_for(asyncio.to_thread(check), CHECK_SECONDS)
        except TimeoutError:
            return SILENT

    return p2pmr_check


def _until_closed(serve: Callable[..., str]) -> Callable[[], None]:
    def p2pmr_worker() -> None:
        host = distributed.get_worker()
        # Dask set this for its own process, which has read it. It would slow the tasks' allocator.
        os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)

        def hand_back_if_closing() -> None:
            if host.status.name.startswith(("closing", "closed")):
                raise distributed.Reschedule

        if problem := serve(1, hand_back_if_closing):
            logging.getLogger("p2pmr").warning("%s", problem)

    return p2pmr_worker
