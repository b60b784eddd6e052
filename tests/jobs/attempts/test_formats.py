"""Input as people save it, and the output formats."""

import bz2
import gzip
import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from job_helpers import (
    command,
    echo,
    job_file,
    job_with,
    lines,
    listing,
    output_of,
    parts,
    records_of,
    run_here,
    write,
)

import p2pmr
from p2pmr.jobs import inputs, splitting
from p2pmr.jobs.attempts import outputs
from p2pmr.jobs.options import Options

CLEAN = ["one", "", "twö three", "four"]
TEXT = "\n".join(CLEAN) + "\n"
ROWS = job_with(batch_mapper=lambda batch: [(None, batch)])


def batch_records(inputs, **options):
    return [value for _, value in output_of(ROWS, inputs=inputs, **options)]


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode()[:-1],
        gzip.compress(TEXT.encode()[:7], mtime=0) + gzip.compress(TEXT.encode()[7:], mtime=0),
        bz2.compress(TEXT.encode()[:7]) + bz2.compress(TEXT.encode()[7:]),
    ],
)
@pytest.mark.parametrize("options", [{}, {"split_size": 1}, {"split_size": 7}, {"lines_per_task": 3}])
def test_lines_are_those_of_the_clean_file(content, options):
    assert records_of(write("in", content), **options) == CLEAN
    assert [row["line"] for row in batch_records("in", **options)] == CLEAN


def test_a_mapper_finds_a_column_in_any_case():
    def mapper(_, row):
        found = [row["city"], row.get("CITY"), "city" in row, row.get("note", "-"), row.get("other", "-")]
        yield found, row

    write("in", "City,Note\nOslo,\n")
    assert output_of(job_with(mapper=mapper), inputs="in", input_format="csv") == [
        (("Oslo", "Oslo", True, "", "-"), {"City": "Oslo", "Note": ""})
    ]


@pytest.mark.parametrize("lines_per_task", [None, 2])
def test_headers_that_differ_in_case_give_the_first_file_s_columns(lines_per_task):
    def rows(**members):
        return output_of(job_with(**members), inputs="in", input_format="csv", lines_per_task=lines_per_task)

    write("in/1", "City,Cents\nOslo,5\n"), write("in/2", "cents,CITY,note\n7,Bern,x\n")
    both = [{"City": "Oslo", "Cents": "5", "note": None}, {"City": "Bern", "Cents": "7", "note": "x"}]
    assert rows(batch_mapper=lambda batch: [batch]) == rows(mapper=lambda _, row: [row]) == both
    assert dict(rows(batch_mapper=lambda batch: [(batch["City"], batch["Cents"])])) == {
        "Oslo": "5",
        "Bern": "7",
    }

    write("in/2", "city,mayor\nBern,x\n")  # another table
    assert list(rows(batch_mapper=lambda batch: [batch])[0]) == ["City", "Cents", "city", "mayor"]


def test_a_header_in_another_case_is_named_as_the_cause_in_a_batch():
    write("in", "City,Cents\nOslo,5\n")
    job_file("\ndef batch_mapper(self, row):\n    yield row['city'], None")
    done = command("job run job.py -i in -o out --input-format csv --attempts 1", status=1)
    assert "in spells the column 'city' as 'City'" in done.stderr


def test_utf_16_needs_its_option():
    write("in", TEXT.encode("utf-16"))
    assert records_of("in", encoding="utf-16", split_size=3) == CLEAN
    with pytest.raises(p2pmr.BadInput, match="encoding='utf-16'"):
        records_of("in")


def test_unreadable_input_is_named():
    with pytest.raises(p2pmr.BadInput, match=r"cut\.gz"):
        records_of(write("cut.gz", gzip.compress(os.urandom(5000))[:-20]))
    with pytest.raises(p2pmr.BadInput, match=r"no\*such"):
        records_of(["cut.gz", "no*such"])


def test_markers_are_skipped_and_a_file_is_read_once():
    for name in ("a", "_SUCCESS", ".a.crc"):
        write(f"in/{name}", name)
    assert records_of(["in", "in/a*"]) == ["a"]
    assert records_of("in/_SUCCESS") == ["_SUCCESS"]


def test_a_file_that_grows_is_read_as_listed():
    def mapper(key, line):
        with open("in", "a") as file:
            file.write("more\n")
        yield key, line

    assert output_of(job_with(mapper=mapper), inputs=write("in", "a\nb\n"), split_size=2) == [
        (None, "a"),
        (None, "b"),
    ]


def test_thousands_of_small_files_make_few_tasks_and_each_knows_its_source():
    class Source(p2pmr.Job):
        def mapper(self, _, line):
            yield os.path.basename(self.source) == line, 1

        aggregate = "sum"

    for number in range(2000):
        write(f"in/{number}", str(number))
    handle = run_here(Source, "in")
    assert lines() == ["true\t2000"]
    assert handle.status().phases[0].total <= 9


def test_lines_per_task_spreads_a_tiny_input():
    handle = run_here(job_with(mapper=echo), write("in", "1\n2\n3\n4\n5"), lines_per_task=2)
    assert parts() == [b"1\n2\n", b"3\n4\n", b"5\n"]
    assert [task.records_in for task in handle.status().phases[0].done] == [2, 2, 1]


def test_whole_files():
    write("in/a", b"x\r\n\xff"), write("in/empty", b"")
    job, paths = job_with(mapper=echo), [os.path.abspath(f"in/{name}") for name in ("a", "empty")]
    assert output_of(job, inputs="in", input_format="files") == [(paths[0], "x\n\udcff\n"), (paths[1], "")]
    assert output_of(job, inputs="in", input_format="bytes") == [(paths[0], b"x\r\n\xff"), (paths[1], b"")]


@pytest.mark.parametrize("read", [records_of, batch_records])
@pytest.mark.parametrize("options", [{}, {"split_size": 1}, {"split_size": 9}])
@pytest.mark.parametrize(
    "content",
    [
        'a,b\n007,"x, ""y"""\nNA,\n',
        '\ufeff"a", b\r\n"007","x, ""y"""\r\n\r\nNA,""',
        '\n,,\na,b,,\n007,"x, ""y""",,\n,,,\nNA,,,\n',
        'a,b\n007,"x, ""y"""\n,\nNA,\n',
    ],
)
def test_csv(read, content, options):
    expected = [{"a": "007", "b": 'x, "y"'}, {"a": "NA", "b": ""}]
    assert read(write("in", content), input_format="csv", **options) == expected


@pytest.mark.parametrize("read", [records_of, batch_records])
def test_a_delimiter_in_doubt_is_asked_for_and_a_comma_can_be_given(read):
    write("in", "name;price, EUR\ntea;1,5\n")
    with pytest.raises(p2pmr.BadInput, match="several ways: give `delimiter`"):
        read("in", input_format="csv")
    assert read("in", input_format="csv", delimiter=";") == [{"name": "tea", "price, EUR": "1,5"}]
    write("in", "tags\na;b\nc;d\n")
    assert read("in", input_format="csv", delimiter=",") == [{"tags": "a;b"}, {"tags": "c;d"}]


@pytest.mark.parametrize("read", [records_of, batch_records])
def test_an_empty_row_of_semicolons_above_the_header_loses_no_record(read):
    write("in", ";;\na;b;c\n" + "1;2;3\n" * 9)
    assert read("in", input_format="csv", split_size=12) == [{"a": "1", "b": "2", "c": "3"}] * 9


@pytest.mark.parametrize("read", [records_of, batch_records])
def test_csv_with_line_ends_in_fields_and_other_delimiters(read):
    write("in", 'a;b\n"1\n2;3\n";4\n5;6\n')
    expected = [{"a": "1\n2;3\n", "b": "4"}, {"a": "5", "b": "6"}]
    assert read("in", input_format="csv", delimiter=";", split_size=2) == expected
    assert read("in", input_format="csv") == expected
    with pytest.raises(p2pmr.BadInput, match="delimiter=';'"):
        read("in", input_format="csv", delimiter="|")
    with pytest.raises(p2pmr.BadInput, match="line 2: a quote is not closed"):
        read(write("in", 'a,b\n1,"2\n3,4\n5,6\n'), input_format="csv", skip_bad_records=True)


@pytest.mark.parametrize("job", [job_with(mapper=echo), ROWS])
@pytest.mark.parametrize("options", [{}, {"split_size": 5}, {"lines_per_task": 2}])
@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("csv", "a,b\n1,x\n\n2\n3,y\n"),
        ("jsonl", '{"a": "1", "b": "x"}\n\n\n{"a": \n{"a": "3", "b": "y"}\n'),
    ],
)
def test_a_bad_record_is_named_or_else_skipped_and_counted(job, kind, content, options):
    options = {"inputs": write("data", content), "input_format": kind, **options}
    with pytest.raises(p2pmr.BadInput, match=r"data, line 4: .*skip_bad_records=True"):
        p2pmr.run_inline(job, **options)
    result = p2pmr.run_inline(job, skip_bad_records=True, **options)
    assert [row for _, row in result.output] == [{"a": "1", "b": "x"}, {"a": "3", "b": "y"}]
    assert result.counters == {"p2pmr": {"skipped records": 1}}


@pytest.mark.parametrize("title", ["Sales", "Sales,", "sep=,", "Sales\nBy Ann\n"])
@pytest.mark.parametrize("options", [{}, {"split_size": 3}, {"lines_per_task": 1}])
def test_a_title_is_passed_over(title, options):
    found = records_of(write("in", f"{title}\na,b\n1,2\n3,4\n"), input_format="csv", **options)
    assert found == [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]


@pytest.mark.parametrize("split_size", [3, 7, 100])
def test_a_bad_row_after_cells_of_several_lines_is_named_by_its_line(split_size):
    with pytest.raises(p2pmr.BadInput, match="in, line 7: 1 fields"):
        records_of(
            write("in", 'Sales\na,b\n1,2\n"x\ny\nz",3\n4\n'), input_format="csv", split_size=split_size
        )


def test_csv_is_cut_unread_but_as_before_for_a_stored_job_of_version_1():
    settings = Options(input_format="csv").settings(p2pmr.Job)
    for content, tasks_before in [("a,b\n" + "1,2\n" * 99, 4), ("a,b\n" + '"\n",2\n' * 66, 1)]:
        files, _ = inputs.listed([write("in", content)], settings)
        as_before = [splitting.as_version_1_cut(file, settings) for file in files]
        os.remove("in")
        assert len(splitting.by_size(files, 100, settings)) == 4
        assert len(splitting.by_size(as_before, 100, settings)) == tasks_before


def test_csv_in_another_encoding_is_not_written_as_binary_columns():
    options = {"input_format": "csv", "format": "parquet"}
    write("in", "city,n\nZürich,1\n".encode("cp1252"))
    with pytest.raises(p2pmr.BadInput, match="--encoding"):
        run_here(job_with(mapper=echo), "in", **options)
    done = run_here(job_with(mapper=echo), "in", "right", encoding="cp1252", **options)
    assert list(done.output()) == [(None, {"city": "Zürich", "n": "1"})]


@pytest.mark.parametrize("each", [1500, 1400, 600])
def test_dicts_with_many_keys_are_a_map_in_parquet(each):
    items = [{"by": {f"user{n}": n}} for n in range(1499)] + [{"by": None}]
    run_here(job_with(mapper=echo), items=items, format="parquet", lines_per_task=each)
    found = pq.read_table("out")["value"].to_pylist()
    assert found == [{"by": item["by"] and list(item["by"].items())} for item in items]


def test_a_record_that_the_mapper_fails_on_is_skipped_whole():
    def mapper(_, line):
        yield "began", line
        yield "ended", int(line)

    result = p2pmr.run_inline(job_with(mapper=mapper), ["x", "1"], skip_bad_records=True)
    assert result == ([("began", "1"), ("ended", 1)], {"p2pmr": {"skipped records": 1}})


def test_json_keeps_its_types():
    records = [{"n": 2**62 + 1, "day": "2020-01-01", "tags": ["a"]}, {"n": None, "day": "x", "tags": []}]
    write("in", "\n".join(map(json.dumps, records)))
    assert records_of("in", input_format="jsonl") == batch_records("in", input_format="jsonl") == records


def test_parquet_is_not_taken_for_text_nor_text_for_parquet():
    pq.write_table(pa.table({"a": [1]}), "table")
    with pytest.raises(p2pmr.BadInput, match="input_format='parquet'"):
        records_of("table")
    with pytest.raises(p2pmr.BadInput, match="text as Parquet"):
        records_of(write("text", "a\n"), input_format="parquet")


@pytest.mark.parametrize(
    ("key", "value", "line"),
    [
        ("a b", 1, "a b\t1"),
        ("a\tb", "c\td", '"a\\tb"\tc\td'),
        ("a", "b\nc", 'a\t"b\\nc"'),
        ("a\r", None, '"a\\r"'),
        ("a\tb", None, "a\tb"),
        (None, "x", "x"),
        (None, None, ""),
        (-3, 1.0, "-3\t1.0"),
        (True, {"a": [None]}, 'true\t{"a": [null]}'),
        (b"\xff", float("inf"), '{"$bytes": "/w=="}\t{"$float": "inf"}'),
        ("é\udcff", "", "é\udcff\t"),
    ],
)
def test_a_text_line_is_the_same_on_both_paths(key, value, line):
    assert outputs.text_line(key, value) == line + "\n"
    run_here(job_with(batch_mapper=lambda _: [([key], [value])]), items=[0])
    assert lines() == [line]


@pytest.mark.parametrize(("kind", "suffix"), [("gzip", ".gz"), ("bzip2", ".bz2"), ("zstd", ".zst")])
def test_compressed_output_reads_back(kind, suffix):
    handle = run_here("wordcount", write("in", "a a"), compress=kind, reducers=2)
    assert listing() == ["_SUCCESS", f"part-00000{suffix}", f"part-00001{suffix}"]
    assert list(handle.output()) == records_of("out") == ["a\t2"]


def test_jsonl_output():
    handle = run_here(job_with(mapper=lambda _, n: [((n, "a"), None)]), items=[1], format="jsonl")
    assert json.loads(lines()[0]) == {"key": [1, "a"], "value": None}
    assert list(handle.output()) == [((1, "a"), None)]


def test_parquet_parts_have_one_schema():
    job = job_with(mapper=lambda _, n: [] if n is None else [((str(n), 1), {"n": n})])
    handle = run_here(job, items=[None, 1, 2.5], format="parquet", compress="zstd")
    assert len({pq.read_schema(path) for path in Path("out").glob("part-*")}) == 1
    assert pq.read_table("out")["value"].to_pylist() == [{"n": 1.0}, {"n": 2.5}]
    assert list(handle.output()) == [(("1", 1), {"n": 1.0}), (("2.5", 1), {"n": 2.5})]
    with pytest.raises(p2pmr.BadInput, match="one typed column"):
        run_here(job, output="mixed", items=[1, "a"], format="parquet")
    assert list(run_here("wordcount", write("in", b"\xff a"), "stray", format="parquet").output()) == [
        (b"a", 1),
        (b"\xff", 1),
    ]
