"""Dicts and Counters in Parquet output, and Spark's times in Parquet input."""

from collections import Counter
from datetime import UTC, date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from job_helpers import echo, finish_inline, job_with, records_of, run_here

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


def test_times_are_exact_inside_every_container():
    fine = pa.array([1001], pa.timestamp("ns"))
    columns = {
        "map": pa.MapArray.from_arrays([0, 1], ["a"], fine),
        "fixed": pa.FixedSizeListArray.from_arrays(fine, 1),
        "by_list": pa.MapArray.from_arrays([0, 1], pa.array([[1]]), fine),
        "last": pa.array([datetime.max], pa.timestamp("us")).view(pa.timestamp("us", "Europe/Oslo")),
        "stray": pa.array([[b"\xff"]]).view(pa.list_(pa.string())),
    }
    pq.write_table(pa.table(columns), "in")
    (row,) = records_of("in", input_format="parquet")
    assert row["map"]["a"].nanosecond == 1
    assert row["by_list"] == [[[1], row["map"]["a"]]]
    assert row["fixed"] == [row["map"]["a"]]
    assert row["last"] == datetime.max.replace(tzinfo=UTC)
    assert row["stray"] == ["\udcff"]


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl"])
def test_folder_columns_are_typed_from_all_the_files(kind):
    for folder in ("country=no/code=007/year=2026/n=9", "country=%FF/code=7/year=__HIVE_DEFAULT_PARTITION__"):
        (path := Path("in", folder, "part")).parent.mkdir(parents=True)
        path.write_text("n\nx\n" if kind == "csv" else '{"n": "x"}\n')
        if kind == "parquet":
            pq.write_table(pa.table({"n": ["x"]}), path)
    expected = [
        {"n": "x", "country": "\udcff", "code": "7", "year": None},
        {"n": "x", "country": "no", "code": "007", "year": 2026},
    ]
    assert records_of("in", input_format=kind) == expected

    def batch_mapper(batch):
        assert batch.schema.types == [pa.string(), pa.string(), pa.string(), pa.int64()]
        yield batch["country"], batch["year"]

    handle = run_here(job_with(batch_mapper=batch_mapper), "in", "pairs", input_format=kind, format="jsonl")
    assert list(handle.output()) == [(row["country"], row["year"]) for row in expected]
