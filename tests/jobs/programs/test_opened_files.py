"""Two versions of a file that the job's code opens by itself never meet in one result."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from job_helpers import command, job_file, lines, write

import p2pmr

OPTIONS = {"lines_per_task": 1, "attempts": 1, "workers": 1}
READS = {
    "open": "Path('rate').read_text()",
    "program": "__import__('subprocess').check_output('cat rate', shell=True, text=True)",
    "database": "__import__('sqlite3').connect('db').execute('select * from rate').fetchone()[0]",
    "update": "open('rate', 'r+').read()",
    "parquet": "__import__('pyarrow.parquet').parquet.read_table('rate.parquet')[0][0].as_py()",
    "dataset": "__import__('pyarrow.parquet').parquet.read_table('rates')[0][0].as_py()",
    "argument": "__import__('pyarrow').OSFile(self.args['table']).read().decode()",
}


def set_rate(rate):
    write("rate", rate), os.makedirs("rates", exist_ok=True)
    for name in ("rate.parquet", "rates/part-0.parquet"):
        pq.write_table(pa.table({"rate": [rate]}), name)
    with closing(sqlite3.connect("db")) as database:
        database.executescript(f"drop table if exists rate; create table rate as select '{rate}'")


def half_done(read, **options):
    write("in", "a\nb\n"), set_rate("old")
    job_file(
        f"""
        def mapper(self, _, line):
            assert line == "a" or os.path.exists("go")
            yield line, {read}
        """
    )
    with pytest.raises(p2pmr.JobFailed):
        p2pmr.run_job("job.py", "in", "out", **OPTIONS, **options)
    write("go", "")
    return p2pmr.list_jobs()[0]


@pytest.mark.parametrize("way", READS)
def test_a_job_is_not_resumed_once_such_a_file_has_changed(way, caplog):
    args = {"table": "rate"} if way == "argument" else {}
    job = half_done(READS[way], args=args)
    set_rate("new")
    with pytest.raises(p2pmr.BadInput, match="has changed since the job's code read it"):
        job.resume(1)
    p2pmr.run_job("job.py", "in", "out", args=args, **OPTIONS)
    assert lines() == ["a\tnew", "b\tnew"]
    assert "had read another version of" in caplog.text


def test_a_file_that_is_saved_again_as_it_was_costs_no_work():
    job = half_done(READS["open"])
    set_rate("old")
    assert p2pmr.run_job("job.py", "in", "out", **OPTIONS).id == job.id


def test_a_finished_job_is_not_reused_once_such_a_file_has_changed():
    write("in", "a\n"), set_rate("old"), job_file(f"\ndef mapper(self, _, line): yield line, {READS['open']}")
    first = p2pmr.submit_job("job.py", "in", "out")
    first.releases_output = False  # as if its command were killed just after the end
    first.stored_job.mark_attended(), first.resume(1), set_rate("new")
    p2pmr.run_job("job.py", "in", "out", overwrite=True, workers=1)
    assert lines() == ["a\tnew"]


def test_a_change_while_the_job_runs_fails_it():
    write("in", "a\nb\n"), set_rate("old"), write("newer", "new")
    edit = "__import__('ctypes').CDLL(None).rename(b'newer', b'rate')"  # unseen, as another's edit is
    job_file(f"\ndef mapper(self, _, line):\n    yield line, {READS['open']}\n    {edit}")
    with pytest.raises(p2pmr.JobFailed, match="rate changed between two reads"):
        p2pmr.run_job("job.py", "in", "out", **OPTIONS)
    assert not Path("out").exists()


def test_files_that_the_job_writes_itself_may_change():
    write("in", "a\nb\nc\n"), write("tally", ""), write("log", "")
    job_file(
        """
        def mapper(self, _, line):
            Path("tally").write_text(Path("tally").read_text() + line)
            os.system("echo seen >> log; cat log > $(echo copy)")
            yield line, len(Path("copy").read_text())
        """
    )
    p2pmr.run_job("job.py", "in", "out", **OPTIONS)
    assert lines() == ["a\t5", "b\t10", "c\t15"]


@pytest.mark.parametrize(
    "writing",
    [
        "file = pyarrow.OSFile('scratch', 'w'); file.write(line.encode()); file.close()",
        "file = open('scratch', 'r+'); file.write(line); file.close()",
        "Path('new').write_text(line); ctypes.CDLL(None).rename(b'new', b'scratch')",
    ],
)
def test_so_may_a_scratch_file_however_it_is_written(writing):
    write("in", "a\nb\nc\n"), write("scratch", "-")
    job_file(
        f"""
        def mapper(self, _, line):
            import ctypes, pyarrow
            {writing}
            yield line, Path("scratch").read_text()
        """
    )
    p2pmr.run_job("job.py", "in", "out", **OPTIONS)
    assert lines() == ["a\ta", "b\tb", "c\tc"]


def test_a_streaming_script_that_is_not_shipped_counts_too():
    write("in", "a\n"), write("reduce.sh", "exit 1")
    words = ["streaming", "-input", "in", "-output", "out", "-D", "mapreduce.reduce.maxattempts=1"]
    words += ["-mapper", f"sh {os.path.abspath('map.sh')}", "-reducer", f"sh {os.path.abspath('reduce.sh')}"]
    write("map.sh", "sed s/$/-old/"), command(words, status=1)
    write("map.sh", "sed s/$/-new/"), write("reduce.sh", "cat"), command(words)
    assert lines() == ["a-new\t"]
