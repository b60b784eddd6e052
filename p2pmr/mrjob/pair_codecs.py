"""Encodes a program's pairs for the engine, so that they arrive as their protocol would give them.

Keys are grouped and ordered by their encoding, and a value is what is left of it after one. JSON, the
default, has shortcuts with the same result. They work on many items at a time, since a call of `json.dumps`
takes longer than most mappers do. Pickle and plain text have one too.
"""

import json
import pickle
from collections.abc import Iterable, Iterator
from itertools import groupby, repeat, starmap
from operator import itemgetter
from typing import Any

import msgpack
import msgspec

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.jobs.adapters import buffer
from p2pmr.jobs.adapters.reductions import Pairs
from p2pmr.jobs.attempt_context import BadRecord
from p2pmr.jobs.job import Method
from p2pmr.mrjob import protocol as protocols

_dumps = json.JSONEncoder(check_circular=False).encode
_KEY, _VALUE = itemgetter(0), itemgetter(1)
_MARKER = "\x7f"
_BREAK, _ESCAPED_BREAK = "\u0100", "\\u0100"
"""A character that no byte stands for, and its escape."""
_quick_loads = msgspec.json.Decoder().decode


def json_texts(items: list[Any]) -> list[str]:
    """Return `json.dumps` of each item, by dumping one list with a marker after each and splitting the text
    there.
    """
    marked = [_MARKER] * (2 * len(items) + 1)
    marked[:-1:2] = items
    try:
        text = _dumps(marked)
    except (TypeError, ValueError):
        return list(map(_json_text, items))
    if text.count(marker := _dumps(_MARKER)) != len(items) + 1:
        return list(map(_json_text, items))
    return text[1:].split(f", {marker}, ")[:-1]


def _json_text(item: Any) -> str:
    try:
        return _dumps(item)
    except (TypeError, ValueError) as error:
        raise BadRecord(f"cannot write {item!r:.200} as JSON: {error}") from None


def _parsed(texts: list[str]) -> list[Any]:
    items: list[Any] = _loads(f"[{','.join(texts)}]")
    return items


def _loads(text: str) -> Any:
    try:
        return _quick_loads(text)
    except ValueError:  # NaN, a lone surrogate, or indeed bad JSON
        return json.loads(text.encode(errors="surrogateescape").decode())


def _as_json_gives(data: bytes) -> Any:
    """Decode values as a trip through JSON would leave them.

    The engine's encoding differs from JSON only in what these limits refuse.
    """
    try:
        return msgpack.unpackb(data, strict_map_key=True, max_bin_len=0, max_ext_len=0)
    except ValueError:
        return _parsed(json_texts(values.decode(data)))


def _unchanged(items: list[Any]) -> list[Any]:
    return items


class _DirectCodec:
    """The base of codecs whose keys and values reach the program's methods with no further decoding."""

    def mapped(self, mapper: Method, keys: Iterable[Any], items: Iterable[Any]) -> Iterator[Pairs]:
        return map(mapper, keys, items)

    def reducer(self, method: Method) -> Method:
        return method


class JsonCodec(_DirectCodec):
    """The codec for JSONProtocol.

    A value travels as the engine encodes it. So does a key other than text, until it is sorted.
    """

    def written(self, pairs: Pairs) -> Pairs:
        encode = values.encoder()
        for key, value in pairs:
            yield key if type(key) is str else encode(key), value

    def sort_keys(self, names: list[Any]) -> list[str]:
        """Return the text by which each written key is sorted."""
        if encoded := [name for name in names if type(name) is bytes]:
            opened = buffer.decode_all(len(encoded), b"".join(encoded))
            if len(opened) < len(names):
                others = iter(opened)
                opened = [name if type(name) is str else next(others) for name in names]
            names = opened
        return json_texts(names)

    def own_keys(self, names: list[Any]) -> list[Any]:
        """Return written keys in the form that `reducer` and `mapped` take."""
        kinds = set(map(type, names))
        if kinds == {bytes}:
            return self.decode_all(len(names), b"".join(names))
        return names if kinds == {str} else _parsed(self.sort_keys(names))

    def read_keys(self, texts: list[str]) -> list[Any]:
        """Return sort keys in the form that `reducer` and `mapped` take."""
        return _parsed(texts)

    def decode_all(self, count: int, data: Any) -> list[Any]:
        return buffer.decode_all(count, data, _as_json_gives)

    def sort_values(self, items: list[Any]) -> list[bytes]:
        return list(map(str.encode, json_texts(items)))


class TextCodec(_DirectCodec):
    """The codec for TextProtocol. Pairs travel as they would be read back, which for most is as they are."""

    decode_all = staticmethod(buffer.decode_all)
    sort_keys = own_keys = read_keys = staticmethod(_unchanged)

    def written(self, pairs: Pairs) -> Pairs:
        protocol = protocols.TextProtocol()
        for key, value in pairs:
            if type(key) is type(value) is str and key.isprintable() and value.isprintable():
                yield key, value
            else:
                for line in protocol.write(key, value).split(b"\n"):
                    yield protocol.read(line.rstrip(b"\r"))

    def sort_values(self, items: list[Any]) -> list[bytes]:
        return [b"" if item is None else b"\t" + item.encode() for item in items]


class PickleCodec:
    """The codec for PickleProtocol.

    Pickles travel unescaped. Text keys, and values that are ints or tuples of numbers, need none.
    """

    decode_all = staticmethod(buffer.decode_all)

    def written(self, pairs: Pairs) -> Pairs:
        dumps = pickle.dumps
        for key, value in pairs:
            if type(value) is tuple:
                for item in value:  # twice as quick as asking a set of types
                    if type(item) is not int and type(item) is not float:
                        value = dumps(value)
                        break
            elif type(value) is not int:
                value = dumps(value)
            yield key if type(key) is str else dumps(key), value

    def sort_keys(self, names: list[Any]) -> list[str]:
        keys = [_canonical(pickle.loads(name)) if type(name) is bytes else name for name in names]
        return _all_escaped(list(map(pickle.dumps, keys)))

    def own_keys(self, names: list[Any]) -> list[Any]:
        return list(_unpickled(names))

    def read_keys(self, texts: list[str]) -> list[Any]:
        fields = _ESCAPED_BREAK.join(texts).encode().decode("unicode_escape").split(_BREAK) if texts else []
        return list(map(pickle.loads, map(str.encode, fields, repeat("latin-1"))))

    def sort_values(self, items: list[Any]) -> list[bytes]:
        pickles = (item if type(item) is bytes else pickle.dumps(*_unpickled([item])) for item in items)
        return list(map(protocols.escaped, pickles))

    def mapped(self, mapper: Method, keys: Iterable[Any], items: Iterable[Any]) -> Iterator[Pairs]:
        return map(mapper, keys, _unpickled(items))

    def reducer(self, method: Method) -> Method:
        def reduce(key: Any, items: Iterable[Any]) -> Pairs:
            yield from method(key, _unpickled(items))

        return reduce


def _all_escaped(fields: list[bytes]) -> list[str]:
    """Return `protocols.escaped` of each field as text, by escaping them together."""
    joined = _BREAK.join(map(bytes.decode, fields, repeat("latin-1")))
    texts = joined.encode("unicode_escape").decode().split(_ESCAPED_BREAK)
    return texts if len(texts) == len(fields) else [protocols.escaped(field).decode() for field in fields]


class _SortedSet:
    """Pickles a set with its members in order, and is unpickled as that set."""

    def __init__(self, members: set[Any] | frozenset[Any]) -> None:
        self._reduced = type(members), (sorted(map(_canonical, members), key=pickle.dumps),)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _canonical(key: Any) -> Any:
    """Return a copy that pickles as all equal keys do.

    A pickle tells which of its parts are one object, and has a set's members in an order that differs from
    worker to worker.
    """
    kind = type(key)
    if kind is str or kind is bytes:
        return (key * 2)[: len(key)]
    if kind is tuple or kind is list:
        return kind(map(_canonical, key))
    if kind is set or kind is frozenset:
        return _SortedSet(key)
    if isinstance(key, tuple) and hasattr(kind, "_fields") and not hasattr(key, "__dict__"):
        return tuple.__new__(kind, map(_canonical, key))
    return key


def _unpickled(items: Iterable[Any]) -> Iterator[Any]:
    """Yield what was written. A tuple has travelled as a list."""
    loads = pickle.loads
    for item in items:
        yield tuple(item) if (kind := type(item)) is list else loads(item) if kind is bytes else item


class LineCodec:
    """The codec for any other protocol, whose lines it cuts at the first tab.

    The key is Latin-1 text, which sorts as its bytes do.
    """

    decode_all = staticmethod(buffer.decode_all)
    sort_keys = own_keys = read_keys = sort_values = staticmethod(_unchanged)

    def __init__(self, protocol: Any) -> None:
        self._protocol = protocol

    def written(self, pairs: Pairs) -> Pairs:
        protocol = self._protocol
        is_keyless = isinstance(protocol, protocols.ValueOnly)
        needs_tab = not isinstance(protocol, protocols.RawFields)
        for key, value in pairs:
            for line in protocol.write(key, value).split(b"\n"):
                if is_keyless:
                    yield "", line
                    continue
                head, tab, rest = line.partition(b"\t")
                if needs_tab and not tab:
                    raise BadInput(
                        f"{type(protocol).__name__} must put a tab after a key to shuffle: {line!r:.200}"
                    )
                yield head.decode("latin-1"), tab + rest

    def mapped(self, mapper: Method, keys: Iterable[Any], items: Iterable[Any]) -> Iterator[Pairs]:
        return starmap(mapper, self._read(keys, items))

    def reducer(self, method: Method) -> Method:
        def reduce(key: str, items: Iterable[bytes]) -> Pairs:
            for name, pairs in groupby(self._read(repeat(key), items), _KEY):
                yield from method(name, map(_VALUE, pairs))

        return reduce

    def _read(self, keys: Iterable[str], items: Iterable[bytes]) -> Pairs:
        read = self._protocol.read
        for key, value in zip(keys, items):  # noqa: B905 - a keyword makes this call, one for each key, slow
            yield read((key.encode("latin-1") + value).rstrip(b"\r"))


Codec = JsonCodec | TextCodec | PickleCodec | LineCodec


def codec_for(protocol: Any) -> Codec:
    if type(protocol) is protocols.JSONProtocol:
        return JsonCodec()
    if type(protocol) is protocols.TextProtocol:
        return TextCodec()
    return PickleCodec() if type(protocol) is protocols.PickleProtocol else LineCodec(protocol)


def json_pairs(protocol: Any, text: str) -> list[Any] | None:
    """Return the pairs in lines of JSONProtocol all at once, or None if they must be read one by one."""
    count = text.count("\n")
    if type(protocol) is not protocols.JSONProtocol or text.count("\t") != count:
        return None
    try:
        pairs: list[Any] = _loads("[[" + text[:-1].replace("\t", ",").replace("\n", "],\n[") + "]]")
        return pairs if len(pairs) == count and set(map(len, pairs)) == {2} else None
    except (TypeError, ValueError):
        return None


def mapped_input(protocol: Any, mapper: Method, lines: Iterable[str]) -> Iterator[Pairs]:
    """Return the mapper's call for each line of an input file."""

    def read(line: str) -> Any:
        return protocol.read(line.encode(errors="surrogateescape"))

    if type(protocol) is protocols.TextValueProtocol:
        return map(mapper, repeat(None), (line if line.isascii() else read(line)[1] for line in lines))
    if type(protocol) is protocols.JSONValueProtocol:
        return map(mapper, repeat(None), (_loads(line) for line in lines))
    return starmap(mapper, (read(line) for line in lines))
