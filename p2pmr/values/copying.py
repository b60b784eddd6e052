"""Copies a value as the wire would, and skips the wire form where that changes nothing."""

from collections import Counter
from typing import Any

from p2pmr.values.binary_form import decode, encode
from p2pmr.values.kinds import all_of

_UNCHANGED = frozenset({type(None), bool, int, float, str, bytes})


def copied(value: Any) -> Any:
    """Return what `decode(encode(value))` would, but for the limit on its size."""
    kind = type(value)
    if kind in _UNCHANGED:
        return value
    if kind in (list, set) and all_of(value, _UNCHANGED):
        return value.copy()
    if kind in (dict, Counter) and all_of(value, _UNCHANGED) and all_of(value.values(), _UNCHANGED):
        return value.copy()
    return decode(encode(value))
