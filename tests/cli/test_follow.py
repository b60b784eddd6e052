"""`grep --follow` on real peers."""

import asyncio
import contextlib
import itertools
import json
import os
import subprocess
import time

import pytest
from following import Follow
from support import P2PMR, one_line_error, relay_of, statuses, wait_until

import p2pmr
from p2pmr.process import warm
from p2pmr.queries.peer import running_peer

pytestmark = pytest.mark.slow


def add(path, *lines):
    with open(path, "a") as file:
        file.write("".join(f"{line}\n" for line in lines))


def test_lines_come_once_with_context_and_as_text(pool, tmp_path):
    add(log := tmp_path / "app.log", "old a.b", "before")
    with Follow(tmp_path, pool.addresses[0], "-iF", "-C1", "A.B", f"{log}*") as follow:
        add(log, "a.b \x1b[2J\tx", "after", "axb", "near")
        follow.lines(3)
        add(log.rename(f"{log}.1"), "a.b again")
        follow.lines(6)
        assert follow.end() == 0
        shown = ["- before", ": a.b \\x1b[2J\tx", "- after", None, "- near", ": a.b again"]
        assert follow.lines(6) == [f"p0: {log}{line}" if line else "--" for line in shown]
        follow.says("8 of 8 peers answered")


def test_since_gives_the_past_first_with_no_seam(client, tmp_path):
    def stamped(number, age=0):
        return f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime(time.time() - age))} n {number}"

    add(old := tmp_path / "app.log.1", stamped(-1, 7200), stamped(0, 60))
    os.utime(old, (time.time() - 60,) * 2)
    add(log := tmp_path / "app.log", stamped(1))
    asked = {"pattern": " n ", "paths": [f"{log}*"], "follow": True, "since": "1h"}
    script = f'for n in $(seq 2 300); do printf "{stamped("")}"; sleep 0.005; echo $n; done >> {log}'
    numbers, stream = [], client.stream("grep", asked, on="p[0-1]", timeout=60)
    with subprocess.Popen(["sh", "-c", script]):
        for _, line in stream:
            numbers.append(int(line["text"].split()[-1]))
            if numbers[-1] == 300:
                break
    assert numbers == list(range(301))
    assert stream.result.value == {"count": 301}


def test_an_async_caller_and_a_timeout(pool, tmp_path):
    async def follow():
        async with p2pmr.AsyncClient(pool.addresses[0]) as client:
            asked = {"pattern": "é", "paths": [str(log)], "follow": True, "encoding": "cp1252"}
            stream = client.stream("grep", asked, on="p0", timeout=5, notes=write)
            return [item async for item in stream], stream.result

    def write(*_):
        log.write_bytes(b"caf\xe9\n")

    (log := tmp_path / "app.log").touch()
    items, result = asyncio.run(follow())
    assert (items, result.answered, result.complete) == (
        [("p0", {"path": str(log), "text": "café"})],
        1,
        True,
    )


def test_a_closed_stdout_ends_it(pool, tmp_path):
    (log := tmp_path / "app.log").touch()
    command = [*P2PMR, "run", "--peer", pool.addresses[0], "--on", "p0", "--json", "grep", "-f", "x", log]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert "following" in process.stderr.readline()
        add(log, "x")
        assert json.loads(process.stdout.readline()) == {"peer": "p0", "path": str(log), "text": "x"}
        process.stdout.close()
        assert process.wait(40) == 0


@pytest.mark.parametrize("option", ["--by-time", "--count", "--limit=0", "--until=1h", "--encoding=utf-16"])
def test_what_cannot_be_followed_is_refused(pool, option):
    assert "--follow " in one_line_error("run", "--peer", pool.addresses[0], "grep", "-f", "x", ".", option)


def test_it_takes_no_slot_of_other_queries(home, tmp_path, monkeypatch):
    monkeypatch.setattr(warm, "MAX_CHILDREN", 1)
    monkeypatch.setattr(warm, "LASTING_CHILDREN", 1)
    (log := tmp_path / "data" / "log").parent.mkdir()
    add(log, "x")
    asked, said = {"pattern": "x", "paths": [str(log)]}, []
    with (
        p2pmr.Peer("127.0.0.1:0", data_dirs=[log.parent]) as peer,
        p2pmr.Client(peer.address) as client,
    ):
        first = client.stream("grep", asked | {"follow": True}, notes=lambda *note: said.append(note))
        with contextlib.closing(first.batches(0.05)) as batches:
            wait_until(lambda: next(batches) or said)
            assert client.run("grep", asked, timeout=20).value["count"] == 1
            assert list(second := client.stream("grep", asked | {"follow": True})) == []
            assert "other queries follow" in str(second.result.failed)


def test_a_relay_is_killed_and_restarts_beside_a_peer_behind_nat(fleet, tmp_path):
    def start(name, *options, **more):
        (folder := tmp_path / folders[name]).mkdir(exist_ok=True)
        (folder / "log").touch()
        return fleet.start(name, "--data-dir", folder, "--fanout", 2, *options, **more)

    folders = {name: name for name in "abcde"} | {"f": "e"}
    peers = {"a": start("a")}
    joining = "--join", peers["a"].address
    peers |= {name: start(name, *joining, *["--outbound-only"] * (name == "d")) for name in "bcdef"}
    with p2pmr.Client(peers["a"].address) as client:
        wait_until(lambda: list(statuses(client).values()) == ["alive"] * 6)
        relay = relay_of(client, "a")

    def write(text, but=None):
        for folder in set(folders.values()) - {but}:
            add(tmp_path / folder / "log", f"{folder} {text}")
            expected.append(f"{folder} {text}")
        assert sorted(line.split(": ")[-1] for line in follow.lines(len(expected))) == sorted(expected)

    expected = []
    with Follow(tmp_path, peers["a"].address, ".", "log") as follow:
        write("first")
        # The one at its old address, and the reader of the shared folder at a new one.
        for name, listen in {relay: peers[relay].address, "e": "127.0.0.1:0"}.items():
            peers[name].process.kill()
            add(tmp_path / folders[name] / "log", late := f"while {name} is down")
            expected += [late] * (name == "e")  # which f takes over
            write(f"without {name}", but=None if name == "e" else name)
            follow.says(f"{name} dropped out")
            start(name, *joining, listen=listen)
            follow.says(f"{name} is back")
            expected += [late] * (name != "e")
            write(f"with {name}")
        follow.says("f: takes over the files that it shares with e")
        folders["g"] = "g"
        start("g", *joining)
        follow.says("g: has joined")
        write("with g")
        assert follow.end() == 0
        assert len(follow.lines(0)) == len(expected)


def test_it_outlives_its_only_peer(fleet, tmp_path):
    (data := tmp_path / "data").mkdir()
    peer = fleet.start("a", "--data-dir", data)
    with Follow(tmp_path, peer.address, "x", "*.log") as follow:
        peer.process.terminate()
        peer.process.wait()
        follow.says("a dropped out")
        add(data / "new.log", "x")
        peer = fleet.start("a", "--data-dir", data, listen=peer.address)
        follow.says("a is back")
        assert follow.lines(1) == [f"a: {data}/new.log: x"]
        peer.process.kill()
        peer.process.wait()
        (data / "new.log").write_text("another x\n")
        fleet.start("a", "--data-dir", data, listen=peer.address)
        follow.says("a: gap: its lines from about")
        assert follow.end() == 1


def test_a_peer_that_stops_does_not_wait_for_it(home, tmp_path, monkeypatch):
    (data := tmp_path / "data").mkdir()
    with p2pmr.Peer("127.0.0.1:0", name="a") as entry, contextlib.ExitStack() as following:
        with p2pmr.Peer("127.0.0.1:0", name="b", join=[entry.address], data_dirs=[data]):
            follow = following.enter_context(Follow(tmp_path, entry.address, "--on", "b", "x", "log"))
            monkeypatch.setattr(running_peer, "DRAIN_SECONDS", 10**6)
        monkeypatch.setattr(running_peer, "DRAIN_SECONDS", 0)
        follow.says("b dropped out")


@pytest.mark.parametrize("others", [0, 1])
def test_an_entry_peer_that_stops_does_not_wait_for_it(home, tmp_path, monkeypatch, others):
    (data := tmp_path / "data").mkdir()
    add(data / "log", "before")
    monkeypatch.setattr(running_peer, "DRAIN_SECONDS", 10**6)
    monkeypatch.setattr(running_peer, "HURRY_SECONDS", 10**6)
    with contextlib.ExitStack() as afterwards:
        with p2pmr.Peer("127.0.0.1:0", name="a", data_dirs=[data], ephemeral=False) as entry:
            if others:
                afterwards.enter_context(
                    p2pmr.Peer("127.0.0.1:0", name="b", join=[entry.address], data_dirs=[data])
                )
                with p2pmr.Client(entry.address) as client:
                    wait_until(lambda: statuses(client).get("b") == "alive")
            follow = afterwards.enter_context(Follow(tmp_path, entry.address, "x", "log"))
        follow.says("a dropped out")
        if others:
            add(data / "log", "x")
            assert follow.lines(1) == [f"b: {data}/log: x"]


def test_no_line_repeats_when_every_reader_of_a_shared_folder_fails(fleet, tmp_path):
    def kill(peer, name):
        peer.process.kill()
        follow.says(f"{name} dropped out")

    def write_until_shown_by(name):
        def is_shown():
            add(data / "log", next(numbers))
            return any(line.startswith(f"{name}: ") for line in follow.lines(0))

        wait_until(is_shown)

    (data := tmp_path / "data").mkdir()
    entry, numbers = fleet.start("entry"), itertools.count()
    options = "--join", entry.address, "--data-dir", data
    a, b = (fleet.start(name, *options) for name in "ab")
    with Follow(tmp_path, entry.address, "--on", "a,b", ".", "log") as follow:
        kill(a, "a")  # before the log exists
        write_until_shown_by("b")
        kill(b, "b")
        add(data / "log", next(numbers))
        fleet.start("a", *options)
        write_until_shown_by("a")
        add(data / "log", last := next(numbers))
        wait_until(lambda: follow.lines(0)[-1].endswith(f": {last}"))
        shown = [int(line.split(": ")[-1]) for line in follow.lines(0)]
        assert shown == list(range(shown[0], last + 1))
