"""`p2pmr copy` and `client.copy`, on real peers."""

import asyncio
import hashlib
import json
import os
import signal
import stat
import subprocess
from pathlib import Path
from random import Random

import pytest
from issuing import issued
from support import P2PMR, cli, cli_json, need, one_line_error, statuses, wait_until

import p2pmr
from p2pmr.files.copying import manifest, receiving
from p2pmr.files.copying.tree import Tree
from p2pmr.queries.client.copying import Copy
from p2pmr.queries.trust import bundles

NAMES = ["p0", "p1", "p2"]
DATA = Random(0).randbytes(1 << 20)


@pytest.fixture(scope="module")
def pool():
    with p2pmr.LocalPool(len(NAMES)) as pool:
        yield pool


@pytest.fixture(scope="module")
def client(pool):
    with p2pmr.Client(pool.addresses[0]) as client:
        yield client


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(path, data=b"x", mode=0o644):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    path.chmod(mode)
    return path


def contents(top):
    """Each path under `top`, with its mode and its bytes or target."""
    return {
        str(path.relative_to(top)): os.readlink(path)
        if path.is_symlink()
        else (stat.S_IMODE(path.stat().st_mode), path.is_file() and path.read_bytes())
        for path in Path(top).rglob("*")
    }


def counts(result):
    return [[g["peers"], g["created"], g["updated"], g["mode"], g["same"], g["bytes"]] for g in result.value]


def send(client, prepared, at_bytes, action, **options):
    """Runs a copy, and does `action` once, when that many bytes have left."""
    pending = [action]
    prepared.payload.sent = lambda done, _: done >= at_bytes and pending and pending.pop()()
    return client.run("copy", prepared.args, payload=prepared.payload, partial=True, **options)


def test_a_folder_arrives_as_it_is_and_a_repeat_sends_only_what_differs(client, pool):
    make("app/big", DATA * 3)
    make("app/bin/run", mode=0o755)
    make("app/empty", b"", 0o600)
    make(os.fsdecode(b"app/-odd \n\x1b[2J\xff {peer}"))
    make("app/locked/file", mode=0o400).parent.chmod(0o500)
    os.mkdir("app/hollow", 0o710)
    os.symlink("/nowhere", "app/link")
    assert counts(client.copy("app", "out/{peer}")) == [[NAMES, 10, 0, 0, 0, 3 * len(DATA) + 3]]
    assert all(contents(f"out/{name}/app") == contents("app") for name in NAMES)

    make("out/p1/app/bin/run", b"y", 0o755)
    os.chmod("out/p2/app/big", 0o666)
    before = contents("out")
    assert cli("copy", "--peer", pool.addresses[0], "--dry-run", "app", "out/{peer}").stdout.splitlines() == [
        "p0: 10 unchanged",
        "p1: 1 to update, 9 unchanged; 1 byte to write",
        "  update   out/{peer}/app/bin/run",
        "p2: 1 to get a new mode, 9 unchanged",
        "  mode     out/{peer}/app/big",
    ]
    assert contents("out") == before
    prepared, sent = Copy("app", "out/{peer}", False), set()
    prepared.payload.sent = lambda done, _: sent.add(done)
    result = client.run("copy", prepared.args, payload=prepared.payload)
    assert counts(result) == [[["p0"], 0, 0, 0, 10, 0], [["p1"], 0, 1, 0, 9, 1], [["p2"], 0, 0, 1, 9, 0]]
    assert len(sent) == 2  # of 25 blocks
    assert all(contents(f"out/{name}/app") == contents("app") for name in NAMES)


@pytest.mark.parametrize(
    ("sources", "dest", "made"),
    [
        ("app/a", "out/new", {"new"}),
        ("app/a", "out", {"a"}),
        ("app/a", "out/new/", {"new/a"}),
        (["app/a", "app/sub"], "out/new", {"new/a", "new/sub/b"}),
        ("app", "out", {"app/a", "app/sub/b"}),
        ("app", "out/app", {"app/a", "app/sub/b"}),
        ("app/", "out/new", {"new/a", "new/sub/b"}),
        ("app/.", "out", {"a", "sub/b"}),
    ],
)
def test_where_a_source_goes_is_the_same_in_a_repeat(client, sources, dest, made):
    make("app/a"), make("app/sub/b"), os.mkdir("out")
    client.copy(sources, dest)  # all the peers write to the one folder at once
    assert client.copy(sources, dest).value[0]["changes"] == []
    assert {path for path, (_, data) in contents("out").items() if data} == made


def test_nothing_outside_is_touched_and_no_folder_is_replaced(client):
    make("app/sub/file", b"new"), make("app/name", b"new"), make("outside/file", b"old")
    make("out/p0/app/name/kept")
    os.makedirs("out/p1/app"), os.symlink(os.path.abspath("outside"), "out/p1/app/sub")
    os.makedirs("out/p2/app/sub"), os.symlink(os.path.abspath("outside/file"), "out/p2/app/sub/file")
    os.link(make("outside/same", b"new", 0o600), "out/p2/app/name")
    before = [contents(top) for top in ("outside", "out/p0", "out/p1")]
    assert client.copy("app", "out/{peer}").failed == {
        "p0": "cannot copy to out/{peer}/app/name: a folder is there, and is never replaced by a file",
        "p1": "cannot copy to out/{peer}/app/sub: a link, which is not followed, is where a folder is to go",
    }
    assert [contents(top) for top in ("outside", "out/p0", "out/p1")] == before
    assert contents("out/p2/app") == contents("app")


@pytest.mark.parametrize("path", [b"../evil", b"/evil", b"a/../../evil", b"link/evil", b""])
def test_no_path_leads_out_of_a_tree(tmp_path, path):
    os.makedirs("top/a"), os.symlink(tmp_path, "top/link")
    with Tree(b"top") as tree, pytest.raises(OSError), tree.writing(path, 0o644, 0):
        pass
    assert os.listdir() == ["top"]


@pytest.mark.parametrize("has_nameless_files", [True, False])
def test_a_file_is_private_until_it_is_whole_and_checked(monkeypatch, has_nameless_files):
    if not has_nameless_files:
        monkeypatch.delattr(os, "O_TMPFILE")
    make("top/file", b"old")
    with Tree(b"top") as tree:
        with tree.writing(b"other", 0o644, 1) as file:
            assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600
            assert len(os.listdir("top")) == 2 - has_nameless_files
        steps = receiving.plan(tree, [manifest.Entry("file", b"file", 0o644, 3, b"another digest")], 0)
        with pytest.raises(receiving.CannotCopy, match="does not match"):
            receiving.apply(tree, steps, 0o777, lambda *_: memoryview(b"new"), [])
    assert contents("top") == {"file": (0o644, b"old"), "other": (0o644, b"")}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner(client):
    os.chown(make("old", b"old"), 12, 34)
    client.copy(make("new", b"new"), "old", on="p0")
    assert (os.stat("old").st_uid, os.stat("old").st_gid, Path("old").read_bytes()) == (12, 34, b"new")


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to become another user")
def test_a_user_who_is_not_root_updates_a_folder_that_is_read_only(tmp_path):
    def put(data):
        digest = hashlib.sha256(data).digest()
        entries = [
            manifest.Entry("folder", b"sub", 0o500),
            manifest.Entry("file", b"sub/f", 0o400, 3, digest),
        ]
        with Tree(b"top") as tree:
            receiving.apply(tree, receiving.plan(tree, entries, 0), 0o777, lambda *_: memoryview(data), [])

    os.chown(tmp_path, 12, 34)
    os.seteuid(12)
    try:
        put(b"old"), put(b"new")
    finally:
        os.seteuid(0)
    assert contents("top") == {"sub": (0o500, False), "sub/f": (0o400, b"new")}


def test_bad_input_is_refused_before_anything_runs(client, pool):
    make("a/file"), make("b/file"), os.mkfifo("b/pipe")
    for sources, dest, why in [
        ("absent", "out", "cannot read absent: No such file"),
        (["a/file", "b/file"], "out", "two sources would both be copied to out/file"),
        ("b", "out", "b/pipe: it is not a file"),
        ("a", "", "not empty"),
        ("/proc/self/status", "out", "holds more than its size says"),
    ]:
        with pytest.raises(p2pmr.BadInput, match=why):
            client.copy(sources, dest)
    assert "write --on web1 and /srv" in one_line_error("copy", "--peer", pool.addresses[0], "a", "web1:/srv")
    assert not os.path.exists("out")


def test_a_source_that_changes_is_noticed(client):
    source = make("big", DATA * 8)
    with pytest.raises(p2pmr.Error, match="big changed while it was being sent"):
        send(client, Copy("big", "out/{peer}/", False), 2 << 20, lambda: source.write_bytes(DATA[::-1] * 8))
    wait_until(lambda: not contents("out"))


def test_a_stop_and_a_timeout_leave_nothing_behind(client):
    make("app/sub/big", DATA * 16)
    prepared, stopper = Copy("app", "{peer}", False), p2pmr.Stopper()
    block = prepared.payload.block
    prepared.payload.block = lambda number: block(number) if number < 64 else wait_until(has_ended) and b""

    def has_ended():
        return os.listdir() == ["app"]

    assert send(client, prepared, 6 << 20, stopper.stop, stopper=stopper).missing == NAMES
    assert client.run("copy", prepared.args, payload=prepared.payload, timeout=2).answered == 0
    assert has_ended()


def test_a_rolling_copy_and_the_async_client(pool):
    async def copy():
        async with p2pmr.AsyncClient(pool.addresses[1]) as client:
            return await client.copy("file", "out/{peer}", on="p0")

    make("file"), make("out/p1/file/kept")
    assert counts(asyncio.run(copy())) == [[["p0"], 1, 0, 0, 0, 1]]
    words = "copy", "--peer", pool.addresses[0], "--batch", 1, "--stop-on-error", "file", "out/{peer}"
    shown = cli_json(*words, status=1)
    assert (shown["value"][0]["same"], list(shown["failed"]), shown["skipped"]) == (1, ["p1"], ["p2"])
    assert not os.path.exists("out/p2")


@pytest.mark.slow
def test_a_killed_relay_costs_only_itself():
    make("big", DATA * 40)  # more than a relay keeps
    with p2pmr.LocalPool(4) as pool, p2pmr.Client(pool.addresses[0]) as client:
        edges = {edge.parent: edge.child for edge in client.run("count", payload=DATA * 4, trace=True).tree}
        pid = pool.peers[int(edges["p0"][1:])].pid
        result = send(
            client, Copy("big", "out/{peer}", False), 30 << 20, lambda: os.kill(pid, signal.SIGKILL)
        )
    assert (result.answered, result.missing) == (3, [edges["p0"]])
    assert contents("out") == {f"p{n}": (0o644, DATA * 40) for n in range(4) if f"p{n}" != edges["p0"]}


@pytest.mark.slow
def test_a_fleet_with_a_full_disk_a_peer_behind_nat_and_one_that_allows_no_exec(fleet, home, tmp_path):
    need("unshare")
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this host allows no mount namespace")
    os.makedirs("out/full")
    small_disk = "unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=600k tmpfs out/full && exec "$@"', "sh"
    full = fleet.start("full", "--allow-exec", prefix=small_disk)
    joining = "--join", full.address
    fleet.spawn("roomy", "--allow-exec", *joining), fleet.spawn("locked", *joining)
    nat = fleet.start("nat", "--allow-exec", "--outbound-only", *joining)
    with p2pmr.Client(full.address) as client:
        wait_until(lambda: list(statuses(client).values()) == ["alive"] * 4)
    make("app/a/first", DATA[:900_000]), make("app/second", DATA * 4)

    done = cli("copy", "--peer", full.address, "-r", "app", "out/{peer}", status=1)
    assert done.stdout.startswith("nat,roomy: 4 created; 5.1 MB written\n  created  out/{peer}/app\n")
    assert "full failed: cannot copy to out/{peer}/app/a/first: No space left on device" in done.stderr
    assert "locked failed: it runs no commands" in done.stderr
    assert "2 of 4 peers answered" in done.stderr
    assert contents("out/nat/app") == contents("out/roomy/app") == contents("app")
    assert os.listdir(f"/proc/{full.process.pid}/root{tmp_path}/out/full") == []
    record = json.loads((home / "audit/nat/commands.jsonl").read_text())
    assert (record["task"], record["arguments"]["sources"]) == ("copy", ["app"])
    assert record["payload"]["bytes"] > 5_000_000

    # A peer that cannot be dialled passes the call on, and the payload with it.
    assert cli_json("copy", "--peer", nat.address, "--on", "nat", "app/second", "passed-on")["complete"]
    assert Path("passed-on").read_bytes() == DATA * 4
    make("reader.toml", bundles.text_of(issued("reader", "rita")).encode(), 0o600)
    refusal = one_line_error("copy", "--peer", full.address, "--bundle", "reader.toml", "app", "x", status=3)
    assert "access refused" in refusal


def test_ctrl_c_ends_a_copy_and_leaves_nothing(pool):
    with open("big", "wb") as file:
        file.truncate(300 << 20)
    command = [*P2PMR, "copy", "--peer", pool.addresses[0], "big", "{peer}/big"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: os.path.exists("p0"))
        process.send_signal(signal.SIGINT)
        assert "the query was stopped" in process.stderr.read()
    assert process.returncode == 1
    wait_until(lambda: os.listdir() == ["big"])


def test_excluded_names_are_not_sent(pool, client):
    for name in ".git/HEAD", "a/x.pyc", "a/x.py", "a/cache/y", "cache/y":
        make(f"app/{name}")
    os.mkfifo("app/pipe")
    globs = [".git/", "*.pyc", "/cache", "pipe"]
    cli(
        "copy",
        "--peer",
        pool.addresses[0],
        "--on=p0",
        "-av",
        *(f"--exclude={x}" for x in globs),
        "app/",
        "out",
    )
    assert client.copy("app/", "again", exclude=globs, on="p0").complete
    for out in Path("out"), Path("again"):
        assert {str(path.relative_to(out)) for path in out.rglob("*")} == {
            "a",
            "a/x.py",
            "a/cache",
            "a/cache/y",
        }
    assert "give DEST" in one_line_error("copy", "app")


def test_an_update_that_changes_a_mode_or_replaces_a_link_says_so(pool):
    sources = make("secret", b"new"), make("site", b"new")
    make("etc/secret", b"old", 0o600)
    os.symlink("secret", "etc/site")
    said = cli("copy", "--peer", pool.addresses[0], "--on=p0", "-n", *sources, "etc").stderr
    assert "etc/secret: its mode goes from 600 to the source's 644" in said
    assert "etc/site: the file takes the place of a link" in said


def test_a_failed_copy_removes_a_parent_that_another_peer_leaves_later(monkeypatch):
    other = Tree(b"parent/b")
    monkeypatch.setattr("time.sleep", lambda _: other.close(tidy=True))
    with pytest.raises(SystemExit), Tree(b"parent/a") as tree:
        tree.make_top()
        other.make_top()
        raise SystemExit
    assert os.listdir() == []
