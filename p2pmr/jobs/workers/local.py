"""The local engine: it runs the worker loop in threads of this process, each with its own child.

As a program, it is the process that `detach` starts.
"""

import os
import threading
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress

import msgspec

from p2pmr.common import home
from p2pmr.errors import BadInput, StoreError, UnknownJob
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state.records import HostPeer
from p2pmr.jobs.stores import Stores, open_stores
from p2pmr.jobs.workers.attempt_loop import Timing
from p2pmr.jobs.workers.child_factory import ChildFactory
from p2pmr.jobs.workers.child_runner import ChildRunner
from p2pmr.jobs.workers.engine import MAX_WORKERS, Engine, Watch, most_workers
from p2pmr.jobs.workers.worker import Worker
from p2pmr.process.children import Child, parent_channel
from p2pmr.process.resources import cores

TIMING = Timing(idle=0.03)


class LocalWorkers(Engine):
    def __init__(self, count: int | None, peer: HostPeer | None = None) -> None:
        """With `peer`, the workers read that peer's files, and their tasks are held to --memory."""
        self._peer = peer.name if peer else ""
        self._count = cores() if count is None else count
        if not 0 <= self._count <= MAX_WORKERS:
            raise BadInput(f"--workers must be between 0 and {MAX_WORKERS}")
        self._children = ChildFactory()
        self._runners = [ChildRunner(self._children, peer) for _ in range(self._count)]

    def __exit__(self, *_: object) -> None:
        for runner in self._runners:
            runner.close()
        self._children.close()

    def size(self) -> int:
        return self._count

    def warm(self, *, by_fork: bool = False) -> None:
        if self._runners:
            self._children.warm(by_fork)

    def pin(self, job: StoredJob) -> None:
        """Have attempts use the code and inputs of `job` as they were read, whatever the store says later."""
        for runner in self._runners:
            runner.pinned = job

    def run(self, job: StoredJob, watch: Watch = None) -> None:
        self.work(job.stores, job.id, most=most_workers(job), watch=watch)

    def detach(self, job: StoredJob) -> None:
        with (home.make_private(job.stores.scratch) / "detached.log").open("ab") as log:
            child = Child(__name__, session=True, log=log)
        child.channel.send(msgspec.msgpack.encode([job.id, os.fsencode(job.stores.address), self._count]))
        child.channel.close()
        threading.Thread(target=child.process.wait, daemon=True).start()

    def work(
        self,
        stores: Stores,
        job: str | None,
        *,
        most: int = MAX_WORKERS,
        until_idle: bool = True,
        timing: Timing = TIMING,
        watch: Watch = None,
    ) -> None:
        """Run `Worker.work` in threads, for one job or for all. An interrupt hands running tasks back."""
        stop, runners = threading.Event(), self._runners[:most]
        if not runners:
            return
        with ThreadPoolExecutor(len(runners)) as threads:
            try:
                workers = [Worker(stores, runner, timing, stop, self._peer) for runner in runners]
                loops = [threads.submit(worker.work, job, until_idle=until_idle) for worker in workers]
                while not wait(loops, 0.1 if watch else None, FIRST_COMPLETED).done:
                    if watch:
                        watch()
            finally:
                stop.set()
        if refusals := {refusal for loop in loops for refusal in loop.result()}:
            raise StoreError("; ".join(sorted(refusals)))


def _work_detached() -> None:
    job_id, store, count = msgspec.msgpack.decode(parent_channel().receive())
    job = StoredJob(open_stores(os.fsdecode(store)), job_id)
    with LocalWorkers(count) as local, suppress(UnknownJob):
        local.run(job)
        if job.phase().state == "done":
            job.release_output()


if __name__ == "__main__":
    _work_detached()
