import asyncio
import contextlib
import hashlib
import json
import os
import signal
import subprocess
import sys

import grpc
import psutil
import pytest
from support import P2PMR, cli, is_running, one_line_error, wait_until

import p2pmr
from p2pmr.queries.net.mapreduce_pb2 import StartRequest
from p2pmr.queries.net.mapreduce_pb2_grpc import MapReduceStub

EVERYONE = [f"p{index}" for index in range(8)]


@pytest.fixture
def at(pool):
    return "--peer", pool.addresses[0]


def shell(at, script, *options, **more):
    return cli("exec", *at, *options, "--", "sh", "-c", script, **more)


def answer(at, script, *options, **more):
    return json.loads(shell(at, script, "--json", *options, **more).stdout)


def pids_in(path, count):
    return wait_until(
        lambda: path.exists() and len(pids := path.read_text().split()) >= count and list(map(int, pids))
    )


def test_equal_outputs_are_grouped_with_their_bytes_intact(at):
    script = r"case $P2PMR_PEER_NAME in p2) printf 'a\377\r\n';; p5) echo no >&2; exit 3;; *) echo a;; esac"
    same = {"exit_code": 0, "stderr": "", "truncated": False}
    assert answer(at, script, status=1)["value"] == [
        {**same, "peers": ["p0", "p1", "p3", "p4", "p6", "p7"], "stdout": "a\n"},
        {**same, "peers": ["p2"], "stdout": "a\udcff\r\n"},
        {**same, "peers": ["p5"], "stdout": "", "stderr": "no\n", "exit_code": 3},
    ]
    done, rule = shell(at, script, status=1), "-" * 15
    assert done.stdout.splitlines() == [rule, "p[0-1,3-4,6-7] (6)", rule, "a", rule, "p2", rule, r"a\xff\r"]
    assert done.stderr.splitlines()[:2] == ["p5: no", "p2pmr: p5: exited with exit code 3"]


def test_diff(at):
    done = shell(at, "echo same; [ $P2PMR_PEER_NAME = p4 ] && echo odd || echo usual", "--diff")
    assert done.stdout.splitlines() == [
        "--- p[0-3,5-7] (7)",
        "+++ p4",
        "@@ -1,2 +1,2 @@",
        " same",
        "-usual",
        "+odd",
    ]


def test_arguments_arrive_as_given_and_a_shell_is_used_only_on_request(at, tmp_path):
    words = ["$HOME", "a b", "*", "--json", "", "; true"]
    assert cli("exec", *at, "--", "printf", "<%s>", *words).stdout.endswith(
        "".join(f"<{w}>" for w in words) + "\n"
    )
    assert cli("exec", *at, "--shell", "echo $((1+2))", "| cat").stdout.endswith("\n3\n")
    assert cli("exec", *at, "pwd", cwd=tmp_path).stdout.endswith(f"\n{tmp_path}\n")
    assert "exited with exit code 127" in cli("exec", *at, "no-such-program", status=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("touch ran --on p1", "put --on before the command"),
        ("--on p1 --on p2 touch ran", "--on is given twice"),
        ("--batch= touch ran", "bad batch size"),
        ("--stop-on-error touch ran", "need --batch"),
    ],
)
def test_slips_that_would_widen_a_run_are_refused(at, tmp_path, words, message):
    assert message in one_line_error("exec", *at, *words.split(), cwd=tmp_path)
    assert not (tmp_path / "ran").exists()


def test_diff_of_a_rolling_run_and_of_long_outputs(at):
    done = shell(at, "seq 20000; [ $P2PMR_PEER_NAME != p4 ] || echo odd", "--diff", "--batch", 1)
    assert done.stdout.splitlines()[1:] == [
        "+++ p4",
        "@@ too long to compare in full; the first difference is at line 20001 @@",
        "+odd",
    ]
    assert answer(at, "sleep 600", "--timeout", 0.5, status=1)["value"] == []


def test_stdin(at):
    assert answer(at, "wc -c", "--stdin", input="x" * 3_000_000)["value"][0]["stdout"].strip() == "3000000"
    assert answer(at, "true", "--stdin", input="x" * 3_000_000)["answered"] == 8


@pytest.mark.slow
def test_waiting_input_needs_a_choice_and_is_never_consumed(at, tmp_path):
    (conf := tmp_path / "app.conf").write_text("new\n")
    source, sink = os.pipe()
    os.write(sink, b"new\n")
    os.close(sink)
    with conf.open() as file, open(source) as pipe:
        for given in (file, pipe):
            for words in (["exec"], ["exec", "--batch", 1], ["run", "exec"]):
                refusal = one_line_error(*words, *at, "--", "tee", conf, stdin=given)
                assert "--stdin" in refusal and "--no-stdin" in refusal
            assert answer(at, "cat", "--no-stdin", stdin=given)["value"][0]["stdout"] == ""
            assert given.read() == "new\n"
            shell(at, "true", stdin=given)  # now it has ended


def test_a_terminal_or_an_idle_pipe_is_no_input_but_late_input_is_an_error(at, tmp_path):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"typed ahead\n")
    os.mkfifo(fifo := tmp_path / "fifo")
    with open(keyboard), open(terminal), open(fifo, "r+b", 0) as pipe:
        for given in (terminal, pipe, subprocess.DEVNULL):
            shell(at, "true", stdin=given)
        late = shell(at, f"echo late > {fifo}", stdin=pipe, status=1)
        assert "the command ran without it" in late.stderr
        pipe.read(100)
        found = answer(at, f"echo late > {fifo}", "--batch", 2, stdin=pipe, status=1)
        assert (found["skipped"], found["complete"]) == (EVERYONE[2:], False)


def test_outputs_that_differ_only_past_the_cut_are_not_equal(at):
    script = "seq 100; [ $P2PMR_PEER_NAME != p4 ] || echo odd"
    usual = "".join(f"{number}\n" for number in range(1, 101))
    for options in [(), ("--batch", 3)]:
        groups = answer(at, script, "--max-output", 4, *options, status=1)["value"]
        assert [(len(group["peers"]), group["stdout"], group["stdout_sha256"]) for group in groups] == [
            (count, "1\n2\n", hashlib.sha256(whole.encode()).hexdigest())
            for count, whole in [(7, usual), (1, usual + "odd\n")]
        ]
        assert shell(at, script, "--max-output", 4, "--diff", *options, status=1).stdout.splitlines() == [
            "--- p[0-3,5-7] (7)",
            "+++ p4",
            "@@ they differ after the cut; see --max-output @@",
        ]


@contextlib.contextmanager
def holding(at, folder, *options):
    """A caller whose command has printed a line on two peers, and goes on once there is a file `go`."""
    script = "echo begun; echo $$ >> pids; until [ -e go ]; do sleep 0.05; done; echo $$ >> finished"
    command = [*P2PMR, "exec", *at, *options, "--shell", script]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, cwd=folder) as process:
        try:
            yield process, pids_in(folder / "pids", 2)
        finally:
            (folder / "go").touch()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP, signal.SIGTERM])
@pytest.mark.parametrize("options", [("--on", "p[0-1]"), ("--batch", "2")])
def test_a_command_outlives_a_lost_caller_and_no_batch_follows(at, client, tmp_path, number, options):
    with holding(at, tmp_path, *options) as (caller, pids):
        caller.send_signal(number)
        if "--on" in options or number == signal.SIGKILL:
            caller.wait()
        client.run("exec", ["sleep", "0.1"])  # a stop would have gone round by now
    assert sorted(pids_in(tmp_path / "finished", 2)) == sorted(pids) == sorted(pids_in(tmp_path / "pids", 2))


def test_ctrl_c_stops_the_command_and_shows_what_it_printed(at, tmp_path):
    with holding(at, tmp_path, "--on", "p[0-1]") as (caller, pids):
        caller.send_signal(signal.SIGINT)
        stdout, stderr = caller.communicate()
        wait_until(lambda: not any(map(is_running, pids)))
    assert (caller.returncode, stdout.splitlines()[1::2]) == (1, ["p[0-1] (2)", "begun"])
    assert "p[0-1] failed: the command was stopped" in stderr


@pytest.mark.parametrize("options", [("--on", "p[0-1]"), ("--batch", "2")])
def test_a_closed_stdout_stops_the_command(at, tmp_path, options):
    with holding(at, tmp_path, *options) as (caller, pids):
        caller.stdout.close()
        assert caller.wait() == 1
        wait_until(lambda: not any(map(is_running, pids)))
    assert pids_in(tmp_path / "pids", 2) == pids


@pytest.mark.slow
def test_the_next_batch_waits_until_a_command_that_timed_out_is_gone(at, tmp_path):
    script = (
        "if [ $P2PMR_PEER_NAME = p0 ]; then trap '' TERM; echo $$ > pid; exec sleep 60; fi; "
        "if kill -0 $(cat pid); then echo overlap; else echo alone; fi"
    )
    value = answer(at, script, "--on", "p[0-1]", "--batch", "1", "--timeout", "2", cwd=tmp_path, status=1)
    assert list(value["failed"]) == ["p0"]
    assert [group["stdout"] for group in value["value"]] == ["alone\n"]


@pytest.mark.parametrize("form", [(), ("--json",)])
@pytest.mark.parametrize(("script", "status"), [("echo hi", 0), ("echo hi; exit 3", 1), ("echo hi there", 1)])
def test_run_exec_has_the_exit_status_of_exec(at, form, script, status):
    args = json.dumps({"command": [script], "shell": True, "max_output": 4})
    done = cli("run", *at, *form, "--map-arg", args, "exec", status=status)
    assert "hi" in done.stdout and "exit_code" in done.stdout


@pytest.mark.parametrize("way", ["Start", "AsyncClient", "Client"])
def test_a_program_that_cancels_its_call_stops_the_command(fleet, tmp_path, way):
    peer = fleet.start("web1", "--allow-exec", "--insecure")
    command = ["sh", "-c", f"echo $$ > {tmp_path}/pids; exec sleep 600"]

    async def cancel():
        async with p2pmr.AsyncClient(peer.address, insecure=True) as client:
            call = asyncio.create_task(client.run("exec", command, timeout=600))
            await asyncio.to_thread(pids_in, tmp_path / "pids", 1)
            call.cancel()
            await asyncio.wait([call])

    def interrupt(*_):
        pids_in(tmp_path / "pids", 1)
        raise KeyboardInterrupt

    if way == "Start":
        channel = fleet.enter_context(grpc.insecure_channel(peer.address))
        request = StartRequest(task_name="exec", map_arg_json=json.dumps(command), timeout=600)
        call = MapReduceStub(channel).Start.future(request)
        pids_in(tmp_path / "pids", 1)
        call.cancel()
    elif way == "AsyncClient":
        asyncio.run(cancel())
    else:
        with p2pmr.Client(peer.address, insecure=True) as client, pytest.raises(KeyboardInterrupt):
            client.run("exec", command, timeout=600, progress=interrupt)
    wait_until(lambda: not is_running(*pids_in(tmp_path / "pids", 1)))


def test_a_peer_cannot_drive_the_terminal(at):
    for options in [(), ("--json",), ("--diff",)]:
        done = shell(at, r"printf '\033]0;x\007\302\233%s' $P2PMR_PEER_NAME | tee /dev/stderr", *options)
        assert not set(done.stdout + done.stderr) & set("\x1b\x07\x9b")


def test_a_daemon_that_a_finished_command_started_lives_on(tmp_path):
    go, done, pids = (tmp_path / name for name in ("go", "done", "pids"))
    daemon = f"until [ -e {go} ]; do sleep 0.05; done; echo still here; touch {done}"
    try:
        found = answer(("--local", 1), f"({daemon}) & echo $! > {pids}; echo started")
        assert found["value"][0]["stdout"] == "started\n"
        assert is_running(*pids_in(pids, 1))
        assert "prints later is not shown" in str(found["notes"])
    finally:
        go.touch()
    wait_until(done.exists)


def test_output_through_a_filter_that_outlives_the_command_is_whole(client):
    result = client.run("exec", ["bash", "-c", "exec > >(sort -r) 2> >(cat >&2); seq 3; echo e >&2"], on="p1")
    assert (result.value[0]["stdout"], result.value[0]["stderr"], result.notes) == ("3\n2\n1\n", "e\n", {})


def test_a_timeout_kills_the_whole_group(at, tmp_path):
    script = f"[ $P2PMR_PEER_NAME = p3 ] || exit 0; sleep 600 & echo $! > {tmp_path}/pids; wait"
    found = answer(at, script, "--timeout", 2, status=1)
    assert (found["answered"], found["failed"]) == (7, {"p3": "the command timed out, and was killed"})
    wait_until(lambda: not is_running(*pids_in(tmp_path / "pids", 1)))


def test_endless_output_is_cut_and_the_next_query_works(pool, client):
    peer = psutil.Process(pool.peers[1].pid)
    before = peer.memory_info().rss
    result = client.run("exec", ["yes"], on="p1", timeout=2, partial=True)
    assert [(group["stdout"], group["truncated"]) for group in result.value] == [("y\n" * (1 << 19), True)]
    assert peer.memory_info().rss - before < 50 << 20
    assert client.run("exec", {"command": ["echo", "hello"], "max_output": 2}).value[0]["stdout"] == "he"


def test_a_killed_relay_costs_one_line_and_takes_its_command_along(tmp_path):
    script = f"echo $$ > {tmp_path}/$P2PMR_PEER_NAME; echo $$ >> {tmp_path}/all"
    script += f"; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    with p2pmr.LocalPool(8) as pool, p2pmr.Client(pool.addresses[0]) as client:
        relay = next(edge["source"] for edge in client.run("trace").value["edges"] if edge["source"] != "p0")

        def progress(*_):
            if not (tmp_path / "go").exists():
                pids_in(tmp_path / "all", 8)
                os.kill(pool.peers[int(relay[1:])].pid, signal.SIGKILL)
                wait_until(lambda: not is_running(*pids_in(tmp_path / relay, 1)))
                (tmp_path / "go").touch()

        result = client.run("exec", ["sh", "-c", script], progress=progress, partial=True)
    assert ([group["peers"] for group in result.value], result.missing) == (
        [sorted({*EVERYONE} - {relay})],
        [relay],
    )
    assert len(pids_in(tmp_path / "all", 8)) == 8


def test_dry_run(at, tmp_path):
    done = cli("exec", *at, "--dry-run", "--on", "p[1-4],p9 and not p2", "touch", tmp_path / "ran", status=1)
    assert (done.stdout, done.stderr) == ("p[1,3-4]\n", "3 would run; unknown: p9\n")
    assert json.loads(cli("run", *at, "--dry-run", "--json", "count").stdout) == {
        "peers": EVERYONE,
        "missing": [],
    }
    assert "no peer matched" in one_line_error("run", *at, "--dry-run", "--on", "role=x", "count", status=1)
    assert not (tmp_path / "ran").exists()


def test_a_rolling_run_is_one_at_a_time_and_stops_on_an_error(at, tmp_path):
    script = f"mkdir {tmp_path}/lock || exit 9; sleep 0.05; rmdir {tmp_path}/lock; [ $P2PMR_PEER_NAME != p1 ]"
    found = answer(at, script, "--batch", 1, "--stop-on-error", status=1)
    assert [(group["peers"], group["exit_code"]) for group in found["value"]] == [(["p0"], 0), (["p1"], 1)]
    assert (found["skipped"], found["answered"], found["stopped_early"]) == (EVERYONE[2:], 2, True)
    found = answer(at, script, "--batch", 1, "--pause", 0.01, status=1)
    assert [(len(group["peers"]), group["exit_code"]) for group in found["value"]] == [(7, 0), (1, 1)]


def test_a_rolling_run_says_its_plan_and_how_to_finish(at):
    options = "--batch", 2, "--stop-on-error", "--on", "p[0-4],p9"
    planned = shell(at, "true", *options, "--dry-run", status=1).stderr.splitlines()
    assert planned[:3] == ["batch 1 of 3: p[0-1]", "batch 2 of 3: p[2-3]", "batch 3 of 3: p[4,9]"]
    first, *_, go_on, again = shell(at, "[ $P2PMR_PEER_NAME != p2 ]", *options, status=1).stderr.splitlines()
    assert first == "p9 will not run it: unknown"
    assert go_on == "skipped 2; to go on: --on 'p[4,9]'"
    assert again == "it went wrong on p2; to try there again and go on: --on 'p[2,4,9]'"


def test_a_command_line_in_one_word_is_pointed_to_the_shell(at):
    assert "add --shell" in cli("exec", *at, "--", "echo a b", status=1).stderr
    assert "add --shell" not in cli("exec", *at, "--", "no-such-program", "a b", status=1).stderr


def test_batches_by_percentage_and_a_missing_peer_is_an_error(at):
    done = shell(at, "echo ok", "--batch", "40%")
    assert [line for line in done.stdout.splitlines() if "(" in line] == [
        "p[0-2] (3)",
        "p[3-5] (3)",
        "p[6-7] (2)",
    ]
    found = answer(at, "true", "--batch", 1, "--stop-on-error", "--on", "p1,p1b,p2", status=1)
    assert (found["answered"], found["missing"], found["skipped"]) == (1, ["p1b"], ["p2"])
    assert "bad batch size" in one_line_error("exec", *at, "--batch", "0", "true")


def test_the_first_ctrl_c_lets_the_batch_finish(at, tmp_path):
    script = f"echo $$ >> {tmp_path}/pids; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo finished"
    command = [*P2PMR, "exec", *at, "--batch", "3", "--shell", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        pids_in(tmp_path / "pids", 3)
        process.send_signal(signal.SIGINT)
        assert "batch 1" in process.stderr.readline()
        assert "after this batch" in process.stderr.readline()
        (tmp_path / "go").touch()
        stdout, stderr = process.stdout.read(), process.stderr.read()
    assert (process.returncode, stdout.splitlines()[1::2]) == (1, ["p[0-2] (3)", "finished"])
    assert "to go on: --on 'p[3-7]'" in stderr


@pytest.mark.slow
def test_only_operators_run_commands_and_only_where_that_is_allowed(fleet, tmp_path):
    closed = fleet.start("closed")
    fleet.start("open", "--allow-exec", "--join", closed.address)
    at = ("--peer", closed.address)
    wait_until(lambda: "open" in cli("members", *at).stdout)
    found = answer(at, "echo $P2PMR_PEER_NAME", status=1)
    assert [group["stdout"] for group in found["value"]] == ["open\n"]
    assert "--allow-exec" in found["failed"]["closed"]
    said = cli("exec", *at, "--dry-run", "true", status=1).stderr
    assert said == "1 would run; unable (not started with --allow-exec): closed\n"

    cli("credentials", "issue", "reader", "--role", "reader", cwd=tmp_path)
    task = tmp_path / "mine.py"
    task.write_text(f"""
import os, p2pmr
if "P2PMR_BUNDLE" not in os.environ:
    open({str(tmp_path / "ran")!r}, "a").write(str(os.getppid()) + " ")
class Mine(p2pmr.Task):
    name = "mine"
    def map(self, ctx): return [ctx.peer.name]
    def reduce(self, ctx, acc, value): return acc + value
""")
    as_reader = {"status": 3, "env": {**os.environ, "P2PMR_BUNDLE": str(tmp_path / "reader.toml")}}
    for words in (
        ["exec", *at, "touch", tmp_path / "ran"],
        ["run", *at, task],
        ["task", "install", *at, task],
    ):
        assert "may not run commands or ship code" in one_line_error(*words, **as_reader)
    assert not (tmp_path / "ran").exists()
    found = json.loads(cli("run", *at, "--json", task, status=1).stdout)
    assert (found["value"], list(found["failed"])) == (["open"], ["closed"])
    assert str(closed.process.pid) not in (tmp_path / "ran").read_text().split()


def test_from_python(client):
    (group,) = client.run("exec", {"command": [sys.executable, "-c", "print(input())"], "stdin": "é\n"}).value
    assert (group["peers"], group["stdout"]) == (EVERYONE, "é\n")
    with pytest.raises(p2pmr.BadInput, match="NUL"):
        client.run("exec", ["echo", "\0"])
