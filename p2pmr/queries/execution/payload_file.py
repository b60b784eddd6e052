"""A map's side of a payload: a file whose blocks are fetched as they are read, and checked before that."""

import bisect
import io
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from p2pmr.errors import Failed
from p2pmr.queries.node import blocks
from p2pmr.queries.node.blocks import BLOCK_BYTES, PER_INDEX, PayloadInfo

READ_AHEAD_BLOCKS = 40
ALTERED = "the payload does not match its digest: a relay altered it, or it changed at the caller"

_decode = msgspec.msgpack.Decoder(list[bytes]).decode


class PayloadFile(io.RawIOBase):
    """`ask` is given the encoded numbers of the next blocks, and returns the first few of those blocks."""

    def __init__(self, info: PayloadInfo, ask: Callable[[bytes], bytes]) -> None:
        self._info, self._ask, self._offset = info, ask, 0
        self._expected: Sequence[int] = range(info.blocks)
        self._blocks: dict[int, bytes] = {}
        self._index_number, self._index = 0, b""

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Read ahead only in these ranges, each an offset and a size, so that the rest is not sent."""
        spans = (range(at // BLOCK_BYTES, (at + size - 1) // BLOCK_BYTES + 1) for at, size in ranges if size)
        self._expected = sorted({number for span in spans for number in span})

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (offset := offset + (0, self._offset, self._info.size)[whence]) < 0:
            raise ValueError(f"negative seek position {offset}")
        self._offset = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        with memoryview(buffer).cast("B") as view:
            piece = self.read_at(self._offset, len(view))
            view[: len(piece)] = piece
        self._offset += len(piece)
        return len(piece)

    def read_at(self, offset: int, size: int) -> memoryview:
        """Return at most `size` bytes from this offset, up to the end of their block."""
        if offset >= self._info.size:
            return memoryview(b"")
        number, start = divmod(offset, BLOCK_BYTES)
        while number not in self._blocks:
            self._fetch(number)
        return memoryview(self._blocks[number])[start : start + size]

    def _fetch(self, first: int) -> None:
        index, after = blocks.index_of(first), bisect.bisect_right(self._expected, first)
        ahead = self._expected[after : after + READ_AHEAD_BLOCKS]
        numbers = [index] * (index != self._index_number) + [first, *ahead]
        self._blocks = {}
        for number, block in zip(numbers, _decode(self._ask(msgspec.msgpack.encode(numbers))), strict=False):
            if number < 0:
                _check(block, self._info.digests, -1 - number)
                self._index_number, self._index = number, block
            elif blocks.index_of(number) == index:
                _check(block, self._index, number % PER_INDEX)
                if len(block) != min(BLOCK_BYTES, self._info.size - number * BLOCK_BYTES):
                    raise Failed("the payload is not of the size that its query says")
                self._blocks[number] = block


def _check(block: bytes, digests: bytes, place: int) -> None:
    if not blocks.matches(block, digests, place):
        raise Failed(ALTERED)
