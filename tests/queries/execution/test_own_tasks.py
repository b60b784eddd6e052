"""The ways to add a task: ship it, install it, package it, or serve it from another program."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
from support import ROOT, TASKS, cli, cli_json, need, one_line_error, started, wait_until

import p2pmr
from p2pmr.common import loading
from p2pmr.queries.execution import catalog, shipping
from p2pmr.queries.execution.calls import Source
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import mapreduce_pb2_grpc as stubs
from p2pmr.queries.net.connection import BlockingConnection, complete
from p2pmr.queries.peer import installer
from p2pmr.queries.trust import bundles, credentials

pytestmark = pytest.mark.slow


def write_task(path, expression, name="mine"):
    path.write_text(f'''
import os, p2pmr
class Mine(p2pmr.Task):
    """Mine."""
    name = "{name}"
    inline, version = True, "1"
    def map(self, ctx): return [{expression}]
    def reduce(self, ctx, acc, value): return acc + value
''')
    return path


def test_a_shipped_file_is_cached_by_its_content_and_never_runs_stale(pool, client, tmp_path):
    path = write_task(tmp_path / "mine.py", "os.getpid()")
    pids = set(client.run(path).value)
    assert len(pids - {peer.pid for peer in pool.peers}) == 8, "shipped code never runs inside a peer"
    assert set(cli_json("run", "--peer", pool.addresses[0], "./mine.py", cwd=tmp_path)["value"]) == pids
    for number in (1, 2):
        times = path.stat().st_atime_ns, path.stat().st_mtime_ns
        os.utime(write_task(path, number), ns=times)
        assert client.run(path, on="p[0-1]").value == [number] * 2
    write_task(path, "1 / 0")
    assert 'File "mine.py", line 7' in client.run(path, on="p3").failed["p3"]


def test_choosing_a_task_of_a_file(pool):
    run = ("run", "--peer", pool.addresses[0], "--on", "p0")
    assert "has several tasks" in one_line_error(*run, TASKS)
    assert "did you mean typed" in one_line_error(*run, f"{TASKS}:typde")
    assert "cannot read" in one_line_error(*run, "./absent.py")
    assert cli_json(*run, f"{TASKS}:Typed", "w", 4)["value"]["times"] == 4
    assert cli_json(*run, f"{TASKS}:sleepy", "--map-arg", 0)["answered"] == 1


def test_only_source_text_is_taken_from_the_network(tmp_path):
    task = shipping.task_in(str(write_task(tmp_path / "mine.py", 1)))
    file = loading.SourceFile(b"/elsewhere/mine.py", b"")
    sent = shipping.replace(task, source=Source("Mine", "os", file, b"pickled", (b"/elsewhere",)))
    assert shipping.unpack(shipping.msgspec.msgpack.encode(sent)).source == Source(
        "Mine", file=loading.SourceFile(b"mine.py", b"")
    )


def test_install_and_remove_and_versions_that_differ(fleet, tmp_path):
    a = fleet.start("a", "--allow-exec")
    b = fleet.start("b", "--allow-exec", "--join", a.address)
    at = ("--peer", b.address)
    path = write_task(tmp_path / "mine.py", 1)
    assert cli("task", "install", *at, path).stdout.endswith("on a,b\n")
    assert cli_json("run", *at, "mine")["value"] == [1, 1]

    cli("task", "install", *at, "--on", "b", write_task(path, 2))
    assert sorted(row["peers"] for row in cli_json("tasks", *at) if row["name"] == "mine") == [["a"], ["b"]]
    assert cli("tasks", *at).stderr == "versions differ: mine\n"
    assert cli_json("run", "--peer", a.address, "--on", "b", "mine")["value"] == [2]
    cli("tasks", *at, "--on", "a,stranger", status=1)
    b.process.terminate()
    b.process.wait()
    at = ("--peer", fleet.start("b", "--allow-exec", "--join", a.address).address)
    found = cli_json("run", *at, "mine", status=1)
    assert found["value"] == [2]
    assert "version" in found["failed"]["a"]

    assert cli("task", "remove", *at, "mine").stdout == "removed mine from a,b\n"
    wait_until(lambda: "unknown task" in cli("run", *at, "mine", status=None).stderr)
    assert "no peer has" in one_line_error("task", "remove", *at, "mine")
    assert "was not installed" in cli("task", "remove", *at, "count", status=1).stderr
    assert "duplicate task name" in cli("task", "install", *at, write_task(path, 1, "count"), status=1).stderr


def test_peers_that_join_later_get_what_was_installed_for_them(fleet, tmp_path):
    def values(client, task, on):
        with contextlib.suppress(p2pmr.Error):
            return client.run(task, on=on).value

    a = fleet.start("a", "--allow-exec")
    at, joining = ("--peer", a.address), ("--allow-exec", "--join", a.address)
    away = fleet.start("away", *joining, "--tag", "role=canary")
    cli("task", "install", *at, write_task(tmp_path / "mine.py", 1))
    cli("task", "install", *at, write_task(tmp_path / "gone.py", 0, "gone"))
    cli("task", "install", *at, "--on", "role=canary", write_task(tmp_path / "mine.py", 2))
    away.process.terminate()
    away.process.wait()
    assert "away (stopped)" in cli("task", "remove", *at, "gone", status=1).stderr
    away = fleet.start("away", *joining, "--tag", "role=canary")
    wait_until(lambda: away.said('removed task="gone"'))

    late = fleet.start("late", *joining), fleet.start("canary", *joining, "--tag", "role=canary")
    with p2pmr.Client(a.address) as client:
        wait_until(lambda: values(client, "mine", "a,late") == [1, 1])
        wait_until(lambda: values(client, "mine", "role=canary") == [2, 2])
    assert not any(peer.said('installed task="gone"') for peer in late)


def test_a_removed_task_does_not_come_back_through_a_peer_that_was_away(fleet, tmp_path):
    """Though the installer's clock was a day ahead, and a later record was for other peers."""
    a = fleet.start("a", "--allow-exec")
    at, joining = ("--peer", a.address), ("--allow-exec", "--join", a.address)
    away = fleet.start("away", *joining)
    code = shipping.pack(shipping.task_in(str(write_task(tmp_path / "mine.py", 1))))
    with p2pmr.Client(a.address) as client:
        record = shipping.InstallRecord("mine", code, None, time.time() + 86400)
        assert client.run(".install", [shipping.signed(client.credentials, record)]).answered == 2
    away.process.terminate()
    away.process.wait()
    cli("task", "remove", *at, "mine", status=1)
    cli("task", "install", *at, "--on", "a", write_task(tmp_path / "mine.py", 2))
    away = fleet.start("away", *joining)
    wait_until(lambda: away.said('removed task="mine"'))
    assert [row["peers"] for row in cli_json("tasks", *at) if row["name"] == "mine"] == [["a"]]


def test_a_peer_that_was_frozen_catches_up(fleet, tmp_path):
    a = fleet.start("a", "--allow-exec")
    frozen = fleet.start("frozen", "--allow-exec", "--join", a.address)
    frozen.process.send_signal(signal.SIGSTOP)
    code = shipping.pack(shipping.task_in(str(write_task(tmp_path / "mine.py", 1))))
    with p2pmr.Client(a.address) as client:
        record = shipping.signed(client.credentials, shipping.InstallRecord("mine", code, None, 1))
        client.run(".install", [record], on="a")
    frozen.process.send_signal(signal.SIGCONT)
    wait_until(lambda: frozen.said('installed task="mine"'))


def test_a_newcomer_takes_no_install_record_of_a_revoked_operator(fleet, tmp_path):
    a = fleet.start("a", "--allow-exec")
    cli("credentials", "issue", "alice", "--role", "operator", "--out", bundle := tmp_path / "alice.toml")
    cli("task", "install", "--peer", a.address, "--bundle", bundle, write_task(tmp_path / "mine.py", 1))
    cli("credentials", "issue", "late", "--role", "peer", "--out", bundle := tmp_path / "late.toml")
    cli("credentials", "revoke", "alice", "--peer", a.address)
    elsewhere = {"P2PMR_HOME": str(tmp_path / "late")}
    late = fleet.start("late", "--allow-exec", "--join", a.address, "--bundle", bundle, env=elsewhere)
    wait_until(lambda: late.said("passed over .*alice is revoked"))
    assert not late.said("installed")


def test_some_time_is_later_than_any_install_record():
    first = shipping.time_after(float("inf"))
    wait_until(lambda: shipping.time_after(first) > first)


def test_install_records_do_not_pile_up():
    def kept(*rows):
        given = [shipping.InstallRecord(*row, number) for number, row in enumerate(rows)]
        return [record.given for record in installer.worth_keeping(given)]

    assert kept(("t", b"1", "a"), ("t", b"2", None), ("t", b"3", "a"), ("t", b"", "a")) == [3, 1]
    assert kept(("t", b"1", None), *(("t", b"2", f"p{n}") for n in range(50))) == [*range(50, 42, -1), 0]
    assert kept(("t", b"1", None), *((f"t{n}", b"", None) for n in range(1100))) == [*range(1100, 100, -1), 0]


def test_a_newcomer_follows_only_what_an_operator_signed_and_readers_cannot_see_it(fleet, tmp_path):
    a = fleet.start("a", "--allow-exec")
    code = shipping.pack(shipping.task_in(str(write_task(tmp_path / "mine.py", 1))))
    with p2pmr.Client(a.address) as client:
        record = shipping.InstallRecord("mine", code, None, time.time())
        client.run(".install", [shipping.signed(credentials.load("peer"), record)])
        with pytest.raises(p2pmr.Refused):
            client.run(".orders")
    late = fleet.start("late", "--allow-exec", "--join", a.address)
    wait_until(lambda: late.said("passed over .* may not run commands"))
    assert not late.said("installed")


def test_a_query_keeps_its_version_when_the_task_is_replaced(tmp_path):
    (folder := tmp_path / "starts").mkdir()
    (new := tmp_path / "new.py").write_text(TASKS.read_text().replace("acc += value", "acc = ['new']"))
    with (
        p2pmr.LocalPool(2) as pool,
        p2pmr.Client(pool.addresses[0]) as client,
        ThreadPoolExecutor() as threads,
    ):
        cli("task", "install", "--peer", pool.addresses[0], f"{TASKS}:hold")
        query = threads.submit(client.run, "hold", {"folder": str(folder)})
        wait_until(lambda: len(started(folder)) == 2)
        cli("task", "install", "--peer", pool.addresses[0], f"{new}:hold")
        folder.with_suffix(".go").touch()
        assert query.result().value == ["p0", "p1"]
        assert client.run("hold", {"folder": str(folder)}).value == ["new"]


def test_the_built_in_tasks_are_described_once_until_a_package_comes(home, tmp_path, monkeypatch):
    home.mkdir()
    (site := tmp_path / "site").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(site))
    described = catalog.discover([])
    with monkeypatch.context() as patch:
        patch.delattr(catalog, "Child")
        assert catalog.discover([]) == described
    (home / "tasks.cache").write_bytes(b"damaged")
    assert catalog.discover([]) == described
    write_task(site / "plugin.py", 7)
    (info := site / "plugin-1.2.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text("[p2pmr.tasks]\nmine = plugin:Mine\n")
    assert catalog.discover([]).keys() - described.keys() == {"mine"}


def test_tasks_of_installed_packages(tmp_path):
    write_task(tmp_path / "plugin.py", 7)
    (info := tmp_path / "plugin-1.2.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text("[p2pmr.tasks]\nmine = plugin:Mine\nbroken = no_such_module:X\n")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = cli("run", "--local", 2, "--json", "mine", env=environment)
    assert json.loads(done.stdout)["value"] == [7, 7]
    assert "left out the installed task 'broken'" in done.stderr


class Service(stubs.TaskHandlerServicer):
    def Map(self, request, context):
        if request.context.peer_name == json.loads(request.context.map_arg_json):
            context.abort(grpc.StatusCode.INTERNAL, "not here")
        return wire.HandlerValue(value_json=str(request.index))

    def Reduce(self, request, context):
        return wire.HandlerValue(value_json=str(int(request.acc_json) + int(request.value_json)))

    def GenerateTree(self, request, context):
        return wire.TreeReply(routes=[{"child": request.arc[0], "behind": request.arc[1:]}])


@pytest.fixture
def service():
    server = grpc.server(ThreadPoolExecutor(8))
    stubs.add_TaskHandlerServicer_to_server(Service(), server)
    server.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield server
    server.stop(None).wait()


def add_handler(addresses, bundle=None, **request):
    for address in addresses:
        connection = BlockingConnection(address, bundles.for_caller(bundle), 5)
        try:
            complete(connection.call("AddHandler", wire.AddHandlerRequest(**request)))
        finally:
            complete(connection.aclose())


def test_a_handler_serves_a_task_until_its_service_goes(pool, client, service):
    add_handler(pool.addresses, task_name="sum", address=service.address, own_tree=True)
    result = client.run("sum")
    assert (result.value, result.height) == (sum(range(8)), 7)
    assert client.run("sum", "p2").failed == {"p2": "its handler said INTERNAL: not here"}
    add_handler(
        pool.addresses, task_name="mixed", address=service.address, map_from="count", tree_from="chain"
    )
    assert client.run("mixed", gen_arg=2).value == 3
    service.stop(None)
    wait_until(lambda: not {"sum", "mixed"} & {task.name for task in client.tasks()})


def test_a_handler_needs_an_operator_can_be_added_again_and_goes_with_its_lender(
    pool, client, service, tmp_path
):
    install = ("task", "install", "--peer", pool.addresses[3], "--on", "p3")
    cli(*install, write_task(tmp_path / "lender.py", 1, "lender"))
    peer, request = (
        psutil.Process(pool.peers[3].pid),
        {"task_name": "h", "address": service.address, "map_from": "lender"},
    )
    before = peer.num_fds()
    for number in range(60):
        add_handler([pool.addresses[3]], version=str(number // 2), **request)
    wait_until(lambda: peer.num_fds() < before + 15)
    assert client.run("h", on="p3").value == [1]
    cli(*install, write_task(tmp_path / "lender.py", 2, "lender"))
    assert "h" not in {task.name for task in client.tasks()}
    cli("credentials", "issue", "reader", "--role", "reader", cwd=tmp_path)
    with pytest.raises(p2pmr.Refused):
        add_handler([pool.addresses[3]], bundles.read(tmp_path / "reader.toml"), **request)


def test_bad_handlers_are_refused(pool, service, tmp_path):
    for change, message in [
        ({"task_name": "count"}, "duplicate task name"),
        ({"task_name": ""}, "needs a name"),
        ({"reduce_from": "lisst"}, "did you mean list"),
        ({"address": "0.0.0.0:1"}, "is neither"),
        ({"address": f"unix:{tmp_path}/nothing"}, "no gRPC service"),
    ]:
        with pytest.raises(p2pmr.BadInput, match=message):
            add_handler(pool.addresses[:1], **{"task_name": "x", "address": service.address, **change})


def test_a_handler_is_accepted_from_the_peer_s_own_machine_only(two_hosts, fleet):
    (here, there), _ = two_hosts
    peer = fleet.start("a", listen="0.0.0.0:0", prefix=here)
    program = f"""
from queries.execution.test_own_tasks import add_handler
add_handler([{peer.address!r}], task_name="x", address="unix:/no/such/socket")
"""
    errors = [
        subprocess.run(
            [*host, sys.executable, "-c", program],
            env=os.environ | {"PYTHONPATH": f"{ROOT}/tests:{ROOT}/tests/helpers"},
            capture_output=True,
        ).stderr
        for host in (here, there)
    ]
    assert b"no gRPC service" in errors[0]
    assert b"own machine only" in errors[1]


def test_the_node_example(pool, client, tmp_path):
    need("npm")
    example = ROOT / "tasks" / "node"
    if not (example / "node_modules").exists():
        (pytest.fail if os.environ.get("P2PMR_TESTS_NEED_TOOLS") else pytest.skip)(
            "run npm install in tasks/node"
        )
    credentials.export(credentials.load("client"), tmp_path)
    with subprocess.Popen(
        ["node", example / "handler.js", tmp_path, *pool.addresses], stdout=subprocess.PIPE
    ) as node:
        try:
            found = json.loads(node.stdout.readline())
            assert (found["complete"], sorted(found["value"])) == (True, [f"hi from p{n}" for n in range(8)])
            assert client.run("greet", on="p5").value == ["hello from p5"]
        finally:
            node.terminate()
    wait_until(lambda: "greet" not in {task.name for task in client.tasks()})
