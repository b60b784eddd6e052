"""Peers that serve one folder read each line once between them; and patterns, judged over the whole pool."""

import contextlib
import gzip
import os
import shutil
import subprocess
import threading

import pytest
from support import cli, need, wait_until

import p2pmr
from p2pmr import testing
from p2pmr.common import config
from p2pmr.files.shared.folders import sharers_among
from p2pmr.files.shared.mounts import Mounts


class Built(p2pmr.Task):
    """Its map builds the patterns, so no survey can know them."""

    name = "built"
    inline = True

    def map(self, ctx):
        how, *patterns = ctx.map_arg
        patterns = [each.format(name=ctx.peer.name, index=ctx.index) for each in patterns]
        return read(ctx, how, patterns)

    def reduce(self, ctx, acc, value):
        return sorted(acc + value)


class Declared(Built):
    name = "declared"
    inline = True

    class Args:
        how: str
        paths: p2pmr.Paths

    def map(self, ctx):
        if ctx.map_arg.how == f"fail on {ctx.peer.name}":
            raise p2pmr.Failed("no")
        return read(ctx, ctx.map_arg.how, ctx.map_arg.paths)


class Surveyed(Built):
    """Names its patterns in a survey, so they may differ from peer to peer."""

    name = "surveyed"

    def survey(self, ctx):
        return len(list(ctx.lines("*.log")))

    def reduce_survey(self, ctx, acc, value):
        return max(acc, value)

    def map(self, ctx):
        return read(ctx, "lines", "*.log")

    def finish(self, ctx, acc):
        return [ctx.survey, acc]


class Cached(Built):
    name = "cached"

    def map(self, ctx):
        key = tuple(ctx.map_arg)
        if key not in ctx.cache or ctx.peer.name == ctx.reduce_arg:
            ctx.cache[key] = super().map(ctx)
        return ctx.cache[key]


def read(ctx, how, patterns):
    if how == "files":
        return sorted(int(line) for path in ctx.files(patterns) for line in open(path).read().split())
    if how == "batches":
        return sorted(int(line) for batch in ctx.batches(patterns) for line in batch["line"].to_pylist())
    return sorted(map(int, (ctx.reader.unshared() if how == "unshared" else ctx).lines(patterns)))


def write(path, numbers):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "".join(f"{number}\n" for number in numbers).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)


@contextlib.contextmanager
def pool_of(**options):
    """Peers in this process, by name. Gives a client, with the peers as `peers`."""
    with contextlib.ExitStack() as stack:
        peers = {}
        for name, own in options.items():
            join = [peer.address for peer in peers.values()][:1]
            peer = p2pmr.Peer("127.0.0.1:0", name=name, join=join, insecure=True, **own)
            for task in (Built, Declared, Surveyed, Cached):
                peer.register(task)
            peers[name] = stack.enter_context(peer)
        client = stack.enter_context(p2pmr.Client(next(iter(peers.values())).address, insecure=True))
        wait_until(lambda: len(client.members()) == len(peers))
        client.peers = peers
        yield client


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("folders")
    write(top / "shared/x.log", range(5000))
    write(top / "shared/y.log", range(5000, 5010))
    write(top / "shared/inner/z.log", range(6000, 6010))
    write(top / "shared/packed.gz", range(7000, 7010))
    write(top / "own/x.log", [8000])
    write(top / "own/only.txt", [8001])
    (top / "twin").mkdir()
    os.link(top / "own/x.log", top / "twin/x.log")
    for index, name in enumerate(["pa", "pb", "pc"]):
        write(top / f"shared/by-name/{name}.txt", [index])
        write(top / f"shared/by-index/{index}.txt", [index])
    (top / "link").symlink_to("shared")
    return top


@pytest.fixture(scope="module")
def mixed(top):
    """Three peers share a folder, one by another path. `pc` has its own too, and `pd` one inside it."""
    folders = {
        "pa": ["shared"],
        "pb": ["link"],
        "pc": ["shared", "own"],
        "pd": ["shared/inner"],
        "pe": ["twin"],
    }
    with pool_of(
        **{name: {"data_dirs": [top / each for each in own]} for name, own in folders.items()}
    ) as client:
        yield client


SHARED, INNER = [*range(5010)], [*range(6000, 6010)]


@pytest.mark.parametrize("task", ["declared", "built"])
@pytest.mark.parametrize("how", ["lines", "files", "batches"])
@pytest.mark.parametrize("pattern", ["*.log", "**/*.log"])
def test_each_line_counts_once_and_each_private_folder_counts(mixed, task, how, pattern):
    result = mixed.run(task, [how, pattern])
    assert result.value == [*SHARED, *INNER, 8000, 8000]
    assert {"pa", "pb", "pc"} <= {name for names in result.notes.values() for name in names}


@pytest.mark.parametrize("task", ["declared", "built"])
def test_targets_absolute_paths_and_a_file_that_only_the_outer_peer_matches(mixed, top, task):
    assert mixed.run(task, ["lines", "*.log"], on="pb,pc").value == [*SHARED, 8000]
    assert mixed.run(task, ["lines", f"{top}/shared/inner/*"], on="pa,pb,pd").value == INNER
    alone = mixed.run(task, ["lines", "*.log"], on="pb")
    assert (alone.value, alone.notes) == (SHARED, {})
    outer = mixed.run(task, ["lines", "inner/z.log"], on="pa,pd", partial=True)
    assert (outer.value, list(outer.failed)) == (INNER, ["pd"])


@pytest.mark.slow
def test_built_in_tasks_share_a_large_file_by_bytes(mixed):
    on = "pa,pb,pc"
    found = mixed.run("grep", {"pattern": ".", "paths": ["x.log", "*.gz"], "limit": 6000}, on=on).value
    assert sorted(int(match["text"]) for match in found["matches"]) == [
        *range(5000),
        *range(7000, 7010),
        8000,
    ]
    assert {match["peer"] for match in found["matches"] if int(match["text"]) < 5000} == {"pa", "pb", "pc"}
    assert mixed.run("stats", {"paths": ["*.log"], "exclude": ["x.log"]}, on=on).value["count"] == 10


def test_a_task_s_own_survey_sees_whole_files_and_its_patterns_are_then_shared(mixed, top, monkeypatch):
    assert mixed.run("surveyed", on="pa,pb").value == [5010, SHARED]
    monkeypatch.chdir(top / "shared")
    assert testing.run(Surveyed).value == [5010, SHARED]


def test_a_peer_that_fails_is_named_and_only_its_share_is_absent(mixed):
    one, other = (
        mixed.run("declared", [f"fail on {name}", "x.log"], on="pa,pb", partial=True) for name in ("pb", "pa")
    )
    assert (one.failed, other.failed) == ({"pb": "no"}, {"pa": "no"})
    assert one.value + other.value == [*range(5000)]
    assert min(len(one.value), len(other.value)) > 1000


def test_patterns_that_differ_by_peer_are_read_right_or_refused(mixed, top, monkeypatch):
    monkeypatch.chdir(top / "shared")
    names = {"pa": {}, "pb": {}, "pc": {}}
    for run in (
        lambda *given: mixed.run("built", list(given), on="pa,pb,pc", partial=True),
        lambda *given: testing.run(Built, list(given), peers=names, partial=True),
    ):
        for result in (
            run("lines", "by-name/{name}.txt"),
            run("lines", "by-name/pa.txt", "by-name/p[bc].txt"),
            run("unshared", "by-index/{index}.txt"),
        ):
            assert (result.value, result.complete) == ([0, 1, 2], True)
        refused = run("lines", "by-index/{index}.txt")
        assert list(refused.failed) == list(names)
        assert "ctx.reader.unshared()" in refused.failed["pa"]


@pytest.mark.parametrize("task", ["declared", "built"])
def test_a_pattern_is_an_error_only_if_it_matches_nowhere(mixed, task):
    assert mixed.run(task, ["lines", "x.log", "only.txt"], on="pc,pe").value == [
        *range(5000),
        8000,
        8000,
        8001,
    ]
    nowhere = mixed.run(task, ["lines", "z.log", "x.log", "typo"], on="pd,pe", partial=True)
    assert (nowhere.value, nowhere.answered) == ([*INNER, 8000], 0)
    assert nowhere.failed == dict.fromkeys(["pd", "pe"], "typo: no such file; it matches on no peer")
    lacking = mixed.run(task, ["lines", "only.txt", "y.log"], on="pa,pc,pe", partial=True)
    assert (lacking.value, list(lacking.failed)) == ([*range(5000, 5010), 8001], ["pe"])


def test_a_share_that_is_kept_in_the_cache_is_judged_again(mixed):
    for forgets in (None, None, "pb"):
        assert mixed.run("cached", ["lines", "*.log"], reduce_arg=forgets, on="pa,pb").value == SHARED
        assert list(mixed.run("cached", ["lines", "by-index/{index}.txt"], on="pa,pb").failed) == ["pa", "pb"]


def test_a_log_that_grows_is_read_up_to_one_point(home, tmp_path):
    write(log := tmp_path / "data/live.log", range(1000))
    stop = threading.Event()

    def append():
        with log.open("ab", buffering=0) as stream:
            for number in range(1000, 10**9):
                stream.write(b"%d\n" % number)
                if stop.wait(0.0005):
                    return

    with pool_of(**{name: {"data_dirs": log.parent} for name in "abc"}) as client:
        (writer := threading.Thread(target=append)).start()
        try:
            for task in ["declared", "built"] * 5:
                numbers = client.run(task, ["lines", "live.log"]).value
                assert numbers == [*range(max(1000, len(numbers)))]
        finally:
            stop.set()
            writer.join()


def test_a_declared_folder_needs_no_other_proof(home, tmp_path):
    write(tmp_path / "one/logs/x.log", range(1000))
    for copy in ("two", "three"):
        shutil.copytree(tmp_path / "one", tmp_path / copy)
    with pool_of(
        a={"shared_dirs": f"big={tmp_path}/one", "data_dirs": tmp_path / "one/logs"},
        b={"shared_dirs": f"big/logs={tmp_path}/two/logs"},
        c={"data_dirs": tmp_path / "two/logs"},
        d={"shared_dirs": tmp_path / "three/logs"},
    ) as client:
        for task in ("declared", "built"):
            assert client.run(task, ["lines", "x.log"], on="a,b,c").value == [*range(1000)]
        result = client.run("declared", ["lines", "x.log"], on="a,d")
        assert len(result.value) == 2000
        assert sorted(text[:13] for text in result.notes) == ["No other peer"] * 2
        refused = client.run("declared", ["lines", f"{tmp_path}/one"], on="a", partial=True)
        assert "outside" in refused.failed["a"]


def test_folders_declared_with_no_name_at_different_paths_are_not_counted_twice(home, tmp_path):
    for copy in ("one", "two"):
        write(tmp_path / copy / "x.log", range(10))
    (tmp_path / "link").symlink_to("one")
    folders = {"a": "one", "b": "two", "c": "link"}
    with pool_of(**{name: {"shared_dirs": tmp_path / each} for name, each in folders.items()}) as client:
        assert client.run("declared", ["lines", "x.log"], on="a,c").value == [*range(10)]
        for task in ("declared", "built"):
            failed = client.run(task, ["lines", "x.log"], partial=True).failed
            assert sorted(failed) == ["a", "b", "c"] and "--shared-dir NAME=DIR" in failed["a"]


def test_a_peer_with_a_stale_view_of_a_shared_folder_hides_no_line(home, tmp_path, monkeypatch):
    monkeypatch.setattr("p2pmr.files.shared.surveys._CLOCK_SLACK_NS", 0)
    for copy in ("one", "two"):
        write(tmp_path / copy / "x.log", range(1000))
    write(tmp_path / "two/new.log", [1000])
    with pool_of(
        a={"shared_dirs": f"big={tmp_path}/one"}, b={"shared_dirs": f"big={tmp_path}/two"}
    ) as client:
        wait_until(lambda: client.run("declared", ["lines", "."]).value == [*range(1001)])
        write(tmp_path / "two/x.log", range(2000))
        assert "cut short" in client.run("declared", ["lines", "x.log"], partial=True).failed["a"]


def test_a_folder_that_the_pool_does_not_know_to_be_shared_is_not_counted_twice(home, tmp_path, monkeypatch):
    monkeypatch.setattr("p2pmr.queries.peer.folder_watch.POLL_SECONDS", 3600)
    write(tmp_path / "old/x.log", [1])
    write(tmp_path / "new/inner/x.log", [2])
    (current := tmp_path / "current").symlink_to("old")
    with pool_of(a={"data_dirs": current}, b={"data_dirs": tmp_path / "new"}) as client:
        current.unlink()
        current.symlink_to("new/inner")
        failed = client.run("declared", ["lines", "."], partial=True).failed
        assert sorted(failed) == ["a", "b"] and "ask again" in failed["a"]


def test_a_local_pool_with_no_data_dir_shares_with_a_peer_that_joins_it(fleet, top):
    with p2pmr.LocalPool(2) as pool, p2pmr.Client(pool.addresses[0]) as client:
        fleet.start("guest", "--join", pool.addresses[0], "--data-dir", top / "shared")
        wait_until(lambda: len(client.members()) == 3)
        given = {"pattern": ".", "paths": [f"{top}/shared/*.log", f"{top}/own/x.log"], "count": True}
        assert client.run("grep", given, timeout=300).value["count"] == 5011


def test_a_declaration_can_be_a_setting_or_travel_in_a_bundle(home, tmp_path):
    (settings := tmp_path / "peer.toml").write_text('shared_dirs = ["big=data", "/abs"]')
    options = config.options_in(config.read_toml(settings), settings)
    assert options["shared_dirs"] == [f"big={tmp_path}/data", "/abs"]
    cli("credentials", "init")
    cli("credentials", "issue", "web", "--join", "127.0.0.1:1", "--shared-dir", "big=/gpfs", cwd=tmp_path)
    assert config.read_toml(tmp_path / "web.toml")["shared_dirs"] == ["big=/gpfs"]


def test_the_pool_learns_that_a_data_directory_now_leads_elsewhere(home, tmp_path, monkeypatch):
    monkeypatch.setattr("p2pmr.queries.peer.folder_watch.POLL_SECONDS", 0.05)
    write(tmp_path / "old/x.log", [1])
    write(tmp_path / "new/x.log", [2])
    (current := tmp_path / "current").symlink_to("old")
    with pool_of(a={"data_dirs": current}, b={"data_dirs": tmp_path / "new"}) as client:
        assert client.run("declared", ["lines", "x.log"]).value == [1, 2]
        current.unlink()
        current.symlink_to("new")
        wait_until(lambda: client.run("declared", ["lines", "x.log"], partial=True).value == [2])


def test_a_peer_that_joins_a_local_pool_shares_its_folder_and_may_have_the_only_match(fleet, top):
    with p2pmr.LocalPool(2, data_dirs=top / "shared") as pool, p2pmr.Client(pool.addresses[0]) as client:
        fleet.start(
            "guest", "--join", pool.addresses[0], "--data-dir", top / "link", "--data-dir", top / "own"
        )
        wait_until(lambda: len(client.members()) == 3)
        given = {"pattern": ".", "paths": ["y.log", "only.txt"], "count": True}
        assert client.run("grep", given, timeout=300).value["count"] == 11


@pytest.mark.slow
def test_equal_looking_folders_in_mount_namespaces_each_count_and_a_bind_mount_is_shared(fleet, tmp_path):
    need("unshare")
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("no mount namespaces here")
    write(tmp_path / "real/x.log", range(100))
    (data := tmp_path / "data").mkdir()
    private = f"mount -t tmpfs none {data} && cp -p {tmp_path}/real/x.log {data}"
    first = fleet.start("a", "--data-dir", tmp_path / "real")
    for name, mount in {"b": private, "c": private, "d": f"mount --bind {tmp_path}/real {data}"}.items():
        prefix = ["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"]
        fleet.start(name, "--data-dir", data, "--join", first.address, prefix=prefix)
    wait_until(lambda: cli("members", "--peer", first.address).stdout.count("alive") == 4)
    done = cli("run", "--peer", first.address, "grep", ".", "x.log", "--count")
    assert done.stdout == "300\n"
    assert f"a: note: Files in {tmp_path}/real are shared between peers" in done.stderr


def share(*mounts, root=b"/data"):
    """Which of some hosts share `root`, if each has this mount above a disk of its own."""
    hosts = []
    for index, mount in enumerate(mounts):
        table = f"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:50 {mount}\n".encode()
        hosts.append((f"h{index}", tuple(Mounts(table, b"boot%d" % index).served([root], ()).values())))
    return sorted(name for group in sharers_among(hosts) for name in group.names.split())


def nfs(source, address, point="/data"):
    return f"/ {point} rw shared:1 - nfs4 {source} rw,vers=4.2,clientaddr=10.9.9.9,addr={address}"


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        (nfs("filer:/logs", "10.0.0.1"), nfs("10.0.0.1:/logs/", "10.0.0.1"), True),
        (nfs("filer:/logs", "10.0.0.1"), nfs("filer:/logs/web", "10.0.0.1"), True),
        (nfs("filer:/logs", "10.0.0.1"), nfs("filer:/logs", "10.0.0.1", r"/data/a\040b"), True),
        (nfs("filer.example:/logs", "10.0.0.1"), nfs("filer.example:/logs", "10.0.0.2"), True),
        (nfs("filer:/logs", "10.0.0.1"), nfs("filer:/logs", "10.0.0.2"), False),
        (nfs("filer:/logs", "10.0.0.1"), nfs("filer:/logs2", "10.0.0.1"), False),
        (nfs("127.0.0.1:/", "127.0.0.1"), nfs("127.0.0.1:/", "127.0.0.1"), False),
        (*["/ /data rw - lustre 10.0.0.1@o2ib:10.0.0.2@o2ib:/work rw"] * 2, True),
        ("/u1 /data rw - lustre 10.0.0.1@tcp:/work rw", "/u2 /data rw - lustre 10.0.0.1@tcp:/work rw", False),
        (*["/ /data rw - xfs /dev/sdb rw"] * 2, False),
        (*[nfs("filer:/logs", "10.0.0.1") + "\n3 2 0:51 / /data rw - tmpfs none rw"] * 2, False),
    ],
)
def test_hosts_share_only_the_same_network_mount(one, other, shared):
    assert share(one, other) == ["h0", "h1"] * shared
