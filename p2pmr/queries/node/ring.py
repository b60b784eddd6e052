"""Places peers on a ring of 160-bit addresses."""

import hashlib
import re
from functools import lru_cache

SIZE = 1 << 160


@lru_cache(maxsize=1 << 15)
def position(name: str) -> int:
    """Return the ring address of the peer called `name`."""
    return int.from_bytes(hashlib.sha1(name.encode(errors="surrogatepass"), usedforsecurity=False).digest())


def locate(address: str) -> int:
    """Return the ring address for a text: forty hex digits, `0x` and fewer, or else a peer's name."""
    is_hex = re.fullmatch(r"(?i)(0x)?[0-9a-f]{40}|0x[0-9a-f]{1,39}", address)
    return int(address, 16) if is_hex else position(address)


def spell(address: int) -> str:
    return f"{address:040x}"


def distance(one: int, other: int) -> int:
    """Return the distance between two addresses, the shorter way round."""
    return min((one - other) % SIZE, (other - one) % SIZE)


def shortcut_ranks(size: int) -> list[int]:
    """Return how many places ahead a peer keeps links, on a ring of `size` peers: 1, 2, 4 and so on."""
    return [1 << power for power in range((size - 1).bit_length())]
