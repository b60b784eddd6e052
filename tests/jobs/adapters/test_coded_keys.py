"""Sums by keys that come as dictionaries, as the text columns of Parquet do."""

import random
from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from job_helpers import job_with, output_of

from p2pmr.jobs.adapters import coded_keys
from p2pmr.jobs.attempts import reading
from p2pmr.tables.parquet.file import WORST_BATCH_BYTES

ROWS = 3000
NUMBERS = {
    "integers": lambda draw: draw.randrange(-99, 99),
    "floats": lambda draw: draw.randrange(-99, 99) / 4,
    "integers that would wrap around": lambda draw: draw.randrange(1 << 62),
    "nulls": lambda draw: draw.choice([None, 1, 2]),
}


def by_city(batch):
    yield batch["city"], batch["n"]


def by_both(batch):
    yield (batch["city"], batch["kind"]), batch["n"]


def by_changed_text(batch):
    yield (batch["city"], pc.utf8_lower(batch["kind"])), batch["n"]


@pytest.mark.parametrize("numbers", NUMBERS)
@pytest.mark.parametrize("mapper", [by_city, by_both, by_changed_text])
@pytest.mark.parametrize("aggregate", ["sum", "count", "max"])
def test_aggregates_of_parquet_are_those_of_python(numbers, mapper, aggregate):
    draw, groups = random.Random(1), defaultdict(list)
    rows = [
        {"city": draw.choice(["", "é", "b", None]), "kind": draw.choice("xyz"), "n": NUMBERS[numbers](draw)}
        for _ in range(ROWS)
    ]
    for row in rows:
        groups[row["city"] if mapper is by_city else (row["city"], row["kind"])].append(row["n"])
    pq.write_table(pa.Table.from_pylist(rows), "in", row_group_size=ROWS // 3)
    fold = {"sum": sum, "max": max}.get(aggregate)
    expected = {
        key: fold(n for n in found if n is not None) if fold else len(found) for key, found in groups.items()
    }
    job = job_with(aggregate=aggregate, batch_mapper=mapper)
    assert dict(output_of(job, inputs="in", input_format="parquet")) == expected


def test_only_the_keys_that_occur_get_a_sum():
    key = pa.DictionaryArray.from_arrays(pa.array([2, None, 2, 0, 0] * 2, pa.int8()), ["a", "b", "c"])
    (names,), sums = coded_keys.summed([key.slice(1)], {"n": pa.array(range(10)).slice(1)})
    assert dict(zip(names.to_pylist(), sums["n"].to_pylist(), strict=True)) == {"a": 24, "c": 14, None: 7}


def test_a_long_text_in_a_dictionary_is_decoded_a_few_rows_at_a_time():
    key = pa.DictionaryArray.from_arrays(pa.array([0] * 1000), ["x" * (1 << 20)])
    sizes = [len(batch) for batch in reading._small_when_decoded(pa.record_batch({"key": key}))]
    assert sum(sizes) == 1000 and max(sizes) << 20 <= WORST_BATCH_BYTES
