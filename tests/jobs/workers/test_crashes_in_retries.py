"""A partial job and its retry, with a death before and after each store call and with late publishers."""

import contextlib
import dataclasses
import functools
import itertools
import random
import threading
from collections import Counter
from pathlib import Path

import pytest
from job_helpers import lines, listing

import p2pmr
from p2pmr.jobs.lifecycle import job_request, retrying, submit
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.options import Options
from p2pmr.jobs.programs import code
from p2pmr.jobs.state.progress import Failure
from p2pmr.jobs.stores import open_stores
from p2pmr.jobs.workers.attempt_loop import Outcome
from p2pmr.jobs.workers.worker import Worker

from .test_crashes import POINTS, TIMING, WORDS, Crash, Frequencies, Fuse, RenewingRunner, UnrulyQueue

capture = functools.cache(code.capture)


class FailingUntilRetried(RenewingRunner):
    def __init__(self, failing):
        super().__init__(Frequencies)
        self.failing, self.publishings = failing, []

    def run(self, job, assignment, go_on):
        if (assignment.stage, assignment.task) == self.failing and not job.spec.revision:
            return Outcome(Failure("wrong"))
        if job.spec.stages[assignment.stage].kind == "publish":
            self.publishings.append((job, assignment))
        return super().run(job, assignment, go_on)


def run_and_retry(stores, output, runner, job_id=None):
    """Does what a user does until the output is whole, and yields the job after each command."""
    options = Options(lines_per_task=2, attempts=1, keep_going=True, overwrite=True)
    if job_id is None:
        request = job_request.Request(*capture(Frequencies), None, WORDS, output, options)
        job_id = submit.submit(stores, request, attended=True).job.id
        Worker(stores, runner, TIMING, threading.Event()).work(job_id)
        yield job_id
    retrying.retry(StoredJob(stores, job_id), Frequencies, {}, print)
    Worker(stores, runner, TIMING, threading.Event()).work(job_id)
    yield job_id


def dies_and_is_finished(opened, point, passes, failing):
    stores = dataclasses.replace(opened, queue=UnrulyQueue(random.Random(point)), least_pause=0)
    output, runner, job_id = f"{point} {passes}", FailingUntilRetried(failing), None
    with contextlib.suppress(Crash):
        for job_id in run_and_retry(Fuse(point, passes).around(stores), output, runner):  # noqa: B007
            pass
        return False
    expected = Counter(" ".join(WORDS).split())
    whole = [f"{word}\t{count}" for word, count in sorted(expected.items())]
    assert not Path(output, "_SUCCESS").exists() or lines(output) == whole
    *_, job_id = run_and_retry(stores, output, runner, job_id)
    handle = p2pmr.JobHandle(job_id, stores).wait()
    assert (listing(output), lines(output)) == (["_SUCCESS", "part-00000"], whole)
    assert handle.counters() == {"words": expected} and not handle.status().failed
    assert not list(Path(stores.default_files).glob(f"{job_id}*"))
    return True


@pytest.mark.parametrize("point", [point for point in POINTS if point.startswith("after")])
def test_a_retry_finishes_whenever_the_last_command_died(point, monkeypatch):
    """It dies at each write that decides something, and at every fifth of the others."""
    monkeypatch.setattr(code, "capture", capture)
    stores, stride = open_stores(), 1 if point == "after put_if_absent" else 5
    failing = itertools.cycle([(0, 1), (1, 0), (2, 1)])
    moments = itertools.count(0, stride)
    assert next(n for n in moments if not dies_and_is_finished(stores, point, n, next(failing)))


def test_a_late_publisher_cannot_bring_the_partial_output_back():
    class Late(FailingUntilRetried):
        def run(self, job, assignment, go_on):
            outcome = super().run(job, assignment, go_on)
            if assignment.publication.is_again and job.spec.stages[assignment.stage].kind == "publish":
                with pytest.raises(p2pmr.BadInput, match="another worker has published"):
                    super().run(*self.publishings[0], lambda _: True)
            return outcome

    list(run_and_retry(open_stores(), "out", Late((0, 1))))
    assert (listing(), lines()[-1]) == (["_SUCCESS", "part-00000"], "e\t1")


def test_a_job_that_was_cancelled_amid_publishing_is_retried():
    class Cancelling(FailingUntilRetried):
        def run(self, job, assignment, go_on):
            outcome = super().run(job, assignment, go_on)
            if assignment.publication.failures:
                job.cancel()
                assert "_PARTIAL" in listing()
                return Outcome(None)
            return outcome

    list(run_and_retry(open_stores(), "out", Cancelling((0, 1))))
    assert (listing(), lines()[-1]) == (["_SUCCESS", "part-00000"], "e\t1")
