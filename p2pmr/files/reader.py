"""One peer's view of the files of one query."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from p2pmr.errors import BadInput
from p2pmr.files.access import Access
from p2pmr.files.disk import Disk
from p2pmr.files.listing import File, agree, list_files
from p2pmr.files.splits import Split, share_out
from p2pmr.files.text import CHUNK_BYTES, codec_name, read_split

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt
    import pyarrow as pa

Patterns = str | Iterable[str]


class Block(NamedTuple):
    """Whole lines of UTF-8, each ended by a line feed. Small files share a block."""

    text: bytes
    parts: list[tuple[Split, int]]
    """Where the text came from, in order: a split and its number of bytes."""

    def texts(self) -> Iterator[tuple[Split, bytes]]:
        """The text of each part."""
        start = 0
        for split, length in self.parts:
            yield split, self.text[start : start + length]
            start += length

    def by_file(self) -> Iterator["Block"]:
        return (Block(text, [(split, len(text))]) for split, text in self.texts())

    def owners(self, lines: "npt.NDArray[np.intp]") -> "npt.NDArray[np.intp]":
        """The part that holds each of these lines, both numbered from 0."""
        import numpy as np

        return np.cumsum(self.line_counts()).searchsorted(lines, side="right")

    def line_counts(self) -> list[int]:
        """The number of lines in each part."""
        import numpy as np

        return [int(np.count_nonzero(np.frombuffer(text, np.uint8) == 10)) for _, text in self.texts()]


def in_blocks(runs: Iterable[tuple[Split, bytes]]) -> Iterator[Block]:
    texts, parts, size = [], [], 0
    for split, text in runs:
        texts.append(text)
        parts.append((split, len(text)))
        size += len(text)
        if size >= CHUNK_BYTES // 2:
            yield Block(b"".join(texts), parts)
            texts, parts, size = [], [], 0
    if texts:
        yield Block(b"".join(texts), parts)


class Reader:
    """Reader `index` of `count` that see the same disk. Between them they read each line once.

    They agree on one list of files through `listings`, a folder private to the query.
    """

    def __init__(self, access: Access, index: int = 0, count: int = 1, listings: str | None = None) -> None:
        self._access = access
        self._fs = Disk(access)
        self._index = index
        self._count = count
        self._listings = listings
        self.notes: list[str] = []
        """What the caller should know about the input. A map's answer carries these."""
        self.unreadable: list[str] = []
        """A message for each file that could not be read. Any fails the peer, whose value is then partial."""
        self._listed: dict[tuple[str, ...], list[File]] = {}

    def check(self, patterns: Patterns) -> None:
        """Fix the list of files now. Raises BadInput if a pattern has no match or a file cannot be opened."""
        self._list(patterns)

    def files(self, patterns: Patterns) -> list[str]:
        """The paths of the whole files that fall to this reader."""
        return [split.file.name for split in self._share(patterns, cut=False)]

    def lines(self, patterns: Patterns, encoding: str = "utf-8") -> Iterator[str]:
        """This reader's lines, without their ends."""
        texts = (block.text.decode(errors="surrogateescape") for block in self.blocks(patterns, encoding))
        return chain.from_iterable(text.split("\n")[:-1] for text in texts)

    def batches(self, patterns: Patterns, encoding: str = "utf-8") -> Iterator["pa.RecordBatch"]:
        """The same lines in two columns: `path` (a dictionary of binary) and `line` (binary)."""
        from p2pmr.files.arrow import batch

        for block in self.blocks(patterns, encoding):
            yield batch(block.text, [split.file.path for split, _ in block.parts], block.line_counts())

    def blocks(self, patterns: Patterns, encoding: str = "utf-8", whole: bool = False) -> Iterator[Block]:
        """The same lines, uncut, about a mebibyte at a time. This is the fastest form.

        With `whole`, no file is shared among readers.
        """
        codec = codec_name(encoding)
        splits = self._share(patterns, cut=codec == "utf-8" and not whole)
        yield from in_blocks((split, text) for split in splits for text in read_split(self._fs, split, codec))

    def _share(self, patterns: Patterns, *, cut: bool) -> list[Split]:
        return share_out(self._list(patterns), self._count, cut=cut)[self._index]

    def _list(self, patterns: Patterns) -> list[File]:
        if not (self._access.roots or self._access.anywhere):
            raise BadInput("this peer serves no files: it needs --data-dir")
        key = tuple(map(os.fspath, [patterns] if isinstance(patterns, str | os.PathLike) else patterns))

        def make() -> list[File]:
            return list_files(self._fs, key, _bases(self._access))

        if key not in self._listed:
            self._listed[key] = agree(self._listings, key, make) if self._listings else make()
        return self._listed[key]


def _bases(access: Access) -> list[list[str]]:
    """Where a relative pattern is tried: in the roots, and then in the caller's folder."""
    cwd = access.cwd or (os.getcwdb() if access.anywhere else b"")
    return [list(map(os.fsdecode, access.roots)), [os.fsdecode(cwd)] if cwd else []]
