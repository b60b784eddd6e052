"""`p2pmr exec --live`."""

import json
import signal
import subprocess

import pytest
from support import P2PMR, cli, is_running, wait_until

import p2pmr
from p2pmr.cli import live
from p2pmr.common import output_lines

RULE = "-" * 15


@pytest.fixture(scope="module")
def pool():
    with p2pmr.LocalPool(3) as pool:
        yield pool


def words(pool, script, *options):
    return ["exec", "--peer", pool.addresses[0], "--live", *options, "--", "sh", "-c", script]


def running(pool, script, *options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*P2PMR, *words(pool, script, *options)], text=True, **pipes)


def lines_of(peer, text):
    return [line.partition(": ")[2] for line in text.split("\n") if line.startswith(f"{peer}: ")]


def test_lines_come_while_the_command_runs_and_the_summary_after(pool, tmp_path):
    script = (
        f"echo one; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo oh >&2; [ $P2PMR_PEER_NAME != p1 ]"
    )
    with running(pool, script) as run:
        assert sorted(run.stdout.readline() for _ in range(3)) == [f"p{n}: one\n" for n in range(3)]
        (tmp_path / "go").touch()
        rest, errors = run.communicate()
    errors = errors.splitlines()
    assert (run.returncode, rest, sorted(errors[:3])) == (1, "", [f"p{n}: oh" for n in range(3)])
    assert errors[3:-1] == [RULE, "p[0-2] (3)", RULE, "one", "p2pmr: p1: exited with exit code 1"]
    assert errors[-1].startswith("3 of 3 peers answered")


def test_no_line_of_a_long_output_is_lost_or_cut(pool):
    done = cli(*words(pool, "seq 300000"))
    assert all(lines_of(f"p{n}", done.stdout) == [str(k) for k in range(1, 300_001)] for n in range(3))
    assert done.stderr.splitlines()[:-1] == [RULE, "p[0-2] (3)", RULE, "(a long output, shown above)"]


def test_odd_lines_stay_text(pool):
    script = r"printf 'a\033[2J\377\n\n\303'; sleep 0.1; printf '\251\tb\nunended'"
    done = cli(*words(pool, script, "--on", "p1"))
    assert done.stdout == "p1: a\\x1b[2J\\xff\np1: \np1: é\tb\np1: unended\n"
    *lines, last = map(json.loads, cli(*words(pool, script, "--on", "p1", "--json")).stdout.splitlines())
    texts = ["a\x1b[2J\udcff", "", "é\tb", "unended"]
    assert lines == [{"peer": "p1", "stream": "stdout", "line": text} for text in texts]
    assert last["value"][0]["stdout"] == "\n".join(texts)


def test_a_very_long_line_comes_in_parts_of_whole_characters(pool):
    parts = lines_of("p1", cli(*words(pool, "yes € | head -n 900000 | tr -d '\n'", "--on", "p1")).stdout)
    assert "".join(parts) == "€" * 900_000
    assert max(len(part.encode()) for part in parts) < 1.2 * output_lines.MAX_LINE_BYTES


def test_a_program_that_is_not_found_is_named(pool):
    done = cli("exec", "--peer", pool.addresses[0], "--live", "--on", "p1", "no-such-program", status=1)
    assert done.stderr.startswith("p1: no-such-program: No such file")


def test_a_rolling_run_prints_each_batch_in_turn(pool):
    done = cli(*words(pool, "printf hi", "--batch", "1"))
    assert done.stdout == "p0: hi\np1: hi\np2: hi\n"


@pytest.mark.parametrize("options", [(), ("--batch", "1")], ids=["at once", "rolling"])
def test_a_closed_stdout_stops_it(pool, options):
    with running(pool, "exec yes $$", *options) as run:
        pid = int(run.stdout.readline().split()[1])
        run.stdout.close()
        errors = run.stderr.read()
    assert run.returncode == 1
    assert "nothing reads the output" in errors
    assert "batch 2" not in errors
    wait_until(lambda: not is_running(pid))


def test_ctrl_c_stops_it(pool):
    with running(pool, "echo $$; printf half; exec sleep 600", "--on", "p1") as run:
        pid = int(run.stdout.readline().split()[1])
        run.send_signal(signal.SIGINT)
        assert "p1 failed: the command was stopped" in run.stderr.read()
    assert run.returncode == 1
    wait_until(lambda: not is_running(pid))


def test_a_killed_caller_neither_kills_nor_blocks_the_command(pool, tmp_path):
    with running(pool, f"seq 3000000 && touch {tmp_path}/$P2PMR_PEER_NAME") as run:
        run.stdout.readline()
        assert not list(tmp_path.iterdir())
        run.kill()
    wait_until(lambda: len(list(tmp_path.iterdir())) == 3)


def test_live_needs_a_stream(pool):
    with p2pmr.Client(pool.addresses[0]) as client:
        result = client.run("exec", {"command": ["true"], "live": True}, on="p1", partial=True)
    assert "client.stream" in result.failed["p1"]


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_a_carriage_return_ends_a_line_however_the_bytes_come(capfd, size):
    data, printer = b"\r1%\r2%\r\r\n\r\ndos\r\n\n\r3%\r", live.LinePrinter(as_json=False)
    for start in range(0, len(data), size):
        printer([("a", ("stdout", data[start : start + size]))])
    assert capfd.readouterr().out == "".join(f"a: {line}\n" for line in ["1%", "2%", "", "dos", "", "3%"])
