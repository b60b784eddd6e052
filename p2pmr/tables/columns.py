"""Gives a column of text its type. A cast loses nothing: a cell that does not fit raises TooNarrow.

An empty cell is null in every type but text. 007, no and +4930123456 are text.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.tables.numbers import DecimalMark, UnclearNumber, bytes_of, offsets_of
from p2pmr.tables.schemas import ANY_SCALE, Digits
from p2pmr.tables.source import Source, TooNarrow
from p2pmr.tables.times import cells as times
from p2pmr.tables.times import zone_named

_CODE = r"^(?:[+-]?0\d|\+\d{7,}$)"
_PARTS = r"^[+-]?(?P<whole>\d*)\.?(?P<scale>\d*)$"
_DOUBLE_DIGITS = 15
_SHAPES = bytes.maketrans(b"123456789/-", b"000000000..")
_LOCAL_DATE = re.compile(rb"\.0(?<![0.]00\.0)(?<!\.0\.0)0?\.00(?:00)?(?![0.])")


class Column:
    """One column of one file, and what has been decided about how its cells are written."""

    def __init__(
        self,
        name: str = "",
        path: str = "",
        *,
        decimal: str | None = None,
        zone: str | None = None,
        date_order: Any = None,
        comma_is_usual: bool = False,
        all_cells: Callable[[], Iterable[pa.Array]] = tuple,
    ) -> None:
        """`all_cells` reads the whole column, for the rare case that a batch has two readings."""
        self.name, self._place = name, f"{path}, column {name}"
        self._mark = DecimalMark(self._place, decimal, comma_is_usual=comma_is_usual, all_cells=all_cells)
        self._zone, self._order, self._all_cells = zone, date_order, all_cells

    def field(self, texts: pa.Array) -> pa.Field:
        """Return the plainest field that holds these cells. Merge those of batches with `merge_fields`."""
        cells = _trimmed(texts).drop_null()
        if not len(cells):
            return pa.field(self.name, pa.null())
        try:
            with suppress(pa.ArrowInvalid):
                self._exact_numbers(cells[:1])  # which spares most columns of text the rest
                return _digits(self._exact_numbers(cells)).field(self.name)
        except UnclearNumber:  # an error only for a query that uses the column
            return pa.field(self.name, pa.float64())
        with suppress(pa.ArrowInvalid):
            return pa.field(self.name, self._cast(cells, pa.bool_()).type)
        return pa.field(self.name, times.type_of(cells) or pa.string())

    def cast(self, texts: pa.Array, kind: pa.DataType) -> pa.Array:
        """Return the cells in this type, or raise TooNarrow, which names the first that does not fit."""
        if kind == pa.string():
            return texts
        try:
            return self._cast(texts, kind)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
        while len(texts) > 1:
            try:
                self._cast(texts[: len(texts) // 2], kind)
                texts = texts[len(texts) // 2 :]
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                texts = texts[: len(texts) // 2]
        raise TooNarrow(f"{self._place}: {str(texts[0])[:100]!r} does not fit the column's type, {kind}")

    def numbers(self, texts: pa.Array) -> pa.Array:
        """Return each number as text such as -1234.5, and null for other cells. Raises UnclearNumber."""
        return self._mark.plain(texts)

    def _cast(self, texts: pa.Array, kind: pa.DataType) -> pa.Array:
        if kind == pa.int64() and _are_plain_integers(texts):
            with suppress(pa.ArrowInvalid):
                return texts.cast(kind)
        is_short = kind == pa.float64() and _are_short_numbers(texts)
        if is_short and (doubles := self._mark.doubles(texts)) is not None:
            return doubles
        texts = _trimmed(texts)
        if texts.null_count == len(texts):
            return pa.nulls(len(texts), kind)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            numbers = pc.ascii_ltrim(self._exact_numbers(texts), "+")
            if pa.types.is_floating(kind) and _is_past_double(numbers):
                raise pa.ArrowInvalid
            return numbers.cast(kind)
        if kind == pa.date32() or pa.types.is_timestamp(kind):
            return self._times(texts, kind)
        if kind == pa.bool_() and pc.match_substring_regex(texts, "^[01]$").true_count:
            raise pa.ArrowInvalid
        return texts.cast(kind)

    def _times(self, texts: pa.Array, kind: pa.DataType) -> pa.Array:
        is_date = kind == pa.date32()
        read = times.read_dates if is_date else partial(times.read_times, zone=zone_named(self._zone))
        found = read(texts, order=self._order)
        if found.null_count > texts.null_count and not self._order and times.type_of(texts):
            self._order = times.date_order(map(_trimmed, chain(self._all_cells(), [texts])), self._place)
            found = read(texts, order=self._order)
        if found.null_count > texts.null_count:
            raise pa.ArrowInvalid
        return found.cast(kind)

    def _exact_numbers(self, cells: pa.Array) -> pa.Array:
        """Return plain numbers, or raise ArrowInvalid if any cell is something else."""
        try:
            numbers = self._mark.plain(cells)
        except UnclearNumber:
            if pc.match_substring_regex(cells, r"[^-+.,\d\s]").true_count:
                raise pa.ArrowInvalid from None
            raise
        if numbers.null_count > cells.null_count or pc.match_substring_regex(numbers, _CODE).true_count:
            raise pa.ArrowInvalid
        return numbers


class FileColumns(dict[str, Column]):
    """The columns of one file by name, each made when it is first asked for."""

    def __init__(self, path: str, source: Source, *, comma_is_usual: bool = False) -> None:
        self.path, self.source, self._comma_is_usual = path, source, comma_is_usual
        self.all_cells: Callable[[str], Iterable[pa.Array]] = lambda _: ()
        """Reads one column of the whole file. Whoever reads the file sets it."""

    def __missing__(self, name: str) -> Column:
        self[name] = Column(
            name,
            self.path,
            decimal=self.source.decimal,
            zone=self.source.zone,
            date_order=self.source.date_order,
            comma_is_usual=self._comma_is_usual,
            all_cells=lambda: self.all_cells(name),
        )
        return self[name]


def may_have_local_dates(text: bytes) -> bool:
    """Say whether text may hold a date such as 1/3/26, whose order of day and month its file decides."""
    return bool(_LOCAL_DATE.search(text.translate(_SHAPES)))


def _trimmed(texts: pa.Array) -> pa.Array:
    """Return cells without the spaces around them, and null for those that are empty."""
    texts = pc.ascii_trim_whitespace(texts)
    is_empty = pc.equal(texts, "")
    return pc.if_else(is_empty, None, texts) if is_empty.true_count else texts


def _starts_like_code(texts: pa.Array) -> bool:
    """Say whether any cell starts with a plus, or with a zero that is not all of its whole part."""
    offsets = offsets_of(texts)
    data = bytes_of(texts)
    codes, starts = np.frombuffer(data + b"  ", np.uint8), offsets[:-1] - offsets[0]
    if b"-" in data:
        starts = starts + (codes.take(starts) == ord("-"))
    zeros = np.flatnonzero(codes.take(starts) == ord("0"))
    seconds = starts.take(zeros) + 1
    is_followed = (seconds < offsets.take(zeros + 1) - offsets[0]) & (codes.take(seconds) != ord("."))
    return b"+" in data or bool(is_followed.any())


def _are_plain_integers(texts: pa.Array) -> bool:
    return len(texts) > 0 and not _starts_like_code(texts)


def _are_short_numbers(texts: pa.Array) -> bool:
    if not len(texts) or np.diff(offsets_of(texts)).max() > _DOUBLE_DIGITS:
        return False
    data = bytes_of(texts)
    return b"e" not in data and b"E" not in data and not _starts_like_code(texts)


def _digits(numbers: pa.Array) -> Digits:
    parts = pc.extract_regex(numbers, _PARTS)
    whole, scale = (pc.max(pc.binary_length(part)).as_py() or 0 for part in parts.flatten())
    if parts.null_count > numbers.null_count:
        scale = ANY_SCALE
    elif b"." in bytes_of(numbers):
        scale = max(scale, 1)
    longest = numbers.filter(pc.greater(pc.binary_length(numbers), 18)).to_pylist() if whole > 18 else ()
    is_past_int64 = any(
        each.lstrip("+-").isdigit() and not -(2**63) <= int(each[:99]) < 2**63 for each in longest
    )
    return Digits(whole, scale, is_past_int64, _is_past_double(numbers))


def _is_past_double(numbers: pa.Array) -> bool:
    """Say whether a double would lose a digit of any number. One with an exponent is a double already."""
    has_exponent = pc.match_substring_regex(numbers, r"[\d.][eE]")
    if pc.is_inf(numbers.filter(has_exponent).cast(pa.float64())).true_count:
        return True
    long = numbers.filter(pc.and_not(pc.greater(pc.binary_length(numbers), _DOUBLE_DIGITS), has_exponent))
    for text in long.filter(pc.not_equal(long.cast(pa.float64()).cast(pa.string()), long)).to_pylist():
        whole, _, scale = text.lstrip("+-").partition(".")
        scale = scale.rstrip("0")
        if f"{abs(float(text)):.{len(scale)}f}" != f"{whole or 0}.{scale}".rstrip("."):
            return True
    return False
