"""A worker with other packages or another Python leaves a job to the rest, and is named."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from job_helpers import command, echo, job_file, job_with, lines, report, write

import p2pmr
from p2pmr.jobs import handle
from p2pmr.jobs.lifecycle import compatibility
from p2pmr.jobs.programs import packages

pytestmark = pytest.mark.slow

SUBMIT = "job submit job.py -i in -o out --attempts 1 --lines-per-task 1"
SCRIPT = """
import p2pmr, rates_module, plotting_module
class Rates(p2pmr.Job):
    def mapper(self, _, item):
        yield item, rates_module.VERSION
print(p2pmr.submit_job(Rates, items=["a"], output="out").id)
"""


def having(**versions):
    """The environment of a host with these packages."""
    site = "-".join(f"{name}{version}" for name, version in versions.items()) + "/site-packages"
    for name, version in versions.items():
        write(f"{site}/{name}_module.py", f"VERSION = {version}")
        write(f"{site}/{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")
        write(f"{site}/{name}-{version}.dist-info/top_level.txt", f"{name}_module")
    return os.environ | {"PYTHONPATH": os.path.abspath(site)}


@pytest.fixture
def rates():
    write("in", "a\nb\n")
    job_file("\ndef mapper(self, _, line):\n    import rates_module\n    yield line, rates_module.VERSION")


def test_workers_that_differ_step_aside_and_are_named(rates, caplog, monkeypatch):
    job = command(SUBMIT, env=having(rates=1, other=1)).stdout.strip()
    said = command("worker --until-idle", status=3, env=having(rates=2)).stderr
    assert "it has rates 2 where the job has 1" in said
    assert "it lacks the module rates_module" in command("worker --until-idle", status=3).stderr
    assert report(f"job status {job}")["attempts"] == []

    monkeypatch.setattr(handle, "LOOK_SECONDS", 0)
    monkeypatch.setattr(handle, "DESERTED_SECONDS", 0)
    with pytest.raises(TimeoutError):
        p2pmr.JobHandle(job).wait(0.05)
    assert caplog.text.count(f"{os.uname().nodename} cannot work on job {job}") == 2
    assert caplog.text.count("has no worker") == 1

    command("worker --until-idle", env=having(rates=1, other=2))
    assert lines() == ["a\t1", "b\t1"]


def test_a_resume_adopts_the_resumers_versions(rates):
    job = command(SUBMIT, env=having(rates=1)).stdout.strip()
    assert "lacks the module rates_module" in command(f"job resume {job}", status=3).stderr
    assert "began with another version of rates" in command(f"job resume {job}", env=having(rates=2)).stderr
    assert lines() == ["a\t2", "b\t2"]


def test_a_worker_steps_aside_when_its_package_is_upgraded_under_it():
    environment, site = having(rates=1), os.path.abspath("rates1/site-packages")
    upgrade = f"os.rename('{site}/rates-1.dist-info', '{site}/rates-2.dist-info')"
    write("in", "a\nb\n"), job_file(f"\ndef mapper(self, *_):\n    import rates_module\n    {upgrade}")
    job = command(SUBMIT, env=environment).stdout.strip()
    assert "it has rates 2" in command("worker --until-idle", status=3, env=environment).stderr
    assert [a["outcome"] for a in report(f"job status {job}")["attempts"]] == ["won"]


@pytest.mark.parametrize("words", [["script.py"], ["-c", SCRIPT]], ids=["script", "typed in"])
def test_a_class_needs_only_what_it_uses(words):
    write("script.py", SCRIPT)
    subprocess.run([sys.executable, *words], env=having(rates=1, plotting=1), check=True, timeout=60)
    command("worker --until-idle", status=3, env=having(rates=2, plotting=1))
    command("worker --until-idle", env=having(rates=1, plotting=2))
    assert lines() == ["a\t1"]


def test_packages_that_the_job_puts_on_the_path_itself_count_as_there(rates):
    site = having(rates=1)["PYTHONPATH"]
    write("job.py", f"import sys\nsys.path.insert(0, {site!r})\n" + Path("job.py").read_text())
    command(SUBMIT), command("worker --until-idle", env=having(rates=2))
    assert lines() == ["a\t1", "b\t1"]


def test_a_package_that_only_another_platform_needs_may_be_absent(monkeypatch):
    site = having(rates=1)["PYTHONPATH"]
    needs = 'Requires-Dist: colours; platform_system == "Windows"\nRequires-Dist: base\n'
    write(f"{site}/rates-1.dist-info/METADATA", f"Name: rates\nVersion: 1\n{needs}")
    monkeypatch.syspath_prepend(site)
    assert packages.changed(["Rates-1-py3.9", "colours-1", "base-1"], ["rates_module"]) == ["base"]


def test_a_class_from_another_python_gets_one_line(monkeypatch):
    monkeypatch.setattr(compatibility, "PYTHON", "3.99")
    job = p2pmr.submit_job(job_with(mapper=echo), items=["a"], output="out")
    (line,) = command(f"job resume {job.id}", status=3).stderr.splitlines()
    assert "a class from Python 3.99 does not load" in line
    assert job.status().attempts == []
