"""What holds for every engine, on a real cluster of two members with one worker each.

The second member has a folder `own` that is not everybody else's.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from held_jobs import HELD, finish_held_job, wait_for_holders, write_held_job
from hosts import DASK, RAY, RAY_SETTINGS, Host, dask_scheduler, dask_worker, ray_node, with_own
from job_helpers import job_file, parts, write
from support import P2PMR, cli, need_module, one_line_error, worker_of

pytestmark = pytest.mark.slow

TEXT = "".join(f"w{n % 97} é{n % 13} x{n}\n" for n in range(3000))
PROGRAM = """
import sys, p2pmr
from p2pmr.mrjob import MRJob

class Lengths(MRJob):
    def mapper(self, _, line):
        yield len(line), 1
    def reducer(self, length, ones):
        yield length, sum(ones)

if __name__ == "__main__":
    class Squares(p2pmr.Job):
        def mapper(self, _, number):
            yield number % 3, number**2

    engine = sys.argv[1]
    print(list(p2pmr.run_job(Squares, items=range(5), output=f"squares-{engine}", engine=engine).output()))
    with Lengths(["-r", engine, "--no-conf", "text"]).make_runner() as runner:
        runner.run()
        print(b"".join(runner.cat_output()))
"""


@pytest.fixture(scope="module", params=["pool", "ray", "dask"])
def started(request, tmp_path_factory):
    engine, folder = request.param, tmp_path_factory.mktemp("cluster")
    apart = with_own(folder / "own", standing_in=folder / "second")
    settings = {"P2PMR_HOME": str(folder / "home")}
    # A short path, since Ray keeps sockets there.
    with tempfile.TemporaryDirectory() as scratch, Host() as host:
        if engine == "ray":
            need_module("ray")
            settings |= RAY_SETTINGS | {"RAY_ADDRESS": RAY, "RAY_worker_niceness": "0"}
            *first, second = ray_node(1, scratch=scratch), ray_node(1)
        elif engine == "dask":
            need_module("distributed")
            settings |= {"DASK_SCHEDULER_ADDRESS": DASK, "DASK_TEMPORARY_DIRECTORY": scratch}
            *first, second = dask_scheduler(), dask_worker(1), dask_worker(1)
        else:
            settings["P2PMR_PEER"] = "127.0.0.1:7470"
            peer = ["taskset", "-c", min(os.sched_getaffinity(0)), *P2PMR, "peer", "--allow-exec", "--name"]
            first = [([*peer, "first"], "is ready")]
            second = [*peer, "second", "--listen", "127.0.0.1:0", "--join", "127.0.0.1:7470"], "is ready"
        for command, ready in [*first, ([*apart, *second[0]], second[1])]:
            host.spawn(*command, until=ready, env=os.environ | settings, cwd=scratch)
        yield SimpleNamespace(engine=engine, host=host, own=folder / "own", settings=settings)


@pytest.fixture
def cluster(started, workplace, monkeypatch):
    for name, value in (started.settings | {"P2PMR_STORE": os.path.abspath("store")}).items():
        monkeypatch.setenv(name, value)
    return started


def only_on(engine):
    return pytest.mark.parametrize("started", [engine], indirect=True)


def on(cluster, *words, prefix=(), **options):
    return cli(*words, "--engine", cluster.engine, prefix=(*cluster.host.prefix, *prefix), **options)


def test_every_kind_of_job_gives_the_same_bytes_as_here(cluster):
    write("text", TEXT)
    write("helper.py", "def key(word):\n    return word.upper()\n"), write("suffix", "!")
    job_file(
        """
        side_files = ["suffix"]

        def mapper(self, _, line):
            import helper
            for word in line.split():
                yield helper.key(word) + Path(self.side_file("suffix")).read_text(), self.random.random()
        """
    )
    write("map.sh", "#!/bin/sh\ntr ' ' '\\n'\n")
    commands = [
        "job run job.py -i text --reducers 2 --sorted --split-size 8K -o",
        "job run wordcount -i text --reducers 3 --split-size 8K -o",
        "streaming -input text -files map.sh -mapper map.sh -reducer uniq -numReduceTasks 2 -output",
    ]
    # No engine knows one kind of job from another, so one of them stands for all.
    for number, words in enumerate(commands if cluster.engine == "pool" else commands[:1]):
        cli(*words.split(), f"here{number}")
        assert "without" not in on(cluster, *words.split(), f"there{number}").stderr
        assert parts(f"there{number}") == parts(f"here{number}")


@only_on("dask")
def test_the_python_api_and_mrjob_programs_take_an_engine(cluster):
    write("text", TEXT), write("program.py", PROGRAM)
    here, there = (
        subprocess.run([*cluster.host.prefix, sys.executable, "program.py", engine], capture_output=True)
        for engine in ("local", cluster.engine)
    )
    assert (there.stderr, there.returncode) == (b"", 0)
    assert there.stdout == here.stdout != b""


def test_map_runs_on_the_cluster(cluster):
    write("helper.py", "def inverse(x):\n    return 1 / x\n")
    write(
        "sweep.py",
        "import os, sys, helper, p2pmr\n"
        "f = lambda x: os._exit(1) if x == 1 else print('at', x) or (helper.inverse(x), os.getppid())\n"
        "zero, one, (half, parent) = p2pmr.map(f, range(3), engine=sys.argv[1], on_error='record')\n"
        "print(repr(zero.error), one, half, parent == os.getpid(), p2pmr.list_jobs(), p2pmr.list_kept())",
    )
    command = [*cluster.host.prefix, sys.executable, "sweep.py", cluster.engine]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == (
        "ZeroDivisionError('division by zero') item 1 (1) failed: its process exited with status 1 "
        "0.5 False [] []\n"
    ), done.stderr
    assert "at 2\n" in done.stderr


def test_workers_outlive_the_submitter_and_a_lost_one_is_replaced(cluster):
    write_held_job()
    job = cli("job", "submit", *HELD).stdout.strip()
    cli("job", "cancel", job)
    submitter = cluster.host.spawn(*P2PMR, "job", "resume", job, "--engine", cluster.engine)
    lost, _ = wait_for_holders(2)
    assert submitter.pid not in [each.pid for each in lost.parents()]
    submitter.send_signal(signal.SIGKILL)
    submitter.wait()
    worker_of(lost).kill()
    if cluster.engine != "dask":  # there the task may wait for the other worker's thread
        wait_for_holders(2, without=[lost])
    finish_held_job()


def test_a_member_with_another_folder_of_that_name_is_named_and_left_out(cluster):
    write_held_job()
    done = on(cluster, "job", "submit", *HELD, "--store", cluster.own / "store")
    assert "goes on without" in done.stderr
    assert "give a --store that every host reaches" in done.stderr
    wait_for_holders(1)
    finish_held_job()


def test_if_no_member_can_work_that_is_said_at_the_start(cluster):
    write("text", "a\n")
    alone = with_own(Path("mine").resolve(), standing_in=Path("only-here").resolve())
    words = "job", "run", "wordcount", "-i", "text", "-o", "out", "--store", "mine/store"
    said = on(cluster, *words, prefix=alone, status=3).stderr
    assert "can work on job" in said
    assert "such as redis://" in said
    assert sorted(os.listdir()) == ["mine", "only-here", "text"]
    assert os.listdir("mine") == []
    (job,) = json.loads(cli("job", "list", "--json", "--store", "only-here/store").stdout)
    assert job["state"] == "cancelled"


@pytest.mark.parametrize("started", ["ray", "dask"], indirect=True)
def test_a_client_with_another_python_gets_one_line_and_stores_nothing(cluster):
    pretend = {
        "ray": "import ray; ray._private.utils.compute_version_info = lambda: (ray.__version__, '3.99.0')",
        "dask": "import p2pmr.jobs.lifecycle.compatibility as compatibility; compatibility.PYTHON = '3.99'",
    }
    program = f"{pretend[cluster.engine]}; import p2pmr.cli; p2pmr.cli.main()"
    words = "job", "run", "wordcount", "-i", write("text", "a\n"), "-o", "out", "--engine", cluster.engine
    done = subprocess.run([*cluster.host.prefix, sys.executable, "-c", program, *words], capture_output=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 3 and b"Python" in line and b"3.99" in line
    assert os.listdir() == ["text"]


def test_a_retry_brings_new_code_and_a_new_side_folder(cluster):
    write("numbers", "1\n0\n"), write("model/deep/top", "6")
    body = """
        def mapper(self, _, line):
            yield line, int(Path(self.side_file("model"), "deep/top").read_text()) // int(line)
    """
    words = f"job run {job_file(body)} -i numbers -o out --lines-per-task 1 --side-file model --attempts 1"
    job = json.loads(on(cluster, *words.split(), "--keep-going", "--json", status=1).stdout)
    assert job["state"] == "partial"
    job_file(body.replace("// int(line)", "+ 1")), write("model/deep/top", "40")
    on(cluster, "job", "retry", job["id"])
    assert parts() == [b"1\t6\n", b"0\t41\n"]


def test_a_wrong_address_stores_nothing(cluster):
    write("text", "a\n")
    words = "job", "run", "wordcount", "-i", "text", "-o", "out", "--address", "127.0.0.1:1"
    assert "127.0.0.1:1" in on(cluster, *words, status=3).stderr
    assert os.listdir() == ["text"]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("--engine ray", "pip install 'p2pmr[ray]'"),
        ("--engine dask", "pip install 'p2pmr[dask]'"),
        ("--on web1", "--engine pool"),
        ("--address 127.0.0.1:1", "--engine pool, ray or dask"),
        ("--engine ray --workers 0", "1 or more"),
    ],
)
def test_mistakes_are_named(options, remedy):
    for name in ("ray", "dask"):
        write(f"absent/{name}.py", f"raise ModuleNotFoundError(name={name!r})")
    words = f"job run wordcount -i text -o out {options}".split()
    assert remedy in one_line_error(*words, env=os.environ | {"PYTHONPATH": "absent"})
