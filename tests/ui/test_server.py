"""`p2pmr ui` as a command and as a server."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tomllib
import uuid
import zipfile

import pytest
import uvloop
from browsing import dashboard
from support import ROOT, TASKS, cli, is_running, one_line_error, started, wait_until

import p2pmr
from p2pmr.jobs.status import PhaseStatus, TaskStatus
from p2pmr.jobs.stores import open_stores
from p2pmr.ui import jobs, routes, showing, skew


@pytest.fixture(scope="module")
def ui(pool, tmp_path_factory):
    with dashboard("--peer", pool.addresses[0], "--store", tmp_path_factory.mktemp("store")) as ui:
        yield ui


def run(ui, task, status=200, **form):
    return ui.api(f"queries/{uuid.uuid4().hex}", {"task": task, **form}, status)


def hold(ui, folder):
    return ui.send(
        f"/api/queries/{uuid.uuid4().hex}", {"task": "hold", "map_arg": json.dumps({"folder": str(folder)})}
    )


def held(folder, count):
    wait_until(lambda: len(started(folder)) == count)
    return [int(pid) for pids in started(folder).values() for pid in pids]


def test_every_route_but_the_page_needs_the_token(ui, monkeypatch):
    monkeypatch.setattr(routes.guard, "guarded", lambda app, _token: app)
    app = routes.application(None, jobs.Jobs(None), "")
    guarded = [route for route in app.routes if route.path not in ("/", "/static")]
    assert len(guarded) > 10
    for route in guarded:
        for method in route.methods:
            for wrong in (None, "Bearer ", f"Bearer {ui.token[:-1]}", "Bearer é"):
                assert ui.fetch(route.path, None, method, Authorization=wrong)[0] == 401
    assert ui.fetch(f"/api/members?token={ui.token}", Authorization=None)[0] == 401


@pytest.mark.parametrize("path", ["/", "/static/main.js", "/api/members"])
def test_other_hosts_and_origins_are_refused_even_with_the_token(ui, path):
    for headers in (
        {"Host": "other.example"},
        {"Host": "127.0.0.1.other.example"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": ""},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
    ):
        assert ui.fetch(path, **headers)[0] == 403, headers
    status, _, headers = ui.fetch(path, Host="localhost:9000", Origin="http://localhost:9000")  # a tunnel
    assert status == 200
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert "Access-Control-Allow-Origin" not in headers


def test_bad_requests_get_a_reason(ui):
    assert ui.fetch("/static/../guard.py")[0] == 404
    assert ui.fetch("/api/queries/x", None, "POST", Content_Length=str(2 << 20))[0] == 413
    assert "bad form" in ui.api("queries/x", [], 400)["error"]
    assert "no job 'nope'" in ui.api("jobs/nope", status=400)["error"]
    for task, form, reason in (
        ("nope", {}, "nope"),
        (f"{TASKS}:names", {}, "by its name"),
        ("typed", {}, "missing argument 'word'"),
        ("typed", {"fields": {"word": "w", "times": "many"}}, "bad argument times"),
        ("typed", {"fields": {"gone": "w"}}, "no argument 'gone'"),
        ("echo", {"map_arg": "{"}, "map_arg: not valid JSON"),
        *((task, {}, "cannot run") for task in ("copy", "fetch", "exec.detach", "exec.list", "exec.stop")),
        (".install", {}, "cannot run"),
        ("exec", {"fields": {"command": "true"}}, "not run as a query"),
        (
            "grep",
            {"map_arg": '{"pattern": "a", "paths": ["a"], "follow": true, "count": true}'},
            "“follow” takes no “count”",
        ),
        ("count", {"timeout": 0}, "timeout"),
        ("count", {"on": "role=none"}, "role=none"),
        ("count", {"on": " "}, "no peer matched"),
    ):
        assert reason in run(ui, task, 400, **form)["error"]


def test_the_tree_tells_a_relay_from_a_peer_that_answered(ui):
    tree = run(ui, "count", on="p1,p2,absent")["tree"]
    assert {peer["name"]: (peer["state"], peer["called"]) for peer in tree} == {
        "p0": ("relay", True),
        "p1": ("answered", True),
        "p2": ("answered", True),
        "absent": ("missing", False),
    }
    assert [peer["state"] for peer in run(ui, "count", on="p0")["tree"]] == ["answered"]


@pytest.mark.slow
def test_with_a_readers_bundle_it_asks_but_runs_no_command(fleet, tmp_path):
    peer, bundle = fleet.start("only", "--allow-exec"), tmp_path / "reader.toml"
    cli("credentials", "issue", "watcher", "--role", "reader", "--join", peer.address, "--out", bundle)
    with dashboard("--bundle", bundle) as ui:
        assert run(ui, "count")["value"]["rows"] == [["1"]]
        form = {"task": "exec", "fields": {"command": f"touch\n{tmp_path}/ran"}}
        assert "may not run" in ui.api(f"commands/{'a' * 24}", form, 503)["error"]
    assert not (tmp_path / "ran").exists()


def test_a_command_starts_once_and_those_of_others_are_out_of_reach(ui, client, tmp_path):
    form = {
        "task": "exec",
        "on": "p1",
        "fields": {"command": f"cat >> {tmp_path}/ran", "shell": "true", "stdin": '"1"'},
    }
    for _ in range(2):
        ui.api(f"commands/{'b' * 24}", form)
    wait_until(lambda: ui.api(f"commands/{'b' * 24}")["state"] == "succeeded")
    assert (tmp_path / "ran").read_text() == '"1"'
    other = client.detach(["true"], on="p1").id
    assert [ui.fetch(f"/api/commands/{other}", None, method)[0] for method in ("GET", "DELETE")] == [400, 400]


def test_closing_the_page_stops_its_query(ui, tmp_path):
    with hold(ui, tmp_path):
        pids = held(tmp_path, 8)
    wait_until(lambda: not any(map(is_running, pids)))


def test_ending_the_dashboard_stops_its_queries_and_answers_them(tmp_path):
    with dashboard("--local", 2, "--tasks", TASKS) as ui, hold(ui, tmp_path) as connection:
        pids = held(tmp_path, 2)
        ui.process.terminate()
        assert json.load(connection.getresponse())["missing"] == [
            {"peers": "p[0-1]", "count": 2, "why": "the query was stopped"}
        ]
        ui.process.wait(30)
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.slow
def test_it_follows_a_new_pool_up(home):
    try:
        cli("pool", "up", 1)
        with dashboard() as ui:
            assert len(ui.api("members")["members"]) == 1
            cli("pool", "down")
            cli("pool", "up", 2)
            ui.api("members", status=503)
            assert len(ui.api("members")["members"]) == 2
    finally:
        cli("pool", "down", status=None)


@pytest.mark.slow
def test_a_large_value_is_cut_and_says_so(ui):
    value = run(ui, "bulk", map_arg="2000000")["value"]
    assert len(value["rows"]) == 8
    assert {row[0][showing.MAX_CELL_CHARS :] for row in value["rows"]} == {"… (cut short)"}
    tall = showing.table(p2pmr.Table([], [[number] * 60 for number in range(3000)]))
    assert "the first 2,000 of 3,000 rows and the first 50 of 60 columns" in tall["cut"]
    assert (len(tall["rows"]), len(tall["rows"][0]), len(tall["numeric"])) == (2000, 50, 50)
    heavy = showing.table(p2pmr.Table([], [["x" * 5000]] * 1000))
    assert "the first 201 of 1,000 rows" in heavy["cut"]


def test_cells_keep_long_numbers_and_show_odd_bytes():
    shown = showing.table(p2pmr.Table(["n", "text"], [[2**70 + 1, b"\xff\x1b"], ["", "a\u202eb"], [0.5]]))
    assert shown["rows"] == [[str(2**70 + 1), r"\xff\x1b"], ["", r"a\u202eb"], ["0.5"]]
    assert shown["numeric"] == [True, False]


def test_a_thousand_reasons_name_every_peer_in_few_groups():
    groups = showing.by_reason({f"p{number}": f"error {number}" for number in range(1000)})
    assert (len(groups), groups[-1]["peers"], sum(group["count"] for group in groups)) == (
        51,
        "p[50-999]",
        1000,
    )


def test_one_large_task_among_many_keeps_its_bar():
    tasks = [TaskStatus(task, 900 if task == 54_321 else 1, 0, 0.0) for task in range(99_000)]
    figures = skew.figures(PhaseStatus("map", 100_000, tasks), [], 0)
    bars = figures["records"]["bars"]
    assert (len(bars), bars[54], bars[-1], figures["seconds"]) == (100, (54_321, 900, True), None, None)


def test_the_larger_of_two_partitions_stands_out_and_milliseconds_do_not():
    figures = skew.figures(
        PhaseStatus("reduce", 2, [TaskStatus(0, 900, 0, 0.009), TaskStatus(1, 100, 0, 0.001)]), [], 0
    )
    assert [[bar[2] for bar in figures[chart]["bars"]] for chart in ("records", "seconds")] == [
        [True, False],
        [False, False],
    ]


@pytest.mark.parametrize("url", ["nosuch://me:s3cr/e@t@127.0.0.1/0", "nosuch://127.0.0.1/0?password=s3cr"])
def test_a_password_in_an_error_is_hidden(url):
    def fail():
        raise p2pmr.StoreError(f"cannot use {url}, nor other://:else@127.0.0.1")

    with pytest.raises(p2pmr.StoreError) as error:
        uvloop.run(jobs.Jobs(url).ask(fail))
    assert "s3cr" not in str(error.value)
    assert str(error.value).endswith("nor other://:else@127.0.0.1")


def test_long_logs_and_output_are_cut_and_hide_passwords(tmp_path):
    class Chatty(p2pmr.Job):
        def mapper(self, key, number):
            print("redis://:s3cr@store " * 3000, "end", number)
            yield number, "redis://:s3cr@store " * 3000

    job = p2pmr.run_job(Chatty, items=range(6), output=tmp_path / "out", store=tmp_path / "store", workers=1)
    reader = jobs.Jobs("redis://:s3cr@store")
    reader._stores = open_stores(tmp_path / "store")
    logs, output = reader.logs(job.id), reader.output(job.id)
    assert logs["text"].splitlines()[-1].split()[-2] == "end"
    assert output["text"].startswith("0\tredis://:***@store ")
    for found in (logs, output):
        assert found["cut"]
        assert 150_000 < len(found["text"]) < showing.MAX_TEXT_CHARS + 20
        assert "s3" not in found["text"] and "cr@" not in found["text"]


def test_it_listens_on_loopback_only():
    assert "loopback only" in one_line_error("ui", "--listen", "0.0.0.0:0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in one_line_error("ui", "--listen", f"127.0.0.1:{taken.getsockname()[1]}")


def test_without_the_extra_it_says_how_to_install_it():
    program = "import sys, p2pmr.cli; sys.modules['uvicorn'] = None; p2pmr.cli.main()"
    done = subprocess.run([sys.executable, "-c", program, "ui"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "pip install 'p2pmr[ui]'" in done.stderr


def test_help_imports_nothing_of_the_dashboard():
    imports = cli("--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "p2pmr.cli.ui" in imports
    assert not any(name in imports for name in ("p2pmr.ui", "starlette", "uvicorn", "grpc"))


@pytest.mark.slow
def test_the_wheel_holds_the_page(tmp_path):
    shutil.copytree(ROOT / "p2pmr", tmp_path / "p2pmr", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    backend = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["build-backend"]
    program = f"import {backend} as backend; backend.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        packed = {name.removeprefix("p2pmr/ui/static/") for name in wheel.namelist() if "/static/" in name}
    files = {str(path.relative_to(routes.STATIC)) for path in routes.STATIC.rglob("*") if path.is_file()}
    assert packed == files > {"index.html", "uplot/uPlot.esm.js", "uplot/LICENSE"}
