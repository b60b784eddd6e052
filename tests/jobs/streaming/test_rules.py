"""Hadoop's rules for lines, keys and options, without running a job."""

import random

import pytest

from p2pmr import BadInput
from p2pmr.files import text
from p2pmr.files.splits import Split
from p2pmr.jobs import inputs
from p2pmr.jobs.shuffle import sorting
from p2pmr.jobs.state.records import Settings
from p2pmr.jobs.streaming import aggregate, fields, flags, rows
from p2pmr.jobs.streaming.job_config import Cut
from p2pmr.jobs.streaming.shipping import ShippedFiles
from p2pmr.jobs.streaming.translation import translate

MOST = (1 << 31) - 1


def java_hash(units, start):
    for unit in units:
        start = (31 * start + unit) & 0xFFFFFFFF
    return (start & MOST) % MOST


def signed(key):
    return memoryview(key).cast("b")


def translated(*words):
    return translate(
        flags.parse(["-input", "in", "-output", "out", "-mapper", "cat", *words]), ShippedFiles()
    )


def test_a_line_is_cut_at_the_nth_separator():
    chance = random.Random(1)
    lines = [bytes(chance.choices(b"a:\t\0\xff", k=chance.randrange(9))) for _ in range(500)]
    for separator, count in [(b"\t", 1), (b":", 2), (b"::", 1), (b"a:", 2), (b"\xff", 3)]:
        keys, values = fields.cut(sorting.binary([line + b"\n" for line in lines]), Cut(separator, count))
        pieces = [line.split(separator, count) for line in lines]
        assert keys.to_pylist() == [separator.join(each[:count]) for each in pieces]
        assert values.to_pylist() == [b"".join(each[count:]) for each in pieces]


def test_the_hash_partitioner_takes_signed_bytes_from_one():
    chance = random.Random(2)
    keys = [b"a", "é".encode(), *(chance.randbytes(chance.randrange(40)) for _ in range(300))]
    found = fields.hash_partitions(sorting.binary(keys), MOST).tolist()
    assert found[:2] == [128, 2147482631]
    assert found == [java_hash(signed(key), 1) for key in keys]


@pytest.mark.parametrize(
    ("options", "key", "hashed"),
    [
        ("-k1,2", "oak.élm.fir", signed("oak.élm".encode())),
        ("-k3,3 -k1.2,1.3", "oak.elm.fir", b"firak"),
        ("-k2", "oak.elm.fir", b"elm.fir"),
        ("-k5,5 -k1,9", "oak.elm", b"oak.elm"),
        ("-k1,1", "", b""),
        ("", "é😀", [0xE9, 0xD83D, 0xDE00]),
    ],
)
def test_the_field_partitioner_hashes_its_ranges_from_zero(options, key, hashed):
    found = fields.field_partitions(sorting.binary([key.encode()]), flags.key_ranges(options), b".", MOST)
    assert found.tolist() == [java_hash(hashed, 0)]


@pytest.mark.parametrize(
    ("options", "in_order"),
    [
        ("-n", "-12 -3.5 -3.25 x .5 2 009 10 100000000000000000000001"),
        ("-r", "b ab a\0 a"),
        ("-k2,2nr -k1,1", "z:30 a:4 b:4.0 c:-1 y"),
        ("-nr -k1,1 -k2,2r", "10:9 10:10 9:a"),
        ("-k2,2", "z z::c z:a"),
    ],
)
def test_the_comparator(options, in_order):
    keys = in_order.encode().split()
    encoded = fields.sort_bytes(sorting.binary(keys), flags.key_ranges(options), b":").to_pylist()
    assert encoded == sorted(set(encoded))


@pytest.mark.parametrize(("room", "expected_rows"), [(1 << 20, 3 + 50), (1, 3 + 50 + 3)])
def test_equal_lines_are_counted_and_come_back(room, expected_rows):
    equal, distinct = b"a\t1\nb\t2\n\t\n" * 200, b"".join(b"%d\tx\n" % number for number in range(50))
    batches = list(rows.tallied([equal, distinct, equal], Cut(), room))
    assert sum(len(records.keys) for records in batches) == expected_rows
    text = b"".join(rows.as_text(batches, b"\t"))
    assert sorted(text.splitlines()) == sorted((equal + distinct + equal).splitlines())


def test_a_very_common_line_comes_back_in_pieces():
    pieces = list(rows.as_text(rows.tallied([b"a\tb\n" * 100_000 + b"c\td\n"] * 20, Cut(), 1 << 20), b"\t"))
    assert max(map(len, pieces)) < 2 << 20
    assert [sum(piece.count(line) for piece in pieces) for line in (b"a\tb\n", b"c\td\n")] == [2_000_000, 20]


@pytest.mark.parametrize("chunk", [1, 2, 3, 1000])
def test_offsets_count_the_bytes_of_the_file(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(text, "_PEEK_BYTES", 0)
    (tmp_path / "in").write_bytes(b"\xef\xbb\xbfab\r\ncd\r\r\ne\nf")
    (piece,), _ = inputs.listed([str(tmp_path / "in")], Settings())
    assert list(text.line_offsets(inputs.disk(), Split(piece.file))) == [0, 7, 10, 12, 14]
    assert list(text.line_offsets(inputs.disk(), Split(piece.file, 8))) == [10, 12, 14]


def test_doubles_are_written_as_java_does():
    numbers = [0.0, 2.5, 1e7, -12345678.9, 0.001, 0.00025, float("inf")]
    assert (
        b" ".join(map(aggregate.java_double, numbers)) == b"0.0 2.5 1.0E7 -1.23456789E7 0.001 2.5E-4 Infinity"
    )


@pytest.mark.parametrize(("key", "value"), [(b"Mean:a", b"1"), (b"a", b"1"), (b"LongValueSum:a", b"1.5")])
def test_a_bad_aggregate_names_its_key(key, value):
    with pytest.raises(BadInput, match=repr(key)):
        list(aggregate.aggregated([(key, value, 1)]))


def test_commands_have_quotes_and_no_shell():
    assert flags.command("""a  'b c' "d 'e'" | f\\ g ''""") == ["a", "b c", "d 'e'", "|", "f\\", "g", ""]


def test_inputs_have_commas_and_braces():
    job = translated("-input", "a,file:///b/{c,d{1,2}}.txt", "e*")
    assert job.inputs == ["in", "a", "/b/c.txt", "/b/d1.txt", "/b/d2.txt", "e*"]


def test_old_names_and_defaults():
    usual = translated().options
    assert (usual.reducers, usual.attempts, usual.task_timeout) == (1, 4, 600)
    job = translated(
        "-jobconf", "mapred.reduce.tasks=5", "-Dnum.key.fields.for.partition=2", "-D", "my.own=1"
    )
    assert (job.options.reducers, job.config.partition_by, job.ignored) == (5, flags.key_ranges("-k1,2"), [])
    assert translated("-numReduceTasks", "3", "-reducer", "NONE").options.reducers == 0


def test_what_only_tunes_hadoop_is_listed():
    names = ["mapreduce.map.memory.mb", "mapred.job.queue.name", "mapreduce.map.output.compress"]
    assert translated("-verbose", *(f"-D{name}=1" for name in names)).ignored == ["-verbose", *names]


@pytest.mark.parametrize(
    ("words", "named", "status"),
    [
        ("-D textinputformat.record.delimiter=;", "textinputformat.record.delimiter", 3),
        ("-D mapred.output.value.groupfn.class=x.Y", "groupfn", 3),
        ("-D mapreduce.map.failures.maxpercent=5", "maxpercent", 3),
        ("-D stream.map.output=typedbytes", "stream.map.output", 3),
        ("-D mapred.reduce.tasks=few", "mapred.reduce.tasks=few", 3),
        ("-D mapred.text.key.comparator.options=-k1,1f", "-k1,1f", 3),
        ("-D mapred.output.compress=true", "GzipCodec", 3),
        ("-inputformat org.apache.hadoop.mapred.SequenceFileInputFormat", "SequenceFileInputFormat", 3),
        ("-partitioner com.example.Mine", "com.example.Mine", 3),
        ("-reducer org.apache.hadoop.mapred.lib.LongSumReducer", "LongSumReducer", 3),
        ("-io rawbytes", "rawbytes", 3),
        ("-D stream.map.output=keyonlytext -reducer aggregate", "no values", 3),
        ("-D stream.map.output=keyonlytext -combiner cat", "stream.reduce.output=keyonlytext", 3),
        ("-input hdfs:///data", "hadoop fs -get", 3),
        ("-files /dev/null#../up", "outside", 3),
        ("-inputreader StreamXmlRecord", "-inputreader", 1),
        ("-mapper cat", "twice", 1),
        ("-reducer sort -u", "'-u'", 1),
        ("-reducer", "needs a value", 1),
    ],
)
def test_refusals_name_the_option(words, named, status):
    with pytest.raises(BadInput, match=named) as refusal:
        translated(*words.split())
    assert refusal.value.exit_status == status


def test_counting_equal_lines_keeps_the_order_of_a_key_s_values():
    texts = [b"a\t1\nb\t2\n" * 9, b"a\t2\na\t1\n" * 9, b""]
    counted, kept = rows.tallied_in_order(texts, Cut())
    assert (counted.values.to_pylist(), counted.counts.tolist()) == ([b"1", b"2"], [9, 9])
    assert kept.values.to_pylist() == [b"2", b"1"] * 9
