"""The pairs that a Python mapper has yielded, by key. These loops are where a job's time goes."""

import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, compress, count, islice, pairwise, repeat, starmap
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from p2pmr import values
from p2pmr.bulk import keys, sorting
from p2pmr.bulk.calling import Pair, Pairs
from p2pmr.errors import BadInput
from p2pmr.job import To

DECODED_BYTES = 128 << 10
"""So many bytes of encoded values become Python objects at a time."""
_MOST_AT_ONCE = 4096
# What CPython takes to hold these. Estimated, not measured, so that a retry spills at the same records.
_KEY_BYTES, _VALUE_BYTES, _TALLIED_BYTES = 220, 64, 10
_NOTHING: Any = object()

Encode = Callable[[Any], bytes]
DecodeAll = Callable[[int, Any], list[Any]]
Flags = npt.NDArray[np.bool_]


class Held(NamedTuple):
    names: list[Any]
    items: pa.Array
    """The encoded values: all those of the first key, then those of the second, and so on."""
    counts: sorting.Integers


class Buffer:
    """Values are encoded at once, since their maker may go on to change them.

    They are kept in arrays, beside the numbers of their keys. A list for each key would scatter them over
    the memory, and fetching them from there takes longer than all the rest.
    While every value is one and the same int, as in `yield word, 1`, the keys are only tallied.
    """

    def __init__(self, *, will_combine: bool) -> None:
        self._tallied_bytes = _TALLIED_BYTES if will_combine else _VALUE_BYTES
        self.size = 0
        self.names_partitions = False
        self._encode = values.encoder()
        self._constant: Any = _NOTHING
        self._tally: Counter[Any] | None = Counter()
        self._numbers: defaultdict[Any, int] = defaultdict(count().__next__)
        self._owners: list[npt.NDArray[np.uint32]] = []
        self._items: list[pa.Array] = []
        self._order: sorting.Integers = np.arange(0)
        self._at_once = 16

    def take_some(self, pairs: Iterator[Pair], limit: float) -> bool:
        """Few enough to stay near `limit`. Says whether there was any pair."""
        known, before, some = len(self.by_key), self.size, islice(pairs, self._at_once)
        if not (self._group(some, limit) if self._tally is None else self._count(some)):
            return False
        self.size += self._at_once * (_VALUE_BYTES if self._tally is None else self._tallied_bytes)
        self._measure_last_keys(len(self.by_key) - known)
        is_small = self.size - before < limit / 64
        self._at_once = min(2 * self._at_once, _MOST_AT_ONCE) if is_small else max(1, self._at_once // 2)
        return True

    def close(self) -> sorting.Integers:
        """Take no more pairs. Gives the number of values of each key."""
        if self._tally is not None:
            return np.fromiter(self._tally.values(), np.int64, len(self._tally))
        owners, self._owners = np.concatenate(self._owners), []
        self._items = [pa.concat_arrays(self._items)]
        self._order = sorting.order_of_numbers(owners)
        return np.bincount(owners)

    def opened(self, counts: sorting.Integers, wanted: Flags, decode: DecodeAll) -> Iterator[Iterator[Any]]:
        """The values of each wanted key, as a reducer would see them."""
        if self._tally is not None:
            return map(repeat, repeat(self._constant), counts[wanted].tolist())
        items, totals = self._items_of(counts, wanted), np.append(0, np.cumsum(counts[wanted]))
        offsets, data = sorting.parts(items)

        def neighbours(first: int, last: int) -> Iterator[Iterator[Any]]:
            """Most keys have few values, which are decoded together. The last may have any number."""
            start, end = totals[first], totals[last - 1]
            few = decode(end - start, data[offsets[start] : offsets[end]])
            lists = [few[a:b] for a, b in pairwise((totals[first:last] - start).tolist())]
            return chain(map(iter, lists), [chain.from_iterable(decoded(items[end : totals[last]], decode))])

        edges = sorting.cuts(offsets[totals], DECODED_BYTES)
        return chain.from_iterable(starmap(neighbours, pairwise(edges)))

    def release(self, counts: sorting.Integers, wanted: Flags) -> Held:
        """Empty the buffer, and give what it held for the keys that are wanted."""
        held = Held(
            list(compress(self.by_key, wanted.tolist())), self._items_of(counts, wanted), counts[wanted]
        )
        self.by_key.clear()
        self._items.clear()
        self._order = np.arange(0)
        return held

    def _items_of(self, counts: sorting.Integers, wanted: Flags) -> pa.Array:
        if self._tally is None:
            return sorting.take(self._items[0], self._order[np.repeat(wanted, counts)])
        return self._constants(int(counts[wanted].sum()))

    def _constants(self, times: int) -> pa.Array:
        item = self._encode(self._constant)
        return sorting.from_parts(np.arange(times + 1) * len(item), item * times)

    @property
    def has_one_value(self) -> bool:
        return self._tally is not None

    @property
    def by_key(self) -> dict[Any, Any]:
        return self._numbers if self._tally is None else self._tally

    def _count(self, pairs: Pairs) -> bool:
        assert self._tally is not None
        constant, seen, other = self._constant, [], None
        for key, value in pairs:
            if value is not constant:
                if constant is not _NOTHING or type(value) is not int:
                    other = key, value
                    break
                constant = self._constant = value
            seen.append(key)
        with _explaining(seen):
            self._tally.update(seen)
        if other:
            if self._tally:
                counts = self.close()
                self._owners.append(np.repeat(self._numbers_of(self._tally), counts))
                self._items.append(self._constants(int(counts.sum())))
                self.size += int(counts.sum()) * (_VALUE_BYTES - self._tallied_bytes)
            self._tally = None
            self._group([other], float("inf"))
        return bool(seen or other)

    def _group(self, pairs: Pairs, limit: float) -> bool:
        items: list[int | bytes] = []
        names, encode, size = [], self._encode, self.size
        for key, value in pairs:
            names.append(key)
            if type(value) is int:
                items.append(value)
            else:
                items.append(data := encode(value))
                size += 2 * len(data) + 16
                if size > limit:
                    break
        self.size = size
        if names:
            self._owners.append(self._numbers_of(names))
            self._items.append(packed(items, encode))
        return bool(names)

    def _numbers_of(self, names: Collection[Any]) -> npt.NDArray[np.uint32]:
        with _explaining(names):
            return np.fromiter(map(self._numbers.__getitem__, names), np.uint32, len(names))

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


@contextmanager
def _explaining(names: Iterable[Any]) -> Iterator[None]:
    """Says which of `names` is no key, where Python would only call a type unhashable."""
    try:
        yield
    except TypeError:
        list(map(keys.encode, names))
        raise


def packed(items: list[Any], encode: Encode) -> pa.Array:
    """From values that are encoded already, unless they are ints."""
    kinds = set(map(type, items))
    if kinds == {int}:
        with suppress(OverflowError):
            return sorting.from_parts(*_packed_integers(np.fromiter(items, np.int64, len(items))))
    if int in kinds:
        items = [item if type(item) is bytes else encode(item) for item in items]
    return sorting.binary(items)


def _packed_integers(numbers: sorting.Integers) -> tuple[sorting.Integers, Any]:
    """All at one width, in MessagePack's forms for 32 and 64 bits."""
    fits = numbers.min() >= -(1 << 31) and numbers.max() < 1 << 31
    rows = np.empty(len(numbers), [("tag", "u1"), ("number", ">i4" if fits else ">i8")])
    rows["tag"], rows["number"] = 0xD2 if fits else 0xD3, numbers
    return np.arange(0, rows.nbytes + 1, rows.itemsize), rows.view(np.uint8)


def decode_all(count: int, data: Any, decode: Callable[[bytes], Any] = values.decode) -> list[Any]:
    """Of encoded values that follow one another."""
    items: list[Any] = decode(b"".join([struct.pack(">BI", 0xDD, count), data]))
    return items


def decoded(items: pa.Array, decode: DecodeAll) -> Iterator[list[Any]]:
    """Encoded values, a few at a time."""
    offsets, data = sorting.parts(items)
    for first, last in pairwise(sorting.cuts(offsets, DECODED_BYTES)):
        yield decode(last - first, data[offsets[first] : offsets[last]])
