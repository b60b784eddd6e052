"""Programs under mrjob's local runner and under p2pmr.mrjob: whole commands, with their lines compared.

python benchmarks/mrjob_programs.py [WORD]...    runs the rows whose names hold one of the words
"""

import gzip
import os
import shutil
import sys

from harness import fair_environment, print_comparisons, real_text, time_command
from job_inputs import start_of
from logs import access_log

HEAD = """
import re
from {package} import protocol
from {package}.job import MRJob
from {package}.step import MRStep

WORDS = re.compile(r"\\w+").findall

class Program(MRJob):
"""
TAIL = """
if __name__ == "__main__":
    Program.run()
"""
WORD_COUNT = """
    def mapper(self, _, line):
        for word in WORDS(line.lower()):
            yield word, 1

    def combiner(self, word, counts):
        yield word, sum(counts)

    def reducer(self, word, counts):
        yield word, sum(counts)
"""
MEAN_PLACE = """
    def mapper(self, _, line):
        for place, word in enumerate(line.split()):
            yield word, (place, len(line))

    def reducer(self, word, sightings):
        places, lengths = zip(*sightings)
        yield word, {"place": sum(places) / len(places), "longest line": max(lengths)}
"""
FOLLOWERS = """
    SORT_VALUES = True

    def steps(self):
        return [MRStep(mapper=self.pairs, combiner=self.add, reducer=self.by_first), MRStep(reducer=self.top)]

    def pairs(self, _, line):
        words = WORDS(line.lower())
        for pair in zip(words, words[1:]):
            yield pair, 1

    def add(self, pair, counts):
        yield pair, sum(counts)

    def by_first(self, pair, counts):
        yield pair[0], ["%09d" % (999_999_999 - sum(counts)), pair[1]]

    def top(self, word, followers):
        yield word, next(followers)[1]
"""
BYTES_BY_CLIENT = """
    INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = protocol.RawProtocol

    def mapper(self, _, line):
        fields = line.split()
        yield fields[0], fields[9]

    def reducer(self, client, sizes):
        yield client, str(sum(map(int, sizes)))
"""
FILTERED = """
    def mapper_pre_filter(self):
        return "grep -i e"
"""
RAW_WORD_COUNT = """
    def mapper_raw(self, path, uri):
        with open(path, errors="replace") as file:
            for line in file:
                for word in WORDS(line.lower()):
                    yield word, 1

    def reducer(self, word, counts):
        yield word, sum(counts)
"""
COMMANDS = """
    def mapper_cmd(self):
        return ["tr", " ", "\\n"]

    def reducer_cmd(self):
        return "uniq -c"
"""
FILTERED_SUMS = """
    def reducer_pre_filter(self):
        return "grep -v e"
"""
PICKLED = "    INTERNAL_PROTOCOL = protocol.PickleProtocol\n"


def works():
    """Each has a title, the program, its files' contents, and the runner of mrjob's that it is beside."""
    text = real_text()
    lines = start_of(text, 1).splitlines(keepends=True)
    small = [b"".join(lines[20 * number : 20 * number + 20]) for number in range(30)]
    return [
        ("word count with a combiner, 30 MB", WORD_COUNT, [start_of(text, 30)], "local"),
        ("tuple values and no combiner, 15 MB", MEAN_PLACE, [start_of(text, 15)], "local"),
        ("two steps, tuple keys, `SORT_VALUES`, 10 MB", FOLLOWERS, [start_of(text, 10)], "local"),
        ("tuple values by `PickleProtocol`, 10 MB", PICKLED + MEAN_PLACE, [start_of(text, 10)], "local"),
        ("`RawProtocol`, 100 MB of log", BYTES_BY_CLIENT, [start_of(access_log(200, 2), 100)], "local"),
        ("word count, 10 MB in gzip", WORD_COUNT, [gzip.compress(start_of(text, 10), 1)], "local"),
        ("word count after `mapper_pre_filter`, 10 MB", FILTERED + WORD_COUNT, [start_of(text, 10)], "local"),
        (
            "word count with `reducer_pre_filter`, 10 MB",
            FILTERED_SUMS + WORD_COUNT,
            [start_of(text, 10)],
            "local",
        ),
        ("word count by `mapper_raw`, 4 files, 8 MB", RAW_WORD_COUNT, [start_of(text, 2)] * 4, "local"),
        ("`mapper_cmd` and `reducer_cmd`, 30 MB", COMMANDS, [start_of(text, 30)], "local"),
        ("word count, 30 small files", WORD_COUNT, small, "local"),
        ("word count, 1 KB", WORD_COUNT, [start_of(text, 0.001)], "local"),
        ("word count, 1 KB", WORD_COUNT, [start_of(text, 0.001)], "inline"),
    ]


def timed(package, body, runner, scratch):
    """The median seconds of three runs, and the printed lines. mrjob prints its parts in no set order."""
    program = scratch / "program.py"
    program.write_text(HEAD.format(package=package) + body + TAIL)
    command = [sys.executable, program, "-r", runner, "--no-conf", *sorted((scratch / "input").iterdir())]
    os.sync()  # or one contestant waits for what the other wrote
    seconds = time_command(command, scratch / "stdout")
    return seconds, sorted((scratch / "stdout").read_bytes().splitlines())


def compared(scratch, words):
    """Yield a row for each work whose name holds one of the words."""
    for work, body, contents, runner in works():
        if any(word in work for word in words):
            (scratch / "input").mkdir()
            for number, content in enumerate(contents):
                (scratch / "input" / f"{number}.{'gz' if 'gzip' in work else 'txt'}").write_bytes(content)
            theirs, expected = timed("mrjob", body, runner, scratch)
            ours, lines = timed("p2pmr.mrjob", body, runner, scratch)
            assert lines and lines == expected, f"mrjob and p2pmr disagree on: {work}"
            yield work, ours, f"mrjob, `-r {runner}`", theirs
            shutil.rmtree(scratch / "input")


if __name__ == "__main__":
    with fair_environment() as folder:
        print_comparisons(list(compared(folder, sys.argv[1:] or [""])))
