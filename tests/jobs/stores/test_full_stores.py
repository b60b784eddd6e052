"""A store with no room left still shows, cancels and removes its jobs."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest
from job_helpers import echo, job_with, run_here, write
from support import cli, cli_json, need, one_line_error

import p2pmr

SIZE = 8 << 20


class SmallDisk:
    """A tmpfs in a mount namespace of its own, which commands enter."""

    def __init__(self, holder):
        self.prefix = [
            "nsenter",
            "-U",
            "-m",
            "--preserve-credentials",
            f"--wd={os.getcwd()}",
            "-t",
            str(holder),
        ]
        self.path = Path(f"/proc/{holder}/root{os.path.abspath('small')}")

    def job(self, *words):
        return cli("job", *words, "--store", os.path.abspath("small/store"), prefix=self.prefix).stdout

    def fill(self):
        with suppress(OSError), (self.path / "others").open("ab", buffering=0) as others:
            while True:
                others.write(bytes(4096))
        assert self.free() == 0

    def free(self):
        return shutil.disk_usage(self.path).free


@pytest.fixture
def disk():
    need("nsenter")
    os.mkdir("small")
    script = f"mount -t tmpfs -o size={SIZE} tmpfs small && echo && read _"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", script], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("this host allows no mount namespace")
        yield SmallDisk(holder.pid)


def copied(disk):
    """Moves the store onto the disk as its last process left it, without its log."""
    (disk.path / "store").mkdir()
    source = sqlite3.connect("store/jobs.sqlite")
    source.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    source.close()
    for name in {"jobs.sqlite", "reserve"} & set(os.listdir("store")):
        shutil.copy(f"store/{name}", disk.path / "store")


def test_jobs_are_shown_cancelled_and_removed_on_a_disk_that_others_keep_full(disk):
    done = run_here("wordcount", write("in", "a\n"), store="store").id
    large = p2pmr.submit_job(
        job_with(mapper=echo), items=[os.urandom(2 << 20).hex()], output="large", store="store"
    ).id
    copied(disk)
    for words, shown in [
        (["list"], "running"),
        (["status", done], "done"),
        (["logs", done], ""),
        (["output", done], "a\t1"),
        (["cancel", large], ""),
        (["list"], "cancelled"),
        (["rm", done], ""),
        (["rm", large], ""),
    ]:
        disk.fill()
        assert shown in disk.job(*words)
    assert disk.job("list", "--json").strip() == "[]"
    assert disk.free() > 4_000_000


def test_a_store_without_a_reserve_is_freed_by_removing_a_job_s_files(disk):
    files = os.path.abspath("small/files")
    job = p2pmr.submit_job("wordcount", write("in", "a\n"), "out", store="store", files=files).id
    os.remove("store/reserve")
    copied(disk)
    write(disk.path / "files" / job / "segment", bytes(1 << 20))
    disk.fill()
    assert "running" in disk.job("list")
    disk.job("rm", job)
    assert (disk.job("list", "--json").strip(), os.listdir(disk.path / "files")) == ("[]", [])


def test_a_store_without_a_reserve_cancels_and_removes_jobs_that_have_no_files(disk):
    write("in", "a\n" * 5000)
    jobs = [p2pmr.submit_job("sort", "in", out, store="store", lines_per_task=1).id for out in "abc"]
    os.remove("store/reserve")
    copied(disk)
    for words in (["cancel", jobs[0]], ["rm", *jobs[1:]]):
        disk.fill()
        disk.job(*words)
    assert [(job["id"], job["state"]) for job in json.loads(disk.job("list", "--json"))] == [
        (jobs[0], "cancelled")
    ]
    with closing(sqlite3.connect(shutil.copy(disk.path / "store/jobs.sqlite", "copy"))) as copy:
        checks = [copy.execute(f"PRAGMA {name}").fetchall() for name in ("integrity_check", "journal_mode")]
    assert checks == [[("ok",)], [("wal",)]]


def test_a_job_whose_files_cannot_be_deleted_is_not_reported_as_removed(disk):
    files = os.path.abspath("small/files")
    job = p2pmr.submit_job("wordcount", write("in", "a\n"), "out", files=files).id
    write(disk.path / "files" / job / "segment", "rows")
    subprocess.run([*disk.prefix, "mount", "-o", "remount,bind,ro", "small"], check=True)
    error = one_line_error("job", "rm", job, status=3, prefix=disk.prefix)
    assert f"cannot delete all of {files}/{job}: Read-only file system" in error
    subprocess.run([*disk.prefix, "mount", "-o", "remount,bind,rw", "small"], check=True)
    cli("job", "rm", job, prefix=disk.prefix)
    assert (p2pmr.list_jobs(), os.listdir(disk.path / "files")) == ([], [])


def test_jobs_are_shown_cancelled_and_removed_on_a_full_redis(redis_server, monkeypatch):
    monkeypatch.setenv("P2PMR_STORE", redis_server.url)
    jobs = [p2pmr.submit_job("wordcount", write("in", "a\n"), output) for output in ("one", "two")]
    redis_server.run("CONFIG", "SET", "maxmemory", 1)
    assert "is full; free room with `p2pmr job rm`" in one_line_error(
        "job", "submit", "sort", "-i", "in", "-o", "out", status=3
    )
    jobs[0].cancel()
    assert [job["state"] for job in cli_json("job", "list")] == ["cancelled", "running"]
    assert (jobs[1].status().state, jobs[1].logs()) == ("running", "")
    cli("job", "rm", *(job.id for job in jobs))
    assert redis_server.run("KEYS", "*") == [b"p2pmr:format"]


def test_a_redis_that_may_evict_records_takes_no_new_job(redis_server):
    def submit(output, *settings):
        redis_server.run("CONFIG", "SET", *settings)
        return p2pmr.submit_job("wordcount", write("in", "a\n"), output, store=redis_server.url)

    submit("no limit", "maxmemory-policy", "allkeys-lru")
    with pytest.raises(p2pmr.StoreError, match="maxmemory-policy is allkeys-lru; set that to noeviction"):
        submit("refused", "maxmemory", "1gb")
    submit("only what expires", "maxmemory-policy", "volatile-lru")
    assert len(p2pmr.list_jobs(redis_server.url)) == 2
