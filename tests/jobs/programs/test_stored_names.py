"""A stored job names no module of ours, so that it still opens once files have moved."""

import functools
import os
import pickle
import pickletools
import subprocess
import sys
from enum import Enum
from importlib.metadata import entry_points
from types import ModuleType
from typing import TypeVar

import pytest
from job_helpers import command, job_with, lines, write
from msgspec import msgpack

import p2pmr
from p2pmr import BadInput, KeyBuilder, Step
from p2pmr.files import Block
from p2pmr.files.file import File
from p2pmr.jobs.programs import code, pickles, pickling, program, stored_names
from p2pmr.jobs.state.records import MapInput, Piece, dump, load

NAMES = (
    "grep, index, sort, wordcount, streaming, Block, source file, MRJob, MRStep, mrjob, mrjob launch, "
    "mrjob shape, mrjob from source, mrjob from module"
)
MRJOB = """
import os
from p2pmr.mrjob.job import MRJob
class Mine(MRJob):
    def mapper(self, _, line):
        if not os.path.exists({ready!r}):
            raise ValueError
        yield line, 1
if __name__ == "__main__":
    Mine.run()
"""


def modules_in(body):
    texts = (text for _, text, _ in pickletools.genops(body) if isinstance(text, str))
    return [text for text in texts if text.startswith("p2pmr.")]


@pytest.mark.parametrize("name", NAMES.split(", "))
def test_each_name_still_stands_for_something(name):
    assert stored_names.name_of(stored_names.find(name)) == name


def test_built_in_jobs_are_stored_by_their_names():
    for name in entry_points(group=code.ENTRY_POINTS).names:
        found, stored = code.capture(name)
        assert b"p2pmr." not in dump(stored)
        assert (code.title(stored), program.load(stored)) == (name, found)


def test_a_class_names_none_of_our_modules():
    def mapper(counts):
        return [p2pmr.To, BadInput, KeyBuilder, Step, Block, *counts.values()]

    stored = code.capture(job_with(mapper=mapper))[1]
    assert modules_in(stored.body) == []
    assert program.load(stored).mapper({}) == mapper({})


def test_a_cached_function_names_none_of_our_modules():
    body = pickles.sent(functools.lru_cache(7, typed=True)(lambda number: number + 1))
    assert modules_in(body) == []
    function = pickles.received(body)[0]
    assert (function(1), function.cache_parameters()) == (2, {"maxsize": 7, "typed": True})


def test_a_class_is_the_same_job_whatever_else_was_imported(monkeypatch):
    job = job_with(mapper=lambda: pickle.late)
    before = pickling.digest(job)
    monkeypatch.setattr(pickle, "__package__", "pickle")
    monkeypatch.setitem(sys.modules, "pickle.late", ModuleType("pickle.late"))
    assert pickling.digest(job) == before


@pytest.mark.slow
def test_an_mrjob_program_names_none_of_our_modules():
    write("mine.py", MRJOB.format(ready=os.path.abspath("ready"))), write("in", "a\n")
    line = [sys.executable, "mine.py", "in", "--output-dir", "out", "--num-cores", "1"]
    assert subprocess.run(line, capture_output=True, timeout=60).returncode
    (handle,) = p2pmr.list_jobs()
    assert modules_in(handle.stored_job.spec.code.body) == []
    write("ready", "")
    command(f"job resume {handle.id} --workers 1")
    assert lines() == ['"a"\t1']


def test_a_stored_input_is_read_as_it_was_written():
    """Its fields go by position, and some belong to the listings of queries, which have their own format."""
    stored = b"\x01" + msgpack.encode(
        [[[[b"a", b"/b", 1, "gzip", 2, 3], 4, 5, 6, 7, [8, 9], False]], None, 0]
    )
    file = File(path=b"a", real=b"/b", size=1, compression="gzip", inode=2, head_checksum=3)
    expected = Piece(file, modified=4, tail_checksum=5, start=6, end=7, lines=(8, 9), one_line_records=False)
    assert load(stored, MapInput).pieces == [expected]


def test_a_class_is_the_same_job_whatever_ids_its_classes_were_given():
    def defined(checksum):
        parts = [TypeVar("T"), Enum("Colour", "red"), type("Point", (), {}), checksum]
        return job_with(mapper=lambda: parts)

    first, again, other = (pickling.digest(defined(digit * 32)) for digit in "aab")
    assert first == again != other
