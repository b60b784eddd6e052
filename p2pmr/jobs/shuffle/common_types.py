"""Finds the schema that several tables share, and casts them to it without changing a value."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from p2pmr.jobs.shuffle import sorting
from p2pmr.jobs.shuffle.arrow_types import EMPTY_DICTS, WIDE_INTEGER, misfit


def common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    if all(schema == schemas[0] for schema in schemas):
        return schemas[0]
    return pa.schema(_common_type([pa.struct(schema) for schema in schemas]))


def _common_type(given: Sequence[pa.DataType]) -> pa.DataType:
    """Return the type that holds them all. Arrow's own choice would make floats of decimals."""
    kinds = [kind for kind in dict.fromkeys(given) if not pa.types.is_null(kind)]
    if len(kinds) < 2:
        return kinds[0] if kinds else pa.null()
    if EMPTY_DICTS in kinds and all(pa.types.is_struct(kind) or pa.types.is_map(kind) for kind in kinds):
        return _common_type([kind for kind in kinds if kind != EMPTY_DICTS])
    if any(map(pa.types.is_map, kinds)) and all(pa.types.is_struct(k) or pa.types.is_map(k) for k in kinds):
        kinds = list(map(as_map, kinds))
        return pa.map_(_common_type([k.key_type for k in kinds]), _common_type([k.item_type for k in kinds]))
    if all(map(pa.types.is_struct, kinds)):
        fields: dict[str, list[pa.DataType]] = {}
        for field in chain.from_iterable(kinds):
            fields.setdefault(field.name, []).append(field.type)
        return pa.struct({name: _common_type(types) for name, types in fields.items()})
    if all(map(pa.types.is_list, kinds)):
        return pa.list_(_common_type([kind.value_type for kind in kinds]))
    if all(pa.types.is_timestamp(kind) and kind.tz for kind in kinds) and len({k.tz for k in kinds}) > 1:
        kinds = [pa.timestamp(kind.unit, "UTC") for kind in kinds]
    if any(pa.types.is_decimal(kind) and kind != WIDE_INTEGER for kind in kinds):
        if any(map(pa.types.is_floating, kinds)):
            raise misfit("Decimal beside float")
        kinds = [pa.decimal128(20, 0) if pa.types.is_integer(k) else as_in_files(k) for k in kinds]
    try:
        return pa.unify_schemas([pa.schema({"": kind}) for kind in kinds], promote_options="permissive")[
            0
        ].type
    except pa.ArrowException:
        raise misfit(" beside ".join(map(str, kinds))) from None


def as_map(kind: pa.DataType) -> pa.DataType:
    """Return the map that holds a struct's fields. Raises BadInput if they have no type in common."""
    return kind if pa.types.is_map(kind) else pa.map_(pa.string(), _common_type([each.type for each in kind]))


def as_in_files(kind: pa.DataType) -> pa.DataType:
    """Return the type under which other programs can read a column."""
    return pa.decimal128(38, 0) if kind == WIDE_INTEGER else kind


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the table cast to `schema`. Raises BadInput if that would change a number."""
    if table.schema == schema:
        return table
    try:
        columns = [
            _cast(table[field.name], field.type)
            if field.name in table.column_names
            else pa.nulls(len(table), field.type)
            for field in schema
        ]
    except pa.ArrowException as error:
        raise misfit(error) from None
    return pa.table(columns, schema=schema)


def _cast(column: Any, kind: pa.DataType) -> Any:
    """Return a column as `kind`. Arrow's own cast makes no struct of a map, and no map of a struct."""
    if column.type == kind or not (_holds_map(column.type) or _holds_map(kind)):
        return column.cast(kind)
    array = sorting.whole(column)
    if array.type == EMPTY_DICTS and not len(array.keys):
        return pa.array([{} if valid else None for valid in array.is_valid().to_pylist()], kind)
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), kind)
    if pa.types.is_struct(array.type) and pa.types.is_map(kind):
        return _fields_as_map(array, kind)
    if pa.types.is_struct(array.type):
        parts = dict(zip(array.type.names, array.flatten(), strict=True))
        fields = [_cast(parts.get(field.name, pa.nulls(len(array))), field.type) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=array.is_null())
    members = _cast(array.values, kind.field(0).type)
    return pa.Array.from_buffers(
        kind, len(array), array.buffers()[:2], offset=array.offset, children=[members]
    )


def _fields_as_map(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Return structs as maps of those of their fields that are not null."""
    fields = array.flatten()
    rows = [np.flatnonzero(field.is_valid().to_numpy(zero_copy_only=False)) for field in fields]
    items = pa.concat_arrays([_cast(field.drop_null(), kind.item_type) for field in fields])
    keys = pa.array(array.type.names, kind.key_type).take(np.repeat(range(len(rows)), list(map(len, rows))))
    order = (owners := np.concatenate(rows)).argsort(kind="stable")
    offsets = pa.array(owners[order].searchsorted(np.arange(len(array) + 1)), pa.int32())
    return pa.MapArray.from_arrays(offsets, keys.take(order), items.take(order), kind, mask=array.is_null())


def _holds_map(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) or any(_holds_map(kind.field(at).type) for at in range(kind.num_fields))


def concatenated(pieces: Sequence[pa.Table]) -> pa.Table:
    schema = common_schema([piece.schema for piece in pieces])
    return pa.concat_tables([conformed(piece, schema) for piece in pieces])
