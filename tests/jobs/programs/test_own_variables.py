"""The variables of helper modules, as the workers of a job that is given as a class see them."""

import os
import subprocess
import sys
import textwrap

import pytest
from job_helpers import command, lines, write

import p2pmr

CONFIG = """
import random
from p2pmr import Job
RATE, TABLE, FAST, MODE, WORDS, RANDOM = 1, {"x": 1}, object(), None, set("abcdef"), random.Random()
"""
SCRIPT = """
import os, sys, p2pmr
from lib import config
from lib.config import FAST
class Scale(p2pmr.Job):
    def mapper(self, _, item):
        assert item != 2 or not os.path.exists("broken")
        yield item * config.RATE, [config.TABLE["x"], config.MODE is FAST]
if __name__ == "__main__":
    config.RATE = config.TABLE["x"] = int(sys.argv[1])
    config.MODE = FAST
    print(p2pmr.run_job(Scale, items=[1, 2], output="out", workers=1, attempts=1).id)
"""


@pytest.fixture(autouse=True)
def library():
    write("lib/__init__.py", ""), write("lib/config.py", CONFIG), write("main.py", SCRIPT)


def python(*words, status=0):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=60)
    assert done.returncode == status, done.stderr
    return done


@pytest.mark.parametrize(
    "start", [["main.py"], ["-c", SCRIPT], ["-m", "lib.main"]], ids=["script", "typed", "package"]
)
def test_workers_see_what_the_program_has_set(start):
    write("lib/main.py", SCRIPT)
    assert python(*start, "5").stderr == ""
    assert lines() == ["5\t[5, true]", "10\t[5, true]"]


def test_only_the_same_values_resume_a_job():
    write("broken", "")
    python("main.py", "5", status=1)
    assert "resuming" not in python("main.py", "7", status=1).stderr
    os.remove("broken")
    assert "resuming" in python("main.py", "7").stderr
    assert lines() == ["7\t[7, true]", "14\t[7, true]"]


def test_a_retry_from_the_file_does_not_drop_them():
    write("broken", "")
    python("main.py", "5", status=1)
    (job,) = p2pmr.list_jobs()
    assert b"p2pmr.jobs" not in job.stored_job.spec.code.variables.pickled
    os.remove("broken")
    error = command(f"job retry {job.id}", status=2).stderr
    assert "config.RATE" in error and "WORDS" not in error
    command(f"job resume {job.id}")
    assert lines() == ["5\t[5, true]", "10\t[5, true]"]


@pytest.mark.parametrize("job", ["Draw", "'draw.py'"])
def test_tasks_draw_different_numbers_and_the_same_on_any_number_of_workers(job):
    text = f"""
        import random, p2pmr
        from lib import config
        own = random.Random(1)
        random.seed(1)
        class Draw(p2pmr.Job):
            def mapper(self, _, item):
                yield own.random(), config.RANDOM.random()
                self.increment_counter("global", str(random.random()))
        if __name__ == "__main__":
            for workers in (1, 2):
                job = p2pmr.run_job({job}, items=range(8), output=f"out{{workers}}", workers=workers)
                assert len(job.counters()["global"]) == 8
    """
    write("lib/config.py", CONFIG.replace("Random()", "Random(1)"))
    python(write("draw.py", textwrap.dedent(text)))
    assert lines("out1") == lines("out2") and len({line.split()[0] for line in lines("out1")}) == 8
    assert len({line.split()[1] for line in lines("out1")}) == 8
