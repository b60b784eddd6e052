"""What all cluster engines share: starting workers, reporting hosts that cannot work, and waiting."""

import logging
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import ClassVar, cast

from p2pmr import values
from p2pmr.common import names
from p2pmr.engines import job_reference
from p2pmr.errors import Error, StoreError
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state.records import dump
from p2pmr.jobs.workers.engine import Engine, Watch

CHECK_SECONDS = 60.0
"""How long a host may take to say whether it can work."""
SILENT = f"it did not answer in {CHECK_SECONDS:g} s; see that it reaches the store, the files and the input"
DESERTED_SECONDS = 5.0
"""After this long with no worker on the job, the hosts are asked again. The wait then doubles."""
SHOWN_PROBLEMS = 5

_log = logging.getLogger("p2pmr")


class RemoteEngine(Engine):
    is_remote = True
    host: ClassVar[str]
    """What the cluster calls one of its members."""

    @abstractmethod
    def start(self, job: StoredJob, reference: job_reference.JobReference) -> Mapping[str, str]:
        """Start workers on the hosts that can work, once for each reference.

        Returns for each host why it cannot work, or "" if it can.
        """

    def detach(self, job: StoredJob) -> None:
        self._begin(job)

    def run(self, job: StoredJob, watch: Watch = None) -> None:
        if (reference := self._begin(job)) is None:
            return
        began = looked = worker_seen = time.monotonic()
        patience = DESERTED_SECONDS
        while job.phase().state == "running":
            if watch:
                watch()
            if (now := time.monotonic()) - looked > DESERTED_SECONDS / 5:
                looked = now
                if job.workers():
                    worker_seen, patience = now, DESERTED_SECONDS
                elif now - worker_seen > patience:
                    _log.warning(
                        "job %s has no worker, as when the cluster is full; asking the %ss again",
                        job.id,
                        self.host,
                    )
                    # While peers' files are awaited, the end of that wait names the peers.
                    with suppress(*[Error] * bool(job.spec.pool and not job.phase().stage)):
                        self._start_or_fail(job, reference)
                    worker_seen, patience = time.monotonic(), min(2 * patience, 300.0)
            time.sleep(min(0.2, 0.01 + (now - began) / 100))

    def _begin(self, job: StoredJob) -> job_reference.JobReference | None:
        reference = job_reference.refer_to(job)
        try:
            if reference:
                self._start_or_fail(job, reference)
        except Error:
            if not job.workers():
                job.cancel(f"no {self.host} could work on it")
            raise
        return reference

    def _start_or_fail(self, job: StoredJob, reference: job_reference.JobReference) -> None:
        problems = self.start(job, reference)
        if not problems:
            _log.warning("the cluster has no %s yet; job %s waits for one", self.host, job.id)
        elif job.phase().state != "running":
            return
        elif all(problems.values()):
            raise StoreError(f"no {self.host} can work on job {job.id}: {summary(problems)}")
        elif any(problems.values()):
            _log.warning(
                "%s",
                values.printable(f"job {job.id} goes on without some {self.host}s: {summary(problems)}"),
            )


def host_function(function: str, reference: job_reference.JobReference) -> Callable[..., str]:
    """Return a closure that calls a function of `host_workers` on a remote host.

    A closure is pickled by value. So a host that lacks p2pmr can say so, a scheduler does not need it, and
    the store's password is in no argument that a cluster might log.
    """
    record = dump(reference)

    def p2pmr_worker(*arguments: object) -> str:
        try:
            from p2pmr.engines import host_workers
        except ImportError as error:
            return f"{error}; install p2pmr there, as on this host"
        return cast(str, getattr(host_workers, function)(record, *arguments))

    return p2pmr_worker


def summary(problems: Mapping[str, str]) -> str:
    hosts = defaultdict(list)
    for host, problem in problems.items():
        if problem:
            hosts[problem].append(host)
    lines = [f"{names.as_target(alike)}: {problem}" for problem, alike in hosts.items()]
    if len(lines) > SHOWN_PROBLEMS:
        lines[SHOWN_PROBLEMS:] = [f"and {len(lines) - SHOWN_PROBLEMS} more"]
    return "\n  ".join(["", *lines] if len(lines) > 1 else lines)
