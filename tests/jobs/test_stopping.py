"""A job that is stopped stays so, an old --overwrite spares newer files, and a replaced job's data goes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from job_helpers import (
    COMMAND,
    command,
    finish_inline,
    job_file,
    lines,
    listing,
    objects_in,
    run_here,
    upload,
    write,
)
from support import wait_until

import p2pmr
from p2pmr.jobs.programs import code

HELD = """
def mapper(self, _, line):
    while not os.path.exists("go"):
        Path("waiting").touch()
        time.sleep(0.02)
    yield line, 1
"""
MRJOB = """
import pathlib, time
from p2pmr.mrjob import MRJob
class Held(MRJob):
    def mapper(self, _, line):
        pathlib.Path({!r}).touch()
        time.sleep(600)
if __name__ == "__main__":
    Held.run()
"""
RUN = [*COMMAND, "job", "run", "job.py", "-i", "in", "-o", "out"]
PROGRAM = [sys.executable, "-c", "import p2pmr; p2pmr.run_job('job.py', 'in', 'out')"]


def interrupt(words, number, when=Path("waiting").exists):
    as_in_a_terminal = ["env", "--default-signal=INT,HUP", *words]
    with subprocess.Popen(as_in_a_terminal, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(when, 60)
            process.send_signal(number)
            return process.communicate(timeout=60)[1]
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("kind", "number"),
    [
        ("command", signal.SIGINT),
        ("command", signal.SIGHUP),
        ("program", signal.SIGINT),
        ("program", signal.SIGTERM),
        ("streaming", signal.SIGTERM),
        ("mrjob", signal.SIGHUP),
    ],
)
def test_an_interrupted_job_is_stopped_until_it_is_resumed(kind, number):
    write("in", "a\n"), job_file(HELD), write("mr.py", MRJOB.format(os.path.abspath("waiting")))
    mapper = f"sh -c 'touch {os.path.abspath('waiting')}; exec sleep 600'"
    words = {
        "command": RUN,
        "program": PROGRAM,
        "streaming": [*COMMAND, "streaming", "-input", "in", "-output", "out", "-mapper", mapper],
        "mrjob": [sys.executable, "mr.py", "--no-conf", "in", "-o", "out"],
    }
    interrupt(words[kind], number)
    (job,) = p2pmr.list_jobs()
    assert job.status().state == "cancelled"
    if (kind, number) == ("command", signal.SIGINT):
        write("go", "")
        command("worker --until-idle")
        assert not Path("out").exists()
        assert list(job.resume(1).output()) == ["a\t1"]


def test_an_interrupted_wait_leaves_the_job_running():
    job = p2pmr.submit_job("sort", write("in", "a"), "out")
    # The file is closed here, since its finalizer would swallow a KeyboardInterrupt.
    waiting = (
        "import p2pmr.cli, p2pmr.jobs.handle as h\n"
        "h.time.sleep = lambda seconds, sleep=h.time.sleep: (open('waiting', 'w').close(), sleep(seconds))\n"
    )
    said = interrupt(
        [sys.executable, "-c", waiting + "p2pmr.cli.main()", "job", "wait", job.id], signal.SIGINT
    )
    assert "the job goes on" in said
    assert job.status().state == "running"


@pytest.mark.parametrize("newer", ["out/notes", "out/old", "out/inner/notes"])
def test_an_old_overwrite_spares_newer_files_until_it_is_given_again(newer):
    write("in", "a"), write("out/old", "old"), write("out/inner/old", "old")
    job = p2pmr.submit_job("sort", "in", "out", overwrite=True, attempts=1)
    write(newer, "precious")
    with pytest.raises(p2pmr.JobFailed, match=f"holds '{newer[4:]}', which came or changed after"):
        finish_inline(job, code.capture("sort")[0])
    with pytest.raises(p2pmr.BadInput, match="came or changed after"):
        job.resume(1)
    assert Path(newer).read_text() == "precious"
    assert run_here("sort", "in", overwrite=True).id == job.id
    assert (listing(), lines()) == (["_SUCCESS", "part-00000"], ["a"])


def test_an_old_overwrite_spares_newer_objects(bucket):
    upload(write("old", "old"), f"{bucket}/out/old")
    job = p2pmr.submit_job("sort", write("in", "a"), f"{bucket}/out", overwrite=True, attempts=1)
    upload("old", f"{bucket}/out/new")
    with pytest.raises(p2pmr.JobFailed, match="holds 'new'"):
        finish_inline(job, code.capture("sort")[0])
    assert set(objects_in(f"{bucket}/out")) == {"old", "new"}


@pytest.mark.parametrize("has_newer", [False, True])
def test_removing_a_half_published_job_finishes_the_swap_only_if_nothing_newer_is_lost(has_newer):
    write("in", "a"), write("out/old", "old")
    job = p2pmr.submit_job("sort", "in", "out", overwrite=True)
    write(f"out/.p2pmr-{job.id}/ready/new/_SUCCESS", ""), os.mkdir(f"out/.p2pmr-{job.id}/ready/clearing")
    if has_newer:
        write("out/notes", "precious")
    job.remove()
    assert listing() == (["notes", "old"] if has_newer else ["_SUCCESS"])


def test_a_replaced_job_keeps_its_logs_and_no_data():
    write("in", "a\n")
    body = "\ndef mapper(self, _, line): yield line, 1\ndef reducer(self, key, _): yield key, 1 / {}"
    with pytest.raises(p2pmr.JobFailed):
        p2pmr.run_job(job_file(body.format(0)), "in", "out", attempts=1, files="files", workers=1)
    (old,) = p2pmr.list_jobs()
    assert os.listdir("files") == [old.id]
    new = run_here(job_file(body.format(1)), "in", files="files")
    assert os.listdir("files") == []
    assert "ZeroDivisionError" in old.logs()
    with pytest.raises(p2pmr.BadInput, match=f"job {new.id} has taken over"):
        old.resume(1)
