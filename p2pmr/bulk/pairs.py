"""The shuffle's adapter for Python keys and values.

A row of the shuffle holds one key and a run of its values, encoded as `[key, [value, ...]]`.
"""

import operator
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, pairwise, starmap
from typing import Any

import numpy as np
import pyarrow as pa

from p2pmr import values
from p2pmr.bulk import keys, shuffle, sorting, tables
from p2pmr.bulk.calling import Pair, Pairs, Reduction, generating, optional
from p2pmr.bulk.context import Context
from p2pmr.bulk.segments import SORT
from p2pmr.errors import BadInput
from p2pmr.job import Step, To

PAYLOAD = "payload"
BUFFER_SHARE = 0.6
"""Of the memory budget."""
# What CPython takes to hold these. Estimated, not measured, so that a retry spills at the same records.
_KEY_BYTES, _VALUE_BYTES = 220, 40
_RUN_VALUES, _RUN_BYTES = 4096, 32 << 10
_DECODED_BYTES = 128 << 10
_NOTHING: Any = object()
_array_header = struct.Struct(">BI").pack

Groups = defaultdict[Any, list[int | bytes]]
"""An int stands for itself. Any other value is encoded at once, since its maker may go on to change it."""


class PairShuffle:
    def __init__(self, context: Context, step: Step, reduction: Reduction) -> None:
        self._context, self._step, self._reduction = context, step, reduction
        self._encode = values.encoder()
        self._groups: Groups = defaultdict(list)
        self._size = 0
        self._has_encoded = False

    def add(self, pairs: Pairs) -> None:
        pairs, count = iter(pairs), 16
        limit = self._context.memory * BUFFER_SHARE
        while True:
            known, before = len(self._groups), self._size
            if not self._fill(self._groups, islice(pairs, count), limit):
                return
            self._size += count * _VALUE_BYTES + self._size_of_last_keys(len(self._groups) - known)
            count = min(2 * count, 8192) if self._size - before < limit / 64 else max(1, count // 2)
            self._context.tick()
            if self._size > limit:
                self.finish()

    def add_columns(self, key: pa.Array, value: pa.Array) -> None:
        self.add(zip(tables.to_python(key), tables.to_python(value), strict=True))

    def _fill(self, groups: Groups, pairs: Pairs, limit: float) -> bool:
        """The hot loop of a Python job. Says whether there was any pair."""
        encode, size = self._encode, self._size
        key = value = _NOTHING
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
        self._has_encoded |= size != self._size
        self._size = size
        return key is not _NOTHING

    def _size_of_last_keys(self, count: int) -> int:
        latest = list(islice(reversed(self._groups), count))
        kinds = set(map(type, latest))
        if kinds <= {str, bytes}:
            return count * _KEY_BYTES + 3 * sum(map(len, latest))
        if kinds <= {int, float}:
            return count * _KEY_BYTES
        plain = [key.key if type(key) is To else key for key in latest]
        try:
            return count * 2 * _KEY_BYTES + 5 * len(self._encode(plain))
        except BadInput:
            list(map(keys.encode, plain))  # for the better message
            raise

    def finish(self) -> None:
        """Combine and store what is buffered."""
        context, groups = self._context, self._groups
        where, context.where = context.where, None
        if groups:
            context.commit.records_out += sum(map(len, groups.values()))
            if self._reduction.combine:
                context.activity = "combining"
                self._combine(groups, self._reduction.combine)
                context.where = None
            shuffle.write(context, *self._rows(groups))
        self._size, self._has_encoded, context.where = 0, False, where

    def _combine(self, groups: Groups, combine: Callable[[Any, Iterator[Any]], Pairs]) -> None:
        least = 1 if self._reduction.makes_states else 2
        chosen = [item for item in groups.items() if len(item[1]) >= least]
        groups.update((key, []) for key, _ in chosen)
        opened = self._decoded if self._has_encoded else iter

        def combined(key: Any, items: list[Any]) -> Pairs:
            if type(key) is To:
                return ((To(key.partition, new), value) for new, value in combine(key.key, opened(items)))
            return combine(key, opened(items))

        work = self._context.walk(chosen, lambda index: f"combining the key {chosen[index][0]!r:.200}")
        results = chain.from_iterable(starmap(combined, work))
        step = self._step
        self._fill(
            groups, chain(optional(step.combiner_init), results, optional(step.combiner_final)), float("inf")
        )
        for key, _ in chosen:
            if not groups[key]:
                del groups[key]
        chosen.clear()

    def _decoded(self, items: list[Any]) -> Iterator[Any]:
        return chain.from_iterable(map(values.decode, self._runs(items)))

    def _runs(self, items: list[Any]) -> Iterator[bytes]:
        """The values as encoded lists, each small enough to decode at once."""
        for start in range(0, len(items), _RUN_VALUES):
            run = items[start : start + _RUN_VALUES]
            if not self._has_encoded:
                yield self._encode(run)
                continue
            run = [item if type(item) is bytes else self._encode(item) for item in run]
            each = len(run) if len(run) == 1 else max(1, len(run) * _RUN_BYTES // sum(map(len, run)))
            for first in range(0, len(run), each):
                part = run[first : first + each]
                yield _array_header(0xDD, len(part)) + b"".join(part)

    def _rows(self, groups: Groups) -> tuple[pa.Table, pa.Array | None, Sequence[int]]:
        """Empties `groups`."""
        names, lists, encode = list(groups), list(groups.values()), self._encode
        groups.clear()
        names, named = self._partitions(names)
        group_bytes = _encoded_keys(names)
        ordering = self._step.order_by or (
            self._step.sort_values and (lambda _, value: keys.with_tuples(value))
        )
        if not (ordering or self._has_encoded) and max(map(len, lists), default=0) <= _RUN_VALUES:
            payloads = list(map(encode, zip(names, lists, strict=True)))
            return pa.table({SORT: group_bytes, PAYLOAD: sorting.binary(payloads)}), None, named
        payloads, counts, suffixes = [], [], []
        for name, items in zip(self._context.walk(names), lists, strict=True):
            head, before = b"\x92" + encode(name), len(payloads)
            if ordering:
                suffixes += [keys.encode(ordering(name, value)) for value in self._decoded(items)]
                payloads += [
                    head + b"\x91" + (item if type(item) is bytes else encode(item)) for item in items
                ]
            elif len(items) == 1 and type(items[0]) is bytes:
                payloads.append(head + b"\x91" + items[0])
            else:
                payloads += [head + run for run in self._runs(items)]
            items.clear()
            counts.append(len(payloads) - before)
        owners = np.repeat(np.arange(len(names)), counts)
        group_bytes = sorting.take(group_bytes, owners)
        sort_bytes = sorting.joined(group_bytes, sorting.binary(suffixes)) if ordering else group_bytes
        table = pa.table({SORT: sort_bytes, PAYLOAD: sorting.binary(payloads)})
        return table, group_bytes, np.array(named)[owners].tolist() if named else ()

    def _partitions(self, names: list[Any]) -> tuple[list[Any], list[int]]:
        """The plain keys, and the partitions that the job chose for them if it chose any."""
        partitioner, count = self._step.partitioner, self._context.stage.partitions
        if not partitioner and To not in set(map(type, names)):
            return names, []

        def partition(key: Any) -> int:
            if type(key) is not To and not partitioner:
                return -1
            chosen = key.partition if type(key) is To else partitioner(key, count)  # type: ignore[misc]
            if not (hasattr(chosen, "__index__") and 0 <= chosen < count):
                raise BadInput(
                    f"the partition of {key!r:.200} is {chosen!r:.40}, not one of 0 to {count - 1}"
                )
            return operator.index(chosen)

        return [key.key if type(key) is To else key for key in names], [partition(key) for key in names]


def _encoded_keys(names: Sequence[Any]) -> pa.Array:
    """`keys.encode` of each. Plain text, the usual case, is done in one piece."""
    if set(map(type, names)) == {str} and (text := "\0".join(names)).count("\0") == len(names) - 1:
        data = (
            keys.TEXT + text.encode("utf-8", "surrogatepass").replace(b"\0", keys.END + keys.TEXT) + keys.END
        )
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)[1::2] + 1
        return sorting.from_parts(np.append(0, ends), data)
    return sorting.binary(list(map(keys.encode, names)))


def decoded_rows(stored: Iterable[pa.Table]) -> Iterator[list[Any]]:
    """The payloads, few enough at a time that their Python objects stay small."""
    for table in stored:
        offsets, data = sorting.parts(sorting.whole(table[PAYLOAD]))
        for first, last in pairwise(sorting.cuts(offsets, _DECODED_BYTES)):
            yield values.decode(
                _array_header(0xDD, last - first) + data[offsets[first] : offsets[last]].tobytes()
            )


def reduced(context: Context, reduction: Reduction) -> Iterator[Pair]:
    """What the reducer yields for this partition."""
    key, second = None, operator.itemgetter(1)
    trouble: list[BaseException] = []

    def rows() -> Iterator[Iterator[Any]]:
        try:
            for some in decoded_rows(context.ahead(shuffle.read(context))):
                context.commit.records_in += sum(map(len, map(second, some)))
                yield context.walk(some)
        except BaseException as error:
            trouble.append(error)
            raise

    def calls() -> Iterator[Pairs]:
        nonlocal key
        reduce, flat = generating(reduction.reduce), chain.from_iterable
        for key, group in groupby(flat(rows()), operator.itemgetter(0)):
            if type(key) is list:
                key = keys.with_tuples(key)
            yield reduce(key, flat(map(second, group)))
        context.where = None
        if trouble:  # the reducer caught it, and took its values to have ended
            raise trouble[0]

    context.where = lambda: f"reducing the key {key!r:.200}"
    return chain.from_iterable(calls())
