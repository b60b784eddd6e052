"""The Arrow path, held against plain Python."""

import datetime
import decimal
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from job_helpers import command, job_file, job_with, output_of, write

import p2pmr
from p2pmr.jobs.shuffle import shuffle

ALL = {"total": "sum", "least": "min", "most": "max", "rows": "count"}


def from_parquet(job, columns, group=1000, **options):
    pq.write_table(pa.table(columns), "in.parquet", row_group_size=group)
    return output_of(job, inputs="in.parquet", input_format="parquet", **options)


def by_key(aggregate):
    return job_with(batch_mapper=lambda batch: [(batch["k"], batch["v"])], aggregate=aggregate)


@pytest.mark.parametrize(
    "make_key",
    [
        lambda n: f"w{n}",
        lambda n: n - 50,
        lambda n: n / 4,
        lambda n: b"\0" * (n % 3) + str(n).encode(),
        lambda n: n % 2 == 0,
    ],
)
def test_aggregates_agree_with_python(make_key):
    draw = random.Random(0)
    keys = [None if draw.random() < 0.01 else make_key(draw.randrange(4000)) for _ in range(12_000)]
    numbers = [None if draw.random() < 0.1 else draw.randrange(-99, 99) for _ in keys]
    groups = {}
    for key, number in zip(keys, numbers, strict=True):
        groups.setdefault(key, []).append(number)

    def aggregated(items):
        known = [item for item in items if item is not None]
        return {
            "total": sum(known) if known else None,
            "least": min(known, default=None),
            "most": max(known, default=None),
            "rows": len(items),
        }

    expected = [(key, aggregated(groups[key])) for key in [None, *sorted(groups.keys() - {None})]]
    options = {"memory": "1MiB", "sorted": True, "reducers": 3, "split_size": "40KiB"}
    assert from_parquet(by_key(ALL), {"k": keys, "v": numbers}, **options) == expected
    in_python = job_with(mapper=lambda _, row: [(row["k"], row["v"])], aggregate=ALL)
    assert from_parquet(in_python, {"k": keys, "v": numbers}, **options) == expected
    in_python.aggregate = "sum"
    assert from_parquet(in_python, {"k": keys, "v": numbers}, **options) == [
        (k, v["total"]) for k, v in expected
    ]


@pytest.mark.parametrize("group", [1, 2, 100])
def test_sums_do_not_overflow(group):
    columns = {"k": ["big"] * 5 + ["small"], "v": [2**62] * 5 + [7]}
    assert from_parquet(by_key("sum"), columns, group, split_size=1) == [("big", 5 * 2**62), ("small", 7)]
    unsigned = {"k": [1, 1], "v": pa.array([2**64 - 1] * 2, pa.uint64())}
    assert from_parquet(by_key("sum"), unsigned, group) == [(1, 2**65 - 2)]


def test_a_sum_past_the_widest_type_is_refused():
    with pytest.raises(p2pmr.BadInput, match="38 digits"):
        from_parquet(by_key("sum"), {"k": [1, 1], "v": pa.array([9 * 10**37] * 2, pa.decimal128(38, 0))})


def test_tuple_keys_dates_and_decimals():
    job = job_with(
        batch_mapper=lambda b: [((b["city"], b["day"]), {"paid": b["price"]})], aggregate={"paid": "sum"}
    )
    days = [datetime.date(2020, 1, day) for day in (2, 1, 2, 2)]
    prices = [decimal.Decimal(text) for text in ("0.10", "5.00", "0.20", "1.00")]
    assert from_parquet(
        job, {"city": ["a", "a", "a", "a\0"], "day": days, "price": prices}, 1, split_size=1
    ) == [
        (("a", days[1]), {"paid": decimal.Decimal("5.00")}),
        (("a", days[0]), {"paid": decimal.Decimal("0.30")}),
        (("a\0", days[0]), {"paid": decimal.Decimal("1.00")}),
    ]


def test_integers_and_floats_from_different_batches_meet():
    job = job_with(batch_mapper=lambda batch: [(batch["value"], batch["value"])], aggregate="sum")
    assert output_of(job, [1, 1.0, 2.5, 0, -0.0], lines_per_task=1, reducers=2, sorted=True) == [
        (0, 0),
        (1, 2),
        (2.5, 2.5),
    ]
    with pytest.raises(p2pmr.BadInput, match="one type"):
        output_of(job_with(batch_mapper=lambda b: [(b["value"], None)], aggregate="count"), [1, "a"])


def test_a_batch_mapper_feeds_a_python_reducer_a_plain_shuffle_or_the_output():
    columns = {"k": ["b", "a", "b"], "v": [1.5, 2.5, 0.5]}
    mapper = by_key(None).batch_mapper
    assert from_parquet(job_with(batch_mapper=mapper), columns) == [("b", 1.5), ("a", 2.5), ("b", 0.5)]
    assert from_parquet(job_with(batch_mapper=mapper), columns, sorted=True) == [
        ("a", 2.5),
        ("b", 1.5),
        ("b", 0.5),
    ]
    listing = job_with(batch_mapper=mapper, reducer=lambda key, values: [(key, list(values))])
    assert from_parquet(listing, columns) == [("a", [2.5]), ("b", [1.5, 0.5])]


def test_a_later_step_takes_batches_of_key_and_value():
    steps = [
        p2pmr.Step(mapper=lambda _, word: [(word, 1)], aggregate="sum"),
        p2pmr.Step(batch_mapper=lambda batch: [(batch["value"], batch["key"])], aggregate="max"),
    ]
    assert output_of(job_with(steps=lambda: steps), list("abcabz")) == [(1, "z"), (2, "b")]


@pytest.mark.slow
def test_an_aggregate_of_very_many_narrow_keys_keeps_to_twice_its_budget():
    job_file("""
        aggregate = "sum"
        def batch_mapper(self, _):
            import numpy as np
            for start in range(0, 5_000_000, 50_000):
                yield np.arange(start, start + 50_000, dtype=np.int32), np.ones(50_000, np.int8)
            Path("peak").write_text(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
            sys.exit("the reduce would only take time")
    """)
    command(f"job run job.py -i {write('in', 'a')} -o out --memory 256MiB --attempts 1", status=1)
    worker_mib = 64
    assert int(Path("peak").read_text()) / 1024 + worker_mib < 2 * 256


def test_the_output_of_many_small_maps_is_merged_in_one_round(monkeypatch):
    """Each round visits every run, so a round for each run would take time in the square of the tasks."""
    read, rounds = shuffle.read, []

    def counting(*arguments):
        for table in read(*arguments):
            rounds.append(len(table))
            yield table

    monkeypatch.setattr(shuffle, "read", counting)
    job = job_with(mapper=lambda _, number: [(number, 1)], reducer=lambda key, ones: [(key, sum(ones))])
    assert output_of(job, range(40), lines_per_task=1, reducers=1) == [(number, 1) for number in range(40)]
    assert rounds == [40]
