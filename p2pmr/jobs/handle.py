"""`JobHandle`, through which a program follows and controls a stored job."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from msgspec.structs import replace

from p2pmr import values
from p2pmr.common import logs
from p2pmr.common.python_options import public, reworded
from p2pmr.errors import Error, JobFailed
from p2pmr.jobs import launch, status
from p2pmr.jobs.lifecycle import resuming
from p2pmr.jobs.lifecycle.job_table import JobTable
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.options import KINDS
from p2pmr.jobs.signals import exiting_on_signals
from p2pmr.jobs.state import partial
from p2pmr.jobs.stores import Location, Stores, open_stores
from p2pmr.jobs.workers.absent_peers import AbsentPeers
from p2pmr.jobs.workers.engine import Bundle, Engine, OneOrMore, Placement, Watch

if TYPE_CHECKING:
    from p2pmr.jobs.programs.code import Named

LOOK_SECONDS = 2.0
"""How often a wait looks for hosts that cannot work on the job."""
DESERTED_SECONDS = 20.0
"""After this long without a worker, a wait says so."""


@public(also=KINDS)
class JobHandle(JobTable):
    """A job in a store, and its output. `JobHandle(id)` finds one that any process submitted."""

    id: str = ""
    """The job's id, as the commands take it."""
    releases_output = True
    """Whether `wait` releases the output of a job that is done. A command instead does so as it exits."""

    def __init__(self, id: str, store: Location | Stores | None = None) -> None:
        self.id = id
        stores = store if isinstance(store, Stores) else open_stores(store)
        super().__init__(StoredJob(stores, values.printable(id)))
        self.stored_job.phase()
        self._warned: set[str] = set()

    def __repr__(self) -> str:
        return f"JobHandle({self.id!r}, store={self.stored_job.stores.url!r})"

    def status(self) -> "status.JobStatus":
        """Return the job's state, phases, workers, attempts, counters and timers."""
        found = status.status(self.stored_job)
        if not Error.names_flags:
            found.error = reworded(found.error, KINDS)
            found.attempts = [replace(each, error=reworded(each.error, KINDS)) for each in found.attempts]
            found.failed = [replace(each, error=reworded(each.error, KINDS)) for each in found.failed]
        return found

    def counters(self) -> dict[str, dict[str, int | float]]:
        """Return the counters of the tasks that are committed so far, by group and name."""
        return self.status().counters

    def wait(self, timeout: float | None = None, *, watch: Watch = None) -> "JobHandle":
        """Wait for the job to end.

        Raises JobFailed if it failed or was cancelled, JobPartial if its output lacks failed tasks, and
        TimeoutError if it is still running.
        """
        began, watch = time.monotonic(), self._with_warnings(watch, if_no_worker=True)
        while (phase := self.stored_job.phase()).state == "running":
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"job {self.id} is still running after {timeout:g} s")
            watch()
            time.sleep(min(0.2, 0.005 + waited / 20))
        self._warn_once(self.stored_job.refusals())
        self.stored_job.clean_up()
        if phase.state == "partial":
            raise self._partial(f"job {self.id} is partial: {phase.error}")
        if phase.state == "failed":
            raise JobFailed(f"job {self.id} failed: {phase.error}")
        if phase.state == "cancelled":
            raise JobFailed(f"job {self.id} was cancelled" + f": {phase.error}" * bool(phase.error))
        if self.releases_output:
            self.stored_job.release_output()
        return self

    def resume(
        self,
        workers: int | None = None,
        *,
        keep_going: bool | None = None,
        alive: bool | None = None,
        peer_wait: float | None = None,
        engine: str | None = None,
        address: OneOrMore = None,
        on: OneOrMore = None,
        bundle: Bundle = None,
        watch: Watch = None,
    ) -> "JobHandle":
        """Work on the job until it ends. Tasks that are committed are not done again."""

        def resumed() -> JobHandle:
            resuming.resume(
                self.stored_job, {"keep_going": keep_going, "alive": alive, "peer_wait": peer_wait}
            )
            return self

        placement = Placement(engine, workers, address, on, bundle).resuming(self.stored_job)
        return launch.run(placement, resumed, lambda _, chosen: self.finish_with(chosen, watch), warm=False)

    def retry(
        self,
        job: "Named | None" = None,
        *,
        keep_going: bool | None = None,
        attempts: int | None = None,
        task_timeout: float | None = None,
        memory: int | str | None = None,
        workers: int | None = None,
        engine: str | None = None,
        address: OneOrMore = None,
        on: OneOrMore = None,
        bundle: Bundle = None,
        watch: Watch = None,
    ) -> "JobHandle":
        """Run the failed and unfinished tasks with the code as it is now, and publish the whole output.

        `job` is a class or file to use in place of the job's own. An option left at None stays as it was.
        """
        limits = {
            "keep_going": keep_going,
            "attempts": attempts,
            "task_timeout": task_timeout,
            "memory": memory,
        }

        def retried() -> JobHandle:
            from p2pmr.jobs.lifecycle import retrying

            retrying.retry(self.stored_job, job, limits, logs.warning)
            return self

        placement = Placement(engine, workers, address, on, bundle).resuming(self.stored_job)
        launch.run(placement, retried, lambda _, chosen: self.finish_with(chosen, watch))
        if note := partial.older_code_note(self.stored_job.spec.stages, self.stored_job.phase()):
            logs.warning(f"job {self.id}: {note}")
        return self

    def finish_with(self, engine: Engine, watch: Watch = None) -> "JobHandle":
        """Have `engine` work on the job until it ends. Only a cluster goes on after an interrupt."""
        with nullcontext() if engine.is_remote else self.stopping_if_interrupted():
            engine.run(self.stored_job, self._with_warnings(watch))
            return self.wait(watch=watch)

    @contextmanager
    def stopping_if_interrupted(self) -> Iterator[None]:
        """Cancel the job on Ctrl-C, SIGTERM or a hang-up, so that no later worker finishes it unasked."""
        with exiting_on_signals():
            try:
                yield
            except (KeyboardInterrupt, SystemExit):
                self.stored_job.cancel(f"it was interrupted; `p2pmr job resume {self.id}` finishes it")
                raise

    def _with_warnings(self, watch: Watch, *, if_no_worker: bool = False) -> Callable[[], None]:
        """Return `watch` with warnings added, so that a job that nobody can do does not hang in silence."""
        looked = worker_seen = time.monotonic()
        absent = AbsentPeers(self.stored_job)

        def watch_and_warn_once() -> None:
            nonlocal looked, worker_seen
            if watch:
                watch()
            if time.monotonic() - looked > LOOK_SECONDS:
                looked = time.monotonic()
                self._warn_once(self.stored_job.refusals() + absent.look(self.stored_job.phase()))
                if not if_no_worker or self.stored_job.workers():
                    worker_seen = looked
                elif looked - worker_seen > DESERTED_SECONDS:
                    self._warn_once(
                        [f"job {self.id} has no worker; start `p2pmr worker` or `p2pmr job resume {self.id}`"]
                    )

        return watch_and_warn_once

    def _warn_once(self, warnings: list[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                logs.warning(warning)

    def cancel(self) -> None:
        """Stop the job. It keeps its committed tasks, and can be resumed."""
        self.stored_job.cancel()

    def remove(self) -> None:
        """Stop the job, and delete its records and intermediate data. Its output stays."""
        self.stored_job.remove()

    def logs(self) -> str:
        """Return what each attempt has printed, and why it failed. Those that still run come last."""
        printed, stages, lines = self.stored_job.logs(), self.stored_job.spec.stages, []
        for attempt in sorted(self.status().attempts, key=lambda each: each.outcome == "running"):
            if attempt.id in printed or attempt.error:
                lines.append(
                    f"== {stages[attempt.stage].title}, task {attempt.task}, "
                    f"on {attempt.worker}: {attempt.outcome}"
                )
                text = printed.get(attempt.id, b"").decode(errors="surrogateescape").rstrip("\n")
                lines += filter(None, (text, attempt.error))
        return "".join(line + "\n" for line in lines)

    def side_outputs(self) -> list[str]:
        """Return the names under which the job's code called `write`. The job must be done."""
        return sorted(filter(None, self.stored_job.tables(self._done())))

    def side_output(self, name: str) -> JobTable:
        """Return a side output, which is read as the output is. One that got no row is empty."""
        return JobTable(self.stored_job, name.removeprefix("_"), self._accepts_partial)
