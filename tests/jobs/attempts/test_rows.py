"""Jobs that yield rows: their types, parts, folders and side outputs, as other programs read them."""

import csv
import gzip
import io
import math
import os
import resource
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import pytest
from job_helpers import command, job_file, job_with, listing, objects_in, report, run_here, write

import p2pmr
from p2pmr.jobs.attempts import table_files, table_parts
from p2pmr.ui.jobs import Jobs

FORMATS = ["csv", "jsonl", "parquet"]
every_format = pytest.mark.parametrize("format", FORMATS)


class Rows(p2pmr.Job):
    def mapper(self, _, row):
        if row is not None:
            yield row


class Tables(p2pmr.Job):
    def batch_mapper(self, batch):
        yield batch


def written(rows, output="out", each=1, **options):
    return run_here(Rows, None, output, items=rows, lines_per_task=each, **options)


def by_duckdb(pattern):
    return duckdb.sql(f"FROM '{pattern}'").to_arrow_table()


def by_arrow(path, format):
    return {"csv": pa.csv.read_csv, "jsonl": pa.json.read_json, "parquet": pq.read_table}[format](path)


def by_pandas(path, format):
    if format == "jsonl":
        return pd.read_json(path, lines=True)
    return {"csv": pd.read_csv, "parquet": pd.read_parquet}[format](path)


def files(folder="out"):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


@every_format
def test_all_parts_have_one_schema_for_every_reader(format):
    rows = [{"id": 1, "x": None}, None, {"x": 2, "id": 2}, {"id": 3, "x": 2.5, "note": '=a,"b"\nc'}]
    expected = [{"id": 1, "x": None, "note": None}, {"id": 2, "x": 2.0, "note": None}, rows[3]]
    handle = written(rows, format=format)
    assert listing() == ["_SUCCESS", *(f"part-0000{n}.{format}" for n in (0, 2, 3))]
    schema = pa.schema({"id": pa.int64(), "x": pa.float64(), "note": pa.string()})
    assert handle.to_arrow() == by_duckdb(f"out/*.{format}") == pa.Table.from_pylist(expected, schema)
    assert list(handle.output()) == expected
    for path, row in zip(handle.parts(), expected, strict=True):
        assert by_arrow(path, format).to_pylist() == [row]
        frame = by_pandas(path, format)
        assert list(frame) == schema.names
        assert [None if pd.isna(cell) else cell for cell in frame.iloc[0]] == list(row.values())
    if format == "parquet":
        assert pq.read_table("out").to_pylist() == expected
        assert list(pd.read_parquet("out")["id"]) == [1, 2, 3]


EVERY_TYPE = {
    "int": -(2**63),
    "wide": 2**70,
    "float": 0.1 + 0.2,
    "infinite": -math.inf,
    "bool": False,
    "text": '\ufeffé\u2028 "q"\r\n\\x41\0',
    "empty": "",
    "digits": "007",
    "bytes": b"\xff\\x41\0\n\xc3\xa9",
    "decimal": Decimal("0.00000001230"),
    "day": date(1, 2, 3),
    "naive": datetime(2026, 3, 1, 9, 30, 0, 5),
    "aware": datetime(2026, 3, 1, 9, 30, tzinfo=UTC),
    "clock": time(9, 30, 1, 20),
    "duration": timedelta(days=-3, microseconds=1),
    "list": [[1.0, None], [], None],
    "struct": {"a": {"on": date(2026, 1, 2)}, 'b"': ["x", "\n"], "c": True},
    "map": {1: Decimal("1.5")},
    "none": None,
}


@every_format
@pytest.mark.parametrize("compress", [None, "gzip"])
def test_every_type_reaches_the_handle_and_the_next_job(format, compress):
    rows = [{"int": 1}, EVERY_TYPE, {"int": 2}]
    expected = [dict.fromkeys(EVERY_TYPE) | row for row in rows]
    handle = written(rows, format=format, compress=compress)
    assert list(handle.output()) == expected
    assert p2pmr.run_inline(Rows, inputs=handle, encoding="utf-16").output == expected
    assert p2pmr.run_inline(Tables, inputs=[handle]).to_arrow() == handle.to_arrow()
    assert len(by_duckdb(handle.parts()[1])) == 1
    assert len(list(csv.reader(io.StringIO(b"".join(handle.text()).decode(errors="replace"))))) == 4


@every_format
def test_arrow_types_are_kept(format):
    table = pa.table(
        {
            "small": pa.array([1, None], pa.int8()),
            "huge": pa.array([2**64 - 1, 0], pa.uint64()),
            "single": pa.array([0.1, 3], pa.float32()),
            "nanos": pa.array([1, None], pa.timestamp("ns", "Europe/Oslo")),
            "pairs": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int16())),
            "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.int32(), 2)),
            "id": pa.array([b"0123456789abcde\xff", None], pa.uuid()),
        }
    )
    pq.write_table(table, "in.parquet")
    assert run_here(Tables, "in.parquet", input_format="auto", format=format).to_arrow() == table


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_long_cells_with_line_ends_are_read_back(format, monkeypatch):
    monkeypatch.setattr(table_files, "_BLOCK_BYTES", 50)
    rows = [{"text": '\ufeff"\n,' * n, "n": n} for n in range(40)]
    assert list(written(rows, each=40, format=format).output()) == rows


def test_a_null_in_the_only_column_is_still_a_row():
    handle = written([{"n": 1}, {"n": None}], each=2, format="csv")
    assert len(pd.read_csv("out/part-00000.csv")) == 2
    assert by_duckdb("out/*.csv")["n"].to_pylist() == handle.to_arrow()["n"].to_pylist() == [1, None]


def test_empty_text_in_the_only_column_is_no_null():
    rows = [{"v": "a"}, {"v": ""}, {"v": "b"}, {"v": None}]
    handle = written(rows, each=2, format="csv")
    assert list(handle.output()) == p2pmr.run_inline(Rows, inputs=handle).output == rows
    assert len(pd.read_csv("out/part-00000.csv")) == 2
    assert len(by_duckdb("out/*.csv")) == 4
    wider = written([{"v": ""}, {"v": "a", "n": 1}], "wider", format="csv")
    assert list(wider.output()) == [{"v": "", "n": None}, {"v": "a", "n": 1}]
    with pytest.raises(p2pmr.BadInput, match="cannot tell empty text from null"):
        written(rows, "both", each=4, format="csv")


@every_format
def test_a_filter_that_keeps_nothing_has_the_columns_of_its_input(format):
    def mapper(_, row):
        if row["n"] > 5:
            yield row
        elif row["n"] < 0:
            yield {**row, "why": "negative"}

    pq.write_table(pa.table({"id": ["a"], "n": [1]}), "in.parquet")
    handle = run_here(job_with(mapper=mapper), "in.parquet", input_format="parquet", format=format)
    assert listing() == ["_SUCCESS", f"part-00000.{format}"]
    assert handle.to_arrow().to_pydict() == {"id": [], "n": [], "why": []}


@pytest.mark.parametrize("key", ["no", 7, 2**40, True, date(2026, 1, 2), 0.5])
def test_pandas_reads_a_null_partition(key):
    rows = [{"year": 1, "k": key, "n": 0}, {"year": 2, "k": key, "n": 1}, {"year": 2, "k": None, "n": 2}]
    written(rows, format="parquet", partition_by=["year", "k"])
    assert pd.read_parquet("out").sort_values("n")["k"].tolist()[:2] == [key, key]
    found = pd.read_parquet("out/year=2").sort_values("n")["k"].tolist()
    assert found[0] == key and found[1] is pd.NA


@every_format
def test_folders_of_text_keep_their_leading_zeros_in_other_readers(format):
    rows = [{"zip": "00501", "n": 1}, {"zip": "501", "n": 2}]
    handle = written(rows, format=format, partition_by="zip")
    assert listing() == ["_SUCCESS", "zip=00501", "zip=501", "zip=__TEXT__"]
    assert list(handle.output()) == p2pmr.run_inline(Rows, inputs=handle).output == rows
    assert by_duckdb(f"out/*/*.{format}").to_pylist() == rows
    if format == "parquet":
        assert pq.read_table("out").to_pylist() == pd.read_parquet("out").to_dict("records") == rows


@pytest.mark.parametrize("each", [1, 2])
@pytest.mark.parametrize(
    "cells",
    [
        (1, "1"),
        (1.5, True),
        (2**53 + 1, 0.5),
        (2**70, 0.5),
        (Decimal("1.5"), 0.5),
        (date(2026, 1, 1), datetime(2026, 1, 1)),
        (datetime(2026, 1, 1), datetime(2026, 1, 1, tzinfo=UTC)),
        ([1], 1),
        (1, True),
        (True, 1),
        (True, 1.5),
        (Decimal(1), True),
        ({"a": [1.5]}, {"a": [True]}),
    ],
)
def test_cells_that_no_type_holds_are_an_error(cells, each):
    with pytest.raises(p2pmr.BadInput, match="the column 'x'"):
        written([{"x": cell} for cell in cells], each=each, format="csv")
    assert not Path("out/_SUCCESS").exists()


@every_format
@pytest.mark.parametrize("each", [1, 2])
@pytest.mark.parametrize("items", [[{"a": 1, "b": 2}, ["a", 1]], [["a", 1], {"a": 1, "b": 2}]])
def test_pairs_beside_rows_are_an_error(items, each, format):
    with pytest.raises(p2pmr.BadInput, match=r"either rows or pairs|never beside pairs"):
        written(items, each=each, format=format)


def test_parts_that_agree_are_not_written_again(monkeypatch):
    monkeypatch.setattr(table_parts, "_rewrite", None)
    assert len(written([{"a": 1}, None, {"a": 2}], format="parquet").to_arrow()) == 2
    assert len(written([{"a": 1}, {"a": None}], "text", format="csv").to_arrow()) == 2


def test_a_row_may_change_after_it_is_yielded():
    def mapper(_, count):
        row = {"seen": []}
        for n in range(count):
            row["seen"].append(n)
            yield row

    for skip in (False, True):
        found = p2pmr.run_inline(job_with(mapper=mapper), [2], skip_bad_records=skip)
        assert found.output == [{"seen": [0]}, {"seen": [0, 1]}]


@every_format
def test_no_rows_at_all_leave_one_part_with_the_columns(format):
    job = job_with(batch_mapper=lambda batch: [batch.slice(0, 0)])
    handle = run_here(job, items=[1, 2], format=format)
    assert listing() == ["_SUCCESS", f"part-00000.{format}"]
    assert handle.to_arrow() == pa.schema({"value": pa.int64()}).empty_table()
    assert b"".join(handle.text()) == b"value\n"
    assert not len(by_duckdb(f"out/*.{format}"))
    assert p2pmr.run_inline(Rows, inputs=handle).output == []
    assert not len(written([None], "none", format=format, partition_by="day").to_pandas())
    assert not len(by_duckdb(f"none/*.{format}"))


@every_format
def test_a_job_that_yields_nothing_has_the_columns_that_its_code_names(format):
    def mapper(_, n):
        if n > 1:
            yield {"n": n, "twice": 2 * n}
        if n > 2:
            yield {"never": n}

    handle = run_here(job_with(mapper=mapper), items=[0, 1], format=format)
    assert listing() == ["_SUCCESS", f"part-00000.{format}"]
    assert handle.to_arrow().to_pydict() == {"n": [], "twice": [], "never": []}
    assert not len(by_duckdb(f"out/*.{format}"))
    found = p2pmr.run_inline(job_with(mapper=mapper), [1, 2], format=format)
    assert found.output == [{"n": 2, "twice": 4}]


def test_compression_of_parquet_makes_no_more_tasks():
    table = pa.table({"text": [f"{n:0200}" for n in range(32_000)]})
    pq.write_table(table, "in.parquet", row_group_size=1000, compression="zstd")
    assert len(run_here(Tables, "in.parquet", input_format="parquet", format="parquet").parts()) == 8


def test_only_columns_that_repeat_get_a_dictionary():
    numbers = pa.array(range(3000))
    table = pa.table(
        {"id": numbers, "half": numbers.cast(pa.float64()).cast(pa.float16()), "same": ["a"] * 3000}
    )
    handle = run_here(job_with(batch_mapper=lambda _: [table]), items=[1], format="parquet")
    group = pq.read_metadata(handle.parts()[0]).row_group(0)
    assert [group.column(place).has_dictionary_page for place in (0, 2)] == [False, True]
    assert handle.to_arrow() == table


def test_pairs_are_two_columns_in_csv_and_in_a_table():
    pairs = [("a", Decimal("1.5")), ("b", Decimal("2.5"))]
    for format in FORMATS:
        handle = written(pairs, format, format=format)
        assert handle.to_arrow().to_pylist() == [{"key": key, "value": value} for key, value in pairs]
        if format != "csv":
            assert p2pmr.run_inline(job_with(mapper=lambda *pair: [pair]), inputs=handle).output == pairs
    assert Path("csv/part-00001.csv").read_text() == "key,value\nb,2.5\n"
    assert written(pairs, "text").to_arrow().to_pydict() == {"line": ["a\t1.5", "b\t2.5"]}


def test_a_batch_mapper_yields_frames_and_dicts_of_columns():
    def batch_mapper(batch):
        yield batch.to_pandas().assign(n=1).groupby("value").sum()
        yield {"value": batch["value"], "n": pa.repeat(7, len(batch))}
        yield {"value": "total", "n": len(batch)}

    found = p2pmr.run_inline(job_with(batch_mapper=batch_mapper), ["a", "a"], lines_per_task=2).to_pandas()
    assert found.to_dict("list") == {"value": ["a", "a", "a", "total"], "n": [2, 7, 7, 2]}


def test_a_frame_keeps_long_integers_beside_nulls():
    assert written([{"id": 2**62 + 1}, {"id": None}]).to_pandas()["id"].tolist() == [2**62 + 1, pd.NA]


AWKWARD = ["no", "..", "a/../b", "x=y %2F+é*", "", "NULL", None]


@every_format
def test_partitions_are_hives_folders(format):
    rows = [{"k": key, "n": n, "year": 2026 + n % 2} for n, key in enumerate(AWKWARD)]
    handle = written(rows, each=4, format=format, partition_by=["k", "year"])
    assert f"k=a%2F..%2Fb/year=2026/part-00000.{format}" in files()
    assert f"k=__HIVE_DEFAULT_PARTITION__/year=2026/part-00001.{format}" in files()
    readings = [
        handle.to_arrow().to_pylist(),
        by_duckdb(f"out/*/*/*.{format}").to_pylist(),
        p2pmr.run_inline(Rows, inputs=handle).output,
        *([pq.read_table("out").to_pylist()] if format == "parquet" else []),
    ]
    for found in readings:
        assert sorted(found, key=lambda row: row["n"]) == rows
    plain = p2pmr.run_inline(Rows, inputs="out", input_format="auto").output
    assert {(row["k"], row["year"]) for row in plain} == {(row["k"], row["year"]) for row in rows}


def test_equal_values_share_a_folder_whatever_their_types():
    rows = [{"x": 10, "n": 0}, {"x": 10.0, "n": 1}, {"x": 10.5, "n": 2}, {"n": 3}]
    found = written(rows, format="parquet", partition_by="x").to_arrow()
    assert listing() == ["_SUCCESS", "x=10", "x=10.5", "x=__HIVE_DEFAULT_PARTITION__"]
    assert dict(zip(*found.select(["n", "x"]).to_pydict().values(), strict=True)) == {
        0: 10,
        1: 10,
        2: 10.5,
        3: None,
    }


@pytest.mark.parametrize("name", [name for name in EVERY_TYPE if name not in ("list", "struct", "map")])
def test_a_partition_keeps_its_type(name):
    row = {name: EVERY_TYPE[name], "n": 1}
    assert p2pmr.run_inline(Rows, [row], partition_by=name).output == [row]


@pytest.mark.parametrize(
    ("item", "problem"),
    [
        ({"K": 1, "n": 1}, "no row has the column 'k'"),
        ({"k": 1}, "leaves none for the files"),
        ({"k": [1], "n": 1}, "plain values"),
        ({"k": "é" * 50, "n": 1}, "too long"),
        ({1: 1}, "must be UTF-8 text"),
        ({}, "needs a column"),
        (["k", 1], "needs rows"),
    ],
)
def test_what_cannot_be_partitioned_is_an_error(item, problem):
    with pytest.raises(p2pmr.BadInput, match=problem):
        written([item], partition_by="k")


def test_many_partitions_need_few_open_files_and_little_memory():
    def mapper(_, count):
        yield from ({"k": n % 300, "n": n if n < count - 1 else 0.5, "pad": "x" * 100} for n in range(count))

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 60, hard))
    try:
        handle = run_here(
            job_with(mapper=mapper), items=[12_000], format="parquet", partition_by="k", memory="1MiB"
        )
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert len(handle.parts()) == 300
    assert pq.read_table("out/k=7")["n"].to_pylist() == list(range(7, 12_000, 300))
    assert pq.read_table("out/k=299")["n"][-1].as_py() == 0.5


class Checked(p2pmr.Job):
    def steps(self):
        return [p2pmr.Step(mapper=self.parse, reducer=self.add), p2pmr.Step(mapper=self.label)]

    def parse(self, _, n):
        self.write("seen", {"n": n})
        yield n % 2, 12 // n

    def add(self, key, numbers):
        self.write("seen", {"key": key})
        yield key, sum(numbers)

    def label(self, key, total):
        self.write("last", pa.table({"total": [total]}))
        yield {"odd": bool(key), "total": total}


@pytest.mark.parametrize("format", ["text", *FORMATS])
def test_every_stage_writes_side_outputs_and_a_skipped_record_none(format):
    handle = run_here(Checked, items=[1, 0, 2, 3], format=format, skip_bad_records=True)
    assert handle.side_outputs() == ["last", "seen"]
    seen = by_duckdb(f"out/_seen/*.{format.replace('text', 'jsonl').upper()}")
    assert by_duckdb(f"out/**/*.{format.replace('text', 'jsonl')}")["total"].to_pylist() == [6, 16]
    assert seen.to_pydict() == {"n": [1, 2, 3, None, None], "key": [None, None, None, 0, 1]}
    assert handle.side_output("seen").to_arrow() == seen
    assert p2pmr.run_inline(Rows, inputs=handle.side_output("last")).output == [{"total": 6}, {"total": 16}]
    assert list(handle.output()) == [{"odd": False, "total": 6}, {"odd": True, "total": 16}]
    assert not len(handle.side_output("rejects").to_arrow())


def test_a_side_output_leaves_pairs_as_they_are():
    class Both(p2pmr.Job):
        def mapper(self, _, n):
            self.write("copies", {"n": n})
            yield n, n

    run_here(Both, items=[1])
    assert files() == ["_SUCCESS", "_copies/part-00000.JSONL", "part-00000"]
    assert Path("out/part-00000").read_text() == "1\t1\n"
    found = p2pmr.run_inline(Both, [1])
    assert (found.output, found.side_outputs) == ([(1, 1)], {"copies": [{"n": 1}]})


@pytest.mark.parametrize("name", ["", "../up", "SUCCESS", "a=b", None])
def test_a_side_output_needs_a_plain_name(name):
    job = type("Mine", (p2pmr.Job,), {"mapper": lambda self, _, n: self.write(name, {"n": n})})
    with pytest.raises(p2pmr.BadInput, match="name a side output"):
        p2pmr.run_inline(job, [1], skip_bad_records=True)


def test_a_damaged_side_output_of_an_early_stage_is_made_again(home):
    class Damaging(Checked):
        def label(self, key, total):
            if not Path("damaged").exists():
                Path("damaged").touch()
                for path in home.rglob("*"):
                    if path.is_file() and path.read_bytes() == b'{"n": 1}\n':
                        path.write_bytes(b'{"n": 7}\n')
                        Path("damaged").write_text("yes")
            yield {"total": total}

    handle = run_here(Damaging, items=[1, 2])
    assert Path("damaged").read_text() == "yes"
    assert handle.side_output("seen").to_arrow()["n"].drop_null().to_pylist() == [1, 2]


@pytest.mark.slow
def test_kills_and_second_attempts_write_each_row_once():
    write("in.txt", "".join(f"{n}\n" for n in range(12)))
    job_file("""
        def mapper(self, _, line):
            self.write("all", {"n": int(line), "pad": "x" * 600_000})  # enough to be spilled
            if line in ("3", "11") and not Path(line).exists():
                Path(line).touch()
                if line == "3":
                    os.kill(os.getpid(), signal.SIGKILL)
                while not Path("out/_SUCCESS").exists():
                    time.sleep(0.05)
            yield {"n": int(line), "odd": int(line) % 2}
    """)
    options = "--format parquet --partition-by odd --lines-per-task 2 --workers 2 --memory 1MiB"
    found = report(f"job run job.py -i in.txt -o out {options}")
    assert len([each for each in found["attempts"] if each["stage"] == 0]) >= 8
    assert sorted(pq.read_table("out")["n"].to_pylist()) == list(range(12))
    assert sorted(pq.read_table("out/_all")["n"].to_pylist()) == list(range(12))


@pytest.mark.slow
def test_overwrite_leaves_no_old_folder_in_a_bucket_or_on_disk(bucket):
    for output in ("out", f"{bucket}/out"):
        run_here(Checked, None, output, items=[1, 2], format="csv", partition_by="odd", compress="gzip")
        rows = [{"k": "a/b c", "n": 1}, {"k": "z", "n": 2.5}]
        handle = written(rows, output, format="csv", partition_by="k", overwrite=True)
        assert list(handle.output()) == p2pmr.run_inline(Rows, inputs=handle).output == rows
    assert files() == ["_SUCCESS", "k=a%2Fb%20c/part-00000.csv", "k=z/part-00001.csv"]
    assert objects_in(f"{bucket}/out") == {name: Path("out", name).read_bytes() for name in files()}


def test_tables_work_on_every_store(store):
    handle = run_here(Checked, items=[1, 2, 3], format="parquet", partition_by="odd", store=store)
    found = p2pmr.JobHandle(handle.id, store)
    assert found.to_arrow().to_pydict() == {"odd": [False, True], "total": [6, 16]}
    assert len(found.side_output("seen").to_pandas()) == 5


def test_a_partial_table_is_completed_by_a_retry():
    body = """
        def mapper(self, _, line):
            self.write("seen", {"line": line})
            yield {"line": line, "n": %s}
    """
    write("in.txt", "1\n0\n")
    options = {"format": "parquet", "partition_by": "line", "lines_per_task": 1, "attempts": 1, "workers": 1}
    with pytest.raises(p2pmr.JobPartial) as raised:
        p2pmr.run_job(job_file(body % "1 // int(line)"), "in.txt", "out", keep_going=True, **options)
    with pytest.raises(p2pmr.JobPartial):
        p2pmr.run_inline(Rows, inputs=raised.value.job)
    assert pq.read_table("out/_seen")["line"].to_pylist() == ["1"]
    job_file(body % "0.5")
    raised.value.job.retry(workers=1)
    assert raised.value.job.to_arrow().to_pydict() == {"line": ["0", "1"], "n": [0.5, 1.0]}
    assert pq.read_table("out/_seen")["line"].to_pylist() == ["1", "0"]


def test_the_dashboard_shows_rows_as_csv():
    handle = written([{"k": "a", "n": 1}, {"k": "b", "n": 2}], format="parquet", partition_by="k")
    assert Jobs(None).output(handle.id) == {"text": "k,n\na,1\nb,2", "cut": False}


def test_pandas_reads_the_folders_and_passes_over_side_outputs():
    run_here(Checked, items=[1, 2, 3], format="parquet", partition_by="odd")
    assert pd.read_parquet("out").to_dict("list") == {"total": [6, 16], "odd": ["false", "true"]}


def test_a_lost_part_is_noticed():
    handle = written([{"k": 1, "n": 1}, {"k": 2, "n": 2}], "o[u]t", partition_by="k")
    assert len(p2pmr.run_inline(Rows, inputs=handle).output) == 2
    handle.parts()[1].unlink()
    for use in (handle.to_arrow, lambda: p2pmr.run_inline(Rows, inputs=handle)):
        with pytest.raises(p2pmr.BadInput, match="removed or replaced"):
            use()


def test_a_rotated_log_has_the_format_of_its_first_name():
    write("in/a.log-20260301", "1\n")
    write("in/a.log.2.gz", gzip.compress(b"2\n"))
    write("in/b.jsonl.1", '{"n": 3}\n')

    class Records(p2pmr.Job):
        input_format = "auto"

        def mapper(self, _, record):
            yield "record", record

    assert [record for _, record in p2pmr.run_inline(Records, inputs="in").output] == ["1", "2", {"n": 3}]
    write("in/c.csv.001", "4\n")
    with pytest.raises(p2pmr.BadInput, match=r"knows no format for .*c\.csv\.001"):
        p2pmr.run_inline(Records, inputs="in")


def test_one_job_reads_each_file_by_its_suffix():
    write("in/a.CSV.gz", gzip.compress(b"n\n1\n"))
    write("in/b.jsonl", '{"n": 2}\n')
    write("in/c.log", "3\n")
    Path("in/d/year=2026").mkdir(parents=True)
    pq.write_table(pa.table({"n": [4]}), "in/d/year=2026/e.parquet")

    class Sources(p2pmr.Job):
        input_format = "auto"

        def mapper(self, _, record):
            yield Path(self.source).name, record

    assert dict(p2pmr.run_inline(Sources, inputs="in").output) == {
        "a.CSV.gz": {"n": "1"},
        "b.jsonl": {"n": 2},
        "c.log": "3",
        "e.parquet": {"n": 4, "year": 2026},
    }
    columns = job_with(batch_mapper=lambda batch: [{"names": batch.column_names}])
    found = p2pmr.run_inline(columns, inputs="in", input_format="auto").output
    assert [row["names"] for row in found] == [["n"], ["n"], ["path", "line"], ["n", "year"]]
    write("in/notes.xml", "<a/>")
    with pytest.raises(p2pmr.BadInput, match=r"knows no format for .*notes\.xml"):
        p2pmr.run_inline(Sources, inputs="in")


@pytest.mark.slow
def test_the_command_prints_one_safe_csv_and_feeds_sql_and_the_next_job():
    handle = written(
        [{"k": "a", "text": "=1+1", "n": -1}, {"k": "b", "n": 2}], format="csv", partition_by="k"
    )
    assert Path("out/k=a/part-00000.csv").read_text() == "text,n\n=1+1,-1\n"
    assert command(f"job output {handle.id}").stdout == "k,text,n\na,'=1+1,-1\nb,,2\n"
    job_file("""
        def mapper(self, _, row):
            self.write("loaded", {"pandas": "pandas" in sys.modules})
            yield {"k": row["k"], "twice": 2 * row["n"]}
    """)
    second = report(
        f"job run job.py -i job:{handle.id} -o next --format parquet --partition-by k --workers 1"
    )
    assert command(f"job output {second['id']} --side-output loaded").stdout == "pandas\nfalse\nfalse\n"
    assert second["tables"] == {"": 2, "loaded": 1}
    typo = command(f"job output {second['id']} --side-output laoded")
    assert (typo.stdout, "it has: loaded" in typo.stderr) == ("", True)
    side = [
        "sql",
        "--local",
        "1",
        "--format",
        "csv",
        "SELECT count(*) AS n FROM read_parquet('next/_loaded')",
    ]
    assert command(side).stdout == "n\n2\n"
    query = "SELECT k, twice FROM read_parquet('next') ORDER BY k"
    assert command(["sql", "--local", "1", "--format", "csv", query]).stdout == "k,twice\na,-2\nb,4\n"
