"""Computes the bytes of `keys.encode` for many keys at once, from an Arrow column or a Python list.

The common kinds take no Python step for each key, and the others are left to `keys.encode` itself.
"""

from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.errors import BadInput
from p2pmr.jobs import keys
from p2pmr.jobs.shuffle import arrow_types, sorting

_FEW = 64
"""Fewer keys than this do not repay a call into Arrow."""
_NUMBER = [("tag", "u1"), ("nearest", ">u8"), ("side", "u1")]
_REST = [("size", ">u4"), ("distance", ">u2")]
_TIME = [("tag", "u1"), ("seconds", ">u8"), ("nanoseconds", ">u4")]
_SIGN = np.uint64(1 << 63)


def encode(column: pa.Array) -> pa.Array:
    """Return the bytes of each key in a column."""
    kind = column.type
    if pa.types.is_struct(kind) and kind.num_fields:
        encoded = _tuples([encode(part) for part in column.flatten()])
    elif is_text_or_bytes(kind):
        escaped = pc.replace_substring(arrow_types.as_binary(column), b"\0", keys.ESCAPED_ZERO)
        encoded = sorting.joined(_tag(kind), escaped, keys.END)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        wide = pa.float64() if pa.types.is_floating(kind) else kind if kind == pa.uint64() else pa.int64()
        encoded = _numbers(arrow_types.numbers(column.cast(wide)))
    elif arrow_types.is_time(kind):
        encoded = _times(column)
    elif pa.types.is_decimal(kind):
        distinct = pc.dictionary_encode(arrow_types.wide_enough(column))
        encoded = _one_by_one(arrow_types.to_python(distinct.dictionary)).take(distinct.indices)
    else:
        raise BadInput(f"a column of {kind} cannot be a key: cast it to a number or to text")
    return _with_nulls(column, encoded)


def encode_list(names: Sequence[Any]) -> pa.Array:
    """Return the bytes of each key in a list."""
    encoded = _at_once(names) if len(names) >= _FEW else None
    return _one_by_one(names) if encoded is None else encoded


def plain_text(names: Sequence[Any]) -> pa.Array | None:
    """Return the bytes of each key if all are text with no zero byte, and else None."""
    try:
        text = "\0".join(names).encode("utf-8", "surrogatepass")
    except TypeError:
        return None
    if text.count(b"\0") != len(names) - 1:
        return None
    data = keys.TEXT + text.replace(b"\0", keys.END + keys.TEXT) + keys.END
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)[1::2] + 1
    return sorting.from_parts(np.append(0, ends), data)


def is_text_or_bytes(kind: pa.DataType) -> bool:
    """Say whether a column can be `tagged`. One of nothing but nulls can."""
    return arrow_types.is_text(kind) or arrow_types.is_bytes(kind) or bool(pa.types.is_null(kind))


def tagged(column: pa.Array) -> pa.Array:
    """Return text or bytes after the tag of their kind.

    With nothing to follow, they need no escapes and no end mark to sort as their encodings do. `untagged`
    gives them back, so they need not travel twice.
    """
    return _with_nulls(column, sorting.joined(_tag(column.type), arrow_types.as_binary(column)))


def untagged(encoded: pa.Array) -> pa.Array:
    offsets, data = sorting.parts(encoded)
    tags = np.bincount(data[offsets[:-1]], minlength=8)
    if tags[keys.TEXT[0]] and tags[keys.BYTES[0]]:
        raise mixed_kinds()
    column = pc.binary_slice(encoded, 1, 1 << 40)
    if tags[keys.NONE[0]]:
        column = pc.if_else(pc.equal(encoded, sorting.binary([keys.NONE])[0]), None, column)
    return column if tags[keys.BYTES[0]] else column.view(pa.large_string())


def mixed_kinds() -> BadInput:
    return BadInput("the keys of a batch mapper must be of one type in all batches")


def _tag(kind: pa.DataType) -> bytes:
    return keys.BYTES if arrow_types.is_bytes(kind) else keys.TEXT


def _with_nulls(column: pa.Array, encoded: pa.Array) -> pa.Array:
    if not column.null_count:
        return encoded
    return pc.if_else(column.is_valid(), encoded, sorting.binary([keys.NONE])[0])


def _one_by_one(names: Sequence[Any]) -> pa.Array:
    return sorting.binary(list(map(keys.encode, names)))


def _tuples(fields: Sequence[pa.Array]) -> pa.Array:
    return sorting.joined(keys.TUPLE, *fields, keys.END_OF_TUPLE)


def _rows(rows: npt.NDArray[Any]) -> pa.Array:
    return sorting.from_parts(np.arange(len(rows) + 1) * rows.itemsize, rows.view(np.uint8))


def _numbers(numbers: npt.NDArray[Any]) -> pa.Array:
    """Encode doubles, or integers of 64 bits."""
    nearest = numbers.astype(np.float64) + 0.0  # -0.0 becomes 0.0
    if np.isnan(nearest).any():
        raise BadInput(keys.NAN_REFUSED)
    is_exact = numbers.dtype.kind == "f" or np.abs(nearest).max(initial=0) < keys.EXACT
    rows = np.empty(len(numbers), _NUMBER if is_exact else _NUMBER + _REST)
    bits = nearest.view(np.uint64)
    rows["tag"], rows["side"] = keys.NUMBER[0], keys.AT[0]
    rows["nearest"] = np.where(nearest < 0, ~bits, bits | _SIGN)
    if is_exact:
        return _rows(rows)
    # Halved, because the largest integers round up to 2**63.
    rest = (numbers - (nearest / 2).astype(numbers.dtype) * 2).view(np.int64)
    rest[np.abs(nearest) < keys.EXACT] = 0
    distance, flip = np.abs(rest), rest >> 63
    size = (distance > 0).astype(np.int64) + (distance > 255)
    rows["side"] = keys.AT[0] + np.sign(rest)
    rows["size"], rows["distance"] = size ^ flip, distance << 8 * (2 - size) ^ flip
    lengths = np.dtype(_NUMBER).itemsize + np.where(size, 4 + size, 0)
    is_used = np.arange(rows.itemsize) < lengths[:, None]
    return sorting.from_parts(np.append(0, np.cumsum(lengths)), rows.view(np.uint8)[is_used.ravel()])


def _times(column: pa.Array) -> pa.Array:
    seconds, nanoseconds = arrow_types.seconds_and_nanoseconds(column)
    rows = np.empty(len(column), _TIME)
    rows["tag"] = keys.TIME_TAGS[arrow_types.time_kind(column.type)][0]
    rows["seconds"], rows["nanoseconds"] = seconds.view(np.uint64) ^ _SIGN, nanoseconds
    return _rows(rows)


def _at_once(names: Sequence[Any]) -> pa.Array | None:
    if (text := plain_text(names)) is not None:
        return text
    kinds = set(map(type, names))
    if kinds <= {bool, int, float}:
        with suppress(OverflowError):
            numbers = np.fromiter(names, np.float64 if float in kinds else np.int64, len(names))
            if kinds == {float} or float not in kinds or np.abs(numbers).max() < keys.EXACT:
                return _numbers(numbers)
        return None
    if kinds != {tuple} or len(set(map(len, names))) > 1:
        return None
    fields = [encode_list(list(map(itemgetter(place), names))) for place in range(len(names[0]))]
    return _tuples(fields) if fields else None
