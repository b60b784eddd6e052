"""Carries Python keys and values through the shuffle.

A row holds a run of one key's encoded values, and their number. Plain text keys are read back from the group
bytes. Any other key travels as a value too, since 1, 1.0 and True sort alike.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.jobs import keys
from p2pmr.jobs.adapters import column_keys
from p2pmr.jobs.adapters.buffer import Buffer, Contents, decode_all, decoded
from p2pmr.jobs.adapters.buffer_layouts import DECODED_BYTES, DecodeAll
from p2pmr.jobs.adapters.reductions import Pair, Pairs, Reduction, as_pair, exact_sums, generating, optional
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.job import Method, Step, To
from p2pmr.jobs.shuffle import arrow_types, shuffle, sorting
from p2pmr.jobs.shuffle.segments import SORT

PAYLOAD, COUNT, KEY, GROUP = "payload", "count", "key", "group"
BUFFER_SHARE = 0.6
"""The share of the memory budget that the buffer may take."""
_ROW_BYTES = 32 << 10
_KEYS_AT_ONCE = 2048
"""This many keys stay in the processor's cache through the several passes that encode them."""

ReadKeys = Callable[[list[Any]], list[Any]]


class PairShuffle:
    """Buffers and combines a mapper's pairs for `shuffle.write`. A subclass may do so in its own way."""

    _decode_all: DecodeAll = staticmethod(decode_all)

    def __init__(self, context: Context, step: Step, reduction: Reduction) -> None:
        self._context, self._step, self._reduction = context, step, reduction
        self._encode = values.encoder()
        self._buffer = Buffer(will_combine=bool(reduction.combine))

    def add(self, pairs: Pairs) -> None:
        pairs, limit = iter(pairs), self._context.memory * BUFFER_SHARE
        if self._step.order_by or self._step.sort_values:
            limit /= 2  # each value will be in its sort bytes too
        while self._buffer.take_some(pairs, limit):
            self._context.tick()
            if self._buffer.size > limit:
                refused = self._buffer.refused
                self.finish()
                self.add(refused)

    def add_columns(self, key: pa.Array, value: pa.Array) -> None:
        self.add(zip(arrow_types.to_python(key), arrow_types.to_python(value), strict=True))

    def finish(self) -> None:
        """Combine and store what is buffered."""
        context, buffer, combine = self._context, self._buffer, self._reduction.combine
        where, context.where = context.where, None
        self._buffer = Buffer(will_combine=bool(combine))
        if len(counts := buffer.close()):
            context.commit.records_out += int(counts.sum())
            with exact_sums(self._step):
                contents = (
                    self._combined(buffer, counts, combine) if combine else buffer.release(counts, counts > 0)
                )
            if contents.names:
                self._store(*self._rows(contents))
        context.where = where

    def _store(self, rows: pa.Table, groups: pa.Array | None, named: Sequence[int]) -> None:
        shuffle.write(self._context, rows, groups, named)

    def _combiner_output(
        self, combine: Method, names: list[Any], lists: Iterator[Iterator[Any]], buffer: Buffer
    ) -> Pairs:
        def in_its_partition(key: Any, items: Iterator[Any]) -> Any:
            if type(key) is not To:
                return combine(key, items)
            return ((To(key.partition, new), value) for new, value in map(as_pair, combine(key.key, items)))

        work = self._context.track(names, lambda index: f"combining the key {names[index]!r:.200}")
        calls = map(in_its_partition if buffer.names_partitions else combine, work, lists)
        first, last = optional(self._step.combiner_init), optional(self._step.combiner_final)
        return chain.from_iterable(chain([first], calls, [last]))

    def _combined(self, buffer: Buffer, counts: sorting.Integers, combine: Method) -> Contents:
        """Run the combiner, and return the buffer's new contents.

        Keys with one value, which are most, are passed over.
        """
        self._context.activity = "combining"
        is_chosen = counts >= (1 if self._reduction.makes_states else 2)
        chosen = list(compress(buffer.by_key, is_chosen.tolist()))
        pairs = self._combiner_output(
            combine, chosen, buffer.values_by_key(counts, is_chosen, self._decode_all), buffer
        )
        names, items, encode = [], [], self._encode
        for pair in pairs:
            key, value = pair if type(pair) is tuple else as_pair(pair)
            names.append(key)
            items.append(encode(value))
        self._context.where = None
        rest = buffer.release(counts, ~is_chosen)
        return Contents(
            rest.names + names,
            pa.concat_arrays([rest.items, sorting.binary(items)]),
            np.append(rest.counts, np.ones(len(names), np.int64)),
        )

    def _rows(self, contents: Contents) -> tuple[pa.Table, pa.Array | None, Sequence[int]]:
        """Return the shuffle's rows, their group bytes if values are ordered, and any chosen partitions."""
        names, items, counts = contents
        ordering = self._step.order_by or (self._step.sort_values and _by_value)
        named: list[int] = []
        group_bytes = None if self._step.partitioner else column_keys.plain_text(names)
        columns = {}
        if group_bytes is None:
            names, named = self._partitions(names)
            few = (names[start : start + _KEYS_AT_ONCE] for start in range(0, len(names), _KEYS_AT_ONCE))
            spell = values.encoder(plain=True)
            forms = [(column_keys.encode_list(some), sorting.binary(list(map(spell, some)))) for some in few]
            group_bytes, columns[KEY] = map(pa.concat_arrays, zip(*forms, strict=True))
        columns[SORT] = group_bytes
        owners = None
        if ordering:
            owners = np.repeat(np.arange(len(names)), counts)
            spelled = map(names.__getitem__, self._context.track(owners.tolist()))
            suffixes = [self._suffixes(ordering, spelled, some) for some in decoded(items, decode_all)]
        offsets, data = sorting.parts(items)
        edges = firsts = np.append(0, np.cumsum(counts))
        if ordering:
            edges = np.arange(len(offsets))
        elif np.diff(offsets[firsts]).max(initial=0) > _ROW_BYTES:
            is_edge = np.zeros(len(offsets), np.bool_)
            is_edge[firsts] = is_edge[sorting.cuts(offsets, _ROW_BYTES)] = True
            edges = np.flatnonzero(is_edge)
            owners = np.searchsorted(firsts, edges[:-1], side="right") - 1
        if owners is not None:
            columns = {name: sorting.take(column, owners) for name, column in columns.items()}
            named = np.array(named)[owners].tolist() if named else []
        if ordering:
            columns |= {GROUP: columns[SORT], SORT: sorting.joined(columns[SORT], pa.concat_arrays(suffixes))}
        columns[PAYLOAD] = sorting.from_parts(offsets[edges], data)
        columns[COUNT] = sorting.integers(np.diff(edges)).cast(pa.int32())
        return pa.table(columns), columns.get(GROUP), named

    def _suffixes(self, ordering: Method, names: Iterator[Any], items: list[Any]) -> pa.Array:
        """Return for each value the bytes that order it among those of its key."""
        if ordering is _by_value:
            return column_keys.encode_list(keys.all_with_tuples(items))
        return column_keys.encode_list([ordering(key, item) for item, key in zip(items, names, strict=False)])

    def _partitions(self, names: list[Any]) -> tuple[list[Any], list[int]]:
        """Return the plain keys, and the partitions that the job chose for them if it chose any."""
        partitioner, count = self._step.partitioner, self._context.stage.partitions
        if not partitioner and To not in set(map(type, names)):
            return names, []

        def partition(key: Any) -> int:
            if type(key) is To:
                chosen = key.partition
            elif partitioner:
                chosen = partitioner(key, count)
            else:
                return -1
            if not (hasattr(chosen, "__index__") and 0 <= chosen < count):
                raise BadInput(
                    f"the partition of {key!r:.200} is {chosen!r:.40}, not one of 0 to {count - 1}"
                )
            return operator.index(chosen)

        return [key.key if type(key) is To else key for key in names], [partition(key) for key in names]


def _by_value(_: Any, value: Any) -> Any:
    return keys.with_tuples(value)


def _keys_of(rows: pa.Table, groups: pa.Array, places: sorting.Integers) -> list[Any]:
    def texts(places: sorting.Integers) -> list[str]:
        data = sorting.parts(sorting.take(groups, places))[1].tobytes()
        return data[1:-2].decode("utf-8", "surrogatepass").split((keys.END + keys.TEXT).decode())

    if not len(places):
        return []
    if KEY not in rows.column_names:
        return texts(places)
    spelled = sorting.take(sorting.whole(rows[KEY]), places)
    names = decode_all(len(spelled) - spelled.null_count, sorting.parts(spelled.drop_null())[1])
    names = keys.all_with_tuples(names)
    if not spelled.null_count:
        return names
    is_text = spelled.is_null().to_pylist()
    sources = iter(names), iter(texts(places[is_text]))
    return [next(sources[kind]) for kind in is_text]


class Slice(NamedTuple):
    """A part of a reducer's input that is small enough to hold as Python objects."""

    carried: list[Any]
    """More values of the last key before this slice."""
    names: list[Any]
    lists: list[list[Any]]


def sliced(context: Context, read_keys: ReadKeys = list, decode: DecodeAll = decode_all) -> Iterator[Slice]:
    """Yield this reducer's keys and values in order, a slice at a time."""
    previous = None
    for rows in context.read_ahead(shuffle.read(context)):
        groups = sorting.whole(rows[GROUP if GROUP in rows.column_names else SORT])
        begins, previous = sorting.begins(groups, previous), groups[-1].as_py()
        offsets, data = sorting.parts(sorting.whole(rows[PAYLOAD]))
        totals = np.append(0, np.cumsum(np.from_dlpack(sorting.whole(rows[COUNT])), dtype=np.int64))
        context.commit.records_in += int(totals[-1])
        for first, last in pairwise(sorting.cuts(offsets + sorting.parts(groups)[0], DECODED_BYTES)):
            items = decode(totals[last] - totals[first], data[offsets[first] : offsets[last]])
            places = np.flatnonzero(begins[first:last]) + first
            edges = [*(totals[places] - totals[first]).tolist(), len(items)]
            context.tick()
            names = read_keys(_keys_of(rows, groups, places))
            yield Slice(items[: edges[0]], names, [items[a:b] for a, b in pairwise(edges)])


def reduced(context: Context, reduction: Reduction, given: Iterator[Slice] | None = None) -> Iterator[Pair]:
    """Run the reducer over this partition, which comes from `shuffle.read`, and return what it yields."""
    slices, reduce = given or sliced(context), generating(reduction.reduce)
    current: Slice | None = None
    errors: list[BaseException] = []

    def last_values(items: list[Any]) -> Iterator[Iterator[Any]]:
        """Yield the values of a slice's last key, which may go on through any number of slices."""
        nonlocal current
        yield context.track(items)
        try:
            while current := next(slices, None):
                yield context.track(current.carried)
                if current.names:
                    return
        except GeneratorExit:
            raise
        except BaseException as error:
            errors.append(error)
            raise

    def calls(names: list[Any], lists: list[list[Any]]) -> Iterator[Iterator[Pairs]]:
        whole = context.track(names[:-1], lambda index: f"reducing the key {names[index]!r:.200}")
        yield map(reduce, whole, map(iter, lists))
        context.where = lambda: f"reducing the key {names[-1]!r:.200}"
        rest = last_values(lists[-1])
        yield iter([reduce(names[-1], chain.from_iterable(rest))])
        context.where = None
        for _ in rest:
            pass
        if errors:  # the reducer caught it, and took its values to have ended
            raise errors[0]

    def all_calls() -> Iterator[Iterator[Pairs]]:
        nonlocal current
        current = next(slices, None)
        while current:
            yield from calls(current.names, current.lists)

    return chain.from_iterable(chain.from_iterable(all_calls()))
