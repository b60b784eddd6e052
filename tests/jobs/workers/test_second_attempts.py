import os

import pytest
from job_helpers import echo, job_with

import p2pmr
from p2pmr.jobs.state.job_records import process_space
from p2pmr.jobs.state.progress import Presence, Ticket
from p2pmr.jobs.state.records import Commit, load
from p2pmr.jobs.streaming import flags, shipping, translation
from p2pmr.jobs.workers.attempt_loop import Timing
from p2pmr.jobs.workers.monitor import Monitor


@pytest.mark.parametrize("wanted", [True, False])
def test_a_slow_task_gets_a_second_attempt_only_if_wanted(wanted):
    job = p2pmr.submit_job(job_with(mapper=echo), items=[1, 2], output="o", second_attempts=wanted).stored_job
    phase, now = job.phase(), job.now()
    job.stores.queue.drop(job.id)
    job.commit(phase, 0, Commit(attempt="quick", seconds=0.1))
    here = {"host": process_space(), "pid": os.getpid()}
    job.note_presence(Presence(name="slow", expires=now + 99, phase=0, task=1, since=now - 99, **here))
    Monitor(job, "idle", Timing()).requeue(phase, {1})
    lease = job.stores.queue.receive(job.id, 1)
    assert (lease and load(lease.body, Ticket)) == (Ticket(0, 1, True) if wanted else None)


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("-Dmapreduce.map.speculative=true", True),
        ("-Dmapreduce.map.speculative=false -Dmapreduce.reduce.speculative=true", False),
        ("-Dmapred.reduce.tasks.speculative.execution=false", False),
        ("--no-second-attempts", False),
    ],
)
def test_streaming_takes_hadoops_switches(words, wanted):
    given = flags.parse(f"-input i -output o -mapper cat {words}".split())
    found = translation.translate(given, shipping.ShippedFiles())
    assert (found.options.second_attempts, found.ignored) == (wanted, [])
