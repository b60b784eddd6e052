"""Says how a payload is cut into blocks, and how their digests are signed with the query.

Data blocks are numbered from 0. Their SHA-256 digests, end to end, are cut into index blocks of the same
size, numbered from -1 down. The query holds the digests of those. So any block can be checked alone.
"""

from hashlib import sha256
from typing import Annotated

from msgspec import Meta, Struct

BLOCK_BYTES = 128 << 10
DIGEST_BYTES = 32
PER_INDEX = BLOCK_BYTES // DIGEST_BYTES


class PayloadInfo(Struct, frozen=True, gc=False, array_like=True):
    """What a query says of its payload."""

    size: Annotated[int, Meta(ge=0)]
    digests: bytes
    """The digests of the index blocks, end to end."""

    @property
    def blocks(self) -> int:
        return -(-self.size // BLOCK_BYTES)

    def has(self, number: int) -> bool:
        return -(len(self.digests) // DIGEST_BYTES) <= number < self.blocks


def index_of(number: int) -> int:
    """Return the number of the index block that has this data block's digest."""
    return -1 - number // PER_INDEX


def index_block(index: bytes, number: int) -> bytes:
    return index[(-1 - number) * BLOCK_BYTES : -number * BLOCK_BYTES]


def described(size: int, index: bytes) -> PayloadInfo:
    """Return the description of a payload, given the digests of all its data blocks."""
    starts = range(0, len(index), BLOCK_BYTES)
    return PayloadInfo(size, b"".join(sha256(index[at : at + BLOCK_BYTES]).digest() for at in starts))


def matches(block: bytes, digests: bytes, place: int) -> bool:
    return sha256(block).digest() == digests[place * DIGEST_BYTES : (place + 1) * DIGEST_BYTES]
