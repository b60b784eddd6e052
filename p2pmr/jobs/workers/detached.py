"""Local workers in a process of their own, which outlives its starter and ends with its job."""

import os
import threading
from contextlib import suppress

import msgspec

from p2pmr.common import home
from p2pmr.errors import JobFailed, UnknownJob
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.process.channel import Channel
from p2pmr.process.children import Child, parent_channel


def start(job: StoredJob, workers: int) -> None:
    stores = job.stores
    with (home.make_private(stores.scratch) / "detached.log").open("ab") as log:
        child = Child("p2pmr.jobs.workers.detached", session=True, log=log)
    channel = Channel(child.socket)
    channel.send(msgspec.msgpack.encode([job.id, os.fsencode(stores.address), workers]))
    channel.close()
    threading.Thread(target=child.process.wait, daemon=True).start()


def _main() -> None:
    from p2pmr.jobs.handle import JobHandle
    from p2pmr.jobs.workers.local import LocalWorkers

    job, store, workers = msgspec.msgpack.decode(parent_channel().receive())
    with LocalWorkers(workers) as local, suppress(JobFailed, UnknownJob):
        handle = JobHandle(job, os.fsdecode(store))
        local.run(handle.stored_job)
        handle.wait()


if __name__ == "__main__":
    _main()
