"""Reading a listed file wherever rotation has put it.

A listed file stands for the bytes that it had, and not for its name. They are known by their length and by
checksums of their two ends. They are looked for under the same inode, and then in a copy, compressed or not.
Every read is checked afterwards, so bytes from after a truncation never get out.
"""

import errno
import io
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from p2pmr.files import compression
from p2pmr.files.access import Stamp, stamp_of
from p2pmr.files.disk import Disk
from p2pmr.files.file import File
from p2pmr.files.search import Place

END_BYTES = 1024
"""How much of each end of a file is in its checksums."""
TRIES = 20
_CLOCK_SLACK_NS = 2_000_000_000


class Changed(OSError):
    """The bytes that were listed are nowhere to be found."""

    def __init__(self, how: str = "replaced or cut short") -> None:
        super().__init__(errno.ESTALE, f"it was {how} after it was listed")


def opened(fs: Disk, file: File) -> Any:
    """Return a stream of the listed bytes of `file`. Reading raises OSError if they are gone."""
    if file.size is not None and not file.is_object:
        return _Following(fs, file)
    stream = fs.open(os.fsdecode(file.real))
    if getattr(stream, "version", file.inode) != file.inode:
        raise Changed
    return stream


def read_in_place(fs: Disk, file: File) -> bytes | None:
    """Return all the listed bytes of a file with no leading zeros, or None if it has moved or changed."""
    try:
        descriptor, _ = fs.open_descriptor(os.fsdecode(file.real), is_listed=True)
    except OSError:
        return None
    try:
        data = os.pread(descriptor, file.size or 0, 0)
        is_whole = len(data) == file.size and is_intact(file, descriptor, may_be_copy=False, whole=data)
        return data if is_whole else None
    finally:
        os.close(descriptor)


class _Following(io.RawIOBase):
    """A stream of a listed file that moves on to its copy if it is emptied between two reads."""

    def __init__(self, fs: Disk, file: File) -> None:
        self._fs, self._file, self._position = fs, file, 0
        self._stream: BinaryIO | None = None
        self._is_found = False
        self._checked: Stamp = None
        with suppress(OSError):  # `find` says why
            self._stream = io.FileIO(fs.open_descriptor(os.fsdecode(file.real), is_listed=True)[0])

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size or 0)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        if not size:
            return b""
        for _ in range(TRIES):
            if self._stream:
                data = os.pread(self._stream.fileno(), size, self._position)
                stamp = stamp_of(descriptor := self._stream.fileno())
                is_unchanged = stamp is not None and stamp == self._checked
                if is_unchanged or is_intact(self._file, descriptor, may_be_copy=self._is_found):
                    self._checked = stamp
                    self._position += len(data)
                    return data
            self.close()
            self._stream, self._is_found = find(self._fs, self._file).stream, True
        raise Changed

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = self._checked = None


def _ends(descriptor: int, start: int, size: int) -> tuple[bytes, bytes]:
    """Return the first and the last END_BYTES of the range from `start` to `size`."""
    length = min(size - start, END_BYTES)
    head = os.pread(descriptor, length, start)
    return head, head if size - start == length else os.pread(descriptor, length, size - length)


def _has_ends(file: File, descriptor: int, whole: bytes = b"") -> bool:
    head, tail = whole[:END_BYTES], whole[-END_BYTES:]
    if not whole:
        head, tail = _ends(descriptor, file.start, file.size or 0)
    return zlib.crc32(head) == file.head_checksum and file.tail_checksum in (None, zlib.crc32(tail))


def is_intact(file: File, descriptor: int, *, may_be_copy: bool, whole: bytes = b"") -> bool:
    """Say whether an open file starts with the listed bytes. `whole` holds them if they were just read."""
    status = os.fstat(descriptor)
    if status.st_size < (file.size or 0) or not _has_ends(file, descriptor, whole):
        return False
    if status.st_size == file.size and file.modified in (0, status.st_mtime_ns):
        return True  # whatever the inode, which may differ by host or by mount
    if status.st_ino != file.inode:
        return may_be_copy
    if status.st_size == file.size and not file.compression:  # a compressor sets the time when it is done
        if abs(time.time() - status.st_ctime) < 1:  # an append sets the time first, and then the size
            time.sleep(0.1)
        return os.fstat(descriptor).st_size > status.st_size
    return True


def find(fs: Disk, file: File) -> Place:
    """Open the file that now holds the listed bytes. Raises OSError if none does."""
    real = os.fsdecode(file.real)
    problem: OSError = Changed()
    try:
        if place := _tried(fs, file, real, may_be_copy=False):
            return place
    except FileNotFoundError:
        problem = Changed("deleted")
    except OSError as error:
        problem = error
    search = fs.search
    with suppress(OSError):  # listing a busy folder again for each of its files would take quadratic time
        if (path := search.last_seen(file)) and (place := _tried(fs, file, path, may_be_copy=True)):
            return place
    for _ in range(TRIES):
        before = search.names(fs.ls, os.path.dirname(real))
        for path in search.candidates(fs.ls, file):
            with suppress(OSError):
                if place := _tried(fs, file, path, may_be_copy=True) or _unpacked(fs, file, path):
                    return place
        if search.names(fs.ls, os.path.dirname(real)).by_inode == before.by_inode:
            break
    raise problem


def renamed(fs: Disk, real: str, inode: int) -> str | None:
    """Return the path that has this inode in the folder of `real`, if any has."""
    return fs.search.names(fs.ls, os.path.dirname(real)).by_inode.get(inode)


def _tried(fs: Disk, file: File, path: str, *, may_be_copy: bool) -> Place | None:
    stream = fs.open(path)
    status = os.fstat(stream.fileno())
    # Under the file's own name, another file of the same size is an edited version and no copy.
    is_edited = os.fsencode(path) == file.real and status.st_size == file.size
    if is_intact(
        file, stream.fileno(), may_be_copy=may_be_copy and not is_edited and _is_later(file, status)
    ):
        return Place(stream, path, status)
    stream.close()
    return None


def _is_later(file: File, status: os.stat_result) -> bool:
    """Say whether a file can be a copy made since the listing. Some tools round a copy's time."""
    return status.st_ctime_ns >= file.modified and status.st_mtime_ns >= file.modified - _CLOCK_SLACK_NS


def _unpacked(fs: Disk, file: File, path: str) -> Place | None:
    """Return the place of `file` if `path` is a compressed copy of it."""
    if not (fs.search.unpacked and fs.search.unpacked[0] == file):
        if file.compression or not (place := _unpack(fs, file, path)):
            return None
        fs.search.unpacked = file, place
    place = fs.search.unpacked[1]
    return place._replace(stream=io.FileIO(os.dup(place.stream.fileno())))


def content(stream: BinaryIO, kind: str) -> Iterator[bytes]:
    """Yield the content of a compressed file from its start."""
    stream.seek(0)
    return compression.decompress(kind, iter(partial(stream.read, 1 << 16), b""), 1 << 16)


def _unpack(fs: Disk, file: File, path: str) -> Place | None:
    import tempfile

    with fs.open(path) as packed, tempfile.TemporaryFile() as plain:
        status, kind = os.fstat(packed.fileno()), compression.detect(path, packed.read(END_BYTES))
        if not (kind and _is_later(file, status)):
            return None
        size, length = file.size or 0, 0
        for chunk in content(packed, kind):
            if length + len(chunk) > file.start:  # a hole stays a hole
                os.pwrite(plain.fileno(), chunk, length)
            passes_head = length < min(size, file.start + END_BYTES) <= length + len(chunk)
            length += len(chunk)
            if passes_head and zlib.crc32(_ends(plain.fileno(), file.start, size)[0]) != file.head_checksum:
                return None
            if length >= size:
                break
        if length < size or not _has_ends(file, plain.fileno()):
            return None
        os.utime(plain.fileno(), ns=(0, file.modified))  # it may have got the inode of the original
        return Place(io.FileIO(os.dup(plain.fileno())), path, status, True)
