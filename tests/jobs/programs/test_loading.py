"""Loading a job changes nothing in a user's program, and spoils nothing that a command prints."""

import json

from job_helpers import command, job_file, write

import p2pmr

PRINTS = """
print("loading", os._exit)
def steps(self):
    print("planning", os._exit)
    return [p2pmr.Step(mapper=self.echo)]
def echo(self, key, value):
    yield key, value
"""


def test_a_program_keeps_its_stdout_and_its_exit(capsys):
    p2pmr.submit_job(job_file(PRINTS), items=["a"], output="out")
    printed = capsys.readouterr().out
    assert "loading <built-in function _exit>" in printed and "planning <built-in function _exit>" in printed


def test_a_command_prints_only_its_own_answer():
    done = command(f"job submit {job_file(PRINTS)} -i {write('in', 'a')} -o out --json")
    assert json.loads(done.stdout)["id"] == p2pmr.list_jobs()[0].id
    assert "loading" in done.stderr and "planning" in done.stderr
