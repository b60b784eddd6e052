"""The workers that one order starts on one host. As a program, this is what a peer runs."""

import signal
import sys
from collections.abc import Callable

import msgspec

from p2pmr.common import logs
from p2pmr.engines.work_request import Order, accept
from p2pmr.errors import Error, UnknownJob
from p2pmr.jobs.state.records import load
from p2pmr.jobs.workers.engine import Watch, most_workers
from p2pmr.jobs.workers.local import TIMING, LocalWorkers
from p2pmr.jobs.workers.participant import Timing
from p2pmr.process.children import parent_channel
from p2pmr.process.resources import cores


def problem_with(order: bytes) -> str:
    """Why this host cannot work on the job, if it cannot."""
    try:
        accept(load(order, Order))
    except Error as error:
        return str(error)
    return ""


def serve(order: bytes, workers: int, watch: Watch = None, begun: Callable[[], None] | None = None) -> str:
    """Work until the job ends. Gives what stopped that, if anything did."""
    try:
        with LocalWorkers(workers) as local:
            local.warm()
            if job := accept(load(order, Order)):
                if begun:
                    begun()
                local.pin(job)
                # A whole cluster may be waiting on one server, so there each worker asks less often.
                timing = Timing() if job.stores.is_shared else TIMING
                local.work(job.stores, job.id, most=most_workers(job), timing=timing, watch=watch)
    except UnknownJob:
        pass
    except Error as error:
        return str(error)
    return ""


def _main() -> None:
    """Says "begun" to the peer, and last of all "over" or what stopped it."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # which hands the running tasks back
    logs.configure_as_parent()
    logs.leave_out("error")  # it may quote the job's arguments or data, and readers may see a peer's log
    peer = parent_channel()
    order, workers, sharers = msgspec.msgpack.decode(peer.receive())
    problem = serve(order, workers or max(1, cores() // sharers), begun=lambda: peer.send(b"begun"))
    peer.send(problem.encode(errors="backslashreplace") or b"over")


if __name__ == "__main__":
    _main()
