"""Programs under mrjob's local runner and under p2pmr.mrjob: whole commands, with their lines compared.

python benchmarks/mrjob_programs.py
"""

import os
import sys

from harness import fair_environment, print_table, real_text, time_command

HEAD = """
import re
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
WORKS = [
    ("word count with a combiner, 30 MB", WORD_COUNT, 30_000_000),
    ("tuple values and no combiner, 10 MB", MEAN_PLACE, 10_000_000),
    ("two steps, tuple keys, `SORT_VALUES`, 7 MB", FOLLOWERS, 7_000_000),
    ("tuple values and no combiner, 30 MB", MEAN_PLACE, 30_000_000),
    ("two steps, tuple keys, `SORT_VALUES`, 30 MB", FOLLOWERS, 30_000_000),
    ("word count, 1 KB", WORD_COUNT, 1000),
]


def timed(package, body, scratch, runs):
    """The median seconds, and the printed lines. mrjob prints its parts in no set order."""
    program = scratch / "program.py"
    program.write_text(HEAD.format(package=package) + body + TAIL)
    command = [sys.executable, program, "-r", "local", "--no-conf", scratch / "input"]
    os.sync()  # or one contestant waits for what the other wrote
    seconds = time_command(command, scratch / "stdout", runs)
    return seconds, sorted((scratch / "stdout").read_bytes().splitlines())


def main():
    rows, text = [], real_text(40).read_bytes()
    with fair_environment() as scratch:
        for work, body, size in WORKS:
            (scratch / "input").write_bytes(text[: text.rindex(b"\n", 0, size) + 1])
            theirs, expected = timed("mrjob", body, scratch, runs=1)
            ours, lines = timed("p2pmr.mrjob", body, scratch, runs=3)
            assert lines and lines == expected, f"mrjob and p2pmr disagree on: {work}"
            rows.append([work, ours, theirs, f"{theirs / ours:.2f}x"])
    print_table(["Program", "p2pmr, s", "mrjob local, s", "mrjob over p2pmr"], rows)


if __name__ == "__main__":
    main()
