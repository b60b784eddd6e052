"""Separate `p2pmr peer` commands that find each other by gossip."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TASKS, cli, cli_json, one_line_error, started, statuses, wait_until

import p2pmr

pytestmark = pytest.mark.slow


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return f"127.0.0.1:{holder.getsockname()[1]}"


def sees(peer, **expected):
    with p2pmr.Client(peer.address) as client:
        wait_until(lambda: statuses(client) == expected)


def run(peer, *args, **options):
    with p2pmr.Client(peer.address) as client:
        return client.run(*args, partial=True, **options)


def test_peers_join_through_any_member_and_leave_cleanly(fleet):
    a = fleet.start("a", "--tag", "role=web")
    b = fleet.start("b", "--join", a.address.replace("127.0.0.1", "localhost"), "--tag", "role=db")
    c = fleet.start("c", "--join", free_address(), "--join", b.address, "--tag", "role=web")
    for peer in (a, b, c):
        sees(peer, a="alive", b="alive", c="alive")
    rows = [line.split() for line in cli("members", "--peer", c.address).stdout.splitlines()]
    assert rows[:2] == [
        ["name", "address", "status", "version", "tags"],
        ["a", a.address, "alive", p2pmr.__version__, "role=web"],
    ]
    assert [peer["name"] for peer in run(b, "list", on="role=web").value] == ["a", "c"]
    b.process.terminate()
    assert b.process.wait() == 0
    sees(a, a="alive", b="stopped", c="alive")
    assert run(a, "count").why_missing == {"b": "stopped"}
    at_a = {"env": {**os.environ, "P2PMR_PEER": a.address}}
    assert cli_json("run", "count", status=1, **at_a)["missing"] == ["b"]
    assert cli_json("run", "--alive", "count", **at_a)["value"] == 2
    cli("forget", "b", **at_a)
    assert cli_json("run", "count", **at_a)["value"] == 2


def test_who_leaves_for_good(fleet, tmp_path):
    cli("credentials", "init")
    cli("credentials", "issue", "gate", "--role", "registrar", "--out", tmp_path / "gate.toml")
    gate = fleet.start("gate", "--bundle", tmp_path / "gate.toml")
    join, invitation = ("--join", gate.address), tmp_path / "grid.toml"
    cli("credentials", "invite", "grid", *join, "--out", invitation)
    (config := tmp_path / "peer.toml").write_text("ephemeral = true")
    peers = [
        fleet.start("flag", *join, "--ephemeral"),
        fleet.start("variable", *join, env={"P2PMR_EPHEMERAL": "1"}),
        fleet.start("setting", *join, "--config", config),
        fleet.start("invited", "--bundle", invitation),
        fleet.start("invited-to-stay", "--bundle", invitation, "--no-ephemeral"),
    ]
    for name, options in {"embedded": {}, "embedded-to-stay": {"ephemeral": False}}.items():
        with p2pmr.Peer("127.0.0.1:0", name=name, join=gate.address, **options):
            wait_until(lambda name=name: run(gate, "count", on=f"gate,{name}").value == 2)
    for peer in peers:
        peer.process.terminate()
    sees(gate, **{"gate": "alive", "invited-to-stay": "stopped", "embedded-to-stay": "stopped"})


def test_a_peer_that_has_not_joined_is_not_ready(fleet):
    seed = free_address()
    b = fleet.start("b", "--join", seed, ready=False)
    assert "not ready" in one_line_error("run", "--peer", b.address, "count", status=3)
    wait_until(lambda: b.said("cannot join through .* connection refused"))
    fleet.start("a", listen=seed)
    wait_until(lambda: b.said("is ready"))
    assert run(b, "count").value == 2


def test_a_restarted_peer_remembers_the_pool(fleet, home):
    a = fleet.start("a")
    b, c = (fleet.start(name, "--join", a.address) for name in "bc")
    wait_until(lambda: '"c"' in (home / "peers" / "a.json").read_text())
    for peer in (a, c):
        peer.process.kill()
        peer.process.wait()
    again = fleet.start("a")
    result = run(again, "count")
    assert (result.value, result.missing) == (2, ["c"])
    wait_until(lambda: run(b, "count").value == 2)


def test_a_peer_that_is_told_to_join_another_pool_does_not_unite_the_two(fleet):
    a, other = fleet.start("a"), fleet.start("other")
    b = fleet.start("b", "--join", a.address)
    b.process.terminate()
    b.process.wait()
    b = fleet.start("b", "--join", other.address, "--join", b.address, listen=b.address)
    wait_until(lambda: a.said("cannot link to b: .* another pool"))
    sees(b, b="alive", other="alive")
    sees(a, a="alive", b="stopped")


def test_a_seed_s_address_that_passes_to_another_pool_does_not_unite_the_two(fleet):
    first, second = free_address(), free_address()
    seeds = ("--join", first, "--join", second)
    live1, live2 = (
        fleet.start("live1", *seeds, listen=first, ready=False),
        fleet.start("live2", *seeds, listen=second),
    )
    test1 = fleet.start("test1")
    sees(live1, live1="alive", live2="alive")
    live2.process.kill()
    live2.process.wait()
    fleet.start("test2", "--join", test1.address, listen=second)
    wait_until(lambda: live1.said("is in another pool"))
    live1.process.terminate()
    live1.process.wait()
    live1 = fleet.start("live1", *seeds, listen=first)
    live3 = fleet.start("live3", *seeds[2:], *seeds[:2])
    wait_until(lambda: live1.said("is in another pool") and live3.said("is in another pool"))
    sees(live3, live1="alive", live2="dead", live3="alive")
    sees(test1, test1="alive", test2="alive")


def test_a_call_is_not_passed_on_to_another_pool_at_a_crashed_member_s_address(fleet):
    a = fleet.start("a", "--patience", 1000)
    b = fleet.start("b", "--join", a.address, "--tasks", TASKS)
    sees(a, a="alive", b="alive")
    b.process.kill()
    b.process.wait()
    fleet.start("other", "--tasks", TASKS, listen=b.address)
    with pytest.raises(p2pmr.Unreachable, match="another has taken its address"):
        run(a, "names")


def test_a_peer_that_restarts_during_a_query_does_not_run_it_again(fleet, tmp_path):
    (folder := tmp_path / "starts").mkdir()
    a = fleet.start("a", "--tasks", TASKS)
    b = fleet.start("b", "--tasks", TASKS, "--join", a.address)
    c = fleet.start("c", "--tasks", TASKS, "--join", a.address)
    sees(a, a="alive", b="alive", c="alive")
    with p2pmr.Client([a.address, c.address]) as client, ThreadPoolExecutor() as threads:
        query = threads.submit(client.run, "hold", {"folder": str(folder)}, partial=True)
        wait_until(lambda: len(started(folder)) == 3)
        b.process.kill()
        b.process.wait()
        b = fleet.start("b", "--tasks", TASKS, "--join", c.address)
        wait_until(lambda: run(c, "count").value == 3)
        a.process.kill()
        folder.with_suffix(".go").touch()
    assert (query.result().value, query.result().missing) == (["c"], ["a"])
    assert "outcome unknown" in query.result().failed["b"]
    assert len(started(folder)["b"]) == 1


def test_two_live_peers_with_one_name_are_an_error_that_names_both(fleet):
    a = fleet.start("a")
    b = fleet.start("b", "--join", a.address)
    sees(a, a="alive", b="alive")
    twin = fleet.spawn("b", "--join", a.address)
    assert twin.process.wait() == 2
    assert twin.said(f"two live peers are named 'b': {b.address} and {twin.said(r'on (.*)')[1]}")
    assert [peer["address"] for peer in run(a, "list").value] == [a.address, b.address]


def test_a_peer_that_lacks_the_task_is_failed_and_still_relays(fleet, tmp_path):
    (edited := tmp_path / "edited.py").write_text(TASKS.read_text() + "# another version\n")
    a = fleet.start("a", "--fanout", 2, "--tasks", TASKS)
    peers = {name: fleet.start(name, "--join", a.address) for name in "bcdef"}
    sees(a, **dict.fromkeys("abcdef", "alive"))
    relays = {edge["source"] for edge in run(a, "trace").value["edges"]} - {"a"}
    lacking, outdated = sorted(relays)
    for name in peers.keys() - {lacking}:
        peers[name].process.terminate()
        peers[name].process.wait()
        fleet.start(name, "--join", a.address, "--tasks", edited if name == outdated else TASKS)
    sees(a, **dict.fromkeys("abcdef", "alive"))
    result = run(a, "names")
    assert (sorted(result.value), result.height) == (sorted(set("abcdef") - relays), 2)
    assert "no task named 'names'" in result.failed[lacking]
    assert "version" in result.failed[outdated]
    assert run(a, "chain", gen_arg=3).answered == 4

    # As the entry, it finds a peer that has the task.
    answer = cli_json("run", "--peer", peers[lacking].address, "typed", "hello", status=1)
    assert (answer["value"]["word"], answer["answered"] + len(answer["failed"])) == ("hello", 6)
    assert "another version" in one_line_error("run", "--peer", a.address, "--tasks", edited, "names")


def test_each_peer_reads_its_own_files_and_grep_tells_four_outcomes_apart(fleet, tmp_path):
    peers = {}
    for name, text in {
        "match": "a needle\nhay\n",
        "none": "hay\n",
        "absent": None,
        "silent": "needle\n",
    }.items():
        (tmp_path / name).mkdir()
        if text:
            (tmp_path / name / "app.log").write_text(text)
        join = ("--join", peers["match"].address) if peers else ()
        peers[name] = fleet.start(name, "--data-dir", tmp_path / name, *join)
    sees(peers["match"], **dict.fromkeys(peers, "alive"))
    assert run(peers["match"], "wordcount", ["app.log"]).value == {"hay": 2, "needle": 2, "a": 1}
    peers["silent"].process.send_signal(signal.SIGKILL)
    answer = cli_json("run", "--peer", peers["match"].address, "grep", "needle", "app.log", status=1)
    assert [(found["peer"], found["text"]) for found in answer["value"]["matches"]] == [("match", "a needle")]
    assert (answer["answered"], list(answer["failed"]), answer["missing"]) == (2, ["absent"], ["silent"])


def test_a_fleet_peer_serves_nothing_outside_its_data_dir(fleet, tmp_path):
    (tmp_path / "data").mkdir()
    (secret := tmp_path / "secret.txt").write_text("swordfish")
    (tmp_path / "data" / "link.txt").symlink_to(secret)
    a = fleet.start("a", "--data-dir", tmp_path / "data")
    fleet.start("b", "--join", a.address)
    sees(a, a="alive", b="alive")
    for path in ("../secret.txt", "link.txt", "*.txt", secret, "secret.txt"):
        answer = cli_json("run", "--peer", a.address, "wordcount", path, status=1, cwd=tmp_path)
        assert (answer["value"], sorted(answer["failed"])) == (None, ["a", "b"])
        assert "--data-dir" in answer["failed"]["b"]


def test_a_peer_that_joins_a_local_pool_takes_no_share_of_its_files(fleet, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "text").write_text("own\n")
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared" / "text").write_text("shared word\n" * 500_000)
    with p2pmr.LocalPool(3, data_dirs=tmp_path / "shared") as pool:
        guest = fleet.start("guest", "--join", pool.addresses[0], "--data-dir", tmp_path / "own")
        assert run(guest, "wordcount", "text").value == {"shared": 500_000, "word": 500_000, "own": 1}


def test_insecure_is_for_loopback(fleet):
    a = fleet.start("a", "--insecure")
    assert cli_json("run", "--peer", a.address, "--insecure", "count")["value"] == 1
    assert "--insecure" in one_line_error("run", "--peer", a.address, "count", status=3)
    assert "loopback only" in one_line_error("peer", "--insecure", "--listen", "0.0.0.0:0")


def test_a_pool_on_two_hosts_is_cut_in_two_and_rejoins(two_hosts, fleet, tmp_path):
    (here, there), cable = two_hosts
    cli("credentials", "init")
    cli("credentials", "issue", "there", "--out", tmp_path / "there.toml")
    env = {"P2PMR_HOME": str(tmp_path / "there"), "P2PMR_BUNDLE": str(tmp_path / "there.toml")}
    options = {"listen": "0.0.0.0:0", "prefix": there, "env": env}
    a = fleet.start("a", listen="0.0.0.0:0", prefix=here)
    fleet.start("b", "--join", a.address, listen="0.0.0.0:0", prefix=here)
    c, _ = (fleet.start(name, "--join", a.address, **options) for name in "cd")
    assert (a.address.split(":")[0], c.address.split(":")[0]) == ("10.77.0.1", "10.77.0.2")

    def count(peer, prefix):
        answer = cli_json("run", "--peer", peer.address, "count", prefix=prefix, status=None)
        return answer["value"], answer["missing"]

    def given_up(peer, prefix):
        return [
            m["name"]
            for m in cli_json("members", "--peer", peer.address, prefix=prefix)
            if m["status"] == "dead"
        ]

    wait_until(lambda: count(a, here) == (4, []))
    cable(works=False)
    assert count(a, here) == (2, ["c", "d"])
    wait_until(lambda: given_up(a, here) == ["c", "d"] and given_up(c, there) == ["a", "b"])
    assert count(c, there) == (2, ["a", "b"])
    cable(works=True)
    wait_until(lambda: count(a, here) == count(c, there) == (4, []))
