"""Real processes, through the command line and the Python API."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from job_helpers import background, command, job_file, lines, listing, parts, report, run_here, write
from support import is_running, wait_until

import p2pmr
from p2pmr.process import resources

RUN = "job run job.py -i in -o out"
# Notes each call, and waits at the line "wait" for as long as the file `hold` is there.
HELD = """
    def mapper(self, _, line):
        with open("calls", "a") as calls:
            calls.write(line + "\\n")
        while line == "wait" and os.path.exists("hold"):
            time.sleep(0.01)
        self.increment_counter("lines", "all")
        yield line, 1
    aggregate = "sum"
"""


def calls():
    return Path("calls").read_text().split() if Path("calls").exists() else []


def only_job():
    (job,) = report("job list")
    return job["id"]


def stored_files(home):
    return [path for folder in ("files", "scratch") for path in (home / "jobs" / folder).glob("*")]


def kill_midway(extra=""):
    job_file(HELD), write("in", "a\nb\nwait\nc\n"), write("hold", "")
    with background(f"{RUN} --lines-per-task 1 --workers 1{extra}") as submitter:
        wait_until(lambda: "wait" in calls())
        children = psutil.Process(submitter.pid).children(recursive=True)
    wait_until(lambda: not any(is_running(child.pid) for child in children))
    os.unlink("hold")


def test_a_job_from_start_to_removal(home):
    job_file("""
        def mapper(self, _, line):
            print("saw", line, "\\x1b[2J")
            with self.timer("thinking"):
                self.increment_counter("lines", "all")
            yield line, self.args["tag"]
        def reducer(self, key, tags):
            yield key, list(tags)
    """)
    write("in", "b\na\nb\n")
    job = command("job submit job.py -i in -o out --arg tag=x=y --reducers 2 --sorted").stdout.strip()
    assert report(f"job status {job}")["state"] == "running"
    command(f"job wait {job} --timeout 0", status=1)
    os.unlink("job.py")
    command("worker --until-idle")
    done = report(f"job wait {job}")
    assert (done["id"], done["state"], done["counters"]) == (job, "done", {"lines": {"all": 3}})
    assert command(f"job output {job}").stdout == 'a\t["x=y"]\nb\t["x=y", "x=y"]\n'
    assert "saw a \\x1b[2J" in command(f"job logs {job}").stdout
    shown = command(f"job status {job}").stdout
    assert all(part in shown for part in ("reduce partition", "records in", "2 won", "thinking", "lines"))
    assert stored_files(home) == []
    command(f"job rm {job}")
    assert "no job" in command(f"job status {job}", status=2).stderr
    assert (report("job list"), listing()) == ([], ["_SUCCESS", "part-00000", "part-00001"])


@pytest.mark.parametrize("again", [f"{RUN} --lines-per-task 1", "job resume {}"])
def test_a_killed_submitter_costs_only_the_task_in_hand(again):
    kill_midway()
    job = only_job()
    done = report(again.format(job))
    assert (done["id"], done["counters"]) == (job, {"lines": {"all": 4}})
    assert sorted(calls()) == ["a", "b", "c", "wait", "wait"]
    assert lines() == ["a\t1", "b\t1", "c\t1", "wait\t1"]


def test_changed_code_starts_afresh():
    kill_midway()
    job = only_job()
    job_file(HELD.replace("yield line, 1", "yield line, 2"))
    assert "starting afresh" in command(f"{RUN} --lines-per-task 1").stderr
    assert lines() == ["a\t2", "b\t2", "c\t2", "wait\t2"]
    assert p2pmr.JobHandle(job).status().state == "cancelled"


def test_anything_that_shapes_the_result_makes_a_new_job():
    write("job.py", "import p2pmr\nclass J(p2pmr.Job):\n  def mapper(self, *_):\n    import helper")
    (
        write("helper.py", "import inner.part"),
        write("inner/part.py", "A = 1"),
        write("side", "1"),
        write("in", "a" * 3000),
    )

    def submitted(**options):
        return p2pmr.submit_job("job.py", "in", "out", side_files=["side"], **options).id

    ids = [submitted()]
    assert submitted(memory="64MiB") == ids[0]
    for name, content in (("inner/part.py", "A = 2"), ("side", "2"), ("in", "a" * 1500 + "b" + "a" * 1499)):
        write(name, content)
        ids.append(submitted())
    ids += [submitted(args={"a": "1"}), submitted(reducers=2), submitted(seed=1)]
    assert len(set(ids)) == 7


def test_an_input_that_was_edited_is_never_mixed_in():
    handle = p2pmr.submit_job("wordcount", write("in", "a\n" * 3000), "out", attempts=1)
    write("in", "a\n" * 1500 + "b\n" + "a\n" * 1499)
    assert "has changed since" in command(f"job resume {handle.id}", status=2).stderr
    command("worker --until-idle")
    with pytest.raises(p2pmr.JobFailed, match="has changed since"):
        handle.wait()


def test_helpers_and_side_files_travel_with_the_job():
    job_file(
        """
        side_files = ["factor.txt"]
        def mapper(self, _, line):
            from tools.scale import scaled
            yield scaled(line, Path(self.side_file("factor.txt")).read_text()), None
    """,
        "code/job.py",
    )
    write("code/tools/scale.py", "def scaled(a, b): return int(a) * int(b)"), write("code/factor.txt", "6")
    handle = p2pmr.submit_job("code/job.py", write("in", "7"), "out")
    write("code/tools/scale.py", "broken("), write("code/factor.txt", "0")
    assert list(handle.resume().output()) == ["42"]


def test_a_script_that_defines_its_job_resumes_too():
    write(
        "sweep.py",
        """
import os, p2pmr
class Sweep(p2pmr.Job):
    def mapper(self, _, n):
        with open("calls", "a") as calls:
            calls.write(f"{n} ")
        yield n, 1 / (n - os.path.exists("bad") * 2)
handle = p2pmr.run_job(Sweep, items=[1, 2], output="out", format="jsonl", workers=1, attempts=1)
print(list(handle.output()))
""",
    )
    write("bad", "")
    failed = subprocess.run([sys.executable, "sweep.py"], capture_output=True, text=True)
    assert "item 1" in failed.stderr and "ZeroDivisionError" in failed.stderr
    os.unlink("bad")
    assert subprocess.check_output([sys.executable, "sweep.py"], text=True) == "[(1, -1.0), (2, 0.5)]\n"
    assert calls() == ["1", "2", "2"]


@pytest.mark.parametrize(
    ("code", "causes"),
    [
        ("1 / 0", ["in, line 2", "job.py", "1 / 0", "ZeroDivisionError"]),
        ("raise StopIteration", ["in, line 2", "StopIteration"]),
        ("sys.exit(0)", ["in, line 2", "SystemExit"]),
        ("print('last words'); os._exit(0)", ["exited with status 0", "last words"]),
        ("os.kill(os.getpid(), signal.SIGSEGV)", ["Segmentation fault", "in mapper"]),
        ("__import__('re').match('(a*)*b', 'a' * 99)", ["no progress for 1 s"]),
    ],
)
def test_a_task_that_keeps_failing_fails_the_job(code, causes):
    job_file(f"""
        def mapper(self, _, line):
            if line == "bad":
                open("calls", "a").write("call ")
                {code}
            yield line, 1
    """)
    write("in", "good\nbad\n")
    failed = command(f"{RUN} --attempts 2 --json" + " --task-timeout 1" * ("match" in code), status=1)
    assert '"state": "failed"' in failed.stdout
    assert all(cause in failed.stderr for cause in (os.path.abspath("in"), "failed 2 times", *causes)), (
        failed.stderr
    )
    assert "bulk" not in failed.stderr or "SEGV" in code
    assert (len(calls()), Path("out").exists()) == (2, False)


def test_a_failed_attempt_leaves_no_record_and_no_count_and_a_slow_one_is_not_a_hung_one():
    job_file("""
        def mapper(self, _, line):
            self.increment_counter("lines", "all")
            yield line, self.random.random()
            if line == "9" and not os.path.exists("first"):
                Path("first").write_text(str(self.random.random()))
                raise OSError("once")
            if os.path.exists("first"):
                time.sleep(0.15)
        def mapper_final(self):
            yield "same", self.random.random() == float(Path("first").read_text())
    """)
    write("in", "\n".join("0123456789"))
    assert report(f"{RUN} --task-timeout 1")["counters"] == {"lines": {"all": 10}}
    assert (len(lines()), lines()[-1]) == (11, "same\ttrue")


def test_a_file_that_dies_on_import_and_one_that_prints_a_lot():
    write("in", "a"), write("job.py", "import no_such_module")
    assert "job.py, line 1: ModuleNotFoundError" in command(RUN, status=2).stderr
    assert not Path("out").exists()
    job_file("""
        def mapper_init(self):
            sys.stderr.write("x" * 5_000_000)
        def mapper(self, _, line):
            yield line, "grpc" in sys.modules
    """)
    assert len(command(RUN).stderr) < 1000
    assert lines() == ["a\tfalse"]


@pytest.mark.slow
def test_one_worker_is_killed_and_one_frozen_past_the_end(home):
    job_file("""
        def mapper(self, _, line):
            self.increment_counter("lines", "all")
            yield random.random(), line
            if os.path.exists("hold"):
                import psutil
                Path(f"held{psutil.Process().parent().ppid()}").touch()
                time.sleep(99) if line == "0" else None
                while os.path.exists("hold"):
                    time.sleep(0.01)
        def reducer(self, _, lines):
            for line in lines:
                yield int(line), None
    """)
    write("in", "\n".join(map(str, range(40)))), write("hold", "")
    handle = p2pmr.submit_job("job.py", "in", "out", lines_per_task=10, reducers=3)
    with background("worker --lease 2") as killed:
        wait_until(Path(f"held{killed.pid}").exists)
        with background("worker --lease 2 --until-idle") as frozen:
            wait_until(Path(f"held{frozen.pid}").exists)
            assert all("map, task" in worker.activity for worker in handle.status().workers)
            killed.kill(), killed.wait()
            freeze(frozen, handle)
            os.unlink("hold")
            command("worker --until-idle")
            before = parts(), [path.stat().st_mtime_ns for path in (Path("out"), *Path("out").iterdir())]
            frozen.send_signal(signal.SIGCONT)
            assert frozen.wait(30) == 0
    assert before == (parts(), [path.stat().st_mtime_ns for path in (Path("out"), *Path("out").iterdir())])
    assert sorted(map(int, lines())) == list(range(40))
    assert (handle.counters(), stored_files(home)) == ({"lines": {"all": 40}}, [])


def freeze(worker, handle):
    """At a moment when it does not hold SQLite's lock, which is a case of its own."""
    import sqlite3

    with sqlite3.connect(Path(handle.stored_job.stores.url, "jobs.sqlite"), isolation_level=None) as lock:
        lock.execute("BEGIN IMMEDIATE")
        worker.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
    lock.close()


def test_a_straggler_gets_a_second_attempt():
    from p2pmr.jobs.workers.attempt_loop import Timing
    from p2pmr.jobs.workers.local import LocalWorkers

    job_file("""
        def mapper(self, _, line):
            if line == "slow" and not os.path.exists("once"):
                Path("once").touch()
                time.sleep(99)
            yield line, None
    """)
    handle = p2pmr.submit_job("job.py", write("in", "slow\nquick\n"), "out", lines_per_task=1)
    with LocalWorkers(2) as local:
        local.work(handle.stored_job.stores, handle.id, timing=Timing(straggler=0.5, idle=0.02))
    assert lines() == ["slow", "quick"]
    attempts = [a.outcome for a in handle.status().attempts if (a.stage, a.task) == (0, 0)]
    assert sorted(attempts) == ["stopped", "won"]  # whichever was first to map is the straggler


def test_cancel_stops_the_work_and_rm_deletes_its_data(home):
    job_file(HELD), write("in", "a\nwait\n"), write("hold", "")
    with background(f"{RUN} --lines-per-task 1 --workers 1") as submitter:
        wait_until(lambda: "wait" in calls())
        job = only_job()
        with pytest.raises(p2pmr.BadInput, match="is at work on the output"):
            p2pmr.submit_job("sort", "in", "out")
        command(f"job cancel {job}")
        assert submitter.wait(30) == 1
    assert report(f"job wait {job}", status=1)["state"] == "cancelled"
    assert stored_files(home)
    p2pmr.JobHandle(job).remove()
    assert (stored_files(home), Path("out").exists()) == ([], False)


def test_the_bytes_do_not_depend_on_workers_or_hash_seeds():
    job_file("""
        def mapper(self, _, line):
            for key in ("text", None, ("a", None, 1), line):
                yield key, int(line) / 7
        def reducer(self, key, values):
            yield key, list(values)
    """)
    write("in", "\n".join(map(str, range(30))))
    for workers in (1, 3):
        line = f"job run job.py -i in -o out{workers} --workers {workers} --reducers 4 --split-size 9"
        command(line, env={**os.environ, "PYTHONHASHSEED": "random"})
    assert parts("out1") == parts("out3")
    assert len(lines("out3")) == 33


def test_a_full_disk_is_an_error_and_the_old_output_stays():
    (
        write("in", b"".join(b"%09d\n" % n for n in range(300_000))),
        write("out/part-00000", "old\n"),
        write("out/_SUCCESS", ""),
    )
    line = "job run sort -i in -o out --overwrite --split-size 9MB --attempts 1"
    failed = command(line, status=1, prefix=["prlimit", f"--fsize={1 << 20}"])
    assert "cannot write to" in failed.stderr and "File too large" in failed.stderr
    assert lines() == ["old"]
    assert "resuming" in command(line).stderr
    assert len(lines()) == 300_000


def test_overwriting():
    run_here("wordcount", write("in", "a b c d e f"), reducers=5)
    with pytest.raises(p2pmr.BadInput, match="overwrite=True"):
        run_here("wordcount", "in", reducers=5)
    run_here("wordcount", "in", reducers=2, overwrite=True)
    assert (listing(), len(lines())) == (["_SUCCESS", "part-00000", "part-00001"], 6)


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("data/in", "data/in"),
        ("data", "data"),
        ("data/in", "link"),
        ("link/in", "data"),
        ("data/in", "."),
        ("data/in", "links"),
        ("links/in", "links"),
        ("data/in", "../home"),
    ],
)
def test_an_output_that_is_holds_or_links_to_the_input_is_refused(source, output):
    (
        write("data/in", "precious"),
        os.mkdir("links"),
        os.symlink("data", "link"),
        os.symlink("../data/in", "links/in"),
    )
    with pytest.raises(p2pmr.BadInput, match="choose another output"):
        p2pmr.submit_job("sort", source, output, overwrite=True)
    assert Path("links/in").read_text() == "precious"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nosuch -i in -o out", "wordcount"),
        ("sort -i absent -o out", "absent"),
        ("grep -i in -o out", "--arg pattern"),
        ("grep -i in -o out --arg pattern=(", "pattern"),
        ("sort -i in -o out --memory lots", "--memory must be a size"),
        ("sort -i in -o out --store ftp://127.0.0.1", "must be a folder"),
        ("sort -i in -o in/out", "not a folder"),
    ],
)
def test_bad_usage_runs_nothing(line, message):
    write("in", "a")
    assert message in command(f"job run {line}", status=2).stderr


def test_a_terminal_gets_a_bar_for_each_phase():
    job_file("""
        def mapper(self, _, line):
            time.sleep(0.25)
            yield line, 1
        def reducer(self, key, _):
            time.sleep(0.25)
    """)
    write("in", "a")
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "p2pmr", *RUN.split()], stderr=theirs, env={**os.environ, "TERM": "xterm"}
    )
    shown = b""
    while b"is done" not in shown:
        shown += os.read(ours, 1 << 16)
    assert process.wait() == 0
    os.close(ours), os.close(theirs)
    assert b"map " in shown and b"reduce " in shown and b"0/1" in shown


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 8), ("150000 100000", 2), ("900000 50000", 8)])
def test_workers_by_default_keep_to_a_container_s_quota(tmp_path, monkeypatch, quota, cores):

    (tmp_path / "cpu.max").write_text(quota + "\n")
    monkeypatch.setattr(resources, "_CGROUP", tmp_path)
    monkeypatch.setattr(resources.os, "sched_getaffinity", lambda _: range(8))
    assert resources.cores() == cores


def test_python_lists_the_jobs_of_a_store_oldest_first():
    assert p2pmr.list_jobs() == []
    ids = [p2pmr.submit_job("sort", write("in", "a\n"), output).id for output in "zab"]
    p2pmr.submit_job("sort", "in", "out", store="other")
    p2pmr.JobHandle(ids.pop(1)).remove()
    assert [(job.id, job.status().state) for job in p2pmr.list_jobs()] == [(id, "running") for id in ids]


def test_a_worker_that_leaves_a_job_undone_does_the_rest_and_does_not_report_success():
    left = p2pmr.submit_job("sort", write("in", "a\n"), "left", files="files")
    left.stored_job.mark_for_cluster()
    Path("files").rename("elsewhere")
    p2pmr.submit_job("sort", "in", "out")
    assert f"cannot work on job {left.id}" in command("worker --until-idle", status=3).stderr.splitlines()[-1]
    assert (left.status().state, lines()) == ("running", ["a"])


def test_a_task_cannot_read_the_command_s_input_or_write_to_its_output():
    job_file("""
        def mapper(self, *_):
            os.write(1, b"noise")
            yield "read", sys.stdin.read()
    """)
    write("in", "a\n")
    assert (command(RUN, input="typed").stdout, lines()) == ("", ["read\t"])
