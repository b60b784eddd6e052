"""What a command or a map starts ends with it, and what a task prints is kept in bounds."""

import json
import os
import signal
import subprocess

import psutil
import pytest
from support import cli, is_running, wait_until

import p2pmr
from p2pmr.process import inspecting

TASK = """
import os, subprocess, sys, time, p2pmr
print("loading") if os.environ.get("NOISY") else None
class Evaluate(p2pmr.Task):
    name = "evaluate"
    def map(self, ctx): exec(ctx.map_arg); return 1
    def reduce(self, ctx, acc, value): return acc + value
"""
SCATTER = """
cd "$(dirname "$0")"
trap '' HUP  # the kernel hangs up on an orphaned group with a frozen member, which must not do our work
note='echo $$ >> pids; exec sleep 600'
sh -c "$note" &
timeout 600 sh -c "$note" &
env -i setsid /bin/sh -c "$note" &
(setsid sh -c "$note" &)
(setsid sh -c "trap '' TERM; $note" &)
(setsid sh -c 'trap "sleep 0.2; echo once >> cleaned; exit" TERM; echo $$ >> pids; sleep 600 & wait' &)
wait
"""
"""Starts six processes: in this group, in another, and in other sessions with and without a parent."""


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    (path := tmp_path_factory.mktemp("tasks") / "evaluate.py").write_text(TASK)
    return path


@pytest.fixture(scope="module")
def client(task):
    with p2pmr.LocalPool(1, tasks=[task]) as pool, p2pmr.Client(pool.addresses[0]) as client:
        yield client


@pytest.fixture(params=["exec", "evaluate"])
def scatter(request, tmp_path):
    """The task and the argument that run SCATTER."""
    (path := tmp_path / "scatter.sh").write_text(SCATTER)
    command = ["sh", str(path)]
    yield request.param, command if request.param == "exec" else f"subprocess.run({command})"
    for pid in filter(is_running, pids_in(tmp_path)):
        os.kill(pid, signal.SIGKILL)


def pids_in(folder):
    return list(map(int, (folder / "pids").read_text().split())) if (folder / "pids").exists() else []


def once_scattered(folder, act):
    done = []
    return lambda *_: len(pids_in(folder)) == 6 and not done and done.append(act())


def test_a_stop_gives_all_that_was_started_sigterm_and_then_sigkill(client, scatter, tmp_path):
    stopper = p2pmr.Stopper()
    result = client.run(*scatter, stopper=stopper, progress=once_scattered(tmp_path, stopper.stop))
    assert (result.complete, len(pids_in(tmp_path))) == (False, 6)
    wait_until(lambda: not any(map(is_running, pids_in(tmp_path))))
    assert (tmp_path / "cleaned").read_text() == "once\n"


@pytest.mark.parametrize("local", [True, False])
def test_all_that_was_started_dies_with_the_peer_even_if_frozen(fleet, task, scatter, tmp_path, local):
    if local:
        (peer,) = fleet.enter_context(p2pmr.LocalPool(1, tasks=[task])).peers
        pid = peer.pid
    else:
        peer = fleet.start("web1", "--allow-exec", "--tasks", task)
        pid = peer.process.pid

    def freeze_and_kill():
        for each in pids_in(tmp_path):
            psutil.Process(each).suspend()
        os.kill(pid, signal.SIGKILL)

    with p2pmr.Client(peer.address) as client, pytest.raises(p2pmr.Unreachable):
        client.run(*scatter, progress=once_scattered(tmp_path, freeze_and_kill))
    assert len(pids_in(tmp_path)) == 6
    wait_until(lambda: not any(map(is_running, pids_in(tmp_path))))


def test_a_daemon_that_a_map_left_ends_with_the_pool(task, tmp_path):
    script = f"setsid sleep 600 & echo $! > {tmp_path}/pids"
    cli("run", "--local", 1, "--tasks", task, "evaluate", "--map-arg", json.dumps(f"os.system({script!r})"))
    (pid,) = pids_in(tmp_path)
    wait_until(lambda: not is_running(pid))


def test_prints_in_a_log_are_attributed_escaped_and_capped(fleet, task):
    peer = fleet.start("web1", "--tasks", task, "--log-format", "json", env={"NOISY": "1"})
    flood = r"print('\x1b[2J\n{}'); os.write(2, b'\xff\n'); [print('x' * 9000) for _ in range(3000)]"
    with p2pmr.Client(peer.address) as client:
        assert client.run("evaluate", flood, query_id="first").value == 1
        assert client.run("evaluate", "print('no end', end='')", query_id="second").value == 1
    wait_until(lambda: peer.said("no end"))
    lines = [json.loads(line) for line in peer.log.read_text().splitlines()]
    printed = [(line["query"], line["task"], line["text"]) for line in lines if line["message"] == "printed"]
    assert printed[:4] == [("first", "evaluate", text) for text in ("loading", "\x1b[2J", "{}", "\\xff")]
    assert printed[-2:] == [
        ("first", "evaluate", "[the rest is dropped: a call may print 64 KiB]"),
        ("second", "evaluate", "no end"),
    ]
    assert peer.log.stat().st_size < 80 << 10


def test_prints_in_a_local_pool_name_their_peer(task):
    code = json.dumps(r"print('hello\x1b'); print('bye', file=sys.stderr)")
    lines = cli("run", "--local", 2, "--tasks", task, "evaluate", "--map-arg", code).stderr.splitlines()
    assert sorted(lines[:-1]) == [f"p{n} evaluate: {text}" for n in (0, 1) for text in ("bye", r"hello\x1b")]


def test_psutil_tells_the_same_of_a_process_as_proc(monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={**os.environ, "COLOUR": "red"}) as process:
        wait_until(lambda: inspecting.has_variable(process.pid, "COLOUR", "red"))
        for has_proc in (True, False):
            monkeypatch.setattr(inspecting, "_HAS_PROC", has_proc)
            status = inspecting.status(process.pid)
            assert (status.parent, status.is_running) == (os.getpid(), True)
            assert process.pid in inspecting.pids()
            assert [inspecting.has_variable(process.pid, "COLOUR", v) for v in ("red", "re")] == [True, False]
