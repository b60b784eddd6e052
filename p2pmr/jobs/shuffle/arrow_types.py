"""Converts between Python values and Arrow columns.

Arrow's strings are text here even if they hold stray bytes, and a tuple is a struct with fields 0, 1, ...
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import partial
from itertools import accumulate, chain, islice, repeat
from operator import setitem
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.jobs.shuffle import sorting
from p2pmr.values import times

WIDE_INTEGER = pa.decimal256(76, 0)
"""Holds a sum of integers past 64 bits, and arrives in Python as an int. Files have no use for this type."""
EMPTY_DICTS = pa.map_(pa.string(), pa.null())
"""The type of a column whose dicts are all empty, which fits beside any struct or map."""
_REFUSALS = (pa.ArrowException, OverflowError, UnicodeError, TypeError, ValueError)
_FIRST_SECOND, _LAST_SECOND = (
    (end - times.EPOCH) // timedelta(seconds=1) for end in (datetime.min, datetime.max)
)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def is_time(kind: pa.DataType) -> bool:
    """Say whether it is a date, a timestamp, a time of day or a duration."""
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def time_kind(kind: pa.DataType) -> str:
    """Return which of `times.KINDS` a column of times holds."""
    if pa.types.is_timestamp(kind):
        return "aware datetime" if kind.tz else "naive datetime"
    return "date" if pa.types.is_date(kind) else "naive time" if pa.types.is_time(kind) else "timedelta"


def numbers(array: pa.Array) -> npt.NDArray[Any]:
    """Return a column of numbers, with zeros for its nulls."""
    return np.from_dlpack(array.fill_null(0) if array.null_count else array)


def seconds_and_nanoseconds(array: pa.Array) -> tuple[sorting.Integers, sorting.Integers]:
    """Return `times.nanoseconds` of a column in two parts, since one may pass 64 bits."""
    kind = array.type
    ticks = numbers(array.view(pa.int32() if kind.bit_width == 32 else pa.int64())).astype(np.int64)
    if pa.types.is_date(kind):
        return (ticks if kind.bit_width == 32 else ticks // 86_400_000) * 86_400, np.zeros_like(ticks)
    seconds, rest = np.divmod(ticks, _PER_SECOND[kind.unit])
    return seconds, rest * (times.SECOND // _PER_SECOND[kind.unit])


def wide_enough(decimals: pa.Array) -> pa.Array:
    """Return decimals in 128 bits or more, which is what most of Arrow's functions take."""
    kind = decimals.type
    return decimals if kind.bit_width >= 128 else decimals.cast(pa.decimal128(kind.precision, kind.scale))


def retyped(array: pa.Array, change: Callable[[pa.DataType], pa.DataType]) -> pa.Array:
    """Return a column cast to the types that `change` gives, inside structs and lists too."""

    def changed(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct([field.with_type(changed(field.type)) for field in kind])
        if is_list(kind):
            item = kind.value_field.with_type(changed(kind.value_type))
            return pa.list_(item) if pa.types.is_list(kind) else pa.large_list(item)
        return change(kind)

    kind = changed(array.type)
    return array if kind == array.type else array.cast(kind)


def as_binary(array: pa.Array) -> pa.Array:
    return array.cast(pa.large_binary())


def tuples(columns: Sequence[pa.Array]) -> pa.Array:
    return pa.StructArray.from_arrays(columns, [str(place) for place in range(len(columns))])


def is_tuple(kind: pa.DataType) -> bool:
    return [field.name for field in kind] == [str(place) for place in range(kind.num_fields)]


def from_python(items: Sequence[Any]) -> pa.Array:
    """Return one column. Raises BadInput if the items have no type in common."""
    try:
        array = sorting.whole(pa.array(items))
        if not (_needs_care(array.type) and getattr(items, "dtype", "O") == "O"):
            return array
        problem = "they are of several kinds"
    except _REFUSALS as error:
        problem = str(error)
    return composed(items, from_python, problem)


def composed(items: Sequence[Any], column: Callable[[Sequence[Any]], pa.Array], problem: str) -> pa.Array:
    """Return a column that Arrow cannot make by itself. `column` makes those of its fields or members."""
    items = [item if item is None or type(item) in times.TYPES else values.standard(item) for item in items]
    present = [item for item in items if item is not None]
    kinds, absent = set(map(type, present)), pa.array([item is None for item in items], pa.bool_())
    if not kinds:
        return pa.nulls(len(items))
    if kinds == {str}:
        raw = [item if item is None else item.encode(errors="surrogateescape") for item in items]
        return pa.array(raw, pa.large_binary()).view(pa.large_string())
    if kinds & times.TYPES:
        return _time_column(items, present)
    if Decimal in kinds and kinds <= {Decimal, int}:
        try:
            return pa.array([item if item is None else Decimal(item) for item in items])
        except _REFUSALS:
            raise misfit("a column of decimals holds finite numbers of up to 76 digits") from None
    names = list(dict.fromkeys(chain.from_iterable(present))) if kinds == {dict} else []
    if set(map(type, names)) == {str}:
        columns = [column([item.get(name) if item else None for item in items]) for name in names]
        return pa.StructArray.from_arrays(columns, names, mask=absent)
    if kinds == {list}:
        members, is_even = list(chain.from_iterable(present)), len(set(map(len, present))) == 1
        sorts = {times.kind_of(member) or type(member) for member in members if member is not None}
        if str not in sorts and (len(sorts) == 1 or not is_even):
            offsets = pa.array([0, *accumulate(len(item or ()) for item in items)], pa.int32())
            return pa.ListArray.from_arrays(offsets, column(members), mask=absent)
        if is_even:
            return column([item and {str(at): part for at, part in enumerate(item)} for item in items])
    raise misfit(problem)


def misfit(problem: object) -> BadInput:
    return BadInput(f"the records do not fit one typed column: {problem!s:.200}")


def _needs_care(kind: pa.DataType) -> bool:
    """Say whether Arrow may have changed an item: it goes by the first time, and makes the others fit."""
    inner = (kind.field(place).type for place in range(kind.num_fields))
    return is_time(kind) or any(_needs_care(each) or pa.types.is_decimal(each) for each in inner)


def _time_column(items: Sequence[Any], present: Sequence[Any]) -> pa.Array:
    kind, *others = sorted({times.kind_of(item) or type(item).__name__ for item in present})
    if others:
        raise misfit(f"{kind} beside {others[0]}")
    if kind == "aware time":
        raise misfit("a time of day in a column has no zone")
    if kind == "date":
        return pa.array(items, pa.date32())
    counts = [item if item is None else times.nanoseconds(item) for item in items]
    unit = "ns" if any(count and count % 1000 for count in counts) else "us"
    try:
        ticks = pa.array(counts if unit == "ns" else [n and n // 1000 for n in counts], pa.int64())
    except _REFUSALS:
        raise misfit(f"a {kind} is out of the range that 64 bits of {unit} hold") from None
    if kind.endswith("datetime"):
        return ticks.view(pa.timestamp(unit, _zone_of(present) if kind == "aware datetime" else None))
    return ticks.view(pa.duration(unit) if kind == "timedelta" else pa.time64(unit))


def _zone_of(present: Sequence[Any]) -> str:
    """Return the name of the zone that all are in, or else UTC, since a column has one zone."""
    names = set()
    for zone in {id(item.tzinfo): item.tzinfo for item in present}.values():
        offset = zone.utcoffset(None) if type(zone) is timezone else None
        is_in_minutes = offset and not offset % timedelta(minutes=1)
        names.add(str(timezone(offset))[3:] if offset and is_in_minutes else times.zone_name(zone) or "UTC")
    return names.pop() if len(names) == 1 else "UTC"


def to_python(array: pa.Array, *, maps_as_dicts: bool = False, tuples: bool = True) -> list[Any]:
    """Return the values in a column. They are the same whether or not pandas is installed.

    A map is a list of pairs, unless `maps_as_dicts` and a dict can hold its keys.
    """
    kind, convert = array.type, partial(to_python, maps_as_dicts=maps_as_dicts, tuples=tuples)
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name.startswith("pandas."):
        return convert(array.storage)  # which is all that Arrow gives where pandas is absent
    if pa.types.is_dictionary(kind):
        return convert(array.dictionary_decode())
    if pa.types.is_struct(kind) and kind.num_fields:
        rows: list[Any] = list(zip(*map(convert, array.flatten()), strict=True))
        if not (tuples and is_tuple(kind)):
            names = [field.name for field in kind]
            rows = [dict(zip(names, row, strict=True)) for row in rows]
        if array.null_count:
            rows = [
                row if valid else None for row, valid in zip(rows, array.is_valid().to_pylist(), strict=True)
            ]
        return rows
    if pa.types.is_map(kind):
        lists = array.view(pa.list_(kind.field(0)))
        keys, items = map(convert, lists.flatten().flatten())
        are_hashable = not any(isinstance(key, list | dict) for key in keys)
        return _in_rows(
            lists, zip(keys, items, strict=True), dict if maps_as_dicts and are_hashable else list
        )
    if hasattr(kind, "value_field"):
        return _in_rows(array, iter(convert(array.flatten())), list)
    if kind == WIDE_INTEGER:
        return [item if item is None else int(item) for item in array.to_pylist()]
    if is_time(kind):
        if not array.null_count:
            return _python_times(array)
        known = iter(_python_times(array.drop_null()))
        return [next(known) if valid else None for valid in array.is_valid().to_pylist()]
    try:
        return list(array.to_pylist())
    except UnicodeDecodeError:
        raw = as_binary(array).to_pylist()
        return [item if item is None else item.decode(errors="surrogateescape") for item in raw]


def _in_rows(lists: pa.Array, items: Iterator[Any], container: type) -> list[Any]:
    lengths = lists.value_lengths().to_pylist()
    return [length if length is None else container(islice(items, length)) for length in lengths]


def to_dicts(
    batch: pa.RecordBatch, copy: Callable[[dict[str, Any]], Any] = dict.copy
) -> list[dict[str, Any]]:
    """Return the rows of a file's batch. Arrow's own conversion takes pandas for nanoseconds."""
    rows = list(map(copy, repeat(dict.fromkeys(batch.column_names), len(batch))))
    for name, column in zip(batch.column_names, batch.columns, strict=True):  # quicker than row by row
        cells = to_python(column, maps_as_dicts=True, tuples=False)
        deque(map(setitem, rows, repeat(name), cells), maxlen=0)
    return rows


def _in_zone(item: datetime, zone: tzinfo) -> datetime:
    """Return a time in UTC as the zone's, unless its clock is then outside Python's years."""
    try:
        local = item.astimezone(zone)
    except OverflowError:
        return item
    return times.by_instant(local) if local.fold else local


def _python_times(array: pa.Array) -> list[Any]:
    kind = time_kind(array.type)
    seconds, nanoseconds = seconds_and_nanoseconds(array)
    if kind == "date" and _FIRST_SECOND <= seconds.min(initial=0) <= seconds.max(initial=0) <= _LAST_SECOND:
        return list((seconds // 86_400).view("M8[D]").tolist())
    start: Any = times.EPOCH.date() if kind == "date" else timedelta() if kind == "timedelta" else times.EPOCH
    with suppress(OverflowError):
        if np.abs(seconds.astype(np.float64)).max(initial=0) < 2**63 / 10**6 - 1:
            lengths = (seconds * 10**6 + nanoseconds // 1000).view("m8[us]").tolist()
        else:
            lengths = [
                timedelta(0, *parts) for parts in zip(seconds.tolist(), nanoseconds / 1000, strict=True)
            ]
        if kind == "aware datetime":
            start = start.replace(tzinfo=UTC)
        items = [start + length for length in lengths]
        if kind == "aware datetime":
            items = list(map(_in_zone, items, repeat(times.zone(array.type.tz))))
        elif kind == "naive time":
            items = [item.time() for item in items]
        extra = nanoseconds % 1000
        return list(map(times.with_nanoseconds, items, extra.tolist())) if extra.any() else items
    raise BadInput(
        f"a column of {array.type} has a value that Python's {kind.split()[-1]} cannot hold; "
        "filter or cast it in a batch mapper"
    )


def slices(column: pa.Array) -> Iterator[pa.Array]:
    """Yield a column in pieces that are small enough to hold as Python objects."""
    return (column.slice(start, 1 << 15) for start in range(0, len(column), 1 << 15))
