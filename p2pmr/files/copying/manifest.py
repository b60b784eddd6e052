"""Lists what a copy sends. Its payload is the encoded list, and then the bytes of each file in that order."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from typing import Annotated, Literal

import msgspec

from p2pmr.errors import BadInput
from p2pmr.files.copying.sources import Sources, status_of, unreadable
from p2pmr.files.copying.tree import TOP
from p2pmr.files.exclusions import Exclusions

READ_BYTES = 1 << 20


class Entry(msgspec.Struct, gc=False, array_like=True, omit_defaults=True):
    kind: Literal["file", "folder", "link"]
    path: bytes
    """Relative to the destination. A folder comes before all that it holds."""
    mode: Annotated[int, msgspec.Meta(ge=0, le=0o7777)]
    size: Annotated[int, msgspec.Meta(ge=0)] = 0
    content: bytes = b""
    """A file's SHA-256, or a link's target."""


encode = msgspec.msgpack.encode
decode = msgspec.msgpack.Decoder(list[Entry]).decode


def scan(source: bytes, name: bytes, files: Sources, excluded: Exclusions) -> Iterator[Entry]:
    """Yield the entries of a source that is to be called `name`, and add its files to `files`.

    The source itself is followed if it is a link. The links in a folder are not.
    """
    waiting = [(source, name)]
    while waiting:
        path, relative = waiting.pop()
        if excluded.globs and relative != TOP and excluded.cover(os.fsdecode(relative), False):
            continue
        status = status_of(path, follow=path is source)
        mode = stat.S_IMODE(status.st_mode)
        try:
            if stat.S_ISREG(status.st_mode):
                files.add(path, status)
                yield Entry("file", relative, mode, status.st_size)
            elif stat.S_ISLNK(status.st_mode):
                yield Entry("link", relative, 0, 0, os.readlink(path))
            elif stat.S_ISDIR(status.st_mode):
                yield Entry("folder", relative, mode)
                prefix = b"" if relative == TOP else relative + b"/"
                names = sorted(os.listdir(path), reverse=True)
                waiting += [(os.path.join(path, each), prefix + each) for each in names]
            else:
                raise BadInput(f"cannot copy {os.fsdecode(path)}: it is not a file, a folder or a link")
        except OSError as error:
            raise unreadable(path, error) from None


def add_digests(entries: list[Entry], files: Sources, report: Callable[[int], object]) -> None:
    """Fill in the digest of each file. `report` is told how many bytes have been read."""
    offset = 0
    for entry in entries:
        if entry.kind == "file":
            digest, end = hashlib.sha256(), offset + entry.size
            while offset < end:
                digest.update(piece := files.read(offset, min(READ_BYTES, end - offset)))
                report(offset := offset + len(piece))
            entry.content = digest.digest()
