"""Dicts and Counters in Parquet output, and Spark's times in Parquet input."""

from collections import Counter
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from job_helpers import echo, finish_inline, job_with, records_of

import p2pmr


def written(items, per_task):
    job = job_with(mapper=echo)
    handle = p2pmr.submit_job(job, items=items, output="out", format="parquet", lines_per_task=per_task)
    finish_inline(handle, job)
    return [value for _, value in handle.output()]


@pytest.mark.parametrize("per_task", [1, 9])
@pytest.mark.parametrize(
    "items",
    [
        [Counter(x=1), Counter(y=2), Counter(), None],
        [Counter({1: 2}), Counter(), Counter({3: 4.5})],
        [{date(2026, 3, 1): "a"}, {}],
        [Counter({("a", 1): 2}), Counter()],
        [{"n": 1, "of": [Counter(x=1)]}, {"n": 2, "of": [Counter()]}, {"n": 3, "of": None}],
        [{1: {}}, {2: {3: 4}}],
        [{}, {}],
    ],
    ids=repr,
)
def test_counters_and_dicts_with_other_keys_than_text_are_maps(items, per_task):
    assert written(items, per_task) == items
    assert "map<" in str(pq.read_table("out").schema.field("value").type)


@pytest.mark.parametrize("per_task", [1, 9])
def test_an_empty_dict_is_a_record_with_no_fields_set(per_task):
    items = [{"tags": {2, 1}, "in": [{"x": 1}]}, {"in": [{}]}, {}]
    assert written(items, per_task) == [
        {"tags": [1, 2], "in": [{"x": 1}]},
        {"tags": None, "in": [{"x": None}]},
        {"tags": None, "in": None},
    ]


def as_spark_writes(**columns):
    pq.write_table(pa.table(columns), "in", use_deprecated_int96_timestamps=True, store_schema=False)
    return records_of("in", input_format="parquet")


def test_int96_times_keep_their_years():
    times = [datetime(9999, 12, 31), datetime(1, 1, 1), None, datetime(2020, 1, 1, 0, 0, 0, 7)]
    rows = as_spark_writes(n=range(4), to=times, nested=[{"n": 1, "all": [each]} for each in times])
    assert [row["to"] for row in rows] == [row["nested"]["all"][0] for row in rows] == times


def test_and_their_nanoseconds():
    fine = pa.array([-1, 1001], pa.timestamp("ns"))
    rows = as_spark_writes(at=fine, nested=pa.StructArray.from_arrays([[1, 2], fine], ["n", "at"]))
    expected = ["1969-12-31T23:59:59.999999999", "1970-01-01T00:00:00.000001001"]
    assert [row["at"].isoformat() for row in rows] == expected
    assert [(row["nested"]["n"], row["nested"]["at"].nanosecond) for row in rows] == [(1, 999), (2, 1)]
