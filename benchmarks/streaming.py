"""Streaming jobs beside a shell pipeline and PySpark's `pipe` with the same scripts, and the AppScale calls.

python benchmarks/streaming.py [words] [shapes] [pyspark] [appscale] [memory]
"""

import gzip
import os
import shlex
import shutil
import subprocess
import sys

from harness import P2PMR, fair_environment, print_comparisons, print_table, time_command
from job_inputs import clean_text
from job_memory import BUDGET_MIB, with_peak_memory
from jobs import as_lines, theirs, timed
from logs import access_log

PIPELINE = "the pipeline"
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
# Adds up the first field of each value.
ADDER = r"""
BEGIN { FS = "\t" }
NR > 1 && $1 "" != key { printf "%s\t%.0f\n", key, total; total = 0 }
{ key = $1 ""; total += $2 }
END { printf "%s\t%.0f\n", key, total }
"""
APPSCALE = """
import sys
from p2pmr.appscale import getMROutput, putMRInput, runMRJob

putMRInput(open(sys.argv[1]).read(), "text")
runMRJob("mapper.py", "reducer.py", "text", "counts")
sys.stdout.write(getMROutput("counts"))
"""
SCRIPTS = {"mapper.py": MAPPER, "reducer.py": REDUCER, "adder.awk": ADDER, "calls.py": APPSCALE}
FLOODS = {
    "10 million short, distinct lines": ("seq 10000000", 10_000_000),
    "20 million short lines, each 5 times": ("perl -e 'print qq($_\\n) x 5 for 1..4000000'", 20_000_000),
    "100 million empty lines": ("perl -e 'print qq(\\n) x 1000 for 1..100000'", 100_000_000),
    "100 lines of 4 MB, near the limit": ("perl -e 'print $_, q(x) x 4000000, qq(\\n) for 1..100'", 100),
    "1 GB to stderr, with no line end": ("sh -c 'head -c 1000000000 /dev/zero >&2; echo done'", 1),
}


def ours(source, scratch, mapper, reducer, *options):
    paths = ["-input", source, "-output", scratch / "out"]
    return [*P2PMR, "streaming", *paths, "-mapper", mapper, "-reducer", reducer, *options]


def python_scripts(scratch):
    return [shlex.join([sys.executable, str(scratch / name)]) for name in ("mapper.py", "reducer.py")]


def start_of(source, size, scratch):
    with source.open("rb") as whole:
        (scratch / "start").write_bytes(whole.read(size) + whole.readline())
    return scratch / "start"


def compared(work, source, scratch, scripts, beside=None, *options, reducers=(1,), runs=1):
    """Beside a name and a command, or else the pipeline. One reducer is the default."""
    other, command = beside or (PIPELINE, pipeline(source, scratch, *scripts))
    other_seconds, expected = timed(command, scratch, as_lines, runs)
    for count in reducers:
        command = ours(source, scratch, *scripts, "-numReduceTasks", str(count), *options)
        seconds, output = timed(command, scratch, as_lines, runs)
        assert output and output == expected, f"{other} and p2pmr disagree on: {work}"
        yield work + f", {count} reducers" * (count > 1), seconds, other, other_seconds


def pipeline(source, scratch, mapper, reducer):
    out, files = shlex.quote(str(scratch / "out")), shlex.quote(str(source)) + "/*" * source.is_dir()
    stages = f"{'zcat' if source.suffix == '.gz' else 'cat'} {files} | {mapper} | LC_ALL=C sort | {reducer}"
    return ["bash", "-o", "pipefail", "-c", f"mkdir {out} && {stages} > {out}/part-0"]


def words(text, scratch):
    scripts = python_scripts(scratch)
    rows = list(compared("word count, 200 MB", text, scratch, scripts, reducers=(1, os.cpu_count())))
    yield from rows
    yield *rows[0][:2], "the two scripts alone, with no shuffle", scripts_alone(text, scratch, *scripts)
    yield from compared("word count, 1 KB", start_of(text, 1000, scratch), scratch, scripts, runs=3)


def scripts_alone(text, scratch, mapper, reducer):
    """The floor with one reducer: a mapper on each core, and then the reducer on lines that lie ready."""
    counts = (line.split(b"\t") for line in as_lines(scratch / "out"))
    with (scratch / "sorted").open("wb") as file:
        file.writelines((word + b"\t1\n") * int(count) for word, count in counts)
    subprocess.run(["split", "-n", f"l/{os.cpu_count()}", text, scratch / "share-"], check=True)
    line = f"cd {shlex.quote(str(scratch))}; for f in share-*; do {mapper} <$f >/dev/null & done; wait"
    return time_command(["bash", "-ec", f"{line}; {reducer} <sorted"], scratch / "stdout", runs=1)


def shapes(text, scratch):
    def with_awk(work, source, mapper, *options):
        scripts = [f"awk '{mapper}'", f"awk -f {scratch / 'adder.awk'}"]
        return compared(work, source, scratch, scripts, None, *options)

    log = access_log(200, 2)
    yield from with_awk("bytes by client, 200 MB of log", log, r'{ print $1 "\t" $10 }')
    yield from with_awk("whole lines under 5 skewed keys, 200 MB", log, r'{ print $9 "\t" $10 "\t" $0 }')
    some = start_of(text, 20_000_000, scratch).read_bytes()
    (scratch / "text.gz").write_bytes(gzip.compress(some, 1))
    yield from compared("word count, 20 MB in gzip", scratch / "text.gz", scratch, python_scripts(scratch))
    flat = start_of(log, 100_000_000, scratch).read_bytes().replace(b"\n", b" ")
    (scratch / "long").write_bytes(b"".join(flat[at : at + 10**6] + b"\n" for at in range(0, 10**8, 10**6)))
    yield from with_awk("100 lines of 1 MB", scratch / "long", r'{ print $2 "\t" length "\t" $0 }')
    lines, packing = some.splitlines(keepends=True), "-inputformat CombineTextInputFormat"
    for count, how, options in (
        (1000, "a mapper for each", ""),
        (10_000, f"`{packing}`", f"{packing} -D stream.map.input.ignoreKey=true"),
    ):
        (folder := scratch / str(count)).mkdir()
        for number in range(count):
            (folder / str(number)).write_bytes(b"".join(lines[50 * number : 50 * number + 50]))
        yield from with_awk(
            f"{count:,} small files, {how}", folder, r'{ print $1 "\t" NF }', *options.split()
        )


def pyspark(text, scratch):
    """All 200 MB would take it minutes."""
    source, scripts = start_of(text, 20_000_000, scratch), python_scripts(scratch)
    beside = "PySpark `pipe`", [*theirs("pipe_pyspark", source, scratch), *scripts]
    return compared("word count, 20 MB", source, scratch, scripts, beside)


def appscale(text, scratch):
    for title, size, runs in (("20 MB", 20_000_000, 1), ("1 KB", 1000, 3)):
        source = start_of(text, size, scratch)
        by_command, expected = timed(ours(source, scratch, *python_scripts(scratch)), scratch, as_lines, runs)
        seconds = time_command([sys.executable, scratch / "calls.py", source], scratch / "stdout", runs)
        assert sorted((scratch / "stdout").read_bytes().splitlines()) == expected, (
            "the calls give other lines"
        )
        yield f"the AppScale calls: put, run and get, {title}", seconds, "`p2pmr streaming`", by_command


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
        for name, code in SCRIPTS.items():
            (scratch / name).write_text(code)
        if works := [work for work in (words, shapes, pyspark, appscale) if work.__name__ in chosen]:
            text = clean_text()
            print_comparisons([row for work in works for row in work(text, scratch)])
            print(flush=True)
        if "memory" in chosen:
            title = f"A mapper prints, at `--memory {BUDGET_MIB}MiB`"
            print_table([title, "Seconds", "A worker's peak RSS, MiB"], memory(scratch))


if __name__ == "__main__":
    main(sys.argv[1:] or ["words", "shapes", "pyspark", "appscale", "memory"])
