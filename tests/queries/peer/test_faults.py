"""Real peers that are killed and frozen."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import psutil
import pytest
from support import TASKS, cli, cli_json, is_running, one_line_error, started, statuses, wait_until

import p2pmr

pytestmark = pytest.mark.slow

SIGNALS = pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
HOUR = 3600


class Scene:
    def __init__(self, pool, client, folder):
        self.pool, self.client, self.folder = pool, client, folder
        self.names = sorted(peer.name for peer in pool.peers)
        self.tree = nx.node_link_graph(client.run("trace").value, edges="edges")
        self.relay = next(name for name in self.tree["p0"] if self.tree[name])
        self.leaf = next(iter(self.tree[self.relay]))

    def signal(self, name, number):
        os.kill(self.pool.peers[int(name[1:])].pid, number)

    def hold(self, threads, client=None, **options):
        """A query whose maps have all started, and wait."""
        options = {"timeout": HOUR, "partial": True, **options}
        query = threads.submit((client or self.client).run, "hold", {"folder": str(self.folder)}, **options)
        wait_until(lambda: len(started(self.folder)) == len(self.names))
        return query

    def release(self):
        self.folder.with_suffix(".go").touch()

    def starts(self):
        return {name: len(pids) for name, pids in started(self.folder).items()}


@pytest.fixture
def scene(request, tmp_path):
    (tmp_path / "starts").mkdir()
    with (
        p2pmr.LocalPool(getattr(request, "param", 8), tasks=[TASKS]) as pool,
        p2pmr.Client(pool.addresses[0]) as client,
    ):
        yield Scene(pool, client, tmp_path / "starts")


@pytest.fixture
def threads(scene):
    with ThreadPoolExecutor() as threads:
        yield threads
        scene.release()


@SIGNALS
def test_a_lost_relay_costs_only_its_own_value(scene, fault):
    scene.signal(scene.relay, fault)
    result = scene.client.run("count", timeout=HOUR, partial=True)
    assert (result.value, result.missing, result.failed) == (7, [scene.relay], {})


@pytest.mark.parametrize("scene", [24], indirect=True)
def test_several_are_lost_at_once_and_during_the_repair(scene):
    deepest = nx.dag_longest_path(scene.tree)[1:]
    lost = sorted({*deepest, *scene.tree[deepest[0]], scene.relay})
    for place, name in enumerate(lost):
        scene.signal(name, signal.SIGKILL if place % 2 else signal.SIGSTOP)
    result = scene.client.run("count", timeout=HOUR, partial=True)
    assert (result.value, result.missing) == (24 - len(lost), lost)


@SIGNALS
def test_a_relay_is_lost_while_every_map_runs(scene, threads, fault):
    query = scene.hold(threads)
    scene.signal(scene.relay, fault)
    scene.release()
    assert sorted(query.result().value) == [name for name in scene.names if name != scene.relay]
    assert query.result().missing == [scene.relay]
    assert scene.starts() == dict.fromkeys(scene.names, 1)


def test_a_killed_peer_takes_its_task_processes_along(scene, threads):
    scene.hold(threads)
    scene.signal(scene.leaf, signal.SIGKILL)
    wait_until(lambda: not is_running(int(started(scene.folder)[scene.leaf][0])))


def test_a_relay_that_was_only_slow_is_still_asked_for_its_own_value(scene, threads):
    scene.signal(scene.relay, signal.SIGSTOP)
    query = threads.submit(scene.client.run, "hold", {"folder": str(scene.folder)})
    wait_until(lambda: (scene.folder / scene.leaf).exists())  # the repair has gone round it
    scene.signal(scene.relay, signal.SIGCONT)
    scene.release()
    assert sorted(query.result().value) == scene.names
    assert scene.starts() == dict.fromkeys(scene.names, 1)


def test_a_request_that_waited_past_its_deadline_in_a_frozen_peer_does_not_run(scene):
    scene.signal(scene.relay, signal.SIGSTOP)
    arg = {"folder": str(scene.folder), "slow": []}
    assert scene.client.run("hold", arg, on=scene.relay, timeout=1).missing == [scene.relay]
    scene.signal(scene.relay, signal.SIGCONT)
    wait_until(lambda: scene.client.run("hold", arg, on=scene.relay).complete)
    assert scene.starts() == {scene.relay: 1}


@SIGNALS
def test_a_client_moves_to_its_next_entry_peer_and_nothing_runs_twice(scene, threads, fault):
    with p2pmr.Client(scene.pool.addresses[:2]) as client:
        query = scene.hold(threads, client)
        scene.signal("p0", fault)
        scene.release()
        assert (sorted(query.result().value), query.result().missing) == (scene.names[1:], ["p0"])
    assert scene.starts() == dict.fromkeys(scene.names, 1)


def test_a_stop_reaches_the_peers_behind_a_frozen_relay(scene, threads):
    stopper = p2pmr.Stopper()
    query = scene.hold(threads, stopper=stopper)
    scene.signal(scene.relay, signal.SIGSTOP)
    stopper.stop()
    assert query.result().missing == scene.names
    pids = [int(pids[0]) for name, pids in started(scene.folder).items() if name != scene.relay]
    wait_until(lambda: not any(map(is_running, pids)))


def test_silence_is_not_forgotten(scene):
    peer = ("--peer", scene.pool.addresses[0])
    assert "not known to be dead" in one_line_error("forget", *peer, scene.leaf)
    scene.signal(scene.leaf, signal.SIGSTOP)
    wait_until(lambda: statuses(scene.client)[scene.leaf] == "dead")
    result = scene.client.run("count", partial=True)
    assert (result.value, result.why_missing) == (7, {scene.leaf: "known to be dead"})
    assert cli_json("run", *peer, "--alive", "count")["value"] == 7
    cli("forget", *peer, scene.leaf)
    assert scene.client.run("count").value == 7
    scene.signal(scene.leaf, signal.SIGCONT)
    wait_until(lambda: scene.client.run("count", partial=True).value == 8)


def test_a_machine_with_every_core_busy_accuses_no_healthy_peer(scene, threads):
    burners = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(3 * os.cpu_count())
    ]
    try:
        results = []
        query = threads.submit(scene.client.run, "sleepy", 7)  # longer than it takes to reach a verdict
        while not query.done():
            results.append(scene.client.run("count").value)
            assert "dead" not in statuses(scene.client).values()
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()
    assert (set(results), query.result().answered) == ({8}, 8)


def test_a_pool_dies_with_its_owner_even_when_frozen_and_busy(tmp_path):
    program = f"""
import p2pmr
with p2pmr.LocalPool(2, tasks=[{str(TASKS)!r}]) as pool:
    p2pmr.Client(pool.addresses[0]).run("hold", {{"folder": {str(tmp_path)!r}}})
"""
    with subprocess.Popen([sys.executable, "-c", program]) as owner:
        try:
            wait_until(lambda: len(started(tmp_path)) == 2)
            family = psutil.Process(owner.pid).children(recursive=True)
            for process in family:
                process.suspend()
        finally:
            owner.kill()
    assert len(family) >= 5
    wait_until(lambda: not any(is_running(process.pid) for process in family))


@pytest.fixture
def forking_pool(tmp_path):
    """A client of two peers whose task evaluates its argument, and their fork server."""
    (path := tmp_path / "evaluate.py").write_text("""
import os, pathlib, random, time, p2pmr
class Evaluate(p2pmr.Task):
    name = "evaluate"
    def map(self, ctx): return [eval(ctx.map_arg)]
    def reduce(self, ctx, acc, value): return acc + value
""")
    with p2pmr.LocalPool(2, tasks=[path, TASKS]) as pool, p2pmr.Client(pool.addresses[0]) as client:
        yield client, psutil.Process(client.run("evaluate", "os.getppid()").value[0])


@SIGNALS
def test_tasks_go_on_and_new_ones_start_when_the_fork_server_is_lost(forking_pool, fault):
    client, fork_server = forking_pool
    waits = f"os.kill({fork_server.pid}, {fault}) or time.sleep(0.7) or 7"
    assert client.run("evaluate", waits, on="p1", timeout=20).value == [7]
    assert client.run("sleepy", 0, timeout=20).answered == 2
    assert client.run("evaluate", "os._exit(3)", timeout=20, partial=True).failed.keys() == {"p0", "p1"}


def test_a_forked_task_that_closes_every_descriptor_is_ended(forking_pool):
    client, _ = forking_pool
    (pid,) = client.run("evaluate", "os.getpid()", on="p1").value
    result = client.run("evaluate", "os.closerange(3, 999) or time.sleep(30)", on="p1", partial=True)
    assert "killed by signal 9" in result.failed["p1"]
    assert not is_running(pid)


def test_a_forked_task_has_its_own_random_numbers_and_no_socket_but_its_own(forking_pool):
    client, fork_server = forking_pool
    assert len(set(client.run("evaluate", "random.random()").value)) == 2
    assert [len(child.net_connections("all")) for child in fork_server.children()] == [1, 1]


def test_peers_share_one_start_of_duckdb_which_no_users_task_gets(forking_pool):
    client, fork_server = forking_pool

    def with_duckdb():
        family = fork_server.parent().children(recursive=True)
        return [each for each in family if any("duckdb" in part.path for part in each.memory_maps())]

    assert not with_duckdb()
    drawn = client.sql("SELECT count(DISTINCT u) AS n FROM (SELECT uuid() AS u FROM peers)").value
    assert drawn["n"].to_pylist() == [2]
    (server,) = [each for each in with_duckdb() if each.parent() == fork_server.parent()]
    assert set(with_duckdb()) == {server, *server.children()} and server.num_threads() == 1
    assert client.run("sleepy", 0).answered == 2
    assert set(with_duckdb()).isdisjoint(fork_server.children())


def test_a_stop_during_a_move_to_another_entry_peer_still_stops_the_work(scene, threads):
    stopper = p2pmr.Stopper()
    with p2pmr.Client(scene.pool.addresses[:2]) as client:
        query = threads.submit(client.run, "hold-with-args", {"folder": str(scene.folder)}, stopper=stopper)
        wait_until(lambda: len(started(scene.folder)) == 8)
        scene.signal("p0", signal.SIGSTOP)
        stopper.stop()
        assert query.result().missing == scene.names
    wait_until(
        lambda: sum(is_running(int(pids[0])) for pids in started(scene.folder).values()) == 1, seconds=20
    )


def test_an_entry_peer_that_leaves_gives_its_callers_what_it_has(scene):
    def progress(answered, _):
        if answered == 7:
            scene.signal("p0", signal.SIGTERM)

    result = scene.client.run("hold", {"folder": str(scene.folder), "slow": [scene.leaf]}, progress=progress)
    assert (result.answered, result.missing) == (7, [scene.leaf])


def test_a_stand_in_for_an_entry_peer_that_lacks_the_task_can_die_too(scene, threads):
    (renamed := scene.folder.with_suffix(".py")).write_text(
        TASKS.read_text().replace('name = "', 'name = "new-')
    )
    cli("task", "install", "--peer", scene.pool.addresses[0], "--on", "not p0", f"{renamed}:new-hold")
    ring = [member.name for member in scene.client.members()] * 2
    stand_in = ring[ring.index("p0") + 1]
    wait_until(
        lambda: (
            not cli("run", "--peer", scene.pool.addresses[0], "new-hold", "--help", status=None).returncode
        )
    )
    query = threads.submit(scene.client.run, "new-hold", {"folder": str(scene.folder)})
    wait_until(lambda: len(started(scene.folder)) == 7)
    scene.signal(stand_in, signal.SIGKILL)
    scene.release()
    assert (query.result().answered, query.result().missing, list(query.result().failed)) == (
        6,
        [stand_in],
        ["p0"],
    )
    assert set(scene.starts().values()) == {1}


def test_an_entry_peer_that_was_frozen_catches_up_before_it_names_the_dead(fleet):
    seed = fleet.start("seed")
    entry, other = (fleet.start(name, "--join", seed.address) for name in ("entry", "other"))
    with p2pmr.Client(seed.address) as watcher, p2pmr.Client(entry.address) as client:
        wait_until(lambda: client.run("count", partial=True).value == 3)
        other.process.kill()
        wait_until(lambda: statuses(client)["other"] == "dead")
        entry.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: statuses(watcher)["entry"] == "dead")
        fleet.start("other", "--join", seed.address)
        wait_until(lambda: statuses(watcher)["other"] == "alive")
        entry.process.send_signal(signal.SIGCONT)
        assert client.run("count").value == 3
