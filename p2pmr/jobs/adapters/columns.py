"""Carries Arrow columns through the shuffle, and computes the declared aggregates.

No record becomes a Python object.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.common import aggregation
from p2pmr.errors import BadInput
from p2pmr.jobs.adapters import coded_keys, column_keys
from p2pmr.jobs.adapters.reductions import ROWS_HINT, Pairs, is_rows
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.job import Aggregate, Step
from p2pmr.jobs.shuffle import arrow_types, common_types, shuffle, sorting
from p2pmr.jobs.shuffle.segments import SORT

KEY, VALUE = "key", "value"
_CACHED_BYTES = 4 << 20


def stays_in_arrow(step: Step) -> bool:
    """Say whether a step can shuffle and reduce without making Python objects."""
    in_python = (step.combiner, step.reducer, step.fold, step.partitioner, step.order_by, step.sort_values)
    return bool(step.batch_mapper) and not any(in_python)


def normalized(item: Any, *, coded: bool = False) -> tuple[pa.Array, pa.Array]:
    """Return what a batch mapper yielded, as two arrays of one length. `coded` applies to the keys."""
    if not (isinstance(item, tuple) and len(item) == 2) or all(part is None for part in item):
        raise BadInput(
            f"a batch mapper yields a pair of columns, the keys and the values, not {item!r:.80}"
            + ROWS_HINT * is_rows(item)
        )
    key = None if item[0] is None else as_array(item[0], coded=coded)
    value = None if item[1] is None else as_array(item[1])
    if key is None or value is None:
        nulls = pa.nulls(len(value if key is None else key))  # type: ignore[arg-type]
        key, value = nulls if key is None else key, nulls if value is None else value
    if len(key) != len(value):
        raise BadInput(f"a batch mapper yielded {len(key):,} keys but {len(value):,} values")
    return _as_tuples(key), value


def as_array(data: Any, *, coded: bool = False) -> pa.Array:
    """Return one array for a column of any kind, or for several a struct. `coded` keeps text dictionaries."""
    if isinstance(data, tuple):
        return arrow_types.tuples([as_array(part, coded=coded) for part in data])
    if isinstance(data, pa.RecordBatch | pa.Table):
        data = dict(zip(data.column_names, data.columns, strict=True))
    elif hasattr(data, "itertuples"):  # a DataFrame of pandas
        if len(set(map(str, data.columns))) < len(data.columns):
            raise BadInput("a batch mapper yielded a DataFrame with two columns of one name")
        data = {str(name): column for name, column in data.items()}
    if isinstance(data, dict):
        return pa.StructArray.from_arrays([as_array(part) for part in data.values()], list(data))
    array = (
        sorting.whole(data) if isinstance(data, pa.Array | pa.ChunkedArray) else arrow_types.from_python(data)
    )
    is_kept = coded and pa.types.is_dictionary(array.type) and arrow_types.is_text(array.type.value_type)
    return array if is_kept else _decoded(array)


def _decoded(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _as_tuples(key: pa.Array) -> pa.Array:
    is_struct = pa.types.is_struct(key.type)
    return arrow_types.tuples([_as_tuples(part) for part in key.flatten()]) if is_struct else key


class ColumnShuffle:
    """Buffers, aggregates and stores a batch mapper's columns."""

    def __init__(self, context: Context, step: Step) -> None:
        self._context, self._aggregates = context, step.aggregates
        self._buffer: list[pa.Table] = []
        self._size = 0
        # Sorting holds three copies of the rows, and a hash table of distinct keys more.
        self._limit = context.memory // (10 if step.aggregate else 5)
        self._combined_size = 0
        self.takes_coded_keys = bool(step.aggregate) and set(step.aggregates.values()) <= {"sum", "count"}

    def add(self, pairs: Pairs) -> None:
        raise AssertionError("a step that stays in Arrow makes only columns")

    def add_columns(self, key: pa.Array, value: pa.Array) -> None:
        if not len(key):
            return
        self._context.commit.records_out += len(key)
        columns = {f"of {field}": _operand(value, field, name) for field, name in self._aggregates.items()}
        if not (self._aggregates or pa.types.is_null(value.type)):
            columns[VALUE] = value
        leaves = _leaves(key) if self.takes_coded_keys else []
        if any(pa.types.is_dictionary(leaf.type) for leaf in leaves):
            leaves, columns = coded_keys.summed(leaves, columns) or (leaves, columns)
            key = _from_leaves(key.type, map(_decoded, leaves))
        self._buffer.append(pa.table({KEY: key, **columns}))
        self._size += _weight(self._buffer[-1])
        is_full = self._size > self._limit
        # Rows with few keys are combined while they are still in the processor's cache.
        if self._aggregates and (is_full or self._size > max(_CACHED_BYTES, 16 * self._combined_size)):
            self._buffer = [self._combined()]
            self._size = self._combined_size = _weight(self._buffer[0])
        if is_full and self._size > self._limit // 2:
            self.finish()

    def finish(self) -> None:
        if not self._buffer:
            return
        rows = self._combined() if self._aggregates else common_types.concatenated(self._buffer)
        self._buffer, self._size = [], 0
        key = rows[KEY]
        is_text = column_keys.is_text_or_bytes(key.type)
        encode = column_keys.tagged if is_text else column_keys.encode
        encoded = sorting.whole(pa.chunked_array(list(map(encode, key.chunks))))
        if is_text:
            rows = rows.drop_columns(KEY)
        del key
        shuffle.write(
            self._context,
            pa.table({SORT: encoded, **dict(zip(rows.column_names, rows.columns, strict=True))}),
        )

    def _combined(self) -> pa.Table:
        rows = common_types.concatenated(self._buffer)
        keys = _leaves(rows[KEY])
        keys, results = _aggregated(keys, rows, self._aggregates)
        return pa.table({KEY: _from_leaves(rows[KEY].type, iter(keys)), **results})


def _weight(rows: pa.Table) -> int:
    """Return the memory that rows count for.

    Sorting and hashing cost the same for a row however narrow it is.
    """
    return int(rows.nbytes) + 16 * len(rows)


def _leaves(key: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    return (
        [leaf for part in key.flatten() for leaf in _leaves(part)] if pa.types.is_struct(key.type) else [key]
    )


def _from_leaves(kind: pa.DataType, leaves: Iterator[pa.Array]) -> pa.Array:
    if pa.types.is_struct(kind):
        return arrow_types.tuples([_from_leaves(field.type, leaves) for field in kind])
    return next(leaves)


def _operand(value: pa.Array, field: str, name: Aggregate) -> pa.Array:
    if name == "count":
        return sorting.integers(np.ones(len(value), np.int64))
    if field and pa.types.is_struct(value.type):
        if value.type.get_field_index(field) < 0:
            raise BadInput(f"the aggregate {field!r} has no column among the values: {value.type}")
        value = pc.struct_field(value, field)
    kind = value.type
    if pa.types.is_decimal(kind):
        return arrow_types.wide_enough(value)
    if name != "sum" or pa.types.is_duration(kind):
        return value
    if pa.types.is_floating(kind):
        return value.cast(pa.float64())
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return value.cast(arrow_types.WIDE_INTEGER if kind == pa.uint64() else pa.int64())
    raise BadInput(f"cannot sum a column of {kind}: cast it to a number")


def _aggregated(
    keys: Sequence[Any], rows: pa.Table, aggregates: Mapping[str, Aggregate]
) -> tuple[list[pa.Array], dict[str, pa.Array]]:
    """Return the distinct `keys`, and the aggregates of each. Partial counts are summed."""
    operations = {f"of {field}": "sum" if name == "count" else name for field, name in aggregates.items()}
    # Arrow has no aggregates of durations, so they go as integers.
    durations = {name: rows[name].type for name in operations if pa.types.is_duration(rows[name].type)}
    columns = {name: rows[name].cast(pa.int64()) if name in durations else rows[name] for name in operations}
    columns |= {name: _summable(columns[name]) for name, how in operations.items() if how == "sum"}
    by = {str(place): key for place, key in enumerate(keys)}
    table = aggregation.by_key(pa.table(by | columns).to_reader(), list(by), operations)
    results = {name: sorting.whole(table[name]) for name in operations}
    for name, kind in durations.items():
        try:
            results[name] = results[name].cast(pa.int64()).cast(kind)
        except pa.ArrowInvalid:
            raise BadInput(f"a sum does not fit in a column of {kind}; cast it to a coarser unit") from None
    return [sorting.whole(table[name]) for name in by], results


def _summable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column in a type that holds its sum.

    Arrow's sums wrap around in silence, so integers that could reach 64 bits are summed as decimals.
    """
    if pa.types.is_floating(column.type):
        return column
    ends = pc.min_max(column).as_py()
    bound = max(abs(ends["min"] or 0), abs(ends["max"] or 0)) * len(column)
    if not pa.types.is_decimal(column.type):
        return column if bound < 1 << 63 else column.cast(arrow_types.WIDE_INTEGER)
    if bound >= 10 ** (38 - column.type.scale):
        raise BadInput("a sum could pass 38 digits, which is the limit of an aggregate")
    if column.type == arrow_types.WIDE_INTEGER:
        return column
    return column.cast(pa.decimal128(38, column.type.scale))


def reduced(context: Context, step: Step) -> Iterator[tuple[pa.Array, pa.Array]]:
    """Yield this partition's keys and values, in order."""
    last: list[pa.Table] = []
    for table in context.read_ahead(shuffle.read(context)):
        context.commit.records_in += len(table)
        if step.aggregate:  # the last key may go on in the next table
            table = _folded(common_types.concatenated([*last, table]), step.aggregates)
            table, last = table.slice(0, len(table) - 1), [table.slice(len(table) - 1)]
        if len(table):
            yield _columns(table, step.aggregates)
    for table in last:
        yield _columns(table, step.aggregates)


def _folded(rows: pa.Table, aggregates: Mapping[str, Aggregate]) -> pa.Table:
    begins = sorting.begins(sorting.whole(rows[SORT]))
    (numbers,), results = _aggregated([sorting.integers(np.cumsum(begins))], rows, aggregates)
    order = np.argsort(np.from_dlpack(numbers), kind="stable")
    firsts = sorting.take(rows.drop_columns(list(results)), np.flatnonzero(begins))
    for name, column in results.items():
        firsts = firsts.append_column(name, sorting.take(column, order))
    return firsts


def _columns(rows: pa.Table, aggregates: Mapping[str, Aggregate]) -> tuple[pa.Array, pa.Array]:
    column = {name: sorting.whole(rows[name]) for name in rows.column_names}
    if KEY in column:
        key = column[KEY]
        if key.null_count and pc.max(pc.binary_length(column[SORT].filter(key.is_null()))).as_py() > 1:
            raise column_keys.mixed_kinds()
    else:
        key = column_keys.untagged(column[SORT])
    if not aggregates:
        return key, column[VALUE] if VALUE in column else pa.nulls(len(rows))
    if "" in aggregates:
        return key, column["of "]
    return key, pa.StructArray.from_arrays([column[f"of {field}"] for field in aggregates], list(aggregates))
