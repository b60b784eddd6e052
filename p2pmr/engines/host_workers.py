"""The workers that one host of a cluster runs for one job. A peer starts this as a program."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

import msgspec

from p2pmr.common import logs
from p2pmr.engines.job_reference import JobReference, OutOfReach, resolve
from p2pmr.errors import Error, UnknownJob
from p2pmr.files.access import Access
from p2pmr.jobs.state.records import HostPeer, load
from p2pmr.jobs.workers.attempt_loop import Timing
from p2pmr.jobs.workers.engine import Watch, most_workers
from p2pmr.jobs.workers.local import TIMING, LocalWorkers
from p2pmr.process.budget import NICENESS
from p2pmr.process.children import parent_channel
from p2pmr.process.resources import cores


def problem_with(reference: bytes) -> str:
    """Return why this host cannot work on the job, or "" if it can."""
    try:
        resolve(load(reference, JobReference))
    except Error as error:
        return str(error)
    return ""


def serve(
    reference: bytes, workers: int, watch: Watch = None, begun: Callable[[], None] | None = None
) -> str:
    """Work until the job ends. Return the error that stopped the work, or ""."""
    try:
        _work(reference, workers, watch, begun)
    except Error as error:
        return str(error)
    return ""


def _work(
    reference: bytes,
    workers: int,
    watch: Watch = None,
    begun: Callable[[], None] | None = None,
    peer: HostPeer | None = None,
) -> None:
    with suppress(UnknownJob), LocalWorkers(workers, peer) as local:
        local.warm()
        if job := resolve(load(reference, JobReference)):
            if begun:
                begun()
            local.pin(job)
            # A whole cluster may be waiting on one server, so there each worker asks less often.
            timing = Timing() if job.stores.is_shared else TIMING
            local.work(job.stores, job.id, most=most_workers(job), timing=timing, watch=watch)


def _main() -> None:
    """Work for a peer, sending it the reports that `job_supervisor` names."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # which hands the running tasks back
    logs.configure_as_parent()
    logs.leave_out("error")  # it may quote the job's arguments or data, and readers may see a peer's log
    peer = parent_channel()
    reference, workers, sharers, name, access = msgspec.msgpack.decode(
        peer.receive(), type=tuple[bytes, int | None, int, str, Access]
    )
    host = None
    with suppress(Error):  # `_work` meets it again, and reports it
        if load(reference, JobReference).reads_peers:
            host = HostPeer(name, access)
            os.nice(NICENESS)
    count = workers or max(1, cores() // sharers)
    try:
        _work(reference, count, begun=lambda: peer.send(b"begun"), peer=host)
    except Error as error:
        if isinstance(error, OutOfReach):
            peer.send(b"out of reach")
        peer.send(str(error).encode(errors="backslashreplace"))
    else:
        peer.send(b"over")


if __name__ == "__main__":
    _main()
