"""mrjob's protocols, which turn a pair into a line of bytes and back.

A `...ValueProtocol` drops the key, and reads it as None.
"""

import ast
import codecs
import json
import pickle
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple


class _Form(NamedTuple):
    load: Callable[[bytes], Any]
    dump: Callable[[Any], bytes]


def decoded(line: bytes) -> str:
    """Return bytes as UTF-8, or else as Latin-1."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("latin-1")


def lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the lines in pieces of bytes, with their ends. An empty piece ends a file, and so a line."""
    begun: list[bytes] = []
    for chunk in chain(chunks, [b""]):
        *whole, rest = chunk.split(b"\n")
        if whole:
            whole[0], begun = b"".join([*begun, whole[0]]), []
            yield from (line + b"\n" for line in whole)
        begun.append(rest)
        if not chunk and any(begun):
            yield b"".join(begun)
            begun = []


def escaped(data: bytes) -> bytes:
    return codecs.unicode_escape_encode(data.decode("latin-1"))[0]  # `encode` would look the codec up


def unescaped(field: bytes) -> bytes:
    return codecs.unicode_escape_decode(field)[0].encode("latin-1")


_BYTES = _Form(bytes, lambda item: item)
_TEXT = _Form(decoded, str.encode)
_JSON = _Form(lambda field: json.loads(field.decode()), lambda item: json.dumps(item).encode())
_REPR = _Form(lambda field: ast.literal_eval(field.decode()), lambda item: repr(item).encode())
_PICKLE = _Form(lambda field: pickle.loads(unescaped(field)), lambda item: escaped(pickle.dumps(item)))


class ValueOnly:
    _form: _Form

    def read(self, line: bytes) -> tuple[Any, Any]:
        return None, self._form.load(line)

    def write(self, key: Any, value: Any) -> bytes:
        return self._form.dump(value)


class _EncodedFields:
    _form: _Form
    _last_key: tuple[bytes | None, Any] = None, None
    """The last key, as read and as decoded, since a reducer reads one key many times."""

    def read(self, line: bytes) -> tuple[Any, Any]:
        key, tab, value = line.partition(b"\t")
        if not tab:
            raise ValueError(f"{type(self).__name__} needs a tab between key and value: {line!r:.200}")
        if key != self._last_key[0]:
            self._last_key = key, self._form.load(key)
        return self._last_key[1], self._form.load(value)

    def write(self, key: Any, value: Any) -> bytes:
        return self._form.dump(key) + b"\t" + self._form.dump(value)


class RawFields:
    """The base of protocols that escape nothing.

    None is left out with its tab, and a line with no tab is all key.
    """

    _form: _Form

    def read(self, line: bytes) -> tuple[Any, Any]:
        whole = self._form.load(line)
        key, tab, value = whole.partition("\t" if isinstance(whole, str) else b"\t")
        return key, value if tab else None

    def write(self, key: Any, value: Any) -> bytes:
        dump = self._form.dump
        if key is None:
            return b"" if value is None else dump(value)
        return dump(key) if value is None else dump(key) + b"\t" + dump(value)


class JSONProtocol(_EncodedFields):
    _form = _JSON


class JSONValueProtocol(ValueOnly):
    _form = _JSON


class ReprProtocol(_EncodedFields):
    _form = _REPR


class ReprValueProtocol(ValueOnly):
    _form = _REPR


class PickleProtocol(_EncodedFields):
    _form = _PICKLE


class PickleValueProtocol(ValueOnly):
    _form = _PICKLE


class TextProtocol(RawFields):
    _form = _TEXT


class TextValueProtocol(ValueOnly):
    _form = _TEXT


class BytesProtocol(RawFields):
    _form = _BYTES


class BytesValueProtocol(ValueOnly):
    _form = _BYTES


RawProtocol, RawValueProtocol = TextProtocol, TextValueProtocol
StandardJSONProtocol, StandardJSONValueProtocol = JSONProtocol, JSONValueProtocol
