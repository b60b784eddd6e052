"""The ring of 160-bit addresses."""

import hashlib
import re
from functools import lru_cache

SIZE = 1 << 160


@lru_cache(maxsize=1 << 15)
def position(name: str) -> int:
    """The ring address of the peer called `name`."""
    return int.from_bytes(hashlib.sha1(name.encode(errors="surrogatepass"), usedforsecurity=False).digest())


def locate(address: str) -> int:
    """Forty hex digits, or `0x` and fewer, stand for themselves. Any other text is a name."""
    return (
        int(address, 16)
        if re.fullmatch(r"(?i)(0x)?[0-9a-f]{40}|0x[0-9a-f]{1,39}", address)
        else position(address)
    )


def spell(address: int) -> str:
    return f"{address:040x}"


def distance(one: int, other: int) -> int:
    """The shorter way round."""
    return min((one - other) % SIZE, (other - one) % SIZE)


def shortcut_ranks(size: int) -> list[int]:
    """How many places ahead a peer keeps links, on a ring of `size` peers: 1, 2, 4 and so on."""
    return [1 << power for power in range((size - 1).bit_length())]
