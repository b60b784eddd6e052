"""What users' job files, folders and timing do to a job."""

import itertools
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from job_helpers import command, job_file, job_with, lines, output_of, report, run_here, write
from support import wait_until

import p2pmr
from p2pmr.jobs import keys

RUN = "job run job.py -i in -o out"
CHDIR = "os.chdir(os.path.dirname(__file__) + '/other')"
ECHO = "import p2pmr\nclass J(p2pmr.Job):\n  def mapper(self, _, line):\n    yield line, None\n"


@pytest.mark.parametrize("source", [f"{CHDIR}\n{ECHO}", f"{ECHO}  def __init__(self):\n    {CHDIR}"])
def test_a_job_that_changes_folder_does_not_move_its_input_and_output(source):
    write("in", "here"), write("other/in", "there"), write("other/out/precious", "kept")
    write("job.py", "import os\n" + source)
    command(f"{RUN} --overwrite --store store")
    assert Path("other/out/precious").read_text() == "kept"
    assert lines() == ["here"]


def test_an_output_that_holds_a_helper_module_is_refused():
    write("in", "a"), write("job.py", "import report.style\n" + ECHO), write("report/style.py", "A = 1")
    assert "choose another output" in command("job run job.py -i in -o report --overwrite", status=2).stderr
    assert Path("report/style.py").exists()


def test_an_output_that_links_to_the_inputs_folder_is_refused():
    write("data/in", "a"), os.mkdir("out"), os.symlink("../data", "out/data")
    with pytest.raises(p2pmr.BadInput, match="links to the input"):
        p2pmr.submit_job("sort", "data", "out", overwrite=True)


@pytest.mark.parametrize("by_environment", [False, True])
def test_two_versions_of_a_module_from_elsewhere_never_meet(by_environment, monkeypatch):
    if by_environment:
        monkeypatch.setenv("PYTHONPATH", os.path.abspath("lib"), prepend=os.pathsep)
    head = "import sys\n" + "sys.path.insert(0, 'lib')\n" * (not by_environment) + "import rules\n"
    write("job.py", head + ECHO.replace("None", "rules.tag(line)")), write("in", "a\nb\n")
    write("lib/rules.py", "from tags import tag")
    write("lib/tags.py", "def tag(line): return {'a': 'old'}[line]")
    run = f"{RUN} --lines-per-task 1 --workers 1 --attempts 1"
    job = report(run, status=1)["id"]
    write("lib/tags.py", "def tag(line): return 'new'")
    assert "tags.py has changed since" in command(f"job resume {job}", status=1).stderr
    command(run)
    assert lines() == ["a\tnew", "b\tnew"]


@pytest.mark.parametrize(
    "source", ["os._exit(0)\n" + ECHO, ECHO + "  def steps(self):\n    from os import _exit\n    _exit(0)"]
)
def test_a_job_that_exits_while_it_is_loaded_is_an_error(source):
    write("in", "a"), write("job.py", "import os\n" + source)
    error = command(RUN, status=2).stderr
    assert "job.py" in error and "os._exit(0)" in error


def test_a_script_whose_job_comes_with_a_set_is_the_same_job_each_time():
    script = ECHO.replace("None", "line in STOP or line in {'x', 'y', 'z', 'w'}") + (
        "import sys\nSTOP = {*sys.argv[1], ('a', 1), None}\n"
        "print(p2pmr.submit_job(J, items=['a'], output='out').id)"
    )
    write("script.py", script)

    def submitted(seed, letters):
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "script.py", letters], env=environment, timeout=60)

    assert submitted("1", "abcdefgh") == submitted("2", "abcdefgh") != submitted("2", "abcdefgi")


def test_a_handle_knows_that_its_output_was_replaced_at_once():
    first = run_here("sort", write("in", "a"))
    assert list(first.output()) == ["a"]
    run_here("sort", write("in", "b"), overwrite=True)
    with pytest.raises(p2pmr.BadInput, match="removed or replaced"):
        list(first.output())


KILLED_AFTER_THE_END = """
import os, p2pmr.cli, p2pmr.cli.job_output as shown, p2pmr.jobs.workers.local as local, atexit
die = lambda *_: os.kill(os.getpid(), 9)
{}
p2pmr.cli.main()
"""


@pytest.mark.parametrize(
    ("moment", "option", "was_submitted"),
    [
        ("shown.show_end = die", "", False),
        ("local.LocalWorkers.__exit__ = die", " --overwrite", False),
        ("atexit.register(die)", "", False),
        ("atexit.register(die)", "", True),
    ],
)
def test_the_same_command_finishes_if_the_last_was_killed_after_the_end(moment, option, was_submitted):
    write("in", "a"), write("job.py", ECHO)
    if was_submitted:
        command(RUN.replace("run", "submit"))
    dying = [sys.executable, "-c", KILLED_AFTER_THE_END.format(moment), *(RUN + option).split()]
    assert subprocess.run(dying, capture_output=True, timeout=60).returncode == -9
    (job,) = report("job list")
    assert report(RUN + option)["id"] == job["id"]
    assert lines() == ["a"]
    assert "--overwrite" in command(RUN, status=2).stderr


@pytest.mark.parametrize(
    "members",
    [
        {"mapper": lambda _, code: iter([code])},
        {"mapper": lambda _, code: (code, code)},
        {"mapper": lambda _, code: [{"country": code, "count": 1}], "aggregate": "count"},
        {"mapper": lambda _, code: [(code, 1)], "reducer": lambda code, _: [code]},
        {
            "mapper": lambda _, code: [(code, 1)] * 2,
            "combiner": lambda code, _: [code],
            "reducer": lambda code, _: [(code, 1)],
        },
    ],
)
def test_what_is_not_a_pair_is_not_taken_apart(members):
    with pytest.raises(p2pmr.BadInput, match="must yield pairs"):
        output_of(job_with(**members), ["US", "NO"])


def test_what_is_not_a_pair_is_counted_if_bad_records_are_skipped():
    job, skipped = job_with(mapper=lambda _, code: [code]), {"p2pmr": {"skipped records": 1}}
    assert p2pmr.run_inline(job, ["US", ("NO", 1)], skip_bad_records=True) == ([("NO", 1)], skipped)


def test_a_combiner_that_stands_in_for_the_reducer_is_set_up_and_finished():
    class Held(p2pmr.Job):
        def mapper(self, _, word):
            yield word, 1

        def combiner_init(self):
            self.totals = {}

        def combiner(self, word, counts):
            self.totals[word] = sum(counts)

        def combiner_final(self):
            yield from self.totals.items()

    assert output_of(Held, list("aabbab")) == [("a", 3), ("b", 3)]


@pytest.mark.parametrize(
    ("body", "output", "status", "message"),
    [
        ("reducers = '4'", "out", 2, "`reducers` must be a whole number"),
        ("reducers = -1", "out", 2, "`reducers` must be a whole number"),
        ("def steps(self): return [p2pmr.Step(partitions=2.0)]", "out", 2, "`partitions` must be"),
        ("args = ['a']", "out", 2, "`args` must be a dict"),
        ("side_files = 'in'", "out", 2, "`side_files` must be a list"),
        ("pass", "loop", 2, "cannot use the output"),
        (
            "def mapper_init(self): self.increment_counter('a', 'b', 2**70)",
            "out",
            1,
            "does not fit in 64 bits",
        ),
    ],
)
def test_slips_get_a_message_and_no_traceback(body, output, status, message):
    write("in", "a"), os.symlink("loop", "loop")
    job_file(f"\n{body}\ndef mapper(self, _, line): yield line, 1")
    error = command(f"job run job.py -i in -o {output} --attempts 1", status=status).stderr
    assert message in error and "Traceback" not in error


@pytest.mark.parametrize("odd", [("a",), (), ("a\0", "b"), ("a", 1.5), ("a", ("b", None)), "ab"])
def test_tuples_of_text_group_sort_and_print_as_any_other_key(odd):
    words = ["", "a", "a\t", 'b"', "\x03", "\x05", "é", "\udcff", "\U0001f600"]
    plain = [key for length in (1, 2, 3) for key in itertools.product(words, repeat=length)]
    job = job_with(
        mapper=lambda _, is_mixed: [(key, 1) for key in plain + [odd] * is_mixed],
        reducer=lambda key, ones: [(key, sum(ones))],
    )
    counts = Counter([*plain, *plain, odd])
    run_here(job, items=[False, True], reducers=3, sorted=True)
    assert lines() == [
        f"{key if key == 'ab' else json.dumps(key)}\t{counts[key]}" for key in sorted(counts, key=keys.encode)
    ]


@pytest.mark.parametrize("row", ['1,"The "best" one"', '"1"2,x', '1,"x" '])
def test_bad_quotes_are_a_bad_record_on_the_batch_path_too(row):
    write("in", f'a,b\n0,"x, ""y"""\n{row}\n2,5"" z\n')
    job = job_with(batch_mapper=lambda batch: [(batch["a"], batch["b"])], input_format="csv")
    with pytest.raises(p2pmr.BadInput, match="in, line 3: bad quotes"):
        output_of(job, inputs="in")
    assert output_of(job, inputs="in", skip_bad_records=True) == [("0", 'x, "y"'), ("2", '5"" z')]


@pytest.mark.parametrize("aggregate", ["sum", {"total": "sum"}])
@pytest.mark.parametrize(("kind", "large"), [("int64", 2**62), ("int64", -(2**62) - 1), ("uint8", 200)])
def test_a_sum_of_arrays_does_not_wrap_around(aggregate, kind, large):
    job = job_with(mapper=lambda _, number: [("all", np.array([1, number], kind))], aggregate=aggregate)
    ((_, total),) = output_of(job, [3, 4, 5, 6])
    assert list(total if aggregate == "sum" else total["total"]) == [4, 18]
    with pytest.raises(p2pmr.BadInput, match=f"overflows {kind}"):
        output_of(job, [large, large])


def test_unsigned_keys_use_all_64_bits():
    numbers = [2**64 - 1, 3, 2**63 + 1, 2**63, 2**64 - 2, 2**63 - 1, 2**53 + 1, 2**63 + 1]
    job = job_with(batch_mapper=lambda _: [(pa.array(numbers, pa.uint64()), None)], aggregate="count")
    assert output_of(job, ["once"]) == sorted(Counter(numbers).items())


@pytest.mark.parametrize("name", ["'rules'", "'RULES'.lower()"])
def test_two_versions_of_a_module_imported_by_name_never_meet(name):
    head = f"import importlib\nrules = importlib.import_module({name})\n"
    write("job.py", head + ECHO.replace("None", "rules.tag(line)")), write("in", "a\nb\n")
    write("rules.py", "def tag(line): return {'a': 'old'}[line]")
    run = f"{RUN} --lines-per-task 1 --workers 1 --attempts 1"
    command(run, status=1)
    write("rules.py", "def tag(line): return 'new'")
    command(run)
    assert lines() == ["a\tnew", "b\tnew"]


def test_a_worker_asks_for_the_next_tasks_input_ahead_of_time(monkeypatch):
    asked = []
    monkeypatch.setattr(os, "posix_fadvise", lambda _, start, length, advice: asked.append((start, length)))
    write("in", "123456789\n" * 30)
    run_here("sort", "in", split_size=100)
    wait_until(lambda: sorted(asked) == [(100, 100), (200, 100)])
