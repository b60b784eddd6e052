"""Decimals, times, Counters and sets keep their type and order on every path through a job."""

from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from job_helpers import job_with, lines, output_of, run_here

import p2pmr
from p2pmr.jobs.shuffle import arrow_types

OSLO = ZoneInfo("Europe/Oslo")
COLUMNS = {
    "decimal": pa.array(map(Decimal, ["100.00", "9.50", "-0.10"]), pa.decimal128(5, 2)),
    "whole decimal": pa.array(map(Decimal, [100, 9, -1]), pa.decimal128(3, 0)),
    "date": pa.array([date.max, date(1970, 1, 1), date.min]),
    "naive": pa.array([datetime.max, datetime(2026, 1, 1), datetime.min]),
    "zoned": pa.array([datetime(2026, month, 1, tzinfo=OSLO) for month in (12, 7, 1)]),
    "nanoseconds": pa.array([1000, 2, -1], pa.timestamp("ns", "UTC")),
    "time": pa.array([time.max, time(9), time.min]),
    "duration": pa.array([timedelta(100), timedelta(9), timedelta(microseconds=-1)]),
    "short duration": pa.array([100, 9, -1], pa.duration("ns")),
}
"""Each falls."""


def both_columns(batch):
    yield batch["k"], batch["v"]


def first(key, values):
    yield key, min(values)


PATHS = {
    "arrow": {},
    "aggregate": {"aggregate": "min"},
    "reducer": {"reducer": first},
    "combiner": {"combiner": first},
    "fold": {"fold": lambda _, a, b: min(a, b)},
    "order": {"order_by": lambda _, value: value, "reducer": lambda key, values: [(key, next(values))]},
}


def saved(keys, values):
    pq.write_table(pa.table({"k": keys, "v": values}), "in.parquet", row_group_size=2)
    return {"inputs": "in.parquet", "input_format": "parquet", "split_size": 1}


@pytest.mark.parametrize("name", COLUMNS)
def test_parquet_to_parquet_keeps_types_and_order(name):
    column = COLUMNS[name]
    for path, members in PATHS.items():
        given = saved(*[pa.concat_arrays([column] * (2 if members else 1))] * 2)
        job = job_with(batch_mapper=both_columns, **members)
        run_here(job, output=path, format="parquet", sorted=True, reducers=2, **given)
        assert pq.read_table(path) == pa.table({"key": column[::-1], "value": column[::-1]}), path


@pytest.mark.parametrize("name", COLUMNS)
def test_items_go_through_python_and_batches_and_come_back(name):
    items = arrow_types.to_python(COLUMNS[name])
    steps = [
        p2pmr.Step(mapper=lambda _, item: [(item, {"in": [item]})]),
        p2pmr.Step(batch_mapper=lambda batch: [((batch["key"], batch["key"]), batch["value"])]),
    ]
    found = output_of(job_with(steps=lambda: steps), items, sorted=True)
    assert repr(found) == repr([((item, item), {"in": [item]}) for item in reversed(items)])


@pytest.mark.parametrize("name", COLUMNS)
def test_a_plain_mapper_takes_them_from_parquet_to_parquet(name):
    column = COLUMNS[name]
    run_here(
        job_with(mapper=lambda _, row: [(row["k"], row["v"])]), format="parquet", **saved(column, column)
    )
    assert pq.read_table("out") == pa.table({"key": column, "value": column})


def test_an_argument_is_read_as_the_type_of_its_default():
    class Mine(p2pmr.Job):
        args = {"least": Decimal(0), "since": date}

        def mapper(self, *_):
            yield self.args["since"], self.args["least"]

    found = output_of(Mine, [0], args={"least": "0.10", "since": "2026-03-01"})
    assert found == [(date(2026, 3, 1), Decimal("0.10"))]


def test_text_has_them_bare_and_json_lines_have_their_types():
    given = saved(pa.array([date(2026, 3, 1)]), pa.array([Decimal("9.50")]))
    for name in ("arrow", "reducer"):
        job = job_with(batch_mapper=both_columns, **PATHS[name])
        run_here(job, output=name, **given)
        assert lines(name) == ["2026-03-01\t9.50"]
        run_here(job, output=f"{name}.jsonl", format="jsonl", **given)
        assert lines(f"{name}.jsonl") == ['{"key": {"$date": "2026-03-01"}, "value": {"$decimal": "9.50"}}']
    nested = job_with(mapper=lambda _, row: [((row["k"], 1), {"paid": row["v"], "by": {"b", "a"}})])
    run_here(nested, **given)
    assert lines() == ['["2026-03-01", 1]\t{"paid": "9.50", "by": ["a", "b"]}']


def test_a_column_of_timestamps_is_written_with_the_digits_of_its_type():
    given = saved(pa.array([0], pa.timestamp("ms", "UTC")), pa.array([90], pa.duration("s")))
    run_here(job_with(batch_mapper=both_columns), **given)
    assert lines() == ["1970-01-01 00:00:00.000Z\tPT90S"]


def test_equal_keys_are_one_group_and_naive_times_are_apart():
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    naive = noon.replace(tzinfo=None)
    items = [Decimal("1.0"), noon, 1, naive, 0.1, 1.0, noon.astimezone(OSLO), Decimal("0.1"), noon.date()]
    job = job_with(mapper=lambda _, item: [(item, 1)], aggregate="sum")
    expected = [(Decimal("0.1"), 1), (0.1, 1), (Decimal("1.0"), 3), (noon.date(), 1), (naive, 1), (noon, 2)]
    assert repr(output_of(job, items, sorted=True, reducers=3)) == repr(expected)
    assert sorted(map(repr, output_of(job, items, reducers=5))) == sorted(map(repr, expected))


@pytest.mark.parametrize("value", [lambda _: 1, lambda n: n, float])
@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: ("a", (t,)), lambda t: p2pmr.To(0, t)])
def test_the_hour_that_comes_twice_is_two_keys(value, wrap):
    def mapper(_, count):
        for n in range(count):
            yield wrap(datetime(2026, 10, 25, 2, tzinfo=OSLO, fold=n % 2)), value(n)

    found = output_of(job_with(mapper=mapper, aggregate="sum"), [99])
    assert [total for _, total in found] == [sum(map(value, range(fold, 99, 2))) for fold in (0, 1)]
    assert ["fold=1" in repr(key) for key, _ in found] == [False, True]


def test_the_latest_time_is_by_its_instant():
    early, late = datetime(2026, 10, 25, 2, 45, tzinfo=OSLO), datetime(2026, 10, 25, 2, tzinfo=OSLO, fold=1)
    job = job_with(mapper=lambda _, item: [(0, item)], aggregate={"first": "min", "last": "max"})
    assert repr(output_of(job, [late, early])) == repr([(0, {"first": early, "last": late})])


def test_a_column_s_times_keep_their_order_through_the_hour_that_comes_twice():
    def reducer(_, values):
        found = sorted(values)
        yield found[-1] - found[0], Counter(item.replace(minute=0) for item in found)

    start = int(datetime(2026, 10, 25, 0, 45, tzinfo=UTC).timestamp())
    column = pa.array([start + 1800, start, start + 1200], pa.timestamp("s", "Europe/Oslo"))
    ((length, by_hour),) = output_of(
        job_with(batch_mapper=both_columns, reducer=reducer), **saved([0] * 3, column)
    )
    assert length == timedelta(minutes=30)
    assert {str(hour): count for hour, count in by_hour.items()} == {
        "2026-10-25 02:00:00+02:00": 1,
        "2026-10-25 02:00:00+01:00": 2,
    }


@pytest.mark.parametrize("aggregate", ["sum", {"total": "sum"}])
@pytest.mark.parametrize(
    ("item", "total"),
    [
        (Decimal("1" * 30 + ".01"), Decimal("7" * 30 + ".07")),
        (timedelta(1, 0, 1), timedelta(7, 0, 7)),
    ],
)
def test_sums_of_decimals_and_durations_are_exact(aggregate, item, total):
    mappers = {"mapper": lambda _, item: [(None, item)], "batch_mapper": lambda b: [(None, b["value"])]}
    for name, mapper in mappers.items():
        found = output_of(job_with(aggregate=aggregate, **{name: mapper}), [item] * 7)
        assert repr(found) == repr([(None, total if aggregate == "sum" else {"total": total})])


@pytest.mark.parametrize("each", [1, 2])
@pytest.mark.parametrize(
    "items",
    [
        [date(2026, 1, 1), datetime(2026, 1, 1, 12)],
        [datetime(2026, 1, 1), datetime(2026, 1, 1, tzinfo=UTC)],
        [{"at": date(2026, 1, 1)}, {"at": 5}],
        [Decimal("0.1"), 0.5],
        [Decimal("0.1"), Decimal("NaN")],
        [2**53 + 1, 0.5],
        [timedelta(0), timedelta.max],
    ],
    ids=repr,
)
def test_a_column_changes_no_value_to_make_it_fit(items, each):
    job = job_with(mapper=lambda _, item: [(None, item)])
    with pytest.raises(p2pmr.BadInput, match="do not fit one typed column"):
        run_here(job, items=items, format="parquet", lines_per_task=each)


@pytest.mark.parametrize("each", [1, 2])
def test_a_column_takes_integers_beside_decimals_and_times_of_several_zones(each):
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    items = [[noon.astimezone(OSLO), 2**62], [noon, Decimal("0.25")]]
    done = run_here(
        job_with(mapper=lambda _, item: [item]), items=items, format="parquet", lines_per_task=each
    )
    assert list(done.output()) == [(noon, 2**62), (noon, Decimal("0.25"))]


def test_stray_bytes_inside_a_list_still_give_valid_parquet():
    items = [[{"name": "\udcff", "day": date.min}], []]
    run_here(job_with(mapper=lambda _, item: [(None, item)]), items=items, format="parquet", lines_per_task=2)
    assert pq.read_table("out")["value"].to_pylist() == [[{"name": b"\xff", "day": date.min}], []]


def test_a_time_that_python_cannot_hold_is_an_error():
    given = saved([1], pa.array([2**62], pa.timestamp("ms")))
    with pytest.raises(p2pmr.BadInput, match="datetime cannot hold"):
        output_of(job_with(batch_mapper=both_columns, reducer=first), **given)


def test_counters_and_sets_reach_folds_and_later_steps():
    def fold(_, state, value):
        state["letters"].update(value["letters"])
        state["words"] |= value["words"]
        return state

    steps = [
        p2pmr.Step(mapper=lambda _, word: [(0, {"letters": Counter(word), "words": {word}})], fold=fold),
        p2pmr.Step(mapper=lambda _, state: [(state["letters"].most_common(1)[0], state["words"])]),
    ]
    assert output_of(job_with(steps=lambda: steps), ["ab", "a", "aa", "ab"]) == [
        (("a", 5), {"a", "aa", "ab"})
    ]
