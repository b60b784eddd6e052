"""mrjob programs with commands, whole files and Hadoop's properties, and the helpers that they import."""

import gzip
import io
import os
import shutil
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from test_mrjob import printed, workplace  # noqa: F401

import p2pmr
from p2pmr.mrjob import MRJob, MRStep, pair_codecs, protocol, py2, util
from p2pmr.mrjob.compat import jobconf_from_env

HADOOP = "org.apache.hadoop.mapred.lib"
ONCE = "-D", "mapreduce.map.maxattempts=1"


def program(*steps, **settings):
    return type("Program", (MRJob,), {"steps": lambda self: [MRStep(**step) for step in steps], **settings})


def words(_, line):
    return [(word, 1) for word in line.split()]


def total(key, counts):
    yield key, sum(counts)


def listed(key, values):
    yield key, list(values)


def test_a_raw_mapper_gets_a_copy_of_each_file_as_it_is():
    def describe(path, uri):
        yield uri, [os.path.basename(path), Path(path).read_bytes().hex()]
        os.remove(path)

    files = {"a b.gz": gzip.compress(b"x"), "binary": b"PAR1\0\r\n\xff", "empty": b""}
    Path("in").mkdir()
    for name, content in files.items():
        Path("in", name).write_bytes(content)
    expected = [(str(Path("in", name).absolute()), [name, content.hex()]) for name, content in files.items()]
    output = printed(program({"mapper_raw": describe}), b"", "in")
    assert list(map(protocol.JSONProtocol().read, output.splitlines())) == expected
    assert len(os.listdir("in")) == 3


def test_a_filter_of_the_input_may_find_nothing_in_a_file():
    Path("a").write_text("no\n")
    Path("b").write_text("up UP\ndown\nup\n")
    step = {"mapper_pre_filter": "tr A-Z a-z | grep u", "mapper": words, "combiner": total, "reducer": total}
    assert printed(program(step), b"", "a", "b") == b'"up"\t3\n'


@pytest.mark.parametrize(
    ("step", "named"),
    [
        ({"mapper_pre_filter": "echo broken >&2; exit 1"}, "exited with status 1"),
        ({"reducer_pre_filter": "cat; exit 2"}, "exited with status 2"),
        ({"mapper_cmd": "grep absent"}, "`grep absent` exited with status 1"),
        ({"mapper": words, "reducer_pre_filter": "cut -f1"}, "reading the line '\"x\"'"),
    ],
)
def test_a_command_that_fails_or_breaks_the_protocol_fails_the_job(step, named):
    with pytest.raises(p2pmr.JobFailed, match=named):
        printed(program(step), b"x\n", *ONCE)


def test_commands_keep_lines_and_their_order_and_see_files_and_properties():
    Path("tag").write_text('echo reporter:counter:a,b,2 >&2; sed "s/$/$my_tag${map_input_file##*\\/}/"')

    class Commands(MRJob):
        JOBCONF = {"my.tag": "!"}

        def mapper_cmd(self):
            return "./tag"

        def combiner_cmd(self):
            return ["uniq"]

        def reducer_cmd(self):
            return "sed 's/^/> /'"

    job = Commands(["--file", "tag", "--num-cores", "1"]).sandbox(io.BytesIO(b"b\t2\na\nb\t1\nb\t1\n"))
    with job.make_runner() as runner:
        runner.run()
        assert b"".join(runner.cat_output()) == b"> a!STDIN\n> b\t2!STDIN\n> b\t1!STDIN\n"
        assert runner.counters() == [{"a": {"b": 2}}]


def test_the_first_and_last_methods_have_the_outer_protocols_whatever_commands_surround_them():
    steps = program(
        {"mapper_cmd": "tr , ' '"},
        {"mapper": words, "combiner_pre_filter": "grep -v c", "combiner": total, "reducer_cmd": "sed s/a/z/"},
        {"reducer_pre_filter": "sed s/$/0/", "reducer": total},
        {"mapper_cmd": "tr a-z A-Z"},
        OUTPUT_PROTOCOL=protocol.ReprProtocol,
    )
    assert printed(steps, b"a,b,c\nb\n") == b"'B'\t20\n'Z'\t10\n"


def test_a_secondary_sort_by_hadoops_partitioner_and_comparator():
    properties = {
        "stream.num.map.output.key.fields": 2,
        "mapred.text.key.partitioner.options": "-k1,1",
        "mapred.output.key.comparator.class": f"{HADOOP}.KeyFieldBasedComparator",
        "mapreduce.partition.keycomparator.options": "-k1,1 -k2,2nr",
    }
    step = {"mapper": lambda _, line: [(line[0], int(line[1:]))], "reducer": listed, "jobconf": properties}
    job = program(step, PARTITIONER=f"{HADOOP}.KeyFieldBasedPartitioner")
    printed(job, b"a9\nb1\na10\nb2\na-1\n", "-o", "out", "--jobconf", "mapred.reduce.tasks=2")
    # Java's hash of "a" with its quotes is 35715, which is odd.
    assert [path.read_text() for path in sorted(Path("out").glob("part-*"))] == [
        '"b"\t[2, 1]\n',
        '"a"\t[10, 9, -1]\n',
    ]


def test_properties_of_the_input_the_output_and_shipped_archives():
    Path("pack").mkdir()
    Path("pack/word").write_text("packed")
    shutil.make_archive("pack", "zip", "pack")

    class Lines(MRJob):
        HADOOP_INPUT_FORMAT = f"{HADOOP}.NLineInputFormat"
        INPUT_PROTOCOL = OUTPUT_PROTOCOL = protocol.RawProtocol

        def jobconf(self):
            return {
                "mapreduce.job.cache.archives": "pack.zip#here",
                "mapreduce.output.textoutputformat.separator": ",",
                "mapred.output.compress": True,
                "mapred.output.compression.codec": "org.apache.hadoop.io.compress.GzipCodec",
                "mapreduce.map.memory.mb": 9,
            }

        def mapper(self, offset, line):
            memory = jobconf_from_env("mapreduce.map.memory.mb")
            yield offset, f"{line} {Path('here/word').read_text()} {memory}"

    job = Lines(["-o", "out", "--num-cores", "1"]).sandbox(io.BytesIO(b"ab\nc\n"))
    job.execute()
    parts = [gzip.decompress(path.read_bytes()) for path in sorted(Path("out").glob("part-*"))]
    assert parts == [b"0,ab packed 9\n", b"3,c packed 9\n"]
    assert job.stderr.getvalue() == b"ignored, as they only tune Hadoop: mapreduce.map.memory.mb\n"


def test_no_reducers_leaves_the_mappers_lines():
    job = program({"mapper": words, "reducer": total}, JOBCONF={"mapreduce.job.reduces": 0})
    assert printed(job, b"b a b\n") == b'"b"\t1\n"a"\t1\n"b"\t1\n'


def test_sorted_values_are_whole_lines_and_stay_with_their_key():
    job = program(
        {"mapper_cmd": "cat", "reducer": listed}, SORT_VALUES=True, INPUT_PROTOCOL=protocol.RawProtocol
    )
    assert printed(job, b"k\t1\tb\nk\t1\ta\nk\t0\n", "-D", "mapreduce.job.reduces=3") == (
        b'"k"\t["0", "1\\ta", "1\\tb"]\n'
    )


@pytest.mark.parametrize("text", ["1,2\n", "1,2\t3\n", "1\t2\t3\n4\n", "1\t\n", '"a\tb"\n', "1\t2],[3,4\n"])
def test_lines_that_are_no_pairs_are_left_for_the_protocol_to_refuse(text):
    assert pair_codecs.json_pairs(protocol.JSONProtocol(), text) is None


def test_the_helpers_for_text():
    assert util.shlex_split(util.cmd_line(["a b", 1, "it's"])) == ["a b", "1", "it's"]
    assert list(map(util.file_ext, ["a.tar.gz", ".profile", ".a.b"])) == [".tar.gz", "", ".b"]
    assert list(util.to_lines([b"a", b"b\nc\nd", b"", b"e"])) == [b"ab\n", b"c\n", b"d", b"e"]
    assert list(util.unique("banana")) == ["b", "a", "n"]
    assert util.safeeval("set(range(n))", {"n": 2}) == {0, 1}
    assert util.strip_microseconds(timedelta(1, 2, 3)) == timedelta(1, 2)
    assert list(map(py2.to_unicode, ["é", b"\xe9", b"\xc3\xa9"])) == ["é"] * 3
    with pytest.raises(NameError):
        util.safeeval("open('x')")


def test_the_helpers_that_restore_state():
    def state():
        return dict(os.environ), os.getcwd(), list(sys.path), sys.stdout

    before = state()
    with util.save_current_environment(), util.save_cwd(), util.save_sys_path(), util.save_sys_std():
        os.environ["ADDED"], sys.stdout = "1", io.StringIO()
        os.chdir("..")
        sys.path.append("x")
    assert state() == before


def test_a_folder_is_zipped_and_unpacked():
    Path("in/deep").mkdir(parents=True)
    for name in ("deep/kept", "left"):
        Path("in", name).write_text(name)
    util.zip_dir("in", "a.zip", lambda path: path != "left", "top")
    util.unarchive("a.zip", "new/out")
    assert {str(path): path.read_text() for path in Path("new").rglob("*") if path.is_file()} == {
        "new/out/top/deep/kept": "deep/kept"
    }
    with pytest.raises(OSError, match="cannot unpack"):
        util.unarchive("in/left", "out")
