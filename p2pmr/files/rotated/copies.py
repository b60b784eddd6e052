"""Counting a log once, though a listing caught it in the middle of its rotation.

It may then be listed under its old name and its new one, or beside a copy that is about to replace it.
A compressed copy may also stay beside it. Other files that are merely alike both count.
"""

import os
import re
import time
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import BinaryIO

from msgspec.structs import replace

from p2pmr.files import compression
from p2pmr.files.disk import Disk
from p2pmr.files.file import File
from p2pmr.files.rotated import open_files, rotation

_SETTLING_SECONDS = 0.5
"""From the end of a copy to the emptying or deleting of its original, at most."""
ROTATED_SUFFIX = re.compile(r"[._-]\d[\d_-]*$")


def without_copies(fs: Disk, files: Sequence[File], changed: set[str]) -> list[File]:
    """Return `files` with each log once. In the `changed` folders, names came or went meanwhile."""
    suspects = (
        {file for file in files if os.fsdecode(os.path.dirname(file.real)) in changed} if changed else set()
    )
    pairs = list(_fresh_pairs(files))
    unfinished = _unfinished_copies(fs, pairs)
    suspects.update(*pairs)
    moved = [file for file in suspects - unfinished if file.size is not None and not _is_in_place(fs, file)]
    kept = [file for file in files if file not in unfinished] if unfinished else list(files)
    if not (moved or changed):
        return kept
    # A moved file replaces whatever was listed under its new name, which may be just a part of it.
    names = {file.real for file in set(kept) - set(moved)}
    by_new_inode: dict[tuple[int, int], File] = {}
    lost, seen = [], set()
    for file in sorted(moved, key=lambda file: (bool(file.compression), -(file.size or 0), file.real)):
        # One that has no lines would be found in any file.
        if file.size == file.start or (key := (file.device, file.inode, file.head_checksum)) in seen:
            continue
        seen.add(key)
        try:
            place = rotation.find(fs, file)
        except OSError:
            if file.real not in names and os.path.lexists(file.real):
                lost.append(file)  # reading it will say so
            continue
        place.stream.close()
        is_renamed = place.status.st_ino == file.inode and not place.is_unpacked
        by_new_inode.setdefault(
            (place.status.st_dev, place.status.st_ino), renamed_to(file, place.real) if is_renamed else file
        )
    gone = set(moved)
    staying = {
        file.real: file for file in kept if file not in gone and (file.device, file.inode) not in by_new_inode
    }
    return [*staying.values(), *by_new_inode.values(), *lost]


def compressed_copies(fs: Disk, files: Sequence[File]) -> set[File]:
    """Return the compressed files that hold all or the start of another of their name, as after `gzip -k`."""
    by_name: dict[str, list[File]] = {
        compression.without_suffix(file.name): [] for file in files if file.compression
    }
    for file in sorted(files, key=lambda file: bool(file.compression)) if by_name else ():
        if file.size:
            by_name.get(compression.without_suffix(file.name), []).append(file)
    return {
        file
        for alike in by_name.values()
        for place, file in enumerate(alike)
        if file.compression and any(_starts_with(fs, other, file) for other in alike[:place])
    }


def _starts_with(fs: Disk, whole: File, part: File) -> bool:
    try:
        with closing(_content(fs, whole)) as chunks, closing(_content(fs, part)) as parts:
            ahead = bytearray()
            for wanted in parts:
                while len(ahead) < len(wanted) and (chunk := next(chunks, b"")):
                    ahead += chunk
                if not ahead.startswith(wanted):
                    return False
                del ahead[: len(wanted)]
            return True
    except OSError:  # reading it will say so
        return False


def _content(fs: Disk, file: File) -> Generator[bytes, None, None]:
    """Yield the listed content of a file, in chunks that are never empty."""
    with rotation.opened(fs, file) as stream:
        if file.compression:
            yield from filter(None, rotation.content(stream, file.compression))
            return
        left = file.size or 0
        while chunk := stream.read(min(left, 1 << 20)):
            left -= len(chunk)
            yield chunk


def renamed_to(file: File, real: str) -> File:
    """Return `file` under the new name `real`."""
    folder, name = os.path.split(os.fsencode(real))
    is_beside = (folder, os.path.basename(file.path)) == os.path.split(file.real)
    path = os.path.join(os.path.dirname(file.path), name) if is_beside else os.fsencode(real)
    return replace(file, path=path, real=os.fsencode(real))


def _is_in_place(fs: Disk, file: File) -> bool:
    try:
        status = os.stat(file.real)
        if (status.st_ino, status.st_size, status.st_mtime_ns) == (file.inode, file.size, file.modified):
            return True
        with fs.open(os.fsdecode(file.real)) as stream:
            is_intact = rotation.is_intact(file, stream.fileno(), may_be_copy=False)
        return is_intact and status.st_ino == file.inode
    except OSError:
        return False


def _fresh_pairs(files: Sequence[File]) -> Iterator[tuple[File, File]]:
    """Yield each file with any recent file that is named like a rotation of it."""
    since = time.time_ns() - open_files.RECENT_SECONDS * 1_000_000_000
    # A compressor gives its output the time of its input, so that of a compressed file says nothing.
    fresh = [file for file in files if file.modified > since or (file.modified and file.compression)]
    plain = {file.real: file for file in files if file.size and not file.compression} if fresh else {}
    for copy in fresh:
        folder, _, name = os.fsdecode(copy.real).rpartition("/")
        stem = compression.without_suffix(name)
        for earlier in {stem, ROTATED_SUFFIX.sub("", stem)} - {name}:
            for place in (folder, os.path.dirname(folder)):
                if original := plain.get(os.fsencode(f"{place}/{earlier}")):
                    yield original, copy


def _unfinished_copies(fs: Disk, pairs: Sequence[tuple[File, File]]) -> set[File]:
    """Return the copies that are still being made.

    Waits once, however many they are, so that the original of one that was just made has time to go.
    """
    seen, unfinished, ended = open_files.Writers(), set(), dict[File, float]()
    for original, copy in pairs:
        with suppress(OSError), rotation.find(fs, copy).stream as stream:
            changed = os.fstat(stream.fileno()).st_ctime
            if time.time() - changed > open_files.RECENT_SECONDS or not _starts_alike(
                fs, original, copy, stream
            ):
                continue
            if seen.is_copying((original.device, original.inode), (copy.device, copy.inode)):
                unfinished.add(copy)
            else:
                ended[copy] = changed
    age = time.time() - max(ended.values(), default=0)
    if age < _SETTLING_SECONDS:
        time.sleep(_SETTLING_SECONDS - max(age, 0))
    for copy in ended:
        with suppress(OSError), rotation.find(fs, copy).stream as stream:
            status = os.fstat(stream.fileno())
            # A copy that has grown is known by that alone, as another user's processes cannot be seen.
            if status.st_size != copy.size and (copy.compression or status.st_uid != os.geteuid()):
                unfinished.add(copy)
    return unfinished


def _starts_alike(fs: Disk, original: File, copy: File, stream: BinaryIO) -> bool:
    if copy.compression:
        try:
            head = next(filter(None, rotation.content(stream, copy.compression)), b"")
        except OSError:  # too little of it is written to tell
            return os.fsdecode(original.real) == compression.without_suffix(os.fsdecode(copy.real))
        length = min((original.size or 0), rotation.END_BYTES)
        return bool(original.start) or zlib.crc32(head[:length]) == original.head_checksum
    length = min(copy.size or 0, original.size or 0, original.start + rotation.END_BYTES) - original.start
    with rotation.opened(fs, original) as source:
        source.seek(original.start)
        return length <= 0 or bool(source.read(length) == os.pread(stream.fileno(), length, original.start))
