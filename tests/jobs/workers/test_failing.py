"""A job that cannot succeed says so soon, and one that is only unlucky goes on."""

import contextlib
import os
import pty
import subprocess
import threading
from itertools import pairwise
from pathlib import Path

import pytest
from job_helpers import (
    COMMAND,
    background,
    echo,
    finish_inline,
    job_file,
    job_with,
    lines,
    report,
    run_here,
    write,
)

import p2pmr
from p2pmr.jobs.inline import InlineRunner
from p2pmr.jobs.lifecycle import resuming
from p2pmr.jobs.state import plan
from p2pmr.jobs.state.job_records import process_space
from p2pmr.jobs.state.progress import Failure, Presence
from p2pmr.jobs.workers.attempt_loop import Outcome, Timing
from p2pmr.jobs.workers.worker import Worker

ECHO = job_with(mapper=echo)


def test_a_typo_fails_the_job_after_a_few_attempts_that_back_off_and_show_on_the_bar():
    write("in", "a\n" * 500), job_file("\ndef mapper(self, _, line): yield lin, 1")
    screen, terminal = pty.openpty()
    words = "job", "run", "job.py", "-i", "in", "-o", "out", "--lines-per-task", "1", "--workers", "2"
    shown = b""
    with subprocess.Popen([*COMMAND, *words], stderr=terminal, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(terminal)
        with open(screen, "rb", 0) as file, contextlib.suppress(OSError):
            while data := file.read(4096):
                shown += data
    assert run.returncode == 1
    assert b" failed: NameError" in shown and b"failed 3 times" in shown
    attempts = p2pmr.list_jobs()[0].status().attempts
    assert len(attempts) <= 6
    tasks = [[a for a in attempts if a.task == task] for task in (0, 1)]
    thrice = next(tries for tries in tasks if [a.outcome for a in tries] == ["failed"] * 3)
    first, second = (later.began - a.began - a.seconds for a, later in pairwise(thrice))
    assert first > 0.45 and second > 0.95


def test_pauses_double_up_to_a_limit():
    assert [plan.retry_pause(0.5, failures) for failures in (1, 2, 3, 7, 5000)] == [0.5, 1, 2, 30, 30]


def test_a_worker_on_which_nothing_works_leaves_the_task_to_an_idle_one():
    job = p2pmr.submit_job(ECHO, items=["a"], output="out", attempts=2)
    job.stored_job.note_presence(
        Presence(name="idle", host="elsewhere", pid=1, expires=job.stored_job.now() + 600)
    )
    stop, send = threading.Event(), job.stored_job.stores.queue.send
    job.stored_job.stores.queue.send = lambda *sent: (send(*sent), stop.set())

    class Broken(InlineRunner):
        def run(self, *_):
            return Outcome(Failure("this host is broken"))

    Worker(job.stored_job.stores, Broken(ECHO), Timing(retry=0), stop).work(job.id)
    assert finish_inline(job, ECHO).status().state == "done"


@pytest.mark.parametrize(
    ("text", "options"),
    [("x\ny\n", {}), ('{bad\n"x"\n', {"input_format": "jsonl"}), ("{\n{\n", {"input_format": "jsonl"})],
)
def test_a_job_that_skips_every_record_fails(text, options):
    job = job_with(mapper=lambda _, text: [(int(text), 1)] * (int(text) > 5))
    with pytest.raises(p2pmr.JobFailed, match=r"map skipped every record as bad \(2 in all\)"):
        run_here(job, write("in", text), skip_bad_records=True, lines_per_task=1, sorted=True, **options)
    assert not Path("out").exists()
    run_here(job, write("in", text + "1\n"), skip_bad_records=True, lines_per_task=1, **options)
    assert lines() == [], "one good record is enough, even if it yields nothing"


def vanish(job, times, task=0):
    for number in range(times):
        job.stored_job.note_presence(
            Presence(
                name=f"{task}-{number}", host=process_space(), pid=2**22 + 1, expires=0, phase=0, task=task
            )
        )


def test_lost_workers_count_by_task_and_only_since_the_last_resume():
    job = p2pmr.submit_job(ECHO, items=["a", "b"], output="out", attempts=1)
    vanish(job, plan.MAX_VANISHED)
    resuming.resume(job.stored_job)
    vanish(job, plan.MAX_VANISHED - 1, task=1)
    assert finish_inline(job, ECHO).status().state == "done"


def test_lost_workers_do_not_count_once_another_task_has_committed():
    job = p2pmr.submit_job(ECHO, items=["a", "b"], output="out", attempts=1)

    def mapper(_, item):
        if item == "a":
            vanish(job, 3 * plan.MAX_VANISHED, task=1)
        yield item, None

    assert finish_inline(job, job_with(mapper=mapper)).status().state == "done"


KILLS_ITS_WORKER = """
    def mapper(self, *_):
        import psutil
        os.kill(psutil.Process().parent().ppid(), 9), os._exit(1)
"""


def test_a_task_that_takes_its_worker_down_fails_its_job_and_lets_the_next_one_run():
    write("in", "a\n"), job_file(KILLS_ITS_WORKER)
    deadly, later = p2pmr.submit_job("job.py", "in", "dead"), p2pmr.submit_job("sort", "in", "out")
    vanish(deadly, plan.MAX_VANISHED - 2)
    for status in (-9, -9, 0):
        with background("worker --until-idle --lease 0.5") as worker:
            assert worker.wait(60) == status
    error = report(f"job wait {deadly.id}", status=1)["error"]
    assert f"map, task 0 ({os.path.abspath('in')}) lost its worker 8 times" in error
    assert later.status().state == "done"


def test_a_job_whose_tasks_are_all_deadly_fails_without_trying_each_of_them():
    write("in", "a\n" * 200), job_file(KILLS_ITS_WORKER)
    deadly = p2pmr.submit_job("job.py", "in", "dead", lines_per_task=1)
    vanish(deadly, plan.MAX_VANISHED - 2, task=150), vanish(deadly, 1, task=100)
    for status in (-9, -9, -9, 0):
        with background("worker --until-idle") as worker:
            assert worker.wait(60) == status
    assert "map, task 150 " in deadly.status().error
    assert [attempt.task for attempt in deadly.status().attempts] == [0, 150, 150]


def test_a_job_goes_on_after_many_workers_were_lost_at_once():
    job = p2pmr.submit_job(ECHO, items=list("abcdefghijkl"), output="out", lines_per_task=1)
    for task in range(2, 12):
        vanish(job, 1, task)
    finish_inline(job, ECHO)
    assert sorted(attempt.task for attempt in job.status().attempts if not attempt.stage) == [*range(12)]
    assert job.status().state == "done"


def test_a_job_goes_on_when_its_fork_server_is_killed():
    job_file("""
        def mapper(self, _, line):
            if line == "b" and not os.path.exists("killed"):
                Path("killed").touch()
                os.kill(os.getppid(), 9), os._exit(1)
            yield line, 1
    """)
    write("in", "a\nb\nc\n")
    handle = p2pmr.run_job("job.py", "in", "out", lines_per_task=1, workers=1)
    assert os.path.exists("killed") and sorted(handle.output()) == ["a\t1", "b\t1", "c\t1"]
