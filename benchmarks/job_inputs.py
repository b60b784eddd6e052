"""Jobs on inputs of many shapes, each beside its best peer or a floor. Outputs are compared.

python benchmarks/job_inputs.py [WORD]...    runs the rows whose names hold one of the words
"""

import bz2
import gzip
import json
import re
import shutil
import statistics
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from harness import P2PMR, fair_environment, print_comparisons, real_text, time_command

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from servers import RedisServer

HERE = Path(__file__).parent
PROGRAMS = HERE / "job_programs.py"
SIZE = 40_000_000
FLOOR = "one Python process and a dict"
LINES = "read_csv('{}', columns={{'line': 'VARCHAR'}}, delim=e'\\x01', quote='', escape='', header=false, "
LINES += "auto_detect=false, filename=true)"
SPLIT = f"SELECT unnest(string_split(line, ' ')) AS word, filename FROM {LINES}"
WORDS = f"(SELECT * FROM ({SPLIT}) WHERE word <> '')"
COUNTS = f"SELECT word AS key, count(*) AS value FROM {WORDS} GROUP BY word"
RUN_SQL = "import duckdb, sys; duckdb.sql('SET enable_progress_bar = false; ' + sys.argv[1])"
AS_TEXT = "FORMAT csv, HEADER false, DELIMITER e'\\t', QUOTE '', ESCAPE ''"


def plain(text):
    """Without stray bytes and rare spaces, on which the tools disagree."""
    text = re.sub(r"[^\S\n]|[\0\x01\ufeff]", " ", text.decode(errors="replace"))
    return text[: text.rindex("\n") + 1].encode()


def make_texts(folder):
    english = plain(real_text(40).read_bytes())
    lines = english.splitlines(keepends=True)
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("[!s]*/**/*.py"))
    code = plain(b"".join(path.read_bytes() for path in sources)[:SIZE])
    cyrillic = {97 + letter: 0x430 + letter for letter in range(26)}
    random = np.random.default_rng(0)
    texts = {
        "english": english,
        "some-english": b"".join(lines[: len(lines) // 4]),
        "tiny": b"".join(lines[:30]),
        "short": b"".join(lines[:1000]),
        "code": code * max(1, SIZE // len(code)),
        "cyrillic": b"".join(lines[: len(lines) * 2 // 3]).decode().translate(cyrillic).encode(),
        "long": b"".join(line if n % 3000 == 0 else line[:-1] + b" " for n, line in enumerate(lines))
        + b".\n",
        "ids": random.bytes(SIZE // 4).hex("\n", 8).encode() + b"\n",
    }
    for name, text in texts.items():
        (folder / name).write_bytes(text)
    (folder / "files").mkdir()
    for number in range(10_000):
        (folder / "files" / f"{number:05}").write_bytes(b"".join(lines[number * 60 : number * 60 + 60]))
    packers = {"gz": lambda text: gzip.compress(text, 1), "bz2": bz2.compress}
    for suffix, pack in (packers | {"zst": lambda text: pa.compress(text, "zstd")}).items():
        (folder / suffix).mkdir()
        for number in range(4):
            text = b"".join(lines[number :: 16 if suffix == "bz2" else 4])
            (folder / suffix / f"{number}.{suffix}").write_bytes(pack(text))


def make_records(folder):
    random, count = np.random.default_rng(1), 500_000
    columns = (random.integers(limit, size=count).tolist() for limit in (100_000, 86_400, 50_000))
    with (folder / "log").open("w") as log:
        for client, second, size, page in zip(*columns, random.zipf(1.3, count).tolist(), strict=True):
            time = f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}"
            request = f'"GET /shop/item/{page} HTTP/1.1" {500 if size < 500 else 200} {size}'
            address = f"10.{client >> 16}.{client >> 8 & 255}.{client & 255}"
            log.write(f"{address} - - [01/May/2024:{time} +0000] {request}\n")
    orders = pa.table(
        {
            "order": np.arange(count),
            "customer": random.integers(200_000, size=count),
            "city": [f"city {number}" for number in (random.zipf(1.5, count) % 1000).tolist()],
            "cents": random.integers(100_000, size=count),
        }
    )
    pa.csv.write_csv(orders, folder / "orders.csv")
    pq.write_table(pa.concat_tables([orders] * 10), folder / "orders.parquet")
    (folder / "orders.jsonl").write_text("".join(json.dumps(row) + "\n" for row in orders.to_pylist()))
    (folder / "customers.csv").write_text(
        "customer,name\n" + "".join(f"{n},name {n}\n" for n in range(200_000))
    )


def as_lines(files):
    return sorted(b"".join(file.read_bytes() for file in files).splitlines())


def in_order(files):
    return b"".join(file.read_bytes() for file in files)


def as_json(files):
    return sorted(map(repr, map(json.loads, as_lines(files))))


def as_table(files):
    return pa.concat_tables(map(pq.read_table, files)).sort_by("key").to_pydict()


def gunzipped(files):
    return sorted(gzip.decompress(in_order(files)).splitlines())


def as_index(files):
    pairs = (line.split(b"\t") for line in as_lines(files))
    return {word: json.loads(paths) for word, paths in pairs}


class Row(NamedTuple):
    work: str
    ours: list
    other: str
    theirs: list
    """It writes to its standard output, or to `theirs` in the scratch folder."""
    read: Callable = as_lines
    runs: int = 1


def rows(folder, redis):
    def job(name, source, *options):
        name = f"{PROGRAMS}:{name}" if name[0].isupper() else name
        return [*P2PMR, "job", "run", name, "-i", folder / source, "-o", folder / "out", *options]

    def duckdb(query, source, form=AS_TEXT):
        statement = (
            f"COPY ({query.format(folder / source)}) TO '{folder}/theirs' ({form}, USE_TMP_FILE false)"
        )
        return "DuckDB", [sys.executable, "-c", RUN_SQL, statement]

    def shell(title, script, source):
        return title, ["env", "LC_ALL=C", "sh", "-c", script.format(folder / source)]

    def python(work, name, source, *options, **rest):
        floor = [sys.executable, PROGRAMS, name, *sorted(folder.glob(source))]
        return Row(f"Python: {work}", job(name, source, *options), FLOOR, floor, **rest)

    for what, source in {
        "source code": "code",
        "a web log": "log",
        "Cyrillic": "cyrillic",
        "lines of 100 kB": "long",
        "all words distinct": "ids",
        "10,000 files": "files/*",
        "gzip": "gz/*",
        "zstd": "zst/*",
    }.items():
        yield Row(f"`wordcount`: {what}", job("wordcount", source), *duckdb(COUNTS, source))
    uniq = "bzcat {} | tr -s ' ' '\\n' | grep . | sort | uniq -c | awk '{{print $2 \"\\t\" $1}}'"
    yield Row("`wordcount`: bzip2", job("wordcount", "bz2/*"), *shell("GNU tools", uniq, "bz2/*"))
    for form, options, theirs, read in (
        ("JSON Lines", ["--format", "jsonl"], "FORMAT json", as_json),
        ("Parquet", ["--format", "parquet"], "FORMAT parquet", as_table),
        ("gzip", ["--compress", "gzip"], f"{AS_TEXT}, COMPRESSION gzip", gunzipped),
    ):
        ours = job("wordcount", "english", *options)
        yield Row(f"`wordcount` to {form}", ours, *duckdb(COUNTS, "english", theirs), read)
    ours = job("wordcount", "english", "--store", redis)
    yield Row("`wordcount` on Redis", ours, *duckdb(COUNTS, "english"))
    ours = job("wordcount", "english", "--sorted")
    yield Row("`wordcount --sorted`", ours, *duckdb(f"{COUNTS} ORDER BY word", "english"), in_order)
    for what, source in {"a web log": "log", "source code": "code", "10,000 files": "files/*"}.items():
        yield Row(f"`sort`: {what}", job("sort", source), *shell("GNU sort", "sort {}", source), in_order)
    for what, source, pattern in (("a web log", "log", '" 500 '), ("10,000 files", "files/*", "[Ww]ater")):
        theirs = shell("GNU grep", f"grep -HZ '{pattern}' {{}} | tr '\\0' '\\t'", source)
        yield Row(f"`grep`: {what}", job("grep", source, "--arg", f"pattern={pattern}"), *theirs)
    index = f"SELECT word, to_json(list_sort(list(DISTINCT filename))) FROM {WORDS} GROUP BY word"
    yield Row("`index`: 10,000 files", job("index", "files/*"), *duckdb(index, "files/*"), as_index)

    revenue = "SELECT city, sum(cents) FROM '{}' GROUP BY city"
    for form in ("csv", "jsonl", "parquet"):
        ours = job("BatchRevenue", f"orders.{form}", "--input-format", form)
        yield Row(f"batch: skewed sums of {form}", ours, *duckdb(revenue, f"orders.{form}"))
    totals = "{{'cents': sum(cents)::BIGINT, 'orders': count(*)}}"
    orders = f"SELECT customer AS key, {totals} AS value FROM '{{}}' GROUP BY 1"
    ours = job("BatchOrders", "orders.parquet", "--input-format", "parquet", "--format", "jsonl")
    yield Row(
        "batch: 200,000 groups to JSON Lines", ours, *duckdb(orders, "orders.parquet", "FORMAT json"), as_json
    )

    yield python("words of source code", "Words", "code")
    yield python("all keys distinct", "Words", "ids")
    yield python("10,000 files", "Words", "files/*")
    yield python("tuple keys, no combiner", "TupleKeys", "some-english")
    yield python("tuple values, no combiner", "TupleValues", "some-english")
    yield python("values of 100 kB", "LargeValues", "long")
    yield python("only a mapper, yielding dicts", "MapOnly", "log")
    yield python("secondary sort", "Visits", "log")
    yield python("three steps", "ThreeSteps", "english")
    yield python("whole files", "Lengths", "files/*")
    yield python("a join", "Join", "*.csv")
    for form in ("csv", "jsonl"):
        yield python(f"skewed sums of {form}", "Revenue", f"orders.{form}", "--input-format", form)

    yield python("1 KB", "Words", "tiny", runs=5)
    yield Row("`wordcount`: 1 KB", job("wordcount", "tiny"), *duckdb(COUNTS, "tiny"), runs=5)
    yield python("1 KB, on Redis", "Words", "tiny", "--store", redis, runs=3)
    yield python("250 tiny tasks", "Words", "short", "--lines-per-task", "4", runs=3)
    call = "import p2pmr, sys; p2pmr.run_job(*sys.argv[1:])"
    ours = [sys.executable, "-c", call, f"{PROGRAMS}:Words", folder / "tiny", folder / "out"]
    yield python("1 KB, by `run_job`", "Words", "tiny", runs=5)._replace(ours=ours)


def measured(row, folder):
    times = []
    for _ in range(row.runs):
        shutil.rmtree(folder / "out", ignore_errors=True)
        times.append(time_command(row.ours, folder / "stdout", runs=1))
    theirs = time_command(row.theirs, folder / "theirs", row.runs)
    expected = row.read([folder / "theirs"])
    assert expected and row.read(sorted((folder / "out").glob("part-*"))) == expected, f"differs: {row.work}"
    return row.work, statistics.median(times), row.other, theirs


if __name__ == "__main__":
    with fair_environment() as scratch, RedisServer(scratch / "redis") as server:
        make_texts(scratch)
        make_records(scratch)
        chosen = (
            row for row in rows(scratch, server.url) if any(w in row.work for w in sys.argv[1:] or [""])
        )
        print_comparisons([measured(row, scratch) for row in chosen])
