"""Lines read by patterns of RE2 whose named groups are columns, and the format of a user's own pattern."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.errors import BadInput
from p2pmr.files.file import File
from p2pmr.tables import strays
from p2pmr.tables.columns import Column, FileColumns
from p2pmr.tables.formats import TIMESTAMP, Mask, Parser, Rows, TextFormat, mask_of, taken
from p2pmr.tables.regexes import check_pattern, group_names, with_groups
from p2pmr.tables.source import Source
from p2pmr.tables.times.stamps import in_cells

_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,40}[mK]")
_ZEROS = re.compile(rb"\n\0+")


def extract(
    texts: pa.Array, patterns: Sequence[str], names: Collection[str] | None
) -> tuple[Mask, dict[str, pa.Array]]:
    """Return which texts match, and the groups `names` (None is all) of the first pattern that each matches.

    A group is null for a text whose pattern lacks it, and left out if that is so for all.
    """
    matched = np.zeros(len(texts), bool)
    groups: dict[str, pa.Array] = {}
    for pattern in patterns:
        if not len(left := np.flatnonzero(~matched)):
            break
        kept = tuple(name for name in group_names(pattern) if names is None or name in names)
        match = pc.extract_regex if kept else pc.match_substring_regex
        found = match(taken(texts, left), with_groups(pattern, kept))
        is_left, is_found = ~matched, mask_of(found.is_valid() if kept else found)
        matched[left] = is_found
        for name, cells in zip(kept, found.flatten() if kept and is_found.any() else (), strict=False):
            earlier = groups.get(name, pa.nulls(len(texts), cells.type))
            groups[name] = cells if is_left.all() else pc.replace_with_mask(earlier, is_left, cells)
    return matched, groups


def group(texts: pa.Array, patterns: Sequence[str], name: str) -> pa.Array:
    """Return one group of the first pattern that each text matches, or null."""
    return extract(texts, patterns, [name])[1].get(name, pa.nulls(len(texts), texts.type))


def without_noise(text: bytes) -> bytes:
    """Return the lines without a terminal's colours, or the zeros that a crash leaves before a line."""
    text = _COLOUR.sub(b"", text) if b"\x1b" in text else text
    return _ZEROS.sub(b"\n", text).lstrip(b"\0") if b"\0" in text else text


def null_if(cells: pa.Array, *absent: str) -> pa.Array:
    is_absent = pc.is_in(cells, pa.array(absent))
    return pc.if_else(is_absent, None, cells) if is_absent.true_count else cells


def in_any_case(name: str, names: Collection[str]) -> str:
    """Return how `names` spell this name. A table's columns match across case."""
    return name if name in names else next((each for each in names if each.lower() == name.lower()), name)


class UntypedRows(Rows):
    """Rows whose format says nothing of types, so that the cells decide."""

    source: Source

    def _typing(self, name: str) -> Column:
        return FileColumns(" ".join(self.source.paths), self.source)[name]

    def type_of(self, name: str) -> pa.Field:
        cells = self.column(name)
        return pa.field(name, pa.null()) if cells is None else self._typing(name).field(cells)

    def typed(self, name: str, type: pa.DataType) -> pa.Array | None:
        cells = self.column(name)
        return None if cells is None else self._typing(name).cast(cells, type)


class RegexRows(UntypedRows):
    def __init__(self, text: bytes, source: Source, pattern: str, names: Collection[str] | None) -> None:
        super().__init__(text)
        self.source, self._pattern = source, pattern
        matched, self._groups = extract(self.lines, [pattern], names)
        filled = self.filled()
        self.starts, self.filtered = np.flatnonzero(matched & filled), np.flatnonzero(~matched & filled)

    def names(self) -> Sequence[str]:
        return group_names(self._pattern)

    def column(self, name: str) -> pa.Array | None:
        if (name := in_any_case(name, self.names())) not in self.names():
            return None
        cells = self._groups.get(name, pa.nulls(len(self.lines), pa.string()))
        return null_if(taken(cells, self.starts), "")

    def stamps(self) -> pa.Array | None:
        cells = self.column("time")
        given = cells and cells.drop_null()
        if given and not any(in_cells(some, None).is_found.any() for some in (given[:1], given)):
            raise BadInput(
                f"the group time holds {given[0].as_py()[:50]!r}, which is no date: rename the group"
            )
        return cells


class Regex(TextFormat, Parser):
    """Each line in which a pattern is found is a row, and the other lines are filtered out."""

    time_column = "time"
    other_columns = ()

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._pattern = strays.escape_text(source.pattern or "")
        check_pattern(self._pattern)
        self._names = group_names(self._pattern)
        if not self._names:
            raise BadInput(r"the pattern needs a named group for each column, as in took (?P<ms>\d+)ms")
        if len({name.lower() for name in self._names}) < len(self._names):
            raise BadInput("two groups of the pattern have the same name")
        others = [(name, pa.null()) for name in self._names if name.lower() != "time"]
        self.schema = pa.schema([("time", TIMESTAMP), *others])

    def settle(self, file: File, head: bytes) -> Parser:
        return self

    def parse(self, text: bytes, names: Sequence[str] | None) -> Rows:
        groups = None if names is None else [in_any_case(name, self._names) for name in names]
        return RegexRows(text, self.source, self._pattern, groups)
