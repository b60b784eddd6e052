"""Leases while the store's clock steps."""

import threading
import time

import pytest
from job_helpers import lines, write
from support import wait_until

import p2pmr
from p2pmr.jobs.inline import InlineRunner
from p2pmr.jobs.programs import code
from p2pmr.jobs.state.leases import sighted
from p2pmr.jobs.state.progress import Presence
from p2pmr.jobs.workers.attempt_loop import Timing
from p2pmr.jobs.workers.worker_in_job import Turn, WorkerInJob

STEPS = [-3600, -5, -1, 0, 1, 5, 3600]


def noted(store_time):
    return Presence(name="w", host="far", pid=1, expires=store_time + 10, lease=10)


@pytest.mark.parametrize("step", STEPS)
def test_a_step_after_the_first_look_changes_nothing(step):
    first = sighted(noted(1000), None, store_time=1001, timer=51)
    assert first.ends == sighted(noted(1000), first, store_time=1002 + step, timer=52).ends == 60


@pytest.mark.parametrize("step", STEPS)
def test_a_step_before_the_first_look_adds_no_more_than_a_lease(step):
    assert sighted(noted(1000), None, store_time=1001 + step, timer=51).ends <= 61


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("writer_knows", [True, False])
def test_a_worker_that_renews_stays_alive_through_a_step(step, writer_knows):
    first = sighted(noted(1000), None, store_time=1000, timer=50)
    renewed = noted(1001 + step * writer_knows)
    assert 60 <= sighted(renewed, first, store_time=1001 + step, timer=51).ends <= 61


def test_an_old_renewal_that_is_seen_late_gives_no_new_lease():
    first = sighted(noted(1000), None, store_time=1000, timer=50)
    assert sighted(noted(1001), first, store_time=1500, timer=550).ends == 61


@pytest.mark.parametrize("store", ["embedded", "redis", "aws"], indirect=True)  # the files have no clock
@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_frozen_worker_s_task_is_taken_over_after_a_step(store, step, monkeypatch):
    job = p2pmr.submit_job("wordcount", write("in", "a\n"), "out", store=store).stored_job
    status, real = job.stores.status, job.stores.status.now
    assert wait_until(lambda: job.stores.queue.receive(job.id, 3600))
    frozen = {"name": "frozen", "host": "far", "pid": 1, "phase": 0, "task": 0, "since": real()}
    began = time.monotonic()
    job.note_presence(Presence(expires=real() + 1, lease=1, **frozen))
    runner = InlineRunner(code.capture("wordcount")[0])
    worker = WorkerInJob(job, "other", runner, Timing(grace=0.1), threading.Event())
    worker.turn()
    monkeypatch.setattr(status, "now", lambda: real() + step)
    wait_until(lambda: worker.turn() and job.attempts())
    assert time.monotonic() - began > 0.9 or store.startswith("aws")  # whose clock tells whole seconds
    wait_until(lambda: worker.turn() is Turn.OVER_OR_REFUSED)
    assert lines() == ["a\t1"]
