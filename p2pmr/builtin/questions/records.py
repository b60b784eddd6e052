"""Lines divided into fields: as words, as access log entries or as JSON.

Text here is an Arrow string in which a byte that was not UTF-8 is a surrogate. See `texts_of`.
"""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.files.arrow import split_lines

Rows = npt.NDArray[np.intp]
Mask = npt.NDArray[np.bool_]

TIME_NAMES = ["@timestamp", "timestamp", "time", "ts", "datetime", "date", "asctime"]
TIME_NAMES += ["time_iso8601", "time_local", "__REALTIME_TIMESTAMP"]  # nginx and journald


def texts_of(array: pa.Array) -> list[str]:
    try:
        return list(array.to_pylist())
    except UnicodeDecodeError:
        return [data.decode(errors="surrogatepass") for data in array.view(pa.binary()).to_pylist()]


def array_of(texts: Sequence[str | None]) -> pa.Array:
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:
        encoded = [None if text is None else text.encode(errors="surrogatepass") for text in texts]
        return pa.array(encoded, pa.binary()).view(pa.string())


def mask_of(booleans: pa.Array) -> Mask:
    """Null is false."""
    filled = booleans.fill_null(False) if booleans.null_count else booleans
    return np.asarray(filled.to_numpy(zero_copy_only=False))


def group_of(texts: pa.Array, expression: str) -> pa.Array:
    return pc.extract_regex(texts, expression).flatten()[0]


class Records:
    """A batch of lines. Fields are worked out only for the rows that are asked for."""

    may_have_decimal_commas = False

    def __init__(self, text: bytes) -> None:
        self._text = text

    @cached_property
    def _lines(self) -> pa.Array:
        return split_lines(self._text).view(pa.string())

    def rows(self) -> Rows:
        """The lines that are not blank."""
        filled = pc.binary_length(self._lines).to_numpy() > 0
        return np.flatnonzero(filled & ~mask_of(pc.ascii_is_space(self._lines)))

    def malformed(self, rows: Rows) -> Mask:
        return np.zeros(len(rows), bool)

    def lines(self, rows: Rows) -> pa.Array:
        return self._lines if len(rows) == len(self._lines) else self._lines.take(rows)

    def field(self, name: str, rows: Rows) -> pa.Array:
        """Null where a line lacks it."""
        raise NotImplementedError

    def time(self, rows: Rows) -> pa.Array | None:
        """The field that holds the time, or None if that is the first stamp in the line."""
        return None


class Words(Records):
    """Fields lie between runs of spaces and tabs, as in awk."""

    def __init__(self, text: bytes) -> None:
        super().__init__(text)
        codes = np.frombuffer(text, np.uint8)
        gaps = np.flatnonzero(codes <= 32)
        kinds = codes.take(gaps)
        if not (is_gap := (kinds == 32) | (kinds - np.uint8(9) < 2)).all():
            gaps, kinds = gaps[is_gap], kinds[is_gap]
        # Piece i lies between edges i and i + 1. A word is a piece that is not empty.
        self._edges = np.empty(len(gaps) + 1, np.int32)
        self._edges[0], self._edges[1:] = -1, gaps
        self._line_edges = np.concatenate([[0], np.flatnonzero(kinds == 10) + 1])
        is_word = self._edges[1:] - self._edges[:-1] > 1
        self._words = None if is_word.all() else np.flatnonzero(is_word)
        firsts = self._line_edges if self._words is None else self._words.searchsorted(self._line_edges)
        self._firsts, self._counts = firsts[:-1], np.diff(firsts)

    def rows(self) -> Rows:
        return np.flatnonzero(self._counts)

    def lines(self, rows: Rows) -> pa.Array:
        return self._between(self._line_edges[rows], self._line_edges[rows + 1])

    def field(self, name: str, rows: Rows) -> pa.Array:
        position, counts = int(name), self._counts[rows]
        present = counts >= abs(position)
        words = (self._firsts[rows] + (position - 1 if position > 0 else counts + position))[present]
        pieces = words if self._words is None else self._words[words]
        found = self._between(pieces, pieces + 1)
        return found if present.all() else found.take(pa.array(np.cumsum(present) - 1, mask=~present))

    def _between(self, left: Rows, right: Rows) -> pa.Array:
        offsets = np.full(2 * len(left) + 1, len(self._text), np.int32)
        offsets[:-1:2], offsets[1::2] = self._edges[left] + 1, self._edges[right]
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._text)]
        return pa.Array.from_buffers(pa.string(), 2 * len(left), buffers).take(np.arange(len(left)) * 2)


_QUOTED = r'(?:[^"\\]|\\.)*'
_ENTRY = r'^[^\[]*\[{time}\] "{request}" {status} {bytes}'
_PARTS = {"time": r"[^\]]+", "request": _QUOTED, "status": r"\d\d\d", "bytes": r"[-0-9]+"}


def _entry(name: str = "") -> str:
    """With one group and no choices, RE2 reads a line in one pass."""
    return _ENTRY.format_map({key: f"(?P<f>{part})" if key == name else part for key, part in _PARTS.items()})


_VIRTUAL_HOST = r"^(?:[\w.-]+(?::\d+)? )??"
_IDENT_AND_USER = r"- [^\[]+|\S+ \S+"

ACCESS_FIELDS = {
    "client": [rf"{_VIRTUAL_HOST}(?P<f>[^\s,]+) (?:{_IDENT_AND_USER}) \["],
    "user": [rf"{_VIRTUAL_HOST}[^\s,]+ (?P<f>{_IDENT_AND_USER}) \[", r"^\S+ (?P<f>.+)"],
    "time": [r"^[^\[]*\[(?P<f>[^\]]+)"],
    "request": [_entry("request")],
    "method": [_entry("request"), r"^(?P<f>[A-Z][-A-Z]*) "],
    "url": [_entry("request"), r"^[A-Z][-A-Z]* (?P<f>.+?)(?: HTTP/[0-9.]+)?$"],
    "path": [_entry("request"), r"^[A-Z][-A-Z]* (?P<f>[^?]+?)(?:\?.*| HTTP/[0-9.]+)?$"],
    "status": [_entry("status")],
    "bytes": [_entry("bytes")],
    "referer": [_entry() + f' "(?P<f>{_QUOTED})"'],
    "agent": [_entry() + f' "{_QUOTED}" "(?P<f>{_QUOTED})"'],
}


class AccessLog(Records):
    """The common and combined formats of Apache and nginx, perhaps with the virtual host in front."""

    def malformed(self, rows: Rows) -> Mask:
        return ~mask_of(pc.match_substring_regex(self.lines(rows), _entry()))

    def field(self, name: str, rows: Rows) -> pa.Array:
        texts = self.lines(rows)
        for expression in ACCESS_FIELDS[name]:
            texts = group_of(texts, expression)
        return pc.if_else(pc.equal(texts, "-"), "0", texts) if name == "bytes" else texts

    def time(self, rows: Rows) -> pa.Array:
        return self.field("time", rows)


_decode_json = msgspec.json.Decoder().decode


class JsonLines(Records):
    @cached_property
    def _objects(self) -> list[Any]:
        return list(map(_parse, self._text.split(b"\n")[:-1]))

    def malformed(self, rows: Rows) -> Mask:
        return np.array([type(each) is not dict for each in self._objects], bool)[rows]

    def field(self, name: str, rows: Rows) -> pa.Array:
        objects = map(self._objects.__getitem__, rows.tolist())
        return _as_text(
            [_at(each, name) for each in objects] if "." in name else [e.get(name) for e in objects]
        )

    def time(self, rows: Rows) -> pa.Array:
        objects = map(self._objects.__getitem__, rows.tolist())
        return _as_text([next(filter(None, map(each.get, TIME_NAMES)), None) for each in objects])


def _parse(line: bytes) -> Any:
    try:
        return _decode_json(line)
    except (ValueError, RecursionError):
        pass
    try:  # slower, but it takes NaN and stray bytes
        return json.loads(line.decode(errors="surrogatepass"))
    except (ValueError, RecursionError):
        return None


def _at(node: Any, path: str) -> Any:
    """A dot leads into an object or an array, or is part of a key."""
    if type(node) is list:
        head, dot, rest = path.partition(".")
        item = node[int(head)] if head.isdecimal() and int(head) < len(node) else None
        return _at(item, rest) if dot else item
    if type(node) is not dict:
        return None
    if path in node:
        return node[path]
    cut = -1
    while (cut := path.find(".", cut + 1)) >= 0:
        if (found := _at(node.get(path[:cut]), path[cut + 1 :])) is not None:
            return found
    return None


def _as_text(items: list[Any]) -> pa.Array:
    return array_of([item if item is None or type(item) is str else _as_json(item) for item in items])


def _as_json(item: Any) -> str:
    if type(item) is float:
        return repr(item).removesuffix(".0")  # JSON has one kind of number
    if type(item) is int:
        return str(item)
    return json.dumps(item, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
