"""Values: the one place that validates, encodes and renders data.

A value is None, bool, int, float, Decimal, str, bytes, a date, datetime, time or timedelta, a list, dict,
Counter or set, or a numeric NumPy array. Task code only ever sees values that went through `encode` and
`decode`, so it cannot tell which crossed the wire.
"""

import base64
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import msgpack
import msgspec

from p2pmr.errors import BadInput
from p2pmr.values import times

MAX_VALUE_BYTES = 256 << 20
MAX_ARGUMENT_BYTES = 16 << 20
MAX_DEPTH = 100
NONE = b"\xc0"

_BIG_INT, _ARRAY, _SET, _FROZENSET, _COUNTER = 1, 2, 3, 4, 5
_NUMERIC_DTYPE = re.compile(r"[<>|][biufc]\d{1,2}")
_TOO_DEEP = f"a value may nest at most {MAX_DEPTH} levels, and may not contain itself"


class _Scalar(NamedTuple):
    """A type that travels as text, under a code on the wire and under a tag in JSON."""

    code: int
    tag: str
    write: Callable[[Any], str]
    read: Callable[[str], Any]


def _decimal(text: str) -> Decimal:
    with suppress(ArithmeticError):
        return Decimal(text)
    raise ValueError(f"{text!r:.80} is not a decimal number")


_SCALARS: dict[type, _Scalar] = {
    Decimal: _Scalar(6, "$decimal", str, _decimal),
    date: _Scalar(7, "$date", date.isoformat, date.fromisoformat),
    datetime: _Scalar(8, "$datetime", times.text, partial(times.parse_clock, datetime)),
    time: _Scalar(9, "$time", times.text, partial(times.parse_clock, time)),
    timedelta: _Scalar(10, "$timedelta", times.text, times.parse_duration),
}
_SCALARS |= {
    times.ExactDatetime: _SCALARS[datetime],
    times.ExactTime: _SCALARS[time],
    times.ExactTimedelta: _SCALARS[timedelta],
}
READERS = {kind: scalar.read for kind, scalar in _SCALARS.items()}
"""For each type that people write as text, the function that reads it."""
_READ_BY_CODE = {scalar.code: scalar.read for scalar in _SCALARS.values()}
_READ_BY_TAG = {scalar.tag: scalar.read for scalar in _SCALARS.values()}
_AS_BASE_CLASS: dict[Any, Callable[[Any], Any]] = {
    float: float.__float__,
    dict: dict,
    list | tuple: list,
    str: str.__str__,
    int: int.__index__,
    bytes | bytearray: bytes,
    Decimal: Decimal,
    set: set,
    frozenset: frozenset,
}


def encode(value: Any, limit: int = MAX_VALUE_BYTES, *, sort_sets: bool = False) -> bytes:
    """Return the wire form of `value`. Raises BadInput if it is no value, or is past a limit.

    With `sort_sets`, the bytes are the same in every process.
    """
    try:
        data = _packed(value, _in_order if sort_sets else list)
    except BadInput:
        raise
    except (ValueError, BufferError, RecursionError) as error:
        _check_depth(value, may_loop=True)
        raise BadInput(f"not a value: {error}") from None
    if len(data) > limit:
        raise BadInput(f"a value of {len(data):,} bytes is past the limit of {limit >> 20} MiB")
    if len(data) > MAX_DEPTH:  # every level costs a byte
        _check_depth(value)
    return data


def encoder(*, plain: bool = False) -> Callable[[Any], bytes]:
    """Return a quicker `encode` for very many small values in one thread. It checks no size.

    With `plain` it is quicker still for tuples, and writes a Counter as a dict and a set as a sorted list.
    """
    packer = msgpack.Packer(
        default=_encode_plainly if plain else _encode_other,
        strict_types=not plain,
        unicode_errors="surrogatepass",
    )
    pack: Callable[[Any], bytes] = packer.pack
    return pack


def decode(data: bytes) -> Any:
    """Return the value in `data`. Any other bytes raise BadInput."""
    try:
        try:
            return _decoder(0, False)(data)
        except ValueError:  # msgspec takes no surrogates; msgpack is slower, as it interns each key
            return _decoder(0, True)(data)
    except (
        ValueError,
        TypeError,
        ArithmeticError,
        RecursionError,
        msgspec.DecodeError,
        msgpack.UnpackException,
    ) as error:
        raise BadInput(f"damaged value: {str(error) or type(error).__name__}") from None


def standard(value: Any) -> Any:
    """Return what a subclass, or a scalar of NumPy's or pandas', arrives as. Anything else is returned."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic) and (kind := value.dtype.kind) in "biuf":
        return float(value) if kind == "f" else value.item()
    for base, convert in _AS_BASE_CLASS.items():
        if isinstance(value, base):
            return convert(value)
    if times.kind_of(value) or (numpy and isinstance(value, numpy.datetime64 | numpy.timedelta64)):
        try:
            return times.standard(value)
        except (ValueError, OverflowError) as error:
            raise BadInput(f"not a value: {error}") from None
    return value


def _dict_with_tuple_keys(pairs: Iterable[Any]) -> dict[Any, Any]:
    return {_as_key(key): item for key, item in pairs}


def _as_key(key: Any) -> Any:
    if isinstance(key, list):
        return tuple(map(_as_key, key))
    return frozenset(key) if isinstance(key, set) else key


def _as_members(items: list[Any]) -> Iterable[Any]:
    if not isinstance(items, list):
        raise TypeError("the members of a set must be a list")
    return items if {list, set}.isdisjoint(map(type, items)) else map(_as_key, items)


def _in_order(members: Collection[Any]) -> list[Any]:
    """Return a set's members in their natural order if they have one, and else in that of their JSON."""
    if _all_of(members, {str}) or _all_of(members, {int}):
        return sorted(members)
    ordered = sorted(members, key=to_json)
    with suppress(TypeError, ArithmeticError):
        return sorted(ordered)
    return ordered


def _packed(value: Any, order: Callable[[Any], list[Any]], depth: int = 0) -> bytes:
    if depth > MAX_DEPTH:
        raise BadInput(_TOO_DEEP)

    def encode_other(item: Any) -> Any:
        return [*item] if type(item) is tuple else _encode_other(item, order, depth)

    # Without strict types, msgpack would take a Counter for a dict.
    packer = msgpack.Packer(
        default=encode_other, strict_types=True, unicode_errors="surrogatepass", buf_size=1024
    )
    data: bytes = packer.pack(value)
    return data


def _encode_other(value: Any, order: Callable[[Any], list[Any]] = list, depth: int = 0) -> Any:
    """Return what msgpack can write in place of `value`."""
    kind = type(value)
    if kind is tuple:
        return [*value]
    if scalar := _SCALARS.get(kind):
        return _extension((scalar.code, scalar.write(value).encode()))
    if kind is int:
        return _extension((_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, signed=True)))
    if kind is Counter:
        return _extension((_COUNTER, _packed(dict(value), order, depth + 1)))
    if kind is set or kind is frozenset:
        return _extension((_SET if kind is set else _FROZENSET, _packed(order(value), order, depth + 1)))
    if (near := standard(value)) is not value:
        is_long = type(near) is int and not -1 << 63 <= near < 1 << 64
        is_ours = is_long or type(near) in _SCALARS or type(near) in (set, frozenset)
        return _encode_other(near, order, depth) if is_ours else near
    numpy = sys.modules.get("numpy")
    if numpy and kind in (numpy.ndarray, numpy.memmap) and value.dtype.kind in "biufc":
        return _extension((_ARRAY, msgpack.packb([value.dtype.str, value.shape, value.tobytes()])))
    name = f"{kind.__name__} of {value.dtype}" if hasattr(value, "dtype") else kind.__name__
    raise BadInput(
        f"{name} is not a value: use None, bool, int, float, Decimal, str, bytes, date, datetime, time, "
        "timedelta, list, dict, Counter, set or a numeric array"
    )


def _encode_plainly(value: Any) -> Any:
    return _in_order(value) if isinstance(value, set | frozenset) else _encode_other(value)


_extension = partial(tuple.__new__, msgpack.ExtType)
"""Makes an ExtType without its checks, which take longer than all the rest."""


@cache
def _decoder(depth: int, takes_surrogates: bool) -> Callable[[Any], Any]:
    """Return the decoder for what lies inside `depth` sets and Counters."""
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)

    def decode_other(code: int, data: bytes | memoryview) -> Any:
        if read := _READ_BY_CODE.get(code):
            return read(str(data, "ascii"))
        if code == _BIG_INT:
            return int.from_bytes(data, signed=True)
        if code == _ARRAY:
            return _array(*msgpack.unpackb(data))
        if code not in (_SET, _FROZENSET, _COUNTER):
            raise ValueError(f"unknown type {code}")
        content = _decoder(depth + 1, takes_surrogates)(data)
        if code == _COUNTER:
            return Counter(content)
        return (set if code == _SET else frozenset)(_as_members(content))

    if not takes_surrogates:
        return msgspec.msgpack.Decoder(ext_hook=decode_other).decode
    return partial(
        msgpack.unpackb,
        ext_hook=decode_other,
        object_pairs_hook=_dict_with_tuple_keys,
        strict_map_key=False,
        timestamp=1,
        unicode_errors="surrogatepass",
    )


def _array(dtype: str, shape: list[int], data: bytes) -> Any:
    import numpy

    if not _NUMERIC_DTYPE.fullmatch(dtype):
        raise ValueError(f"{dtype!r} is not a numeric dtype")
    return numpy.frombuffer(data, dtype).reshape(shape).copy()  # a copy, so that reduce may write to it


def _check_depth(value: Any, may_loop: bool = False) -> None:
    """Walk a level at a time, so that flat data costs no Python step per item."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not any(issubclass(kind, (dict, *_SEQUENCES)) for kind in set(map(type, level))):
            return
        if may_loop:  # or a list that holds itself twice would double each level
            level = list({id(item): item for item in level}.values())
        dicts = [item for item in level if isinstance(item, dict)]
        lists = [item for item in level if isinstance(item, _SEQUENCES)]
        level = list(chain.from_iterable(chain(lists, dicts, map(dict.values, dicts))))
    raise BadInput(_TOO_DEEP)


_SEQUENCES = (list, tuple, set, frozenset)
_JSON_TAGS = frozenset({"$bytes", "$float", "$int", "$map", "$array", "$set", *_READ_BY_TAG})
_PLAIN_JSON = frozenset({type(None), bool, int, str})
_MAX_DECIMAL_BITS = 14_000  # Python refuses decimal text past 4,300 digits
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def to_json(value: Any, *, typed: bool = True) -> str:
    """Return the lossless JSON form of a value, in ASCII.

    For people to read, turn `typed` off: decimals and times are then plain strings, and sets plain lists.
    """
    try:
        return json.dumps(_tagged(value, _PLAIN_JSON, typed))
    except ValueError:  # an integer too long for decimal text
        return json.dumps(_tagged(value, _PLAIN_JSON - {int}, typed))


def to_text(value: Any) -> str:
    """Return a value that is not a string as people read it: JSON, but a decimal or a time has no quotes."""
    return _scalar_text(value) if type(value) in _SCALARS else to_json(value, typed=False).strip('"')


def _scalar_text(value: Any) -> str:
    return times.text(value) if isinstance(value, timedelta) else str(value)


def from_json(text: str) -> Any:
    try:
        return json.loads(text, object_hook=_untagged)
    except RecursionError:
        raise BadInput(_TOO_DEEP) from None
    except (ValueError, TypeError, ArithmeticError) as error:
        raise BadInput(f"not valid JSON: {error}") from None


def _tagged(value: Any, plain: frozenset[type], typed: bool) -> Any:
    if type(value) in plain:
        return value
    if isinstance(value, int):
        return value if value.bit_length() < _MAX_DECIMAL_BITS else {"$int": hex(value)}
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": str(value)}
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, list | tuple):
        return value if _all_of(value, plain) else [_tagged(item, plain, typed) for item in value]
    if not isinstance(value, dict):
        return _tagged_other(value, plain, typed)
    if _all_of(value, {str}):
        fields = value
        if not _all_of(value.values(), plain):
            fields = {key: _tagged(item, plain, typed) for key, item in value.items()}
        if not _is_tagged(fields):
            return fields
        return {"$map": list(fields.items())}
    return {
        "$map": [[_tagged(key, plain, typed), _tagged(item, plain, typed)] for key, item in value.items()]
    }


def _tagged_other(value: Any, plain: frozenset[type], typed: bool) -> Any:
    if scalar := _SCALARS.get(type(value)):
        return {scalar.tag: scalar.write(value)} if typed else _scalar_text(value)
    if isinstance(value, set | frozenset):
        members = _tagged(_in_order(value), plain, typed)
        return {"$set": members} if typed else members
    value = decode(encode(value))
    if not hasattr(value, "dtype"):
        return _tagged(value, plain, typed)
    return {"$array": [value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]}


def _all_of(items: Iterable[Any], kinds: Collection[type]) -> bool:
    return set(map(type, items)).issubset(kinds)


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
            return _dict_with_tuple_keys(content)
        case "$set":
            return set(_as_members(content))
        case "$array":
            dtype, shape, text = content
            return _array(dtype, shape, base64.b64decode(text, validate=True))
    return _READ_BY_TAG[tag](str.__str__(content))


def tabulate(value: Any) -> tuple[list[str], list[list[Any]]]:
    """Column names, if there are any, and rows for a value that has no `render` of its own."""
    if isinstance(value, dict):
        return ["key", "value"], [[key, item] for key, item in value.items()]
    if isinstance(value, set | frozenset):
        value = [list(member) if isinstance(member, tuple) else member for member in _in_order(value)]
    if not isinstance(value, list):
        return [], [[value]]
    if value and _all_of(value, {dict}) and all(item.keys() == value[0].keys() for item in value):
        return [cell(key) for key in value[0]], [[item[key] for key in value[0]] for item in value]
    return [], value if _all_of(value, {list}) else [[item] for item in value]


def cell(value: Any) -> str:
    """A value as one line of text that cannot drive a terminal."""
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    elif hasattr(value, "tolist"):
        value = str(value.tolist())
    return printable(value if isinstance(value, str) else to_text(value), keep="")


# Controls, line separators, bidirectional overrides, and bytes that were not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "\n\t") -> str:
    """`text` with what a terminal would act on written as backslash escapes."""

    if text.isprintable():  # quicker than the search
        return text

    def escape(match: re.Match[str]) -> str:
        if match[0] in keep:
            return match[0]
        if "\udc80" <= match[0] <= "\udcff":
            return f"\\x{ord(match[0]) & 0xFF:02x}"
        return match[0].encode("unicode_escape").decode()

    return _UNPRINTABLE.sub(escape, text)
