"""A streaming word count beside a shell pipeline and PySpark's `pipe`, all with the same two scripts.

python benchmarks/streaming.py [pipeline] [pyspark] [memory]
"""

import os
import shlex
import shutil
import sys

from harness import P2PMR, fair_environment, print_table
from jobs import BUDGET_MIB, as_lines, clean_text, theirs, timed, with_peak_memory

PYSPARK_MEGABYTES = 40
"""All 200 MB would take it minutes."""
MAPPER = """
import sys

for line in sys.stdin:
    for word in line.split():
        sys.stdout.write(f"{word}\\t1\\n")
"""
REDUCER = """
import sys

current, total = None, 0
for line in sys.stdin:
    word, count = line.split("\\t")
    if word != current:
        if current is not None:
            sys.stdout.write(f"{current}\\t{total}\\n")
        current, total = word, 0
    total += int(count)
if current is not None:
    sys.stdout.write(f"{current}\\t{total}\\n")
"""
FLOODS = {
    "10 million short, distinct lines": ("seq 10000000", 10_000_000),
    "100 million empty lines": ("perl -e 'print qq(\\n) x 1000 for 1..100000'", 100_000_000),
    "100 lines of 4 MB, near the limit": ("perl -e 'print $_, q(x) x 4000000, qq(\\n) for 1..100'", 100),
    "1 GB to stderr, with no line end": ("sh -c 'head -c 1000000000 /dev/zero >&2; echo done'", 1),
}


def ours(source, scratch, mapper, reducer, *options):
    paths = ["-input", source, "-output", scratch / "out"]
    return [*P2PMR, "streaming", *paths, "-mapper", mapper, "-reducer", reducer, *options]


def compared(title, source, other, command, scratch, scripts):
    """Our default of one reducer, and one for each core."""
    other_seconds, expected = timed(command, scratch, as_lines, 1)
    rows = []
    for reducers in (1, os.cpu_count()):
        seconds, output = timed(
            ours(source, scratch, *scripts, "-numReduceTasks", str(reducers)), scratch, as_lines, 1
        )
        assert output and output == expected, f"{other} and p2pmr disagree"
        rows.append([title, reducers, seconds, other, other_seconds, f"{other_seconds / seconds:.2f}x"])
    return rows


def pipeline(source, scratch, scripts):
    out, (mapper, reducer) = shlex.quote(str(scratch / "out")), scripts
    stages = f"cat {shlex.quote(str(source))} | {mapper} | LC_ALL=C sort | {reducer}"
    command = ["bash", "-o", "pipefail", "-c", f"mkdir {out} && {stages} > {out}/part-0"]
    return compared("200 MB", source, "the pipeline, with `LC_ALL=C sort`", command, scratch, scripts)


def pyspark(source, scratch, scripts):
    with source.open("rb") as whole:
        (scratch / "start").write_bytes(whole.read(PYSPARK_MEGABYTES * 1_000_000) + whole.readline())
    command = [*theirs("pipe_pyspark", scratch / "start", scratch), *scripts]
    return compared(f"{PYSPARK_MEGABYTES} MB", scratch / "start", "PySpark `pipe`", command, scratch, scripts)


def memory(scratch):
    (scratch / "line").write_text("one\n")
    budget = ["--memory", f"{BUDGET_MIB}MiB"]
    command = ours(scratch / "line", scratch, "perl -e 'print qq(\\n) x 10000000'", "NONE", *budget)
    shutil.rmtree(scratch / "out", ignore_errors=True)
    rows = [["10 million empty lines, with no reducer", *with_peak_memory(command)]]
    assert (scratch / "out" / "part-00000").stat().st_size == 20_000_000
    for title, (mapper, lines) in FLOODS.items():
        shutil.rmtree(scratch / "out", ignore_errors=True)
        command = ours(scratch / "line", scratch, mapper, "wc -l", *budget)
        rows.append([title, *with_peak_memory(command)])
        assert as_lines(scratch / "out") == [b"%d\t" % lines], f"lines were lost: {title}"
    return rows


def main(chosen):
    with fair_environment() as scratch:
        scripts = []
        for name, code in {"mapper.py": MAPPER, "reducer.py": REDUCER}.items():
            (scratch / name).write_text(code)
            scripts.append(shlex.join([sys.executable, str(scratch / name)]))
        if works := [work for work in (pipeline, pyspark) if work.__name__ in chosen]:
            source = clean_text(scratch)
            rows = [row for work in works for row in work(source, scratch, scripts)]
            print_table(["Word count", "Reducers", "p2pmr, s", "Other", "Other, s", "Other over p2pmr"], rows)
            print(flush=True)
        if "memory" in chosen:
            title = f"A mapper prints, at `--memory {BUDGET_MIB}MiB`"
            print_table([title, "Seconds", "A worker's peak RSS, MiB"], memory(scratch))


if __name__ == "__main__":
    main(sys.argv[1:] or ["pipeline", "pyspark", "memory"])
