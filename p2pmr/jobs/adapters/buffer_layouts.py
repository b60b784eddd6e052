"""The two layouts in which a buffer keeps pairs by key. These loops are where a job's time goes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count, pairwise, repeat, starmap
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from p2pmr import values
from p2pmr.jobs import keys
from p2pmr.jobs.adapters.reductions import NOT_PAIRS, Pair, Pairs, as_pair, not_a_pair
from p2pmr.jobs.shuffle import sorting

DECODED_BYTES = 128 << 10
"""How many bytes of encoded values become Python objects at a time."""
_NOTHING: Any = object()

DecodeAll = Callable[[int, Any], list[Any]]
Flags = npt.NDArray[np.bool_]


class Taken(NamedTuple):
    """The result of giving a layout some pairs."""

    some: bool
    rejected: Pair | None = None
    """The pair at which the layout stopped, since it cannot hold such a value."""
    size: int = 0
    """The bytes that these values take beyond the fixed cost of a value."""


class CountedPairs:
    """Keeps a count for each key, as long as every value is the same int, as in `yield word, 1`."""

    def __init__(self) -> None:
        self.by_key: Counter[Any] = Counter()
        self.constant: Any = _NOTHING

    def take(self, pairs: Pairs, room: float) -> Taken:
        constant, seen, other = self.constant, [], None
        for pair in pairs:
            key, value = pair
            if value is not constant:
                if isinstance(pair, NOT_PAIRS):  # only here, since text never ends in the constant
                    raise not_a_pair(pair)
                if constant is not _NOTHING or type(value) is not int:
                    other = key, value
                    break
                constant = self.constant = value
            try:
                seen.append(pair[0])  # the cheapest test that it is no set
            except (TypeError, KeyError):
                if isinstance(pair, NOT_PAIRS):
                    raise not_a_pair(pair) from None
                seen.append(key)
        with _explaining(seen):
            self.by_key.update(keys.for_dict(seen))
        return Taken(bool(seen), other)

    def close(self) -> sorting.Integers:
        return np.fromiter(self.by_key.values(), np.int64, len(self.by_key))

    def values_by_key(
        self, counts: sorting.Integers, wanted: Flags, decode: DecodeAll
    ) -> Iterator[Iterator[Any]]:
        return map(repeat, repeat(self.constant), counts[wanted].tolist())

    def items(self, counts: sorting.Integers, wanted: Flags) -> pa.Array:
        item, times = values.encode(self.constant), int(counts[wanted].sum())
        return sorting.from_parts(np.arange(times + 1) * len(item), item * times)


class EncodedPairs:
    """Keeps values of any type. Each is encoded at once, since its maker may go on to change it.

    They lie in one array, beside the numbers of their keys. A list for each key would scatter them over the
    memory, and to fetch them from there takes longer than all the rest.
    """

    def __init__(self, earlier: CountedPairs) -> None:
        self.by_key: defaultdict[Any, int] = defaultdict(count().__next__)
        self._encode = values.encoder()
        # These grow in place, where a list of arrays would have to be copied into one.
        self._owners, self._offsets, self._data = bytearray(), bytearray(8), bytearray()
        self._order: sorting.Integers = np.arange(0)
        if len(counts := earlier.close()):
            self._keep(np.repeat(self._numbers_of(earlier.by_key), counts), earlier.items(counts, counts > 0))

    def take(self, pairs: Pairs, room: float) -> Taken:
        names, items, encode, size = [], [], self._encode, 0
        for pair in pairs:
            key, value = pair if type(pair) is tuple else as_pair(pair)
            names.append(key)
            if (kind := type(value)) is int:
                items.append(encode(value))
            else:
                items.append(data := encode([*value] if kind is tuple else value))  # a list is quicker
                size += 3 * len(data)
                if size > room:
                    break
        if names:
            self._keep(self._numbers_of(keys.for_dict(names)), sorting.binary(items))
        return Taken(bool(names), size=size)

    def close(self) -> sorting.Integers:
        owners = np.frombuffer(self._owners, np.uint32)
        # Several times quicker than a stable `argsort`.
        self._order = owners.astype(np.int64) << 32 | np.arange(len(owners))
        self._order.sort()
        self._order &= (1 << 32) - 1
        return np.bincount(owners)

    def values_by_key(
        self, counts: sorting.Integers, wanted: Flags, decode: DecodeAll
    ) -> Iterator[Iterator[Any]]:
        rows, totals = self._order[np.repeat(wanted, counts)], np.append(0, np.cumsum(counts[wanted]))
        items, sizes = self._all(), np.zeros(len(rows) + 1, np.int64)
        np.cumsum(np.diff(np.frombuffer(self._offsets, np.int64))[rows], out=sizes[1:])

        def between(start: int, end: int) -> list[Any]:
            return decode(end - start, sorting.parts(sorting.take(items, rows[start:end]))[1])

        def neighbours(first: int, last: int) -> Iterator[Iterator[Any]]:
            """Return the values of some consecutive keys.

            Most keys have few values, which are decoded together. The last may have any number.
            """
            start, middle, end = totals[first], totals[last - 1], totals[last]
            few = between(start, middle)
            lists = [few[a:b] for a, b in pairwise((totals[first:last] - start).tolist())]
            edges = middle + np.array(sorting.cuts(sizes[middle : end + 1], DECODED_BYTES))
            return chain(map(iter, lists), [chain.from_iterable(starmap(between, pairwise(edges)))])

        return chain.from_iterable(starmap(neighbours, pairwise(sorting.cuts(sizes[totals], DECODED_BYTES))))

    def items(self, counts: sorting.Integers, wanted: Flags) -> pa.Array:
        return sorting.take(self._all(), self._order[np.repeat(wanted, counts)])

    def _all(self) -> pa.Array:
        return sorting.from_parts(np.frombuffer(self._offsets, np.int64), self._data)

    def _keep(self, owners: npt.NDArray[np.uint32], items: pa.Array) -> None:
        offsets, data = sorting.parts(items)
        self._owners += owners.data
        self._offsets += (offsets[1:] + len(self._data)).data
        self._data += data.data

    def _numbers_of(self, names: Collection[Any]) -> npt.NDArray[np.uint32]:
        with _explaining(names):
            return np.fromiter(map(self.by_key.__getitem__, names), np.uint32, len(names))


@contextmanager
def _explaining(names: Iterable[Any]) -> Iterator[None]:
    """Say in an error which of `names` is no key, where Python would only call a type unhashable."""
    try:
        yield
    except TypeError:
        list(map(keys.encode, names))
        raise
