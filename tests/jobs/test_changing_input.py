"""A job reads one version of its input, whatever happens to the files while it runs or rests."""

import gzip
import os
import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from job_helpers import command, finish_inline, job_file, job_with, lines, records_of, report, run_here, write

import p2pmr
from p2pmr.jobs import inputs
from p2pmr.jobs.attempts import used_columns
from p2pmr.jobs.lifecycle import resuming

TEXT = "".join(f"old {number:05}\n" for number in range(2000))
LOG = Path("logs/app.log")


class Halting(p2pmr.Job):
    """Fails at its third task until the file `go` exists."""

    def mapper_init(self):
        if self.task_id == 2 and not os.path.exists("go"):
            raise RuntimeError("not yet")

    def mapper(self, _, record):
        yield (record if isinstance(record, str) else record["line"]).split()[0], 1

    def reducer(self, key, counts):
        yield key, sum(counts)


def submitted(**options):
    return p2pmr.submit_job(Halting, "logs/*.log", "out", split_size=4000, attempts=1, **options)


def half_done(**options):
    handle = submitted(**options)
    with pytest.raises(RuntimeError, match="not yet"):
        finish_inline(handle, Halting)
    handle.cancel()
    assert len(handle.status().phases[0].done) >= 2
    write("go", "")
    return handle


def edit():
    """Changes a line of the first task and one of a late task, and keeps the size and the time."""
    before = LOG.stat()
    LOG.write_bytes(LOG.read_bytes().replace(b"old 00300", b"new 00300").replace(b"old 01700", b"new 01700"))
    os.utime(LOG, ns=(before.st_atime_ns, before.st_mtime_ns))


def append():
    with LOG.open("a") as stream:
        stream.write("late\n")


def rename():
    LOG.rename("logs/app.log.1")
    write(LOG, "late\n" * 9000)


def copytruncate():
    shutil.copy(LOG, "logs/app.log.1")
    write(LOG, "late\n" * 9000)


def compress():
    write("logs/app.log.1.gz", gzip.compress(LOG.read_bytes()))
    LOG.unlink()


def restore():
    """Another inode with the same bytes and time, as another mount shows it."""
    shutil.copy2(LOG, "copy")
    os.replace("copy", LOG)


@pytest.mark.parametrize(
    "change", [append, rename, copytruncate, compress, restore, lambda: LOG.chmod(0o600)]
)
def test_a_job_is_resumed_after_a_change_that_keeps_its_lines(change):
    write(LOG, TEXT)
    handle = half_done()
    change()
    resuming.resume(handle.stored_job)
    finish_inline(handle, Halting)
    assert lines() == ["old\t2000"]


@pytest.mark.parametrize("change", [restore, lambda: LOG.chmod(0o600)])
def test_the_same_command_is_the_same_job_after_a_change_that_keeps_the_file(change):
    write(LOG, TEXT)
    handle = half_done()
    change()
    assert submitted().id == handle.id


@pytest.mark.parametrize("input_format", ["lines", "parquet"])
def test_an_edit_that_keeps_size_and_time_is_noticed(input_format):
    write(LOG, TEXT)
    if input_format == "parquet":
        table = pa.table({"line": TEXT.splitlines()})
        pq.write_table(table, LOG, row_group_size=400, compression="none", write_statistics=False)
    handle = half_done(input_format=input_format)
    edit()
    with pytest.raises(p2pmr.BadInput, match=r"app\.log.* has changed since"):
        resuming.resume(handle.stored_job)
    again = submitted(input_format=input_format)
    finish_inline(again, Halting)
    assert again.id != handle.id and sorted(lines()) == ["new\t2", "old\t1998"]


def test_an_edit_to_the_one_column_that_a_job_reads_is_noticed(monkeypatch):
    monkeypatch.setattr(used_columns, "of", lambda *_: frozenset(["line"]))  # or `edit` would widen them

    def mapper(_, row):
        if row["line"] == "old 01999":
            edit()
        yield row["line"], None

    write(LOG, "")
    table = pa.table({"number": range(2000), "line": TEXT.splitlines()})
    pq.write_table(table, LOG, row_group_size=400, compression="none", write_statistics=False)
    with pytest.raises(p2pmr.BadInput, match=r"app\.log.* has changed since"):
        run_here(job_with(mapper=mapper), LOG, input_format="parquet", split_size=4000)


@pytest.mark.parametrize("reducers", [0, 1, 3])
def test_an_edit_to_a_growing_file_fails_a_running_job(reducers):
    def mapper(_, line):
        if line == "old 01000":
            edit(), append()
        yield line, None

    write(LOG, TEXT)
    with pytest.raises(p2pmr.BadInput, match=r"app\.log.* has changed since"):
        run_here(job_with(mapper=mapper), LOG, split_size=4000, reducers=reducers or None)
    assert not os.path.exists("out/_SUCCESS")


def test_an_input_that_is_left_alone_is_read_once(monkeypatch):
    def counting(piece, settings):
        read.append(piece.start)
        return real(piece, settings)

    read, real = [], inputs.texts_of
    monkeypatch.setattr(inputs, "texts_of", counting)
    write(LOG, TEXT)
    handle = half_done()
    resuming.resume(handle.stored_job)
    finish_inline(handle, Halting)
    assert sorted(read) == [0, 4000, 8000, 12000, 16000]


def test_a_line_that_is_being_written_is_left_out_and_the_job_says_so():
    with open(write("app.log", "98765\n98"), "a"):
        done = command("job run sort -i app.log -o out --workers 1")
    note = f"Left out the last line of {os.path.abspath('app.log')}: it is still being written."
    (handle,) = p2pmr.list_jobs()
    assert lines() == ["98765"] and note in done.stderr and note in command(f"job status {handle.id}").stdout
    assert report("job run sort -i app.log -o out --workers 1 --overwrite")["notes"] == []
    assert lines() == ["98", "98765"]


def test_an_archive_is_refused_unless_it_is_excluded_or_read_as_bytes():
    with tarfile.open(write("logs/old", ""), "w") as archive:
        archive.add(write(LOG, "a\n"))
    assert "old: tar is not supported" in command("job run sort -i logs -o out", status=2).stderr
    command("job run sort -i logs -o out --workers 1 --exclude old")
    assert lines() == records_of("logs", exclude="o*") == ["a"]
    assert records_of("logs/old", input_format="bytes") == [Path("logs/old").read_bytes()]


@pytest.mark.parametrize("option", [{"split_size": 4000}, {"lines_per_task": 400}])
def test_a_hole_makes_no_tasks(option):
    with open("app.log", "wb") as stream:
        stream.seek(1 << 40)
        stream.write(TEXT.encode())
    assert run_here("sort", "app.log", **option).status().phases[0].total == 5
    assert lines() == TEXT.splitlines()


@pytest.mark.slow
def test_an_edit_is_noticed_in_a_task_that_left_out_a_bad_file():
    write(LOG, TEXT), write("logs/b.log", "bad\n"), write("logs/c.log", "last\n" * 2000)
    job_file("""
        def mapper(self, _, line):
            assert line != "bad"
            if self.task_id and os.path.exists("edit"):
                os.remove("edit")
                before = os.stat("logs/app.log")
                with open("logs/app.log", "r+") as file:
                    file.seek(10_000), file.write("new")
                os.utime("logs/app.log", ns=(before.st_atime_ns, before.st_mtime_ns))
            yield line[:3], None
    """)
    options = {"split_size": len(TEXT) + 100, "workers": 1, "attempts": 1, "keep_going": True}
    with pytest.raises(p2pmr.JobPartial):
        p2pmr.run_job("job.py", "logs", "unedited", **options)
    write("edit", "")
    with pytest.raises(p2pmr.JobFailed, match=r"app\.log.* has changed since"):
        p2pmr.run_job("job.py", "logs", "out", **options)
    assert not os.path.exists("out/_PARTIAL")
