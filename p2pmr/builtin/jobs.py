"""The built-in jobs. `wordcount` and `grep` wrap the kernels that the tasks of those names do."""

from collections.abc import Iterator, Sequence
from typing import Any

import p2pmr
from p2pmr.files import Block

Columns = Iterator[tuple[Any, Any]]


class WordCount(p2pmr.Job):
    """Each word and its count. Words are split at ASCII whitespace, and case is kept."""

    input_format = "blocks"
    aggregate = "sum"

    def batch_mapper(self, block: Block) -> Columns:
        from p2pmr.builtin import words

        for counts in words.count_words(block.text):
            yield counts["word"].view("string"), counts["count"]


class Grep(p2pmr.Job):
    """The path and text of each line that matches a pattern, as grep -E finds them."""

    input_format = "blocks"
    args = {"pattern": str, "ignore_case": False, "fixed_strings": False}  # noqa: RUF012

    def steps(self) -> Sequence[p2pmr.Step]:
        from p2pmr.builtin.grep import compiled

        self._pattern = compiled(self.args["pattern"], self.args["ignore_case"], self.args["fixed_strings"])
        return super().steps()

    def batch_mapper(self, block: Block) -> Columns:
        from p2pmr.builtin.matching import matching_rows
        from p2pmr.files.arrow import batch

        rows = matching_rows(block.text, self._pattern)
        self.increment_counter("grep", "matching lines", len(rows))
        if len(rows):
            found = batch(
                block.text, [split.file.path for split, _ in block.parts], block.line_counts()
            ).take(rows)
            yield found["path"].dictionary_decode().view("string"), found["line"].view("string")


class Index(p2pmr.Job):
    """Each word and the files that hold it, in order of path."""

    input_format = "blocks"

    def mapper_init(self) -> None:
        self._path = ""
        self._seen: set[bytes] = set()

    def batch_mapper(self, block: Block) -> Columns:
        import pyarrow as pa

        start = 0
        words: list[bytes] = []
        paths: list[bytes] = []
        for split, length in block.parts:
            if split.file.name != self._path or len(self._seen) > 200_000:
                self._path, self._seen = split.file.name, set()
            new = set(block.text[start : start + length].split()) - self._seen
            self._seen |= new
            words += new
            paths += [split.file.path] * len(new)
            start += length
        yield pa.array(words, pa.binary()).view("string"), pa.array(paths, pa.binary()).view("string")

    def reducer(self, word: str, paths: Iterator[str]) -> Columns:
        # Values come by task, and tasks take the files in order.
        yield word, list(dict.fromkeys(paths))


class Sort(p2pmr.Job):
    """The lines in the order of their bytes, as LC_ALL=C sort gives them."""

    input_format = "blocks"
    sorted = True

    def batch_mapper(self, block: Block) -> Columns:
        from p2pmr.files.arrow import split_lines

        yield split_lines(block.text).view("string"), None
