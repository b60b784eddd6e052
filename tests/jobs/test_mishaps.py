"""What users' job files, folders and timing do to a job."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import p2pmr

from .helpers import command, job_file, job_with, lines, output_of, report, run_here, write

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
