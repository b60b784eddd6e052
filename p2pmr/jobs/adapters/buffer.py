"""Buffers the pairs that a Python mapper has yielded until they go to the shuffle."""

import struct
from collections.abc import Callable, Iterator
from itertools import compress, islice, pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.jobs import keys
from p2pmr.jobs.adapters.buffer_layouts import DECODED_BYTES, CountedPairs, DecodeAll, EncodedPairs, Flags
from p2pmr.jobs.adapters.reductions import Pair
from p2pmr.jobs.job import To
from p2pmr.jobs.shuffle import sorting

_MOST_AT_ONCE = 4096
# What CPython takes to hold these. Estimated, not measured, so that a retry spills at the same records.
_KEY_BYTES, _VALUE_BYTES, _COUNTED_BYTES = 220, 64, 10


class Contents(NamedTuple):
    """The keys of an emptied buffer, with their values and the number of values of each."""

    names: list[Any]
    items: pa.Array
    """The encoded values: all those of the first key, then those of the second, and so on."""
    counts: sorting.Integers


class Buffer:
    """Keeps pairs as counts while their values allow it, else encoded, and estimates their size."""

    def __init__(self, *, will_combine: bool) -> None:
        self._counted_bytes = _COUNTED_BYTES if will_combine else _VALUE_BYTES
        self.size = 0
        self.names_partitions = False
        self.refused: list[Pair] = []
        """A pair that would have taken this buffer past its limit, and so belongs in the next."""
        self._encode = values.encoder(plain=True)
        self._layout: CountedPairs | EncodedPairs = CountedPairs()
        self._at_once = 16

    @property
    def by_key(self) -> dict[Any, Any]:
        return self._layout.by_key

    @property
    def has_one_value(self) -> bool:
        return isinstance(self._layout, CountedPairs)

    def take_some(self, pairs: Iterator[Pair], limit: float) -> bool:
        """Take a few pairs, so as to stay near `limit`, and say whether there were any."""
        known, before = len(self.by_key), self.size
        taken = self._layout.take(islice(pairs, self._at_once), limit - self.size)
        if not (taken.some or taken.rejected):
            return False
        self.size += taken.size
        if taken.rejected:
            self._change_layout(taken.rejected, limit)
        self.size += self._at_once * (self._counted_bytes if self.has_one_value else _VALUE_BYTES)
        self._measure_last_keys(len(self.by_key) - known)
        is_small = self.size - before < limit / 64
        self._at_once = min(2 * self._at_once, _MOST_AT_ONCE) if is_small else max(1, self._at_once // 2)
        return True

    def close(self) -> sorting.Integers:
        """Take no more pairs, and return the number of values of each key."""
        return self._layout.close()

    def values_by_key(
        self, counts: sorting.Integers, wanted: Flags, decode: DecodeAll
    ) -> Iterator[Iterator[Any]]:
        """Return the values of each wanted key, as a reducer would see them."""
        return self._layout.values_by_key(counts, wanted, decode)

    def release(self, counts: sorting.Integers, wanted: Flags) -> Contents:
        """Empty the buffer, and return what it held for the wanted keys."""
        layout, self._layout = self._layout, CountedPairs()
        return Contents(
            list(compress(layout.by_key, wanted.tolist())), layout.items(counts, wanted), counts[wanted]
        )

    def _change_layout(self, pair: Pair, limit: float) -> None:
        layout = self._layout
        assert isinstance(layout, CountedPairs)
        self.size += layout.by_key.total() * (_VALUE_BYTES - self._counted_bytes)
        if self.size > limit:
            self.refused.append(pair)
            return
        self._layout = EncodedPairs(layout)
        self.size += self._layout.take([pair], limit).size

    def _measure_last_keys(self, number: int) -> None:
        latest = list(islice(reversed(self.by_key), number))
        kinds = set(map(type, latest))
        if kinds <= {str, bytes}:
            self.size += number * _KEY_BYTES + 3 * sum(map(len, latest))
        elif kinds <= {int, float}:
            self.size += number * _KEY_BYTES
        else:
            self.names_partitions |= To in kinds
            plain = [key.key if type(key) is To else key for key in latest] if To in kinds else latest
            try:
                self.size += number * 2 * _KEY_BYTES + 5 * len(self._encode(plain))
            except BadInput:
                list(map(keys.encode, plain))  # for the better message
                raise


def decode_all(count: int, data: Any, decode: Callable[[bytes], Any] = values.decode) -> list[Any]:
    """Return the `count` values whose encodings follow one another in `data`."""
    items: list[Any] = decode(b"".join([struct.pack(">BI", 0xDD, count), data]))
    return items


def decoded(items: pa.Array, decode: DecodeAll) -> Iterator[list[Any]]:
    """Yield the decoded values, a few at a time."""
    offsets, data = sorting.parts(items)
    for first, last in pairwise(sorting.cuts(offsets, DECODED_BYTES)):
        yield decode(last - first, data[offsets[first] : offsets[last]])
