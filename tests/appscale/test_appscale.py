import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import ROOT, is_running, need, wait_until, worker_of

from p2pmr import BadInput, JobFailed, UnknownJob, appscale
from p2pmr.appscale import getAllIPs, getMRLogs, getMROutput, locations, putMRInput, runMRJob, writeTempFile
from p2pmr.jobs import inputs
from p2pmr.jobs.stores import open_stores
from p2pmr.jobs.workers.local import LocalWorkers


def script(name, text):
    Path(name).write_text(text)
    return str(Path(name).resolve())


def is_detached(process):
    with suppress(psutil.NoSuchProcess):
        return "p2pmr.jobs.workers.local" in " ".join(process.cmdline())


def wait_for_workers_to_end():
    wait_until(lambda: not any(map(is_detached, psutil.Process().children())))


@pytest.fixture(autouse=True)
def three_nodes(monkeypatch):
    monkeypatch.setattr(appscale.nodes, "cores", lambda: 3)
    yield
    wait_for_workers_to_end()


def test_the_example():
    need("ruby")
    done = subprocess.run([sys.executable, ROOT / "tasks/appscale/main.py", "3001"], capture_output=True)
    results = dict(line.split(b"\t") for line in done.stdout.splitlines())
    assert results[b"count"] == b"3001"
    assert 1300 < float(results[b"sum"]) < 1700
    assert done.stderr.count(b"drew the numbers") == len(os.sched_getaffinity(0))


@pytest.mark.slow
def test_a_job_outlives_its_starter_and_its_workers(monkeypatch):
    monkeypatch.setattr(appscale, "_UNATTENDED_SECONDS", 0.1)
    script("map.sh", 'echo $PPID > "$here/pid"; until test -e "$here/go"; do sleep 0.02; done; cat')
    script("reduce.py", "import sys\nprint(sys.stdin.read().upper(), end='')")
    putMRInput("é\t1\n", "/data/in,[1]")
    config = {"here": os.getcwd()}
    start = f"from p2pmr.appscale import *; runMRJob('map.sh', 'reduce.py', 'data/in,[1]', 'out', {config})"
    subprocess.run([sys.executable, "-c", start], check=True, capture_output=True)
    assert ": running" in getMRLogs("out")
    child = int(wait_until(lambda: Path("pid").exists() and Path("pid").read_text()))
    worker_of(psutil.Process(child)).send_signal(signal.SIGKILL)
    wait_until(lambda: not is_running(child))
    Path("go").touch()
    assert getMROutput("out") == "É\t1\n"


def test_each_chosen_node_has_a_task_and_an_output_can_be_an_input():
    need("awk")
    count = script(
        "count.awk", 'END { print "lines\\t" NR; print "reporter:counter:g,maps,1" > "/dev/stderr" }'
    )
    putMRInput("a long first line, so that bytes would not divide evenly\nb\nc\nd\n", "in")
    excluded = writeTempFile(".txt", getAllIPs()[0] + "\n")
    runMRJob(count, "NONE", "in", "out", {"mapred.hosts.exclude": excluded, "my.flag": True})
    os.remove(excluded)
    assert getMROutput("out") == "lines\t2\nlines\t2\n"
    for expected in ("nodes: 127.0.0.2, 127.0.0.3\n", "-D my.flag=true", "g: maps = 2"):
        assert expected in getMRLogs("out")

    failing = script("fail.sh", "cat >&2; exit 9")
    runMRJob(
        failing,
        count,
        "out",
        "next",
        {"mapred.map.max.attempts": 1, "mapred.hosts": script("one", "127.0.0.1")},
    )
    with pytest.raises(JobFailed, match="status 9"):
        getMROutput("next")
    assert "lines\t2" in getMRLogs("next")


def test_mistakes_are_named():
    mapper = script("map.sh", "cat")
    putMRInput("a\n", "in")
    for call in (getMROutput, getMRLogs):
        with pytest.raises(UnknownJob, match="no job was started"):
            call("out")
    for arguments, cause in [
        ((mapper, mapper, "absent", "out"), "putMRInput"),
        ((mapper, "absent.rb", "in", "out"), "absent.rb is not a file"),
        ((mapper, mapper, "in", "../out"), "not a location"),
        ((mapper, mapper, "in", "in"), "holds the input"),
        ((mapper, mapper, "in", "out", {"mapred.hosts": script("odd", "elsewhere")}), "not among"),
        ((mapper, mapper, "in", "out", {"dfs.hosts.exclude": script("all", "\n".join(getAllIPs()))}), "none"),
    ]:
        with pytest.raises(BadInput, match=cause):
            runMRJob(*arguments)
    for arguments in [
        (None, mapper, "in", "out"),
        (mapper, mapper, None, "out"),
        (mapper, None, "in", "out", [1]),
    ]:
        with pytest.raises(BadInput, match="must be"):
            runMRJob(*arguments)
    with pytest.raises(BadInput, match="string or bytes"):
        putMRInput(["a"], "in")


@pytest.mark.slow
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_job_keeps_its_input_and_no_location_harms_another(is_shared, request, monkeypatch):
    if is_shared:
        monkeypatch.setenv("P2PMR_STORE", request.getfixturevalue("redis_server").url)
        monkeypatch.setenv("P2PMR_FILES", request.getfixturevalue("bucket"))
    monkeypatch.setattr(appscale.nodes, "cores", lambda: 1)
    mapper = script("map.sh", "cat")
    putMRInput("first\t1\n", "d/x,é")
    putMRInput("other\t1\n", "in")
    with monkeypatch.context() as patch:
        patch.setattr(LocalWorkers, "detach", lambda *_: None)
        for _ in range(2):
            runMRJob(mapper, None, "d", "runs/1")
    putMRInput("second\t2\n", "d/x,é")
    for output, cause in {
        "d": "holds 'x,é'",
        "runs": "holds '1'",
        "runs/1/more": "lies in the output",
    }.items():
        with pytest.raises(BadInput, match=cause):
            runMRJob(mapper, None, "in", output)
    monkeypatch.setattr(appscale, "_UNATTENDED_SECONDS", 0)
    for _ in ("while it runs", "when it is done"):
        for location in ("runs/1", "runs/1/part-00000", "d"):
            with pytest.raises(BadInput, match="choose another name"):
                putMRInput("lost\n", location)
        assert getMROutput("runs/1") == "first\t1\n"
    runMRJob(mapper, None, "d/x,é", "runs/1")
    assert getMROutput("runs/1") == "second\t2\n"
    assert len(inputs.disk().ls(f"{locations.root(open_stores())}/{locations._COPIES}")) == 1
    wait_for_workers_to_end()  # while their servers are still there
