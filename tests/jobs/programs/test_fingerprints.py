"""No task sees what another has left in a class attribute or a module's variable."""

import functools
from typing import ClassVar

import pytest
from job_helpers import lines, output_of, write

import p2pmr
from p2pmr.jobs.programs.program import fingerprint

JOB = """
import collections, threading, numpy, p2pmr
class Box:
    count = 0
TOTAL, ARRAY, BOX = 0, numpy.zeros((300, 2), order="F"), Box()
BESIDE_A_LOCK = {{"lock": threading.Lock(), "counts": collections.defaultdict(lambda: 0)}}
def counted(add, counts=[]):
    counts += [1] * add
    return len(counts)
class Mine(p2pmr.Job):
    seen = []
    def mapper(self, _, item):
        global TOTAL
        {add}
    def mapper_final(self):
        yield "items", int({total})
    def reducer(self, key, counts):
        yield key, sum(counts)
"""


@pytest.mark.parametrize(
    ("add", "total"),
    [
        ("self.seen.append(item)", "len(self.seen)"),
        ("TOTAL += 1", "TOTAL"),
        ("ARRAY[299, 1] += 1", "ARRAY.sum()"),
        ("BOX.count += 1", "BOX.count"),
        ("BESIDE_A_LOCK['counts'][0] += 1", "BESIDE_A_LOCK['counts'][0]"),
        ("counted(1)", "counted(0)"),
        ("import helper; helper.seen.append(item)", "len(__import__('helper').seen)"),
    ],
)
def test_each_record_is_counted_once(add, total):
    write("helper.py", "seen = []"), write("job.py", JOB.format(add=add, total=total))
    p2pmr.run_job("job.py", items=[1, 2, 3, 4], output="out", workers=1, lines_per_task=2)
    assert lines() == ["items\t4"]


class Collects(p2pmr.Job):
    seen: ClassVar = []

    def mapper(self, _, item):
        self.seen.append(item)

    def mapper_final(self):
        yield "seen", self.seen


def test_a_class_that_is_sent_by_value_starts_anew_too(monkeypatch):
    monkeypatch.setattr(Collects, "seen", [])
    p2pmr.run_job(Collects, items=[1, 2, 3, 4], output="out", workers=1, lines_per_task=2)
    assert lines() == ["seen\t[1, 2]", "seen\t[3, 4]"]


def test_run_inline_says_that_its_tasks_shared_a_variable(caplog, monkeypatch):
    monkeypatch.setattr(Collects, "seen", [])
    output_of(Collects, [1, 2])
    assert "Collects changed a class attribute" in caplog.text


def test_a_job_that_only_reads_its_variables_keeps_its_process():
    source = """
import collections, dataclasses, enum, functools, logging, os, random, re, numpy, p2pmr
from random import choice
WORD, LOG, RANDOM, WEIGHTS = re.compile("a"), logging.getLogger("x"), random.Random(), numpy.ones(9)
Point, Kind = collections.namedtuple("Point", "x y"), enum.Enum("Kind", "A B")
@dataclasses.dataclass
class Rate:
    factor: int = 2
TABLE = {1: (Point(1, 2), Rate(), Kind.A, {"a", "b"})}
@functools.cache
def model(item):
    return [item]
class Mine(p2pmr.Job):
    def mapper(self, _, item):
        LOG.debug(WORD.match("a")), RANDOM.random(), choice("ab"), model(item), WEIGHTS.sum()
        self.last = TABLE[1], Rate(3), Kind(2)
        yield os.getpid(), 1
    def reducer(self, pid, ones):
        yield pid == os.getpid(), sum(ones)
"""
    p2pmr.run_job(write("job.py", source), items=[1, 2, 3], output="out", workers=1, lines_per_task=1)
    assert lines() == ["true\t3"]


def test_what_cannot_be_hashed_counts_as_changed():
    class Deep(p2pmr.Job):
        nested = functools.reduce(lambda inner, _: [inner], range(100_000), [])

    assert fingerprint(Deep, {}) != fingerprint(Deep, {})
