"""Formats pairs as lines of text or of JSON, one at a time or whole columns at once."""

import re
from functools import partial
from typing import Any

import pyarrow as pa

from p2pmr import values
from p2pmr.jobs import keys
from p2pmr.jobs.job import To
from p2pmr.jobs.shuffle import arrow_types, sorting

_SHORT_INTEGER = 1 << 64
_TEXT_OR_JSON = (arrow_types.is_text, pa.types.is_integer, pa.types.is_floating, pa.types.is_struct)
# Line ends, and surrogates that stand for no byte.
_BREAKS_A_LINE = re.compile("[\n\r\ud800-\udc7f\udd00-\udfff]").search


def text_line(key: Any, value: Any) -> str:
    """Return a pair as a line of text. None is left out, and text that would break the line is quoted."""
    if type(key) is To:
        raise keys.not_a_key(key)
    if key is None or value is None:
        return "\n" if key is value else _field(value if key is None else key) + "\n"
    if type(key) is not str or not key.isprintable():
        key = values.to_json(key) if isinstance(key, str) and "\t" in key else _field(key)
    if type(value) is int and abs(value) < _SHORT_INTEGER:  # the commonest by far
        return f"{key}\t{value}\n"
    return f"{key}\t{_field(value)}\n"


def json_line(key: Any, value: Any) -> str:
    if type(key) is To:
        raise keys.not_a_key(key)
    return f'{{"key": {values.to_json(key)}, "value": {values.to_json(value)}}}\n'


def _field(item: Any) -> str:
    if not isinstance(item, str):
        return values.to_text(item)
    return values.to_json(item) if _BREAKS_A_LINE(item) else str.__str__(item)


def as_text(column: pa.Array) -> pa.Array:
    """Return a column with its decimals and times as text, which has all the digits of the column's type."""

    def written_as(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_decimal(kind):
            return pa.string() if kind.scale else arrow_types.WIDE_INTEGER
        return pa.string() if arrow_types.is_time(kind) and not pa.types.is_duration(kind) else kind

    return arrow_types.retyped(column, written_as)


def text_lines(key: pa.Array, value: pa.Array) -> pa.Array | None:
    """Return what `text_line` gives for each row, or None if some row needs quotes or has a null."""
    present = [column for column in (key, value) if column.null_count < len(column)]
    fields: list[Any] = []
    for column in present:
        if column.null_count or not any(is_kind(column.type) for is_kind in _TEXT_OR_JSON):
            return None
        is_text = arrow_types.is_text(column.type)
        field = arrow_types.as_binary(column) if is_text else _json_column(column, typed=False)
        text = sorting.parts(field)[1].tobytes()
        if b"\n" in text or b"\r" in text or (len(present) == 2 and not fields and b"\t" in text):
            return None
        fields += [field, b"\t"]
    return sorting.joined(*fields[:-1], b"\n") if fields else None


def json_lines(key: pa.Array, value: pa.Array) -> pa.Array:
    """Return what `json_line` gives for each row."""
    return sorting.joined(b'{"key": ', _json_column(key), b', "value": ', _json_column(value), b"}\n")


def _json_column(column: pa.Array, *, typed: bool = True) -> pa.Array:
    kind = column.type
    if pa.types.is_integer(kind) and not column.null_count:
        return arrow_types.as_binary(column.cast(pa.large_string()))
    if pa.types.is_struct(kind) and kind.num_fields > 1 and not column.null_count:
        is_tuple = arrow_types.is_tuple(kind)
        pieces: list[Any] = []
        for field, part in zip(kind, column.flatten(), strict=True):
            label = b"" if is_tuple else f"{values.to_json(field.name)}: ".encode()
            pieces += [b", ", label, _json_column(part, typed=typed)]
        return sorting.joined(b"[" if is_tuple else b"{", *pieces[1:], b"]" if is_tuple else b"}")
    write = values.to_json if typed else partial(values.to_json, typed=False)
    texts = (map(write, arrow_types.to_python(some)) for some in arrow_types.slices(column))
    return pa.concat_arrays([sorting.binary("\n".join(some).encode().split(b"\n")) for some in texts])
