"""The types that a value may have, and how other objects become them. Both encodings rely on it."""

import re
import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from p2pmr.errors import BadInput
from p2pmr.values import times

MAX_DEPTH = 100
_NUMERIC_DTYPE = re.compile(r"[<>|][biufc]\d{1,2}")
TOO_DEEP = f"a value may nest at most {MAX_DEPTH} levels, and may not contain itself"


class Scalar(NamedTuple):
    """A type that travels as text, under a code on the wire and under a tag in JSON."""

    code: int
    tag: str
    write: Callable[[Any], str]
    read: Callable[[str], Any]


def _decimal(text: str) -> Decimal:
    with suppress(ArithmeticError):
        return Decimal(text)
    raise ValueError(f"{text!r:.80} is not a decimal number")


SCALARS: dict[type, Scalar] = {
    Decimal: Scalar(6, "$decimal", str, _decimal),
    date: Scalar(7, "$date", date.isoformat, date.fromisoformat),
    datetime: Scalar(8, "$datetime", times.text, partial(times.parse_clock, datetime)),
    time: Scalar(9, "$time", times.text, partial(times.parse_clock, time)),
    timedelta: Scalar(10, "$timedelta", times.text, times.parse_duration),
}
SCALARS |= {
    times.ExactDatetime: SCALARS[datetime],
    times.ExactTime: SCALARS[time],
    times.ExactTimedelta: SCALARS[timedelta],
}
READERS = {kind: scalar.read for kind, scalar in SCALARS.items()}
"""For each type that people write as text, the function that reads it."""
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


def dict_with_tuple_keys(pairs: Iterable[Any]) -> dict[Any, Any]:
    return {_as_key(key): item for key, item in pairs}


def _as_key(key: Any) -> Any:
    if isinstance(key, list):
        return tuple(map(_as_key, key))
    return frozenset(key) if isinstance(key, set) else key


def as_members(items: list[Any]) -> Iterable[Any]:
    if not isinstance(items, list):
        raise TypeError("the members of a set must be a list")
    return items if {list, set}.isdisjoint(map(type, items)) else map(_as_key, items)


def array_parts(value: Any) -> list[Any]:
    """Return the dtype, shape and bytes of a numeric array. Raises BadInput for any other object."""
    numpy, kind = sys.modules.get("numpy"), type(value)
    if numpy and kind in (numpy.ndarray, numpy.memmap) and value.dtype.kind in "biufc":
        return [value.dtype.str, value.shape, value.tobytes()]
    name = f"{kind.__name__} of {value.dtype}" if hasattr(value, "dtype") else kind.__name__
    raise BadInput(
        f"{name} is not a value: use None, bool, int, float, Decimal, str, bytes, date, datetime, time, "
        "timedelta, list, dict, Counter, set or a numeric array"
    )


def array_from(dtype: str, shape: list[int], data: bytes) -> Any:
    import numpy

    if not _NUMERIC_DTYPE.fullmatch(dtype):
        raise ValueError(f"{dtype!r} is not a numeric dtype")
    return numpy.frombuffer(data, dtype).reshape(shape).copy()  # a copy, so that reduce may write to it


def all_of(items: Iterable[Any], kinds: Collection[type]) -> bool:
    return set(map(type, items)).issubset(kinds)
