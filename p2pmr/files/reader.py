"""One peer's view of the files of one query."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Annotated, BinaryIO, NamedTuple, TypeVar, cast

import msgspec

from p2pmr.errors import BadInput
from p2pmr.files import partial_outputs
from p2pmr.files.access import Access
from p2pmr.files.disk import Disk
from p2pmr.files.file import File
from p2pmr.files.listing import Listing, list_files, stored_listing, unfinished_notes
from p2pmr.files.patterns import unreadable
from p2pmr.files.rotated import rotation
from p2pmr.files.splits import Split, share_out
from p2pmr.files.text import CHUNK_BYTES, codec_name, read_split

if TYPE_CHECKING:
    import pyarrow as pa

_T = TypeVar("_T")

Patterns = str | Iterable[str]
Key = tuple[tuple[str, ...], tuple[str, ...]]
"""The patterns of a listing, and the globs that it excludes."""

Exclude = Annotated[
    list[str],
    msgspec.Meta(description="Leave out files and folders with such a name, as in '*.gz'. Repeats."),
]
"""The type of an `Args` field named `exclude`."""


class Block(NamedTuple):
    """Whole lines of UTF-8, each ended by a line feed. Small files share a block."""

    text: bytes
    parts: list[tuple[Split, int]]
    """Where the text came from, in order: a split and its number of bytes."""

    def texts(self) -> Iterator[tuple[Split, bytes]]:
        """Yield each part's split and text."""
        start = 0
        for split, length in self.parts:
            yield split, self.text[start : start + length]
            start += length

    def line_counts(self) -> list[int]:
        """Return the number of lines in each part."""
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
    """Reads all the lines that a peer sees. A `SharingReader` leaves some to other peers.

    Readers with the same `listings`, a folder private to the query, agree on one list of files.
    """

    def __init__(self, access: Access, *, listings: str | None = None) -> None:
        self.access = access
        self._fs = Disk(access)
        self._listings = listings
        self.notes: list[str] = []
        """What the caller should know about the input. A map's answer carries these."""
        self.unreadable: list[str] = []
        """A message for each file that could not be read. Any fails the peer, whose value is then partial."""
        self._listed: dict[Key, Listing] = {}

    def check(self, patterns: Patterns, exclude: Patterns = ()) -> None:
        """Fix the list of files now. Raises BadInput if a pattern has no match, or no file can be opened."""
        for message in self._list(patterns, exclude).unmatched.values():
            raise BadInput(message)

    def unshared(self) -> "Reader":
        """Return a reader of all the files that this peer sees, which leaves nothing to other peers."""
        whole = Reader(self.access)
        whole.notes, whole.unreadable = self.notes, self.unreadable
        return whole

    def files(self, patterns: Patterns, *, exclude: Patterns = ()) -> list[str]:
        """Return the paths of the whole files that fall to this reader."""
        return [path for path in map(self._path_now, self.listed(patterns, exclude)) if path]

    def listed(self, patterns: Patterns, exclude: Patterns = ()) -> list[File]:
        """Return the whole files that fall to this reader, as they were listed."""
        return [split.file for split in self._share(patterns, exclude, cut=False)]

    def lines(self, patterns: Patterns, encoding: str = "utf-8", *, exclude: Patterns = ()) -> Iterator[str]:
        """Yield this reader's lines, without their ends."""
        blocks = self.blocks(patterns, encoding, exclude=exclude)
        texts = (block.text.decode(errors="surrogateescape") for block in blocks)
        return chain.from_iterable(text.split("\n")[:-1] for text in texts)

    def batches(
        self, patterns: Patterns, encoding: str = "utf-8", *, exclude: Patterns = ()
    ) -> Iterator["pa.RecordBatch"]:
        """Yield this reader's lines in two columns: `path` (a dictionary of binary) and `line` (binary)."""
        from p2pmr.files.arrow import batch

        for block in self.blocks(patterns, encoding, exclude=exclude):
            yield batch(block.text, [split.file.path for split, _ in block.parts], block.line_counts())

    def blocks(
        self, patterns: Patterns, encoding: str = "utf-8", whole: bool = False, *, exclude: Patterns = ()
    ) -> Iterator[Block]:
        """Yield this reader's lines in blocks of about a mebibyte, which is the fastest form.

        With `whole`, no file is divided among readers.
        """
        codec = codec_name(encoding)
        splits = self.splits(patterns, exclude, cut=codec == "utf-8" and not whole)
        yield from in_blocks(
            (split, text) for split in splits for text in self.noting(self.read(split, codec))
        )

    def splits(self, patterns: Patterns, exclude: Patterns = (), *, cut: bool) -> list[Split]:
        """Return the parts of files that fall to this reader. Without `cut`, no file is divided."""
        splits = self._share(patterns, exclude, cut=cut)
        self.notes += unfinished_notes(split.file for split in splits if split.end in (None, split.file.size))
        return splits

    def read(self, split: Split, codec: str = "utf-8") -> Iterator[bytes]:
        """Yield any part of a listed file, a run of whole lines at a time. Raises BadInput if it cannot."""
        return read_split(self._fs, split, codec)

    def open(self, file: File) -> BinaryIO:
        """Return a stream of a listed file's own bytes. Reading raises OSError if they are gone."""
        return cast(BinaryIO, rotation.opened(self._fs, file))

    def status(self, file: File) -> os.stat_result:
        """Return a listed file's status. Raises OSError if it is gone."""
        if file.size is None:
            with self.open(file) as stream:
                return os.fstat(stream.fileno())
        place = rotation.find(self._fs, file)
        place.stream.close()
        return place.status

    def bases(self) -> list[str]:
        """Return the folders where a relative pattern may start."""
        return list(chain.from_iterable(self.base_groups()))

    def base_groups(self) -> list[list[str]]:
        """Return the folders where a relative pattern is tried: the roots, and then the caller's folder."""
        access = self.access
        cwd = access.cwd or (os.getcwdb() if access.anywhere else b"")
        return [list(map(os.fsdecode, access.roots)), [os.fsdecode(cwd)] if cwd else []]

    def listing(self, patterns: Patterns, exclude: Patterns = (), with_hidden: bool = False) -> Listing:
        """List all the files that this peer sees now. Raises BadInput if none can be read."""
        if not (self.access.roots or self.access.anywhere):
            raise BadInput("this peer serves no files: it needs --data-dir")
        patterns, exclude = key_of(patterns, exclude)
        bases = self.base_groups()
        found = list_files(self._fs, patterns, bases, exclude, all_must_match=False, with_hidden=with_hidden)
        if not with_hidden:  # or else the marker is among the files
            found.unreadable.extend(partial_outputs.objections(self._fs, found.files))
        return found

    def readers_of(self, key: Key, reals: list[str]) -> list[tuple[str, ...]]:
        """Return for each resolved path the peers that could read it, or none if only this one could."""
        return [()] * len(reals)

    def noting(self, runs: Iterable[_T]) -> Iterator[_T]:
        """Yield the runs of one split. A failure is noted in `unreadable`, so that other files are read."""
        has_begun = False
        try:
            for run in runs:
                has_begun = True
                yield run
        except BadInput as error:
            self.unreadable.append(f"{error}; only a part of it is counted" if has_begun else str(error))

    def _path_now(self, file: File) -> str:
        """Return the name that a file has now, after any rotation, or "" if it is gone."""
        if file.size is None:
            return file.name
        try:
            place = rotation.find(self._fs, file)
        except OSError as error:
            self.unreadable.append(str(unreadable(file.name, error)))
            return ""
        place.stream.close()
        return file.name if os.fsencode(place.real) == file.real else place.real

    def _share(self, patterns: Patterns, exclude: Patterns, *, cut: bool) -> list[Split]:
        self.check(*(key := key_of(patterns, exclude)))
        listing = self._listed[key]
        self.notes += listing.notes
        self.unreadable += listing.unreadable
        return share_out(listing.files, 1, cut=cut)[0]

    def _list(self, patterns: Patterns, exclude: Patterns) -> Listing:
        key = key_of(patterns, exclude)
        make = partial(self.listing, *key)
        if key not in self._listed:
            self._listed[key] = stored_listing(self._listings, key, make) if self._listings else make()
        return self._listed[key]


def key_of(patterns: Patterns, exclude: Patterns) -> Key:
    return _texts_of(patterns), _texts_of(exclude)


def _texts_of(patterns: Patterns) -> tuple[str, ...]:
    return tuple(map(os.fspath, [patterns] if isinstance(patterns, str | os.PathLike) else patterns))
