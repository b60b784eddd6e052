"""Encodes keys as bytes whose unsigned order is the keys' natural order.

Kinds sort as None, numbers, str, bytes, tuples, and then `times.KINDS`. Keys that are equal in Python have
the same bytes. One encoding can follow another, since none starts with the byte that goes on from a shorter
one, and inverting the bits reverses the order. `column_keys` gives the same bytes for many keys at once.
"""

import math
import struct
import sys
from collections.abc import Collection
from datetime import datetime, tzinfo
from decimal import Decimal
from itertools import chain
from typing import Any, Self

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.jobs.job import To
from p2pmr.values import times

NONE, NUMBER, TEXT, BYTES, TUPLE = b"\x01", b"\x02", b"\x03", b"\x04", b"\x05"
TIME_TAGS = {kind: bytes([6 + place]) for place, kind in enumerate(times.KINDS)}
END, END_OF_TUPLE = b"\x00\x00", b"\x00"
ESCAPED_ZERO = b"\x00\xff"
BELOW, AT, ABOVE = b"\x7f", b"\x80", b"\x81"
"""Where an integer lies from the nearest double."""
EXACT = 1 << 53
"""Every integer up to this is a double."""
NAN_REFUSED = "NaN cannot be a key, because it equals nothing"
MAX_DIGITS = 10_000

_JUST_AFTER = b"\xff"
_INVERTED = bytes(range(255, -1, -1))
_ONE_MORE = bytes([*range(1, 256), 0])
_LARGEST = int(sys.float_info.max)
_double = struct.Struct(">d").pack
_seconds_and_nanoseconds = struct.Struct(">QI").pack


def encode(key: Any) -> bytes:
    """Return the bytes of a key. This function defines both the bytes and the order of keys."""
    if isinstance(key, str):
        return TEXT + key.encode("utf-8", "surrogatepass").replace(b"\0", ESCAPED_ZERO) + END
    if isinstance(key, int):
        return _number(key, 0) if -EXACT <= key <= EXACT else _large_integer(key)
    if isinstance(key, tuple):
        return TUPLE + b"".join(map(encode, key)) + END_OF_TUPLE
    if key is None:
        return NONE
    if isinstance(key, float):
        if math.isnan(key):
            raise BadInput(NAN_REFUSED)
        return _number(key, 0)
    if isinstance(key, bytes):
        return BYTES + key.replace(b"\0", ESCAPED_ZERO) + END
    if isinstance(key, Decimal):
        below, rest = _split(key)
        return encode(below) + rest
    if type(key) in times.TYPES and (kind := times.kind_of(key)):
        seconds, nanoseconds = divmod(times.nanoseconds(key), times.SECOND)
        return TIME_TAGS[kind] + _seconds_and_nanoseconds(seconds + (1 << 63), nanoseconds)
    if getattr(key, "shape", None) == () and key.dtype.kind in "biufmM":
        return encode(values.standard(key[()]))
    if times.kind_of(key):
        return encode(values.standard(key))
    raise not_a_key(key)


def not_a_key(key: Any) -> BadInput:
    return BadInput(
        f"{key!r:.80} ({type(key).__name__}) is not a key: use None, bool, int, float, Decimal, str, bytes, "
        "date, datetime, time, timedelta or a tuple of them"
    )


def for_dict(names: list[Any]) -> list[Any]:
    """Return the keys in a form that a dict tells apart as `encode` does.

    That is usually `names` itself.

    Only the hour that a zone shows twice needs this, so nothing is looked at until a zone's class is loaded.
    """
    if len(tzinfo.__subclasses__()) == 1 or not _holds_repeated_hour(names):
        return names
    return list(map(_by_instant, names))


def _holds_repeated_hour(items: Collection[Any]) -> bool:
    kinds = set(map(type, items))
    has_times = any(issubclass(kind, datetime) for kind in kinds)
    if has_times and any(item.fold for item in items if isinstance(item, datetime)):
        return True
    if kinds == {tuple}:
        return _holds_repeated_hour(list(chain.from_iterable(items)))
    if To in kinds and _holds_repeated_hour([item.key for item in items if type(item) is To]):
        return True
    has_tuples = any(issubclass(kind, tuple) for kind in kinds)
    return has_tuples and _holds_repeated_hour([tuple(item) for item in items if isinstance(item, tuple)])


def _by_instant(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_by_instant, key))
    if type(key) is To:
        return To(key.partition, _by_instant(key.key))
    return times.by_instant(key) if isinstance(key, datetime) and key.fold else key


def with_tuples(key: Any) -> Any:
    """Return a decoded key with its lists turned back into tuples."""
    if type(key) is not list:
        return key
    return tuple([with_tuples(part) if type(part) is list else part for part in key])


def all_with_tuples(names: list[Any]) -> list[Any]:
    kinds = set(map(type, names))
    if kinds == {list} and list not in set(map(type, chain.from_iterable(names))):
        return list(map(tuple, names))
    return list(map(with_tuples, names)) if list in kinds else names


def _large_integer(key: int) -> bytes:
    nearest = float(max(-_LARGEST, min(key, _LARGEST)))
    return _number(nearest, key - int(nearest))


def _number(nearest: float, rest: int) -> bytes:
    """Return the bytes of a number: the nearest double, and then its distance from that."""
    head = _double(-abs(float(nearest)))
    if nearest < 0:
        head = head.translate(_INVERTED)
    if not rest:
        return NUMBER + head + AT
    size = (abs(rest).bit_length() + 7) // 8
    tail = size.to_bytes(4) + abs(rest).to_bytes(size)
    return NUMBER + head + (ABOVE + tail if rest > 0 else BELOW + tail.translate(_INVERTED))


def _split(key: Decimal) -> tuple[int | float, bytes]:
    """Return the greatest int or float that is not above `key`, and the bytes that place `key` after it."""
    if key.is_nan():
        raise BadInput(NAN_REFUSED)
    if key.is_finite() and key and key.adjusted() >= MAX_DIGITS:
        raise BadInput(f"a Decimal that is a key may have at most {MAX_DIGITS:,} digits before its point")
    below: int | float = float(key)
    if abs(below) >= EXACT and key.is_finite():
        below = math.floor(key)
    elif Decimal.from_float(below) > key:
        below = math.nextafter(below, -math.inf)
    if below == key:
        return below, b""
    digits = bytes(key.as_tuple().digits).rstrip(b"\0").translate(_ONE_MORE)
    size = (key.adjusted() + (1 << 63)).to_bytes(8) + digits + b"\0"
    return below, _JUST_AFTER + (size if key > 0 else size.translate(_INVERTED))


class KeyBuilder:
    """Makes a key that sorts field by field when compared as unsigned bytes.

    KeyBuilder().add(city, ignore_case=True).add(price, descending=True).build()
    """

    def __init__(self) -> None:
        self._fields: list[bytes] = []

    def add(self, field: Any, *, descending: bool = False, ignore_case: bool = False) -> Self:
        """Append a field, which is anything that may be a key."""
        if descending and isinstance(field, Decimal):
            # Inverted, it would still follow the number that it begins with, so it begins with the one above.
            below, rest = _split(field.copy_negate())
            self._fields.append(encode(-below).translate(_INVERTED) + rest)
            return self
        data = encode(_folded(field) if ignore_case else field)
        self._fields.append(data.translate(_INVERTED) if descending else data)
        return self

    def build(self) -> bytes:
        return b"".join(self._fields)


def _folded(field: Any) -> Any:
    if isinstance(field, tuple):
        return tuple(map(_folded, field))
    if isinstance(field, bytes):
        return field.lower()
    return field.casefold() if isinstance(field, str) else field
