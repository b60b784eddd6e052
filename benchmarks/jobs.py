"""Jobs beside their rivals: whole commands, each the median of three, with every answer compared.

python benchmarks/jobs.py [words] [join] [sort] [sums] [mrjob] [small]

The first run makes 4 GB of inputs in benchmarks/data, and installs Daft there, since it pins an older Arrow.
"""

import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import mrjob_programs
from harness import DATA, P2PMR, fair_environment, print_comparisons, real_text, time_command
from job_inputs import ROWS_IN_A_GIGABYTE, clean_text, customers, orders
from logs import access_log

HERE = Path(__file__).parent
PYTHON_JOB = HERE.parent / "tasks" / "word_frequency.py"
PROGRAMS = HERE / "job_programs.py"
RUNS = 3
JOINED_ROWS = 2_000_000


def parts(folder):
    return sorted(folder.glob("part-*"))


def as_lines(folder):
    return sorted(b"".join(part.read_bytes() for part in parts(folder)).splitlines())


def as_digest(folder):
    digest = hashlib.sha256()
    for part in parts(folder):
        digest.update(part.read_bytes())
    return digest.digest()


def as_totals(folder):
    query = f"SELECT country, product, cents::BIGINT FROM '{folder}/*/*.parquet' ORDER BY ALL"
    return duckdb.sql(query).fetchall()


def ours(job, source, scratch, *options):
    return [*P2PMR, "job", "run", job, "-i", source, "-o", scratch / "out", *options]


def theirs(name, source, scratch):
    python = daft_python() if name.endswith("daft") else sys.executable
    return [python, HERE / "job_rivals.py", name, source, scratch / "out"]


def daft_python():
    folder = DATA / "daft"
    if not (folder / "bin" / "daft").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", "daft"], check=True, stdout=sys.stderr)
    return folder / "bin" / "python"


def each_run(command, scratch, read, runs=RUNS):
    """Yield each run's seconds and its output as `read` sees it. What it printed is left in `stdout`."""
    for _ in range(runs):
        shutil.rmtree(scratch / "out", ignore_errors=True)
        os.sync()  # or one run waits for what the last one wrote
        yield time_command(command, scratch / "stdout", runs=1), read(scratch / "out")


def timed(command, scratch, read, runs=RUNS):
    """The median seconds, and the output, which every run must give."""
    times, outputs = zip(*each_run(command, scratch, read, runs), strict=True)
    assert outputs[0] and outputs.count(outputs[0]) == runs, f"runs differ, or are empty: {command}"
    return statistics.median(times), outputs[0]


def timed_spark(name, command, scratch, read, expected):
    """Spark's median seconds with its start, and for the same work again in the running session."""
    cold, warm = [], []
    for seconds, output in each_run(command, scratch, read):
        assert output == expected, f"{name} and p2pmr disagree"
        again = float((scratch / "stdout").read_text().split()[-1])
        cold.append(seconds - again)
        warm.append(again)
    return {f"{name}, with its start": statistics.median(cold), f"{name}, running": statistics.median(warm)}


def compared(works, rivals, scratch, read=as_lines):
    """Rows for each of our commands in `works` beside each of those in `rivals`."""
    our_times, their_times, expected = {}, {}, None
    for work, command in works.items():
        our_times[work], output = timed(command, scratch, read)
        expected = expected or output
        assert output == expected, f"our jobs disagree on: {work}"
    for name, command in rivals.items():
        if "Spark" in name:
            their_times |= timed_spark(name, command, scratch, read, expected)
        else:
            their_times[name], output = timed(command, scratch, read)
            assert output == expected, f"{name} and p2pmr disagree"
    return [(*our, *their) for our in our_times.items() for their in their_times.items()]


def named(functions, source, scratch):
    return {name: theirs(function, source, scratch) for name, function in functions.items()}


def words(scratch):
    text = clean_text(100)
    works = {
        "word count as a Python job, 100 MB": ours(PYTHON_JOB, text, scratch),
        "built-in `wordcount`, 100 MB": ours("wordcount", text, scratch),
    }
    rivals = {"PySpark RDD": "count_spark", "Dask Bag": "count_dask", "Daft": "count_daft"}
    rivals |= {"Polars": "count_polars", "DuckDB": "count_duckdb"}
    return compared(works, named(rivals, text, scratch), scratch)


def join(scratch):
    source, work = orders(JOINED_ROWS, "parquet"), f"a Python job joins {JOINED_ROWS:,} rows with a CSV"
    output = "--format", "parquet", "--partition-by", "country"
    works = {
        f"{work}, {how}": ours(f"{PROGRAMS}:{job}", source, scratch, option, customers(), *output)
        for how, job, option in (
            ("through the shuffle", "ShuffleJoin", "-i"),
            ("by a lookup", "LookupJoin", "--side-file"),
        )
    }
    rivals = {"PySpark RDD": "join_spark", "Spark SQL": "join_spark_sql", "Dask DataFrame": "join_dask"}
    rivals |= {"Daft": "join_daft", "Polars": "join_polars"}
    commands = {name: [*command, customers()] for name, command in named(rivals, source, scratch).items()}
    rows = compared(works, commands, scratch, as_totals)
    # Spark's RDDs join through the shuffle, so they are no fair rival of a lookup.
    return [row for row in rows if not ("lookup" in row[0] and "RDD" in row[2])]


def sort(scratch):
    script = 'mkdir "$1" && LC_ALL=C sort "$0" -o "$1/part-0"'
    for what, source in {"text": real_text(), "access log": access_log(200, 2)}.items():
        work = {f"built-in `sort`, 200 MB of {what}": ours("sort", source, scratch)}
        yield from compared(
            work, {"GNU sort": ["sh", "-c", script, source, scratch / "out"]}, scratch, as_digest
        )


def sums(scratch):
    for form, what in {"csv": "CSV", "jsonl": "JSON Lines", "parquet": "Parquet"}.items():
        source = orders(ROWS_IN_A_GIGABYTE[form], form)
        work = {f"sums by city in batches, 1 GB of {what}": ours(f"{PROGRAMS}:Revenue", source, scratch)}
        rivals = named({"DuckDB": "sum_duckdb", "Polars": "sum_polars"}, source, scratch)
        yield from compared(work, rivals, scratch)


def mrjob(scratch):
    return mrjob_programs.compared(scratch, ["tuple", "RawProtocol"])


def small(scratch):
    text = clean_text(0.001)
    work = {"a Python job on 1 KB": ours(PYTHON_JOB, text, scratch)}
    return compared(work, named({"mrjob, inline": "count_mrjob"}, text, scratch), scratch)


if __name__ == "__main__":
    known = {work.__name__: work for work in (words, join, sort, sums, mrjob, small)}
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"no work is called {min(unknown)}; there are: {', '.join(known)}")
    found = []
    try:
        with fair_environment() as folder:
            for chosen in sys.argv[1:] or known:
                print(f"{time.strftime('%X')} {chosen}", file=sys.stderr, flush=True)
                found.extend(known[chosen](folder))
    finally:
        print_comparisons(found)
