"""The quick ways to write a line give what the lossless JSON form does."""

import datetime
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from job_helpers import job_with, output_of, write

from p2pmr import values
from p2pmr.builtin import jobs
from p2pmr.jobs.attempts import lines
from p2pmr.jobs.shuffle import arrow_types

COLUMNS = [
    pa.array([1, -2, 1 << 62]),
    pa.array([1, None, 3]),
    pa.array([0.1, float("nan"), 1e22]),
    pa.array(["a", 'é"\\', "\x01"]),
    pa.array([b"\xff", b"", b"a"]).view(pa.string()),
    pa.array([b"\xff", b"", b"a\n"]),
    pa.array([True, False, None]),
    pa.array([datetime.date(2020, 1, 2)] * 3),
    pa.array([[1], [], None]),
    pa.array([{"n": 1, 'é"': "x\ty"}, {"n": None, 'é"': ""}, {"n": 3, 'é"': None}]),
    pa.array([{"n": 1, "m": 2}, None, {"n": 3, "m": 4}]),
    pa.array([{"$bytes": "a"}] * 3),
    arrow_types.tuples(
        [pa.array(["a", "b", "c"]), arrow_types.tuples([pa.array([1, 2, 3]), pa.array([0.5, 1, 2])])]
    ),
    pa.nulls(3),
]


@pytest.mark.parametrize("key", COLUMNS, ids=lambda column: str(column.type))
def test_columns_give_the_lines_of_their_pairs(key):
    for value in COLUMNS:
        pairs = list(zip(arrow_types.to_python(key[1:]), arrow_types.to_python(value[1:]), strict=True))
        for at_once, one in ((lines.json_lines, lines.json_line), (lines.text_lines, lines.text_line)):
            if (found := at_once(key[1:], value[1:])) is not None:
                assert found.to_pylist() == [one(*pair).encode(errors="surrogateescape") for pair in pairs]


@pytest.mark.parametrize(
    "value",
    [
        {"a": "é", "b": [1, (2.5, None), {"c": True, "d": b"x"}]},
        {1: "a", "b": 2},
        {"$int": "1"},
        {"a": {(1, 2): 3, (4,): 5}, "b": float("inf")},
        [[], {}, 1 << 70, np.float32(0.5), np.arange(2)],
        list(range(20)),
    ],
)
def test_a_value_has_one_json_form(value):
    assert lines.text_line("key", value) == f"key\t{values.to_json(value)}\n"


def test_an_array_is_copied_when_it_is_yielded_though_bad_records_are_skipped():
    def mapper(_, count):
        array = np.zeros(1, int)
        for number in range(count):
            array[0] = number
            yield "key", array

    found = output_of(job_with(mapper=mapper), [3], skip_bad_records=True)
    assert [array.tolist() for _, array in found] == [[0], [1], [2]]


def test_the_index_is_the_same_if_a_task_cannot_hold_it(monkeypatch):
    monkeypatch.setattr(jobs, "_INDEXED_WORDS", 1)
    write("in/a", "x y\nx\n"), write("in/b", "z\n"), write("in/c", "y z\n")
    found = {word: [path[-1] for path in paths] for word, paths in output_of("index", inputs="in")}
    assert found == {"x": ["a"], "y": ["a", "c"], "z": ["b", "c"]}


def test_a_value_that_cannot_be_pickled_is_no_bad_record():
    def mapper(_, word):
        counts = defaultdict(lambda: 0)
        for _ in range(2):
            counts[word] += 1
            yield "key", counts

    found = output_of(job_with(mapper=mapper), ["a"], skip_bad_records=True)
    assert found == [("key", {"a": 1}), ("key", {"a": 2})]


def test_a_column_of_lists_may_hold_stray_bytes_and_dates():
    def batch_mapper(batch):
        yield pc.split_pattern(batch["line"], " "), pa.array([[datetime.date(2020, 1, 2)], None])

    found = output_of(job_with(batch_mapper=batch_mapper), inputs=write("in", b"a \xff\nb\n"))
    assert found == [(("a", "\udcff"), [datetime.date(2020, 1, 2)]), (("b",), None)]
