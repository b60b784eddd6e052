"""Encodes values in MessagePack, which is how they cross a wire or a shuffle."""

from collections import Counter
from collections.abc import Callable
from copy import copy
from functools import cache, partial
from itertools import chain
from typing import Any

import msgpack
import msgspec

from p2pmr.errors import BadInput
from p2pmr.values.json_form import sorted_members
from p2pmr.values.kinds import (
    MAX_DEPTH,
    SCALARS,
    TOO_DEEP,
    array_from,
    array_parts,
    as_members,
    dict_with_tuple_keys,
    standard,
)

MAX_VALUE_BYTES = 256 << 20
MAX_ARGUMENT_BYTES = 16 << 20
NONE = b"\xc0"

_BIG_INT, _ARRAY, _SET, _FROZENSET, _COUNTER = 1, 2, 3, 4, 5
_READ_BY_CODE = {scalar.code: scalar.read for scalar in SCALARS.values()}
_NATIVE = frozenset({type(None), bool, int, float, str, bytes})
_SEQUENCES = (list, tuple, set, frozenset)


def encode(value: Any, limit: int = MAX_VALUE_BYTES, *, sort_sets: bool = False) -> bytes:
    """Return the wire form of `value`. Raises BadInput if it is no value, or is past a limit.

    With `sort_sets`, the bytes are the same in every process.
    """
    order = sorted_members if sort_sets else list
    try:
        flat = _packed_flat(value, order) if _is_flat(value) else None
        data = flat or _packed(value, order)
    except BadInput:
        raise
    except (ValueError, BufferError, RecursionError) as error:
        _check_depth(value, may_loop=True)
        raise BadInput(f"not a value: {error}") from None
    if len(data) > limit:
        raise BadInput(f"a value of {len(data):,} bytes is past the limit of {limit >> 20} MiB")
    if not flat and len(data) > MAX_DEPTH:  # every level costs a byte
        _check_depth(value)
    return data


def copied(value: Any) -> Any:
    """Return what `decode(encode(value))` would, but for the limit on its size."""
    return copy(value) if _is_flat(value) else decode(encode(value))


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


def _is_flat(value: Any) -> bool:
    """Return whether the value is one of MessagePack's own scalars, or holds only those."""
    kind = type(value)
    if kind is dict or kind is Counter:
        return _NATIVE.issuperset(map(type, value.values())) and _NATIVE.issuperset(map(type, value))
    return _NATIVE.issuperset(map(type, value)) if kind is list or kind is set else kind in _NATIVE


def _packed_flat(value: Any, order: Callable[[Any], list[Any]]) -> bytes | None:
    """Return what `_packed` would, five times sooner, or None if there is a surrogate or a long integer."""
    kind = type(value)
    try:
        data = msgspec.msgpack.encode(order(value) if kind is set else value)
    except (UnicodeEncodeError, OverflowError):
        return None
    if kind is set or kind is Counter:
        return msgspec.msgpack.encode(msgspec.msgpack.Ext(_SET if kind is set else _COUNTER, data))
    return data


def _packed(value: Any, order: Callable[[Any], list[Any]], depth: int = 0) -> bytes:
    if depth > MAX_DEPTH:
        raise BadInput(TOO_DEEP)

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
    if scalar := SCALARS.get(kind):
        return _extension((scalar.code, scalar.write(value).encode()))
    if kind is int:
        return _extension((_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, signed=True)))
    if kind is Counter:
        return _extension((_COUNTER, _packed(dict(value), order, depth + 1)))
    if kind is set or kind is frozenset:
        return _extension((_SET if kind is set else _FROZENSET, _packed(order(value), order, depth + 1)))
    if (near := standard(value)) is not value:
        is_long = type(near) is int and not -1 << 63 <= near < 1 << 64
        is_ours = is_long or type(near) in SCALARS or type(near) in (set, frozenset)
        return _encode_other(near, order, depth) if is_ours else near
    return _extension((_ARRAY, msgpack.packb(array_parts(value))))


def _encode_plainly(value: Any) -> Any:
    return sorted_members(value) if isinstance(value, set | frozenset) else _encode_other(value)


_extension = partial(tuple.__new__, msgpack.ExtType)
"""A maker of ExtTypes that skips their checks, which take longer than all the rest."""


@cache
def _decoder(depth: int, takes_surrogates: bool) -> Callable[[Any], Any]:
    """Return the decoder for what lies inside `depth` sets and Counters."""
    if depth > MAX_DEPTH:
        raise ValueError(TOO_DEEP)

    def decode_other(code: int, data: bytes | memoryview) -> Any:
        if read := _READ_BY_CODE.get(code):
            return read(str(data, "ascii"))
        if code == _BIG_INT:
            return int.from_bytes(data, signed=True)
        if code == _ARRAY:
            return array_from(*msgpack.unpackb(data))
        if code not in (_SET, _FROZENSET, _COUNTER):
            raise ValueError(f"unknown type {code}")
        content = _decoder(depth + 1, takes_surrogates)(data)
        if code == _COUNTER:
            return Counter(content)
        return (set if code == _SET else frozenset)(as_members(content))

    if not takes_surrogates:
        return msgspec.msgpack.Decoder(ext_hook=decode_other).decode
    return partial(
        msgpack.unpackb,
        ext_hook=decode_other,
        object_pairs_hook=dict_with_tuple_keys,
        strict_map_key=False,
        timestamp=1,
        unicode_errors="surrogatepass",
    )


def _check_depth(value: Any, may_loop: bool = False) -> None:
    """Raise BadInput if `value` nests too deeply.

    It goes a level at a time, so that flat data costs no Python step per item.
    """
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not any(issubclass(kind, (dict, *_SEQUENCES)) for kind in set(map(type, level))):
            return
        if may_loop:  # or a list that holds itself twice would double each level
            level = list({id(item): item for item in level}.values())
        dicts = [item for item in level if isinstance(item, dict)]
        lists = [item for item in level if isinstance(item, _SEQUENCES)]
        level = list(chain.from_iterable(chain(lists, dicts, map(dict.values, dicts))))
    raise BadInput(TOO_DEEP)
