"""The built-in jobs. `wordcount` and `grep` share their code with the tasks of those names."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import p2pmr
from p2pmr.files import Block

Columns = Iterator[tuple[Any, Any]]
_INDEXED_BYTES, _INDEXED_WORDS = 16 << 20, 200_000
"""About the most that a map task of `index` holds."""


def _place(job: p2pmr.Job, path: bytes) -> bytes:
    """Return a file's path, after its peer's name if it has one, since two hosts may have the same path."""
    return b"%s:%s" % (job.peer.encode(), path) if job.peer else path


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
        import pyarrow as pa

        from p2pmr.builtin.matching import matching_lines

        owners, lines = matching_lines(block, self._pattern)
        self.increment_counter("grep", "matching lines", len(lines))
        if len(lines):
            paths = pa.array([_place(self, split.file.path) for split, _ in block.parts], pa.binary())
            yield paths.take(owners).view("string"), lines.view("string")


class Index(p2pmr.Job):
    """Each word and the files that hold it, in order of path."""

    input_format = "blocks"

    def mapper_init(self) -> None:
        self._paths: defaultdict[bytes, list[bytes]] = defaultdict(list)
        self._size = 0

    def batch_mapper(self, block: Block) -> Columns:
        paths = self._paths
        for split, text in block.texts():
            path, words = _place(self, split.file.path), set(text.split())
            for word in words:
                paths[word].append(path)
            self._size += len(words) * len(path)
            if self._size > _INDEXED_BYTES or len(paths) > _INDEXED_WORDS:
                yield from self.mapper_final()

    def mapper_final(self) -> Columns:
        """Yield each word with its paths as one text, joined by zero bytes, which no path holds."""
        import pyarrow as pa

        runs = [b"\0".join(dict.fromkeys(paths)) for paths in self._paths.values()]
        yield (
            pa.array(list(self._paths), pa.binary()).view("string"),
            pa.array(runs, pa.binary()).view("string"),
        )
        self._paths.clear()
        self._size = 0

    def reducer(self, word: str, runs: Iterator[str]) -> Columns:
        # Values come by task, and tasks take the files in order.
        yield word, list(dict.fromkeys("\0".join(runs).split("\0")))


class Sort(p2pmr.Job):
    """The lines in the order of their bytes, as LC_ALL=C sort gives them."""

    input_format = "blocks"
    sorted = True

    def batch_mapper(self, block: Block) -> Columns:
        from p2pmr.files.arrow import split_lines

        yield split_lines(block.text).view("string"), None
