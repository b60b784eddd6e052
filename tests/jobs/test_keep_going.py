import json
import subprocess
import sys
from pathlib import Path

import pytest
from job_helpers import command, echo, job_file, job_with, lines, listing, objects_in, report, thorough, write

import p2pmr

pytestmark = pytest.mark.slow

BROKEN = """
    def mapper(self, _, line):
        self.increment_counter("code", "VERSION")
        yield int(line) % 2, 60 // DIVISOR

    def reducer(self, key, numbers):
        yield key, sum(numbers)
"""
RUN = "job run job.py -i in -o out --lines-per-task 1 --attempts 1 --workers 1"


def program(version, divisor):
    if not Path("in").exists():
        write("in", "1\n0\n2\n3\n")
    job_file(BROKEN.replace("VERSION", version).replace("DIVISOR", divisor))


def test_a_partial_job_says_so_everywhere_and_a_retry_runs_only_what_failed():
    program("old", "int(line)")
    job = (found := report(f"{RUN} --keep-going", 1))["id"]
    assert (found["state"], listing()) == ("partial", ["_PARTIAL", "part-00000"])
    assert [(each["stage"], each["task"]) for each in found["failed"]] == [(0, 1)]
    for text in (Path("out/_PARTIAL").read_text(), command(f"job status {job}").stdout):
        assert "map, task 1 (" in text and "line 2" in text and "ZeroDivisionError" in text
    assert json.loads(command("job list --json").stdout)[0]["state"] == "partial"
    shown = command(f"job output {job}", 1)
    assert shown.stdout == "0\t30\n1\t80\n" and "this output is partial" in shown.stderr
    for given in ("out", "out/part-*"):
        with pytest.raises(p2pmr.BadInput, match="is the partial output of a job"):
            p2pmr.submit_job("sort", given, "next")

    program("new", "(int(line) or 60)")
    assert f"job retry {job}" in command(f"{RUN} --keep-going", 2).stderr
    done = command(f"job retry {job} --json")
    assert "Results came from older code in 3 of 4 tasks of map." in done.stderr
    assert json.loads(done.stdout)["counters"] == {"code": {"new": 1, "old": 3}}
    assert (listing(), lines()) == (["_SUCCESS", "part-00000"], ["0\t31", "1\t80"])
    assert not list(Path(p2pmr.JobHandle(job).stored_job.stores.default_files).glob(f"{job}*"))


def test_a_job_that_failed_without_keep_going_is_retried_too():
    program("old", "int(line)")
    job = p2pmr.JobHandle(report(RUN, 1)["id"])
    assert not Path("out").exists()
    job_file("\n    def mapper(self, key, line): yield key, line")
    with pytest.raises(p2pmr.BadInput, match="other steps"):
        job.retry()
    program("new", "(int(line) or 60)")
    assert job.retry(workers=1).counters() == {"code": {"new": 3, "old": 1}}
    assert lines() == ["0\t31", "1\t80"]


def doubling(bad, version):
    def double(_, number):
        assert number != bad
        yield number, f"{2 * number} {version}"

    return job_with(steps=lambda: [p2pmr.Step(mapper=double), p2pmr.Step(mapper=label(version))])


def label(version):
    return lambda key, text: iter([(key, f"{text} {version}")])


@pytest.mark.parametrize(
    ("store", "to_bucket"),
    [("embedded", False), ("redis+s3", True), thorough("aws", False)],
    indirect=["store"],
)
def test_the_handle_retries_on_every_store_and_keeps_what_does_not_depend(store, to_bucket, request):
    output = f"{request.getfixturevalue('bucket')}/out" if to_bucket else "out"
    options = {"store": store, "attempts": 1, "workers": 1, "keep_going": True}
    with pytest.raises(p2pmr.JobPartial, match="1 task failed") as raised:
        p2pmr.run_job(doubling(1, "a"), items=[0, 1, 2], output=output, **options)
    job, held = raised.value.job, lambda: sorted(objects_in(output)) if to_bucket else listing()
    assert held() == ["_PARTIAL", "part-00000", "part-00002"]
    with pytest.raises(p2pmr.JobPartial, match="accept_partial"):
        list(job.output())
    assert list(job.accept_partial().output()) == ["0\t0 a a", "2\t4 a a"]
    assert list(job.retry(doubling(None, "b"), workers=1).output()) == ["0\t0 a a", "1\t2 b b", "2\t4 a a"]
    assert held() == ["_SUCCESS", "part-00000", "part-00001", "part-00002"]
    assert "2 of 3 tasks of map and 2 of 3 tasks of map 2" in job.status().older_code


def test_a_retry_deletes_no_file_of_the_users_and_nothing_is_published_if_all_fails():
    options = {"attempts": 1, "workers": 1, "keep_going": True}
    with pytest.raises(p2pmr.JobFailed, match="every task of map failed"):
        p2pmr.run_job(doubling(1, "a"), items=[1], output="none", **options)
    assert not Path("none").exists()
    with pytest.raises(p2pmr.JobPartial) as raised:
        p2pmr.run_job(doubling(1, "a"), items=[0, 1], output="out", **options)
    write("out/notes", "mine")
    with pytest.raises(p2pmr.BadInput, match="holds 'notes'"):
        raised.value.job.retry(doubling(None, "b"))


def test_a_retry_reads_a_mended_file_but_refuses_a_change_to_one_that_was_read():
    write("in/a", "1\n"), write("in/b", "oops\n")
    numbers = job_with(mapper=lambda _, line: iter([("sum", int(line))]), aggregate="sum")
    for output in ("one", "two"):
        with pytest.raises(p2pmr.JobPartial):
            p2pmr.run_job(numbers, "in", output, lines_per_task=1, attempts=1, workers=1, keep_going=True)
    one, two = p2pmr.list_jobs()
    write("in/b", "20\n300\n")
    assert list(one.retry(numbers, workers=1).output()) == ["sum\t321"]
    write("in/a", "2\n")
    with pytest.raises(p2pmr.BadInput, match="in/a has changed"):
        two.retry(numbers)


def test_a_streaming_script_is_read_anew():
    write("in/a", "x\n"), write("in/b", "y\n"), write("m.sh", "read w; [ $w = x ] && echo $w old")
    words = [
        "streaming",
        "-input",
        "in",
        "-output",
        "out",
        "-D",
        "mapreduce.map.maxattempts=1",
        "--keep-going",
        "-mapper",
    ]
    assert "in/b" in command([*words, "sh m.sh"], 1).stderr
    write("m.sh", "read w; echo $w new")
    assert "older code" in command(f"job retry {p2pmr.list_jobs()[0].id}").stderr
    assert lines() == ["x old\t", "y new\t"]


class ReadsFolder(p2pmr.Job):
    def mapper(self, _, name):
        folder = Path(self.side_file("model"))
        yield name, [(folder / name).read_text(), (folder / "empty").is_dir()]


def test_a_side_file_may_be_a_folder_whose_edits_are_noticed():
    write("model/a", "1"), write("model/deep/b", "2"), Path("model/empty").mkdir()
    options = {"side_files": ["model/"], "items": ["a", "deep/b"]}
    assert p2pmr.run_inline(ReadsFolder, **options).output == [("a", ["1", True]), ("deep/b", ["2", True])]
    ids = []
    for change in (lambda: 0, lambda: 0, lambda: write("model/deep/b", "3"), lambda: write("model/c", "")):
        change()
        ids.append(p2pmr.submit_job(ReadsFolder, output="out", **options).id)
    assert ids[0] == ids[1] and len(set(ids)) == 3
    with pytest.raises(p2pmr.BadInput, match="to which the job writes"):
        p2pmr.submit_job(job_with(mapper=echo), output="model/out", **options)


MRJOB = """
from p2pmr.mrjob import MRJob

class Sums(MRJob):
    def mapper(self, _, line):
        yield "sum", 60 // DIVISOR

    def reducer(self, key, numbers):
        yield key, sum(numbers)

if __name__ == "__main__":
    Sums.run()
"""


def test_an_mrjob_program_is_read_anew():
    write("a", f"{1:99}\n" * 6000), write("b", f"{0:99}\n" * 6000)
    write("sums.py", MRJOB.replace("DIVISOR", "int(line)"))
    words = [sys.executable, "sums.py", "--keep-going", "--no-conf", "a", "b"]
    assert "needs -o" in subprocess.run(words, capture_output=True, text=True).stderr
    first = subprocess.run([*words, "-o", "out"], capture_output=True, text=True)
    assert first.returncode == 1 and "is partial" in first.stderr
    mended = MRJOB.replace("DIVISOR", "(int(line) or 60)")
    for name in ("INTERNAL", "OUTPUT"):
        other = f"(MRJob):\n    from p2pmr.mrjob.protocol import ReprProtocol as {name}_PROTOCOL"
        write("sums.py", mended.replace("(MRJob):", other))
        assert (
            "another internal or output protocol" in command(f"job retry {p2pmr.list_jobs()[0].id}", 2).stderr
        )
    write("sums.py", mended)
    assert "older code" in command(f"job retry {p2pmr.list_jobs()[0].id}").stderr
    assert lines() == [f'"sum"\t{6000 * 61}']


def test_an_mrjob_program_that_hangs_is_told_of_hadoops_property():
    write("sums.py", MRJOB.replace("DIVISOR", "__import__('time').sleep(600)"))
    options = "--no-conf -D mapreduce.task.timeout=300 -D mapreduce.map.maxattempts=1"
    done = subprocess.run([sys.executable, "sums.py", *options.split()], input=b"1\n", capture_output=True)
    assert done.returncode == 1 and b"see mapreduce.task.timeout" in done.stderr


@pytest.mark.parametrize("shuffles", [True, False])
def test_only_the_bad_files_of_a_task_are_lost(shuffles):
    for number in range(1, 12):
        write(f"in/{number:02}", f"{number}\n" + "oops\n" * (number in (3, 10)))
    first = p2pmr.Step(mapper=lambda _, line: iter([("sum", int(line))]))
    second = p2pmr.Step(aggregate="sum") if shuffles else p2pmr.Step(mapper=lambda *pair: iter([pair]))
    numbers = job_with(steps=lambda: [first, second])

    def total():
        return sum(int(line.split()[1]) for line in Path("out/part-00000").read_text().splitlines())

    with pytest.raises(p2pmr.JobPartial, match="2 files failed") as raised:
        p2pmr.run_job(numbers, "in", "out", attempts=1, workers=1, keep_going=True)
    job = raised.value.job
    assert total() == 66 - 3 - 10 and job.status().phases[0].total == 1
    assert [each.title[-6:] for each in job.status().failed] == ["in/03)", "in/10)"]
    assert "in/03, line 2" in Path("out/_PARTIAL").read_text()
    write("in/03", "3\n")
    with pytest.raises(p2pmr.JobPartial, match="1 file failed"):
        job.retry(numbers, workers=1)
    assert total() == 66 - 10
    write("in/10", "10\n")
    job.retry(numbers, workers=1)
    assert total() == 66 and "_SUCCESS" in listing()
