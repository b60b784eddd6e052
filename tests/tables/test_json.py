import json
import math
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_files import table_of

from p2pmr.files.file import File
from p2pmr.tables import strays
from p2pmr.tables.json.lines import decode
from p2pmr.tables.registry import format_of
from p2pmr.tables.source import Source, TooNarrow


@pytest.fixture
def rows(tmp_path):
    def read(*lines, bad=0):
        table, malformed = table_of(tmp_path, "json", "\n".join(lines))
        assert malformed == bad
        return table.to_pylist()

    return read


def parsed(text, *names):
    data = strays.escape(text.encode(errors="surrogateescape"))
    return format_of(Source(format="json")).settle(File(b"f", b"f", 1, "", 0, 0), data).parse(data, names)


def test_nested_values_and_keys_that_come_late(rows):
    first = '{"a": {"n": 1}, "tags": [], "ok": true}'
    found = rows(
        *[first] * 4000, "", "[1]", '{"a": {"n": 1.5, "z": [{"k": "x"}]}, "tags": ["t"], "late": 1}', bad=1
    )
    assert found[0] == {"a": {"n": 1.0, "z": None}, "tags": [], "ok": True, "late": None}
    assert found[-1] == {"a": {"n": 1.5, "z": [{"k": "x"}]}, "tags": ["t"], "ok": None, "late": 1}


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["1", '"1"', "9.90", "true", '{"b": 1}', "null"], ["1", "1", "9.90", "true", '{"b": 1}', None]),
        (['"007"', '"12"'], ["007", "12"]),
        (["1234567890123456789", "-0"], [1234567890123456789, 0]),
        (["18446744073709551617", "0.5"], [Decimal(2**64 + 1), Decimal("0.5")]),
        (["1", "-Infinity"], [1.0, -math.inf]),
        ([r'"a\n\u00e9\ud83d\ude00"', '"b"'], ["a\né😀", "b"]),
        (['"2026-03-01T12:00:00.000001234Z"'], [datetime(2026, 3, 1, 12, 0, 0, 1, UTC)]),
        (["{}", "null"], [{}, None]),
        (["[1]", '["x"]'], [["1"], ["x"]]),
    ],
)
def test_a_key_has_one_type_that_holds_all_its_values(rows, written, values):
    assert [row["k"] for row in rows(*(f'{{"k": {each}}}' for each in written))] == values


@pytest.mark.parametrize("late", ["1.5", "null", "true", '"7"', str(2**63), "NaN"])
def test_a_late_line_that_differs_from_all_before_is_read_as_if_it_were_first(late):
    def read(parser):
        found = parser.parse(f'{{"n": {late}, "s": {late}}}\n'.encode(), ["n", "s"])
        with suppress(TooNarrow):
            return found.column("s"), found.typed("n", pa.int64())
        return found.column("s"), found.column("n")

    text, file = b'{"n": 1, "s": "\\u00e9"}\n', File(b"f", b"f", 1, "", 0, 0)
    used, fresh = (format_of(Source(format="json")).settle(file, text) for _ in range(2))
    for _ in range(2):
        found = used.parse(text, ["n", "s"])
        cells = found.typed("n", pa.int64()), found.column("s"), found.column("n")
        assert [each[0].as_py() for each in cells] == [1, "é", "1"]
    assert used.likely == {"n": int, "s": str}
    assert read(used) == read(fresh)


def test_objects_with_many_keys_are_a_map(rows):
    found = rows(*(json.dumps({"by": {f"user{n}": n}}) for n in range(9000)))
    assert found[8999] == {"by": [("user8999", 8999)]}


def test_keys_match_across_case_unless_an_object_has_both(rows):
    assert rows('{"Level": 1}', '{"level": 2}') == [{"Level": 1}, {"Level": 2}]
    assert rows('{"E": 1, "e": "x"}') == [{"e": "x", "E_1": 1}]
    assert parsed('{"Level": 1}\n{"level": 2}\n', "Level").column("Level").to_pylist() == ["1", "2"]
    assert parsed('{"E": 1, "e": 2}\n', "E_1").column("E_1").to_pylist() == ["1"]


def test_a_dot_leads_into_an_object_or_an_array_or_is_part_of_a_key():
    text = '{"a": {"b": [9.90]}}\n{"a.b": ["caf\udce9"]}\n{"a": {"b.0": "\\ud83d"}}\n{"a": 1}\n'
    found = parsed(text, "a.b.0")
    texts = [each and strays.unescape(each) for each in found.column("a.b.0").to_pylist()]
    assert texts == ["9.90", "caf\udce9", "\udced\udca0\udcbd", None]
    assert found.is_number("a.b.0").tolist() == [True, False, False, False]


def test_journalds_bytes_are_text_and_its_stamp_is_a_time(rows):
    line = '{"__REALTIME_TIMESTAMP": "1772366400000001", "MESSAGE": %s}'
    time = datetime(2026, 3, 1, 12, 0, 0, 1, UTC)
    assert rows(line % '"up"', line % "[27, 111, 107]") == [
        {"__REALTIME_TIMESTAMP": time, "MESSAGE": message} for message in ("up", "\x1bok")
    ]
    assert parsed('{"MESSAGE": [27]}\n', "MESSAGE").column("MESSAGE") == pa.array(["[27]"])


def test_each_line_is_a_value_or_has_a_problem():
    values, problems = decode(b'{"a": 1}\n \n[\n\xef\xbb\xbf"\xff"\n1 2\nInfinity\n')
    assert values == [{"a": 1}, "\udcff", math.inf]
    assert (problems[1], "jq -c" in problems[2], problems[4]) == ("", True, "Extra data")


LINES = ['{"a":{"b":1}}', '{"a":{"b":1,"b":2e0}}', '{"\\u0061":{"b":"\\ud83d\\ude00"}}', '{"a":{}}']
LINES += ['{"a":{"b":18446744073709551617}}', '{"a":{"b":1},"a":{"c":2}}', '{"a":{"b":NaN}}', '{"a":[]}']
LINES += ['{"a":{}}{"a":{}}', '{"a":', "{}", "}", '{"a":{"b":"}', '{"}}', '{"a":{},"z":01}', ""]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(LINES), min_size=1, max_size=3))
def test_lines_are_read_as_python_reads_each(lines):
    def loaded(**options):
        for line in lines:
            with suppress(ValueError):
                yield json.loads(line, **options)

    text = "\n".join([*lines, ""])
    assert repr(decode(text.encode()).values) == repr(list(loaded()))
    as_text = loaded(parse_int=str, parse_float=str, parse_constant=str)
    assert parsed(text, "a.b").column("a.b").to_pylist() == [
        (each.get("a") or {}).get("b") for each in as_text
    ]
