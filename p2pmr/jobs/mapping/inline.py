"""The inline engine of `p2pmr.map`, which calls the function in the caller's own thread."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from p2pmr.jobs.calls import child
from p2pmr.jobs.calls.records import Batch, Call
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.workers.attempt_loop import Timing
from p2pmr.jobs.workers.call_runner import Answers, CallRunner
from p2pmr.jobs.workers.engine import Watch
from p2pmr.jobs.workers.worker import Worker

_TIMING = Timing(lease=12 * 3600.0)
"""Nothing renews the lease while the function runs, or stands at a breakpoint."""


def run(job: StoredJob, function: Any, items: Mapping[bytes, Any], watch: Watch) -> None:
    """Do the job with the function and the items themselves, which are given by key."""
    runner = CallRunner(job, _InlineCalls(child.made(function), items, watch))
    Worker(job.stores, runner, _TIMING, threading.Event()).work(job.id)


class _InlineCalls:
    scratch: Path | None = None

    def __init__(self, function: Any, items: Mapping[bytes, Any], watch: Watch) -> None:
        self._function, self._items, self._watch = function, items, watch

    def answers(self, job: StoredJob, call: Call, batch: Batch, positions: list[int]) -> Answers:
        items = (self._items[batch.keys[position]] for position in positions)
        for answer in child.answers(self._function, items, None, (KeyboardInterrupt, SystemExit)):
            yield [answer]
            if self._watch:
                self._watch()

    def pause(self) -> None:
        """Do nothing, since a job with one batch has no task that would ask for work."""

    def close(self) -> None:
        pass
