"""A program's pairs as the engine carries them: keys and values in the form that the protocol gives them.

So keys are grouped and ordered by their encoding, and a value is what is left of it after one. The default
protocols have shortcuts with the same result. These loops are where a program's time goes.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, repeat, starmap
from json.encoder import c_make_encoder  # type: ignore[attr-defined]
from json.encoder import encode_basestring_ascii as _quoted
from operator import itemgetter
from typing import Any

from p2pmr.errors import BadInput
from p2pmr.job import Method
from p2pmr.mrjob import protocol as protocols

Pairs = Iterable[tuple[Any, Any]]
Writer = Callable[[Pairs], Pairs]

# What json.dumps builds anew for each call, which takes most of its time.
_pieces = c_make_encoder(None, json.JSONEncoder().default, _quoted, None, ": ", ", ", False, False, True)
_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]
_join = "".join
_SCALARS = frozenset({type(None), bool, int, float, str})
_are_scalars = _SCALARS.issuperset


class JsonWire:
    """A key is JSON text. A value is JSON in bytes, unless the engine gives it back as JSON would."""

    def __init__(self, *, reads_own_pairs: bool = False) -> None:
        self._all_plain = reads_own_pairs

    def written(self, pairs: Pairs) -> Pairs:
        for key, value in pairs:
            kind = type(value)
            if not (kind in _SCALARS or ((kind is tuple or kind is list) and _are_scalars(map(type, value)))):
                value, self._all_plain = _join(_pieces(value, 0)).encode(), False
            yield _quoted(key) if type(key) is str else _join(_pieces(key, 0)), value

    def mapped(self, mapper: Method, keys: Iterable[Any], values: Iterable[Any]) -> Iterator[Pairs]:
        return map(mapper, (_scan(key, 0)[0] for key in keys), _read_values(values))

    def reduced(self, reducer: Method, key: str, values: Iterable[Any]) -> Pairs:
        return reducer(_scan(key, 0)[0], values if self._all_plain else _read_values(values)) or ()


def _read_values(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield _scan(value.decode(), 0)[0] if type(value) is bytes else value


class LineWire:
    """Any protocol's lines, cut at the first tab. The key is Latin-1 text, which sorts as its bytes do."""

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

    def mapped(self, mapper: Method, keys: Iterable[Any], values: Iterable[Any]) -> Iterator[Pairs]:
        return starmap(mapper, self._read(keys, values))

    def reduced(self, reducer: Method, key: str, values: Iterable[Any]) -> Pairs:
        for name, pairs in groupby(self._read(repeat(key), values), itemgetter(0)):
            yield from reducer(name, map(itemgetter(1), pairs)) or ()

    def _read(self, keys: Iterable[str], values: Iterable[bytes]) -> Pairs:
        for key, value in zip(keys, values, strict=False):
            yield self._protocol.read((key.encode("latin-1") + value).rstrip(b"\r"))


Wire = JsonWire | LineWire


def wire(protocol: Any, *, reads_own_pairs: bool = False) -> Wire:
    is_json = type(protocol) is protocols.JSONProtocol
    return JsonWire(reads_own_pairs=reads_own_pairs) if is_json else LineWire(protocol)


def encoded_order(_: Any, value: Any) -> str:
    """What orders a value of either wire."""
    return value.decode("latin-1") if type(value) is bytes else _join(_pieces(value, 0))


def mapped_input(protocol: Any, mapper: Method, lines: Iterable[str]) -> Iterator[Pairs]:
    """The mapper's call for each line of an input file."""

    def read(line: str) -> Any:
        return protocol.read(line.encode(errors="surrogateescape"))

    if type(protocol) is protocols.TextValueProtocol:
        return map(mapper, repeat(None), (line if line.isascii() else read(line)[1] for line in lines))
    return starmap(mapper, (read(line) for line in lines))


def printer(protocol: Any) -> Writer:
    """Makes the lines of the output."""

    def json_lines(pairs: Pairs) -> Pairs:
        for key, value in pairs:
            name = _quoted(key) if type(key) is str else _join(_pieces(key, 0))
            yield None, f"{name}\t{value if type(value) is int else _join(_pieces(value, 0))}"

    def json_values(pairs: Pairs) -> Pairs:
        for _, value in pairs:
            yield None, _join(_pieces(value, 0))

    def any_lines(pairs: Pairs) -> Pairs:
        for key, value in pairs:
            yield None, protocol.write(key, value).decode("utf-8", "surrogateescape")

    shortcuts = {protocols.JSONProtocol: json_lines, protocols.JSONValueProtocol: json_values}
    return shortcuts.get(type(protocol), any_lines)
