import inspect
import pydoc
import subprocess
import sys
import time
from dataclasses import fields

import pytest
from job_helpers import command, echo, job_with, write

import p2pmr
from p2pmr.common.python_options import reworded
from p2pmr.jobs.options import KINDS, Options


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("give --overwrite to replace it", "give overwrite=True to replace it"),
        (
            "give --split-size or --lines-per-task, not both",
            "give `split_size` or `lines_per_task`, not both",
        ),
        ("give --input-format parquet", "give input_format='parquet'"),
        ("--reducers 0 is only for maps", "reducers=0 is only for maps"),
        ("--engine dask needs a scheduler", "engine='dask' needs a scheduler"),
        ("--memory must be at least 1MiB", "`memory` must be at least 1MiB"),
        ("the job needs --arg gap=...", "the job needs args={'gap': ...}"),
        ("as a --side-file if it changes", "as a `side_files` if it changes"),
        ("as in --encoding utf-16.", "as in encoding='utf-16'."),
        ("try --no-second-attempts", "try second_attempts=False"),
        ("start them with --allow-exec", None),
        ("no file '--overwrite' or a/--seed; see `p2pmr job run --sorted`", None),
        ("failed:\nOSError: rsync --exclude x", None),
    ],
)
def test_messages_are_reworded_but_for_the_users_text(message, expected):
    assert reworded(message, KINDS) == (expected or message)


def test_each_interface_names_its_own_options(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("out/old", "x")
    with pytest.raises(p2pmr.BadInput, match="give overwrite=True to replace it"):
        p2pmr.run_job(job_with(mapper=echo), items=[1], output="out")
    assert "give --overwrite to" in command(f"job run sort -i {write('in', 'a')} -o out", 2).stderr
    job = p2pmr.submit_job("sort", "in", "new")
    with pytest.raises(p2pmr.BadInput, match=r"^`workers` must be between"):
        job.resume(-1)
    assert "--workers must be between" in command(f"job resume {job.id} --workers -1", 2).stderr
    with pytest.raises(p2pmr.BadInput, match=r"^insecure=True is accepted on loopback only"):
        p2pmr.Peer("0.0.0.0:0", insecure=True)


def test_a_status_names_the_options_of_its_interface(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hangs = job_with(mapper=lambda key, value: time.sleep(600))
    job = p2pmr.submit_job(hangs, items=[1], output="out", task_timeout=0.3, attempts=1)
    with pytest.raises(p2pmr.JobFailed):
        job.resume(1)
    found = job.status()
    assert "see `task_timeout`" in found.error and "see `task_timeout`" in found.attempts[0].error
    assert "see --task-timeout" in command(f"job status {job.id}").stdout


def test_a_query_names_the_arguments_of_its_task_but_not_a_peers_flags():
    failed = {"a": "give --header or --no-header", "b": "it needs --data-dir"}
    with pytest.raises(p2pmr.Incomplete, match="give `header` or header=False; b: it needs --data-dir"):
        _ = p2pmr.Result(0, failed, {}, [], False, 0, 0.0, b"").value


def test_a_misspelled_option_is_named_with_the_right_one():
    with pytest.raises(TypeError, match=r"run_job\(\) .* 'overwite'; did you mean 'overwrite'"):
        p2pmr.run_job("sort", "in", "out", overwite=True)


def test_help_and_dir_show_every_option():
    names = {each.name for each in fields(Options)}
    for function in (p2pmr.run_job, p2pmr.submit_job):
        assert names | {"engine", "store"} <= set(inspect.signature(function).parameters)
    assert "lines_per_task" in inspect.signature(p2pmr.run_inline).parameters
    assert "keep_going: bool = False" in pydoc.render_doc(p2pmr.run_job)
    assert {"timeout", "query_zone"} <= set(inspect.signature(p2pmr.Client.sql).parameters)
    assert {each.name for each in fields(p2pmr.Step)} <= set(dir(p2pmr.Job))
    assert "batch_mapper" in pydoc.render_doc(p2pmr.Job, renderer=pydoc.plaintext)
    assert {"retry", "accept_partial", "id"} <= set(dir(p2pmr.JobHandle))


def test_dir_lists_the_package_without_importing_it():
    code = (
        "import p2pmr, sys; assert set(p2pmr.__all__) <= set(dir(p2pmr)) and 'p2pmr.jobs' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_listed_hook_does_not_hide_that_of_a_later_base():
    class Mixin:
        def mapper(self, key, value):
            yield value, 1

    class Mine(p2pmr.Job, Mixin):
        pass

    assert p2pmr.run_inline(Mine, ["a"]).output == [("a", 1)]
