"""Turns columns into the text of CSV and JSON cells, and such text back into columns of a known type.

Nothing is lost either way, so a part in a text format can be read back, or written again with wider types.
"""

import json
import re
from collections.abc import Sequence
from datetime import time, timedelta
from itertools import accumulate, chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from p2pmr import values
from p2pmr.jobs.shuffle import arrow_types

_ESCAPED_BYTES = re.compile(rb"[\\\x00]")
_BYTE_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")
_quoted = json.JSONEncoder(ensure_ascii=False).encode
parse_json = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
"""Parses JSON, and leaves its numbers as text for `from_json`."""


def joined(*pieces: pa.Array | str) -> pa.Array:
    """Concatenate the pieces row by row. A row with a null gives null."""
    return pc.binary_join_element_wise(*pieces, "")


def to_text(column: pa.Array) -> pa.Array:
    """Return each cell as text, or null. Lists, structs and maps are JSON."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return to_text(column.storage)
    if pa.types.is_nested(kind):
        return pc.if_else(column.is_valid(), to_json(column), None)
    if pa.types.is_duration(kind) or _is_binary(kind):
        write = _bytes_as_text if _is_binary(kind) else values.to_text
        items = arrow_types.to_python(column)
        return pa.array([item if item is None else write(item) for item in items], pa.string())
    if pa.types.is_timestamp(kind) and kind.tz:  # an offset in minutes cannot hold every zone's past
        column = column.view(pa.timestamp(kind.unit, "UTC"))
    text = column.cast(pa.string())
    if pa.types.is_floating(kind):  # a reader would take a column of `1` and `2` for integers
        return pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")), joined(text, ".0"), text)
    return text


def from_text(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Return the column that `to_text` was given."""
    if pa.types.is_null(kind):
        return pa.nulls(len(text))
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(from_text(text, kind.storage_type))
    if pa.types.is_nested(kind):
        return from_json(parse_json(f"[{','.join(text.fill_null('null').to_pylist())}]"), kind)
    if _is_binary(kind):
        return pa.array([item if item is None else _text_as_bytes(item) for item in text.to_pylist()], kind)
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        read = values.READERS[timedelta if pa.types.is_duration(kind) else time]
        text = arrow_types.from_python([item and read(item) for item in text.to_pylist()])
    return text.cast(kind)


def to_json(column: pa.Array) -> pa.Array:
    """Return each cell as JSON. A decimal is a number; a map whose keys are not text is a list of pairs."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return to_json(column.storage)
    if pa.types.is_struct(kind):
        text = pc.if_else(column.is_valid(), json_objects(kind.names, column.flatten()), None)
    elif pa.types.is_map(kind):
        entries = column.view(pa.list_(kind.field(0)))
        keys, items = map(to_json, entries.flatten().flatten())
        if arrow_types.is_text(kind.key_type):
            text = joined("{", _in_rows(entries, joined(keys, ": ", items)), "}")
        else:
            text = joined("[", _in_rows(entries, joined("[", keys, ", ", items, "]")), "]")
    elif hasattr(kind, "value_field"):
        text = joined("[", _in_rows(column, to_json(column.flatten())), "]")
    else:
        text = to_text(column)
        if pa.types.is_floating(kind):
            text = pc.replace_substring(pc.replace_substring(text, "inf", "Infinity"), "nan", "NaN")
        elif not (pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind)):
            text = _json_strings(text)
    return text.fill_null("null")


def json_objects(names: Sequence[str], columns: Sequence[pa.Array]) -> pa.Array:
    fields = [(", ", f"{_quoted(name)}: ", to_json(each)) for name, each in zip(names, columns, strict=True)]
    return joined("{", *list(chain.from_iterable(fields))[1:], "}")


def from_json(items: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Return the column that `to_json` was given, from what `parse_json` made of each cell."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(from_json(items, kind.storage_type))
    if pa.types.is_boolean(kind):
        return pa.array(items, kind)
    if not pa.types.is_nested(kind):
        return from_text(pa.array(items, pa.string()), kind)
    mask = pa.array([item is None for item in items], pa.bool_())
    if pa.types.is_struct(kind):
        fields = [from_json([item and item[each.name] for item in items], each.type) for each in kind]
        return pa.StructArray.from_arrays(fields, kind.names, mask=mask)
    rows = [item.items() if type(item) is dict else item or () for item in items]
    offsets, members = pa.array([0, *accumulate(map(len, rows))], pa.int32()), list(chain.from_iterable(rows))
    if pa.types.is_map(kind):
        keys = from_json([key for key, _ in members], kind.key_type)
        mapped = from_json([item for _, item in members], kind.item_type)
        return pa.MapArray.from_arrays(offsets, keys, mapped, mask=mask)
    return pa.ListArray.from_arrays(offsets, from_json(members, kind.value_type), mask=mask).cast(kind)


def _json_strings(text: pa.Array) -> pa.Array:
    is_odd = pc.match_substring_regex(text, r'[\x00-\x1f"\\]').fill_null(False)
    escaped = pa.array(list(map(_quoted, text.filter(is_odd).to_pylist())), pa.string())
    return pc.replace_with_mask(joined('"', text, '"'), is_odd, escaped)


def _in_rows(lists: pa.Array, members: pa.Array) -> pa.Array:
    """Return the texts of each list's members with commas between them."""
    ends = pc.cumulative_sum(lists.value_lengths().fill_null(0).cast(pa.int32()))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    return pc.binary_join(pa.ListArray.from_arrays(offsets, members, mask=lists.is_null()), ", ")


def _is_binary(kind: pa.DataType) -> bool:
    return arrow_types.is_bytes(kind) or pa.types.is_fixed_size_binary(kind)


def _bytes_as_text(data: bytes) -> str:
    return _ESCAPED_BYTES.sub(lambda found: b"\\x%02x" % found[0][0], data).decode(errors="backslashreplace")


def _text_as_bytes(text: str) -> bytes:
    return _BYTE_ESCAPE.sub(lambda found: bytes([int(found[1], 16)]), text.encode())
