"""Writes values as JSON and reads them back. What JSON has no type for goes under a tag such as `$bytes`."""

import base64
import json
import math
import re
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any

from p2pmr.errors import BadInput
from p2pmr.values import times
from p2pmr.values.kinds import (
    SCALARS,
    TOO_DEEP,
    all_of,
    array_from,
    array_parts,
    as_members,
    dict_with_tuple_keys,
    standard,
)

_READ_BY_TAG = {scalar.tag: scalar.read for scalar in SCALARS.values()}
_JSON_TAGS = frozenset({"$bytes", "$float", "$int", "$map", "$array", "$set", *_READ_BY_TAG})
_PLAIN_JSON = frozenset({type(None), bool, int, str})
_MAX_DECIMAL_BITS = 14_000  # Python refuses decimal text past 4,300 digits
_SHORT_NUMBER = 1 << 64
_FEW_FIELDS = 6
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def to_json(value: Any, *, typed: bool = True) -> str:
    """Return the lossless JSON form of a value, in ASCII.

    For people to read, turn `typed` off: decimals and times are then plain strings, and sets plain lists.
    """
    # `json.dumps` is slow to start, so the small values that fill a job's output are put together here.
    kind = type(value)
    if kind is str:
        return _quoted(value)
    if (kind is int or kind is float) and -_SHORT_NUMBER < value < _SHORT_NUMBER:
        return repr(value)
    if (kind is tuple or kind is list) and len(value) <= _FEW_FIELDS:
        return f"[{', '.join([_quoted(v) if type(v) is str else to_json(v, typed=typed) for v in value])}]"
    if kind is dict and 1 < len(value) <= _FEW_FIELDS:  # one name alone may look like a tag
        try:
            fields = [
                f"{_quoted(k)}: {_quoted(v) if type(v) is str else to_json(v, typed=typed)}"
                for k, v in value.items()
            ]
            return f"{{{', '.join(fields)}}}"
        except TypeError:  # a name that is not text
            pass
    try:
        return json.dumps(_tagged(value, _PLAIN_JSON, typed))
    except ValueError:  # an integer too long for decimal text
        return json.dumps(_tagged(value, _PLAIN_JSON - {int}, typed))


def to_text(value: Any) -> str:
    """Return a value that is not a string as people read it: JSON, but a decimal or a time has no quotes."""
    return _scalar_text(value) if type(value) in SCALARS else to_json(value, typed=False).strip('"')


def _scalar_text(value: Any) -> str:
    return times.text(value) if isinstance(value, timedelta) else str(value)


def from_json(text: str) -> Any:
    """Return the value that `to_json` wrote. Any other text raises BadInput."""
    try:
        return json.loads(text, object_hook=_untagged)
    except RecursionError:
        raise BadInput(TOO_DEEP) from None
    except (ValueError, TypeError, ArithmeticError) as error:
        raise BadInput(f"not valid JSON: {error}") from None


def _tagged(value: Any, plain: frozenset[type], typed: bool) -> Any:
    if type(value) in plain:
        return value
    if isinstance(value, int):
        return value if value.bit_length() < _MAX_DECIMAL_BITS else {"$int": hex(value)}
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": str(value)}
    if isinstance(value, bytes | memoryview):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, list | tuple):
        return value if all_of(value, plain) else [_tagged(item, plain, typed) for item in value]
    if not isinstance(value, dict):
        return _tagged_other(value, plain, typed)
    if all_of(value, {str}):
        fields = value
        if not all_of(value.values(), plain):
            fields = {key: _tagged(item, plain, typed) for key, item in value.items()}
        if not _is_tagged(fields):
            return fields
        return {"$map": list(fields.items())}
    return {
        "$map": [[_tagged(key, plain, typed), _tagged(item, plain, typed)] for key, item in value.items()]
    }


def _tagged_other(value: Any, plain: frozenset[type], typed: bool) -> Any:
    if scalar := SCALARS.get(type(value)):
        return {scalar.tag: scalar.write(value)} if typed else _scalar_text(value)
    if isinstance(value, set | frozenset):
        members = _tagged(sorted_members(value), plain, typed)
        return {"$set": members} if typed else members
    if (near := standard(value)) is not value:
        return _tagged(near, plain, typed)
    dtype, shape, data = array_parts(value)
    return {"$array": [dtype, shape, base64.b64encode(data).decode()]}


def sorted_members(members: Collection[Any]) -> list[Any]:
    """Return a set's members in their natural order if they have one, and else in that of their JSON."""
    if all_of(members, {str}) or all_of(members, {int}):
        return sorted(members)
    ordered = sorted(members, key=to_json)
    with suppress(TypeError, ArithmeticError):
        return sorted(ordered)
    return ordered


def _is_tagged(record: dict[str, Any]) -> bool:
    """Say whether an object is one of our forms. MongoDB's `$date` and `$set` hold other things."""
    if len(record) != 1:
        return False
    ((tag, content),) = record.items()
    if tag == "$date":
        return isinstance(content, str) and bool(_DAY.fullmatch(content))
    return isinstance(content, list | tuple) if tag == "$set" else tag in _JSON_TAGS


def _untagged(record: dict[str, Any]) -> Any:
    if len(record) != 1 or not _is_tagged(record):
        return record
    ((tag, content),) = record.items()
    match tag:
        case "$bytes":
            return base64.b64decode(content, validate=True)
        case "$float":
            return float(content)
        case "$int":
            return int(content, 16)
        case "$map":
            return dict_with_tuple_keys(content)
        case "$set":
            return set(as_members(content))
        case "$array":
            dtype, shape, text = content
            return array_from(dtype, shape, base64.b64decode(text, validate=True))
    return _READ_BY_TAG[tag](str.__str__(content))
