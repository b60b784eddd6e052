"""`p2pmr streaming`, with real scripts."""

import gzip
import shlex
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import cli, is_running, need, wait_until

from p2pmr import JobHandle

HADOOP = "org.apache.hadoop.mapred"
SUM = "awk -F'\\t' '$1 != k { if (NR > 1) print k FS n; k = $1; n = 0 } { n += $2 } END { print k FS n }'"


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def run(line, *more, status=0):
    words = ["streaming", "-output", "out", "--workers", "1", *shlex.split(line), *more]
    return cli(*words, status=status).stderr


def parts():
    assert Path("out/_SUCCESS").read_bytes() == b""
    return [path.read_bytes() for path in sorted(Path("out").glob("part-*"))]


def test_a_word_count_in_four_languages_past_its_memory():
    for tool in ("perl", "ruby", "awk"):
        need(tool)
    words = [f"w{number * number % 1009}" for number in range(12_000)]
    write("in/plain", "\n".join(words[:6000]))
    write("in/packed.gz", gzip.compress(" ".join(words[6000:]).encode()))
    write("in/_hidden", "never\n")
    write(
        "map.pl", 'print STDERR "reporter:counter:mine,maps,1\\n"; while (<>) { print "$_\\t1\\n" for split }'
    )
    write("combine.sh", SUM)
    write("lib/reduce.py", "import sys\nfrom helper import again\nagain(sys.stdin)\n")
    write("lib/helper.py", "import subprocess\ndef again(lines):\n    subprocess.run(['ruby', 'sum.rb'])\n")
    write(
        "sum.rb",
        'h = Hash.new(0); $<.each { |l| k, n = l.split; h[k] += n.to_i }; h.each { puts _1 * "\\t" }',
    )
    said = run(
        "-files lib/reduce.py,lib/helper.py -file sum.rb -input in -mapper 'perl map.pl' "
        "-combiner ./combine.sh -D mapreduce.task.io.sort.mb=9 "
        f"-reducer '{sys.executable} reduce.py' -numReduceTasks 2 --memory 1MiB"
    )
    found = [line.split("\t") for part in parts() for line in part.decode().splitlines()]
    assert sorted(found) == sorted([word, str(count)] for word, count in Counter(words).items())
    assert all(part.splitlines() == sorted(part.splitlines()) and part for part in parts())
    for expected in ("mine: maps = 2", "Combine input records = 12,000", "Hadoop: mapreduce.task.io.sort.mb"):
        assert expected in said


def test_line_ends_bytes_and_missing_tabs():
    write("in", b"\xef\xbb\xbfpear\r\nfig\t\xff\tx\rb|a\n\napple")
    run("-input in", "-mapper", r"tr | '\r'", "-reducer", "sed s/^b./B/")
    assert parts() == [b"\t\na\t\napple\t\nB\t\nfig\t\xff\tx\npear\t\n"]


def test_a_secondary_sort_in_which_ties_keep_their_text_and_equal_keys_stay_together():
    write("in", "b.9.x.v1\na.2.y.v2\nb.10.y.v3\na.02.x.v4\na.11.z.v5\na.2.y.v2\n")
    run(
        f"-input in -mapper cat -reducer cat -partitioner {HADOOP}.lib.KeyFieldBasedPartitioner -lazyOutput "
        f"-D mapred.output.key.comparator.class={HADOOP}.lib.KeyFieldBasedComparator -numReduceTasks 4 "
        "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=3 "
        "-D map.output.key.field.separator=. -D mapred.text.key.partitioner.options=-k1,1 "
        "-D mapred.text.key.comparator.options=-k2,2nr -D stream.reduce.input.field.separator=: "
        "-D stream.reduce.output.field.separator=: -D mapred.textoutputformat.separator=, "
        "-D stream.num.reduce.output.fields=2"
    )
    assert sorted(path.name for path in Path("out").glob("part-*")) == ["part-00001", "part-00002"]
    assert parts() == [b"a.11.z,v5\na.02.x,v4\na.2.y,v2\na.2.y,v2\n", b"b.10.y,v3\nb.9.x,v1\n"]


def test_every_aggregate():
    given = {
        "LongValueSum:a": "3 3 -10",
        "longvaluemax:b": "9 10",
        "LongValueMin:c": "9 10",
        "DoubleValueSum:d": "1.5 2e7",
        "StringValueMax:e": "9 10",
        "StringValueMin:f": "9 10",
        "UniqValueCount:g": "x y x x\t1",
        "ValueHistogram:h": "x y\t2 x\1 x\t4 x\1",
    }
    write("in", "".join(f"{key}\t{value}\n" for key, values in given.items() for value in values.split(" ")))
    run("-input in -mapper cat -reducer aggregate -D mapreduce.job.maps=3")
    assert parts() == [
        b"d\t2.00000015E7\nc\t9\na\t-4\ne\t9\nf\t10\ng\t3\nh\t3\t2\t2\t5\t3.0\t1.4142135623730951\nb\t10\n"
    ]


def test_splits_files_archives_and_the_environment():
    write("in", "aaa\nbbb\nccc\nddd\n")
    write("empty", "")
    write("pack/word", "packed")
    shutil.make_archive("pack", "gztar", "pack")
    names = "map_input_start mapreduce_map_input_length mapreduce_task_partition mapred_task_is_map my_own"
    shown = " ".join(f"${name}" for name in [*names.split(), "GREETING"])
    write("show", f"echo ${{map_input_file##*/}} {shown} $(cat here/word dir/word) $(cat)\n")
    run(
        "-input in,empty -mapper show -reducer NONE -archives pack.tar.gz#here -files pack#dir -D my.own=1 "
        "-cmdenv 'GREETING=a b' -D mapreduce.job.maps=2"
    )
    assert parts() == [
        b"empty 0 0 0 true 1 a b packedpacked\t\n",
        b"in 0 8 1 true 1 a b packedpacked aaa bbb ccc\t\n",
        b"in 8 8 2 true 1 a b packedpacked ddd\t\n",
    ]


def test_n_lines_come_with_their_offsets():
    write("a", "one\r\ntwo\r\nthree\r\n")
    write("b.gz", gzip.compress(b"four\nfive\nsix\n"))
    run(
        f"-input a b.gz -mapper cat -numReduceTasks 0 -inputformat {HADOOP}.lib.NLineInputFormat "
        "-D mapreduce.input.lineinputformat.linespermap=2"
    )
    assert parts() == [b"0\tone\n5\ttwo\n", b"10\tthree\n", b"0\tfour\n5\tfive\n", b"10\tsix\n"]


def test_small_files_may_share_a_mapper():
    write("in/a", "one\r\ntwo")
    write("in/b.gz", gzip.compress(b"three\n"))
    line = f"-input in -mapper cat -numReduceTasks 0 -inputformat {HADOOP}.lib.CombineTextInputFormat"
    run(line)
    assert parts() == [b"0\tone\n5\ttwo\n0\tthree\n"]
    run(line, "-D", "stream.map.input.ignoreKey=true", "--overwrite")
    assert parts() == [b"one\t\ntwo\t\nthree\t\n"]


def test_key_value_input_and_compressed_verbatim_output():
    write("in", "b=2=x\na\n")
    run(
        "-input in -inputformat KeyValueTextInputFormat -D key.value.separator.in.input.line== -mapper cat "
        "-reducer 'tr \"\\t\" -' -D stream.reduce.output=keyonlytext -D mapred.output.compress=true "
        "-D mapred.output.compression.codec=org.apache.hadoop.io.compress.GzipCodec"
    )
    assert gzip.decompress(Path("out/part-00000.gz").read_bytes()) == b"a-\nb-2=x\n"


def test_scripts_may_flood_stderr_and_stop_reading():
    write("in", "line\n" * 600_000)
    write("map", "head -c 5000000 /dev/zero >&2; head -n 1 >/dev/null; yes same | head -n 600000")
    said = run("-input in -mapper ./map -reducer 'head -n 2' -D mapreduce.job.maps=1")
    assert parts() == [b"same\t\nsame\t\n"]
    assert "Reduce input records = 600,000" in said


def test_a_flood_of_short_lines_stays_within_the_budget():
    write("in", "a\n")
    write("map", "yes '' | head -n 3000000; grep VmHWM /proc/$PPID/status")
    run("-input in -mapper ./map -reducer NONE --memory 256MiB")
    *empty, peak = parts()[0].splitlines()
    assert len(empty) == 3_000_000
    assert int(peak.split()[1]) < 256 << 10


def test_with_no_input_only_the_mapper_is_heard():
    write("in", "")
    write("reduce", "echo reporter:counter:g,n,1 >&2; wc -l; exit 7")
    said = run(
        "-input in -mapper 'echo a' -reducer ./reduce -numReduceTasks 2 "
        "-D stream.non.zero.exit.is.failure=false"
    )
    assert parts() == [b"1\t\n", b""]
    assert "g: n = 1\n" in said


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo partial; echo no module >&2; exit 3", "exited with status 3\nIt last printed:\nno module"),
        ("#!/bin/sh\r\ncat\r\n", "Windows line end"),
        ("cat /dev/zero", "printed a line of over"),
        ("touch $mapreduce_task_output_dir/extra", "left extra"),
    ],
)
def test_a_failure_shows_its_cause_and_leaves_no_output(script, cause):
    write("in", "a\n")
    write("map", script)
    assert cause in run("-input in -mapper ./map -D mapreduce.map.maxattempts=1", status=1)
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_silent_script_is_ended_with_its_children_and_tried_again():
    write("in", "a\n")
    write(
        "map",
        'test -e "$HERE/pid" || { sleep 100 & echo $! > "$HERE/pid"; wait; }\n'
        "for i in 1 2 3 4 5 6 7; do echo reporter:status:at $i >&2; sleep 0.25; done; cat",
    )
    run(f"-input in -mapper ./map -cmdenv HERE={Path.cwd()} -D mapreduce.task.timeout=1500")
    assert parts() == [b"a\t\n"]
    wait_until(lambda: not is_running(int(Path("pid").read_text())))


def test_launch_errors_have_hadoops_statuses():
    write("in/deeper/a", "a\n")
    assert "no such file" in run("-input absent -mapper cat", status=5)
    assert "dir.recursive" in run("-input in -mapper cat", status=5)
    write("out/old", "kept")
    recursive = "-input in -mapper cat -D mapreduce.input.fileinputformat.input.dir.recursive=true"
    assert "exists" in run(recursive, status=4)
    assert Path("out/old").read_text() == "kept"
    job = cli("streaming", "-output", "new", "-background", *recursive.split()).stdout.strip()
    assert list(JobHandle(job).wait(30).output()) == ["a\t"]


PAIRS = "-inputformat KeyValueTextInputFormat"
KEYS = {
    name: f"-D stream.{name.replace('_', '.')}=KeyOnlyText"
    for name in ("map_input", "map_output", "reduce_input", "reduce_output")
}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("{map_input} {map_output} -numReduceTasks 0", b"0\n4\n8\n"),
        (PAIRS + " {map_input} -D stream.map.input.ignoreKey=true", b"a\t\nb\t\nb\t\n"),
        ("{map_output}", b"a\nb\t1\nb\t2\n"),
        ("{map_output} -reducer cat", b"a\t(null)\nb\t1\t(null)\nb\t2\t(null)\n"),
        ("{reduce_input} {reduce_output} -reducer 'sed s/$/!/'", b"a!\nb!\nb!\n"),
        (PAIRS + " -io keyonlytext -D stream.reduce.input=text -combiner uniq -reducer cat", b"a\nb\n"),
    ],
)
def test_scripts_that_read_or_write_only_keys(flags, expected):
    write("in", "b\t2\nb\t1\na\n")
    run("-input in -mapper cat " + flags.format(**KEYS))
    assert parts() == [expected]
