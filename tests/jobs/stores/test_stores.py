"""The conformance suite. A new store is one more parameter of the fixture `store`."""

import os
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import wait_until

import p2pmr
from p2pmr.jobs.state import records
from p2pmr.jobs.stores import open_stores
from p2pmr.jobs.stores.sqlite import Database, SqliteStatus


@pytest.fixture
def reopen(store):
    """Gives a new connection to one store on each call."""
    return lambda: open_stores(store)


def test_a_leased_message_is_hidden_until_its_lease_ends(reopen):
    queue, other = reopen().queue, reopen().queue
    queue.send("q", [b"\xff\0"])
    assert other.receive("another", 60) is None
    lease = wait_until(lambda: queue.receive("q", 60))
    assert lease.body == b"\xff\0"
    assert other.receive("q", 60) is None
    queue.renew(lease, 0)
    again = wait_until(lambda: other.receive("q", 60))
    other.finish(again)
    other.renew(again, 0)
    assert queue.receive("q", 60) is None


def test_every_message_is_delivered(reopen):
    bodies = [b"%d" % number for number in range(60)]
    reopen().queue.send("q", bodies)

    def drain(_):
        queue = reopen().queue
        return [lease.body for lease in iter(lambda: queue.receive("q", 60), None)]

    with ThreadPoolExecutor(4) as threads:
        assert {body for some in threads.map(drain, range(4)) for body in some} == set(bodies)
    reopen().queue.send("q", [b"x"])
    reopen().queue.drop("q")
    assert drain(0) == []


def test_one_put_wins_and_all_learn_which(reopen):
    with ThreadPoolExecutor(6) as threads:
        found = set(threads.map(lambda n: reopen().status.put_if_absent("t", "k", b"%d" % n), range(6)))
    assert found == {reopen().status.get("t", "k")}


def test_status_by_prefix(reopen):
    status = reopen().status
    for key in ("a/2", "a/10", "ab", "a%", "a/2"):
        status.put("t", key, key.encode())
    status.put("u", "a/3", b"")
    assert status.keys("t", "a/") == ["a/10", "a/2"]
    assert status.scan("t", "a%") == {"a%": b"a%"}
    status.delete("t", "a/")
    assert (status.keys("t", ""), status.get("t", "a/2"), status.get("u", "a/3")) == (["a%", "ab"], None, b"")


def test_a_record_may_be_large(reopen):
    status, large = reopen().status, os.urandom(1 << 20)
    assert (
        status.put_if_absent("t", "commit/1", large)
        == status.put_if_absent("t", "commit/1", large[1:])
        == large
    )
    status.put("t", "commit/2", large[2:])
    assert reopen().status.scan("t", "") == {"commit/1": large, "commit/2": large[2:]}
    status.delete("t", "commit/1")
    assert (status.keys("t", "commit/"), status.get("t", "commit/2")) == (["commit/2"], large[2:])


def test_files_are_whole_or_absent(reopen):
    stores = reopen()
    files = stores.open_files(stores.default_files)

    def broken():
        yield b"half"
        assert files.read("j/b/1", 0, 9) == b""
        raise KeyError

    files.put("j/a/1", [b"012", memoryview(b"345")])
    files.put("j/ab/1", [b"kept"])
    with pytest.raises(KeyError):
        files.put("j/b/1", broken())
    assert [files.read("j/a/1", 2, 2), files.read("j/a/1", 4, 9), files.read("j/b/1", 0, 9)] == [
        b"23",
        b"45",
        b"",
    ]
    assert list(files.read_on("j/a/1", 1, [2, 1, 9])) == [b"12", b"3", b"45"]
    files.export("j/a/1", Path("copy"))
    files.delete("j/a")
    assert (files.read("j/a/1", 0, 9), files.read("j/ab/1", 0, 9), Path("copy").read_bytes()) == (
        b"",
        b"kept",
        b"012345",
    )


@pytest.mark.parametrize(
    ("change", "message"), [("host = 'other'", "belongs to the host other"), ("format = 9", "upgrade")]
)
def test_the_embedded_store_refuses_another_host_or_format(change, message):
    open_stores("store")
    assert stat.S_IMODE(os.stat("store").st_mode) == 0o700
    Database(Path("store/jobs.sqlite")).run(f"UPDATE store SET {change}")
    with pytest.raises(p2pmr.StoreError, match=message):
        open_stores("store")


def test_a_lock_that_stays_held_is_reported():
    status = SqliteStatus(Database(Path("db"), lock_seconds=0.05))
    holder = sqlite3.connect("db", isolation_level=None)
    holder.execute("BEGIN IMMEDIATE")
    with pytest.raises(p2pmr.StoreError, match="stayed locked"):
        status.put("t", "k", b"")
    holder.close()


def test_a_record_of_another_format_is_refused():
    with pytest.raises(p2pmr.StoreError, match="upgrade"):
        records.load(bytes([records.FORMAT + 1]) + records.dump("x")[1:], str)
