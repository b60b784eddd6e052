"""Gives the columns of Parquet files the types of the table that they make together."""

import numpy as np
import pyarrow as pa

from p2pmr.tables import strays
from p2pmr.tables.parquet.leaves import children, with_children
from p2pmr.tables.schemas import MAX_DIGITS, merge_fields

CODED_TEXT = pa.dictionary(pa.int32(), pa.string())

_TEXT = (pa.string(), pa.large_string(), pa.string_view())


def plain_field(field: pa.Field) -> pa.Field:
    """Return a field without what only tells one writer from another, such as a dictionary or a zone."""
    return pa.field(field.name, _plain_type(field.type))


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid():
        return _plain_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct(map(plain_field, kind))
    if pa.types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if kind.num_fields:
        return pa.list_(_plain_type(kind.value_type))
    if pa.types.is_decimal(kind):  # DuckDB has no wider one, and a double would lose digits
        return pa.decimal128(kind.precision, kind.scale) if kind.precision <= MAX_DIGITS else pa.string()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("ns" if kind.unit == "ns" else "us", kind.tz and "UTC")
    if pa.types.is_time(kind):
        return pa.time64("ns" if kind.unit == "ns" else "us")
    if pa.types.is_fixed_size_binary(kind) or kind in (pa.large_binary(), pa.binary_view()):
        return pa.binary()
    if kind in _TEXT:
        return pa.string()
    return {pa.float16(): pa.float32(), pa.date64(): pa.date32()}.get(kind, kind)


def cast(array: pa.Array, field: pa.Field) -> pa.Array:
    """Return a column in the field's type. Raises an ArrowException if that would lose anything."""
    kind = field.type
    if kind == CODED_TEXT:
        if not pa.types.is_dictionary(array.type):
            return cast(array, field.with_type(pa.string())).dictionary_encode()
        return pa.DictionaryArray.from_arrays(
            array.indices.cast(pa.int32()), _text(array.dictionary), safe=False
        )
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if isinstance(array.type, pa.BaseExtensionType) and array.type != pa.uuid():
        array = array.storage
    if pa.types.is_dictionary(array.type):
        return cast(array.dictionary, field).take(array.indices)
    if kind == pa.string():
        return _text(array)
    if kind == pa.binary() and _plain_type(array.type) not in (pa.binary(), pa.string()):
        return _text(array).cast(kind)
    if kind.num_fields:
        return _nested(array, kind)
    if array.type != kind and merge_fields(plain_field(field.with_type(array.type)), field).type != kind:
        raise pa.ArrowInvalid(f"it is {array.type}")
    return array if array.type == kind else array.cast(kind)


def _nested(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if _plain_type(array.type).id != kind.id:
        raise pa.ArrowInvalid(f"it is {array.type}")
    if not pa.types.is_struct(kind):
        array = array if array.type.id == kind.id else array.cast(pa.list_(array.type.value_field))
        return with_children(array, [cast(array.values, kind.field(0))], kind)
    own = dict(zip(map(str.lower, array.type.names), children(array), strict=True))
    parts = [cast(own.pop(field.name.lower(), pa.nulls(len(array))), field) for field in kind]
    if own or array.type.num_fields > kind.num_fields:
        raise pa.ArrowInvalid(f"it is {array.type}")
    return with_children(array, parts, kind)


def _text(array: pa.Array) -> pa.Array:
    if array.type in _TEXT or _plain_type(array.type) == pa.binary():
        return _escaped(array.view(pa.binary()) if array.type == pa.string() else array.cast(pa.binary()))
    if pa.types.is_integer(array.type):
        return array.cast(pa.string())
    from p2pmr.tables.writers.cells import texts

    field = plain_field(pa.field("", array.type))
    plain = array if pa.types.is_decimal(array.type) else cast(array, field)
    return pa.array([text and strays.escape_text(text) for text in texts(plain, field)], pa.string())


def _escaped(cells: pa.Array) -> pa.Array:
    """Return binary cells as valid text. Parquet's reader does not check that its strings are UTF-8."""
    highest = np.frombuffer(cells.buffers()[2] or b"", np.uint8).max(initial=0)
    if highest < 0x80:
        return cells.view(pa.string())
    try:
        if highest < 0xF4:  # which starts the characters that stand for stray bytes
            return cells.cast(pa.string())
    except pa.ArrowInvalid:
        pass
    return pa.array([cell and strays.escape(cell) for cell in cells.to_pylist()], pa.string())
