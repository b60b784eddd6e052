"""A job parses only the columns that its mapper names."""

import functools
import json
import re
import sys

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from job_helpers import job_with, output_of, write

import p2pmr
from p2pmr.jobs.attempts import used_columns
from p2pmr.tables.parquet.file import byte_ranges


def kept(mapper):
    @functools.wraps(mapper)
    def wrapper(key, row):
        return mapper(key, row), row["more"]

    return wrapper


def reassigns(_, row):
    row = {"a": row["b"]}
    yield row["a"]


def assigns(_, row):
    row["a"] = 1


class Job:
    def mapper(self, _, row):
        yield self, row["a"]


@pytest.mark.parametrize(
    ("mapper", "names"),
    [
        (lambda _, row: (row["a"], int(row["b"]), row["a"]["c"]), {"a", "b"}),
        (lambda key, row: (key, row.get("a"), row.get("b", 0), row.column("c")), {"a", "b", "c"}),
        (Job().mapper, {"a"}),
        (lambda _, row: (row["a"], row), None),
        (lambda key, row: row[key], None),
        (lambda key, row: row["a" if key else "b"], None),
        (lambda key, row: row.get("a" + key), None),
        (lambda key, row: (row or key)["a"], None),
        (lambda _, row: (row["a"], row.pop("b")), None),
        (lambda _, row: (row["a"], lambda: row), None),
        (lambda _, row: (row["a"], locals()), None),
        (lambda *given: given[1]["a"], None),
        (lambda _, row: 1, None),
        (kept(lambda _, row: row["a"]), None),
        (functools.partial(lambda _, key, row: row["a"], 1), None),
        (reassigns, None),
        (assigns, None),
    ],
)
def test_only_plain_lookups_narrow_the_columns(mapper, names):
    assert used_columns.of(mapper, 1) == names


def by_rows(_, row):
    yield row["city"], int(row["cents"])


def by_batches(batch):
    yield batch["city"], batch["cents"].cast("int64")


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("mapper", [{"mapper": by_rows}, {"batch_mapper": by_batches}])
def test_a_job_gets_the_columns_that_it_names(kind, mapper):
    rows = [{"note": f"n{n}", "cents": n, "city": "ab"[n % 2]} for n in range(10)]
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), "in", row_group_size=3)
    elif kind == "csv":
        write("in", "note,cents,city\n,,\n" + "".join("{note},{cents},{city}\n".format(**r) for r in rows))
    else:  # no one type holds the notes, and the blank line sends its task the slow way
        rows[0]["note"] = rows[9]["note"] = {"a": 1}
        write("in", "\n" + "".join(json.dumps(row) + "\n" for row in rows))
    job = job_with(aggregate="sum", **mapper)
    assert sorted(output_of(job, inputs="in", input_format=kind, split_size=200)) == [("a", 20), ("b", 25)]


def test_a_key_that_no_line_has_is_an_error_and_not_a_null():
    write("in", '{"town": "a", "cents": 1}\n')
    with pytest.raises(KeyError, match="city"):
        output_of(job_with(aggregate="sum", batch_mapper=by_batches), inputs="in", input_format="jsonl")


def test_the_checksum_of_parquet_covers_the_used_columns_and_their_fields():
    table = pa.table({"a": [{"x": [1], "y": 2}], "ab": [3], "c": [4]})
    pq.write_table(table, "in")
    group = pq.read_metadata("in").row_group(0)
    sizes = [group.column(place).total_compressed_size for place in (0, 1, 3)]
    assert list(map(len, byte_ranges(group, {"a", "c"}))) == sizes


class ByName(p2pmr.Job):
    """DuckDB finds `batch` among the mapper's variables, where the bytecode shows no use of it."""

    aggregate = "max"

    def mapper_init(self):
        self.ask = duckdb.connect().sql

    def batch_mapper(self, batch):
        ((distinct,),) = self.ask("SELECT count(*) FROM (SELECT DISTINCT * FROM batch)").fetchall()
        yield batch["city"], [distinct] * 2


def test_a_library_that_finds_the_batch_by_its_name_gets_every_column():
    write("in", "city,cents\na,1\na,2\n")
    assert output_of(ByName, inputs="in", input_format="csv") == [("a", 2)]


def width_of_row():
    return len(sys._getframe(1).f_locals["row"])


def imports(_, row):
    from duckdb import table

    yield row["a"], table("row")


def holding(thing):
    return lambda _, row: (row["a"], thing)


@pytest.mark.parametrize(
    "mapper",
    [
        lambda _, row: (row["a"], width_of_row()),
        lambda _, row: (row["a"], [width_of_row() for _ in "a"]),
        lambda _, row, width=width_of_row: (row["a"], width()),
        lambda _, row: (row["a"], duckdb.table("row")),
        imports,
        holding({"width": [width_of_row]}),
        holding(eval),
    ],
)
def test_a_mapper_that_can_reach_unknown_code_gets_every_column(mapper):
    assert used_columns.of(mapper, 1) is None


@pytest.mark.parametrize(
    "thing", [pa, pa.array, pa.array([1]), int, {1: ("b", 2.5)}, re.compile("a").findall]
)
def test_plain_data_and_known_libraries_leave_the_columns_narrow(thing):
    assert used_columns.of(holding(thing), 1) == {"a"}


def yields_both(batch):
    yield batch["a"], batch.column("b")


def casts_one(batch):
    yield batch["a"], batch["b"].cast("int64")


def yields_a_tuple_key(batch):
    yield (batch["a"], len(batch["b"]), batch["c"]), {"sum": batch["d"]}


def also_looks(batch):
    yield batch["a"], pa.compute.utf8_length(batch["a"])


def passes_on(batch):
    yield max(batch["a"], 1), min((batch["b"], 1))
    yield batch["c"] == batch["d"], batch["e"][0]
    yield from (batch["f"], 1)


def keeps(batch):
    yield (key := batch["a"]), batch["b"] or key


@pytest.mark.parametrize(
    ("mapper", "names"),
    [
        (yields_both, "ab"),
        (casts_one, "a"),
        (yields_a_tuple_key, "ac"),
        (also_looks, ""),
        (passes_on, ""),
        (keeps, ""),
    ],
)
def test_a_column_is_only_yielded_if_nothing_else_can_see_it(mapper, names):
    assert used_columns.of(mapper, 0)
    assert used_columns.only_yielded(mapper) == set(names)
