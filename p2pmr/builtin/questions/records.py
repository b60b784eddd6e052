"""Lines divided into fields: as words, as access log entries or as JSON.

Text here is an Arrow string in which a byte that was not UTF-8 is a surrogate. See `texts_of`.
"""

import json
from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import accumulate
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.builtin.matching import with_strays_as_characters
from p2pmr.builtin.questions import entries
from p2pmr.builtin.questions.selection import is_position
from p2pmr.files import jsonlines
from p2pmr.files.arrow import pieces, split_lines, strings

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
    return strings(texts, "surrogatepass")


def taken(array: pa.Array, rows: Rows) -> pa.Array:
    return array if len(rows) == len(array) else array.take(rows)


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
        return taken(self._lines, rows)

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
        gaps = words if self._words is None else self._words[words]
        found = self._between(gaps, gaps + 1)
        return found if present.all() else found.take(pa.array(np.cumsum(present) - 1, mask=~present))

    def _between(self, left: Rows, right: Rows) -> pa.Array:
        return pieces(self._text, self._edges[left] + 1, self._edges[right]).view(pa.string())


class AccessLog(Words):
    """The common and combined formats of Apache and nginx, perhaps with the virtual host in front.

    Most entries are plain: their fields are words at known places, which is far quicker than a pattern.
    """

    @cached_property
    def _is_plain(self) -> Mask:
        return mask_of(pc.match_substring_regex(self._lines, entries.PLAIN_ENTRY))

    def malformed(self, rows: Rows) -> Mask:
        is_malformed = ~self._is_plain[rows]
        is_malformed[is_malformed] = ~mask_of(
            pc.match_substring_regex(self.lines(rows[is_malformed]), entries.ANY_ENTRY)
        )
        return is_malformed

    def field(self, name: str, rows: Rows) -> pa.Array:
        if is_position(name):
            return super().field(name, rows)
        if name not in entries.PLAIN_PLACES:
            return self._by_pattern(name, rows)
        texts = super().field(entries.PLAIN_PLACES[name], rows)
        if name == "path":
            texts = pc.list_element(pc.split_pattern(texts, "?", max_splits=1), 0)
        if name == "time":
            both = pc.binary_join_element_wise(texts, super().field("5", rows), " ")
            texts = pc.ascii_trim(both, "[]")
        is_odd = ~self._is_plain[rows]
        if name == "duration":
            is_odd = ~mask_of(pc.match_substring_regex(self._lines, entries.PLAIN_DURATION))[rows]
        if is_odd.any():
            texts = pc.replace_with_mask(texts, is_odd, self._by_pattern(name, rows[is_odd]))
        return pc.if_else(pc.equal(texts, "-"), "0", texts) if name == "bytes" else texts

    def _by_pattern(self, name: str, rows: Rows) -> pa.Array:
        return reduce(group_of, entries.FIELDS[name], self.lines(rows))

    def time(self, rows: Rows) -> pa.Array:
        return self.field("time", rows)


class JsonLines(Records):
    def __init__(self, text: bytes, names: Sequence[str]) -> None:
        """Only the fields with these `names` can be asked for."""
        super().__init__(with_strays_as_characters(text))
        self._json, self._names = text, names
        self._picked = jsonlines.pick(text, frozenset(names))

    @cached_property
    def _parsed(self) -> jsonlines.Parsed:
        keys = {key for name in self._names for key in accumulate(name.split("."), "{}.{}".format)}
        return jsonlines.parse(self._json, frozenset(keys))

    def rows(self) -> Rows:
        if self._picked:
            return np.arange(len(self._picked))
        blank = [row for row, problem in self._parsed.problems.items() if not problem]
        return np.delete(np.arange(len(self._parsed.values)), blank)

    def malformed(self, rows: Rows) -> Mask:
        if self._picked:
            return super().malformed(rows)
        return np.array([type(each) is not dict for each in self._parsed.values], bool)[rows]

    def field(self, name: str, rows: Rows) -> pa.Array:
        return _as_text(self._items(name, rows))

    def time(self, rows: Rows) -> pa.Array:
        found: list[Any] = []
        for items in filter(any, (self._items(name, rows) for name in TIME_NAMES)):
            found = [first or item for first, item in zip(found, items, strict=True)] if found else items
            if all(found):
                break
        return _as_text(found or [None] * len(rows))

    def _items(self, name: str, rows: Rows) -> list[Any]:
        if self._picked:
            items = jsonlines.column(_chosen(self._picked, rows), name)
        else:
            items = _chosen(self._parsed.values, rows)
            for key in name.split("."):
                items = [each.get(key) if type(each) is dict else None for each in items]
        if "." not in name or None not in items:
            return items
        pairs = zip(_chosen(self._parsed.values, rows), items, strict=True)
        return [_at(each, name) if item is None else item for each, item in pairs]


def _chosen(items: list[Any], rows: Rows) -> list[Any]:
    return items if len(rows) == len(items) else list(map(items.__getitem__, rows.tolist()))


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
    kinds = set(map(type, items))
    if kinds and kinds <= {int, float}:
        return split_lines(f"{repr(items)[1:-1]}, ".replace(".0, ", ", ").replace(", ", "\n").encode()).view(
            pa.string()
        )
    if kinds <= {str, type(None)}:
        return array_of(items)
    return array_of([item if item is None or type(item) is str else _as_json(item) for item in items])


def _as_json(item: Any) -> str:
    if type(item) is float:
        return repr(item).removesuffix(".0")  # JSON has one kind of number
    if type(item) is int:
        return str(item)
    return json.dumps(item, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
