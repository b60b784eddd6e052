"""A listing: the files of a query as they were at one moment, and where its readers share it."""

import errno
import io
import os
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from p2pmr.common.atomic import drafting
from p2pmr.errors import BadInput
from p2pmr.files import compression, private
from p2pmr.files.access import Private
from p2pmr.files.disk import Disk
from p2pmr.files.file import File
from p2pmr.files.patterns import Entry, Matches, expand, unreadable
from p2pmr.files.rotated import rotation
from p2pmr.files.rotated.copies import compressed_copies, renamed_to, without_copies
from p2pmr.files.rotated.open_files import Writers
from p2pmr.files.rotated.rotation import END_BYTES
from p2pmr.values import printable

_FORMAT = 2
_PASSES = 5
_NAMED_IN_A_NOTE = 5
_LARGEST_PACKED_BUNDLE = 16 << 10
_LINE_ENDS = (b"\n", b"\r", b"\n\0", b"\r\0", b"\n\0\0\0", b"\r\0\0\0")  # also in UTF-16 and UTF-32


class Listing(msgspec.Struct, frozen=True):
    files: list[File]
    """In order of path."""
    notes: list[str] = []
    """Sentences on what was left out by rule."""
    unreadable: list[str] = []
    """A message for each file or folder that should have been read and cannot be."""
    unmatched: dict[int, str] = {}
    """A message for each pattern that matches nothing, by its place."""
    began: int = 0
    """When it was begun, in nanoseconds."""
    renamed: int = 0
    """When a name last came or went in one of its folders."""
    aliases: dict[bytes, bytes] = {}
    folders: list[bytes] = []
    """These two are as in `Matches`, and are given only `with_hidden`."""


Each = Callable[[Callable[[Entry], Any], list[Entry]], Iterable[Any]]


def list_files(
    fs: Disk,
    patterns: Sequence[str],
    bases: Sequence[Sequence[str]],
    exclude: Sequence[str] = (),
    each: Each = map,
    all_must_match: bool = True,
    with_hidden: bool = False,
) -> Listing:
    """Lists the files that match, each once though logs are rotated meanwhile.

    If a folder changed while it was listed, the patterns are matched again, and what is new is added.
    `each` is `map`, or a map that uses threads. Raises BadInput if no file can be read.
    """
    began = time.time_ns()
    found = expand(fs, patterns, bases, exclude, all_must_match, with_hidden)
    lister, latest, changed = _Lister(fs, found), found, set()
    for number in range(_PASSES):
        is_whole = lister.add(latest.files.values(), each)
        changed |= latest.changed_folders()
        if not changed or (number and is_whole):
            break
        with suppress(BadInput):  # all that a pattern matched has been rotated away
            latest = expand(fs, patterns, bases, exclude, False, with_hidden)
    files = sorted(without_copies(fs, lister.files, changed), key=lambda file: file.name)
    if not with_hidden and (copies := compressed_copies(fs, files)):
        files = [file for file in files if file not in copies]
        found.left_out.update({file.name: "a compressed copy of a file that is read" for file in copies})
    notes, unreadable_files = _notes(found.left_out), list(found.unreadable.values())
    if not (files or found.folders):
        why = "--exclude leaves no file to read" if exclude else "no such file"
        raise BadInput(_some(unreadable_files, "; ") or " ".join(notes) or f"{', '.join(patterns)}: {why}")
    return Listing(  # a name that is not UTF-8 is escaped, so that the listing can be stored and sent
        files,
        list(map(printable, notes)),
        list(map(printable, unreadable_files)),
        {place: printable(why) for place, why in found.unmatched.items() if place in latest.unmatched},
        began,
        time.time_ns() if changed else max((stamp[1] for stamp in found.stamps.values() if stamp), default=0),
        {os.fsencode(path): os.fsencode(first) for path, first in found.aliases.items() if with_hidden},
        list(map(os.fsencode, found.folders)),
    )


def matches(fs: Disk, patterns: Sequence[str], bases: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
    """Return the resolved path and the path of each match, in order. An unreadable folder is an error."""
    found = expand(fs, patterns, bases)
    for message in found.unreadable.values():
        raise BadInput(message)
    return [(entry.real, entry.path) for entry in sorted(found.files.values())]


class _Lister:
    """Opens and describes the files that were matched. What it cannot open goes into `found`."""

    def __init__(self, fs: Disk, found: Matches) -> None:
        self._fs, self._found, self._writers = fs, found, Writers()
        self._seen: set[tuple[str, int]] = set()
        self.files: list[File] = []

    def add(self, entries: Iterable[Entry], each: Each) -> bool:
        """Add the entries that are new. Return False if one was gone, since it may now have another name."""
        new = [entry for entry in entries if (entry.real, entry.inode) not in self._seen]
        is_whole = True
        for entry, file in zip(new, each(self._described, new), strict=True):
            if isinstance(file, FileNotFoundError) and entry.inode:
                is_whole = False
                continue
            self._seen.add((entry.real, entry.inode))
            if isinstance(file, File):
                self.files.append(file)
            elif isinstance(file, Private) and entry.real not in self._found.named:
                self._found.left_out[entry.path] = str(file)
            else:
                self._found.unreadable[entry.path] = str(unreadable(entry.path, file))
        return is_whole

    def _described(self, entry: Entry) -> File | OSError:
        """Describe the entry's file, under its new name if it was renamed since it was matched."""
        real = entry.real
        for _ in range(rotation.TRIES):
            file = self._opened(entry.path, real)
            if isinstance(file, File):
                if real == entry.real and entry.inode in (0, file.inode):
                    return file
                if entry.inode == file.inode:
                    self._seen.add((real, entry.inode))
                    return _renamed(entry, file)
            elif not (entry.inode and isinstance(file, FileNotFoundError)):
                return file
            now = rotation.renamed(self._fs, real, entry.inode)
            if isinstance(file, File) and now in (None, real):  # some filesystems give a folder other numbers
                self._seen.add((real, entry.inode))
                return file
            if now is None:
                return FileNotFoundError()
            real = now
        return OSError("it keeps being renamed")

    def _opened(self, path: str, real: str) -> File | OSError:
        try:
            if not real.startswith("/"):
                with self._fs.open(real) as stream:
                    return _object(path, real, stream)
            descriptor, status = self._fs.open_descriptor(real)
            try:
                return _on_disk(path, real, descriptor, status, self._writers, self._fs.is_served)
            finally:
                os.close(descriptor)
        except OSError as error:
            return error


def _renamed(entry: Entry, file: File) -> File:
    return renamed_to(msgspec.structs.replace(file, real=os.fsencode(entry.real)), os.fsdecode(file.real))


def _object(path: str, real: str, stream: Any) -> File:
    """Describe an object of an object store. Any change to it gives it another version."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    head = stream.read(min(size, END_BYTES))
    kind = compression.detect(path, head)
    other = "" if kind else compression.other_format(head)
    return File(
        os.fsencode(path), os.fsencode(real), size, kind, stream.version, zlib.crc32(head), other_format=other
    )


def _on_disk(
    path: str, real: str, descriptor: int, status: os.stat_result, writers: Writers, is_served: bool
) -> File:
    """Describe an open file. Raises Private for a bundle that would be served."""
    encoded = os.fsencode(path)
    names = encoded, encoded if real == path else os.fsencode(real)
    most = private.SEARCHED_BYTES if is_served else END_BYTES
    for _ in range(rotation.TRIES):
        start, size = 0, status.st_size
        claims_no_data = status.st_blocks == 0 and size in (0, os.sysconf("SC_PAGE_SIZE"))
        if claims_no_data and os.fstatvfs(descriptor).f_blocks == 0:
            return File(*names, None, compression.detect(path, b""), status.st_ino, 0)
        head = os.pread(descriptor, min(size, most), 0)
        kind = compression.detect(path, head)
        if not kind and head.startswith(b"\0\0\0\0"):
            start = after_zeros(descriptor, size)
            head = os.pread(descriptor, min(size - start, most), start)
        length = min(size - start, END_BYTES)
        tail = head[-END_BYTES:] if len(head) == size - start else os.pread(descriptor, length, size - length)
        if len(tail) == length:  # else it was emptied just now
            break
        status = os.fstat(descriptor)
    if is_served and private.holds_key(_unpacked_head(descriptor, kind, size) if kind else head):
        raise Private(private.HOLDS_KEY)
    other = "" if kind else compression.other_format(head)
    is_unended = bool(tail) and not (kind or other or tail.endswith(_LINE_ENDS))
    # In this order, since a writer may end the line and leave before it is looked for.
    is_unfinished = is_unended and (
        writers.is_at_work(descriptor, status) or os.fstat(descriptor).st_size != size
    )
    first, last = zlib.crc32(head[:END_BYTES]), zlib.crc32(tail)
    modified, device = status.st_mtime_ns, status.st_dev
    return File(*names, size, kind, status.st_ino, first, is_unfinished, start, last, modified, device, other)


def after_zeros(descriptor: int, size: int) -> int:
    """Return the offset of the first data, rounded down to a whole character of any encoding."""
    position = 0
    while position < size:
        try:
            position = min(size, os.lseek(descriptor, position, os.SEEK_DATA))
        except OSError as error:  # or else the filesystem does not know of holes
            if error.errno == errno.ENXIO:
                break
        if not (chunk := os.pread(descriptor, min(size - position, 1 << 20), position)):
            break
        if chunk != bytes(len(chunk)):
            return (position + len(chunk) - len(chunk.lstrip(b"\0"))) & ~3
        position += len(chunk)
    return size


def _unpacked_head(descriptor: int, kind: str, size: int) -> bytes:
    """Return the start of a small compressed file's content. A large one is checked when it is read."""
    with suppress(OSError):  # damage is reported when it is read
        if size <= _LARGEST_PACKED_BUNDLE:
            return next(filter(None, rotation.content(io.FileIO(descriptor, closefd=False), kind)), b"")
    return b""


def _notes(left_out: dict[str, str]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for path, why in sorted(left_out.items()):
        by_reason.setdefault(why, []).append(path)
    return [f"Left out {_some(paths)}: {why}." for why, paths in by_reason.items()]


def unfinished_notes(files: Iterable[File]) -> list[str]:
    """Return a note that names the files whose last line is not read, if there are any."""
    paths = [file.name for file in files if file.is_unfinished]
    return [f"Left out the last line of {_some(paths)}: it is still being written."] if paths else []


def _some(paths: Sequence[str], separator: str = ", ") -> str:
    more = len(paths) - _NAMED_IN_A_NOTE
    return separator.join(paths[:_NAMED_IN_A_NOTE]) + (f" and {more:,} more" if more > 0 else "")


def stored_listing(folder: str, patterns: Sequence[object], make: Callable[[], Listing]) -> Listing:
    """Return the first listing of `patterns` that any process stored in `folder`, making it if need be."""
    import hashlib

    path = os.path.join(folder, f"{hashlib.sha256(ascii(list(patterns)).encode()).hexdigest()}.v{_FORMAT}")
    try:
        if not os.path.exists(path):
            os.makedirs(folder, mode=0o700, exist_ok=True)
            with drafting(Path(path), replace=False) as draft:
                draft.write_bytes(msgspec.msgpack.encode(make()))
        with open(path, "rb") as stored:
            return msgspec.msgpack.decode(stored.read(), type=Listing)
    except OSError as error:
        raise BadInput(f"cannot keep the list of files in {folder}: {error.strerror}") from None
