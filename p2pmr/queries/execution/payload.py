"""A caller's side of a payload: its digests, and its blocks as peers ask for them."""

import os
import stat
from collections.abc import Callable
from hashlib import sha256

from p2pmr.errors import BadInput
from p2pmr.files.copying.sources import Sources, status_of
from p2pmr.queries.node import blocks
from p2pmr.queries.node.blocks import BLOCK_BYTES

Read = Callable[[int, int], bytes]
"""A function that is given an offset and a size, and returns those bytes, or as many as there are."""
Report = Callable[[int, int], object]
"""A function that is given the bytes done, and the bytes in all."""


class Payload:
    """Bytes that can be read in any order, and more than once. Making one reads them all, for the digests."""

    def __init__(self, size: int, read: Read, hashed: Report | None = None) -> None:
        self.sent: Report | None = None
        """Is told of each block that is sent."""
        self._read, index = read, bytearray()
        for offset in range(0, size, BLOCK_BYTES):
            index += sha256(read(offset, BLOCK_BYTES)).digest()
            if hashed:
                hashed(offset, size)
        self._index = bytes(index)
        self.info = blocks.described(size, self._index)

    def block(self, number: int) -> bytes:
        if number < 0:
            return blocks.index_block(self._index, number)
        if self.sent:
            self.sent(min((number + 1) * BLOCK_BYTES, self.info.size), self.info.size)
        return self._read(number * BLOCK_BYTES, BLOCK_BYTES)


PayloadLike = bytes | bytearray | memoryview | os.PathLike[str] | Payload


def payload_of(given: PayloadLike | None) -> Payload | None:
    """Return the payload that holds these bytes, or the bytes of this file."""
    if given is None or isinstance(given, Payload):
        return given
    if isinstance(given, bytes | bytearray | memoryview):
        view = memoryview(given).cast("B")
        return Payload(len(view), lambda offset, size: bytes(view[offset : offset + size]))
    if not isinstance(given, os.PathLike):
        raise BadInput(f"a payload is bytes, or a file given as a pathlib.Path, not {type(given).__name__}")
    status = status_of(path := os.fsencode(given))
    if not stat.S_ISREG(status.st_mode):
        raise BadInput(f"a payload must be a regular file, and {os.fspath(given)} is not")
    (file := Sources()).add(path, status)
    return Payload(file.size, file.read)
