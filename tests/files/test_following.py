"""Following logs through each way of rotating them. The test says when the follower looks."""

import gzip
import os
import random
import shutil
import subprocess

import pytest
from issuing import YEAR, issued
from support import need

from p2pmr.builtin.following import Surroundings
from p2pmr.errors import BadInput
from p2pmr.files import Access, Reader
from p2pmr.files.following import follower, places
from p2pmr.files.following.follower import Follower, Notice
from p2pmr.queries.client import followers
from p2pmr.queries.trust import bundles

PATTERNS = pytest.mark.parametrize("pattern", ["app.log", "app.log*", "."])


class Watcher:
    def __init__(self, root, pattern):
        self.follower = Follower(Reader(Access((os.fsencode(root),))), ((pattern,), ()), list)
        self.follower.start(with_past=False)
        self.notices = []

    def lines(self):
        found = []
        for _ in range(3):
            self.follower._look_at = self.follower._may_look_at = self.follower._sweep_at = 0
            for event in self.follower.poll():
                if isinstance(event, Notice):
                    self.notices.append(event)
                else:
                    found += event[1].decode().splitlines()
        return found

    @property
    def gaps(self):
        return [notice.text for notice in self.notices if notice.is_gap]


@pytest.fixture
def log(tmp_path):
    (log := tmp_path / "logs" / "app.log").parent.mkdir()
    log.write_text("old\n")
    return log


@pytest.fixture
def watch(log):
    watchers = []
    yield lambda pattern: watchers.append(Watcher(log.parent, pattern)) or watchers[-1]
    for watcher in watchers:
        watcher.follower.close()


def add(path, text):
    with open(path, "ab") as file:
        file.write(text.encode())


def test_a_line_waits_for_its_end(log, watch):
    add(log, "begun ")
    watcher = watch("app.log")
    add(log, "before")
    assert watcher.lines() == []
    add(log, " it\r")
    assert watcher.lines() == ["begun before it"]
    add(log, "\nnext\n")
    assert watcher.lines() == ["next"]


@PATTERNS
def test_a_renamed_log_is_read_to_its_end_and_never_again(log, watch, pattern):
    watcher = watch(pattern)
    add(log, "1\n")
    old = log.rename(f"{log}.1")
    add(old, "2\n")
    add(log, "3\n")
    assert watcher.lines() == ["1", "2", "3"]
    add(old, "4\n")
    subprocess.run(["gzip", old], check=True)
    assert (watcher.lines(), watcher.notices) == (["4"], [])


@PATTERNS
@pytest.mark.parametrize("looks", [True, False], ids=["seen while copied", "unseen"])
def test_copytruncate_loses_and_repeats_nothing(log, watch, pattern, looks):
    watcher, found = watch(pattern), []
    add(log, "1\n2 is ")
    shutil.copy(log, f"{log}.1")
    found += watcher.lines() if looks else []
    os.truncate(log, 0)
    add(log, "cut\nand this is longer than all before\n")
    assert found + watcher.lines() == ["1", "2 is cut", "and this is longer than all before"]
    assert watcher.notices == []


def test_a_writer_that_keeps_its_place_after_copytruncate(log, watch):
    with log.open("r+b", 0) as writer:
        writer.write(b"some old lines\n" * 1000)
        watcher = watch("app.log*")
        writer.write(b"1\n")
        log.with_name("app.log.1.gz").write_bytes(gzip.compress(log.read_bytes()))
        os.truncate(log, 0)
        writer.write(b"2\n")
    assert (watcher.lines(), watcher.notices) == (["1", "2"], [])


@PATTERNS
@pytest.mark.parametrize(
    "ways",
    ["create", "nocreate", "copytruncate", "compress", "compress\ndelaycompress", "copytruncate\ncompress"],
)
def test_logrotate(log, watch, tmp_path, pattern, ways):
    need("logrotate")
    (config := tmp_path / "config").write_text(f"{log} {{\nrotate 3\n{ways}\n}}\n")
    watcher, found = watch(pattern), []
    for number in range(0, 10, 2):
        add(log, f"{number}\n")
        found += watcher.lines()
        add(log, f"{number + 1}\n")
        subprocess.run(["logrotate", "-f", "-s", tmp_path / "state", config], check=True)
        found += watcher.lines() if number % 4 else []
    assert (found + watcher.lines(), watcher.notices) == (list("0123456789"), [])


@PATTERNS
@pytest.mark.parametrize("seed", range(15))
def test_any_mix_of_rotations_between_looks(log, watch, pattern, seed):
    chance, watcher, found, rotations = random.Random(seed), watch(pattern), [], 0
    for number in range(60):
        add(log, f"{number}\n")
        if chance.random() < 0.3:
            for place in range(rotations := rotations + 1, 1, -1):
                os.rename(f"{log}.{place - 1}", f"{log}.{place}")
            if chance.random() < 0.5:
                log.rename(f"{log}.1")
            else:
                shutil.copy(log, f"{log}.1")
                os.truncate(log, 0)
        found += watcher.lines() if chance.random() < 0.3 else []
    assert (found + watcher.lines(), watcher.gaps) == (list(map(str, range(60))), [])


def test_a_log_that_came_and_was_compressed_unseen_is_a_gap(log, watch):
    watcher = watch("app.log")
    log.with_name("app.log.1.gz").write_bytes(gzip.compress(b"unseen\n"))
    assert (watcher.lines(), watcher.gaps) == ([], [f"{log}.1.gz is new and compressed, so it is not read"])


def test_truncation_deletion_and_new_folders(log, watch, monkeypatch):
    watcher = watch("**/*.log")
    log.write_text("1 is longer than old\n")
    assert watcher.lines() == ["1 is longer than old"]
    assert watcher.notices == [Notice(f"{log} was truncated and is followed from its start")]
    monkeypatch.setattr(follower, "DELETED_SECONDS", 0)
    with log.open("ab", 0) as writer:
        log.unlink()
        assert watcher.lines() == []
        writer.write(b"2\n3 has no end")
    assert watcher.lines() == ["2", "3 has no end"]
    assert not watcher.follower._tails
    (log.parent / "a" / "b").mkdir(parents=True)
    add(log.parent / "a" / "b" / "new.log", "4\n")
    assert watcher.lines() == ["4"]


def test_new_logs_that_start_alike_are_no_copies(log, watch):
    watcher = watch("*.log")
    add(log.with_name("app2.log"), "old\n")
    assert watcher.lines() == ["old"]
    add(log.with_name("app-2.log"), "old\nand more\n")
    assert watcher.lines() == ["old", "and more"]
    log.rename(f"{log}.1")
    add(log, "old\n")
    assert watcher.lines() == ["old"]


def test_a_file_that_is_not_there_yet_is_waited_for(log, watch):
    watcher = watch("later.log")
    add(log.with_name("later.log"), "1\n")
    assert (watcher.lines(), watcher.notices) == (["1"], [Notice("later.log: no such file; waiting for it")])


def test_only_what_the_peer_serves_is_followed(log, watch, tmp_path):
    add(secret := tmp_path / "secret", "secret\n")
    with pytest.raises(BadInput, match="outside"):
        watch("../secret")
    watcher = watch(".")
    log.with_name("link.log").symlink_to(secret)
    add(log.with_name("bundle.log"), "")
    assert watcher.lines() == []
    add(log.with_name("bundle.log"), bundles.text_of(issued("peer", "a", YEAR)))
    add(log.rename(tmp_path / "moved"), "outside\n")
    assert watcher.lines() == []
    assert watcher.gaps == [f"{log} is still written, but was moved where it cannot be followed"]


@pytest.mark.parametrize("seed", range(10))
def test_context_is_that_of_grep_however_the_lines_come(seed):
    chance, context = random.Random(seed), seed % 3 + 1
    lines = [b"%d %s" % (n, b"x" * (chance.random() < 0.15)) for n in range(100)]
    surroundings, shown, start = Surroundings(context), [], 0
    while run := lines[start : (start := start + chance.randint(1, 7))]:
        rows = [row for row, line in enumerate(run) if b"x" in line]
        shown += [text or mark.encode() for mark, text in surroundings.marked(b"\n".join([*run, b""]), rows)]
    grep = subprocess.run(["grep", f"-C{context}", "x"], input=b"\n".join(lines), capture_output=True)
    assert shown == grep.stdout.splitlines()


@PATTERNS
@pytest.mark.parametrize("meanwhile", ["nothing", "rename", "copytruncate", "compress"])
def test_a_second_follower_goes_on_from_the_places_or_says_that_it_cannot(log, watch, pattern, meanwhile):
    log.with_name("app.log.9.gz").write_bytes(gzip.compress(b"older\n"))
    first = watch(pattern)
    add(log, "1\n2 is ")
    assert first.lines() == ["1"]
    known = {"a": places.places_of(first.follower.tails)}
    add(log, "cut\n")
    if meanwhile == "copytruncate":
        shutil.copy(log, f"{log}.1")
        os.truncate(log, 0)
    elif meanwhile != "nothing":
        log.rename(f"{log}.1")
    if meanwhile == "compress":
        subprocess.run(["gzip", f"{log}.1"], check=True)
    add(log, "3\n")
    second = watch(pattern)
    is_whole, _ = places.resume(second.follower.tails, known, "a", second.follower.origins)
    add(log, "4\n")
    expected = (True, ["2 is cut", "3", "4"]) if meanwhile in ("nothing", "rename") else (False, ["4"])
    assert (is_whole, second.lines()) == expected


def test_of_two_places_in_a_file_the_furthest_holds(log, watch):
    first, known = watch("app.log"), {}
    for name in "ab":
        add(log, f"shown by {name}\n")
        assert first.lines() == [f"shown by {name}"]
        known[name] = places.places_of(first.follower.tails)
    add(log, "new\n")
    second = watch("app.log")
    assert places.resume(second.follower.tails, known, "a", second.follower.origins)[0]
    assert second.lines() == ["new"]


def test_no_peer_resumes_behind_one_that_was_lost_between_its_places():
    peers = {
        "a": followers.Follower(why_absent="no answer", places={}, sharers={"b"}),
        "b": followers.Follower(why_absent="no answer", places={}),
    }
    assert set(followers.rejoining(peers, ["a"])["places"]) == {"a", "b"}
    peers["b"].is_between_places = True
    assert followers.rejoining(peers, ["a"])["places"] == {}


def test_no_place_opens_a_file_that_is_not_served(log, watch):
    add(bundle := log.with_name("app.log.1"), bundles.text_of(issued("peer", "a", YEAR)))
    watcher = watch("app.log")
    known = {"a": {"key": places.Place(bundle.stat().st_ino, 0, 0)}}
    assert places.resume(watcher.follower.tails, known, "a", watcher.follower.origins) == (False, [])
    assert watcher.lines() == []


def test_peers_that_leave_files_to_a_lost_one_start_again_together():
    peers = {
        "a": followers.Follower(why_absent="no answer"),
        "b": followers.Follower(relies_on={("a", 0)}),
        "c": followers.Follower(relies_on={("b", 0)}),
        "d": followers.Follower(),
    }
    assert followers.orphans(peers) == ["b", "c"]
    assert followers.rejoining(peers, ["b", "c"])["following"] == ["d"]
