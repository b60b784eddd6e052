import gzip
import json
import os
import pty
import re
import shlex
import signal
import socket
import subprocess
import sys
from collections import Counter

import networkx as nx
import psutil
import pytest
from support import P2PMR, ROOT, TASKS, cli, cli_json, is_running, one_line_error, started, wait_until

from p2pmr.cli import query
from p2pmr.queries.execution import argument_text


@pytest.fixture
def at(pool):
    return "--peer", pool.addresses[0]


def test_the_readme_s_first_command_counts_real_words():
    command = shlex.split(
        re.search(r"^\./in-venv p2pmr (run [^#\n]*)", (ROOT / "README.md").read_text(), re.M)[1]
    )
    files = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    expected = Counter(word.decode() for file in files for word in file.read_bytes().split())
    answer = cli_json(*command, cwd=ROOT)
    assert answer.pop("elapsed") > 0
    assert answer == {
        "value": expected,
        "complete": True,
        "answered": 8,
        "missing": [],
        "failed": {},
        "skipped": [],
        "stopped_early": False,
        "height": 2,
        "notes": {},
    }


@pytest.mark.slow
def test_people_get_a_table_and_one_line_on_who_answered(at, tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"to be or not to be to \x1b[2J\xff\n"))
    done = cli("run", *at, "wordcount", "*.gz", cwd=tmp_path)
    assert done.stdout.splitlines()[:4] == [
        "word         count",
        "to               3",
        "be               2",
        r"\x1b[2J\xff      1",
    ]
    assert re.fullmatch(r"8 of 8 peers answered in [\d.]+ s; tree height 2", done.stderr.splitlines()[-1])
    assert cli("run", *at, "count").stdout == "8\n"
    assert cli("run", *at, "echo", "--map-arg", '{"k": [1]}').stdout == "key  value\nk    [1]\n"


def test_an_exception_shows_the_user_s_traceback_and_the_peer(at):
    done = cli("run", *at, "misbehave", "--map-arg", '{"peer": "p2", "how": "raises"}', status=1)
    assert done.stderr.startswith("p2 failed: Traceback")
    assert "in raises\n    raise KeyError" in done.stderr
    assert "\x1b" not in done.stderr
    assert done.stderr.endswith("failed: p2\n")


@pytest.mark.parametrize("mode", [(), ("--json",)])
def test_a_late_peer_is_named_and_the_status_is_1(at, mode):
    done = cli("run", *at, *mode, "--timeout", 0.5, "--on", "p2", "sleepy", "--map-arg", 600, status=1)
    assert '"missing": ["p2"]' in done.stdout if mode else "missing: p2 (out of time)" in done.stderr


@pytest.mark.slow
def test_args(at):
    def value(*words):
        return list(cli_json("run", *at, "typed", *words)["value"].values())

    assert value("w", -5, "--loud", "--mode=b") == ["w", -5, 0.5, True, "b"]
    assert value("--ratio", 2, "--word", "-x", 7) == ["-x", 7, 2.0, False, "a"]
    assert value("--map-arg", '{"times": 9}', "w") == ["w", 9, 0.5, False, "a"]
    assert json.loads(cli("run", *at, "--json", "typed", "--", "--json").stdout)["value"]["word"] == "--json"
    assert re.search(
        r"typed .*WORD\s+Give back.*--times INT\s+\[default: 2]",
        cli("run", *at, "typed", "--help").stdout,
        re.S,
    )
    assert "--encoding" in cli("run", "wordcount", "--help").stdout


@pytest.mark.slow
def test_args_of_other_types_and_awkward_names(at):
    words = ["a/b", "2020-02-03", "07", "--task-timeout", 9]
    assert cli_json("run", *at, "--timeout", 30, "awkward", *words)["value"] == ["b", 2020, "07", 9]
    assert cli_json("run", *at, "awkward", "--either", 7)["value"] == ["", None, 7, 3]
    assert "--task-timeout" in one_line_error("run", *at, "awkward", "--timeout", 9)
    flags = {flag for option in query.run.params for flag in option.opts if flag.startswith("--")}
    assert flags == argument_text.RUN_FLAGS


@pytest.mark.parametrize(
    ("redirect", "status", "stdout"), [(">/dev/full", 1, ""), (">&-", 0, ""), ("2>&-", 0, "1\n")]
)
def test_output_that_cannot_be_written(redirect, status, stdout):
    done = cli("run", "--local", 1, "count", status=status, prefix=("sh", "-c", f'"$@" {redirect}', "sh"))
    assert done.stdout == stdout


def test_trace_is_drawn_and_exported(at):
    assert len(re.findall(r"p\d  [\d.]+ ms", cli("run", *at, "trace").stdout)) == 7
    assert cli("run", *at, "trace", "--format", "dot").stdout.count(" -> ") == 7
    graph = nx.parse_graphml(cli("run", *at, "trace", "--format", "graphml").stdout)
    assert nx.is_arborescence(graph) and graph.in_degree(graph.graph["root"]) == 0
    assert [address.split(":")[0] for _, address in graph.nodes(data="address")] == ["127.0.0.1"] * 8
    assert all(seconds > 0 for *_, seconds in graph.edges(data="seconds"))
    assert len(json.loads(cli("run", *at, "trace", "--format", "json").stdout)["edges"]) == 7
    assert "p5" in cli("run", *at, "trace", "p5").stdout.splitlines()[-1]


def test_tasks_are_listed(at):
    assert re.search(r"^count +all +Count", cli("tasks", *at).stdout, re.M)
    summaries = {task["name"]: task["summary"] for task in cli_json("tasks", *at)}
    assert summaries.keys() >= {"count", "list", "trace", "wordcount", "grep"}
    assert summaries["typed"] == "Give back the arguments."


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("cuont", 2, "unknown task 'cuont'; did you mean count"),
        ("cuont arg", 2, "did you mean count"),
        ("count extra", 2, "count declares no Args"),
        ("--on nobody count", 1, "no peer matched 'nobody'"),
        ("--on p[1- count", 2, "unbalanced brackets"),
        ("--map-arg { echo", 2, "--map-arg: not valid JSON"),
        ("--timeout soon count", 2, "'soon' is not a valid float"),
        ("--timeout 0 count", 2, "timeout must be above 0"),
        ("--jsno count", 2, "--jsno"),
        ("typed", 2, "missing argument 'word'"),
        ("typed w --times 1 --times 2", 2, "--times is given twice"),
        ("top README.md --regex \\QGET", 2, "bad pattern"),
        ("typed w many", 2, "bad argument times"),
        ("typed w --lound", 2, "typed has no option --lound"),
        ("wordcount no-such-file", 2, "no-such-file"),
        ("grep ( README.md", 2, "pattern"),
        ("--local 2 count", 2, "takes no --peer"),
        ("", 2, "needs a TASK"),
    ],
)
def test_bad_input_to_run(at, words, status, message):
    assert message in one_line_error("run", *at, *words.split(), status=status, cwd=ROOT)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("members --peer nowhere", "bad address 'nowhere'"),
        ("members --peer unix:/tmp/x", "bad address"),
        ("peer --listen 127.0.0.1:99999", "bad address"),
        ("peer --join 127.0.0.1", "bad address"),
        ("peer --name a,b", "bad name"),
        ("peer --tag role", "expected K=V"),
        ("peer --data-dir no-such-folder", "no-such-folder is not a folder"),
        ("peer --tasks no-such.py", "cannot read"),
        ("run --local 0 count", "from 1 to"),
        ("nonsense", "No such command"),
    ],
)
def test_other_bad_input(words, message):
    assert message in one_line_error(*words.split())


def test_a_busy_port_and_a_closed_one(pool):
    assert "already in use" in one_line_error("peer", "--listen", pool.addresses[0])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert "connection refused" in one_line_error("run", "--peer", address, "count", status=3)


GOOD = """import p2pmr
class T(p2pmr.Task):
  name = 't'
  def map(self, ctx): return 2
  def reduce(self, ctx, acc, value): return acc + value
"""


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (b"def broken(:\n", "mine.py, line 1: SyntaxError"),
        (b"\nimport no_such_module\n", "mine.py, line 2: ModuleNotFoundError"),
        (b"import os; os._exit(4)", "exited with status 4"),
        (b"x = 1", "defines no subclass of p2pmr.Task"),
        (GOOD.encode("utf-16"), "UTF-16"),
        (GOOD.replace("'t'", "'count'").encode(), "duplicate task name 'count'"),
        (GOOD.replace("name", "nmae").encode(), "a Task spells it `name`"),
        (GOOD.replace("name", "title").encode(), "needs a name"),
        ((GOOD + "  class Args:\n    limit = 10").encode(), "limit has no annotation"),
        (GOOD.replace("reduce", "fold").encode(), "no reduce method"),
    ],
)
def test_bad_task_files(tmp_path, code, message):
    (tmp_path / "mine.py").write_bytes(code)
    assert message in one_line_error("run", "--local", 1, "--tasks", tmp_path / "mine.py", "t")


def test_a_task_file_from_windows_with_a_helper_beside_it(tmp_path):
    (tmp_path / "helper.py").write_text("TWO = 2")
    (tmp_path / "mine.py").write_text(
        "import helper\n" + GOOD.replace("n 2", "n helper.TWO"), "utf-8-sig", newline="\r\n"
    )
    assert (
        cli_json("run", "--local", 2, "--tasks", tmp_path, "--tasks", tmp_path / "mine.py", "t")["value"] == 4
    )


def test_the_examples(tmp_path):
    (tmp_path / "text").write_text("a\nccc\nbb\n")
    run = ("run", "--local", 2, "--tasks", ROOT / "tasks")
    assert cli_json(*run, "busiest")["value"][1] in ("p0", "p1")
    assert (
        cli(*run, "longest-lines", tmp_path / "text", "--top", 2).stdout
        == "length  line\n     3  ccc\n     2  bb\n"
    )


def test_ctrl_c_gives_what_is_folded_with_a_progress_bar_and_leaves_nothing(tmp_path):
    arg = json.dumps({"folder": str(tmp_path), "slow": ["p2"]})
    screen, terminal = pty.openpty()
    command = [*P2PMR, "run", "--local", "6", "--tasks", TASKS, "--json", "hold", "--map-arg", arg]
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        while b"5/6" not in shown:
            shown += os.read(screen, 4096)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        answer = json.loads(process.stdout.read())
    os.close(screen)
    assert (process.returncode, sorted(answer["value"]), answer["missing"]) == (
        1,
        ["p0", "p1", "p3", "p4", "p5"],
        ["p2"],
    )
    assert len(started(tmp_path)) == 6
    assert not [member for member in family if is_running(member.pid)]


def test_a_standing_pool(home, tmp_path):
    (tmp_path / "mine.py").write_text(GOOD)
    (tmp_path / "text").write_text("one two one\n")
    assert "no local pool is up" in one_line_error("pool", "status", status=3)
    peers = cli_json("pool", "up", 3, "--tasks", tmp_path / "mine.py")
    try:
        assert [peer["name"] for peer in peers] == ["p0", "p1", "p2"]
        assert "already" in one_line_error("pool", "up", 2)
        (tmp_path / "mine.py").write_text("the peers keep the file as they read it")
        assert cli_json("run", "t")["value"] == 6
        assert cli_json("run", "wordcount", "text", cwd=tmp_path)["value"] == {"one": 2, "two": 1}
        os.kill(peers[0]["pid"], signal.SIGKILL)
        wait_until(lambda: not psutil.pid_exists(peers[0]["pid"]))
        assert [peer["running"] for peer in cli_json("pool", "status", status=1)] == [False, True, True]
        assert cli_json("run", "count", status=1)["missing"] == ["p0"]
    finally:
        cli("pool", "down")
    assert not any(is_running(peer["pid"]) for peer in peers)
    assert sorted(path.name for path in home.iterdir() if path.is_dir() and any(path.iterdir())) == [
        "credentials"
    ]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import p2pmr.cli", "grpc pyarrow numpy"),
        (
            "import p2pmr.queries.local_pool.peer_process, p2pmr.builtin.census, p2pmr.builtin.trace",
            "pyarrow numpy prometheus_client",
        ),
        ("import p2pmr.queries.client.clients", "cryptography tomllib pyarrow"),
        ("import p2pmr.queries.execution.task_process", "grpc asyncio pyarrow numpy"),
    ],
)
def test_heavy_libraries_load_only_where_needed(code, unwanted):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    )
    assert set(loaded.split()) & set(unwanted.split()) == set()
