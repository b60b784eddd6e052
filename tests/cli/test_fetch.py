"""`p2pmr fetch` and `client.fetch`."""

import asyncio
import gzip
import hashlib
import json
import os
import random
import signal
import subprocess
from pathlib import Path

import msgspec
import pytest
from issuing import issued
from support import P2PMR, cli, cli_json, need, relay_of, statuses, wait_until

import p2pmr
from p2pmr.files.copying.fetching import Begin, Data, End, PeerFolder
from p2pmr.queries.client.fetching import Fetch
from p2pmr.queries.trust import bundles

DATA = random.Random(1).randbytes(1_500_000)
FILES = {
    "big": DATA,
    "a/b/log.gz": gzip.compress(b"packed\r\n"),
    "a/.hidden": b"no line end",
    "a/__init__.py": b"",
    "zeros": bytes(5000) + b"\xef\xbb\xbf\r\n",
    os.fsdecode(b"odd \xff\n\x1b"): b"name",
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(folder, files):
    for name, data in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def test_files_arrive_intact_and_nothing_is_overwritten_unasked(pool):
    make("data", FILES)
    os.chmod("data/big", 0o4751)
    os.utime("data/big", ns=(0, 1_234_567_890_123_456_789))
    fetch = "fetch", "--peer", pool.addresses[0], "--on", "p[0-1]", "data", "out"
    done = cli(*fetch)
    assert done.stdout == "p[0-1]: 6 fetched; 1.5 MB written\n"
    assert "2 of 2 peers answered" in done.stderr
    assert contents("out/p0/data") == contents("out/p1/data") == FILES
    status = os.stat("out/p1/data/big")
    assert (status.st_mode & 0o7777, status.st_mtime_ns) == (0o751, 1_234_567_890_123_456_789)

    make("out/p0/data", mine := {"big": DATA[::-1], "a/.hidden": b"mine"})
    os.remove("out/p1/data/zeros")
    answer = cli_json(*fetch, status=1)
    assert answer["value"] == {
        "p0": {"fetched": 0, "same": 4, "bytes": 0},
        "p1": {"fetched": 1, "same": 5, "bytes": 5005},
    }
    assert "out/p0/data/big: another file is there; give --overwrite" in answer["failed"]["p0"]
    assert (answer["answered"], contents("out/p0/data")) == (1, FILES | mine)
    assert cli_json(*fetch, "--overwrite")["value"]["p0"]["fetched"] == 2
    assert contents("out/p0/data") == FILES


def test_a_missing_file_is_named_and_the_rest_arrives(pool):
    async def fetch(paths, folder):
        async with p2pmr.AsyncClient(pool.addresses[0]) as client:
            return await client.fetch(paths, folder, on="p0")

    make(".", {"there": b"1"})
    assert asyncio.run(fetch(["there", "absent"], "out")).failed == {"p0": "absent: no such file"}
    assert contents("out") == {"p0/there": b"1"}
    assert not asyncio.run(fetch("absent", "none/at/all")).complete
    assert not os.path.exists("none")


def test_a_log_that_grows_and_is_rotated_arrives_as_it_was_listed(client):
    def run(map_arg, show_items, payload):
        stream = client.stream("fetch", map_arg, on="p0")
        for number, batch in enumerate(stream.batches()):
            if not number:
                with open("log", "ab") as log:
                    log.write(b"more")
                os.rename("log", "log.1")
            show_items(batch)
        return stream.result

    make(".", {"log": DATA * 20})
    assert Fetch("log", "out", False, ()).run(run).complete
    assert contents("out") == {"p0/log": DATA * 20}


def records(path, data=b"evil", size=4):
    return [Begin(path, size, 0o6755, 0), Data(data), End(hashlib.sha256(b"evil").digest())]


@pytest.mark.parametrize("overwrite", [False, True])
def test_no_name_that_a_task_sends_leads_outside(client, tmp_path, overwrite):
    def run(map_arg, show_items, payload=None):
        stream = client.stream("sender.py", [] if map_arg.get("list_only") else items, on="p0")
        show_items(list(stream))
        return stream.result

    Path("sender.py").write_text(
        "import p2pmr\nclass Sender(p2pmr.Task):\n    name = 'sender'\n"
        "    def map(self, ctx): return len([ctx.emit(item) for item in ctx.map_arg])\n"
        "    def reduce(self, ctx, acc, value): return acc\n"
    )
    make("outside", {"file": b"mine"})
    os.makedirs("out/p0")
    os.symlink(tmp_path / "outside", "out/p0/folder-link")
    os.symlink(tmp_path / "outside/file", "out/p0/file-link")
    names = [
        b"../p1/x",
        b"../../x",
        bytes(tmp_path / "x"),
        b"",
        b".",
        b"a\0b",
        b"folder-link/file",
        b"x" * 300,
    ]
    sent = [*map(records, [*names, b"file-link", b"good"]), records(b"a", b"good"), records(b"b", size=3)]
    items = [*map(msgspec.msgpack.encode, sent), "no records"]
    result = Fetch("x", "out", overwrite, ()).run(run)
    assert "the name leads outside" in result.failed["p0"]
    assert sorted(os.listdir()) == ["out", "outside", "sender.py"]
    assert (contents("outside"), os.listdir("out")) == ({"file": b"mine"}, ["p0"])
    assert sorted(os.listdir("out/p0")) == ["file-link", "folder-link", "good"]
    assert os.path.islink("out/p0/file-link") is not overwrite
    assert os.stat("out/p0/good").st_mode & 0o7777 == 0o755


@pytest.mark.parametrize("name", ["..", ".", "", "a/b", "../x", "/tmp", "link"])
def test_nor_does_a_peer_s_own_name(name):
    os.makedirs("out/a")
    os.symlink("..", "out/link")
    folder = PeerFolder(b"out", name, True, {})
    for record in records(b"x"):
        folder.take(record)
    folder.close()
    assert (len(folder.faults), os.listdir(), os.listdir("out/a")) == (1, ["out"], [])
    assert sorted(os.listdir("out")) == ["a", "link"]


def test_a_full_disk_is_named_and_leaves_no_part(pool):
    need("unshare")
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this host allows no mount namespace")
    make("data", {"big": DATA[:900_000], "small": b"1"})
    os.mkdir("out")
    script = 'mount -t tmpfs -o size=600k tmpfs out; "$@"; status=$?; find out -type f; exit $status'
    small_disk = "unshare", "-rm", "sh", "-c", script, "sh"
    done = cli("fetch", "--peer", pool.addresses[0], "--on", "p0", "data", "out", prefix=small_disk, status=1)
    assert "cannot write out/p0/data/big: No space left on device" in done.stderr
    assert done.stdout.splitlines()[1:] == ["out/p0/data/small"]


def test_a_relay_that_is_killed_costs_only_its_own_file():
    make(".", {"big": DATA * 8})
    with p2pmr.LocalPool(7) as pool, p2pmr.Client(pool.addresses[0]) as client:
        relay, seen = relay_of(client, "p0"), set()

        def run(map_arg, show_items, payload):
            stream = client.stream("fetch", map_arg)
            for batch in stream.batches():
                if relay not in seen and relay in (dict(batch)):
                    seen.add(relay)
                    os.kill(pool.peers[int(relay[1])].pid, signal.SIGKILL)
                show_items(batch)
            return stream.result

        result = Fetch("big", "out", False, ()).run(run)
    assert (result.why_missing, result.failed) == ({relay: "no answer; big did not arrive"}, {})
    assert contents("out") == {f"p{n}/big": DATA * 8 for n in range(7) if f"p{n}" != relay}
    assert relay not in os.listdir("out")


def test_ctrl_c_leaves_no_part(pool):
    with open("big", "wb") as file:
        file.write(b"1")
        file.truncate(2 << 30)
    command = [*P2PMR, "fetch", "--peer", pool.addresses[0], "--on", "p0", "big", "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: os.path.exists("out/p0"))
        process.send_signal(signal.SIGINT)
        assert "the query was stopped; big did not arrive" in process.stderr.read()
    assert (process.returncode, os.listdir()) == (1, ["big"])


@pytest.mark.slow
def test_a_reader_gets_what_a_peer_behind_nat_serves_and_no_more(fleet, home, tmp_path):
    gate = fleet.start("gate")
    fleet.start("nat", "--outbound-only", "--join", gate.address, "--data-dir", tmp_path)
    with p2pmr.Client(gate.address) as client:
        wait_until(lambda: list(statuses(client).values()) == ["alive"] * 2)
    bundle = bundles.text_of(issued("reader", "rita")).encode()
    make(".", {"logs/a": DATA, "reader.toml": bundle, "logs/key.gz": gzip.compress(bundle + DATA)})
    os.chmod("reader.toml", 0o600)
    os.symlink("/etc/passwd", "logs/link")
    fetch = "fetch", "--peer", gate.address, "--bundle", "reader.toml", "--on", "nat"
    done = cli(*fetch, ".", "/etc/passwd", "out", status=1)
    assert contents("out") == {f"nat{tmp_path}/logs/a": DATA}
    assert "key.gz: a p2pmr bundle" in done.stderr
    assert "part of a p2pmr home" in done.stderr
    record = json.loads((home / "audit/nat/queries.jsonl").read_text().splitlines()[0])
    assert (record["task"], record["arguments"]["paths"]) == ("fetch", [".", "/etc/passwd"])
    assert (
        cli_json(*fetch, ".", "/etc/passwd", "--exclude", "out", "out", status=1)["value"]["nat"]["same"] == 1
    )


def test_every_name_arrives_and_so_do_empty_folders(pool):
    make("data", {"v1/a.log": b"a"})
    os.mkdir("data/v1/empty")
    for link, target in {"current": "v1", "v1/newest": "a.log", "v1/up": ".."}.items():
        os.symlink(target, f"data/{link}")
    fetch = "fetch", "--peer", pool.addresses[0], "--on", "p0"
    for pattern, out in {"data": "whole", "data/*": "glob"}.items():
        cli(*fetch, pattern, "--exclude", "up" if out == "glob" else "none", out)
        expected = {f"{folder}/{name}": b"a" for folder in ("v1", "current") for name in ("a.log", "newest")}
        assert contents(f"{out}/p0/data") == expected
        assert os.listdir(f"{out}/p0/data/v1/empty") == os.listdir(f"{out}/p0/data/current/empty") == []
    cli(*fetch, "data/v1/newest", "data/v1/a.log", "named")
    assert contents("named/p0/data/v1") == {"newest": b"a", "a.log": b"a"}
    cli(*fetch, "data/v1/empty", "bare")
    assert os.listdir("bare/p0/data/v1/empty") == []
