"""The pairs that a Python mapper has yielded, grouped by key. These loops are where a job's time goes."""

import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, compress, islice, pairwise, repeat, starmap
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from p2pmr import values
from p2pmr.bulk import keys, sorting
from p2pmr.bulk.calling import Pair, Pairs
from p2pmr.errors import BadInput
from p2pmr.job import To

_RUN_VALUES = 256
_MOST_AT_ONCE = 4096
# What CPython takes to hold these. Estimated, not measured, so that a retry spills at the same records.
_KEY_BYTES, _VALUE_BYTES, _TALLIED_BYTES = 220, 64, 10
_NOTHING: Any = object()

Encode = Callable[[Any], bytes]
DecodeAll = Callable[[int, Any], list[Any]]


class Held(NamedTuple):
    names: list[Any]
    items: list[Any]
    """The values as they are kept: all those of the first key, then those of the second, and so on."""
    counts: sorting.Integers


class Buffer:
    """An int is kept as it is. Any other value is encoded at once, since its maker may go on to change it.

    While every value is one and the same int, as in `yield word, 1`, the keys are only tallied.
    """

    def __init__(self, *, will_combine: bool) -> None:
        self._tallied_bytes = _TALLIED_BYTES if will_combine else _VALUE_BYTES
        self.size = 0
        self._has_encoded = self.names_partitions = False
        self._encode = values.encoder()
        self._constant: Any = _NOTHING
        self._tally: Counter[Any] | None = Counter()
        self._groups: defaultdict[Any, list[int | bytes]] = defaultdict(list)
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

    def counts(self) -> sorting.Integers:
        """The number of values of each key."""
        counts = map(len, self._groups.values()) if self._tally is None else self._tally.values()
        return np.fromiter(counts, np.int64, len(self.by_key))

    def opened(
        self, counts: sorting.Integers, wanted: list[bool], decode: DecodeAll
    ) -> Iterator[Iterator[Any]]:
        """The values of each wanted key, as a reducer would see them. `counts` are those of these keys."""
        if self._tally is not None:
            return map(repeat, repeat(self._constant), counts.tolist())
        lists = compress(self._groups.values(), wanted)
        if not self._has_encoded:
            return map(iter, lists)
        totals = np.append(0, np.cumsum(counts))

        def neighbours(first: int, last: int) -> Iterator[Iterator[Any]]:
            """Most keys have so few values that to decode them apart would take most of the time."""
            items = decoded(chain.from_iterable(list(islice(lists, last - first))), self._encode, decode)
            edges = (totals[first:last] - totals[first]).tolist()
            few = list(islice(items, edges[-1]))
            return chain([iter(few[a:b]) for a, b in pairwise(edges)], [items])

        return chain.from_iterable(starmap(neighbours, pairwise(sorting.cuts(totals, _RUN_VALUES))))

    def release(self, counts: sorting.Integers, wanted: npt.NDArray[np.bool_] | None = None) -> Held:
        """Empty the buffer, and give what it held for all keys, or for those that are wanted."""
        flags = [True] * len(counts) if wanted is None else wanted.tolist()
        names, counts = list(compress(self.by_key, flags)), counts if wanted is None else counts[wanted]
        if self._tally is None:
            items = list(chain.from_iterable(compress(self._groups.values(), flags)))
        else:
            items = [self._constant] * int(counts.sum())
        self.by_key.clear()
        return Held(names, items, counts)

    @property
    def has_one_value(self) -> bool:
        return self._tally is not None

    @property
    def by_key(self) -> dict[Any, Any]:
        return self._groups if self._tally is None else self._tally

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
        try:
            self._tally.update(seen)
        except TypeError:
            list(map(keys.encode, seen))  # for the better message
            raise
        if other:
            self._groups.update((key, [constant] * count) for key, count in self._tally.items())
            self._tally = None
            self._group([other], float("inf"))
        return bool(seen or other)

    def _group(self, pairs: Pairs, limit: float) -> bool:
        groups, encode, size = self._groups, self._encode, self.size
        key = _NOTHING
        try:
            for key, value in pairs:
                if type(value) is int:
                    groups[key].append(value)
                else:
                    groups[key].append(data := encode(value))
                    size += 2 * len(data) + 16
                    if size > limit:
                        break
        except TypeError:
            if isinstance(key, list | dict | set | bytearray):
                raise keys.not_a_key(key) from None
            raise
        self._has_encoded |= size != self.size
        self.size = size
        return key is not _NOTHING

    def _measure_last_keys(self, count: int) -> None:
        latest = list(islice(reversed(self.by_key), count))
        kinds = set(map(type, latest))
        if kinds <= {str, bytes}:
            self.size += count * _KEY_BYTES + 3 * sum(map(len, latest))
        elif kinds <= {int, float}:
            self.size += count * _KEY_BYTES
        else:
            self.names_partitions |= To in kinds
            plain = [key.key if type(key) is To else key for key in latest]
            try:
                self.size += count * 2 * _KEY_BYTES + 5 * len(self._encode(plain))
            except BadInput:
                list(map(keys.encode, plain))  # for the better message
                raise


def packed(items: list[Any], encode: Encode) -> tuple[sorting.Integers, Any]:
    """The offsets and bytes of kept values, each encoded."""
    kinds = set(map(type, items))
    if kinds == {int}:
        with suppress(OverflowError):
            return _packed_integers(np.fromiter(items, np.int64, len(items)))
    if int in kinds:
        items = [item if type(item) is bytes else encode(item) for item in items]
    return sorting.parts(sorting.binary(items))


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


def decoded(items: Iterable[Any], encode: Encode, decode: DecodeAll = decode_all) -> Iterator[Any]:
    """Kept values, a few at a time."""
    rest = iter(items)

    def run() -> list[Any]:
        some = [item if type(item) is bytes else encode(item) for item in islice(rest, _RUN_VALUES)]
        return decode(len(some), b"".join(some)) if some else []

    return chain.from_iterable(iter(run, []))
