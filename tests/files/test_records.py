"""CSV and JSON Lines, as both halves read them."""

import json
import math
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from p2pmr import BadInput
from p2pmr.files import delimited, dialect, jsonlines


def read(texts, delimiter=None, **options):
    """The line and cells of each good row, and the line of each bad one."""
    layout = dialect.layout_of("t.csv", texts, delimiter, **options)
    good, bad = [], []
    for rows in delimited.read(texts, layout):
        good += zip(rows.starts, *(column.to_pylist() for column in rows.columns), strict=True)
        bad += [each.line for each in rows.bad]
    return good, bad


CELLS = st.sampled_from(["a", "b", "", " ", '"x,y"', '"', '""', '"q""q"', 'x"y', '"x"y', '"1\n2"', "\ufeffa"])


@settings(max_examples=300)
@given(st.lists(st.lists(CELLS, min_size=1, max_size=3).map(",".join), max_size=5), st.integers(1, 4))
def test_rows_are_the_same_by_either_parser_and_in_any_runs(rows, run):
    lines = "\n".join(["a,b", *rows, ""]).encode().splitlines(keepends=True)
    found = read([b"".join(lines[n : n + run]) for n in range(0, len(lines), run)], named=["a", "b"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_by_arrow", lambda *_: None)
        assert found == read([b"".join(lines)], named=["a", "b"])


@pytest.mark.parametrize(
    "text",
    [
        "a;b\n1;x, y\n",
        'a, b\n1, "x, y"\n',
        'a,b,,\n1,"x, y",,\n,,,\n',
        '"a\n",b\n1,"x, y"\n',
        "\n\t\na\tb\n1\tx, y\n\ufeffa\tb\n",
    ],
)
def test_csv_as_people_save_it(text):
    good, bad = read([text.encode()])
    assert ([row[1:] for row in good], bad) == ([("1", "x, y")], [])


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        (b"item;price, EUR;count\ntea;1,5;3\n", ("tea", "1,5", "3")),
        (b"item,red;green;blue\ntea,7\n", ("tea", "7")),
        (b"item,tags;\ntea,a;b\n", ("tea", "a;b")),
    ],
)
def test_a_header_that_several_delimiters_divide(text, cells):
    assert read([text], likely=",") == ([(1, *cells)], [])


def test_a_lone_column_of_semicolons_may_be_a_table_under_a_title():
    text = b"tags\na;b\nc;d\n"
    with pytest.raises(BadInput, match="for a single column"):
        read([text], likely=",")
    assert read([text], "\t") == read([text], named=["tags"]) == ([(1, "a;b"), (2, "c;d")], [])


def test_a_lone_column_may_hold_its_own_name():
    assert read([b"word\nword\n"]) == ([(1, "word")], [])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (b"1,5;2\n", {"has_header": False}, "give --delimiter"),
        (b"Gr\xf6\xdfe,b\n", {"named": ["Größe"]}, "give --encoding"),
        (b'"a,b\n1,2\n', {}, "leaves a quote open"),
        (b"Sales\na;b\n1;2\n", {"likely": ","}, "above the header"),
    ],
)
def test_what_cannot_be_read_names_its_cause(text, options, message):
    with pytest.raises(BadInput, match=message):
        read([text], **options)


def test_json_lines():
    values, problems = jsonlines.parse(b'{"a": 1}\n \n[\n\xef\xbb\xbf"\xff"\n1 2\nInfinity\n')
    assert values == [{"a": 1}, None, None, "\udcff", None, math.inf]
    assert (problems[1], "jq -c" in problems[2], problems[4]) == ("", True, "Extra data")


LINES = ['{"a":{"b":1}}', '{"a":{"b":1,"b":2e0}}', '{"\\u0061":{"b":"\\ud83d\\ude00"}}', '{"a":{}}']
LINES += ['{"a":{"b":18446744073709551617}}', '{"a":{"b":1},"a":{"c":2}}', '{"a":{"b":NaN}}', '{"a":[]}']
LINES += ['{"a":{}}{"a":{}}', '{"a":', "{}", "}", '{"a":{"b":"}', '{"}}', '{"a":{},"z":01}', ""]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(LINES), min_size=1, max_size=3))
def test_json_lines_are_read_as_python_reads_each(lines):
    def loaded(line):
        with suppress(ValueError):
            return json.loads(line)

    text, expected = "\n".join([*lines, ""]).encode(), list(map(loaded, lines))
    assert repr(jsonlines.parse(text).values) == repr(expected)
    if picked := jsonlines.pick(text, frozenset(["a.b"])):
        assert jsonlines.column(picked, "a.b") == [each["a"].get("b") for each in expected]
    assert bool(picked) == (set(lines) <= set(LINES[:6]))
