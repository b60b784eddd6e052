"""mrjob programs. The expected lines are those that mrjob's documented protocols give."""

import gzip
import io
import json
import subprocess
import sys
from pathlib import Path
from textwrap import dedent
from urllib.robotparser import RequestRate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import p2pmr
from p2pmr.mrjob import MRJob, MRStep, pair_codecs, protocol, writers
from p2pmr.mrjob.compat import jobconf_from_env
from p2pmr.values import encode


@pytest.fixture(autouse=True)
def workplace(home, tmp_path, monkeypatch):
    for name in ("P2PMR_STORE", "MRJOB_CONF"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def printed(program, text=b"", *arguments):
    job = program(["--num-cores", "1", *arguments]).sandbox(stdin=io.BytesIO(text))
    job.execute()
    return job.stdout.getvalue()


def command(source, *arguments, stdin=b""):
    Path("app").mkdir(exist_ok=True)
    Path("app/program.py").write_text(dedent(source))
    return subprocess.run([sys.executable, "app/program.py", *arguments], input=stdin, capture_output=True)


def test_a_program_with_options_files_and_counters():
    Path("app").mkdir()
    Path("app/stop.txt").write_text("the")
    Path("app/helper.py").write_text("def words(line): return line.split()")
    Path("stop.txt").write_text("a")
    Path("z.txt").write_text("the cat\r\na dog\n")
    Path("b.gz").write_bytes(gzip.compress(b"the caf\xe9 cat"))
    source = """
        from p2pmr.mrjob.job import MRJob
        from helper import words

        class Words(MRJob):
            FILES = ["stop.txt#common"]
            seen = []

            def configure_args(self):
                super().configure_args()
                self.add_passthru_arg("--weight", type=int, default=1)
                self.add_file_arg("--also")

            def mapper_init(self):
                self.stop = {open("common").read(), open(self.options.also).read()}

            def mapper(self, _, line):
                self.increment_counter("in,put", "lines")
                self.set_status("which is not printed")
                self.seen.extend(set(words(line)) - self.stop)

            def mapper_final(self):
                return [(word, self.options.weight) for word in self.seen]

            def reducer(self, word, counts):
                yield word, sum(counts)

        Words.run()
    """
    done = command(source, "z.txt", "--weight", "10", "b.gz", "-", "--also", "stop.txt", stdin=b"dog")
    assert done.stdout == b'"caf\\u00e9"\t10\n"cat"\t20\n"dog"\t20\n', done.stderr
    assert done.stderr == b"Counters: 1\n\tin;put\n\t\tlines=4\n"
    listed = subprocess.run([sys.executable, "-m", "p2pmr", "job", "list"], capture_output=True, check=True)
    assert b"Words" not in listed.stdout


def test_no_task_counts_what_another_left_in_a_helper_module():
    Path("app").mkdir()
    Path("app/helper.py").write_text("seen = []")
    Path("a").write_text("a\n"), Path("b").write_text("b\n")
    source = """
        from p2pmr.mrjob import MRJob
        import helper

        class Lines(MRJob):
            def mapper(self, _, line):
                helper.seen.append(line)

            def mapper_final(self):
                return [(line, 1) for line in helper.seen]

            def reducer(self, line, ones):
                yield line, sum(ones)

        Lines.run()
    """
    done = command(source, "a", "b", "--num-cores", "1")
    assert done.stdout == b'"a"\t1\n"b"\t1\n', done.stderr


@pytest.mark.slow
def test_the_same_command_resumes_a_job_that_has_an_output_folder():
    Path("a").write_text("a")
    source = """
        from p2pmr.mrjob import MRJob

        class Waits(MRJob):
            def mapper(self, _, line):
                open("mapped", "a").write(line)
                yield line, 1

            def reducer(self, key, ones):
                yield key, open("ready").read()

        if __name__ == "__main__":
            Waits.run()
    """
    assert command(source, "a", "-o", "out").returncode == 1
    Path("ready").write_text("now")
    assert command(source, "a", "-o", "out").returncode == 0
    assert Path("out/part-00000").read_text() == '"a"\t"now"\n'
    assert Path("mapped").read_text() == "a"


def test_an_interrupted_job_says_how_to_go_on_and_keeps_its_finished_maps():
    Path("a").write_text("".join(f"{number:<99999}\n" for number in range(20)))
    source = """
        import os, psutil, signal, time
        from p2pmr.mrjob import MRJob

        class Stops(MRJob):
            def mapper(self, _, line):
                if int(line) == 19 and not os.path.exists("stopped"):
                    open("stopped", "w").close()
                    os.kill(psutil.Process().parent().ppid(), signal.SIGINT)
                    time.sleep(60)
                open("mapped", "a").write(line.strip() + " ")
                yield "sum", int(line)

            def reducer(self, key, numbers):
                yield key, sum(numbers)

        Stops.run()
    """
    arguments = "a", "-o", "out", "--num-cores", "1", "--cat-output"
    first, second = command(source, *arguments), command(source, *arguments)
    assert (first.returncode, first.stderr) == (130, b"the job is interrupted; the same command resumes it\n")
    assert second.stdout == b'"sum"\t190\n'
    assert second.stderr.startswith(b"resuming job")
    assert Path("mapped").read_text().split().count("0") == 1


@pytest.mark.slow
def test_a_failure_names_the_record_and_prints_no_output():
    Path("numbers").write_text("1\nx\n")
    source = """
        from p2pmr.mrjob import MRJob

        class Numbers(MRJob):
            def mapper(self, _, line):
                yield None, int(line)

        if __name__ == "__main__":
            Numbers.run()
    """
    done = command(source, "numbers")
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"numbers, line 2" in done.stderr and b"int(line)" in done.stderr


@pytest.mark.slow
def test_counters_that_a_program_prints_count_and_a_failure_shows_them():
    source = """
        import io, sys
        from p2pmr.mrjob import MRJob

        sys.stdout = io.TextIOWrapper(sys.stdout.buffer)
        sys.stderr = io.TextIOWrapper(sys.stderr.buffer)

        class Counts(MRJob):
            def mapper(self, _, line):
                print("reporter:counter:own,lines,1", file=sys.stderr)
                self.stderr.write(b"reporter:counter:own,lines,10\\n")
                yield line, 1

            def reducer(self, line, _):
                print("reporter:counter:own,tried,1", file=sys.stderr)
                yield 1 // int(line), None

        if __name__ == "__main__":
            Counts.run()
    """
    assert command(source, stdin=b"1\n1\n").stderr == b"Counters: 2\n\town\n\t\tlines=22\n\t\ttried=1\n"
    failed = command(source, stdin=b"0\n")
    assert failed.returncode == 1
    assert failed.stderr.startswith(b"Counters: 1\n\town\n\t\tlines=11\n") and b"tried=1\n" in failed.stderr


def test_keys_are_grouped_and_ordered_by_their_json():
    class Keys(MRJob):
        def mapper(self, _, line):
            for key in (10, 9, 1, True, 1.0, None, "é", "z", (1, 2), [1, 2], {"a": (1,)}):
                yield key, (2**70, {3: None})
            yield 9, 2**70

        def reducer(self, key, values):
            yield key, [type(key).__name__, *values]

    value = [2**70, {"3": None}]
    expected = [
        ("é", ["str", value]),
        ("z", ["str", value]),
        (1, ["int", value]),
        (1.0, ["float", value]),
        (10, ["int", value]),
        (9, ["int", value, 2**70]),
        ([1, 2], ["list", value, value]),
        (None, ["NoneType", value]),
        (True, ["bool", value]),
        ({"a": [1]}, ["dict", value]),
    ]
    assert printed(Keys, b"x").decode() == "".join(f"{json.dumps(k)}\t{json.dumps(v)}\n" for k, v in expected)


@pytest.mark.parametrize("internal", [protocol.JSONProtocol, protocol.ReprProtocol])
def test_a_combiner_sees_every_key_and_sorted_values(internal):
    class Chain(MRJob):
        SORT_VALUES = True
        INTERNAL_PROTOCOL = internal

        def steps(self):
            return [
                MRStep(mapper=self.split, combiner=self.gather, reducer=self.spread),
                MRStep(reducer=self.gather, jobconf={"mapred.reduce.tasks": 3}),
            ]

        def split(self, _, line):
            yield line[0], int(line[1:])

        def gather(self, key, values):
            yield key, list(values)

        def spread(self, key, lists):
            for numbers in lists:
                yield key, numbers
                yield "all", numbers[0]

    assert printed(Chain, b"a9\na10\nb100\n") == b'"a"\t[[10, 9]]\n"all"\t[10, 100]\n"b"\t[[100]]\n'


def test_inputs_come_as_given_and_each_has_its_own_mapper():
    class Files(MRJob):
        JOBCONF = {"my.flag": True}

        def mapper_init(self):
            self.name = jobconf_from_env("map.input.file")

        def mapper(self, _, line):
            yield jobconf_from_env("my.flag"), self.name

        def reducer(self, flag, names):
            yield flag, list(names)

    Path("a").write_text("1")
    Path("b").write_text("2")
    names = json.dumps([Path(name).absolute().as_uri() for name in "bab"])
    assert printed(Files, b"", "b", "a", "b").decode() == f'"true"\t{names}\n'


def test_raw_lines_pass_as_they_are():
    class Raw(MRJob):
        INPUT_PROTOCOL = INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = protocol.BytesProtocol

        def reducer(self, key, values):
            for value in values:
                yield key, value and value + b"\r\n."

    assert printed(Raw, b'\xff\ta\tb\n"k"\n') == b'"k"\n\xff\ta\tb\r\n.\n'


def test_a_lone_combiner_and_a_last_mapper():
    class Lone(MRJob):
        INPUT_PROTOCOL = protocol.JSONValueProtocol
        INTERNAL_PROTOCOL = protocol.PickleProtocol
        OUTPUT_PROTOCOL = protocol.RawValueProtocol

        def steps(self):
            return [
                MRStep(combiner=lambda _, numbers: [("set", set(numbers))]),
                MRStep(mapper=lambda key, numbers: [(None, f"{key} {numbers}")]),
            ]

    assert printed(Lone, b"2\n1\n2\n") == b"set {1, 2}\n"


def test_empty_input_still_starts_and_ends_tasks_and_the_output_is_kept():
    class Ends(MRJob):
        def mapper_final(self):
            yield "mapper", 0

        def reducer_init(self):
            yield "reducer", 0

    assert printed(Ends, b"", "-o", "out") == b""
    assert Path("out/part-00000").read_bytes() == b'"reducer"\t0\n"mapper"\t0\n'
    with pytest.raises(p2pmr.BadInput, match="is not an empty folder"):
        printed(Ends, b"", "-o", "out")


@pytest.mark.parametrize(
    ("parts", "arguments", "named"),
    [
        ({"mapper_cmd": lambda self: "cat"}, [], "both mapper_cmd and mapper"),
        ({"mapper_raw": print}, [], "both mapper_raw and mapper"),
        ({"reducer_cmd": lambda self: "grep 'a"}, [], "cannot split reducer_cmd"),
        ({"reducer_pre_filter": lambda self: 3}, [], "reducer_pre_filter must be a command"),
        ({"pick_protocols": lambda self: None}, [], "pick_protocols"),
        ({"PARTITIONER": "x"}, [], "partitioner.class=x"),
        ({"DIRS": ["x"]}, [], "DIRS"),
        ({"FILES": ["absent"]}, [], "absent"),
        ({"JOBCONF": {"stream.map.output": "typedbytes"}}, [], "stream.map.output"),
        ({"steps": lambda self: [MRStep(mapper_raw=print)] * 2}, [], "only the first step"),
        ({"steps": lambda self: [p2pmr.Step()]}, [], "p2pmr.jobs.job.Step"),
        ({}, ["--setup", "true"], "--setup"),
        ({}, ["-r", "emr"], "emr"),
        ({}, ["-D", "mapreduce.job.reduces=-1"], "mapreduce.job.reduces"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(parts, arguments, named):
    with pytest.raises(p2pmr.BadInput, match=named):
        type("Program", (MRJob,), {"mapper": print, **parts})(arguments).make_runner()


def test_a_configuration_file_is_not_passed_over_in_silence():
    program = type("Program", (MRJob,), {"mapper": print})
    Path("~/.mrjob.conf").expanduser().touch()
    with pytest.raises(p2pmr.BadInput, match=r"mrjob\.conf"):
        program([]).make_runner()
    assert program(["--no-conf"]).make_runner()


AWKWARD = st.sampled_from(["\x7f", 'a, "\x7f', "\ud83d\ude00", 2**70])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | AWKWARD,
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(JSON, JSON), min_size=1, max_size=4))
def test_the_shortcuts_for_json_agree_with_the_protocol(pairs):
    plain, wire = protocol.JSONProtocol(), pair_codecs.JsonCodec()
    lines = [plain.write(*pair) for pair in pairs]
    assert writers.json_lines(list(map(encode, pairs)), protocol.JSONProtocol) == b"\n".join(lines)
    names, items = map(list, zip(*wire.written(pairs), strict=True))
    keys, values = map(list, zip(*map(plain.read, lines), strict=True))
    assert wire.sort_keys(names) == [line.decode().split("\t")[0] for line in lines]
    assert repr(wire.read_keys(wire.sort_keys(names))) == repr(keys)
    assert json.dumps(wire.own_keys(names)) == json.dumps(keys)
    assert repr(wire.decode_all(len(items), b"".join(map(encode, items)))) == repr(values)


ODD = {
    protocol.PickleProtocol: [
        300,
        2,
        2**70,
        True,
        1.0,
        "é\t",
        "\udcff",
        b"\n",
        None,
        (1, "a"),
        (2**70, -0.0),
        (True, 2),
        (),
        {3: 4},
        [b"x"],
    ],
    protocol.RawProtocol: [
        "",
        "z",
        "é",
        "\U0001f600",
        "\uffff",
        "a",
        "a b",
        "a\0",
        "a\tb",
        "a\rb",
        "a\nb",
        None,
    ],
}


@pytest.mark.parametrize("sort_values", [False, True])
@pytest.mark.parametrize(("internal", "keys"), [(protocol.PickleProtocol, 15), (protocol.RawProtocol, 10)])
def test_the_other_shortcuts_agree_with_their_protocols(internal, keys, sort_values):
    odd = ODD[internal]

    class Quick(MRJob):
        INTERNAL_PROTOCOL, OUTPUT_PROTOCOL = internal, protocol.ReprProtocol
        SORT_VALUES = sort_values

        def steps(self):
            same = MRStep(mapper=lambda key, value: [(key, value)], reducer=self.listed)
            return [MRStep(mapper=self.pairs, combiner=self.each, reducer=self.each), same]

        def pairs(self, _, line):
            yield from ((key, value) for value in odd for key in odd)

        def each(self, key, values):
            yield from ((key, value) for value in values)

        def listed(self, key, values):
            yield key, list(values)

    class Plain(Quick):
        INTERNAL_PROTOCOL = type("OwnProtocol", (internal,), {})

    expected = printed(Plain, b"x")
    assert expected.count(b"\n") == keys
    assert printed(Quick, b"x") == expected


@pytest.mark.parametrize("keys", [[], ["a", "é\n\\", "\u0100", ""], ["\\u0100", "a\\", "u0100"]])
def test_pickled_keys_are_escaped_together_as_they_are_alone(keys):
    codec = pair_codecs.PickleCodec()
    texts = codec.sort_keys(keys)
    assert texts == [protocol.PickleProtocol().write(key, 0).split(b"\t")[0].decode() for key in keys]
    assert codec.read_keys(texts) == keys


def test_equal_keys_with_different_pickles_are_one_key():
    class Equal(MRJob):
        INTERNAL_PROTOCOL, OUTPUT_PROTOCOL = protocol.PickleProtocol, protocol.ReprValueProtocol

        def mapper(self, _, line):
            word, again, *numbers = line.split()
            numbers = list(map(int, numbers))  # 0 and 8 want one place in a set, and the first gets it
            for other in (word, again):
                pair = word, other
                for key in (
                    pair,
                    [pair, (word, word)],
                    RequestRate(*pair),
                    frozenset(numbers),
                    (set(numbers),),
                ):
                    yield key, 1

        def reducer(self, key, ones):
            yield None, (type(key).__name__, len(key), sum(ones))

    assert sorted(printed(Equal, "語 語 0 8\n語 語 8 0\n".encode()).decode().splitlines()) == [
        "('RequestRate', 2, 4)",
        "('frozenset', 2, 4)",
        "('list', 2, 4)",
        "('tuple', 1, 4)",
        "('tuple', 2, 4)",
    ]


def test_raw_text_arrives_as_its_lines_would_be_read():
    pairs = [("a", "x\r"), ("a\r", None), ("a\tb", "c"), (None, "a\ty\r\na\tz"), ("a", "")]
    assert list(pair_codecs.TextCodec().written(pairs)) == [
        ("a", value) for value in ("x", None, "b\tc", "y", "z", "")
    ]


@pytest.mark.parametrize("pair", [(b"key", 1), ("key", [b"value"]), ("key", {(1, 2): 3})])
def test_what_json_cannot_hold_is_named(pair):
    program = type("Program", (MRJob,), {"mapper": lambda *_: [pair], "reducer": lambda _, k, v: [(k, 0)]})
    with pytest.raises(p2pmr.JobFailed, match=r"cannot write (b'key'|\[b'value'\]|\{\(1, 2\): 3\}) as JSON"):
        printed(program, b"x")


def test_a_pair_is_taken_as_it_is_when_it_is_yielded():
    class Reuses(MRJob):
        def steps(self):
            return [MRStep(mapper=self.grow, reducer=self.grow), MRStep(reducer=self.grow)]

        def grow(self, _, items):
            seen = []
            for _ in items:
                seen.append(0)
                yield seen, seen

    assert printed(Reuses, b"ab") == b"[0]\t[0]\n[0, 0]\t[0, 0]\n"


def test_a_reducer_that_gets_no_key_does_not_run():
    class Total(MRJob):
        JOBCONF = {"mapreduce.job.reduces": 3}

        def steps(self):
            ends = {f"{role}_final": self.end for role in ("mapper", "reducer")}
            return [MRStep(reducer=self.add, reducer_final=self.end), MRStep(reducer=self.add, **ends)]

        def add(self, _, values):
            yield None, len(list(values))

        def end(self):
            yield None, "end"

    assert printed(Total, b"a\nb\n") == b'null\t3\nnull\t"end"\n'


def test_a_large_input_is_shared_between_the_workers():
    class Pairs(MRJob):
        SORT_VALUES = True

        def steps(self):
            return [
                MRStep(mapper=self.split, combiner=self.add, reducer=self.turn),
                MRStep(reducer=self.least),
            ]

        def split(self, _, line):
            yield (int(line) % 997, int(line) % 3), [1]

        def add(self, key, counts):
            yield key, [sum(count for (count,) in counts)]

        def turn(self, key, counts):
            yield key[0], [key[1], sum(count for (count,) in counts)]

        def least(self, key, values):
            yield key, next(values)

    numbers = "".join(f"{number:100}\n" for number in range(997 * 3 * 4))
    printed(Pairs, numbers.encode(), "--num-cores", "2", "-o", "out")
    parts = [path.read_text() for path in sorted(Path("out").glob("part-*"))]
    assert len(parts) == 2 and all(parts)
    assert "".join(parts) == "".join(sorted(f"{key}\t[0, 4]\n" for key in range(997)))
