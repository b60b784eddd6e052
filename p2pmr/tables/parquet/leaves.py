"""Reaches the plain columns inside structs, lists and maps."""

from collections.abc import Callable, Iterator

import pyarrow as pa


def children(array: pa.Array) -> list[pa.Array]:
    """Return the fields of a struct, the items of a list or the entries of a map. Others have none."""
    if pa.types.is_struct(array.type):
        return [array.field(place) for place in range(array.type.num_fields)]
    return [array.values] if array.type.num_fields else []


def with_children(array: pa.Array, parts: list[pa.Array], kind: pa.DataType) -> pa.Array:
    """Return a nested column with other `children`, as the type `kind`, which has the same layout."""
    if pa.types.is_struct(kind):
        nulls = array.is_null() if array.null_count else None
        return pa.StructArray.from_arrays(parts, fields=list(kind), mask=nulls)
    buffers = array.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(array), buffers, offset=array.offset, children=parts)


def leaves(array: pa.Array) -> Iterator[pa.Array]:
    if not array.type.num_fields:
        yield array
    for child in children(array):
        yield from leaves(child)


def with_leaves(array: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Return a column with each leaf changed to another of the same type."""
    if not array.type.num_fields:
        return change(array)
    return with_children(array, [with_leaves(child, change) for child in children(array)], array.type)
